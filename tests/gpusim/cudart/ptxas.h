// The real assembler's opinion of a module.
#pragma once

#include "base/arena.h"
#include "base/error.h"

// Returns what `ptxas -v` prints for a chip, or NULL with its complaint. What it accepts is cached
// on disk.
const char *ptxas_assemble(Arena *arena, const char *text, int capability, Error *error);
// The number that such a report puts before `words` for a kernel, as in "32 registers"; or 0.
int ptxas_figure(Arena *arena, const char *report, const char *kernel, const char *words);
