// The compiler as a whole. Results live in the arena; running out of memory is an error.
#pragma once

#include "base/text.h"
#include "ir/source.h"

// Everything that decides the bytes of a step.bin, which keeps it for recompiling.
typedef struct {
    SourceSet sources; // The model or lowered text comes first; compiling adds its imports.
    Strings defines;   // "NAME=EXPR"; of two with one name, the later counts.
    bool for_cpu, for_cuda;
    const char *cpu; // LLVM's name for it, or "native"; NULL means x86-64-v3.
    bool no_fuse;
} Recipe;

typedef enum {
    EMIT_STEP, // The bytes of step.bin.
    EMIT_IR,
    EMIT_LLVM,
    EMIT_PTX,
} Emit;

typedef struct {
    Text bytes;
    Strings warnings; // Filled even if the compilation fails.
} Compilation;

// `after` is NULL or, for EMIT_IR, the name of a pass: a stage of the program, "fuse" or "memory".
bool compile(Arena *arena, Recipe *recipe, Emit emit, const char *after, Compilation *result,
             Error *error);
