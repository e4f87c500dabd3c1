// The derived gradient of each op. Where a derivative is not defined, the rules choose as
// PyTorch's.
#include "passes/gradient.h"

#include "base/integer.h"
#include "ir/attention.h"
#include "ir/convolution.h"

#include <assert.h>
#include <math.h>

// One application of a rule: y = op(x, ...), and g is the gradient of y.
typedef struct {
    Builder *builder;
    Node node;
    int position;
    NodeId x, y, g;
} Site;

NodeId build_widened(Builder *builder, NodeId x) {
    return dtype_is_narrow(type_of(builder, x).dtype) ? build_cast(builder, x, DTYPE_F32) : x;
}

static NodeId times(const Site *site, NodeId factor) {
    return build_binary(site->builder, OP_MULTIPLY, site->g, factor);
}

static NodeId negated(const Site *site, NodeId value) {
    return build_with(site->builder, OP_MULTIPLY, value, -1);
}

// g where the condition is `wanted`, and else 0.
static NodeId only_if(const Site *site, NodeId condition, bool wanted) {
    NodeId zero = build_scalar(site->builder, type_of(site->builder, site->g).dtype, 0);
    return build_where(site->builder, condition, wanted ? site->g : zero, wanted ? zero : site->g);
}

static NodeId of_divide(const Site *site) {
    NodeId share = build_binary(site->builder, OP_DIVIDE, site->g, site->node.operands[1]);
    if (site->position == 0) {
        return share;
    }
    return negated(site, build_binary(site->builder, OP_MULTIPLY, share, site->y));
}

static NodeId of_remainder(const Site *site) {
    if (site->position == 0) {
        return site->g;
    }
    NodeId whole = build_binary(site->builder, OP_SUBTRACT, site->y, site->node.operands[0]);
    return times(site, build_binary(site->builder, OP_DIVIDE, whole, site->x));
}

// Of `maximum` and `minimum`. A tie is shared.
static NodeId of_extreme(const Site *site) {
    Builder *builder = site->builder;
    NodeId other = site->node.operands[1 - site->position];
    NodeId loses = site->node.op == OP_MAXIMUM ? build_binary(builder, OP_LESS, site->x, other)
                                               : build_binary(builder, OP_LESS, other, site->x);
    NodeId tied = build_binary(builder, OP_EQUAL, site->x, other);
    NodeId half = build_with(builder, OP_MULTIPLY, site->g, 0.5);
    return build_where(builder, tied, half, only_if(site, loses, false));
}

static NodeId of_abs(const Site *site) {
    Builder *builder = site->builder;
    NodeId negative = build_with(builder, OP_LESS, site->x, 0);
    NodeId otherwise = only_if(site, build_with(builder, OP_EQUAL, site->x, 0), false);
    return build_where(builder, negative, negated(site, site->g), otherwise);
}

static NodeId of_tanh(const Site *site) {
    NodeId square = build_binary(site->builder, OP_MULTIPLY, site->y, site->y);
    NodeId one = build_scalar(site->builder, DTYPE_F32, 1);
    return times(site, build_binary(site->builder, OP_SUBTRACT, one, square));
}

static NodeId of_erf(const Site *site) {
    NodeId square = build_binary(site->builder, OP_MULTIPLY, site->x, site->x);
    NodeId bell = build_unary(site->builder, OP_EXP, negated(site, square));
    return times(site, build_with(site->builder, OP_MULTIPLY, bell, M_2_SQRTPI));
}

static NodeId of_power(const Site *site) {
    Builder *builder = site->builder;
    NodeId base = site->node.operands[0];
    NodeId exponent = site->node.operands[1];
    NodeId slope;
    if (site->position == 0) {
        NodeId lower = build_with(builder, OP_SUBTRACT, exponent, 1);
        slope = build_binary(builder, OP_MULTIPLY, exponent,
                             build_binary(builder, OP_POWER, base, lower));
    } else {
        slope = build_binary(builder, OP_MULTIPLY, site->y, build_unary(builder, OP_LOG, base));
    }
    // x ** 0 is flat in x, and 0 ** e in e, though the formulas give NaN there.
    NodeId flat = build_with(builder, OP_EQUAL, site->position == 0 ? exponent : base, 0);
    return times(site, build_masked(builder, build_unary(builder, OP_NOT, flat), slope, 0));
}

