// The sweeps of a row kernel.
#pragma once

#include "codegen/flow.h"

// In bytes.
int64_t rows_scratch(const Kernel *kernel);
// Emits all of the row at which the emitter is.
void rows_emit(Emitter *emitter, int lanes, LLVMValueRef scratch);
