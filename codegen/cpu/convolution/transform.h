// The transforms of Winograd's F(4, 3), which gets 4 results of a filter of 3 taps from 6
// multiplications:
//
//     results = A' (G taps * B' window)        gradient of taps = G' (A gradients * B' window)
//
// Each works on vectors of f32, in place, and `values` has room for POINTS of them.
#pragma once

#include "codegen/llvm.h"

enum {
    TAPS = 3,
    RESULTS = 4,
    POINTS = RESULTS + TAPS - 1,
};

// G, A or B', for that many values.
void transform_to_points(Unit *unit, LLVMValueRef *values, int count);
// G' or A', which give that many values.
void transform_from_points(Unit *unit, LLVMValueRef *values, int count);
