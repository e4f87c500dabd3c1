#include "codegen/gpu/convolution.h"

#include "base/integer.h"
#include "codegen/gpu/convolution_implicit.h"
#include "codegen/gpu/depthwise.h"
#include "codegen/gpu/mma.h"
#include "passes/gradient.h"

enum {
    MOST_REACH = 1 << 20, // Of a stride, a padding or a window, so that coordinates do not wrap.
    FEWEST_CHANNELS = 4,  // Of one of several groups. Padding fewer would cost as much as patches.
    NARROWEST_TILE = 32,  // Of block_tiling.
    MOST_TAKINGS = 6, // With more, a depthwise kernel is bound by arithmetic even without a map.
};

#define SHAPE(...) TYPE(DTYPE_F32, __VA_ARGS__)

static Convolution shape_of(const Graph *graph, const Node *node) {
    Convolution c = convolution_of(graph, node);
    convolution_take_parts(&c);
    return c;
}

static DType operand_type(const Graph *graph, const Node *node) {
    return graph->items[node->operands[0]].type.dtype;
}

// The axis of a tensor along which its kernel wants adjacent elements.
static int adjacent_axis(const Convolution *c, ConvolutionPart part) {
    return part == CONVOLVED_WEIGHT ? !convolution_is_depthwise(c) : 1 + c->rank;
}

// ---- Thin groups ----

// The multiplications of y's and x's products for each place and tap, if `count` groups are one.
static int64_t joined_cost(const Convolution *c, int64_t count) {
    int64_t groups = convolution_groups(c);
    int64_t ins = count * c->weight.sizes[1];
    int64_t outs = count * c->weight.sizes[0] / groups;
    return groups / count *
           (round_up(ins, CHUNK) * round_up(outs, NARROWEST_TILE) +
            round_up(outs, CHUNK) * round_up(ins, NARROWEST_TILE));
}

// Neighbouring groups become one, whose weight is zero off its diagonal blocks, as far as a tile
// would multiply zeros anyway. Then x and y seldom need padded copies, and are read in whole
// sectors.
static Convolution join_groups(Convolution c) {
    int64_t best = 1;
    for (int64_t count = 2; count <= NARROWEST_TILE && !convolution_is_depthwise(&c); count++) {
        if (convolution_groups(&c) % count == 0 &&
            joined_cost(&c, count) <= joined_cost(&c, best)) {
            best = count;
        }
    }
    c.weight.sizes[1] *= best;
    return c;
}

// ---- What is taken ----

// One tap makes a plain product, or a map.
static bool has_plain_windows(const Convolution *c) {
    bool is_plain = type_span(c->weight, 2, c->weight.rank) > 1;
    for (int i = 0; i < c->rank; i++) {
        is_plain &=
            max_of(max_of(c->stride[i], c->padding[i]), convolution_span(c, i)) <= MOST_REACH;
    }
    return is_plain;
}

static bool takes_depthwise(const Graph *graph, const Node *node) {
    Convolution c = shape_of(graph, node);
    return convolution_is_depthwise(&c) && has_plain_windows(&c) &&
           c.weight.sizes[1 + c.rank] <= DEPTHWISE_MOST_TAPS &&
           c.stride[c.rank - 1] <= DEPTHWISE_MOST_STRIDE;
}

static bool takes_product(const Graph *graph, const Node *node) {
    Convolution c = join_groups(shape_of(graph, node));
    int64_t groups = convolution_groups(&c);
    bool overlaps = false;
    bool has_phases = true;
    for (int i = 0; i < c.rank; i++) {
        overlaps |= c.weight.sizes[2 + i] > c.stride[i];
        has_phases &= c.stride[i] == 1 || c.dilation[i] == 1;
    }
    // Patches that do not overlap are no larger than the copy that padded channels would take.
    return dtype_is_narrow(operand_type(graph, node)) && has_plain_windows(&c) &&
           (overlaps || c.weight.sizes[1] % CHUNK == 0) &&
           (has_phases || node->op != OP_CONVOLUTION_TRANSPOSE) &&
           (groups == 1 ||
            min_of(c.weight.sizes[0] / groups, c.weight.sizes[1]) >= FEWEST_CHANNELS);
}

static bool takes(const Graph *graph, const Node *node) {
    return takes_depthwise(graph, node) || takes_product(graph, node);
}

// A dense weight is out of reach, and `adapt` leaves none.
static bool reaches(const Graph *graph, const Node *node, int position, const Strided *tensor) {
    Convolution c = shape_of(graph, node);
    int adjacent = adjacent_axis(&c, convolution_part(node->op, position));
    int64_t numbers = tensor->start;
    for (int axis = 0; axis < tensor->type.rank; axis++) {
        numbers |= axis == adjacent ? 0 : tensor->strides[axis];
    }
    int lanes =
        convolution_is_depthwise(&c) ? depthwise_lanes(&c, operand_type(graph, node)) : CHUNK;
    return tensor->strides[adjacent] == 1 && numbers % lanes == 0;
}

