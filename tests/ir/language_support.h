// Expands models from strings, for the tests of the language and its library.
#pragma once

#include "ir/expand.h"
#include "ir/interpret.h"

// What turns a `forward` with a loss into a training program.
#define TRAINS "\noptimizer (p, g, lr) { return p - lr * g }\ntrain { lr = 0.5 }\n"

// Expands text under the name model.ir, with one define or NULL. A program that does not verify
// ends the test. Returns NULL after an error.
Program *try_expand(Arena *arena, const char *text, const char *define, Error *error);
// An error ends the test.
Program *must_expand(Arena *arena, const char *text, const char *define);
// Runs `init`, with all the rows real and a factor of 1 on `lr`.
Interpreter *start_program(const Program *program);
// "f32[2] 1 2.5", with six digits.
const char *tensor_text(Arena *arena, const Tensor *tensor);

void expect_text(const char *actual, const char *expected, const char *context);
void expect_part(const char *actual, const char *part, const char *context);
// The model is refused with a message that holds `part`.
void expect_refusal(const char *text, const char *define, const char *part);
