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

static int64_t row_bytes(const Kernel *kernel) {
    return odd_lines(kernel->columns) * dtype_size(DTYPE_F32);
}

int64_t transposes_scratch(const Kernel *kernel) {
    int64_t count = 0;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        count += reads_across(kernel, &kernel->values.items[id], &(int64_t){0});
    }
    return min_of(count, MOST_COPIES) * COPIED_ROWS * row_bytes(kernel);
}

// ---- Copying ----

static LLVMValueRef rows_past(Emitter *emitter, LLVMValueRef address, LLVMValueRef rows) {
    return emit_past(emitter->unit, address,
                     emit_multiply_add(emitter, rows, row_bytes(emitter->kernel), NULL));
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
    target = emit_past(emitter->unit, target, emit_multiply_add(emitter, across->at, size, NULL));
    for (int i = 0; i < granule; i++) {
        LLVMValueRef address = rows_past(emitter, target, emit_number(emitter, i));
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
        copy_granule(emitter, load, &across, rows_past(emitter, copy, down.counter));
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
    emitter->notes[id].copy = rows_past(emitter, copy, in_copy);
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
                         emit_past(emitter->unit, scratch, emit_number(emitter, offset)));
        }
    }
}
