// The CPU's own kernels for ops that it takes whole.
#pragma once

#include "codegen/emitter.h"

typedef struct {
    int64_t units;
    int64_t scratch; // In bytes, for each thread.
    int64_t depth;   // About as many multiplications take as long as one of the kernel's points.
} WholeNeeds;

WholeNeeds cpu_whole_needs(Arena *arena, const Kernel *kernel, const X86 *x86);
// Emits the units from `begin` to `end`.
void cpu_whole_emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end, LLVMValueRef scratch);
