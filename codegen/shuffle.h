// Moves lanes within and between vector registers.
#pragma once

#include "codegen/llvm.h"

enum {
    // x86 moves elements cheaply within aligned pieces of this size, and dearly between them.
    GRANULE_BYTES = 16,
    MOST_LANES = 16,
};

// `count` lanes from lane `first` on, with zeros for those that `value` lacks. A scalar counts as
// one lane, and the result is always a vector.
LLVMValueRef shuffle_slice(Unit *unit, LLVMValueRef value, int first, int count);
// `count` lanes from lane `first` on, of vectors that lie end to end. They span at most two.
LLVMValueRef shuffle_window(Unit *unit, const LLVMValueRef *vectors, int first, int count);
// Takes `count` vectors of one granule each, a multiple of the lanes that each has. Replaces the
// first of them by the columns of that matrix: a vector of `count` lanes for each lane.
void shuffle_transpose(Unit *unit, LLVMValueRef *rows, int count);
// Sums the lanes of each of `count` vectors of f32. Afterwards the totals lie in order, in the
// lanes of the first vectors.
void shuffle_totals(Unit *unit, LLVMValueRef *vectors, int count);
