// A map or a row kernel may read a tensor across its memory: its rows lie side by side there, and
// its columns far apart. That would take a cache line for each element. So some rows at a time are
// transposed into scratch memory, and the kernel's load reads that copy.
#pragma once

#include "codegen/cpu/walk.h"

int64_t transposes_scratch(const Kernel *kernel);
// At the start of a row, in a loop over rows from `first` on. `multiple` is a number that divides
// the count of rows in each call. Its part of scratch memory begins `start` bytes in.
void transposes_prepare(Emitter *emitter, LLVMValueRef first, int64_t multiple,
                        LLVMValueRef scratch, int64_t start);
