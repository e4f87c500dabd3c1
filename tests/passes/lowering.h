// Takes a model or lowered text through the passes.
#pragma once

#include "passes/plan/plan.h"
#include "tests/support/check.h"

// The file is named test.ir. Returns NULL after an error. `define` may be NULL.
Program *try_lowering(Arena *arena, const char *text, const char *define, Stage last, Error *error);
// All the way. An error ends the test.
Program *lowered(Arena *arena, const char *text, const char *define);
