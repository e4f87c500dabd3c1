// The one table of cases, which drives finite differences and the comparison of targets.
#pragma once

#include "ir/program.h"

// A function's body in the language, whose last line is the value under test. It may call
//
//   p@NAME(shape)       a parameter in [-2, 2)
//   positive@NAME(..)   one in [0.5, 2.5)
//   coarse@NAME(..)     one of sixteenths, whose products add up exactly in any order
//   picks(shape, n)     indices in 0..n, with repeats
typedef struct {
    const char *name;
    const char *body;
    const char *update; // Of p, g and lr; NULL for plain SGD.
} Case;

// Cases that are compiled as one model, since most of a small model's kernels are the protocol's.
typedef struct {
    const char *name;
    const Case *cases;
    int count;
    DType precision;
    // Of an element's error to its size. In training that size is at least the whole tensor's, and
    // at least 1, because sums cancel.
    double tolerance;
    bool inference;        // There are outputs alone, and they need not be finite.
    bool only_fused;       // The unfused program has nothing to add.
    const char *top;       // More top-level statements, or NULL.
    const char *settings;  // More lines for `train`, or NULL.
    const char *treatment; // Yet more, which finite differences leave out: clipping, for one.
    const char *lowered;   // Lowered text that stands for all the cases, or NULL.
    const char *cpu;       // As in a Recipe, but NULL means usual_cpu().
} Group;

extern const Group groups[];
extern const int group_count;

// The text of the group's model. Its optimizer keeps each gradient, as the state `gradient`.
const char *group_model(Arena *arena, const Group *group);
// Returns NULL after an error.
Program *lower_model(Arena *arena, const char *model, Stage stage, Error *error);
