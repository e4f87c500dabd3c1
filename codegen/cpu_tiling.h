// How the CPU's matrix product is cut up: into units for threads, blocks for caches, and tiles for
// registers. No cut but that of k changes the order in which an element is summed, and none depends
// on the number of threads.
#pragma once

#include "codegen/x86.h"
#include "passes/kernel.h"

// How a tile gets at the right side.
typedef enum {
    RIGHT_PACKED, // From a copy in f32, in the order that tiles read it.
    // With few rows on the left, a copy would be read too few times to pay for itself.
    RIGHT_STREAMED, // As it lies in [k, n], a few rows at a time.
    RIGHT_DOTTED,   // As it lies in [n, k]: vectors run along k, and are summed at the end.
} RightAccess;

// A matrix of f32 in the thread's scratch memory. Both numbers count elements.
typedef struct {
    int64_t start, stride;
} ScratchMatrix;

// How far past what it reads of a factor the code prefetches, as the factor is walked.
typedef struct {
    int64_t rows, columns;
} Lead;

// Each size is a multiple of the one before it on its line, or covers the whole axis.
typedef struct {
    RightAccess access;
    int lanes;
    int64_t tile_rows, slab_rows, unit_rows;
    int64_t tile_columns, unit_columns, block_columns;
    int64_t block_depth;
    int64_t units_down, units_across; // In one matrix of the batch.

    Lead left_lead, right_lead; // Zero for no prefetching.
    bool prefetches_results;
    // Whether the result is too large to stay cached, and takes longer to write than to compute.
    bool is_write_bound;

    ScratchMatrix left;  // A slab: [slab_rows, block_depth], or transposed as the left side is.
    ScratchMatrix right; // A block. Each of its rows is a panel [block_depth, tile_columns].
    ScratchMatrix sums;  // [unit_rows, block_columns]; only a slab's rows if k is one block.
    int64_t scratch_elements;
} Tiling;

Tiling tiling_choose(const Product *product, const X86 *x86);
