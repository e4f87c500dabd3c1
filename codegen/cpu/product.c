// Emits the CPU's matrix product, with the sizes that tiling.h names:
//
//   for each block of the result, in each line of units that the call has a part of
//     for each block of k
//       pack the block of the right side, which stays in the second-level cache
//       for each slab of rows
//         pack the slab of the left side, unless it is read in place
//         for each strip of its rows, which stays in the first-level cache
//           for each tile: multiply in registers, and keep the sums in scratch memory
//           after the last block of k: run the kernel's map over the strip's sums
//
// A short map takes each tile's sums straight from the registers instead. Packing and the map go
// through the emitter, so they apply any index map and any epilogue. Edges have code of their own,
// and nothing outside a tensor is read or written.
#include "codegen/cpu/product.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/cpu/cache.h"
#include "codegen/cpu/lookahead.h"
#include "codegen/cpu/packing.h"
#include "codegen/instructions.h"
#include "codegen/points.h"
#include "codegen/shuffle.h"

#include <assert.h>

enum {
    MOST_SUMS = 32,
    MOST_COMMON_TILES = 8,
};

int64_t cpu_product_units(const Kernel *kernel, const X86 *x86) {
    Tiling tiling = tiling_choose(kernel, x86);
    return kernel->product.batch * tiling.units_down * tiling.units_across;
}

int64_t cpu_product_scratch(const Kernel *kernel, const X86 *x86) {
    return tiling_choose(kernel, x86).scratch_elements * dtype_size(DTYPE_F32);
}

// ---- Tiles ----

// Sums in registers: `rows` rows of `width` vectors each.
typedef struct {
    LLVMValueRef row, column;
    int rows, columns, width;
    LLVMValueRef sums[MOST_SUMS];
} Tile;

static Carried carried_sums(Tile *tile) {
    return (Carried){tile->sums, tile->rows * tile->width};
}

static Tile zero_tile(const Multiplier *self, const Walk *down, const Walk *across, int width) {
    Tile tile = {down->at, across->at, down->count, across->count, width, {0}};
    assert(tile.rows * width <= MOST_SUMS);
    for (int i = 0; i < tile.rows * width; i++) {
        tile.sums[i] = LLVMConstNull(register_type(self->unit, DTYPE_F32, self->tiling.lanes));
    }
    return tile;
}

// The left side at a row and a depth, and how many elements further the next row is.
static LLVMValueRef find_left(Multiplier *self, LLVMValueRef row, LLVMValueRef depth,
                              int64_t *stride) {
    const Factor *left = &self->product->left;
    if (!self->tiling.reads_left_in_place) {
        *stride = left->transposed ? 1 : self->tiling.left.stride;
        return left_at(self, row, depth);
    }
    const Kernel *kernel = self->emitter->kernel;
    const Value *load = &kernel->values.items[left->value];
    index_stride(&kernel->indices, load->index, left->transposed ? LOOP_COLUMN : LOOP_ROW, stride);
    seek_row(self, left, left->transposed ? depth : row);
    emitter_set_column(self->emitter, left->transposed ? row : depth, 1, 1);
    return write_span(self->emitter, load->slot, load->index, 1).address;
}

// Adds the products of `right`, which has a vector for each of a row's sums, and the left side at
// `depth`: one element of each row, or a vector if the tile is dotted.
static void multiply_step(Multiplier *self, Tile *tile, LLVMValueRef depth,
                          const LLVMValueRef *right) {
    const Tiling *tiling = &self->tiling;
    int64_t stride = 0;
    LLVMValueRef address = find_left(self, tile->row, depth, &stride);
    int lanes = tiling->access == RIGHT_DOTTED ? tiling->lanes : 1;
    for (int i = 0; i < tile->rows; i++) {
        LLVMValueRef left = singles_load(self, address, i * stride, lanes);
        left = emit_splat(self->unit, left, tiling->lanes);
        for (int j = 0; j < tile->width; j++) {
            LLVMValueRef *sum = &tile->sums[i * tile->width + j];
            *sum = fused(self->unit, left, right[j], *sum);
        }
    }
}

