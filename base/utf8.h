// Reads UTF-8 that may be broken, as names from files are.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    NOT_UTF8 = -1
};

// Returns the first character of `left` bytes and sets its size; or NOT_UTF8, with a size of 1.
int32_t utf8_decode(const char *text, size_t left, size_t *size);
// Whether a terminal shows it as it is, rather than obeying it or reordering the text around it.
bool utf8_is_plain(int32_t character);
