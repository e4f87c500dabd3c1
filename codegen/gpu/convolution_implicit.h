// A convolution and its two gradients as products on the tensor cores, with no stored patches.
//
// The channels of a group come in whole chunks. They are adjacent in x and in y, and x's are
// adjacent in the weight. A transpose has no axis with both a stride and a dilation.
#pragma once

#include "codegen/convolution.h"
#include "codegen/emitter.h"

// Into how many parts the weight's gradient is best split.
int64_t implicit_parts(const Convolution *convolution);
// They have MMA_THREADS threads.
int64_t implicit_blocks(const WholeConvolution *whole);
// `block` and `thread` have the emitter's index type.
void emit_implicit(Emitter *emitter, LLVMValueRef block, LLVMValueRef thread);
