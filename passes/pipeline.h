// The way from a model to a program that is ready to be planned.
#pragma once

#include "ir/program.h"

// Expands the model, or reads the lowered text, that is the first of `sources`, and verifies it.
// Returns NULL after an error.
Program *pipeline_read(Arena *arena, SourceSet *sources, const Strings *defines, Error *error);
// Runs the passes from the program's stage up to `last`, and verifies it after each.
bool pipeline_lower(Program *program, Stage last, Error *error);
