// Starts, combines and folds the totals of reductions.
#include "codegen/reduction.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/instructions.h"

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

// `count` lanes from `first` on. Those that the value lacks hold the reduction's identity.
static LLVMValueRef take_lanes(Emitter *emitter, const Value *reduction, LLVMValueRef value,
                               int first, int count) {
    if (count == 1) {
        return emit_lane(emitter, value, first);
    }
    int lanes = count_lanes(value);
    if (lanes == 1) {
        LLVMValueRef zero = emit_constant(emitter->unit, DTYPE_I32, (Scalar){0}, 1);
        LLVMValueRef rest = reduction_identity(emitter, reduction, count);
        return LLVMBuildInsertElement(emitter->unit->builder, rest, value, zero, "");
    }
    LLVMValueRef *picks = NEW(emitter->arena, LLVMValueRef, count);
    for (int i = 0; i < count; i++) {
        Scalar lane = {.integer = min_of(first + i, lanes)};
        picks[i] = emit_constant(emitter->unit, DTYPE_I32, lane, 1);
    }
    LLVMValueRef mask = LLVMConstVector(picks, (unsigned)count);
    LLVMValueRef rest = reduction_identity(emitter, reduction, lanes);
    return LLVMBuildShuffleVector(emitter->unit->builder, value, rest, mask, "");
}

LLVMValueRef reduction_combine(Emitter *emitter, const Value *reduction, LLVMValueRef total,
                               LLVMValueRef element) {
    if (count_lanes(element) < count_lanes(total)) {
        element = take_lanes(emitter, reduction, element, 0, count_lanes(total));
    }
    return emit_elementwise(emitter->unit, reduction->op, (LLVMValueRef[]){total, element},
                            reduction->dtype, reduction->dtype);
}

static bool is_widened_single(const Kernel *kernel, ValueId id) {
    const Value *value = &kernel->values.items[id];
    return value->kind == VALUE_APPLY && value->op == OP_CAST && value->dtype == DTYPE_F64 &&
           kernel->values.items[value->operands[0]].dtype == DTYPE_F32;
}

// A product of two f32 is exact in f64, so a fused multiply-add gives the same bits. That saves a
// third of a norm's f64 operations, which most GPUs do slowly.
static bool sums_exact_products(const Kernel *kernel, const Value *reduction) {
    const Value *element = &kernel->values.items[reduction->operands[0]];
    return reduction->op == OP_ADD && element->kind == VALUE_APPLY && element->op == OP_MULTIPLY &&
           is_widened_single(kernel, element->operands[0]) &&
           is_widened_single(kernel, element->operands[1]);
}

LLVMValueRef reduction_gather(Emitter *emitter, const Value *reduction, LLVMValueRef total) {
    const Kernel *kernel = emitter->kernel;
    int lanes = total && !is_vector(total) ? 1 : emitter->point.lanes;
    if (total && count_lanes(total) == lanes && sums_exact_products(kernel, reduction)) {
        const ValueId *factors = kernel->values.items[reduction->operands[0]].operands;
        LLVMValueRef left = emit_splat(emitter->unit, emit_value(emitter, factors[0]), lanes);
        LLVMValueRef right = emit_splat(emitter->unit, emit_value(emitter, factors[1]), lanes);
        return fused(emitter->unit, left, right, total);
    }
    LLVMValueRef element =
        emit_splat(emitter->unit, emit_value(emitter, reduction->operands[0]), lanes);
    return total ? reduction_combine(emitter, reduction, total, element) : element;
}

LLVMValueRef reduction_fold(Emitter *emitter, const Value *reduction, LLVMValueRef vector) {
    while (is_vector(vector)) {
        int half = 1;
        while (2 * half < count_lanes(vector)) {
            half *= 2;
        }
        LLVMValueRef low = take_lanes(emitter, reduction, vector, 0, half);
        LLVMValueRef high = take_lanes(emitter, reduction, vector, half, half);
        vector = reduction_combine(emitter, reduction, low, high);
    }
    return vector;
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
