#include "ir/convolution.h"

#include "base/integer.h"
#include "ir/build.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

static_assert(1 + 3 * MAX_SPATIAL <= MAX_ATTRIBUTES, "a node must hold `bits` and three lists");

ConvolutionPart convolution_part(Op op, int position) {
    static const ConvolutionPart parts[][3] = {
        {CONVOLVED_X, CONVOLVED_WEIGHT, CONVOLVED_Y},
        {CONVOLVED_Y, CONVOLVED_WEIGHT, CONVOLVED_X},
        {CONVOLVED_X, CONVOLVED_Y, CONVOLVED_WEIGHT},
    };
    assert(op_is_convolution(op));
    return parts[op - OP_CONVOLUTION][position == NONE ? 2 : position];
}

Op convolution_making(ConvolutionPart part) {
    static const Op ops[] = {OP_CONVOLUTION_TRANSPOSE, OP_CONVOLUTION_WEIGHT, OP_CONVOLUTION};
    return ops[part];
}

Convolution convolution_between(const Node *node, Type first, Type second) {
    Convolution c = {.rank = node_list_length(node)};
    Type *parts[] = {&c.x, &c.weight, &c.y};
    *parts[convolution_part(node->op, NONE)] = node->type;
    *parts[convolution_part(node->op, 0)] = first;
    *parts[convolution_part(node->op, 1)] = second;
    for (int i = 0; i < c.rank; i++) {
        c.stride[i] = node->attributes[1 + i];
        c.padding[i] = node->attributes[1 + c.rank + i];
        c.dilation[i] = node->attributes[1 + 2 * c.rank + i];
    }
    return c;
}

Convolution convolution_of(const Graph *graph, const Node *node) {
    return convolution_between(node, graph->items[node->operands[0]].type,
                               graph->items[node->operands[1]].type);
}

int64_t convolution_take_parts(Convolution *c) {
    int64_t out = c->y.sizes[1 + c->rank];
    int64_t parts = c->weight.sizes[0] % out ? 1 : c->weight.sizes[0] / out;
    c->weight.sizes[0] /= parts;
    return parts;
}

int64_t convolution_groups(const Convolution *c) {
    return c->x.sizes[1 + c->rank] / c->weight.sizes[1];
}

bool convolution_is_depthwise(const Convolution *c) {
    return c->weight.sizes[1] == 1 && c->weight.sizes[0] == convolution_groups(c) &&
           c->weight.sizes[0] > 1;
}

int64_t convolution_span(const Convolution *c, int axis) {
    return (c->weight.sizes[2 + axis] - 1) * c->dilation[axis] + 1;
}

// A bound on the elements of the padded windows of x and of y, and of the spread weight, which are
// the largest tensors that a target may see the convolution as.
static double count_unfolded(const Convolution *c) {
    double windows = (double)c->x.sizes[0];
    double taps = 1;
    double phases = 1;
    double skipped = 1;
    for (int i = 0; i < c->rank; i++) {
        double stride = (double)c->stride[i];
        double kernel = (double)c->weight.sizes[2 + i];
        double span = (kernel - 1) * (double)c->dilation[i] + 1;
        windows *= ceil(((double)c->x.sizes[1 + i] + 2 * (double)c->padding[i]) / stride);
        taps *= stride == 1 ? kernel : ceil(span / stride);
        skipped = fmax(skipped, stride == 1 ? span / kernel : 1);
        phases *= stride;
    }
    double channels = fmax((double)c->x.sizes[1 + c->rank] * phases, (double)c->weight.sizes[0]);
    return taps * fmax(windows * skipped * channels, (double)type_span(c->weight, 0, 2) * phases);
}

const char *convolution_fault(Arena *arena, const Convolution *c) {
    for (int i = 0; i < c->rank; i++) {
        if (c->stride[i] < 1 || c->dilation[i] < 1 || c->dilation[i] > MAX_ELEMENTS ||
            c->padding[i] < 0) {
            return "needs a stride of 1 or more, a dilation from 1 to 2^40, and no negative "
                   "padding";
        }
    }
    if (c->x.sizes[1 + c->rank] % c->weight.sizes[1] ||
        c->weight.sizes[0] % convolution_groups(c)) {
        return arena_format(arena, "cannot deal the channels of %s into groups for the weight %s",
                            type_name(c->x).text, type_name(c->weight).text);
    }
    if (count_unfolded(c) > (double)MAX_ELEMENTS) {
        return "has windows of more than 2^40 elements in all";
    }
    Type y = type_with(c->x, c->y.dtype);
    y.sizes[1 + c->rank] = c->weight.sizes[0];
    for (int i = 0; i < c->rank; i++) {
        int64_t padded = c->x.sizes[1 + i] + 2 * c->padding[i];
        if (padded < convolution_span(c, i)) {
            return arena_format(arena, "has a window of %" PRId64 ", which does not fit in %s",
                                convolution_span(c, i), type_name(c->x).text);
        }
        y.sizes[1 + i] = (padded - convolution_span(c, i)) / c->stride[i] + 1;
    }
    return type_equal(y, c->y)
               ? NULL
               : arena_format(arena, "relates %s to %s here, not to %s", type_name(c->x).text,
                              type_name(y).text, type_name(c->y).text);
}

NodeId build_convolution(Builder *builder, Op op, const Convolution *c, NodeId first, NodeId second,
                         DType result) {
    const Type parts[] = {c->x, c->weight, c->y};
    Node node = {.op = op,
                 .type = type_with(parts[convolution_part(op, NONE)], result),
                 OPERANDS(first, second)};
    node.attributes[ATTRIBUTE_BITS] = 8 * dtype_size(type_of(builder, first).dtype);
    for (int i = 0; i < c->rank; i++) {
        node.attributes[1 + i] = c->stride[i];
        node.attributes[1 + c->rank + i] = c->padding[i];
        node.attributes[1 + 2 * c->rank + i] = c->dilation[i];
    }
    return build_node(builder, node);
}
