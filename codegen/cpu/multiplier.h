// What the parts of the CPU's matrix product share: where its loops are, and its scratch memory.
#pragma once

#include "codegen/cpu/prefetches.h"
#include "codegen/cpu/walk.h"

typedef struct {
    Emitter *emitter;
    Unit *unit;
    const Product *product;
    Tiling tiling;
    Prefetches prefetches;
    LLVMValueRef scratch;
    // Where the loops around the code being emitted are.
    LLVMValueRef matrix;        // Within the batch.
    Range rows, columns, depth; // Of the block.
    Range slab, strip;
} Multiplier;

static inline bool has_one_block(const Multiplier *self) {
    return self->product->k <= self->tiling.block_depth;
}

// Goes to a row of the matrix at hand: of a factor as it is walked, or of the result.
void seek_row(Multiplier *self, const Factor *factor, LLVMValueRef row);
void seek_result_row(Multiplier *self, LLVMValueRef row);

// Addresses in scratch memory. They take positions in the product, which are within the slab and
// the blocks at hand. The left side's row is the first of a tile.
LLVMValueRef left_at(const Multiplier *self, LLVMValueRef row, LLVMValueRef depth);
LLVMValueRef right_at(const Multiplier *self, LLVMValueRef depth, LLVMValueRef column);
LLVMValueRef sum_at(const Multiplier *self, LLVMValueRef row, LLVMValueRef column);

// The f32 that lie `offset` elements past an address.
LLVMValueRef singles_load(const Multiplier *self, LLVMValueRef address, int64_t offset, int lanes);
void singles_store(const Multiplier *self, LLVMValueRef address, int64_t offset,
                   LLVMValueRef value);
