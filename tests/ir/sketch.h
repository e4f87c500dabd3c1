// Small programs in lowered text, with all that every program must declare filled in.
#pragma once

#include "ir/lowered.h"

// Any part may be NULL. Without `micro` or `close`, each has a line that does nothing.
typedef struct {
    const char *stage;
    const char *variables;
    const char *init, *micro, *close, *eval;
} Sketch;

const char *sketch_text(Arena *arena, Sketch sketch);
// Reads and verifies text under the name test.ir. Returns NULL after an error.
Program *read_verified(Arena *arena, const char *text, Error *error);
// The text with the first `old` in it, which must be there, replaced.
const char *replaced(Arena *arena, const char *text, const char *old, const char *replacement);
