#include "passes/plan/rewrite/patches.h"

#include "base/integer.h"
#include "passes/gradient.h"

enum {
    FAR_LARGER = 16
};

#define SHAPE(...) TYPE(DTYPE_F32, __VA_ARGS__)

static int64_t size_of(const Builder *builder, NodeId x, int axis) {
    return type_of(builder, x).sizes[axis];
}

NodeId cover_axis(Builder *builder, NodeId x, int axis, int64_t begin, int64_t end) {
    int64_t before = max_of(-begin, 0);
    int64_t size = before + max_of(end, size_of(builder, x, axis));
    x = build_zero_pad(builder, x, (Range){axis, before, 1, size});
    return build_slice(builder, x, (Range){axis, begin + before, 1, end - begin});
}

static NodeId unfold(Builder *builder, NodeId x, Range places, int64_t size) {
    Node node = {.op = OP_UNFOLD, .type = type_of(builder, x), OPERANDS(x)};
    node.attributes[ATTRIBUTE_AXIS] = places.axis;
    node.attributes[ATTRIBUTE_UNFOLD_STEP] = places.step;
    node.type.sizes[places.axis] = places.count;
    node.type.sizes[node.type.rank++] = size;
    return build_node(builder, node);
}

// [count, places.., channels, kernel..]
static NodeId build_windows(Builder *builder, const Convolution *c, NodeId x) {
    for (int i = 0; i < c->rank; i++) {
        x = cover_axis(builder, x, 1 + i, -c->padding[i], c->x.sizes[1 + i] + c->padding[i]);
    }
    for (int i = 0; i < c->rank; i++) {
        Range places = {1 + i, 0, c->stride[i], c->y.sizes[1 + i]};
        Range taps = {c->x.rank + i, 0, c->dilation[i], c->weight.sizes[2 + i]};
        x = build_slice(builder, unfold(builder, x, places, convolution_span(c, i)), taps);
    }
    return x;
}

// Both operands are [_, groups, 1, taps].
static NodeId sum_taps(Builder *builder, NodeId windows, NodeId filters) {
    Type from = type_of(builder, windows);
    Type terms = SHAPE(from.sizes[0], from.sizes[3], from.sizes[1]);
    NodeId factors[] = {windows, filters};
    for (int i = 0; i < 2; i++) {
        Type shape = SHAPE(size_of(builder, factors[i], 0), from.sizes[1], from.sizes[3]);
        NodeId turned = build_transpose(builder, build_reshape(builder, factors[i], shape));
        factors[i] = build_expand(builder, build_widened(builder, turned), terms);
    }
    NodeId products = build_binary(builder, OP_MULTIPLY, factors[0], factors[1]);
    return build_reduce(builder, OP_SUM, products, SHAPE(from.sizes[0], 1, from.sizes[1]));
}

// With its channels last, a patch is a few contiguous runs of x, but the weight must be copied to
// match. Where the weight is far larger than all patches together, they take its order instead.
static bool follows_weight(const Convolution *c) {
    return type_span(c->y, 0, 1 + c->rank) * convolution_groups(c) * FAR_LARGER <
           c->weight.sizes[0];
}

// Puts the last two axes, which are ins and taps, in a patch's order, or back.
static NodeId order_taps(Builder *builder, const Convolution *c, NodeId x) {
    return follows_weight(c) ? x : build_transpose(builder, x);
}

// From [places, groups, ins, taps].
static NodeId build_patches(Builder *builder, const Convolution *c, NodeId windows) {
    Type from = type_of(builder, windows);
    int64_t length = from.sizes[2] * from.sizes[3];
    windows = build_permute(builder, order_taps(builder, c, windows), (int64_t[]){1, 0, 2, 3});
    return build_reshape(builder, windows,
                         from.sizes[1] == 1 ? SHAPE(from.sizes[0], length)
                                            : SHAPE(from.sizes[1], from.sizes[0], length));
}

