#include "codegen/cpu/transposes.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/cpu/cache.h"
#include "codegen/instructions.h"
#include "codegen/shuffle.h"

enum {
    COPIED_ROWS = 16,
    FEWEST_COLUMNS = 8,
    MOST_COLUMNS = 4096,
    MOST_COPIES = 4,
};

// ---- Which loads ----

static bool reads_across(const Kernel *kernel, const Value *value, int64_t *run) {
    int64_t stride = 0;
    int64_t size = dtype_size(value->dtype);
    return value->kind == VALUE_LOAD && !value->operand_count && (size == 2 || size == 4) &&
           value->depends == (ON_ROW | ON_COLUMN) && !kernel->slots.items[value->slot].written &&
           kernel->columns >= FEWEST_COLUMNS && kernel->columns <= MOST_COLUMNS &&
           index_stride(&kernel->indices, value->index, LOOP_COLUMN, &stride) && stride > 1 &&
           index_runs_on(&kernel->indices, value->index, LOOP_ROW, run);
}

// An odd number of cache lines spreads a column over all the sets of a cache.
static int64_t row_bytes(const Kernel *kernel) {
    int64_t lines = ceil_divide(kernel->columns * dtype_size(DTYPE_F32), CACHE_LINE_BYTES);
    return (lines | 1) * CACHE_LINE_BYTES;
}

int64_t transposes_scratch(const Kernel *kernel) {
    int64_t count = 0;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        count += reads_across(kernel, &kernel->values.items[id], &(int64_t){0});
    }
    return min_of(count, MOST_COPIES) * COPIED_ROWS * row_bytes(kernel);
}

// ---- Copying ----

static LLVMValueRef bytes_past(Emitter *emitter, LLVMValueRef address, LLVMValueRef count,
                               int64_t size) {
    LLVMValueRef bytes = emit_multiply_add(emitter, count, size, NULL);
    return LLVMBuildGEP2(emitter->unit->builder, register_type(emitter->unit, DTYPE_U8, 1), address,
                         &bytes, 1, "");
}

// A granule of rows from the emitter's on, at the walk's columns.
static void copy_granule(Emitter *emitter, const Value *load, const Walk *across,
                         LLVMValueRef target) {
    int lanes = emitter->unit->x86.lanes;
    int64_t size = dtype_size(load->dtype);
    int granule = (int)(GRANULE_BYTES / size);
    LLVMValueRef vectors[MOST_LANES];
    for (int i = 0; i < lanes; i++) {
        emitter_set_column(emitter, emit_offset(emitter, across->at, min_of(i, across->count - 1)),
                           1, 1);
        Span span = write_span(emitter, load->slot, load->index, 1);
        span.lanes = granule;
        vectors[i] = span_load(emitter, span);
    }
    shuffle_transpose(emitter->unit, vectors, lanes);
    target = bytes_past(emitter, target, across->at, size);
    for (int i = 0; i < granule; i++) {
        LLVMValueRef address =
            bytes_past(emitter, target, emit_number(emitter, i), row_bytes(emitter->kernel));
        span_store(emitter, (Span){address, load->dtype, lanes, .alignment = size}, vectors[i]);
    }
}

static void copy_rows(Emitter *emitter, const Value *load, LLVMValueRef first, LLVMValueRef copy) {
    int64_t columns = emitter->kernel->columns;
    Walk across = walk_over(range_of(emitter, columns), columns, emitter->unit->x86.lanes);
    while (walk_next(emitter, &across)) {
        CountedLoop down = range_each_step(emitter, range_of(emitter, COPIED_ROWS),
                                           GRANULE_BYTES / dtype_size(load->dtype));
        emitter_set_row(emitter, emit_multiply_add(emitter, down.counter, 1, first));
        copy_granule(emitter, load, &across,
                     bytes_past(emitter, copy, down.counter, row_bytes(emitter->kernel)));
        loop_end(emitter, &down);
    }
}

// The last rows of a run are copied with some that came before, so that none past it is read.
static void prepare_load(Emitter *emitter, ValueId id, int64_t run, LLVMValueRef first,
                         LLVMValueRef copy) {
    Unit *unit = emitter->unit;
    LLVMValueRef row = emitter->point.at[LOOP_ROW];
    LLVMValueRef in_run = emit_remainder(emitter, row, run);
    LLVMValueRef past = emit_remainder(emitter, in_run, COPIED_ROWS);
    LLVMValueRef begin = emit_smaller(emitter, binary(unit, LLVMSub, in_run, past),
                                      emit_number(emitter, run - COPIED_ROWS));
    LLVMValueRef in_copy = binary(unit, LLVMSub, in_run, begin);
    LLVMValueRef is_first = LLVMBuildICmp(unit->builder, LLVMIntEQ, row, first, "");
    Branch is_stale = branch_begin(
        emitter, binary(unit, LLVMOr, is_first, emit_equals(emitter, past, 0)), NOTHING_CARRIED);
    copy_rows(emitter, &emitter->kernel->values.items[id], binary(unit, LLVMSub, row, in_copy),
              copy);
    branch_end(emitter, &is_stale);
    emitter->notes[id].copy = bytes_past(emitter, copy, in_copy, row_bytes(emitter->kernel));
}

void transposes_prepare(Emitter *emitter, LLVMValueRef first, int64_t multiple,
                        LLVMValueRef scratch, int64_t start) {
    const Kernel *kernel = emitter->kernel;
    int64_t count = 0;
    for (ValueId id = 0; id < kernel->values.count && count < MOST_COPIES; id++) {
        int64_t run = multiple;
        if (reads_across(kernel, &kernel->values.items[id], &run) && run >= COPIED_ROWS) {
            int64_t offset = start + count++ * COPIED_ROWS * row_bytes(kernel);
            prepare_load(emitter, id, run, first,
                         bytes_past(emitter, scratch, emit_number(emitter, offset), 1));
        }
    }
}
