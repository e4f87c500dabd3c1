#include "codegen/gpu/softmax.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/instructions.h"
#include "codegen/reduction.h"
#include "codegen/values.h"

#include <float.h>
#include <math.h>

static const Value *operand_of(const Kernel *kernel, const Value *value, int position) {
    return &kernel->values.items[value->operands[position]];
}

static bool applies(const Value *value, Op op) {
    return value->kind == VALUE_APPLY && value->op == op;
}

static bool reduces(const Value *value, Op op) {
    return value->kind == VALUE_ROW_REDUCE && value->op == op && value->dtype == DTYPE_F32;
}

// Whether it is exp(x - max(y)).
static bool is_power(const Kernel *kernel, const Value *value) {
    const Value *difference = applies(value, OP_EXP) ? operand_of(kernel, value, 0) : value;
    return difference != value && (value->depends & ON_COLUMN) &&
           applies(difference, OP_SUBTRACT) &&
           reduces(operand_of(kernel, difference, 1), OP_MAXIMUM);
}

static bool leaves_out(const Kernel *kernel, const Value *value, double fill) {
    return applies(value, OP_WHERE) && operand_of(kernel, value, 2)->kind == VALUE_CONSTANT &&
           operand_of(kernel, value, 2)->constant.real == fill;
}

static Softmax match(const Kernel *kernel, ValueId sum) {
    const Value *values = kernel->values.items;
    const Softmax none = {NONE, NONE, NONE};
    const Value *term = operand_of(kernel, &values[sum], 0);
    bool is_guarded = leaves_out(kernel, term, 0);
    ValueId power = is_guarded ? term->operands[1] : values[sum].operands[0];
    if (!is_power(kernel, &values[power])) {
        return none;
    }
    const ValueId *sides = operand_of(kernel, &values[power], 0)->operands;
    const Value *rival = operand_of(kernel, &values[sides[1]], 0);
    bool is_alike = is_guarded ? leaves_out(kernel, rival, -INFINITY) &&
                                     rival->operands[0] == term->operands[0] &&
                                     rival->operands[1] == sides[0]
                               : rival == &values[sides[0]];
    return is_alike ? (Softmax){sides[1], power, sum} : none;
}

Softmax softmax_find(const Kernel *kernel, int32_t sweep) {
    Softmax softmax = {NONE, NONE, NONE};
    for (ValueId id = 0; id < kernel->values.count && softmax.sum == NONE; id++) {
        const Value *value = &kernel->values.items[id];
        if (reduces(value, OP_ADD) && value->sweeps == sweep + 2) {
            softmax = match(kernel, id);
        }
    }
    return softmax;
}

// Without subnormal results it is one instruction of the machine. No sum with 1 would notice them.
static LLVMValueRef power_of_two(Unit *unit, LLVMValueRef x, bool flushes) {
    const char *text = flushes ? "ex2.approx.ftz.f32 $0, $1;" : "ex2.approx.f32 $0, $1;";
    return unit_assembly(unit, text, "=f,f", x);
}

static LLVMValueRef hardware_exp(Unit *unit, LLVMValueRef x, bool flushes) {
    LLVMValueRef power = with_real(unit, LLVMFMul, x, M_LOG2E);
    if (!is_vector(power)) {
        return power_of_two(unit, power, flushes);
    }
    for (int lane = 0; lane < count_lanes(x); lane++) {
        LLVMValueRef at = whole_of(register_type(unit, DTYPE_I32, 1), lane);
        LLVMValueRef one = LLVMBuildExtractElement(unit->builder, power, at, "");
        one = power_of_two(unit, one, flushes);
        power = LLVMBuildInsertElement(unit->builder, power, one, at, "");
    }
    return power;
}

static void define_power(Emitter *emitter, ValueId id, bool flushes) {
    LLVMValueRef x = emit_value(emitter, emitter->kernel->values.items[id].operands[0]);
    emitter_define(emitter, id, hardware_exp(emitter->unit, x, flushes));
}

void softmax_define_powers(Emitter *emitter, int32_t sweep) {
    const Kernel *kernel = emitter->kernel;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        if (is_power(kernel, value) && value->sweeps <= sweep && !emitter_known(emitter, id)) {
            define_power(emitter, id, false);
        }
    }
}

// A thread may have met only -inf so far, whose powers must be 0 if another meets more.
static LLVMValueRef base_of(Unit *unit, LLVMValueRef largest) {
    return at_least(unit, largest, -FLT_MAX);
}

void softmax_begin(Emitter *emitter, LLVMValueRef *state) {
    LLVMTypeRef single = register_type(emitter->unit, DTYPE_F32, 1);
    state[SOFTMAX_LARGEST] = real_of(single, -INFINITY);
    state[SOFTMAX_SUM] = real_of(single, 0);
}

void softmax_see(Emitter *emitter, Softmax softmax, LLVMValueRef *state) {
    const Value *largest = &emitter->kernel->values.items[softmax.largest];
    LLVMValueRef own = reduction_fold(emitter, largest, emit_value(emitter, largest->operands[0]));
    state[SOFTMAX_LARGEST] = reduction_combine(emitter, largest, state[SOFTMAX_LARGEST], own);
}

void softmax_rebase(Emitter *emitter, LLVMValueRef *state, LLVMValueRef old, bool is_final) {
    Unit *unit = emitter->unit;
    LLVMValueRef base = is_final ? state[SOFTMAX_LARGEST] : base_of(unit, state[SOFTMAX_LARGEST]);
    LLVMValueRef fall = binary(unit, LLVMFSub, base_of(unit, old), base);
    state[SOFTMAX_SUM] = binary(unit, LLVMFMul, state[SOFTMAX_SUM], hardware_exp(unit, fall, true));
}

void softmax_add(Emitter *emitter, Softmax softmax, LLVMValueRef *state) {
    const Value *sum = &emitter->kernel->values.items[softmax.sum];
    Scope scope = emitter_enter(emitter);
    emitter_define(emitter, softmax.largest, base_of(emitter->unit, state[SOFTMAX_LARGEST]));
    define_power(emitter, softmax.power, true);
    LLVMValueRef terms = reduction_fold(emitter, sum, emit_lanes(emitter, sum->operands[0]));
    state[SOFTMAX_SUM] = reduction_combine(emitter, sum, state[SOFTMAX_SUM], terms);
    emitter_leave(emitter, &scope);
}
