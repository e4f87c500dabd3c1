// Emits the elementwise ops, the casts and `random`. Nothing here branches, traps or gives poison,
// so a lane may hold anything.
#include "codegen/arithmetic.h"

#include "base/random.h"
#include "codegen/instructions.h"
#include "codegen/math.h"

#include <assert.h>

LLVMTypeRef register_type(const Unit *unit, DType dtype, int lanes) {
    unsigned bits = dtype == DTYPE_BOOL ? 1 : 8 * (unsigned)dtype_size(dtype);
    LLVMTypeRef element = LLVMIntTypeInContext(unit->context, bits);
    if (dtype == DTYPE_F32) {
        element = LLVMFloatTypeInContext(unit->context);
    } else if (dtype == DTYPE_F64) {
        element = LLVMDoubleTypeInContext(unit->context);
    }
    return lanes == 1 ? element : LLVMVectorType(element, (unsigned)lanes);
}

static LLVMTypeRef register_like(const Unit *unit, LLVMValueRef like, DType dtype) {
    return shaped_like(like, register_type(unit, dtype, 1));
}

LLVMValueRef emit_constant(const Unit *unit, DType dtype, Scalar value, int lanes) {
    LLVMTypeRef type = register_type(unit, dtype, lanes);
    if (dtype_is_narrow(dtype)) {
        float single = (float)value.real;
        return whole_of(type,
                        dtype == DTYPE_F16 ? f16_from_float(single) : bf16_from_float(single));
    }
    return dtype_is_real(dtype) ? real_of(type, value.real) : whole_of(type, value.integer);
}

// Every lane of `type` becomes the scalar.
static LLVMValueRef splat_to(Unit *unit, LLVMValueRef scalar, LLVMTypeRef type) {
    if (LLVMGetTypeKind(type) != LLVMVectorTypeKind) {
        return scalar;
    }
    LLVMValueRef poison = LLVMGetPoison(type);
    LLVMValueRef zero = LLVMConstNull(register_type(unit, DTYPE_I32, 1));
    LLVMValueRef first = LLVMBuildInsertElement(unit->builder, poison, scalar, zero, "");
    LLVMValueRef zeros = LLVMConstNull(register_like(unit, first, DTYPE_I32));
    return LLVMBuildShuffleVector(unit->builder, first, poison, zeros, "");
}

LLVMValueRef emit_splat(Unit *unit, LLVMValueRef value, int lanes) {
    LLVMTypeRef type = LLVMTypeOf(value);
    if (lanes == 1 || LLVMGetTypeKind(type) == LLVMVectorTypeKind) {
        return value;
    }
    return splat_to(unit, value, LLVMVectorType(type, (unsigned)lanes));
}

// ---- Casts ----

static LLVMValueRef widen_narrow(Unit *unit, LLVMValueRef bits, DType from) {
    if (from == DTYPE_F16) {
        LLVMTypeRef halves = shaped_like(bits, LLVMHalfTypeInContext(unit->context));
        LLVMValueRef half = convert(unit, LLVMBitCast, bits, halves);
        return convert(unit, LLVMFPExt, half, singles_like(unit, bits));
    }
    LLVMValueRef low = convert(unit, LLVMZExt, bits, wholes_like(unit, bits, 32));
    return single_of_bits(unit, with_whole(unit, LLVMShl, low, 16));
}

// As bf16_from_float does it. For x86, LLVM would call a library.
static LLVMValueRef round_to_bf16(Unit *unit, LLVMValueRef single) {
    LLVMValueRef bits = bits_of_single(unit, single);
    LLVMValueRef odd = with_whole(unit, LLVMAnd, with_whole(unit, LLVMLShr, bits, 16), 1);
    LLVMValueRef rounded = binary(unit, LLVMAdd, with_whole(unit, LLVMAdd, bits, 0x7fff), odd);
    LLVMValueRef quiet = with_whole(unit, LLVMOr, bits, 0x400000);
    LLVMValueRef high = choose(unit, is_nan(unit, single), quiet, rounded);
    high = with_whole(unit, LLVMLShr, high, 16);
    return convert(unit, LLVMTrunc, high, wholes_like(unit, single, 16));
}

