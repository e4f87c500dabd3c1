// How the CPU's matrix product is cut up: into units for threads, blocks for caches, and tiles for
// registers. No cut but that of k changes the order in which an element is summed, and none depends
// on the number of threads.
#pragma once

#include "codegen/cpu/x86.h"
#include "passes/plan/kernel/kernel.h"

enum {
    PANEL_LANES = 8, // A transposed left side is packed in vectors of this many rows...
    DEALT_ROWS = 48, // ...and about this many at once, to use most of each cache line that is read.
};

// How a tile gets at the right side.
typedef enum {
    RIGHT_PACKED,    // From a copy in f32, in the order that tiles read it.
    RIGHT_IN_PANELS, // As the planner has packed it, once for many products.
    // With few rows on the left, a copy would be read too few times to pay for itself.
    RIGHT_STREAMED, // As it lies in [k, n], a few rows at a time.
    RIGHT_DOTTED,   // As it lies in [n, k]: vectors run along k, and are summed at the end.
} RightAccess;

// A matrix of f32 in the thread's scratch memory. Both numbers count elements.
typedef struct {
    int64_t start, stride;
} ScratchMatrix;

// Each size is a multiple of the one before it on its line, or covers the whole axis.
typedef struct {
    RightAccess access;
    int lanes;
    int64_t tile_rows, strip_rows, slab_rows, unit_rows, block_rows;
    int64_t map_lanes, tile_columns, unit_columns, block_columns;
    int64_t left_step, block_depth;   // The step is what packing reads at once of a row of [m, k].
    int64_t unrolled_steps;           // Of a common tile, along k.
    int64_t panel_rows;               // See `left`.
    int64_t units_down, units_across; // In one matrix of the batch.
    // Whether units are numbered down the result, rather than across it. Neighbours that one call
    // has are done together, and share what it packs of the other side.
    bool runs_down;

    bool reads_left_in_place;
    bool maps_registers; // Whether the map is short enough to be repeated for each sum of a tile.
    // Whether the result is too large to stay cached, and takes longer to write than to compute.
    bool is_write_bound;

    // A slab: [slab_rows, block_depth]. If the left side is transposed, each row is instead a panel
    // [block_depth, panel_rows] that holds the rows of one tile, or all of a shallow slab's.
    ScratchMatrix left;
    ScratchMatrix right; // A block. Each of its rows is a panel [block_depth, tile_columns].
    ScratchMatrix sums;  // [block_rows, block_columns]; only a strip's rows if k is one block.
    int64_t scratch_elements;
} Tiling;

Tiling tiling_choose(const Kernel *kernel, const X86 *x86);

// A factor's load, if it reads along its rows and no other load decides where; else NULL.
const Value *find_plain_load(const Kernel *kernel, const Factor *factor);

static inline bool reads_panels(const Tiling *tiling) {
    return tiling->access == RIGHT_PACKED || tiling->access == RIGHT_IN_PANELS;
}

// How many rows one matrix of a factor has, as it is walked.
static inline int64_t factor_rows(const Product *product, const Factor *factor) {
    bool is_left = factor == &product->left;
    return is_left == factor->transposed ? product->k : is_left ? product->m : product->n;
}
