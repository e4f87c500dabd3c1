#include "codegen/cpu/panels.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/cpu/cache.h"
#include "codegen/instructions.h"
#include "codegen/shuffle.h"

enum {
    TILE_VECTORS = 2,
    MOST_SUMS = 24,
    GRANULE_ELEMENTS = GRANULE_BYTES / sizeof(float),
};

// The sums take three quarters of the registers, and the operands the rest.
Scratch scratch_begin(const X86 *x86) {
    return (Scratch){.lanes = x86->lanes,
                     .tile_rows = x86->registers * 3 / 4 / TILE_VECTORS,
                     .tile_columns = x86->lanes * TILE_VECTORS};
}

static int64_t reserve(Scratch *scratch, int64_t elements) {
    int64_t start = scratch->reserved;
    scratch->reserved += round_up(elements, LINE_SINGLES);
    return start;
}

Panels scratch_reserve_rows(Scratch *scratch, int64_t rows, int64_t columns, int64_t gap) {
    int64_t stride = round_up(columns + gap, scratch->lanes);
    return (Panels){reserve(scratch, rows * stride), stride, scratch->tile_columns, columns};
}

Panels scratch_reserve_panels(Scratch *scratch, int64_t rows, int64_t columns) {
    // One line more keeps the same row of all panels out of one set of the cache.
    int64_t stride = rows * scratch->tile_columns + LINE_SINGLES;
    int64_t start = reserve(scratch, stride * ceil_divide(columns, scratch->tile_columns));
    return (Panels){start, scratch->tile_columns, stride, columns};
}

// ---- Elements ----

static LLVMValueRef advance(const Scratch *scratch, LLVMValueRef address, LLVMValueRef elements) {
    Unit *unit = scratch->emitter->unit;
    LLVMTypeRef single = register_type(unit, DTYPE_F32, 1);
    return LLVMBuildInBoundsGEP2(unit->builder, single, address, &elements, 1, "");
}

static LLVMValueRef address_of(const Scratch *scratch, Panels matrix, LLVMValueRef row,
                               LLVMValueRef column) {
    Emitter *emitter = scratch->emitter;
    if (matrix.panel_stride != scratch->tile_columns) {
        LLVMValueRef panel = emit_quotient(emitter, column, scratch->tile_columns);
        LLVMValueRef inside = emit_remainder(emitter, column, scratch->tile_columns);
        column = emit_multiply_add(emitter, panel, matrix.panel_stride, inside);
    }
    LLVMValueRef start = advance(scratch, scratch->memory, emit_number(emitter, matrix.start));
    return advance(scratch, start, emit_multiply_add(emitter, row, matrix.row_stride, column));
}

static Span span_at(const Scratch *scratch, LLVMValueRef address, int64_t offset, int lanes) {
    address = advance(scratch, address, emit_number(scratch->emitter, offset));
    return (Span){address, DTYPE_F32, lanes, .alignment = sizeof(float)};
}

LLVMValueRef panels_load(const Scratch *scratch, Panels matrix, LLVMValueRef row,
                         LLVMValueRef column, int lanes) {
    LLVMValueRef address = address_of(scratch, matrix, row, column);
    return span_load(scratch->emitter, span_at(scratch, address, 0, lanes));
}

void panels_store(const Scratch *scratch, Panels matrix, LLVMValueRef row, LLVMValueRef column,
                  LLVMValueRef value) {
    int lanes = is_vector(value) ? (int)LLVMGetVectorSize(LLVMTypeOf(value)) : 1;
    LLVMValueRef address = address_of(scratch, matrix, row, column);
    span_store(scratch->emitter, span_at(scratch, address, 0, lanes), value);
}

static LLVMValueRef zero_vector(const Scratch *scratch) {
    return LLVMConstNull(register_type(scratch->emitter->unit, DTYPE_F32, scratch->lanes));
}

// ---- Rows ----

static Walk walk_row(const Scratch *scratch, Panels matrix) {
    return walk_over(range_of(scratch->emitter, matrix.columns), matrix.columns, scratch->lanes);
}

static Span tensor_span(Emitter *emitter, TensorRow row, const Walk *walk) {
    LLVMValueRef index = binary(emitter->unit, LLVMAdd, row.index, walk->at);
    return slot_span(emitter, row.slot, index, 1, walk->count);
}

static LLVMValueRef times_factor(Unit *unit, LLVMValueRef value, TensorRow row, int lanes) {
    return row.factor ? binary(unit, LLVMFMul, value, emit_splat(unit, row.factor, lanes)) : value;
}

void panels_read_row(const Scratch *scratch, Panels matrix, LLVMValueRef row, TensorRow from) {
    Emitter *emitter = scratch->emitter;
    Unit *unit = emitter->unit;
    for (Walk walk = walk_row(scratch, matrix); walk_next(emitter, &walk);) {
        Span span = tensor_span(emitter, from, &walk);
        LLVMValueRef value = shuffle_slice(unit, span_load(emitter, span), 0, scratch->lanes);
        value = emit_elementwise(unit, OP_CAST, &value, span.dtype, DTYPE_F32);
        panels_store(scratch, matrix, row, walk.at,
                     times_factor(unit, value, from, scratch->lanes));
    }
}

