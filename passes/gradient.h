// The gradient rules: the derived one of each op, and those that a model writes by hand.
#pragma once

#include "ir/build.h"

// What the gradient `g` of node `id` gives to its operand at `position`, or NONE for zero. The
// result has the operand's shape and any real type.
NodeId build_gradient(Builder *builder, NodeId id, int position, NodeId g);
// The same for a `custom` node. A rule that is not linear in `g` would not commute with the loss
// scale, and is an error.
bool build_custom_gradient(Builder *builder, NodeId id, int position, NodeId g, NodeId *result,
                           Error *error);
// 16-bit values as f32, in which they can be added; others as they are.
NodeId build_widened(Builder *builder, NodeId x);