static NodeId of_permute(const Site *site) {
    int64_t inverse[MAX_RANK] = {0};
    for (int axis = 0; axis < site->node.type.rank; axis++) {
        inverse[site->node.attributes[axis]] = axis;
    }
    return build_permute(site->builder, site->g, inverse);
}

// The range of a slice or a pad, with the size of its operand.
static Range operand_range(const Site *site) {
    const int64_t *attributes = site->node.attributes;
    int axis = (int)attributes[ATTRIBUTE_AXIS];
    int64_t count = type_of(site->builder, site->node.operands[0]).sizes[axis];
    return (Range){axis, attributes[ATTRIBUTE_START], attributes[ATTRIBUTE_STEP], count};
}

static NodeId of_pad(const Site *site) {
    Builder *builder = site->builder;
    Range range = operand_range(site);
    if (site->position == 0) {
        return build_slice(builder, site->g, range);
    }
    Type inside = type_with(type_of(builder, site->node.operands[0]), DTYPE_BOOL);
    range.count = site->node.type.sizes[range.axis];
    return only_if(site, build_zero_pad(builder, build_constant(builder, inside, 1), range), false);
}

static NodeId of_concat(const Site *site) {
    int axis = (int)site->node.attributes[ATTRIBUTE_AXIS];
    Range range = {axis, 0, 1, type_of(site->builder, site->x).sizes[axis]};
    for (int i = 0; i < site->position; i++) {
        range.start += type_of(site->builder, site->node.operands[i]).sizes[axis];
    }
    return build_slice(site->builder, site->g, range);
}

// An unfold, with the axes before and after its own merged.
typedef struct {
    int64_t outer, length, inner;
    int64_t windows, size, step;
} Unfolding;

// The part of each window from `offset` on, a step long. These do not overlap, so together they are
// a reshape of a part of the axis. `g` is [outer, windows, size, inner].
static NodeId take_pieces(Builder *builder, const Unfolding *u, NodeId g, int64_t offset) {
    g = build_slice(builder, g, (Range){2, offset, 1, min_of(u->step, u->size - offset)});
    g = build_zero_pad(builder, g, (Range){2, 0, 1, u->step});
    g = build_reshape(builder, g, TYPE(DTYPE_F32, u->outer, u->windows * u->step, u->inner));
    int64_t count = min_of(u->windows * u->step, u->length - offset);
    return build_slice(builder, g, (Range){1, 0, 1, count});
}

static NodeId take_window(Builder *builder, const Unfolding *u, NodeId g, int64_t offset) {
    g = build_slice(builder, g, (Range){1, offset / u->step, 1, 1});
    return build_reshape(builder, g, TYPE(DTYPE_F32, u->outer, u->size, u->inner));
}

// A sum of terms that begin a step apart: the windows, or their pieces if those are fewer.
static NodeId of_unfold(const Site *site) {
    Builder *builder = site->builder;
    Type from = type_of(builder, site->x);
    int axis = (int)site->node.attributes[ATTRIBUTE_AXIS];
    Unfolding u = {.outer = type_span(from, 0, axis),
                   .length = from.sizes[axis],
                   .inner = type_span(from, axis + 1, from.rank),
                   .windows = site->node.type.sizes[axis],
                   .size = site->node.type.sizes[from.rank],
                   .step = min_of(site->node.attributes[ATTRIBUTE_UNFOLD_STEP], from.sizes[axis])};
    NodeId g = build_widened(builder, site->g);
    g = build_reshape(builder, g, TYPE(DTYPE_F32, u.outer, u.windows, u.inner, u.size));
    g = build_permute(builder, g, (int64_t[]){0, 1, 3, 2});
    bool takes_windows = u.windows < ceil_divide(u.size, u.step);
    int64_t end = takes_windows ? u.windows * u.step : u.size;
    NodeId total = NONE;
    for (int64_t offset = 0; offset < end; offset += u.step) {
        NodeId term = (takes_windows ? take_window : take_pieces)(builder, &u, g, offset);
        term = build_zero_pad(builder, term, (Range){1, offset, 1, u.length});
        total = total == NONE ? term : build_binary(builder, OP_ADD, total, term);
    }
    return build_reshape(builder, total, from);
}