void panels_write_row(const Scratch *scratch, Panels matrix, LLVMValueRef row, TensorRow to) {
    Emitter *emitter = scratch->emitter;
    for (Walk walk = walk_row(scratch, matrix); walk_next(emitter, &walk);) {
        Span span = tensor_span(emitter, to, &walk);
        LLVMValueRef value = panels_load(scratch, matrix, row, walk.at, walk.count);
        value = times_factor(emitter->unit, value, to, walk.count);
        span_store(emitter, span,
                   emit_elementwise(emitter->unit, OP_CAST, &value, DTYPE_F32, span.dtype));
    }
}

void panels_clear(const Scratch *scratch, Panels matrix, Range rows) {
    Emitter *emitter = scratch->emitter;
    CountedLoop down = range_each_step(emitter, rows, 1);
    CountedLoop across =
        range_each_step(emitter, range_of(emitter, matrix.columns), scratch->lanes);
    panels_store(scratch, matrix, down.counter, across.counter, zero_vector(scratch));
    loop_end(emitter, &across);
    loop_end(emitter, &down);
}

void panels_transpose(const Scratch *scratch, Panels from, Range rows, Panels to) {
    Emitter *emitter = scratch->emitter;
    CountedLoop down = range_each_step(emitter, rows, scratch->lanes);
    CountedLoop across =
        range_each_step(emitter, range_of(emitter, from.columns), GRANULE_ELEMENTS);
    LLVMValueRef vectors[MOST_LANES];
    LLVMValueRef source = address_of(scratch, from, down.counter, across.counter);
    for (int i = 0; i < scratch->lanes; i++) {
        vectors[i] =
            span_load(emitter, span_at(scratch, source, i * from.row_stride, GRANULE_ELEMENTS));
    }
    shuffle_transpose(emitter->unit, vectors, scratch->lanes);
    LLVMValueRef target = address_of(scratch, to, across.counter, down.counter);
    for (int i = 0; i < GRANULE_ELEMENTS; i++) {
        span_store(emitter, span_at(scratch, target, i * to.row_stride, scratch->lanes),
                   vectors[i]);
    }
    loop_end(emitter, &across);
    loop_end(emitter, &down);
}

// ---- Products ----

// Adds the outer product of a column of the left side and a row of the right.
static void multiply_step(const Scratch *scratch, const PanelProduct *product, LLVMValueRef left,
                          LLVMValueRef right, Carried sums) {
    Emitter *emitter = scratch->emitter;
    int width = sums.count / scratch->tile_rows;
    LLVMValueRef vectors[TILE_VECTORS];
    for (int64_t j = 0; j < width; j++) {
        vectors[j] =
            span_load(emitter, span_at(scratch, right, j * scratch->lanes, scratch->lanes));
    }
    int64_t stride = product->transposes_left ? 1 : product->left.row_stride;
    for (int i = 0; i < scratch->tile_rows; i++) {
        LLVMValueRef factor = span_load(emitter, span_at(scratch, left, i * stride, 1));
        factor = emit_splat(emitter->unit, factor, scratch->lanes);
        for (int j = 0; j < width; j++) {
            LLVMValueRef *sum = &sums.values[i * width + j];
            *sum = fused(emitter->unit, factor, vectors[j], *sum);
        }
    }
}

void panels_multiply(const Scratch *scratch, const PanelProduct *product, LLVMValueRef row,
                     LLVMValueRef column, int columns, Range depth) {
    Emitter *emitter = scratch->emitter;
    int64_t width = ceil_divide(columns, scratch->lanes);
    Span places[MOST_SUMS] = {0};
    LLVMValueRef values[MOST_SUMS] = {0};
    Carried sums = {values, scratch->tile_rows * (int32_t)width};
    LLVMValueRef corner = address_of(scratch, product->result, row, column);
    for (int i = 0; i < sums.count; i++) {
        int64_t offset = i / width * product->result.row_stride + i % width * scratch->lanes;
        places[i] = span_at(scratch, corner, offset, scratch->lanes);
        values[i] = product->accumulates ? span_load(emitter, places[i]) : zero_vector(scratch);
    }
    CountedLoop loop = range_each(emitter, depth, sums);
    LLVMValueRef left = product->transposes_left
                            ? address_of(scratch, product->left, loop.counter, row)
                            : address_of(scratch, product->left, row, loop.counter);
    multiply_step(scratch, product, left, address_of(scratch, product->right, loop.counter, column),
                  sums);
    loop_end(emitter, &loop);
    for (int i = 0; i < sums.count; i++) {
        span_store(emitter, places[i], values[i]);
    }
}