static double count_takings(const Graph *graph, const Node *node, int position) {
    Convolution c = shape_of(graph, node);
    if (!convolution_is_depthwise(&c) || convolution_part(node->op, position) != CONVOLVED_X) {
        return 0;
    }
    double takings =
        depthwise_takings(&c, convolution_part(node->op, NONE), operand_type(graph, node));
    return takings <= MOST_TAKINGS ? takings : 0;
}

// ---- Whole chunks of channels ----

// A convolution with the same sums, whose channels come in whole chunks. Where the last axis has a
// stride, its phases may become channels first: 7 x 7 taps of 3 channels are 7 x 4 of 6, and of 8.
typedef struct {
    Convolution given, joined, folded, widened;
    int64_t phases; // 1 if nothing is folded.
} Widening;

static Widening describe_widening(const Convolution *given) {
    Convolution joined = join_groups(*given);
    const Convolution *c = &joined;
    Widening widening = {*given, joined, joined, joined, .phases = 1};
    if (convolution_is_depthwise(c)) {
        return widening;
    }
    int last = c->rank - 1;
    int64_t groups = convolution_groups(c);
    int64_t ins = c->weight.sizes[1];
    int64_t stride = c->stride[last];
    int64_t taps = ceil_divide(c->weight.sizes[2 + last], stride);
    if (groups == 1 && c->dilation[last] == 1 &&
        taps * round_up(stride * ins, CHUNK) < c->weight.sizes[2 + last] * round_up(ins, CHUNK)) {
        Convolution *folded = &widening.folded;
        widening.phases = stride;
        folded->x.sizes[1 + last] = c->y.sizes[1 + last] + taps - 1;
        folded->x.sizes[1 + c->rank] = folded->weight.sizes[1] = stride * ins;
        folded->weight.sizes[2 + last] = taps;
        folded->stride[last] = 1;
        folded->padding[last] = 0;
    }
    Convolution *widened = &widening.widened;
    *widened = widening.folded;
    widened->weight.sizes[1] = round_up(widened->weight.sizes[1], CHUNK);
    widened->weight.sizes[0] = groups * round_up(c->weight.sizes[0] / groups, CHUNK);
    widened->x.sizes[1 + c->rank] = groups * widened->weight.sizes[1];
    widened->y.sizes[1 + c->rank] = widened->weight.sizes[0];
    return widening;
}

// Puts `before` zeros in front, and fills or cuts the axis to `size`.
static NodeId build_resized(Builder *builder, NodeId x, int axis, int64_t before, int64_t size) {
    Type type = type_of(builder, x);
    Range padded = {axis, before, 1, max_of(size, before + type.sizes[axis])};
    x = build_pad(builder, x, build_scalar(builder, type.dtype, 0), padded);
    return build_slice(builder, x, (Range){axis, 0, 1, size});
}

// With `count` blocks of zeros after each group's block, those fall on the diagonal of a square.
static NodeId build_joined(Builder *builder, const Widening *widening, NodeId weight) {
    Type from = widening->given.weight;
    int64_t count = widening->joined.weight.sizes[1] / from.sizes[1];
    int64_t groups = convolution_groups(&widening->joined);
    int64_t block = type_elements(from) / (groups * count);
    int64_t filter = type_span(from, 1, from.rank);
    if (count == 1) {
        return weight;
    }
    weight = build_reshape(builder, weight, SHAPE(groups * count, 1, block));
    weight = build_resized(builder, weight, 1, 0, count + 1);
    weight = build_reshape(builder, weight, SHAPE(groups, count * (count + 1), block));
    weight = build_resized(builder, weight, 1, 0, count * count);
    weight = build_reshape(builder, weight, SHAPE(groups * count, count, block / filter, filter));
    return build_reshape(builder, build_permute(builder, weight, (int64_t[]){0, 2, 1, 3}),
                         widening->joined.weight);
}

static NodeId build_folded(Builder *builder, const Widening *widening, ConvolutionPart part,
                           NodeId x) {
    const Convolution *c = &widening->joined;
    const Convolution *folded = &widening->folded;
    if (widening->phases == 1 || part == CONVOLVED_Y) {
        return x;
    }
    if (part == CONVOLVED_X) {
        x = build_resized(builder, x, c->rank, c->padding[c->rank - 1],
                          folded->x.sizes[c->rank] * widening->phases);
        return build_reshape(builder, x, folded->x);
    }
    x = build_resized(builder, x, 1 + c->rank, 0,
                      folded->weight.sizes[1 + c->rank] * widening->phases);
    x = build_reshape(builder, x,
                      SHAPE(c->weight.sizes[0], c->weight.sizes[1],
                            type_span(folded->weight, 2, folded->weight.rank), widening->phases));
    return build_reshape(builder, build_permute(builder, x, (int64_t[]){0, 3, 1, 2}),
                         folded->weight);
}

