// The CPU's matrix product: a KERNEL_PRODUCT as the body of a CpuKernel.
#pragma once

#include "codegen/cpu/x86.h"
#include "codegen/emitter.h"

// How many units a call of the kernel has.
int64_t cpu_product_units(const Kernel *kernel, const X86 *x86);
// How many bytes of scratch memory each thread needs.
int64_t cpu_product_scratch(const Kernel *kernel, const X86 *x86);
// Emits units begin..end. The emitter has its slots and is at no point yet; the caller returns.
void cpu_product_emit(Emitter *emitter, const X86 *x86, LLVMValueRef begin, LLVMValueRef end,
                      LLVMValueRef scratch);
