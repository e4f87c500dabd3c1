#include "codegen/cpu/lookahead.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/cpu/cache.h"
#include "codegen/instructions.h"

// ---- Results ----

bool bypasses_cache(const Multiplier *self, int32_t slot) {
    return self->tiling.is_write_bound && cache_can_bypass(self->emitter->kernel, slot);
}

static void fetch_tile(Multiplier *self, int rows, int columns, int32_t slot, IndexId index) {
    int64_t step = CACHE_LINE_BYTES / dtype_size(self->emitter->kernel->slots.items[slot].dtype);
    for (int row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column += step) {
            cache_prefetch(self->emitter, slot, index, self->prefetches.result_lead + row, column);
        }
    }
}

static void fetch_results(Multiplier *self, const Walk *down, const Walk *across) {
    Emitter *emitter = self->emitter;
    const Kernel *kernel = emitter->kernel;
    LLVMValueRef is_last = emit_equals(emitter, self->depth.end, self->product->k);
    Branch last = branch_begin(emitter, is_last, NOTHING_CARRIED);
    seek_result_row(self, down->at);
    emitter_set_column(emitter, across->at, 1, 1);
    for (int32_t i = 0; i < kernel->writes.count; i++) {
        const Write *write = &kernel->writes.items[i];
        if (!bypasses_cache(self, write->slot)) {
            fetch_tile(self, down->count, across->count, write->slot, write->index);
        }
    }
    for (ValueId id = kernel->values.count - 1; kernel->values.items[id].kind != VALUE_PRODUCT;
         id--) {
        const Value *value = &kernel->values.items[id];
        if (value->kind == VALUE_LOAD && value->depends == (ON_ROW | ON_COLUMN) &&
            !kernel->slots.items[value->slot].written) {
            fetch_tile(self, down->count, across->count, value->slot, value->index);
        }
    }
    branch_end(emitter, &last);
}

static void fetch_sums(Multiplier *self, const Walk *down, const Walk *across) {
    LLVMValueRef corner = sum_at(self, down->at, across->at);
    int64_t row_bytes = self->tiling.sums.stride * dtype_size(DTYPE_F32);
    for (int row = 0; row < down->count; row++) {
        for (int64_t at = 0; at < across->count * dtype_size(DTYPE_F32); at += CACHE_LINE_BYTES) {
            cache_prefetch_past(self->emitter, corner, (down->step + row) * row_bytes + at);
        }
    }
}

void look_ahead_of_tile(Multiplier *self, const Walk *down, const Walk *across) {
    if (self->prefetches.result_lead) {
        fetch_results(self, down, across);
    }
    if (self->prefetches.has_sums) {
        fetch_sums(self, down, across);
    }
}

// ---- Factors ----

// Where a slab or a block begins.
typedef struct {
    LLVMValueRef matrix, row, column, depth;
} Corner;

static Corner either(Unit *unit, LLVMValueRef condition, Corner a, Corner b) {
    return (Corner){
        choose(unit, condition, a.matrix, b.matrix), choose(unit, condition, a.row, b.row),
        choose(unit, condition, a.column, b.column), choose(unit, condition, a.depth, b.depth)};
}

static LLVMValueRef ends_before(const Multiplier *self, Range range, int64_t extent) {
    return emit_below(self->emitter, range.end, emit_number(self->emitter, extent));
}

// In the order of the units, whichever call does it.
static Corner next_block(const Multiplier *self) {
    const Product *product = self->product;
    bool runs_down = self->tiling.runs_down;
    LLVMValueRef zero = emit_number(self->emitter, 0);
    Corner deeper = {self->matrix, self->rows.begin, self->columns.begin, self->depth.end};
    Corner below = {self->matrix, self->rows.end, runs_down ? self->columns.begin : zero, zero};
    Corner beside = {self->matrix, runs_down ? zero : self->rows.begin, self->columns.end, zero};
    LLVMValueRef has_below = ends_before(self, self->rows, product->m);
    LLVMValueRef has_beside = ends_before(self, self->columns, product->n);
    Corner next = {emit_offset(self->emitter, self->matrix, 1), zero, zero, zero};
    next = either(self->unit, runs_down ? has_beside : has_below, runs_down ? beside : below, next);
    next = either(self->unit, runs_down ? has_below : has_beside, runs_down ? below : beside, next);
    return either(self->unit, ends_before(self, self->depth, product->k), deeper, next);
}