// Of `max` and `min`. Ties share the gradient evenly.
static NodeId of_reduced_extreme(const Site *site) {
    Builder *builder = site->builder;
    Type from = type_of(builder, site->x);
    NodeId chosen = build_binary(builder, OP_EQUAL, site->x, build_expand(builder, site->y, from));
    NodeId ties =
        build_reduce(builder, OP_SUM, build_cast(builder, chosen, from.dtype), site->node.type);
    NodeId share = build_binary(builder, OP_DIVIDE, site->g, ties);
    return build_masked(builder, chosen, build_expand(builder, share, from), 0);
}

// The sum is left in f32. Whether it is rounded is up to the caller.
static NodeId of_matmul(const Site *site) {
    Builder *builder = site->builder;
    NodeId g = build_cast(builder, site->g, type_of(builder, site->x).dtype);
    NodeId other = build_transpose(builder, site->node.operands[1 - site->position]);
    return site->position == 0 ? build_matmul(builder, g, other, DTYPE_F32)
                               : build_matmul(builder, other, g, DTYPE_F32);
}

// Likewise. Of x, the weight and y, each one's gradient is the convolution op that makes it, with g
// in the place of the result.
static NodeId of_convolution(const Site *site) {
    Builder *builder = site->builder;
    Op op = site->node.op;
    NodeId parts[3];
    parts[convolution_part(op, 0)] = site->node.operands[0];
    parts[convolution_part(op, 1)] = site->node.operands[1];
    parts[convolution_part(op, NONE)] =
        build_cast(builder, site->g, type_of(builder, site->x).dtype);
    Convolution convolution = convolution_of(builder->graph, &site->node);
    Op reverse = convolution_making(convolution_part(op, site->position));
    return build_convolution(builder, reverse, &convolution, parts[convolution_part(reverse, 0)],
                             parts[convolution_part(reverse, 1)], DTYPE_F32);
}

// The simplifier merges the norms and the sums of one attention's gradients.
static NodeId of_attention(const Site *site) {
    Builder *builder = site->builder;
    NodeId operands[OPERAND_DELTA + 1];
    for (int i = 0; i < ATTENTION_OPERANDS; i++) {
        operands[i] = site->node.operands[i];
    }
    Node node = site->node;
    node.op = OP_ATTENTION_NORM;
    node.type = attention_result(builder->graph, &node);
    operands[OPERAND_NORM] = build_node(builder, node);
    operands[OPERAND_INCOMING] = site->g;

    NodeId g = build_widened(builder, site->g);
    NodeId terms = build_binary(builder, OP_MULTIPLY, g, build_widened(builder, site->y));
    Type rows = site->node.type;
    rows.sizes[rows.rank - 1] = 1;
    operands[OPERAND_DELTA] = build_reduce(builder, OP_SUM, terms, rows);

    node.op = OP_ATTENTION_GRADIENT;
    node.type = type_of(builder, site->x);
    node.operands = operands;
    node.operand_count = COUNT_OF(operands);
    node.attributes[ATTRIBUTE_OF] = site->position;
    return build_node(builder, node);
}

// `gather` and `scatter_add` are each other's gradient.
static NodeId of_lookup(const Site *site) {
    NodeId g = build_cast(site->builder, site->g, DTYPE_F32);
    Node reverse = {.op = site->node.op == OP_GATHER ? OP_SCATTER_ADD : OP_GATHER,
                    .type = type_with(type_of(site->builder, site->x), DTYPE_F32),
                    OPERANDS(g, site->node.operands[1])};
    reverse.attributes[ATTRIBUTE_AXIS] = site->node.attributes[ATTRIBUTE_AXIS];
    return build_node(site->builder, reverse);
}

