// Reads a product's factors through the emitter, so with any index map, and widens them to f32.
#pragma once

#include "codegen/cpu/multiplier.h"

// Copy the slab at hand, and the block at hand, to scratch memory.
void pack_left(Multiplier *self);
void pack_right(Multiplier *self);

// A vector of what the walk's step has of the right side's row, from its element `first` on. It
// is filled up with zeros.
LLVMValueRef read_right(Multiplier *self, const Walk *walk, int first);
