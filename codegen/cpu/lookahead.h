// Has a product's operands and results fetched from memory while its tiles multiply. A core has
// room for few lines on their way, and stalls if it is asked for more. So what the next slab and
// the next block will read is asked for a little at a time, at each leg of each tile.
#pragma once

#include "codegen/cpu/multiplier.h"

// The sums that the next tile goes on from, and what the map reads and writes further down.
void look_ahead_of_tile(Multiplier *self, const Walk *down, const Walk *across);
// A share of the next slab, and one of the next block. It takes where the leg begins.
void look_ahead_of_leg(Multiplier *self, LLVMValueRef row, LLVMValueRef column, LLVMValueRef depth);

// Whether the slot is written past the caches.
bool bypasses_cache(const Multiplier *self, int32_t slot);
