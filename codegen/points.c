#include "codegen/points.h"

#include "base/integer.h"

static void list_written(const Emitter *emitter, bool per_row, Ids *ids) {
    for (int32_t i = 0; i < emitter->kernel->writes.count; i++) {
        const Write *write = &emitter->kernel->writes.items[i];
        if (write->per_row != per_row) {
            continue;
        }
        PUSH(emitter->arena, *ids, write->value);
        if (write->condition != NONE) {
            PUSH(emitter->arena, *ids, write->condition);
        }
    }
}

void emit_invariants(Emitter *emitter) {
    Ids ids = {0};
    list_written(emitter, false, &ids);
    list_written(emitter, true, &ids);
    if (emitter->kernel->kind == KERNEL_SCATTER) {
        PUSH(emitter->arena, ids, emitter->kernel->scatter.target);
        PUSH(emitter->arena, ids, emitter->kernel->scatter.value);
    }
    emit_invariants_of(emitter, ids.items, ids.count);
}

// Neighbours with one condition share a branch.
static void emit_writes(Emitter *emitter, bool per_row) {
    Ids ids = {0};
    list_written(emitter, per_row, &ids);
    emit_invariants_of(emitter, ids.items, ids.count);
    int lanes = per_row ? 1 : emitter->point.lanes;
    ValueId condition = NONE;
    Branch branch = {0};
    for (int32_t i = 0; i < emitter->kernel->writes.count; i++) {
        const Write *write = &emitter->kernel->writes.items[i];
        if (write->per_row != per_row) {
            continue;
        }
        if (write->condition != condition && condition != NONE) {
            branch_end(emitter, &branch);
        }
        if (write->condition != condition && write->condition != NONE) {
            branch = branch_begin(emitter, emit_value(emitter, write->condition), NOTHING_CARRIED);
        }
        condition = write->condition;
        Span span = write_span(emitter, write->slot, write->index, lanes);
        span_store(emitter, span, emit_value(emitter, write->value));
    }
    if (condition != NONE) {
        branch_end(emitter, &branch);
    }
}

Span scatter_span(Emitter *emitter, LLVMValueRef target) {
    const Kernel *kernel = emitter->kernel;
    const Point *point = &emitter->point;
    LLVMValueRef outer = emit_quotient(emitter, point->at[LOOP_ROW], kernel->scatter.parts);
    LLVMValueRef row = emit_multiply_add(emitter, outer, kernel->scatter.size, target);
    LLVMValueRef index = emit_multiply_add(emitter, row, kernel->columns, point->at[LOOP_COLUMN]);
    int64_t multiple = common_divisor(kernel->columns, point->multiple);
    return slot_span(emitter, kernel->scatter.slot, index, multiple, point->lanes);
}

void scatter_zero(Emitter *emitter, LLVMValueRef target) {
    LLVMValueRef zero = LLVMConstNull(register_type(emitter->unit, DTYPE_F32, 1));
    span_store(emitter, scatter_span(emitter, target), zero);
}

LLVMValueRef scatter_target(Emitter *emitter) {
    LLVMValueRef target = emit_value(emitter, emitter->kernel->scatter.target);
    return LLVMBuildZExtOrBitCast(emitter->unit->builder, target, emitter->index_type, "");
}

void scatter_add(Emitter *emitter, LLVMValueRef target) {
    LLVMValueRef value = emit_lanes(emitter, emitter->kernel->scatter.value);
    Span span = scatter_span(emitter, target);
    span_store(emitter, span,
               LLVMBuildFAdd(emitter->unit->builder, span_load(emitter, span), value, ""));
}

void emit_point(Emitter *emitter) {
    emit_writes(emitter, false);
}

void emit_row_writes(Emitter *emitter) {
    emit_writes(emitter, true);
}

Sweep sweep_describe(const Emitter *emitter, int32_t number) {
    const Kernel *kernel = emitter->kernel;
    Sweep sweep = {.number = number};
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        if (value->kind == VALUE_ROW_REDUCE && value->sweeps - 1 == number) {
            PUSH(emitter->arena, sweep.reductions, id);
        }
    }
    return sweep;
}

const Value *sweep_reduction(const Emitter *emitter, const Sweep *sweep, int32_t position) {
    return &emitter->kernel->values.items[sweep->reductions.items[position]];
}

void sweep_point(Emitter *emitter, const Sweep *sweep, LLVMValueRef *totals) {
    for (int32_t i = 0; i < sweep->reductions.count; i++) {
        totals[i] = reduction_gather(emitter, sweep_reduction(emitter, sweep, i), totals[i]);
    }
    if (sweep->number == emitter->kernel->sweeps - 1) {
        emit_point(emitter);
    }
}
