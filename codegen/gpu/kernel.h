// One kernel as the work of a GPU's threads.
#pragma once

#include "codegen/emitter.h"

enum {
    BLOCK_THREADS = 256,
    WARP_THREADS = 32,
    GLOBAL_SPACE = 1,
};

// How a kernel's points are dealt out to threads.
typedef struct {
    int lanes;           // The adjacent columns that a thread takes at once.
    int64_t row_threads; // The threads that share a row.
} Deal;

// `points` counts those of the whole launch, which may hold other kernels too.
Deal gpu_deal(const Kernel *kernel, int64_t points);

// Emits the work of one thread. `block` is an i32 that counts from the call's first block, and
// `rows` is an i64. Blocks have `threads` threads: whole warps, and all of any row that they
// reduce.
void gpu_emit_kernel(Emitter *emitter, Deal deal, int threads, LLVMValueRef block,
                     LLVMValueRef rows);
