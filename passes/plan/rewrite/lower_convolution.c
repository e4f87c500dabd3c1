// Spells out the convolutions that the target does not take, as products of patches. Where many
// patches overlap, the transpose is a convolution of its own, so that their gradients need not be
// stored.
#include "base/integer.h"
#include "passes/plan/rewrite/patches.h"
#include "passes/plan/rewrite/stages.h"
#include "passes/plan/rewrite/thin_groups.h"

#include <math.h>

enum {
    MOST_PARTED = 3, // The phases along one axis that may each have a product of their own.
    // Where the gradients of patches are stored and added up, or *folded*:
    MOST_FOLDED = 16,     // The windows that may meet at one place of an axis.
    FEW_FOLDED = 1 << 22, // So many elements are always affordable,
    MOST_GROWTH = 8,      // and so many for each one of x.
    // In multiplications, as measured on a CPU: to fold an element, and to copy one of the weight.
    FOLD_COST = 40,
    COPY_COST = 100,
};

#define SHAPE(...) TYPE(DTYPE_F32, __VA_ARGS__)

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
        weight = build_zero_pad(builder, weight, spread);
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
        y = cover_axis(builder, y, 1 + i, begin, begin + phases.x.sizes[1 + i]);
    }
    return interleave(builder, c, convolve_patches(builder, &phases, y, weight, from->result));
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
        return convolve_patches(builder, &c, node->operands[0], node->operands[1],
                                node->type.dtype);
    }
    Operands from = {node->operands[0], node->operands[1], node->type.dtype};
    return node->op == OP_CONVOLUTION_WEIGHT || is_worth_folding(&c)
               ? reverse_patches(builder, &c, node)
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
