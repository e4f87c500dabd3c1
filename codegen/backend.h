// Optimising and instruction selection take most of a compilation. Each unit has an LLVM context of
// its own, so they can run side by side.
#pragma once

#include "codegen/llvm.h"

enum {
    MOST_UNITS = 10
};

// Starts as {0}, and ends with backend_close.
typedef struct {
    Unit units[MOST_UNITS];
    int count;
    Text codes[MOST_UNITS]; // For each unit: PTX or an ELF object.
    Arena arenas[MOST_UNITS];
} Backend;

// Optimises every unit and, with `emit`, fills its code. It uses the cores that the process may.
bool backend_run(Backend *backend, bool emit, Error *error);
void backend_close(Backend *backend);