static NodeId apply_rule(const Site *site) {
    Builder *builder = site->builder;
    const NodeId *operands = site->node.operands;
    switch (site->node.op) {
    case OP_ADD:
    case OP_CAST:
    case OP_RECALL:
        return site->g;
    case OP_SUBTRACT:
        return site->position == 0 ? site->g : negated(site, site->g);
    case OP_MULTIPLY:
        return times(site, operands[1 - site->position]);
    case OP_DIVIDE:
        return of_divide(site);
    case OP_REMAINDER:
        return of_remainder(site);
    case OP_MAXIMUM:
    case OP_MINIMUM:
        return of_extreme(site);
    case OP_ABS:
        return of_abs(site);
    case OP_SQRT:
        return build_binary(builder, OP_DIVIDE, site->g,
                            build_with(builder, OP_MULTIPLY, site->y, 2));
    case OP_FLOOR:
    case OP_BINADE:
        return NONE;
    case OP_EXP:
        return times(site, site->y);
    case OP_LOG:
        return build_binary(builder, OP_DIVIDE, site->g, site->x);
    case OP_TANH:
        return of_tanh(site);
    case OP_ERF:
        return of_erf(site);
    case OP_SIN:
        return times(site, build_unary(builder, OP_COS, site->x));
    case OP_COS:
        return negated(site, times(site, build_unary(builder, OP_SIN, site->x)));
    case OP_POWER:
        return of_power(site);
    case OP_WHERE:
        return only_if(site, operands[0], site->position == 1);
    case OP_RESHAPE:
        return build_reshape(builder, site->g, type_of(builder, site->x));
    case OP_PERMUTE:
        return of_permute(site);
    case OP_EXPAND:
        return build_reduce(builder, OP_SUM, build_widened(builder, site->g),
                            type_of(builder, site->x));
    case OP_SLICE:
        return build_zero_pad(builder, site->g, operand_range(site));
    case OP_PAD:
        return of_pad(site);
    case OP_CONCAT:
        return of_concat(site);
    case OP_UNFOLD:
        return of_unfold(site);
    case OP_SUM:
        return build_expand(builder, site->g, type_of(builder, site->x));
    case OP_MAX:
    case OP_MIN:
        return of_reduced_extreme(site);
    case OP_MATMUL:
        return of_matmul(site);
    CASE_CONVOLUTION:
        return of_convolution(site);
    case OP_ATTENTION:
        return of_attention(site);
    case OP_GATHER:
    case OP_SCATTER_ADD:
        return of_lookup(site);
    case OP_SUM_RANKS:
        return build_unary(builder, OP_SUM_RANKS, site->g);
    case OP_MAX_RANKS:
    case OP_CONSTANT:
    case OP_IOTA:
    case OP_RANDOM:
    case OP_LESS:
    case OP_LESS_EQUAL:
    case OP_EQUAL:
    case OP_BITWISE_AND:
    case OP_AND:
    case OP_OR:
    case OP_NOT:
    case OP_DETACH:
    case OP_ATTENTION_NORM:
    case OP_ATTENTION_GRADIENT:
    case OP_DECODE_NF4:
    case OP_LOAD:
    case OP_STORE:
    CASE_MARKERS:
    CASE_PROTOCOL:
        break;
    }
    assert(!"no gradient flows through this op");
    return NONE;
}

NodeId build_gradient(Builder *builder, NodeId id, int position, NodeId g) {
    Node node = *node_at(builder, id);
    NodeId result = apply_rule(&(Site){builder, node, position, node.operands[position], id, g});
    // An operand of rank 0 was used at every element.
    if (result != NONE && type_of(builder, node.operands[position]).rank == 0) {
        return build_reduce_all(builder, OP_SUM, build_widened(builder, result));
    }
    return result;
}
