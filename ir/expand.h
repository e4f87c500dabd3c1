// From the language to a program at STAGE_EXPAND: calls, loops and conditions are gone.
//
//   init   stores the first value of every parameter, state and optimizer state, and zeroes
//          VARIABLE_STEP and VARIABLE_MICRO. A first value that uses another tensor loads it; a
//          parameter or state of that kind is stored only if its LOADED_PREFIX control is false.
//   micro  `forward` for training: an `objective` for the loss and each metric, with weights that
//          know nothing of short micro-batches yet, and at most one store for each state.
//   close  stores REPORT_LR, then applies `optimizer` to the `gradient` of each trained parameter.
//          All stores to parameters come last, so every rule sees the old ones.
//   eval   `forward` for evaluation: the objectives and the outputs, and no store to a state.
//
// An inference program has empty `micro` and `close` regions. `random` counts by VARIABLE_MICRO in
// `forward`, by VARIABLE_STEP in `optimizer`, and from a constant 0 in `init`.
#pragma once

#include "ir/program.h"

// The first file of `sources` is the model; imports are added. Each define is "NAME=EXPR".
// Returns NULL after an error.
Program *expand_model(Arena *arena, SourceSet *sources, const Strings *defines, Error *error);