// From [groups, outs, ins, taps]. A copy is fastest with a row for each out. But the weight's
// gradient takes its form from this, and patches of short, odd runs pack faster as the left side.
static NodeId build_filters(Builder *builder, const Convolution *c, NodeId weight) {
    Type from = type_of(builder, weight);
    int64_t length = from.sizes[2] * from.sizes[3];
    Type rows = from.sizes[0] == 1 ? SHAPE(from.sizes[1], length)
                                   : SHAPE(from.sizes[0], from.sizes[1], length);
    weight = order_taps(builder, c, weight);
    if (from.sizes[2] >= THIN || from.sizes[2] * c->weight.sizes[1 + c->rank] % THIN == 0) {
        return build_transpose(builder, build_reshape(builder, weight, rows));
    }
    rows.sizes[rows.rank - 2] = length;
    rows.sizes[rows.rank - 1] = from.sizes[1];
    return build_reshape(builder, build_permute(builder, weight, (int64_t[]){0, 2, 3, 1}), rows);
}

static NodeId multiply_patches(Builder *builder, const Convolution *c, NodeId x, NodeId weight,
                               DType result) {
    int64_t groups = convolution_groups(c);
    int64_t places = type_span(c->y, 0, 1 + c->rank);
    int64_t outs = c->weight.sizes[0] / groups;
    int64_t ins = c->weight.sizes[1];
    int64_t taps = type_span(c->weight, 2, c->weight.rank);
    NodeId windows =
        build_reshape(builder, build_windows(builder, c, x), SHAPE(places, groups, ins, taps));
    if (convolution_is_depthwise(c)) {
        NodeId sums =
            sum_taps(builder, windows, build_reshape(builder, weight, SHAPE(1, groups, 1, taps)));
        return build_reshape(builder, build_cast(builder, sums, result), c->y);
    }
    NodeId patches = build_patches(builder, c, windows);
    NodeId filters =
        build_filters(builder, c, build_reshape(builder, weight, SHAPE(groups, outs, ins, taps)));
    NodeId y = build_matmul(builder, patches, filters, result);
    return build_reshape(builder, groups == 1 ? y : build_permute(builder, y, (int64_t[]){1, 0, 2}),
                         c->y);
}

// With few outs, so many neighbouring places share one longer patch, as further outs.
static int64_t count_neighbours(const Convolution *c) {
    int last = c->rank - 1;
    bool overlaps = c->dilation[last] == 1 && c->weight.sizes[2 + last] > c->stride[last];
    int64_t count = min_of(THIN / c->weight.sizes[0], c->y.sizes[1 + last]);
    return overlaps && convolution_groups(c) == 1 && 2 * c->weight.sizes[0] < THIN ? count : 1;
}

// The filters for each neighbour in turn, a stride further along.
static NodeId shift_filters(Builder *builder, NodeId weight, int64_t stride, Type shifted) {
    Type from = type_of(builder, weight);
    int64_t taps = from.sizes[from.rank - 1];
    int64_t count = shifted.sizes[0] / from.sizes[0];
    int64_t reach = (count - 1) * stride;
    weight = build_reshape(builder, weight, SHAPE(type_elements(from) / taps, taps));
    weight = cover_axis(builder, weight, 1, -reach, taps + reach);
    weight = unfold(builder, weight, (Range){1, 0, stride, count}, taps + reach);
    weight = build_permute(builder, build_reverse(builder, weight, 1), (int64_t[]){1, 0, 2});
    return build_reshape(builder, weight, shifted);
}

NodeId convolve_patches(Builder *builder, const Convolution *c, NodeId x, NodeId weight,
                        DType result) {
    int64_t count = count_neighbours(c);
    if (count == 1) {
        return multiply_patches(builder, c, x, weight, result);
    }
    int last = c->rank - 1;
    int64_t places = ceil_divide(c->y.sizes[1 + last], count);
    Convolution wide = *c;
    wide.weight.sizes[0] = wide.y.sizes[2 + last] *= count;
    wide.weight.sizes[2 + last] += (count - 1) * c->stride[last];
    wide.stride[last] *= count;
    wide.padding[last] = 0;
    wide.y.sizes[1 + last] = places;
    wide.x.sizes[1 + last] = (places - 1) * wide.stride[last] + wide.weight.sizes[2 + last];
    x = cover_axis(builder, x, 1 + last, -c->padding[last],
                   wide.x.sizes[1 + last] - c->padding[last]);
    weight = shift_filters(builder, weight, c->stride[last], wide.weight);
    Type whole = c->y;
    whole.sizes[1 + last] = places * count;
    NodeId y = build_reshape(builder, multiply_patches(builder, &wide, x, weight, result), whole);
    return build_slice(builder, y, (Range){1 + last, 0, 1, c->y.sizes[1 + last]});
}

