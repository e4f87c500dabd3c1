// A convolution with one channel in and out for each group, and its two gradients. No product would
// use an element twice, so threads work on them directly, on any GPU and in any type.
//
// The channels are adjacent in all three tensors, and come in whole vectors. As an operand, x may
// be a map that the kernel computes, whose rows are its places.
#pragma once

#include "codegen/convolution.h"
#include "codegen/emitter.h"

enum {
    DEPTHWISE_THREADS = 128, // Of a block.
    // Along the last axis, whose taps are written out.
    DEPTHWISE_MOST_TAPS = 32,
    DEPTHWISE_MOST_STRIDE = 4,
};

// The channels of a vector, where the operands have this type.
int depthwise_lanes(const Convolution *convolution, DType dtype);
// How often the kernel that makes y or the weight takes each element of x.
double depthwise_takings(const Convolution *convolution, ConvolutionPart made, DType dtype);
// Into how many parts the weight's gradient is best split.
int64_t depthwise_parts(const Convolution *convolution, DType dtype);
int64_t depthwise_blocks(const WholeConvolution *whole);
// `block` and `thread` have the emitter's index type.
void emit_depthwise(Emitter *emitter, LLVMValueRef block, LLVMValueRef thread);