static LLVMValueRef narrow_single(Unit *unit, LLVMValueRef single, DType to) {
    if (to == DTYPE_BF16 && !unit->is_gpu) {
        return round_to_bf16(unit, single);
    }
    LLVMTypeRef element = to == DTYPE_F16 ? LLVMHalfTypeInContext(unit->context)
                                          : LLVMBFloatTypeInContext(unit->context);
    LLVMValueRef narrow = convert(unit, LLVMFPTrunc, single, shaped_like(single, element));
    return convert(unit, LLVMBitCast, narrow, wholes_like(unit, single, 16));
}

static int64_t greatest_whole(DType dtype) {
    if (dtype == DTYPE_U8) {
        return UINT8_MAX;
    }
    return dtype == DTYPE_I32 ? INT32_MAX : INT64_MAX;
}

static int64_t least_whole(DType dtype) {
    return dtype == DTYPE_U8 ? 0 : -greatest_whole(dtype) - 1;
}

// For x86, LLVM would take llvm.fptosi.sat apart into scalars.
static LLVMValueRef truncate_real(Unit *unit, LLVMValueRef real, DType to) {
    LLVMTypeRef type = register_like(unit, real, to == DTYPE_U8 ? DTYPE_I32 : to);
    LLVMValueRef raised = at_least(unit, real, (double)least_whole(to));
    LLVMValueRef whole = convert(unit, LLVMFPToSI, raised, type);
    // Where the conversion gives poison, it is not chosen.
    LLVMValueRef too_great = real_is(unit, real, LLVMRealOGE, (double)greatest_whole(to) + 1);
    whole = choose(unit, too_great, whole_of(type, greatest_whole(to)), whole);
    whole = choose(unit, is_nan(unit, real), whole_of(type, 0), whole);
    return LLVMBuildIntCast2(unit->builder, whole, register_like(unit, real, to), true, "");
}

static LLVMValueRef cast_real(Unit *unit, LLVMValueRef real, DType to) {
    if (to == DTYPE_BOOL) {
        return real_is(unit, real, LLVMRealUNE, 0);
    }
    if (dtype_is_real(to)) {
        return LLVMBuildFPCast(unit->builder, real, register_like(unit, real, to), "");
    }
    return truncate_real(unit, real, to);
}

static LLVMValueRef whole_extreme(Unit *unit, Op op, LLVMValueRef a, LLVMValueRef b) {
    const char *name = op == OP_MAXIMUM ? "llvm.smax" : "llvm.smin";
    return overloaded(unit, name, (LLVMValueRef[]){a, b}, 2);
}

// `from` is i32 or i64.
static LLVMValueRef cast_whole(Unit *unit, LLVMValueRef whole, DType from, DType to) {
    LLVMTypeRef type = register_like(unit, whole, to);
    if (to == DTYPE_BOOL) {
        return whole_is(unit, whole, LLVMIntNE, 0);
    }
    if (dtype_is_real(to)) {
        return convert(unit, LLVMSIToFP, whole, type);
    }
    if (dtype_size(to) < dtype_size(from)) {
        whole = whole_extreme(unit, OP_MAXIMUM, whole, whole_like(whole, least_whole(to)));
        whole = whole_extreme(unit, OP_MINIMUM, whole, whole_like(whole, greatest_whole(to)));
    }
    return LLVMBuildIntCast2(unit->builder, whole, type, true, "");
}

static LLVMValueRef emit_cast(Unit *unit, LLVMValueRef value, DType from, DType to) {
    if (from == to) {
        return value;
    }
    if (dtype_is_narrow(from)) {
        value = widen_narrow(unit, value, from);
        from = DTYPE_F32;
    } else if (from == DTYPE_BOOL || from == DTYPE_U8) {
        value = convert(unit, LLVMZExt, value, register_like(unit, value, DTYPE_I32));
        from = DTYPE_I32;
    }
    DType wide = dtype_is_narrow(to) ? DTYPE_F32 : to;
    value =
        dtype_is_real(from) ? cast_real(unit, value, wide) : cast_whole(unit, value, from, wide);
    return dtype_is_narrow(to) ? narrow_single(unit, value, to) : value;
}

// ---- Arithmetic ----

