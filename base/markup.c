#include "base/markup.h"

#include "base/utf8.h"

#include <string.h>

const char *markup_escape(Arena *arena, const char *name, int most) {
    Text text = {.arena = arena};
    for (size_t at = 0, length = strlen(name), size; at < length; at += size) {
        int32_t character = utf8_decode(name + at, length - at, &size);
        if (most-- == 0) {
            text_print(&text, "&#x2026;");
            break;
        }
        if (!utf8_is_plain(character) || character == 0xfffe || character == 0xffff) {
            text_print(&text, "&#xfffd;");
        } else if (character < 0x80 && strchr("&<>\"']", character)) {
            text_print(&text, "&#%d;", character);
        } else {
            text_append(&text, name + at, size);
        }
    }
    return text_string(&text);
}
