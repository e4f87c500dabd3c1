// Chooses the sizes of a product's tiles, blocks and units.
#include "codegen/cpu/tiling.h"

#include "base/integer.h"
#include "codegen/cpu/lanes.h"

enum {
    FEW_ROWS = 16,
    SHORTEST_DOT = 128, // Below this k, summing the lanes costs more than transposing.
    SHALLOW = 32,       // Up to this k, a core multiplies faster than it can write to memory.
    MOST_TILE_ROWS = 14,
    SHORTEST_STEP = 4, // Of packing.
    LONGEST_STEP = 32,
    // Of the right side's block: about half of the second-level cache of most CPUs with AVX2.
    BLOCK_ELEMENTS = 72 * 1024,
    WIDEST_BLOCK = 256,
    DEEPEST_BLOCK = 576, // So that a strip of the left side stays in the first-level cache.
    TALLEST_BLOCK = 512, // Where its sums wait in memory for the next block of k.
    SLAB_ROWS = 48,      // Of [k, m]: enough columns to use most of each cache line that is read.
    LINE_ELEMENTS = 16,  // Of f32 in a cache line.
    NEAR_ELEMENTS = 32 * 1024,  // A matrix of fewer is likely to be in the core's own caches...
    DISTANT_ELEMENTS = 2 << 20, // ...and one of this many is not likely to stay in any.
};

// The size of equal parts of `extent`, which is a multiple of `multiple` and about `most` or less.
static int64_t share(int64_t extent, int64_t most, int64_t multiple) {
    return round_up(ceil_divide(extent, ceil_divide(extent, most)), multiple);
}

static RightAccess choose_access(const Product *product) {
    if (product->m > FEW_ROWS) {
        return RIGHT_PACKED;
    }
    if (!product->right.transposed) {
        return RIGHT_STREAMED;
    }
    return product->left.transposed || product->k < SHORTEST_DOT ? RIGHT_PACKED : RIGHT_DOTTED;
}

// A tile takes a register for each sum, one for each vector of the right side, and one for the
// left.
static void choose_tile(Tiling *tiling, const Product *product, const X86 *x86) {
    int64_t vectors = tiling->access == RIGHT_PACKED   ? x86->registers / 8
                      : tiling->access == RIGHT_DOTTED ? 3
                                                       : 2;
    int64_t width = tiling->access == RIGHT_DOTTED ? 1 : x86->lanes;
    vectors = min_of(vectors, ceil_divide(product->n, width));
    int64_t rows = min_of((x86->registers - vectors - 1) / vectors, MOST_TILE_ROWS);
    tiling->tile_columns = vectors * width;
    tiling->tile_rows = share(product->m, rows, 1);
}

// A step that stays inside one run, such as a row of a convolution's window, is a single load.
static int64_t choose_left_step(const Tiling *tiling, const Kernel *kernel) {
    const Factor *left = &kernel->product.left;
    const Value *value = &kernel->values.items[left->value];
    if (left->transposed || tiling->access == RIGHT_DOTTED || value->kind != VALUE_LOAD) {
        return tiling->lanes;
    }
    int64_t period = index_column_period(&kernel->indices, value->index);
    if (period % tiling->lanes == 0) {
        return common_divisor(period, tiling->access == RIGHT_PACKED ? LONGEST_STEP : 8);
    }
    int64_t step = LONGEST_STEP;
    while (period % step) {
        step--;
    }
    return step < SHORTEST_STEP ? tiling->lanes : step;
}

// Both sides are packed in whole steps along k.
static int64_t depth_multiple(const Tiling *tiling, const Product *product) {
    int64_t right_step = product->right.transposed ? tiling->lanes : 1;
    return tiling->left_step * right_step / common_divisor(tiling->left_step, right_step);
}

// Each call packs one side anew, which costs about as much as multiplying 8 rows or columns. So
// threads share out the longer axis.
static void cut_packed(Tiling *tiling, const Product *product) {
    int64_t lanes = tiling->lanes;
    tiling->strip_rows = tiling->slab_rows = tiling->tile_rows;
    if (product->left.transposed) {
        tiling->slab_rows *= SLAB_ROWS / tiling->tile_rows;
    }
    tiling->block_columns = share(product->n, WIDEST_BLOCK, tiling->tile_columns);
    int64_t deepest = min_of(BLOCK_ELEMENTS / tiling->block_columns, DEEPEST_BLOCK);
    tiling->block_depth = share(product->k, deepest, depth_multiple(tiling, product));
    int64_t tallest = product->k > tiling->block_depth ? TALLEST_BLOCK : product->m;
    tiling->block_rows = share(product->m, tallest, tiling->slab_rows);
    tiling->runs_down = product->m > product->n;
    tiling->unit_rows = tiling->runs_down ? tiling->slab_rows : tiling->block_rows;
    tiling->unit_columns = tiling->runs_down ? tiling->block_columns : tiling->tile_columns;
    tiling->left_lead = product->left.transposed ? (Lead){.columns = tiling->slab_rows}
                                                 : (Lead){.rows = tiling->slab_rows};
    tiling->right_lead.rows = product->right.transposed ? lanes : 8;
}

