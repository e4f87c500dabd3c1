// Chooses the sizes of a product's tiles, blocks and units.
#include "codegen/cpu/tiling.h"

#include "base/integer.h"
#include "codegen/cpu/cache.h"
#include "codegen/cpu/lanes.h"

#include <math.h>

enum {
    FEW_ROWS = 16,
    SHORTEST_DOT = 128, // Below this k, summing the lanes costs more than transposing.
    SHALLOW = 32,       // Up to this k, a core multiplies faster than it can write to memory.
    MOST_TILE_ROWS = 14,
    SHORTEST_STEP = 4, // Of packing.
    LONGEST_STEP = 32,
    NARROW_VECTORS = 4,     // Of a result that reads its left side too seldom to copy it.
    CROWDING_STRIDE = 1024, // Lines so many f32 apart fall in one set of the first-level cache.
    LONGEST_TILE_MAP = 10,  // In values.
    UNROLLED_STEPS = 4,
    LEAST_UNROLLED = 1 << 17, // Multiplications that are worth compiling a longer loop for.
    // Of the right side's block: three eighths of the second-level cache that usually comes with
    // vectors of that width.
    BLOCK_VECTORS = 6 * 1024,
    BLOCK_ELEMENTS_PER_ROW = 512, // With few rows, the next block must fit there too.
    COPIED_VECTORS = 24,          // The least width of a block, so that packing reads long runs.
    PANEL_VECTORS = 6,            // The same where it lies in panels.
    WIDEST_BLOCK = 384,
    DEEPEST_BLOCK = 768,        // So that a strip of the left side stays in the first-level cache.
    NEAREST_ELEMENTS = 3072,    // A slab of so few stays there too, in whatever order it lies.
    WAITING_SUMS = 384 * 1024,  // In memory, for the next block of k.
    DISTANT_ELEMENTS = 2 << 20, // A matrix of so many is not likely to stay in any cache.
    UNIT_SIZE = 48,             // Rows or columns, where that leaves...
    AMPLE_UNITS = 32,           // ...so many.
    FEWEST_UNITS = 8,
};

// Whether it is a load of panels as wide as a cache line, each of which lies row after row.
static bool lies_in_panels(const Kernel *kernel, const Factor *factor) {
    const Value *value = &kernel->values.items[factor->value];
    int64_t line = CACHE_LINE_BYTES / dtype_size(value->dtype);
    int64_t stride = 0;
    return value->kind == VALUE_LOAD && !factor->transposed &&
           index_column_period(&kernel->indices, value->index) == line &&
           index_stride(&kernel->indices, value->index, LOOP_ROW, &stride) && stride == line;
}

static RightAccess choose_access(const Kernel *kernel) {
    const Product *product = &kernel->product;
    if (lies_in_panels(kernel, &product->right)) {
        return RIGHT_IN_PANELS;
    }
    if (product->m > FEW_ROWS) {
        return RIGHT_PACKED;
    }
    if (!product->right.transposed) {
        return RIGHT_STREAMED;
    }
    return product->left.transposed || product->k < SHORTEST_DOT ? RIGHT_PACKED : RIGHT_DOTTED;
}

const Value *find_plain_load(const Kernel *kernel, const Factor *factor) {
    const Value *value = &kernel->values.items[factor->value];
    for (ValueId id = 0; id < min_of(factor->value, kernel->indices.value_depends.count); id++) {
        if (kernel->indices.value_depends.items[id] > 0) {
            return NULL;
        }
    }
    int64_t stride = 0;
    bool is_plain = value->kind == VALUE_LOAD &&
                    index_stride(&kernel->indices, value->index, LOOP_COLUMN, &stride);
    return is_plain && stride == 1 ? value : NULL;
}

// A wide product reads the left side many times. It pays for a copy if a tile would use a part of
// each cache line, as of [k, m], or if its rows would crowd one set of the first-level cache.
static bool can_read_in_place(const Tiling *tiling, const Kernel *kernel) {
    const Product *product = &kernel->product;
    const Value *load = find_plain_load(kernel, &product->left);
    int64_t stride = 0;
    if (!load || load->dtype != DTYPE_F32 || load->operand_count ||
        tiling->access == RIGHT_DOTTED ||
        !index_stride(&kernel->indices, load->index, LOOP_ROW, &stride)) {
        return false;
    }
    return product->n <= (int64_t)NARROW_VECTORS * tiling->lanes ||
           tiling->access == RIGHT_IN_PANELS ||
           (!product->left.transposed && stride % CROWDING_STRIDE);
}

