// Which convolutions the CPU takes whole, and by which method.
#pragma once

#include "codegen/cpu/needs.h"
#include "codegen/emitter.h"
#include "passes/plan/target.h"

extern const Taker cpu_convolution;

WholeNeeds cpu_convolution_needs(const Kernel *kernel, const X86 *x86);
void cpu_convolution_emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end,
                          LLVMValueRef scratch);