static Branch after_first_block(Multiplier *self, Carried carried) {
    LLVMValueRef is_later = whole_is(self->unit, self->depth.begin, LLVMIntNE, 0);
    return branch_begin(self->emitter, is_later, carried);
}

// Loads or stores the tile's registers, each of which has `lanes` columns.
static void move_sums(Multiplier *self, Tile *tile, int lanes, bool storing) {
    LLVMValueRef corner = sum_at(self, tile->row, tile->column);
    for (int i = 0; i < tile->rows * tile->width; i++) {
        int64_t offset = i / tile->width * self->tiling.sums.stride;
        offset += (int64_t)(i % tile->width) * lanes;
        if (storing) {
            singles_store(self, corner, offset, tile->sums[i]);
        } else {
            tile->sums[i] = singles_load(self, corner, offset, lanes);
        }
    }
}

static Branch in_last_block(Multiplier *self) {
    LLVMValueRef is_last = emit_equals(self->emitter, self->depth.end, self->product->k);
    return branch_begin(self->emitter, is_last, NOTHING_CARRIED);
}

// Runs the kernel's map at the emitter's point.
static void map_point(Emitter *emitter, LLVMValueRef sums) {
    const Kernel *kernel = emitter->kernel;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        if (kernel->values.items[id].kind == VALUE_PRODUCT) {
            emitter_define(emitter, id, sums);
        }
    }
    emit_point(emitter);
}

static void map_tile(Multiplier *self, const Tile *tile) {
    Emitter *emitter = self->emitter;
    int lanes = self->tiling.lanes;
    for (int i = 0; i < tile->rows; i++) {
        seek_result_row(self, emit_offset(emitter, tile->row, i));
        for (int first = 0; first < tile->columns; first += lanes) {
            int count = (int)min_of(tile->columns - first, lanes);
            emitter_set_column(emitter, emit_offset(emitter, tile->column, first), count, lanes);
            LLVMValueRef sums = tile->sums[i * tile->width + first / lanes];
            map_point(emitter, count == 1 ? emit_lane(emitter, sums, 0)
                                          : shuffle_slice(self->unit, sums, 0, count));
        }
    }
}

static void finish_tile(Multiplier *self, Tile *tile) {
    if (!self->tiling.maps_registers) {
        move_sums(self, tile, self->tiling.lanes, true);
    } else if (has_one_block(self)) {
        map_tile(self, tile);
    } else {
        Branch last = in_last_block(self);
        map_tile(self, tile);
        branch_else(self->emitter, &last);
        move_sums(self, tile, self->tiling.lanes, true);
        branch_end(self->emitter, &last);
    }
}

// Adds the outer product of a column of the left side and a row of the right.
static void outer_step(Multiplier *self, Tile *tile, const Walk *across, LLVMValueRef depth) {
    int lanes = self->tiling.lanes;
    LLVMValueRef right[MOST_SUMS];
    for (int j = 0; j < tile->width; j++) {
        int first = j * lanes;
        if (self->tiling.access == RIGHT_PACKED) {
            right[j] = singles_load(self, right_at(self, depth, tile->column), first, lanes);
        } else {
            seek_row(self, &self->product->right, depth);
            right[j] = read_right(self, across, first);
        }
    }
    multiply_step(self, tile, depth, right);
}

// Such a tile is not worth the code that prefetches.
static bool is_rare_edge(const Walk *walk) {
    return walk->count < walk->step && walk->extent > MOST_COMMON_TILES * walk->step;
}

