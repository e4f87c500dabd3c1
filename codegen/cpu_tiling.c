// Chooses the sizes of a product's tiles, blocks and units.
#include "codegen/cpu_tiling.h"

#include "base/integer.h"

enum {
    FEW_ROWS = 16,
    SHORTEST_DOT = 128, // Below this k, summing the lanes costs more than transposing.
    SHALLOW = 32,       // Up to this k, a core multiplies faster than it can write to memory.
    MOST_TILE_ROWS = 14,
    LINE_ELEMENTS = 16,         // Of f32 in a cache line.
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
    int64_t vectors = tiling->access == RIGHT_PACKED ? x86->registers / 8 : 2;
    int64_t width = tiling->access == RIGHT_DOTTED ? 1 : x86->lanes;
    vectors = min_of(vectors, ceil_divide(product->n, width));
    int64_t rows = min_of((x86->registers - vectors - 1) / vectors, MOST_TILE_ROWS);
    tiling->tile_columns = vectors * width;
    tiling->tile_rows = share(product->m, rows, 1);
}

// Each unit packs the right side anew, which costs as much as multiplying about 8 rows. So units
// are tall, and become shorter only to give threads something to share.
static int64_t choose_unit_rows(const Tiling *tiling, const Product *product) {
    int64_t strips = product->batch * ceil_divide(product->n, tiling->unit_columns);
    int64_t rows = 512;
    while (rows > 64 && strips * ceil_divide(product->m, rows) < (rows > 128 ? 64 : 8)) {
        rows /= 2;
    }
    return share(product->m, rows, tiling->slab_rows);
}

// A block of the right side takes a quarter of the second-level cache of most CPUs with these
// lanes.
static void cut_packed(Tiling *tiling, const Product *product) {
    int64_t lanes = tiling->lanes;
    tiling->slab_rows = tiling->tile_rows;
    if (product->left.transposed && !tiling->is_write_bound) {
        // Enough columns of [k, m] to use most of each cache line that is read.
        tiling->slab_rows *= 3 * lanes / tiling->tile_rows;
    }
    tiling->unit_columns = tiling->tile_columns;
    tiling->unit_rows = choose_unit_rows(tiling, product);
    tiling->block_columns = share(product->n, 16 * lanes, tiling->unit_columns);
    tiling->block_depth = share(product->k, 256, lanes);
    tiling->left_lead = product->left.transposed ? (Lead){.columns = tiling->slab_rows}
                                                 : (Lead){.rows = tiling->slab_rows};
    tiling->right_lead.rows = product->right.transposed ? lanes : 8;
}

// Memory is fastest in long runs, so blocks are wide and shallow.
static void cut_streamed(Tiling *tiling, const Product *product) {
    tiling->unit_columns = 512;
    tiling->block_columns = share(product->n, 1024, tiling->unit_columns);
    tiling->block_depth = 16;
    tiling->right_lead.rows = 16;
}

// The left side is read again for each tile, and so must stay in the first-level cache.
static void cut_dotted(Tiling *tiling, const Product *product) {
    tiling->unit_columns = tiling->lanes;
    tiling->block_columns = share(product->n, 256, tiling->unit_columns);
    tiling->block_depth = share(product->k, 8192 / round_up(product->m, 8), tiling->lanes);
    tiling->right_lead.rows = 6;
}

static void choose_cuts(Tiling *tiling, const Product *product) {
    tiling->slab_rows = round_up(product->m, tiling->tile_rows);
    tiling->unit_rows = tiling->slab_rows;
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
    tiling->left = product->left.transposed ? reserve(tiling, depth, tiling->slab_rows)
                                            : reserve(tiling, tiling->slab_rows, depth);
    if (tiling->access == RIGHT_PACKED) {
        int64_t panels = tiling->block_columns / tiling->tile_columns;
        tiling->right = reserve(tiling, panels, depth * tiling->tile_columns);
    }
    int64_t rows = product->k > depth ? tiling->unit_rows : tiling->slab_rows;
    tiling->sums = reserve(tiling, rows, tiling->block_columns);
}

Tiling tiling_choose(const Product *product, const X86 *x86) {
    Tiling tiling = {.access = choose_access(product), .lanes = x86->lanes};
    tiling.is_write_bound =
        product->k <= SHALLOW && product->batch * product->m * product->n >= DISTANT_ELEMENTS;
    choose_tile(&tiling, product, x86);
    choose_cuts(&tiling, product);
    choose_prefetches(&tiling, product);
    lay_out_scratch(&tiling, product);
    return tiling;
}
