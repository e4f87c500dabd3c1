// A growable run of bytes in an arena, always followed by a NUL.
#pragma once

#include "base/arena.h"

// Starts as {.arena = arena}.
typedef struct {
    Arena *arena;
    char *data;
    size_t length, capacity;
} Text;

void text_append(Text *text, const void *bytes, size_t size);
__attribute__((format(printf, 2, 3))) void text_print(Text *text, const char *format, ...);
// The text so far: "" while it is empty.
const char *text_string(const Text *text);
