// One kernel as the work of a GPU's threads.
#pragma once

#include "codegen/emitter.h"
#include "codegen/gpu/deal.h"

enum {
    GLOBAL_SPACE = 1,
};

// Emits the work of one thread. `block` is an i32 that counts from the call's first block, and
// `rows` is an i64. Blocks have `threads` threads: whole warps, and all that share a reduction.
void gpu_emit_kernel(Emitter *emitter, Deal deal, int threads, LLVMValueRef block,
                     LLVMValueRef rows);
