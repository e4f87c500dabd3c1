// Finds the name that a mistyped one was meant to be.
#pragma once

// Starts as {.wanted = name}.
typedef struct {
    const char *wanted;
    const char *nearest; // NULL while no candidate is near enough.
    int distance;
} Spelling;

void spelling_consider(Spelling *spelling, const char *candidate);
