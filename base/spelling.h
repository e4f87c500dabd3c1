// Finds the name that a mistyped one was meant to be.
#pragma once

#include <stdbool.h>

// Starts as {.wanted = name}.
typedef struct {
    const char *wanted;
    const char *nearest; // NULL while no candidate is near enough.
    int distance;
} Spelling;

void spelling_consider(Spelling *spelling, const char *candidate);
// '|' separates the choices.
bool is_one_of(const char *word, const char *choices);
