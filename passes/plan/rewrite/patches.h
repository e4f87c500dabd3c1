// A convolution is the product of the patches of x, which are a view of it, and the filters. The
// other two ops run that backwards, by the gradient rules of its parts.
#pragma once

#include "ir/build.h"
#include "ir/convolution.h"

enum {
    THIN = 16 // A product over fewer channels spends most of its time on packing.
};

// The elements begin..end of an axis, with zeros for those that x lacks.
NodeId cover_axis(Builder *builder, NodeId x, int axis, int64_t begin, int64_t end);
// The most windows that meet at one place of an axis.
int64_t count_overlap(const Convolution *c);

NodeId convolve_patches(Builder *builder, const Convolution *c, NodeId x, NodeId weight,
                        DType result);
// The value of a node that is the gradient of x or of the weight.
NodeId reverse_patches(Builder *builder, const Convolution *c, const Node *node);