// OP_DIVIDE or OP_REMAINDER.
static LLVMValueRef divide_wholes(Unit *unit, Op op, LLVMValueRef a, LLVMValueRef b) {
    // A machine's division traps on 0, and on the least number by -1. Those divide by 1 instead,
    // which leaves the right remainder, and the quotient is then a * b.
    LLVMValueRef traps = whole_is(unit, with_whole(unit, LLVMAdd, b, 1), LLVMIntULE, 1);
    LLVMValueRef divisor = choose(unit, traps, whole_like(b, 1), b);
    LLVMValueRef quotient = binary(unit, LLVMSDiv, a, divisor);
    LLVMValueRef rest = binary(unit, LLVMSub, a, binary(unit, LLVMMul, quotient, divisor));

    LLVMValueRef opposed = whole_is(unit, binary(unit, LLVMXor, rest, b), LLVMIntSLT, 0);
    LLVMValueRef rounded_up = binary(unit, LLVMAnd, opposed, whole_is(unit, rest, LLVMIntNE, 0));
    if (op == OP_REMAINDER) {
        return choose(unit, rounded_up, binary(unit, LLVMAdd, rest, b), rest);
    }
    quotient = choose(unit, rounded_up, with_whole(unit, LLVMSub, quotient, 1), quotient);
    return choose(unit, traps, binary(unit, LLVMMul, a, b), quotient);
}

static LLVMValueRef real_extreme(Unit *unit, Op op, LLVMValueRef a, LLVMValueRef b) {
    // From sm_80 on, one instruction keeps a NaN. It takes -0 to be below 0.
    if (unit->capability >= 80 && LLVMTypeOf(a) == singles_like(unit, a)) {
        const char *name = op == OP_MAXIMUM ? "llvm.maximum" : "llvm.minimum";
        return overloaded(unit, name, (LLVMValueRef[]){a, b}, 2);
    }
    // The first choice is one instruction on x86, and gives b if either is NaN.
    LLVMRealPredicate beats = op == OP_MAXIMUM ? LLVMRealOGT : LLVMRealOLT;
    LLVMValueRef winner = choose(unit, LLVMBuildFCmp(unit->builder, beats, a, b, ""), a, b);
    return choose(unit, is_nan(unit, a), a, winner);
}

static LLVMValueRef whole_magnitude(Unit *unit, LLVMValueRef a) {
    LLVMValueRef least_is_poison = LLVMConstNull(register_type(unit, DTYPE_BOOL, 1));
    return overloaded(unit, "llvm.abs", (LLVMValueRef[]){a, least_is_poison}, 2);
}

static LLVMValueRef compare(Unit *unit, Op op, LLVMValueRef a, LLVMValueRef b, DType dtype) {
    static const struct {
        LLVMRealPredicate real;
        LLVMIntPredicate with_sign, without_sign;
    } predicates[] = {
        {LLVMRealOLT, LLVMIntSLT, LLVMIntULT},
        {LLVMRealOLE, LLVMIntSLE, LLVMIntULE},
        {LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ},
    };
    int row = op == OP_LESS ? 0 : op == OP_LESS_EQUAL ? 1 : 2;
    if (dtype_is_real(dtype)) {
        return LLVMBuildFCmp(unit->builder, predicates[row].real, a, b, "");
    }
    LLVMIntPredicate predicate =
        dtype == DTYPE_BOOL ? predicates[row].without_sign : predicates[row].with_sign;
    return LLVMBuildICmp(unit->builder, predicate, a, b, "");
}

