// The CPU's own kernels for ops that it takes whole.
#pragma once

#include "codegen/cpu/needs.h"
#include "codegen/emitter.h"

WholeNeeds cpu_whole_needs(Arena *arena, const Kernel *kernel, const X86 *x86);
// Emits the units from `begin` to `end`.
void cpu_whole_emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end, LLVMValueRef scratch);
