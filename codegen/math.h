// Functions of f32 scalars or vectors, as inline LLVM IR without branches. They are within 2 ulp of
// the true value (3 for the cosine of one huge number), and treat infinities, NaN, zeros and
// subnormals as C's functions do.
#pragma once

#include "codegen/llvm.h"

LLVMValueRef emit_exp(Unit *unit, LLVMValueRef x);
// The bits of 1 + emit_exp(x), in two thirds of the instructions.
LLVMValueRef emit_one_plus_exp(Unit *unit, LLVMValueRef x);
// For a score less its row's largest. It gives 0 below e^-64, which no sum with 1 would notice, and
// is not defined above 88.
LLVMValueRef emit_softmax_exp(Unit *unit, LLVMValueRef x);
LLVMValueRef emit_log(Unit *unit, LLVMValueRef x);
LLVMValueRef emit_tanh(Unit *unit, LLVMValueRef x);
LLVMValueRef emit_erf(Unit *unit, LLVMValueRef x);
LLVMValueRef emit_sin(Unit *unit, LLVMValueRef x);
LLVMValueRef emit_cos(Unit *unit, LLVMValueRef x);
LLVMValueRef emit_power(Unit *unit, LLVMValueRef x, LLVMValueRef y);
// The remainder that has the sign of y, correctly rounded.
LLVMValueRef emit_modulo(Unit *unit, LLVMValueRef x, LLVMValueRef y);