// Memory is fastest in long runs, so blocks are wide and shallow. Long rows may all fall in one set
// of the first-level cache, which has 8 ways or more.
static void cut_streamed(Tiling *tiling, const Product *product) {
    tiling->unit_columns = 512;
    tiling->block_columns = share(product->n, 2048, tiling->unit_columns);
    bool is_wide = product->n >= tiling->unit_columns;
    int64_t deepest = is_wide ? 8 : 8192 / max_of(product->n, 32);
    tiling->block_depth = share(product->k, deepest, tiling->left_step);
    tiling->right_lead = is_wide ? (Lead){.columns = 128} : (Lead){.rows = 16};
}

// The left side is read again for each tile, and so must stay in the first-level cache.
static void cut_dotted(Tiling *tiling, const Product *product) {
    tiling->unit_columns = tiling->tile_columns * tiling->lanes;
    tiling->block_columns = share(product->n, 256, tiling->unit_columns);
    tiling->block_depth = share(product->k, 8192 / round_up(product->m, 8), tiling->lanes);
    tiling->right_lead.rows = 6;
}

static void choose_cuts(Tiling *tiling, const Product *product) {
    tiling->slab_rows = round_up(product->m, tiling->tile_rows);
    tiling->strip_rows = tiling->unit_rows = tiling->block_rows = tiling->slab_rows;
    switch (tiling->access) {
    case RIGHT_PACKED:
        cut_packed(tiling, product);
        break;
    case RIGHT_STREAMED:
        cut_streamed(tiling, product);
        break;
    case RIGHT_DOTTED:
        cut_dotted(tiling, product);
        break;
    }
    tiling->units_down = ceil_divide(product->m, tiling->unit_rows);
    tiling->units_across = ceil_divide(product->n, tiling->unit_columns);
}

static void choose_prefetches(Tiling *tiling, const Product *product) {
    if (product->batch * product->m * product->k < NEAR_ELEMENTS) {
        tiling->left_lead = (Lead){0};
    }
    if (product->batch * product->k * product->n < NEAR_ELEMENTS) {
        tiling->right_lead = (Lead){0};
    }
    int64_t results = product->batch * product->m * product->n;
    tiling->prefetches_results = tiling->access == RIGHT_PACKED && results >= NEAR_ELEMENTS;
}

// A stride is an odd number of cache lines, which spreads a column over all the sets of a cache.
static ScratchMatrix reserve(Tiling *tiling, int64_t rows, int64_t columns) {
    int64_t lines = ceil_divide(columns, LINE_ELEMENTS) | 1;
    ScratchMatrix matrix = {tiling->scratch_elements, lines * LINE_ELEMENTS};
    tiling->scratch_elements += rows * matrix.stride;
    return matrix;
}

static void lay_out_scratch(Tiling *tiling, const Product *product) {
    int64_t depth = tiling->block_depth;
    if (product->left.transposed) {
        tiling->panel_rows = round_up(tiling->tile_rows, PANEL_LANES);
        tiling->left =
            reserve(tiling, tiling->slab_rows / tiling->tile_rows, depth * tiling->panel_rows);
    } else {
        // Packing stores whole vectors.
        int64_t excess = -tiling->left_step & (tiling->lanes - 1);
        tiling->left = reserve(tiling, tiling->slab_rows, depth + excess);
    }
    if (tiling->access == RIGHT_PACKED) {
        int64_t panels = tiling->block_columns / tiling->tile_columns;
        tiling->right = reserve(tiling, panels, depth * tiling->tile_columns);
    }
    int64_t rows = product->k > depth ? tiling->block_rows : tiling->strip_rows;
    tiling->sums = reserve(tiling, rows, tiling->block_columns);
}

Tiling tiling_choose(const Kernel *kernel, const X86 *x86) {
    const Product *product = &kernel->product;
    Tiling tiling = {.access = choose_access(product), .lanes = x86->lanes};
    tiling.is_write_bound =
        product->k <= SHALLOW && product->batch * product->m * product->n >= DISTANT_ELEMENTS;
    tiling.left_step = choose_left_step(&tiling, kernel);
    choose_tile(&tiling, product, x86);
    tiling.map_lanes = tiling.tile_columns > tiling.lanes
                           ? common_divisor(tiling.tile_columns, cpu_point_lanes(kernel, x86))
                           : tiling.lanes;
    choose_cuts(&tiling, product);
    choose_prefetches(&tiling, product);
    lay_out_scratch(&tiling, product);
    return tiling;
}
