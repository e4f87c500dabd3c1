// The elementwise ops and `random` as inline LLVM IR, with no call to any library.
// Operands are all scalars or all vectors of one length, and may be of any length.
// In registers a bool is an i1, and a 16-bit real is its bits as an i16.
#pragma once

#include "base/scalar.h"
#include "codegen/llvm.h"
#include "ir/op.h"

// With one lane, a scalar type.
LLVMTypeRef register_type(const Unit *unit, DType dtype, int lanes);
LLVMValueRef emit_constant(const Unit *unit, DType dtype, Scalar value, int lanes);
// Repeats a scalar; returns a vector as it is.
LLVMValueRef emit_splat(Unit *unit, LLVMValueRef value, int lanes);

// Computes what evaluate_elementwise defines. `from` is the type of the last operand.
LLVMValueRef emit_elementwise(Unit *unit, Op op, const LLVMValueRef *operands, DType from,
                              DType to);
// The first three are i64 scalars; `element` is an i32 or i64, or a vector of them.
LLVMValueRef emit_random(Unit *unit, LLVMValueRef seed, LLVMValueRef stream, LLVMValueRef counter,
                         LLVMValueRef element);