static bool has_short_map(const Kernel *kernel) {
    int64_t length = kernel->writes.count;
    for (ValueId id = kernel->values.count - 1; kernel->values.items[id].kind != VALUE_PRODUCT;
         id--) {
        const Value *value = &kernel->values.items[id];
        int64_t stride = 0;
        bool is_short =
            value->kind == VALUE_LOAD
                ? index_stride(&kernel->indices, value->index, LOOP_COLUMN, &stride) && stride == 1
                : value->kind == VALUE_APPLY && op_info(value->op)->form != FORM_FUNCTION;
        length += !(value->depends & ON_COLUMN) ? 0 : is_short ? 1 : LONGEST_TILE_MAP;
    }
    return length <= LONGEST_TILE_MAP;
}

// In halves of a cycle. A core starts two multiplications and two loads in each, and has to have
// more than eight under way.
static int64_t step_time(int64_t rows, int64_t vectors) {
    return rows && vectors ? max_of(max_of(rows * vectors, rows + vectors + 1), 9) : 0;
}

// Of one step along k, over the whole result.
static int64_t tiles_time(int64_t m, int64_t n_vectors, int64_t rows, int64_t vectors) {
    int64_t across = n_vectors / vectors;
    int64_t rest = n_vectors % vectors;
    return m / rows * (across * step_time(rows, vectors) + step_time(rows, rest)) +
           across * step_time(m % rows, vectors) + step_time(m % rows, rest);
}

// A tile takes a register for each sum, one for each vector of the right side, and one for the
// left. A smaller or a wider one must gain at the edges.
static void choose_tile(Tiling *tiling, const Kernel *kernel, const X86 *x86) {
    const Product *product = &kernel->product;
    int64_t width = tiling->access == RIGHT_DOTTED ? 1 : x86->lanes;
    int64_t n_vectors = ceil_divide(product->n, width);
    int64_t usual = reads_panels(tiling)             ? x86->registers / 8
                    : tiling->access == RIGHT_DOTTED ? 3
                                                     : 2;
    usual = min_of(usual, n_vectors);
    // A long map wants pairs of vectors.
    bool may_widen = reads_panels(tiling) && tiling->maps_registers;
    int64_t widest = min_of(usual + may_widen, n_vectors);
    double best = INFINITY;
    tiling->tile_rows = 1;
    tiling->tile_columns = width;
    for (int64_t vectors = usual; vectors <= widest; vectors++) {
        int64_t most = min_of((x86->registers - vectors - 1) / vectors, MOST_TILE_ROWS);
        most = min_of(most, is_small_product(kernel) ? BAND_ROWS : product->m);
        int64_t fewest = is_small_product(kernel) ? BAND_ROWS : 1;
        for (int64_t rows = most; rows >= fewest; rows--) {
            double time = (double)tiles_time(product->m, n_vectors, rows, vectors);
            if (time < 0.98 * best) {
                best = time;
                tiling->tile_rows = rows;
                tiling->tile_columns = vectors * width;
            }
        }
    }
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
    int64_t right_step = product->right.transposed ? tiling->lanes : tiling->unrolled_steps;
    return tiling->left_step * right_step / common_divisor(tiling->left_step, right_step);
}

// The left side is gone through for each block of columns. That is cheap where it is read in place,
// and then a deep block saves putting sums aside.
static void choose_block(Tiling *tiling, const Product *product) {
    bool is_copied = tiling->access == RIGHT_PACKED;
    int64_t per_row = is_copied ? BLOCK_ELEMENTS_PER_ROW : 2 * BLOCK_ELEMENTS_PER_ROW;
    int64_t elements = min_of((int64_t)BLOCK_VECTORS * tiling->lanes, product->m * per_row);
    int64_t widest = WIDEST_BLOCK;
    if (tiling->reads_left_in_place) {
        int64_t narrowest = (is_copied ? COPIED_VECTORS : PANEL_VECTORS) * (int64_t)tiling->lanes;
        widest = min_of(widest, max_of(elements / product->k, narrowest));
    }
    tiling->block_columns = even_share(product->n, widest, tiling->tile_columns);
    int64_t deepest = min_of(max_of(elements / tiling->block_columns, LONGEST_STEP), DEEPEST_BLOCK);
    tiling->block_depth = even_share(product->k, deepest, depth_multiple(tiling, product));
}

static int64_t choose_unit(int64_t total, int64_t step) {
    return step * max_of(min_of(total / AMPLE_UNITS, UNIT_SIZE) / step, 1);
}

// Each call packs a block of one side anew, which costs about as much as multiplying 10 rows or
// columns. Going through a left side in place costs a third of that. Threads share out the axis
// that makes it least, unless that has too few parts.
static void choose_units(Tiling *tiling, const Product *product) {
    int64_t rows = product->batch * ceil_divide(product->n, tiling->block_columns) * product->m;
    int64_t columns = product->batch * ceil_divide(product->m, tiling->block_rows) * product->n;
    int64_t slabs = min_of(rows / tiling->slab_rows, FEWEST_UNITS);
    int64_t tiles = min_of(columns / tiling->tile_columns, FEWEST_UNITS);
    int64_t left_cost = tiling->block_rows / (tiling->reads_left_in_place ? 3 : 1);
    bool prefers_down = tiling->access == RIGHT_PACKED && tiling->block_columns < left_cost;
    tiling->runs_down = slabs == tiles ? prefers_down : slabs > tiles;
    tiling->unit_rows =
        tiling->runs_down ? choose_unit(rows, tiling->slab_rows) : tiling->block_rows;
    tiling->unit_columns =
        tiling->runs_down ? tiling->block_columns : choose_unit(columns, tiling->tile_columns);
}

