// A convolution is the product of the patches of x, which are a view of it, and the filters. The
// other two ops run that backwards, by the gradient rules of its parts. Where many patches overlap,
// the transpose is a convolution of its own, so that their gradients need not be stored.
#include "base/integer.h"
#include "ir/convolution.h"
#include "passes/gradient.h"
#include "passes/plan/rewrite/stages.h"
#include "passes/plan/rewrite/thin_groups.h"

#include <math.h>

enum {
    THIN = 16,       // A product over fewer channels spends most of its time on packing.
    MOST_PARTED = 3, // The phases along one axis that may each have a product of their own.
    FAR_LARGER = 16,
    // Where the gradients of patches are stored and added up, or *folded*:
    MOST_FOLDED = 16,     // The windows that may meet at one place of an axis.
    FEW_FOLDED = 1 << 22, // So many elements are always affordable,
    MOST_GROWTH = 8,      // and so many for each one of x.
    // In multiplications, as measured on a CPU: to fold an element, and to copy one of the weight.
    FOLD_COST = 40,
    COPY_COST = 100,
};

#define SHAPE(...) TYPE(DTYPE_F32, __VA_ARGS__)

static int64_t size_of(const Builder *builder, NodeId x, int axis) {
    return type_of(builder, x).sizes[axis];
}

static NodeId pad_with_zeros(Builder *builder, NodeId x, Range range) {
    return build_pad(builder, x, build_scalar(builder, type_of(builder, x).dtype, 0), range);
}

// The elements begin..end of an axis, with zeros for those that x lacks.
static NodeId cover(Builder *builder, NodeId x, int axis, int64_t begin, int64_t end) {
    int64_t before = max_of(-begin, 0);
    int64_t size = before + max_of(end, size_of(builder, x, axis));
    x = pad_with_zeros(builder, x, (Range){axis, before, 1, size});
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
        x = cover(builder, x, 1 + i, -c->padding[i], c->x.sizes[1 + i] + c->padding[i]);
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
    NodeId filters = build_reshape(builder, weight, SHAPE(groups, outs, ins, taps));
    filters =
        build_reshape(builder, order_taps(builder, c, filters),
                      groups == 1 ? SHAPE(outs, taps * ins) : SHAPE(groups, outs, taps * ins));
    filters = build_transpose(builder, filters);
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
    weight = cover(builder, weight, 1, -reach, taps + reach);
    weight = unfold(builder, weight, (Range){1, 0, stride, count}, taps + reach);
    weight = build_permute(builder, build_reverse(builder, weight, 1), (int64_t[]){1, 0, 2});
    return build_reshape(builder, weight, shifted);
}

