#include "passes/plan/rewrite/thin_groups.h"

#include "base/integer.h"
#include "ir/convolution.h"

enum {
    VECTOR = 8 // A product over fewer channels does not fill a register.
};

// Gives a depthwise convolution a first axis, along which a filter has `taps` taps.
static Convolution with_first_axis(Convolution c, int64_t taps, bool makes_x) {
    for (int i = c.rank++; i >= 0; i--) {
        c.x.sizes[2 + i] = c.x.sizes[1 + i];
        c.y.sizes[2 + i] = c.y.sizes[1 + i];
    }
    for (int i = c.rank - 1; i > 0; i--) {
        c.weight.sizes[2 + i] = c.weight.sizes[1 + i];
        c.stride[i] = c.stride[i - 1];
        c.padding[i] = c.padding[i - 1];
        c.dilation[i] = c.dilation[i - 1];
    }
    c.x.rank = c.y.rank = c.weight.rank = c.rank + 2;
    c.x.sizes[1] = makes_x ? 1 : taps;
    c.y.sizes[1] = makes_x ? taps : 1;
    c.weight.sizes[2] = taps;
    c.stride[0] = c.dilation[0] = 1;
    c.padding[0] = makes_x ? taps - 1 : 0;
    return c;
}

// From [count, places.., groups, channels] to [count, channels, places.., groups, repeats].
static NodeId repeat_groups(Builder *builder, NodeId x, int64_t groups, Type shape) {
    Type from = type_of(builder, x);
    int64_t channels = from.sizes[from.rank - 1] / groups;
    Type split =
        TYPE(DTYPE_F32, from.sizes[0], type_span(from, 1, from.rank) / channels, channels, 1);
    x = build_permute(builder, build_reshape(builder, x, split), (int64_t[]){0, 2, 1, 3});
    split = type_of(builder, x);
    split.sizes[3] = shape.sizes[shape.rank - 1] / groups;
    return build_reshape(builder, build_expand(builder, x, split), shape);
}

NodeId build_thin_groups(Builder *builder, const Node *node) {
    Convolution c = convolution_of(builder->graph, node);
    bool makes_x = node->op == OP_CONVOLUTION_TRANSPOSE;
    int64_t groups = convolution_groups(&c);
    int64_t ins = c.weight.sizes[1];
    int64_t outs = c.weight.sizes[0] / groups;
    int64_t read = makes_x ? outs : ins;
    if (groups == 1 || min_of(ins, outs) >= VECTOR || (read > 1 && c.rank == MAX_SPATIAL)) {
        return NONE;
    }
    NodeId other = node->operands[1];
    if (makes_x) {
        Type split = TYPE(DTYPE_F32, groups, outs, ins, type_span(c.weight, 2, c.weight.rank));
        other = build_reverse(builder, build_reshape(builder, other, split), 1);
        other = build_permute(builder, other, (int64_t[]){0, 2, 1, 3});
    }
    c.weight.sizes[0] = c.x.sizes[1 + c.rank] = c.y.sizes[1 + c.rank] =
        groups * (makes_x ? ins : outs);
    c.weight.sizes[1] = 1;
    c = read > 1 ? with_first_axis(c, read, makes_x) : c;
    NodeId source = repeat_groups(builder, node->operands[0], groups, makes_x ? c.y : c.x);
    other = build_reshape(builder, other, node->op == OP_CONVOLUTION_WEIGHT ? c.y : c.weight);
    return build_convolution(builder, node->op, &c, source, other, node->type.dtype);
}