static void cut_packed(Tiling *tiling, const Product *product) {
    tiling->strip_rows = tiling->slab_rows = tiling->tile_rows;
    if (product->left.transposed) {
        tiling->slab_rows *= DEALT_ROWS / tiling->tile_rows;
    }
    choose_block(tiling, product);
    int64_t tallest =
        product->k > tiling->block_depth ? WAITING_SUMS / tiling->block_columns : product->m;
    tiling->block_rows = even_share(product->m, tallest, tiling->slab_rows);
    choose_units(tiling, product);
}

static void cut_in_bands(Tiling *tiling, const Product *product) {
    tiling->runs_down = true;
    tiling->strip_rows = tiling->slab_rows = tiling->unit_rows = BAND_ROWS;
    tiling->unit_columns = tiling->block_columns = round_up(product->n, tiling->tile_columns);
    tiling->block_depth = even_share(product->k, DEEPEST_BLOCK, depth_multiple(tiling, product));
}

// Memory is fastest in long runs, so blocks are wide and shallow. Long rows may all fall in one set
// of the first-level cache, which has 8 ways or more.
static void cut_streamed(Tiling *tiling, const Product *product) {
    tiling->unit_columns = 512;
    tiling->block_columns = even_share(product->n, 2048, tiling->unit_columns);
    bool is_wide = product->n >= tiling->unit_columns;
    int64_t deepest = is_wide ? 8 : 8192 / max_of(product->n, 32);
    tiling->block_depth = even_share(product->k, deepest, depth_multiple(tiling, product));
}

// The left side is read again for each tile, and so must stay in the first-level cache.
static void cut_dotted(Tiling *tiling, const Product *product) {
    tiling->unit_columns = tiling->tile_columns * tiling->lanes;
    tiling->block_columns = even_share(product->n, 256, tiling->unit_columns);
    tiling->block_depth = even_share(product->k, 8192 / round_up(product->m, 8), tiling->lanes);
}

static void choose_cuts(Tiling *tiling, const Kernel *kernel) {
    const Product *product = &kernel->product;
    tiling->slab_rows = round_up(product->m, tiling->tile_rows);
    tiling->strip_rows = tiling->unit_rows = tiling->block_rows = tiling->slab_rows;
    switch (tiling->access) {
    case RIGHT_PACKED:
    case RIGHT_IN_PANELS:
        (is_small_product(kernel) ? cut_in_bands : cut_packed)(tiling, product);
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

static ScratchMatrix reserve(Tiling *tiling, int64_t rows, int64_t columns) {
    ScratchMatrix matrix = {tiling->scratch_elements, odd_lines(columns)};
    tiling->scratch_elements += rows * matrix.stride;
    return matrix;
}

static void lay_out_scratch(Tiling *tiling, const Product *product) {
    int64_t depth = tiling->block_depth;
    if (product->left.transposed && !tiling->reads_left_in_place) {
        bool is_shallow = depth * tiling->slab_rows <= NEAREST_ELEMENTS;
        tiling->panel_rows = is_shallow ? tiling->slab_rows : tiling->tile_rows;
        // Packing stores whole vectors, each over the excess of the one before.
        tiling->left = reserve(tiling, tiling->slab_rows / tiling->panel_rows,
                               depth * tiling->panel_rows + PANEL_LANES);
    } else if (!tiling->reads_left_in_place) {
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
    Tiling tiling = {.access = choose_access(kernel), .lanes = x86->lanes};
    int64_t results = product->batch * product->m * product->n;
    tiling.is_write_bound = product->k <= SHALLOW && results >= DISTANT_ELEMENTS;
    tiling.left_step = choose_left_step(&tiling, kernel);
    tiling.unrolled_steps = results >= LEAST_UNROLLED / product->k ? UNROLLED_STEPS : 1;
    tiling.reads_left_in_place = can_read_in_place(&tiling, kernel);
    tiling.maps_registers = tiling.access != RIGHT_DOTTED && has_short_map(kernel);
    choose_tile(&tiling, kernel, x86);
    tiling.map_lanes = tiling.tile_columns > tiling.lanes
                           ? common_divisor(tiling.tile_columns, cpu_point_lanes(kernel, x86))
                           : tiling.lanes;
    choose_cuts(&tiling, kernel);
    lay_out_scratch(&tiling, product);
    return tiling;
}
