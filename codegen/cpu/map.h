// The CPU's kernels for maps and rows.
#pragma once

#include "codegen/emitter.h"

// Of all the calls of a kernel.
typedef struct {
    int64_t fewest;
    int64_t multiple; // A number that divides each count.
} CallRows;

int64_t cpu_map_units(const Kernel *kernel, int64_t rows, const X86 *x86);
// In bytes.
int64_t cpu_map_scratch(const Kernel *kernel);
// Emits the units from `begin` up to `end`.
void cpu_map_emit(Emitter *emitter, CallRows rows, LLVMValueRef begin, LLVMValueRef end,
                  LLVMValueRef scratch);
