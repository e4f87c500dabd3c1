// The CPU's scatters. The planner leaves them in one part, and they are cut up here.
#pragma once

#include "codegen/emitter.h"

int64_t cpu_scatter_units(const Kernel *kernel, int64_t rows);
// Emits the units from `begin` up to `end`.
void cpu_scatter_emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end);
