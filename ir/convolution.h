// What the three convolution ops have in common. A convolution relates three tensors, and each op
// makes one of them from the other two. So the gradient of any of the ops is another of them.
#pragma once

#include "base/arena.h"
#include "ir/graph.h"

struct Builder;

enum {
    MAX_SPATIAL = 3
};

typedef enum {
    CONVOLVED_X,      // [count, sizes.., channels]
    CONVOLVED_WEIGHT, // [out, channels / groups, kernel..]
    CONVOLVED_Y,      // [count, places.., out]
} ConvolutionPart;

// Along each axis, place p of y meets element p * stride - padding + tap * dilation of x. Only the
// shapes of the three types count.
typedef struct {
    Type x, weight, y;
    int rank; // The number of axes that it runs over.
    int64_t stride[MAX_SPATIAL], padding[MAX_SPATIAL], dilation[MAX_SPATIAL];
} Convolution;

// What the op's operand at that position is, or with NONE its result.
ConvolutionPart convolution_part(Op op, int position);
Op convolution_making(ConvolutionPart part);

// Of a node whose result has a rank of 3 to 5.
Convolution convolution_of(const Graph *graph, const Node *node);
// The same from the types of its operands.
Convolution convolution_between(const Node *node, Type first, Type second);
// In a list's graph, `convolution_weight` may give several terms of its sum, one after another
// along the first axis. This makes the weight that of one term, and returns their number.
int64_t convolution_take_parts(Convolution *convolution);
// Why the shapes and options make no convolution, as words that follow its name; or NULL.
const char *convolution_fault(Arena *arena, const Convolution *convolution);
int64_t convolution_groups(const Convolution *convolution);
// With one channel in and one out for each of several groups, no product would use an element
// twice.
bool convolution_is_depthwise(const Convolution *convolution);
// How many elements of x lie from the first tap to the last, along one of its `rank` axes.
int64_t convolution_span(const Convolution *convolution, int axis);

// Multiplies in the operands' own type, which autocast will leave alone.
NodeId build_convolution(struct Builder *builder, Op op, const Convolution *convolution,
                         NodeId first, NodeId second, DType result);
