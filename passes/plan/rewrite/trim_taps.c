// Drops the outer taps of a convolution where they meet nothing but padding, as those of a wide
// dilation do on a small image. A 3 x 3 filter on one pixel becomes 1 x 1.
#include "base/integer.h"
#include "ir/convolution.h"
#include "passes/plan/rewrite/stages.h"

// As many go at each end, so that the padding stays even.
static int64_t count_idle_taps(const Convolution *c, int axis) {
    int64_t padding = c->padding[axis];
    int64_t before = padding - (c->y.sizes[1 + axis] - 1) * c->stride[axis];
    int64_t after = convolution_span(c, axis) - padding - c->x.sizes[1 + axis];
    int64_t idle = ceil_divide(max_of(min_of(before, after), 0), c->dilation[axis]);
    return min_of(min_of(idle, padding / c->dilation[axis]), (c->weight.sizes[2 + axis] - 1) / 2);
}

// NONE if no tap is idle.
static NodeId trim(Builder *builder, const Node *node) {
    Convolution whole = convolution_of(builder->graph, node);
    Convolution c = whole;
    int64_t idle[MAX_SPATIAL];
    for (int i = 0; i < c.rank; i++) {
        idle[i] = count_idle_taps(&whole, i);
        c.weight.sizes[2 + i] -= 2 * idle[i];
        c.padding[i] -= idle[i] * c.dilation[i];
    }
    if (type_same_shape(c.weight, whole.weight)) {
        return NONE;
    }
    bool makes_weight = node->op == OP_CONVOLUTION_WEIGHT;
    NodeId second = node->operands[1];
    for (int i = 0; !makes_weight && i < c.rank; i++) {
        second = build_slice(builder, second, (Range){2 + i, idle[i], 1, c.weight.sizes[2 + i]});
    }
    NodeId id =
        build_convolution(builder, node->op, &c, node->operands[0], second, node->type.dtype);
    for (int i = 0; makes_weight && i < c.rank; i++) {
        id = build_zero_pad(builder, id, (Range){2 + i, idle[i], 1, whole.weight.sizes[2 + i]});
    }
    return id;
}

bool trim_taps(Draft *draft) {
    bool trims = false;
    for (Rewrite r = rewrite_begin(draft->program, &draft->graph); rewrite_next(&r);) {
        NodeId id = op_is_convolution(r.node.op) ? trim(&r.builder, &r.node) : NONE;
        if (id != NONE) {
            rewrite_replace(&r, id);
            trims = true;
        }
    }
    return trims;
}
