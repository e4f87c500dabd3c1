// The serial reductions of a map, where the emitter's own loop would not suit a CPU.
#pragma once

#include "codegen/cpu/walk.h"

typedef enum {
    COLUMNS_NONE,
    COLUMNS_SHORT,    // A window's few elements: see columns_unroll.
    COLUMNS_STREAMED, // See columns_stream.
    COLUMNS_LOOPED,   // Any others are left to the emitter.
} ColumnsKind;

ColumnsKind columns_kind(const Kernel *kernel);
// Makes the reductions known at the point, with no loop.
void columns_unroll(Emitter *emitter);

// The columns that one call of columns_stream should take, and the scratch bytes that it needs.
int64_t columns_block(const Kernel *kernel);
int64_t columns_scratch(const Kernel *kernel);
// Emits the points of a block of the row.
void columns_stream(Emitter *emitter, Range block, LLVMValueRef scratch);