static Corner later_slab(const Multiplier *self) {
    LLVMValueRef row = emit_offset(self->emitter, self->slab.begin, self->prefetches.slab_lead);
    Corner below = {self->matrix, row, self->columns.begin, self->depth.begin};
    return either(self->unit, emit_below(self->emitter, row, self->rows.end), below,
                  next_block(self));
}

static void fetch_share(Multiplier *self, const Factor *factor, const Supply *supply, Corner corner,
                        LLVMValueRef turn) {
    Emitter *emitter = self->emitter;
    const Value *load = &emitter->kernel->values.items[supply->load];
    bool is_left = factor == &self->product->left;
    bool runs_along_k = is_left != factor->transposed;
    LLVMValueRef across_k = is_left ? corner.row : corner.column;
    turn = emit_smaller(emitter, turn, emit_number(emitter, supply->turns - 1));
    LLVMValueRef row =
        emit_multiply_add(emitter, emit_quotient(emitter, turn, supply->turns_across), supply->rows,
                          runs_along_k ? across_k : corner.depth);
    row = emit_multiply_add(emitter, corner.matrix, factor_rows(self->product, factor), row);
    LLVMValueRef column = emit_multiply_add(
        emitter, emit_remainder(emitter, turn, supply->turns_across),
        supply->lines * supply->line_columns, runs_along_k ? corner.depth : across_k);
    emitter_set_column(emitter, column, 1, 1);
    for (int64_t i = 0; i < supply->rows; i++) {
        emitter_set_row(emitter, emit_offset(emitter, row, i));
        LLVMValueRef address = write_span(emitter, load->slot, load->index, 1).address;
        for (int64_t line = 0; line < supply->lines; line++) {
            cache_prefetch_past(emitter, address, line * supply->line_stride);
        }
    }
}

static LLVMValueRef count_steps(const Multiplier *self, Range range, LLVMValueRef at,
                                int64_t step) {
    return emit_quotient(self->emitter, range_position(self->emitter, range, at), step);
}

// How many legs have been run since the first of these rows.
static LLVMValueRef count_legs(const Multiplier *self, Range rows, Corner at) {
    Emitter *emitter = self->emitter;
    const Tiling *tiling = &self->tiling;
    int64_t leg_depth = self->prefetches.leg_depth;
    LLVMValueRef count = count_steps(self, rows, self->strip.begin, tiling->strip_rows);
    count = emit_multiply_add(emitter, count, tiling->block_columns / tiling->tile_columns,
                              count_steps(self, self->columns, at.column, tiling->tile_columns));
    if (tiling->strip_rows > tiling->tile_rows) {
        count = emit_multiply_add(emitter, count, tiling->strip_rows / tiling->tile_rows,
                                  count_steps(self, self->strip, at.row, tiling->tile_rows));
    }
    return emit_multiply_add(emitter, count, ceil_divide(tiling->block_depth, leg_depth),
                             count_steps(self, self->depth, at.depth, leg_depth));
}

void look_ahead_of_leg(Multiplier *self, LLVMValueRef row, LLVMValueRef column,
                       LLVMValueRef depth) {
    const Prefetches *prefetches = &self->prefetches;
    Corner at = {self->matrix, row, column, depth};
    if (prefetches->left.turns) {
        fetch_share(self, &self->product->left, &prefetches->left, later_slab(self),
                    count_legs(self, self->slab, at));
    }
    if (prefetches->right.turns) {
        fetch_share(self, &self->product->right, &prefetches->right, next_block(self),
                    count_legs(self, self->rows, at));
    }
}
