// The compiler as a whole. Results live in the arena; running out of memory is an error.
#pragma once

#include "base/text.h"
#include "codegen/recipe.h"

// The program as the recipe's files and consts give it, or NULL after an error.
struct Program *recipe_read(Arena *arena, Recipe *recipe, Error *error);

typedef enum {
    EMIT_STEP, // The bytes of step.bin.
    EMIT_IR,
    EMIT_DOT,
    EMIT_LLVM,
    EMIT_PTX,
} Emit;

typedef struct {
    Text bytes;
    Strings warnings; // Filled even if the compilation fails.
} Compilation;

// `after` is NULL or, for EMIT_IR and EMIT_DOT, the name of a pass: a stage of the program or
// of its lists, "fuse" or "memory".
bool compile(Arena *arena, Recipe *recipe, Emit emit, const char *after, Compilation *result,
             Error *error);

// Where nothing fits, it is the smallest that was tried.
typedef struct {
    int64_t batch, accumulate;
    const char *recompute; // The glob that replaces the model's own, or NULL.
    int64_t bytes;         // Of the largest target's plan.
    bool is_changed;
    const char *coupling; // Why a smaller `batch` would change what is trained, or NULL.
} Fit;

// Adds defines that cut `batch` and raise `accumulate` by as much, and then that set `recompute`,
// until the plan takes `bytes` at most.
bool fit_recipe(Arena *arena, Recipe *recipe, int64_t bytes, Fit *fit, Error *error);
