#include "base/utf8.h"

int32_t utf8_decode(const char *text, size_t left, size_t *size) {
    static const int32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    int32_t first = (unsigned char)text[0];
    size_t length = 2U + (first >= 0xe0) + (first >= 0xf0);
    *size = 1;
    if (first < 0x80) {
        return first;
    }
    if (first < 0xc0 || first >= 0xf8 || length > left) {
        return NOT_UTF8;
    }
    int32_t code = first & 0x7f >> length;
    for (size_t i = 1; i < length; i++) {
        if (((unsigned char)text[i] & 0xc0) != 0x80) {
            return NOT_UTF8;
        }
        code = code << 6 | ((unsigned char)text[i] & 0x3f);
    }
    if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
        return NOT_UTF8;
    }
    *size = length;
    return code;
}

bool utf8_is_plain(int32_t character) {
    bool is_control = character < ' ' || (character >= 0x7f && character < 0xa0);
    bool reorders = (character >= 0x2028 && character <= 0x202e) ||
                    (character >= 0x2066 && character <= 0x2069);
    return !is_control && !reorders;
}
