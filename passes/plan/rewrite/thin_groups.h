// Thin groups make thin products. But they are a depthwise convolution too: each channel of the
// result reads a copy of its group's channels, which lie along a further axis.
#pragma once

#include "ir/build.h"

// That depthwise convolution, of the node's elements in some shape. NONE if the groups are not
// thin.
NodeId build_thin_groups(Builder *builder, const Node *node);