// Pads each of the `groups` runs of an axis, to make the shape `to`.
static NodeId build_padded_groups(Builder *builder, NodeId x, int axis, int64_t groups, Type to) {
    Type from = type_of(builder, x);
    x = build_reshape(builder, x,
                      SHAPE(type_span(from, 0, axis) * groups, from.sizes[axis] / groups,
                            type_span(from, axis + 1, from.rank)));
    x = build_resized(builder, x, 1, 0, to.sizes[axis] / groups);
    from.sizes[axis] = to.sizes[axis];
    return build_reshape(builder, x, from);
}

static NodeId build_wider(Builder *builder, const Widening *widening, ConvolutionPart part,
                          NodeId x) {
    const Convolution *c = &widening->widened;
    int64_t groups = convolution_groups(c);
    x = part == CONVOLVED_WEIGHT ? build_joined(builder, widening, x) : x;
    x = build_folded(builder, widening, part, x);
    if (part != CONVOLVED_WEIGHT) {
        return build_padded_groups(builder, x, 1 + c->rank, groups,
                                   part == CONVOLVED_X ? c->x : c->y);
    }
    x = build_padded_groups(builder, x, 0, groups, c->weight);
    return build_padded_groups(builder, x, 1, 1, c->weight);
}

// Each step of widening only moves elements or adds zeros, so its gradient undoes it.
static NodeId build_narrower(Builder *builder, const Widening *widening, const Node *node,
                             NodeId x) {
    NodeId wanted = build_constant(builder, type_with(node->type, type_of(builder, x).dtype), 0);
    NodeId at = build_wider(builder, widening, convolution_part(node->op, NONE), wanted);
    for (; at != wanted; at = node_at(builder, at)->operands[0]) {
        x = build_gradient(builder, at, 0, x);
    }
    return x;
}

// ---- The order of a weight's axes ----

typedef struct {
    int64_t there[MAX_RANK], back[MAX_RANK];
} Order;

static Order order_of(const Convolution *c) {
    Order order = {0};
    int adjacent = adjacent_axis(c, CONVOLVED_WEIGHT);
    for (int axis = 0; axis < c->weight.rank; axis++) {
        order.back[axis] = axis == adjacent ? c->weight.rank - 1 : axis - (axis > adjacent);
        order.there[order.back[axis]] = axis;
    }
    return order;
}

// The simplifier would cancel the two permutes if nothing stood between them.
static NodeId build_back(Builder *builder, const Order *order, NodeId x) {
    x = build_node(builder, (Node){.op = OP_RECALL, .type = type_of(builder, x), OPERANDS(x, x)});
    return build_permute(builder, x, order->back);
}

// Has the kernel write parts of the weight's gradient in its own order, and adds them up.
static NodeId build_from_parts(Builder *builder, Convolution c, const NodeId *operands,
                               DType result) {
    Order order = order_of(&c);
    int64_t parts = convolution_is_depthwise(&c)
                        ? depthwise_parts(&c, type_of(builder, operands[0]).dtype)
                        : implicit_parts(&c);
    c.weight.sizes[0] *= parts;
    NodeId x =
        build_convolution(builder, OP_CONVOLUTION_WEIGHT, &c, operands[0], operands[1], DTYPE_F32);
    x = build_permute(builder, x, order.there);
    Type sum = type_of(builder, x);
    int axis = (int)order.back[0];
    sum.sizes[axis] /= parts;
    Type apart = SHAPE(type_span(sum, 0, axis), parts, type_span(sum, axis, sum.rank));
    x = build_reshape(builder, x, apart);
    apart.sizes[1] = 1;
    x = build_reshape(builder, build_reduce(builder, OP_SUM, x, apart), sum);
    return build_cast(builder, build_back(builder, &order, x), result);
}

static NodeId adapt(Builder *builder, const Node *node) {
    Convolution given = convolution_of(builder->graph, node);
    Widening widening = describe_widening(&given);
    const Convolution *c = &widening.widened;
    NodeId operands[2];
    for (int i = 0; i < 2; i++) {
        operands[i] =
            build_wider(builder, &widening, convolution_part(node->op, i), node->operands[i]);
    }
    NodeId result = NONE;
    if (node->op == OP_CONVOLUTION_WEIGHT) {
        result = build_from_parts(builder, *c, operands, node->type.dtype);
    } else {
        Order order = order_of(c);
        NodeId weight =
            build_back(builder, &order, build_permute(builder, operands[1], order.there));
        result = build_convolution(builder, node->op, c, operands[0], weight, node->type.dtype);
    }
    return build_narrower(builder, &widening, node, result);
}

const Taker gpu_convolution = {
    .takes = takes, .reaches = reaches, .adapt = adapt, .count_takings = count_takings};
