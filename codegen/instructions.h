// Short names for the LLVM instructions that arithmetic is written in. Each works on scalars and on
// vectors, and a constant takes its type from the value `like` that it is to meet.
#pragma once

#include "codegen/llvm.h"

// A vector of `element` if `like` is a vector, with as many lanes; else `element`.
static inline LLVMTypeRef shaped_like(LLVMValueRef like, LLVMTypeRef element) {
    LLVMTypeRef type = LLVMTypeOf(like);
    bool is_vector = LLVMGetTypeKind(type) == LLVMVectorTypeKind;
    return is_vector ? LLVMVectorType(element, LLVMGetVectorSize(type)) : element;
}

static inline LLVMTypeRef wholes_like(const Unit *unit, LLVMValueRef like, unsigned bits) {
    return shaped_like(like, LLVMIntTypeInContext(unit->context, bits));
}

static inline LLVMTypeRef singles_like(const Unit *unit, LLVMValueRef like) {
    return shaped_like(like, LLVMFloatTypeInContext(unit->context));
}

static inline LLVMTypeRef doubles_like(const Unit *unit, LLVMValueRef like) {
    return shaped_like(like, LLVMDoubleTypeInContext(unit->context));
}

static inline LLVMTypeRef element_type(LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? LLVMGetElementType(type) : type;
}

// A scalar constant, in every lane of `type`.
static inline LLVMValueRef repeated(LLVMValueRef constant, LLVMTypeRef type) {
    if (LLVMGetTypeKind(type) != LLVMVectorTypeKind) {
        return constant;
    }
    LLVMTypeRef lane = LLVMInt32TypeInContext(LLVMGetTypeContext(type));
    LLVMValueRef first = LLVMConstInsertElement(LLVMGetPoison(type), constant, LLVMConstNull(lane));
    LLVMValueRef zeros = LLVMConstNull(LLVMVectorType(lane, LLVMGetVectorSize(type)));
    return LLVMConstShuffleVector(first, LLVMGetPoison(type), zeros);
}

static inline LLVMValueRef real_of(LLVMTypeRef type, double value) {
    return repeated(LLVMConstReal(element_type(type), value), type);
}

// The value's low bits.
static inline LLVMValueRef whole_of(LLVMTypeRef type, int64_t value) {
    LLVMTypeRef element = element_type(type);
    uint64_t mask = UINT64_MAX >> (64 - LLVMGetIntTypeWidth(element));
    return repeated(LLVMConstInt(element, (uint64_t)value & mask, 0), type);
}

static inline LLVMValueRef real_like(LLVMValueRef like, double value) {
    return real_of(LLVMTypeOf(like), value);
}

static inline LLVMValueRef whole_like(LLVMValueRef like, int64_t value) {
    return whole_of(LLVMTypeOf(like), value);
}

static inline LLVMValueRef binary(Unit *unit, LLVMOpcode code, LLVMValueRef a, LLVMValueRef b) {
    return LLVMBuildBinOp(unit->builder, code, a, b, "");
}

static inline LLVMValueRef with_real(Unit *unit, LLVMOpcode code, LLVMValueRef a, double b) {
    return binary(unit, code, a, real_like(a, b));
}

static inline LLVMValueRef with_whole(Unit *unit, LLVMOpcode code, LLVMValueRef a, int64_t b) {
    return binary(unit, code, a, whole_like(a, b));
}

static inline LLVMValueRef real_is(Unit *unit, LLVMValueRef a, LLVMRealPredicate is, double b) {
    return LLVMBuildFCmp(unit->builder, is, a, real_like(a, b), "");
}

static inline LLVMValueRef whole_is(Unit *unit, LLVMValueRef a, LLVMIntPredicate is, int64_t b) {
    return LLVMBuildICmp(unit->builder, is, a, whole_like(a, b), "");
}

static inline LLVMValueRef is_nan(Unit *unit, LLVMValueRef a) {
    return real_is(unit, a, LLVMRealUNO, 0);
}

static inline LLVMValueRef choose(Unit *unit, LLVMValueRef condition, LLVMValueRef a,
                                  LLVMValueRef b) {
    return LLVMBuildSelect(unit->builder, condition, a, b, "");
}

// These two keep a NaN.
static inline LLVMValueRef at_most(Unit *unit, LLVMValueRef a, double limit) {
    return choose(unit, real_is(unit, a, LLVMRealOGT, limit), real_like(a, limit), a);
}

static inline LLVMValueRef at_least(Unit *unit, LLVMValueRef a, double limit) {
    return choose(unit, real_is(unit, a, LLVMRealOLT, limit), real_like(a, limit), a);
}

static inline LLVMValueRef convert(Unit *unit, LLVMOpcode code, LLVMValueRef a, LLVMTypeRef type) {
    return LLVMBuildCast(unit->builder, code, a, type, "");
}

static inline LLVMValueRef bits_of_single(Unit *unit, LLVMValueRef a) {
    return convert(unit, LLVMBitCast, a, wholes_like(unit, a, 32));
}

static inline LLVMValueRef single_of_bits(Unit *unit, LLVMValueRef a) {
    return convert(unit, LLVMBitCast, a, singles_like(unit, a));
}

static inline LLVMValueRef to_double(Unit *unit, LLVMValueRef a) {
    return convert(unit, LLVMFPExt, a, doubles_like(unit, a));
}

static inline LLVMValueRef to_single(Unit *unit, LLVMValueRef a) {
    return convert(unit, LLVMFPTrunc, a, singles_like(unit, a));
}

// An intrinsic that is overloaded on the type of its first argument.
static inline LLVMValueRef overloaded(Unit *unit, const char *name, LLVMValueRef *arguments,
                                      unsigned count) {
    LLVMTypeRef type = LLVMTypeOf(arguments[0]);
    return unit_intrinsic(unit, name, &type, 1, arguments, count);
}

// a * b + c, rounded once.
static inline LLVMValueRef fused(Unit *unit, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c) {
    return overloaded(unit, "llvm.fma", (LLVMValueRef[]){a, b, c}, 3);
}

static inline LLVMValueRef magnitude(Unit *unit, LLVMValueRef a) {
    return overloaded(unit, "llvm.fabs", &a, 1);
}

static inline LLVMValueRef nearest_whole(Unit *unit, LLVMValueRef a) {
    return overloaded(unit, "llvm.rint", &a, 1);
}

static inline LLVMValueRef with_sign_of(Unit *unit, LLVMValueRef a, LLVMValueRef sign) {
    return overloaded(unit, "llvm.copysign", (LLVMValueRef[]){a, sign}, 2);
}
