// Starts, combines and folds the totals of reductions.
#include "codegen/reduction.h"

#include "codegen/access.h"

#include <assert.h>
#include <math.h>

LLVMValueRef reduction_identity(const Emitter *emitter, const Value *reduction, int lanes) {
    double identity = reduction->op == OP_AND;
    if (reduction->op == OP_MAXIMUM || reduction->op == OP_MINIMUM) {
        // For an integer type this saturates.
        identity = reduction->op == OP_MAXIMUM ? -INFINITY : INFINITY;
    } else {
        assert(reduction->op == OP_ADD || reduction->op == OP_AND || reduction->op == OP_OR);
    }
    Scalar value = scalar_from_double(identity, reduction->dtype);
    return emit_constant(emitter->unit, reduction->dtype, value, lanes);
}

static int count_lanes(LLVMValueRef value) {
    return is_vector(value) ? (int)LLVMGetVectorSize(LLVMTypeOf(value)) : 1;
}

LLVMValueRef reduction_combine(Emitter *emitter, const Value *reduction, LLVMValueRef total,
                               LLVMValueRef element) {
    LLVMValueRef operands[] = {total, emit_splat(emitter->unit, element, count_lanes(total))};
    return emit_elementwise(emitter->unit, reduction->op, operands, reduction->dtype,
                            reduction->dtype);
}

static LLVMValueRef take_lanes(Emitter *emitter, LLVMValueRef vector, int first, int count) {
    if (count == 1) {
        return emit_lane(emitter, vector, first);
    }
    LLVMValueRef *picks = NEW(emitter->arena, LLVMValueRef, count);
    for (int i = 0; i < count; i++) {
        picks[i] = emit_constant(emitter->unit, DTYPE_I32, (Scalar){.integer = first + i}, 1);
    }
    return LLVMBuildShuffleVector(emitter->unit->builder, vector, LLVMGetPoison(LLVMTypeOf(vector)),
                                  LLVMConstVector(picks, (unsigned)count), "");
}

LLVMValueRef reduction_fold(Emitter *emitter, const Value *reduction, LLVMValueRef vector) {
    int lanes = count_lanes(vector);
    if (lanes == 1) {
        return vector;
    }
    int half = 1;
    while (2 * half < lanes) {
        half *= 2;
    }
    LLVMValueRef low = take_lanes(emitter, vector, 0, half);
    LLVMValueRef high = take_lanes(emitter, vector, half, lanes - half);
    if (2 * half != lanes) {
        low = reduction_fold(emitter, reduction, low);
        high = reduction_fold(emitter, reduction, high);
    }
    return reduction_fold(emitter, reduction, reduction_combine(emitter, reduction, low, high));
}

Sweep sweep_describe(const Emitter *emitter, int32_t number) {
    const Kernel *kernel = emitter->kernel;
    Sweep sweep = {.is_last = number == kernel->sweeps - 1};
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
        const Value *reduction = sweep_reduction(emitter, sweep, i);
        LLVMValueRef element = emit_lanes(emitter, reduction->operands[0]);
        totals[i] = totals[i] ? reduction_combine(emitter, reduction, totals[i], element) : element;
    }
    if (sweep->is_last) {
        emit_point(emitter);
    }
}
