// The GPU's own kernels for ops that it takes whole.
#pragma once

#include "codegen/emitter.h"

typedef struct {
    int64_t blocks;
    int threads;
} WholeGrid;

// Whether it is one of these kernels, and needs sm_80 or gains by it.
bool uses_tensor_cores(const Kernel *kernel);
WholeGrid gpu_whole_grid(Arena *arena, const Kernel *kernel);
// Emits the work of one thread, as the whole of a kernel. `block` is an i32.
void gpu_emit_whole(Emitter *emitter, LLVMValueRef block);
