// The CPU's kernels for maps, rows and scatters.
#pragma once

#include "codegen/emitter.h"

int64_t cpu_map_units(const Kernel *kernel, int64_t rows, const X86 *x86);
// In bytes.
int64_t cpu_map_scratch(const Kernel *kernel);
// Emits the units from `begin` up to `end`. No call of the kernel has fewer than `rows` rows.
void cpu_map_emit(Emitter *emitter, int64_t rows, LLVMValueRef begin, LLVMValueRef end,
                  LLVMValueRef scratch);