static void outer_tile(Multiplier *self, const Walk *down, const Walk *across) {
    Emitter *emitter = self->emitter;
    const Tiling *tiling = &self->tiling;
    Tile tile = zero_tile(self, down, across, (int)ceil_divide(across->count, tiling->lanes));
    bool is_rare = is_rare_edge(down) || is_rare_edge(across);
    if (!is_rare) {
        look_ahead_of_tile(self, down, across);
    }
    if (!has_one_block(self)) {
        Branch later = after_first_block(self, carried_sums(&tile));
        move_sums(self, &tile, tiling->lanes, false);
        branch_end(emitter, &later);
    }
    Range leg;
    CountedLoop legs = range_each_part_carrying(
        emitter, self->depth, tiling->block_depth,
        is_rare ? tiling->block_depth : self->prefetches.leg_depth, &leg, carried_sums(&tile));
    if (!is_rare) {
        look_ahead_of_leg(self, tile.row, tile.column, leg.begin);
    }
    bool is_common = tile.rows == tiling->tile_rows && !is_rare;
    Walk depth = walk_over(leg, self->product->k, is_common ? tiling->unrolled_steps : 1);
    depth.carried = carried_sums(&tile);
    while (walk_next(emitter, &depth)) {
        for (int i = 0; i < depth.count; i++) {
            outer_step(self, &tile, across, emit_offset(emitter, depth.at, i));
        }
    }
    loop_end(emitter, &legs);
    finish_tile(self, &tile);
}

// Replaces the tile's sums by one register for each row, with a lane for each column.
static void total_tile(Multiplier *self, Tile *tile) {
    Tile totals = *tile;
    shuffle_totals(self->unit, totals.sums, tile->rows * tile->width);
    for (int i = 0; i < tile->rows; i++) {
        LLVMValueRef row = shuffle_window(self->unit, totals.sums, i * tile->width, tile->width);
        tile->sums[i] = convert(self->unit, LLVMBitCast, row,
                                register_type(self->unit, DTYPE_F32, tile->width));
    }
    tile->width = 1;
}

static void dotted_tile(Multiplier *self, const Walk *down, const Walk *across) {
    Emitter *emitter = self->emitter;
    Tile tile = zero_tile(self, down, across, across->count);
    Walk depth = walk_over(self->depth, self->product->k, self->tiling.lanes);
    depth.carried = carried_sums(&tile);
    while (walk_next(emitter, &depth)) {
        LLVMValueRef right[MOST_SUMS];
        for (int j = 0; j < tile.width; j++) {
            seek_row(self, &self->product->right, emit_offset(emitter, tile.column, j));
            right[j] = read_right(self, &depth, 0);
        }
        multiply_step(self, &tile, depth.at, right);
    }
    total_tile(self, &tile);
    if (!has_one_block(self)) {
        Branch later = after_first_block(self, carried_sums(&tile));
        Tile earlier = tile;
        move_sums(self, &earlier, tile.columns, false);
        for (int i = 0; i < tile.rows; i++) {
            tile.sums[i] = binary(self->unit, LLVMFAdd, earlier.sums[i], tile.sums[i]);
        }
        branch_end(emitter, &later);
    }
    move_sums(self, &tile, tile.columns, true);
}

static void multiply_strip(Multiplier *self) {
    Walk across = walk_over(self->columns, self->product->n, self->tiling.tile_columns);
    while (walk_next(self->emitter, &across)) {
        Walk down = walk_over(self->strip, self->product->m, self->tiling.tile_rows);
        while (walk_next(self->emitter, &down)) {
            if (self->tiling.access == RIGHT_DOTTED) {
                dotted_tile(self, &down, &across);
            } else {
                outer_tile(self, &down, &across);
            }
        }
    }
}

// ---- The nest of loops ----

static void map_strip(Multiplier *self) {
    Emitter *emitter = self->emitter;
    CountedLoop rows = range_each(emitter, self->strip, NOTHING_CARRIED);
    seek_result_row(self, rows.counter);
    emit_invariants(emitter);
    Walk walk = walk_over(self->columns, self->product->n, self->tiling.map_lanes);
    while (walk_next(emitter, &walk)) {
        emitter_set_column(emitter, walk.at, walk.count, walk.step);
        map_point(emitter, singles_load(self, sum_at(self, rows.counter, walk.at), 0, walk.count));
    }
    loop_end(emitter, &rows);
}

