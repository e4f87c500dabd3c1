// What a GPU's threads do with each other, and what one keeps of several points.
#pragma once

#include "codegen/access.h"

// Within the block, as an index.
LLVMValueRef emit_thread(Emitter *emitter);
// Makes `threads` adjacent ones wait for each other: a power of two up to a warp, or else the
// block.
void threads_meet(Emitter *emitter, int64_t threads);
// Combines a scalar of each thread with those of the threads that are `nearest`, twice that, and so
// on away, among `threads` adjacent ones of a warp. All get the result.
LLVMValueRef threads_fold(Emitter *emitter, const Value *reduction, LLVMValueRef total,
                          int64_t nearest, int64_t threads);
// Elements from `index` on, of `count` in the block's shared memory. All kernels of a launch share
// those of one size.
Span scratch_span(Emitter *emitter, DType dtype, int64_t count, LLVMValueRef index, int lanes);

// Emits the loads that vary with all of these loops, so that those of several points are in flight
// together. Any that nothing uses are dropped again.
void emit_loads(Emitter *emitter, unsigned loops);

// What is known of the values that vary with a loop. It starts as {0}, which holds nothing.
typedef struct {
    LLVMValueRef *values;
} Known;

Known known_keep(const Emitter *emitter, unsigned loop);
// For when the emitter is back at that point.
void known_restore(Emitter *emitter, Known known);
