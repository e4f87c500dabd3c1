// What the kernel of a convolution that a target takes whole computes: one of the three tensors of
// ir/convolution.h from the other two. Sums are f32, in a fixed order.
#pragma once

#include "ir/convolution.h"
#include "passes/plan/kernel/kernel.h"

typedef struct {
    Convolution shape;
    ConvolutionPart made;
    int64_t parts;          // See convolution_take_parts. The target chooses what each one sums.
    WholeTensor tensors[3]; // By ConvolutionPart.
    bool accumulates;       // Whether the result is added to what its tensor holds.
} WholeConvolution;

static inline bool is_whole_convolution(const Kernel *kernel) {
    return is_whole(kernel->kind) && op_is_convolution(kernel->whole.results.items->node.op);
}

WholeConvolution whole_convolution_of(const Kernel *kernel);
// The same multiplications, as one product for each group.
Product convolution_product(const Convolution *convolution);