static void multiply_slab(Multiplier *self) {
    Emitter *emitter = self->emitter;
    if (!self->tiling.reads_left_in_place) {
        pack_left(self);
    }
    CountedLoop strips = range_each_part(emitter, self->slab, self->tiling.slab_rows,
                                         self->tiling.strip_rows, &self->strip);
    multiply_strip(self);
    if (!self->tiling.maps_registers) {
        Branch last = in_last_block(self);
        map_strip(self);
        branch_end(emitter, &last);
    }
    loop_end(emitter, &strips);
}

static void multiply_block(Multiplier *self) {
    Emitter *emitter = self->emitter;
    const Product *product = self->product;
    const Tiling *tiling = &self->tiling;
    CountedLoop blocks = range_each_part(emitter, range_of(emitter, product->k), product->k,
                                         tiling->block_depth, &self->depth);
    if (tiling->access == RIGHT_PACKED) {
        pack_right(self);
    }
    CountedLoop slabs =
        range_each_part(emitter, self->rows, product->m, tiling->slab_rows, &self->slab);
    multiply_slab(self);
    loop_end(emitter, &slabs);
    loop_end(emitter, &blocks);
}

static int64_t units_in_line(const Tiling *tiling) {
    return tiling->runs_down ? tiling->units_down : tiling->units_across;
}

// The call's units in one line are done together.
static void multiply_line(Multiplier *self, LLVMValueRef line, Range units) {
    Emitter *emitter = self->emitter;
    const Product *product = self->product;
    const Tiling *tiling = &self->tiling;
    int64_t length = units_in_line(tiling);
    int64_t lines = tiling->units_down * tiling->units_across / length;
    self->matrix =
        product->batch == 1 ? emit_number(emitter, 0) : emit_quotient(emitter, line, lines);
    LLVMValueRef place = emit_remainder(emitter, line, lines);
    Range one = {place, emit_offset(emitter, place, 1)};
    Range run = range_clip(emitter, units, emit_multiply_add(emitter, line, length, NULL), length);
    Range rows = range_scale(emitter, tiling->runs_down ? run : one, tiling->unit_rows, product->m);
    Range columns =
        range_scale(emitter, tiling->runs_down ? one : run, tiling->unit_columns, product->n);
    self->rows = rows;
    self->columns = columns;
    CountedLoop blocks =
        tiling->runs_down
            ? range_each_part(emitter, rows, product->m, tiling->block_rows, &self->rows)
            : range_each_part(emitter, columns, product->n, tiling->block_columns, &self->columns);
    multiply_block(self);
    loop_end(emitter, &blocks);
}

void cpu_product_emit(Emitter *emitter, const X86 *x86, LLVMValueRef begin, LLVMValueRef end,
                      LLVMValueRef scratch) {
    const Product *product = &emitter->kernel->product;
    Multiplier self = {.emitter = emitter,
                       .unit = emitter->unit,
                       .product = product,
                       .tiling = tiling_choose(emitter->kernel, x86),
                       .scratch = scratch};
    self.prefetches = prefetches_choose(&self.tiling, emitter->kernel);
    // An index may hold such a value, and is also worked out away from its load.
    emit_invariants_of(emitter, (ValueId[]){product->left.value, product->right.value}, 2);
    emit_invariants(emitter);
    int64_t length = units_in_line(&self.tiling);
    Branch any = branch_begin(emitter, emit_below(emitter, begin, end), NOTHING_CARRIED);
    Range lines = {emit_quotient(emitter, begin, length),
                   emit_quotient(emitter, emit_offset(emitter, end, length - 1), length)};
    CountedLoop loop = range_each(emitter, lines, NOTHING_CARRIED);
    multiply_line(&self, loop.counter, (Range){begin, end});
    loop_end(emitter, &loop);
    branch_end(emitter, &any);
    for (int32_t i = 0; i < emitter->kernel->writes.count; i++) {
        const Write *write = &emitter->kernel->writes.items[i];
        if (bypasses_cache(&self, write->slot)) {
            cache_bypass(emitter, write->slot);
        }
    }
}