static NodeId convolve(Builder *builder, const Convolution *c, NodeId x, NodeId weight,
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
    x = cover(builder, x, 1 + last, -c->padding[last], wide.x.sizes[1 + last] - c->padding[last]);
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

// The most windows that meet at one place of an axis.
static int64_t count_overlap(const Convolution *c) {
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
    NodeId at = convolve(builder, c, makes_x ? wanted : given, makes_x ? given : wanted, DTYPE_F32);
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

// The convolution of y that gives the transpose. The elements of x that are a stride apart meet the
// same taps. Each such phase becomes further channels, so no product is spent on inserted zeros.
static Convolution describe_phases(const Convolution *c) {
    Convolution phases = {.x = c->y, .weight = c->weight, .y = c->y, .rank = c->rank};
    phases.weight.sizes[0] = c->x.sizes[1 + c->rank];
    phases.weight.sizes[1] = c->weight.sizes[0] / convolution_groups(c);
    for (int i = 0; i < c->rank; i++) {
        int64_t stride = c->stride[i];
        phases.stride[i] = 1;
        phases.dilation[i] = stride == 1 ? c->dilation[i] : 1;
        phases.weight.sizes[0] *= stride;
        if (stride > 1) {
            phases.weight.sizes[2 + i] = ceil_divide(convolution_span(c, i), stride);
        }
        phases.y.sizes[1 + i] = ceil_divide(c->padding[i] % stride + c->x.sizes[1 + i], stride);
        phases.x.sizes[1 + i] = phases.y.sizes[1 + i] + convolution_span(&phases, i) - 1;
    }
    phases.y.sizes[1 + c->rank] = phases.weight.sizes[0];
    return phases;
}

// From [groups, outs, ins, kernel..] to [groups, phases.., ins, outs, reversed taps..].
static NodeId build_phase_weight(Builder *builder, const Convolution *c, const Convolution *phases,
                                 NodeId weight) {
    int64_t groups = convolution_groups(c);
    int64_t outs = phases->weight.sizes[1];
    int64_t ins = c->weight.sizes[1];
    Type split = c->weight;
    split.sizes[0] = groups;
    split.sizes[1] = outs * ins;
    weight = build_reshape(builder, weight, split);
    int64_t axes[MAX_RANK] = {0};
    axes[1 + c->rank] = 1;
    for (int i = 0; i < c->rank; i++) {
        Range spread = {2 + i, 0, c->dilation[i] / phases->dilation[i],
                        phases->weight.sizes[2 + i] * c->stride[i]};
        weight = pad_with_zeros(builder, weight, spread);
        split.sizes[2 + 2 * i] = phases->weight.sizes[2 + i];
        split.sizes[3 + 2 * i] = c->stride[i];
        axes[1 + i] = 3 + 2 * i;
        axes[2 + c->rank + i] = 2 + 2 * i;
    }
    split.rank += c->rank;
    weight = build_reshape(builder, weight, split);
    for (int i = 0; i < c->rank; i++) {
        weight = build_reverse(builder, weight, 2 + 2 * i);
    }
    Type apart = SHAPE(phases->weight.sizes[0] / ins, outs, ins,
                       type_span(phases->weight, 2, phases->weight.rank));
    weight = build_reshape(builder, build_permute(builder, weight, axes), apart);
    weight = build_permute(builder, weight, (int64_t[]){0, 2, 1, 3});
    return build_reshape(builder, weight, phases->weight);
}

// From [count * places.., groups, phases.., ins] to x, where each phase follows its place.
static NodeId interleave(Builder *builder, const Convolution *c, NodeId phases) {
    Type from = type_of(builder, phases);
    Type split = {.rank = 2 * c->rank + 2};
    Type whole = c->x;
    int64_t axes[MAX_RANK];
    for (int i = 0; i < c->rank; i++) {
        split.sizes[i] = from.sizes[1 + i] * (i ? 1 : from.sizes[0]);
        split.sizes[c->rank + 1 + i] = c->stride[i];
        axes[i + i] = i;
        axes[i + i + 1] = c->rank + 1 + i;
        whole.sizes[1 + i] = from.sizes[1 + i] * c->stride[i];
    }
    split.sizes[c->rank] = convolution_groups(c);
    split.sizes[split.rank - 1] = c->weight.sizes[1];
    axes[split.rank - 2] = c->rank;
    axes[split.rank - 1] = split.rank - 1;
    NodeId x = build_permute(builder, build_reshape(builder, phases, split), axes);
    x = build_reshape(builder, x, whole);
    for (int i = 0; i < c->rank; i++) {
        Range inside = {1 + i, c->padding[i] % c->stride[i], 1, c->x.sizes[1 + i]};
        x = build_slice(builder, x, inside);
    }
    return x;
}

// Of a transpose.
typedef struct {
    NodeId y, weight;
    DType result;
} Operands;

static NodeId transpose_by_phases(Builder *builder, const Convolution *c, const Operands *from) {
    Convolution phases = describe_phases(c);
    NodeId weight = build_phase_weight(builder, c, &phases, from->weight);
    NodeId y = from->y;
    for (int i = 0; i < c->rank; i++) {
        int64_t begin = c->padding[i] / c->stride[i] - convolution_span(&phases, i) + 1;
        y = cover(builder, y, 1 + i, begin, begin + phases.x.sizes[1 + i]);
    }
    return interleave(builder, c, convolve(builder, &phases, y, weight, from->result));
}

// Whether the phases of an axis have unequal counts of taps, so that as channels they would
// multiply many zeros, and are few and wide enough for a product each.
static bool is_worth_parting(const Convolution *c, int axis) {
    int64_t stride = c->stride[axis];
    int64_t multiplied = round_up(convolution_span(c, axis), stride);
    return stride > 1 && stride <= MOST_PARTED && c->weight.sizes[1] >= THIN &&
           8 * multiplied > 9 * c->weight.sizes[2 + axis];
}

static NodeId transpose(Builder *builder, const Convolution *c, const Operands *from);

// The elements of x from `phase` on, a stride apart. They are a transpose at stride 1.
static NodeId transpose_phase(Builder *builder, Convolution c, Operands from, int axis,
                              int64_t phase) {
    int64_t stride = c.stride[axis];
    int64_t taps = c.weight.sizes[2 + axis];
    int64_t first = 0;
    while (first < taps && (phase + c.padding[axis] - first * c.dilation[axis]) % stride) {
        first++;
    }
    c.x.sizes[1 + axis] = ceil_divide(c.x.sizes[1 + axis], stride);
    if (first == taps) {
        return build_constant(builder, type_with(c.x, from.result), 0);
    }
    int64_t step = stride / common_divisor(stride, c.dilation[axis]);
    c.padding[axis] = (phase + c.padding[axis] - first * c.dilation[axis]) / stride;
    c.dilation[axis] = c.dilation[axis] * step / stride;
    c.stride[axis] = 1;
    c.weight.sizes[2 + axis] = ceil_divide(taps - first, step);
    from.weight =
        build_slice(builder, from.weight, (Range){2 + axis, first, step, c.weight.sizes[2 + axis]});
    return transpose(builder, &c, &from);
}

static NodeId transpose(Builder *builder, const Convolution *c, const Operands *from) {
    int axis = 0;
    while (axis < c->rank && !is_worth_parting(c, axis)) {
        axis++;
    }
    if (axis == c->rank) {
        return transpose_by_phases(builder, c, from);
    }
    int64_t stride = c->stride[axis];
    Type whole = c->x;
    whole.sizes[1 + axis] = round_up(whole.sizes[1 + axis], stride);
    Type part =
        SHAPE(type_span(whole, 0, 2 + axis) / stride, 1, type_span(whole, 2 + axis, whole.rank));
    NodeId phases[MOST_PARTED];
    for (int64_t phase = 0; phase < stride; phase++) {
        phases[phase] =
            build_reshape(builder, transpose_phase(builder, *c, *from, axis, phase), part);
    }
    NodeId x = build_reshape(builder, build_concat(builder, phases, (int32_t)stride, 1), whole);
    return build_slice(builder, x, (Range){1 + axis, 0, 1, c->x.sizes[1 + axis]});
}

// Whether a transpose should store the patches' gradients and add them up. Otherwise it copies the
// weight, and runs over all places of x, of which those near an edge meet mostly padding.
static bool is_worth_folding(const Convolution *c) {
    int64_t overlap = count_overlap(c);
    if (overlap == 1 || overlap > MOST_FOLDED) {
        return overlap == 1;
    }
    double weight = (double)type_elements(c->weight);
    double outs = (double)c->weight.sizes[0] / (double)convolution_groups(c);
    double patches = (double)type_span(c->y, 0, 1 + c->rank) * weight / outs;
    Convolution phases = describe_phases(c);
    double places = (double)c->x.sizes[0];
    for (int i = 0; i < c->rank; i++) {
        places *= is_worth_parting(c, i) ? (double)c->x.sizes[1 + i] / (double)c->stride[i]
                                         : (double)phases.y.sizes[1 + i];
    }
    bool fits =
        patches <= fmax(fmax(weight, FEW_FOLDED), MOST_GROWTH * (double)type_elements(c->x));
    // The patches of one channel are cheap to fold, and a product over them would be thin.
    return c->weight.sizes[1] == 1 ||
           (fits && patches * (outs + FOLD_COST) < weight * (places + COPY_COST));
}

static NodeId lower(Builder *builder, const Node *node) {
    Convolution c = convolution_of(builder->graph, node);
    if (node->op == OP_CONVOLUTION) {
        return convolve(builder, &c, node->operands[0], node->operands[1], node->type.dtype);
    }
    if (node->op == OP_CONVOLUTION_WEIGHT && c.weight.sizes[1] >= THIN &&
        count_neighbours(&c) == 1) {
        return sum_filters(builder, &c, node);
    }
    Operands from = {node->operands[0], node->operands[1], node->type.dtype};
    return node->op == OP_CONVOLUTION_WEIGHT || is_worth_folding(&c)
               ? run_backwards(builder, &c, node)
               : transpose(builder, &c, &from);
}

// NONE unless the target takes it as a depthwise one, with no need to store the copies.
static NodeId adapt_as_depthwise(const Draft *draft, Builder *builder, const Node *node) {
    const Taker *taker = draft->target->convolution;
    NodeId id = taker && taker->fuses ? build_thin_groups(builder, node) : NONE;
    if (id == NONE || !taker->takes(builder->graph, node_at(builder, id))) {
        return NONE;
    }
    Node depthwise = *node_at(builder, id);
    return build_reshape(builder, taker->adapt(builder, &depthwise), node->type);
}

bool lower_convolution(Draft *draft) {
    bool lowers = false;
    for (Rewrite r = rewrite_begin(draft->program, &draft->graph); rewrite_next(&r);) {
        const Taker *taker = taker_of(draft->target, &draft->graph, &r.node);
        if (op_is_convolution(r.node.op) && (!taker || taker->adapt)) {
            NodeId id = taker ? taker->adapt(&r.builder, &r.node)
                              : adapt_as_depthwise(draft, &r.builder, &r.node);
            rewrite_replace(&r, id == NONE ? lower(&r.builder, &r.node) : id);
            lowers = true;
        }
    }
    return lowers;
}