LLVMValueRef emit_elementwise(Unit *unit, Op op, const LLVMValueRef *operands, DType from,
                              DType to) {
    assert(op_is_elementwise(op));
    bool real = dtype_is_real(from);
    LLVMValueRef a = operands[0];
    LLVMValueRef b = op_info(op)->fewest_operands > 1 ? operands[1] : a;
    switch (op) {
    case OP_ADD:
        return binary(unit, real ? LLVMFAdd : LLVMAdd, a, b);
    case OP_SUBTRACT:
        return binary(unit, real ? LLVMFSub : LLVMSub, a, b);
    case OP_MULTIPLY:
        return binary(unit, real ? LLVMFMul : LLVMMul, a, b);
    case OP_DIVIDE:
        return real ? binary(unit, LLVMFDiv, a, b) : divide_wholes(unit, op, a, b);
    case OP_REMAINDER:
        return real ? emit_modulo(unit, a, b) : divide_wholes(unit, op, a, b);
    case OP_MAXIMUM:
    case OP_MINIMUM:
        return real ? real_extreme(unit, op, a, b) : whole_extreme(unit, op, a, b);
    case OP_ABS:
        return real ? magnitude(unit, a) : whole_magnitude(unit, a);
    case OP_SQRT:
        return overloaded(unit, "llvm.sqrt", &a, 1);
    case OP_FLOOR:
        return overloaded(unit, "llvm.floor", &a, 1);
    case OP_BINADE:
        return single_of_bits(unit, with_whole(unit, LLVMAnd, bits_of_single(unit, a), 0x7f800000));
    case OP_EXP:
        return emit_exp(unit, a);
    case OP_LOG:
        return emit_log(unit, a);
    case OP_TANH:
        return emit_tanh(unit, a);
    case OP_ERF:
        return emit_erf(unit, a);
    case OP_SIN:
        return emit_sin(unit, a);
    case OP_COS:
        return emit_cos(unit, a);
    case OP_POWER:
        return emit_power(unit, a, b);
    case OP_LESS:
    case OP_LESS_EQUAL:
    case OP_EQUAL:
        return compare(unit, op, a, b, from);
    case OP_AND:
    case OP_BITWISE_AND:
        return binary(unit, LLVMAnd, a, b);
    case OP_OR:
        return binary(unit, LLVMOr, a, b);
    case OP_NOT:
        return LLVMBuildNot(unit->builder, a, "");
    case OP_WHERE:
        return choose(unit, a, b, operands[2]);
    case OP_CAST:
        return emit_cast(unit, a, from, to);
    case OP_DETACH:
    CASE_NOT_ELEMENTWISE:
        break;
    }
    return a;
}

// ---- Random numbers, step by step as in base/random.h ----

static LLVMValueRef fold_down(Unit *unit, LLVMValueRef x, int shift) {
    return binary(unit, LLVMXor, x, with_whole(unit, LLVMLShr, x, shift));
}

static LLVMValueRef emit_mix64(Unit *unit, LLVMValueRef x) {
    x = with_whole(unit, LLVMAdd, x, (int64_t)MIX64_GOLDEN);
    x = with_whole(unit, LLVMMul, fold_down(unit, x, 30), (int64_t)MIX64_FIRST);
    x = with_whole(unit, LLVMMul, fold_down(unit, x, 27), (int64_t)MIX64_SECOND);
    return fold_down(unit, x, 31);
}

static LLVMValueRef emit_mix32(Unit *unit, LLVMValueRef x) {
    x = with_whole(unit, LLVMMul, fold_down(unit, x, 16), MIX32_FIRST);
    x = with_whole(unit, LLVMMul, fold_down(unit, x, 13), MIX32_SECOND);
    return fold_down(unit, x, 16);
}

static LLVMValueRef low_word(Unit *unit, LLVMValueRef x) {
    return LLVMBuildIntCast2(unit->builder, x, wholes_like(unit, x, 32), false, "");
}

static LLVMValueRef high_word(Unit *unit, LLVMValueRef x) {
    if (LLVMGetIntTypeWidth(element_type(LLVMTypeOf(x))) == 32) {
        return whole_like(x, 0);
    }
    return low_word(unit, with_whole(unit, LLVMLShr, x, 32));
}

LLVMValueRef emit_random(Unit *unit, LLVMValueRef seed, LLVMValueRef stream, LLVMValueRef counter,
                         LLVMValueRef element) {
    LLVMValueRef key = emit_mix64(unit, seed);
    key = emit_mix64(unit, binary(unit, LLVMXor, key, stream));
    key = emit_mix64(unit, binary(unit, LLVMXor, key, counter));

    LLVMValueRef bits = low_word(unit, element);
    LLVMTypeRef words = LLVMTypeOf(bits);
    bits = binary(unit, LLVMXor, bits, splat_to(unit, low_word(unit, key), words));
    bits = emit_mix32(unit, bits);
    bits = binary(unit, LLVMAdd, bits, splat_to(unit, high_word(unit, key), words));
    bits = emit_mix32(unit, binary(unit, LLVMAdd, bits, high_word(unit, element)));
    bits = with_whole(unit, LLVMLShr, bits, 8);
    LLVMValueRef whole = convert(unit, LLVMSIToFP, bits, singles_like(unit, bits));
    return with_real(unit, LLVMFMul, whole, 0x1p-24);
}
