#include "base/text.h"

#include <stdio.h>
#include <string.h>

// Lengthens the text by `size` bytes, and returns where they go.
static char *extend(Text *text, size_t size) {
    if (text->length + size >= text->capacity) {
        text->capacity = 2 * (text->length + size) + 64;
        char *grown = NEW(text->arena, char, text->capacity);
        text->data = text->length ? memcpy(grown, text->data, text->length) : grown;
    }
    text->length += size;
    text->data[text->length] = '\0';
    return text->data + text->length - size;
}

void text_append(Text *text, const void *bytes, size_t size) {
    if (size) {
        memcpy(extend(text, size), bytes, size);
    }
}

void text_print(Text *text, const char *format, ...) {
    char brief[256];
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(brief, sizeof brief, format, arguments);
    va_end(arguments);
    char *end = extend(text, size);
    if (size < sizeof brief) {
        memcpy(end, brief, size);
        return;
    }
    va_start(arguments, format);
    vsnprintf(end, size + 1, format, arguments);
    va_end(arguments);
}

const char *text_string(const Text *text) {
    return text->data ? text->data : "";
}
