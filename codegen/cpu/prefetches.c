#include "codegen/cpu/prefetches.h"

#include "base/integer.h"
#include "codegen/cpu/cache.h"

enum {
    NEAR_ELEMENTS = 32 * 1024, // A matrix of fewer is likely to be in the core's own caches.
    LINES_PER_LEG = 8,
    LEAD_STEPS = 256,         // Of a tile along k, in which a line surely comes from memory.
    MOST_SUPPLIED_ROWS = 256, // With more, the wait for a block is a small part of its time.
};

// As one turn. `size` is that of a slab or a block, across k.
static Supply whole_supply(const Tiling *tiling, const Kernel *kernel, const Factor *factor,
                           int64_t size) {
    const Product *product = &kernel->product;
    bool is_left = factor == &product->left;
    int64_t extent = is_left ? product->m : product->n;
    int64_t depth = min_of(tiling->block_depth, product->k);
    bool is_in_panels = !is_left && tiling->access == RIGHT_IN_PANELS;
    const Value *load =
        is_in_panels ? &kernel->values.items[factor->value] : find_plain_load(kernel, factor);
    bool has_next = product->batch > 1 || size < extent || depth < product->k;
    if (!load || !has_next || product->batch * extent * product->k < NEAR_ELEMENTS) {
        return (Supply){0};
    }
    size = min_of(size, extent);
    bool runs_along_k = is_left != factor->transposed;
    int64_t line = CACHE_LINE_BYTES / dtype_size(load->dtype);
    int64_t columns = runs_along_k ? depth : size;
    int64_t length = runs_along_k ? product->k : extent;
    bool may_straddle = columns < length && (columns % line || (length % line && !is_in_panels));
    return (Supply){.turns = 1,
                    .turns_across = 1,
                    .rows = runs_along_k ? size : depth,
                    .lines = ceil_divide(columns, line) + may_straddle,
                    .load = factor->value,
                    .line_columns = line,
                    .line_stride = CACHE_LINE_BYTES * (is_in_panels ? product->k : 1)};
}

static Supply spread(Supply whole, int64_t turns) {
    Supply supply = whole;
    if (whole.turns) {
        supply.rows = ceil_divide(whole.rows, turns);
        supply.lines = ceil_divide(whole.lines, max_of(turns / whole.rows, 1));
        supply.turns_across = ceil_divide(whole.lines, supply.lines);
        supply.turns = ceil_divide(whole.rows, supply.rows) * supply.turns_across;
    }
    return supply;
}

static void choose_supplies(Prefetches *prefetches, const Tiling *tiling, const Kernel *kernel,
                            int64_t tiles_across) {
    const Product *product = &kernel->product;
    Supply left = whole_supply(tiling, kernel, &product->left, tiling->slab_rows);
    Supply right = product->m > MOST_SUPPLIED_ROWS
                       ? (Supply){0}
                       : whole_supply(tiling, kernel, &product->right, tiling->block_columns);
    int64_t tiles_down = ceil_divide(product->m, tiling->tile_rows);
    int64_t in_slab = tiles_across * min_of(tiling->slab_rows / tiling->tile_rows, tiles_down);
    int64_t in_block = tiles_across * min_of(tiling->block_rows / tiling->tile_rows, tiles_down);
    int64_t lines = left.rows * left.lines / in_slab + right.rows * right.lines / in_block;
    int64_t legs = max_of(ceil_divide(lines, LINES_PER_LEG), 1);
    prefetches->leg_depth =
        round_up(ceil_divide(tiling->block_depth, legs), 2 * tiling->unrolled_steps);
    legs = ceil_divide(tiling->block_depth, prefetches->leg_depth);
    prefetches->left = spread(left, in_slab * legs);
    prefetches->right = spread(right, in_block * legs);
    prefetches->slab_lead =
        tiling->slab_rows * ceil_divide(LEAD_STEPS, in_slab * tiling->block_depth);
}

static Lead choose_right_lead(const Tiling *tiling, const Product *product) {
    if (product->batch * product->k * product->n < NEAR_ELEMENTS) {
        return (Lead){0};
    }
    if (tiling->access == RIGHT_STREAMED) {
        return product->n >= tiling->unit_columns ? (Lead){.columns = 128} : (Lead){.rows = 16};
    }
    if (tiling->access == RIGHT_DOTTED) {
        return (Lead){.rows = 6};
    }
    return (Lead){.rows = product->right.transposed ? tiling->lanes : 8};
}

Prefetches prefetches_choose(const Tiling *tiling, const Kernel *kernel) {
    const Product *product = &kernel->product;
    Prefetches prefetches = {.right_lead = choose_right_lead(tiling, product)};
    int64_t tiles_across =
        ceil_divide(min_of(tiling->block_columns, product->n), tiling->tile_columns);
    if (tiling->access != RIGHT_DOTTED) {
        choose_supplies(&prefetches, tiling, kernel, tiles_across);
    }
    if (reads_panels(tiling) && product->batch * product->m * product->n >= NEAR_ELEMENTS) {
        prefetches.result_lead =
            tiling->tile_rows * ceil_divide(LEAD_STEPS, tiles_across * tiling->block_depth);
        prefetches.has_sums = product->k > tiling->block_depth;
    }
    return prefetches;
}