// The weight's gradient. Its product has a row for each out, as the weight has, so that only the
// taps within a filter have to move.
static NodeId sum_filters(Builder *builder, const Convolution *c, const Node *node) {
    int64_t groups = convolution_groups(c);
    int64_t places = type_span(c->y, 0, 1 + c->rank);
    int64_t outs = c->weight.sizes[0] / groups;
    int64_t ins = c->weight.sizes[1];
    int64_t taps = type_span(c->weight, 2, c->weight.rank);
    NodeId windows = build_windows(builder, c, node->operands[0]);
    windows = build_reshape(builder, windows, SHAPE(places, groups, ins, taps));
    NodeId y = build_reshape(builder, node->operands[1], SHAPE(places, groups * outs));
    y = build_reshape(builder, build_transpose(builder, y),
                      groups == 1 ? SHAPE(outs, places) : SHAPE(groups, outs, places));
    NodeId sums = build_matmul(builder, y, build_patches(builder, c, windows), node->type.dtype);
    sums = build_reshape(builder, sums, SHAPE(groups * outs, taps, ins));
    return build_reshape(builder, order_taps(builder, c, sums), node->type);
}

int64_t count_overlap(const Convolution *c) {
    int64_t most = 1;
    for (int i = 0; i < c->rank; i++) {
        int64_t meeting = ceil_divide(convolution_span(c, i), c->stride[i]);
        most = max_of(most, min_of(meeting, c->y.sizes[1 + i]));
    }
    return most;
}

// The position of the operand by which a node is made from `source`, or NONE.
static int find_way(const Builder *builder, NodeId id, NodeId source) {
    const Node *node = node_at(builder, id);
    for (int i = 0; id > source && i < node->operand_count; i++) {
        if (node->operands[i] == source || find_way(builder, node->operands[i], source) != NONE) {
            return i;
        }
    }
    return NONE;
}

// Convolves a stand-in for the node's result, and carries y back to it. Each step is linear, so
// nothing reads the stand-in.
static NodeId run_backwards(Builder *builder, const Convolution *c, const Node *node) {
    bool makes_x = node->op == OP_CONVOLUTION_TRANSPOSE;
    NodeId given = node->operands[makes_x];
    NodeId g = node->operands[!makes_x];
    NodeId wanted = build_constant(builder, type_with(node->type, type_of(builder, g).dtype), 0);
    NodeId at =
        convolve_patches(builder, c, makes_x ? wanted : given, makes_x ? given : wanted, DTYPE_F32);
    if (convolution_is_depthwise(c)) {
        g = build_widened(builder, g);
    }
    while (at != wanted) {
        int position = find_way(builder, at, wanted);
        g = build_gradient(builder, at, position, g);
        // Where nothing more will be added to its sums, the product can round them.
        if (node_at(builder, at)->op == OP_MATMUL &&
            (makes_x ? count_overlap(c) : count_neighbours(c)) == 1) {
            g = build_cast(builder, g, node->type.dtype);
        }
        at = node_at(builder, at)->operands[position];
    }
    return build_cast(builder, g, node->type.dtype);
}

NodeId reverse_patches(Builder *builder, const Convolution *c, const Node *node) {
    bool is_wide = c->weight.sizes[1] >= THIN && count_neighbours(c) == 1;
    return node->op == OP_CONVOLUTION_WEIGHT && is_wide ? sum_filters(builder, c, node)
                                                        : run_backwards(builder, c, node);
}
