#include "codegen/cpu/packing.h"

#include "base/integer.h"
#include "codegen/cpu/cache.h"
#include "codegen/shuffle.h"
#include "codegen/values.h"

enum {
    MOST_DEALT_VECTORS = DEALT_ROWS / PANEL_LANES + 1
};

// ---- Reading the factors ----

static DType factor_type(const Multiplier *self, const Factor *factor) {
    return self->emitter->kernel->values.items[factor->value].dtype;
}

// What the walk's step has of that row from its element `first` on, padded with zeros to `lanes`.
static LLVMValueRef read_raw(Multiplier *self, const Factor *factor, const Walk *walk, int first,
                             int lanes) {
    emitter_set_column(self->emitter, emit_offset(self->emitter, walk->at, first),
                       (int)min_of(walk->count - first, lanes), common_divisor(walk->step, first));
    return shuffle_slice(self->unit, emit_lanes(self->emitter, factor->value), 0, lanes);
}

static LLVMValueRef widen(Multiplier *self, const Factor *factor, LLVMValueRef raw) {
    return emit_elementwise(self->unit, OP_CAST, &raw, factor_type(self, factor), DTYPE_F32);
}

// A block is made of short pieces of rows, which the CPU does not see coming. So reading one asks
// for a later one.
static void read_ahead(Multiplier *self) {
    const Value *value = &self->emitter->kernel->values.items[self->product->right.value];
    Lead lead = self->prefetches.right_lead;
    if (value->kind == VALUE_LOAD && (lead.rows || lead.columns)) {
        cache_prefetch(self->emitter, value->slot, value->index, lead.rows, lead.columns);
    }
}

LLVMValueRef read_right(Multiplier *self, const Walk *walk, int first) {
    const Factor *right = &self->product->right;
    LLVMValueRef raw = read_raw(self, right, walk, first, self->tiling.lanes);
    if (first * dtype_size(factor_type(self, right)) % CACHE_LINE_BYTES == 0) {
        read_ahead(self);
    }
    return widen(self, right, raw);
}

// ---- Packing ----

static void pack_left_as_it_lies(Multiplier *self) {
    Emitter *emitter = self->emitter;
    const Factor *left = &self->product->left;
    int lanes = self->tiling.lanes;
    CountedLoop rows = range_each(emitter, self->slab, NOTHING_CARRIED);
    seek_row(self, left, rows.counter);
    Walk walk = walk_over(self->depth, self->product->k, self->tiling.left_step);
    while (walk_next(emitter, &walk)) {
        emitter_set_column(emitter, walk.at, walk.count, walk.step);
        LLVMValueRef raw = emit_lanes(emitter, left->value);
        LLVMValueRef address = left_at(self, rows.counter, walk.at);
        for (int first = 0; first < walk.count; first += lanes) {
            LLVMValueRef part = shuffle_slice(self->unit, raw, first, lanes);
            singles_store(self, address, first, widen(self, left, part));
        }
    }
    loop_end(emitter, &rows);
}

// Deals one row of [k, m] out to the panels, before widening, while there are fewer bytes to move.
static void deal_step(Multiplier *self, const Walk *walk, LLVMValueRef address) {
    const Factor *left = &self->product->left;
    const Tiling *tiling = &self->tiling;
    LLVMValueRef raw[MOST_DEALT_VECTORS];
    int count = 0;
    for (int first = 0; first < walk->count; first += PANEL_LANES) {
        raw[count++] = read_raw(self, left, walk, first, PANEL_LANES);
    }
    raw[count] = LLVMConstNull(register_type(self->unit, factor_type(self, left), PANEL_LANES));
    for (int row = 0; row < walk->count; row++) {
        int64_t inside = row % tiling->panel_rows;
        if (inside % PANEL_LANES == 0) {
            LLVMValueRef part = shuffle_window(self->unit, raw, row, PANEL_LANES);
            int64_t offset = row / tiling->panel_rows * tiling->left.stride + inside;
            singles_store(self, address, offset, widen(self, left, part));
        }
    }
}

static void pack_left_transposed(Multiplier *self) {
    Emitter *emitter = self->emitter;
    Walk walk = walk_over(self->slab, self->product->m, self->tiling.slab_rows);
    while (walk_next(emitter, &walk)) {
        CountedLoop depth = range_each(emitter, self->depth, NOTHING_CARRIED);
        seek_row(self, &self->product->left, depth.counter);
        deal_step(self, &walk, left_at(self, walk.at, depth.counter));
        loop_end(emitter, &depth);
    }
}

static void pack_right_as_it_lies(Multiplier *self) {
    Emitter *emitter = self->emitter;
    const Factor *right = &self->product->right;
    CountedLoop rows = range_each(emitter, self->depth, NOTHING_CARRIED);
    seek_row(self, right, rows.counter);
    Walk walk = walk_over(self->columns, self->product->n, self->tiling.tile_columns);
    while (walk_next(emitter, &walk)) {
        LLVMValueRef address = right_at(self, rows.counter, walk.at);
        for (int first = 0; first < walk.count; first += self->tiling.lanes) {
            singles_store(self, address, first, read_right(self, &walk, first));
        }
    }
    loop_end(emitter, &rows);
}

// Transposes before widening, while there are fewer bytes to move.
static void transpose_step(Multiplier *self, const Walk *across, const Walk *along) {
    const Factor *right = &self->product->right;
    int granule = (int)along->step;
    LLVMValueRef rows[MOST_LANES];
    for (int i = 0; i < self->tiling.lanes; i++) {
        rows[i] = LLVMConstNull(register_type(self->unit, factor_type(self, right), granule));
        if (i < across->count) {
            seek_row(self, right, emit_offset(self->emitter, across->at, i));
            rows[i] = read_raw(self, right, along, 0, granule);
            read_ahead(self);
        }
    }
    shuffle_transpose(self->unit, rows, self->tiling.lanes);
    LLVMValueRef address = right_at(self, along->at, across->at);
    for (int i = 0; i < along->count; i++) {
        singles_store(self, address, i * self->tiling.tile_columns, widen(self, right, rows[i]));
    }
}

static void pack_right_transposed(Multiplier *self) {
    int64_t granule = GRANULE_BYTES / dtype_size(factor_type(self, &self->product->right));
    Walk across = walk_over(self->columns, self->product->n, self->tiling.lanes);
    while (walk_next(self->emitter, &across)) {
        Walk along = walk_over(self->depth, self->product->k, granule);
        while (walk_next(self->emitter, &along)) {
            transpose_step(self, &across, &along);
        }
    }
}

void pack_left(Multiplier *self) {
    (self->product->left.transposed ? pack_left_transposed : pack_left_as_it_lies)(self);
}

void pack_right(Multiplier *self) {
    (self->product->right.transposed ? pack_right_transposed : pack_right_as_it_lies)(self);
}
