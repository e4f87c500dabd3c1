#include "codegen/cpu/convolution/sliding.h"

#include "base/integer.h"

static Axis describe_axis(const Convolution *c, int i, bool is_transposed) {
    if (i < 0) {
        return (Axis){.size = 1, .places = 1, .taps = 1, .step = 1, .spread = 1, .dilation = 1};
    }
    Axis axis = {.size = (is_transposed ? c->y : c->x).sizes[1 + i],
                 .places = (is_transposed ? c->x : c->y).sizes[1 + i],
                 .taps = c->weight.sizes[2 + i],
                 .step = is_transposed ? 1 : c->stride[i],
                 .spread = is_transposed ? c->stride[i] : 1,
                 .dilation = c->dilation[i]};
    int64_t before = is_transposed ? axis_span(&axis) - 1 - c->padding[i] : c->padding[i];
    axis.lead = ceil_divide(before, axis.spread);
    axis.shift = axis.lead * axis.spread - before;
    return axis;
}

static Sliding describe(const Convolution *c, ConvolutionPart made, int64_t parts) {
    bool is_transposed = made == CONVOLVED_X;
    int64_t groups = convolution_groups(c);
    int64_t channels[] = {c->weight.sizes[1], c->weight.sizes[0] / groups};
    return (Sliding){.made = made,
                     .source = is_transposed ? CONVOLVED_Y : CONVOLVED_X,
                     .depth = describe_axis(c, c->rank - 3, is_transposed),
                     .height = describe_axis(c, c->rank - 2, is_transposed),
                     .width = describe_axis(c, c->rank - 1, is_transposed),
                     .count = c->x.sizes[0],
                     .groups = groups,
                     .ins = channels[is_transposed],
                     .outs = channels[!is_transposed],
                     .taps = type_span(c->weight, 2, c->weight.rank),
                     .places = type_span(is_transposed ? c->x : c->y, 0, 1 + c->rank),
                     .parts = parts};
}

Sliding sliding_of_node(const Graph *graph, const Node *node) {
    Convolution c = convolution_of(graph, node);
    int64_t parts = convolution_take_parts(&c);
    return describe(&c, convolution_part(node->op, NONE), parts);
}

Sliding sliding_of_kernel(const Kernel *kernel) {
    WholeConvolution whole = whole_convolution_of(kernel);
    return describe(&whole.shape, whole.made, whole.parts);
}

int64_t axis_span(const Axis *axis) {
    return (axis->taps - 1) * axis->dilation + 1;
}
