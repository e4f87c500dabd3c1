// Chooses the sizes of a product's tiles, blocks and units.
#include "codegen/cpu_tiling.h"

#include "base/integer.h"

enum {
    FEW_ROWS = 16,
    SHORTEST_DOT = 128, // Below this k, summing the lanes costs more than transposing.
    MOST_TILE_ROWS = 14,
    WANTED_UNITS = 8,
    LINE_ELEMENTS = 16, // Of f32 in a cache line.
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

static void choose_blocks(Tiling *tiling, const Product *product) {
    int64_t lanes = tiling->lanes;
    tiling->slab_rows = round_up(product->m, tiling->tile_rows);
    tiling->unit_rows = tiling->slab_rows;
    tiling->unit_columns = round_up(tiling->tile_columns, lanes);
    int64_t depth = 0;
    int64_t columns = 0;
    switch (tiling->access) {
    case RIGHT_PACKED:
        depth = 256;
        columns = 16 * lanes;
        tiling->slab_rows = tiling->tile_rows;
        if (product->left.transposed) {
            tiling->slab_rows *= 3 * lanes / tiling->tile_rows;
        }
        tiling->unit_rows = share(product->m, 256, tiling->slab_rows);
        break;
    case RIGHT_STREAMED:
        depth = lanes;
        columns = 1024;
        tiling->unit_columns = 256;
        break;
    case RIGHT_DOTTED:
        depth = 1024;
        columns = 256;
        break;
    }
    tiling->block_depth = share(product->k, depth, lanes);
    tiling->block_columns = share(product->n, columns, tiling->unit_columns);
}

static void count_units(Tiling *tiling, const Product *product) {
    tiling->units_across = ceil_divide(product->n, tiling->unit_columns);
    int64_t wanted = ceil_divide(WANTED_UNITS, product->batch * tiling->units_across);
    int64_t rows = max_of(ceil_divide(product->m, wanted), 64);
    tiling->unit_rows = min_of(tiling->unit_rows, share(product->m, rows, tiling->slab_rows));
    tiling->units_down = ceil_divide(product->m, tiling->unit_rows);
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
    choose_tile(&tiling, product, x86);
    choose_blocks(&tiling, product);
    count_units(&tiling, product);
    lay_out_scratch(&tiling, product);
    return tiling;
}
