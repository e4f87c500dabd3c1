// Segments, a window, padding and a mask of the user's own all arrive as -inf in the bias. Only
// what is the same for all heads counts, so a reach costs one look at each score of one head, and
// layers with the same mask share it.
#include "passes/plan/rewrite/attention_reach.h"

#include "base/integer.h"

#include <math.h>

enum {
    AXIS_HEADS = 1,
    AXIS_QUERIES,
    AXIS_KEYS,
    FEWEST_KEYS = 65, // Fewer are one tile.
    MOST_DEPTH = 8,   // Of the search through the bias.
    // Queries are taken in bands. No kernel skips for fewer, and the limit keeps memory linear.
    BAND_MULTIPLE = 16,
    MOST_BANDS = 256,
};

static bool is_same_for_heads(const Builder *builder, NodeId x, int depth) {
    const Node *node = node_at(builder, x);
    if (node->op == OP_CONSTANT || node->type.rank == 0 || node->type.sizes[AXIS_HEADS] == 1) {
        return true;
    }
    bool is_same = depth < MOST_DEPTH && (node->op == OP_EXPAND || op_is_elementwise(node->op));
    for (int i = 0; is_same && i < node->operand_count; i++) {
        is_same = is_same_for_heads(builder, node->operands[i], depth + 1);
    }
    return is_same;
}

static NodeId of_one_head(Builder *builder, NodeId x, Type head) {
    if (type_of(builder, x).rank) {
        x = build_slice(builder, x, (Range){AXIS_HEADS, 0, 1, 1});
    }
    return build_expand(builder, x, head);
}

// NONE stands for false.
static NodeId either(Builder *builder, NodeId a, NodeId b) {
    if (a == NONE || b == NONE) {
        return a == NONE ? b : a;
    }
    return build_binary(builder, OP_OR, a, b);
}

static bool is_minus_infinity(const Node *node) {
    return node->op == OP_CONSTANT && node->constant.real == -INFINITY;
}

// Where `x` is known to hide a score from every head.
static NodeId build_hidden(Builder *builder, NodeId x, Type head, int depth) {
    Node node = *node_at(builder, x);
    if (node.op == OP_CONSTANT || depth == MOST_DEPTH) {
        return NONE;
    }
    if (is_same_for_heads(builder, x, 0)) {
        return build_with(builder, OP_EQUAL, of_one_head(builder, x, head), -INFINITY);
    }
    if (node.op == OP_EXPAND) {
        return build_hidden(builder, node.operands[0], head, depth + 1);
    }
    if (node.op == OP_ADD) {
        NodeId first = build_hidden(builder, node.operands[0], head, depth + 1);
        return either(builder, first, build_hidden(builder, node.operands[1], head, depth + 1));
    }
    for (int masked = 1; node.op == OP_WHERE && masked <= 2; masked++) {
        if (is_minus_infinity(node_at(builder, node.operands[masked])) &&
            is_same_for_heads(builder, node.operands[0], 0)) {
            NodeId holds = of_one_head(builder, node.operands[0], head);
            NodeId hidden = masked == 1 ? holds : build_unary(builder, OP_NOT, holds);
            NodeId rest = node.operands[3 - masked];
            return either(builder, hidden, build_hidden(builder, rest, head, depth + 1));
        }
    }
    return NONE;
}

// For each position of the other side, the range along this axis that is not hidden.
static NodeId build_ranges(Builder *builder, NodeId hidden, int axis) {
    Type head = type_of(builder, hidden);
    int64_t size = head.sizes[axis];
    Type line = TYPE(DTYPE_I32, 1, 1, 1, 1);
    line.sizes[axis] = size;
    NodeId place = build_reshape(builder, build_iota(builder, size), line);
    place = build_expand(builder, place, head);
    Type reduced = head;
    reduced.sizes[axis] = 1;
    Type column = TYPE(DTYPE_I32, head.sizes[0], type_span(reduced, 1, reduced.rank), 1);
    NodeId ends[2];
    for (int is_last = 0; is_last < 2; is_last++) {
        NodeId neutral = build_scalar(builder, DTYPE_I32, is_last ? -1 : (double)size);
        NodeId seen = build_where(builder, hidden, neutral, place);
        NodeId end = build_reduce(builder, is_last ? OP_MAX : OP_MIN, seen, reduced);
        ends[is_last] = build_reshape(builder, end, column);
    }
    ends[1] = build_with(builder, OP_ADD, ends[1], 1);
    return build_concat(builder, ends, 2, 2);
}

// Where a key is hidden from a whole band of queries. This is the one look at each score.
static NodeId of_bands(Builder *builder, NodeId hidden, int64_t band) {
    Type head = type_of(builder, hidden);
    int64_t bands = ceil_divide(head.sizes[AXIS_QUERIES], band);
    NodeId one = build_scalar(builder, DTYPE_I32, 1);
    hidden = build_cast(builder, hidden, DTYPE_I32);
    hidden = build_pad(builder, hidden, one, (Range){AXIS_QUERIES, 0, 1, bands * band});
    Type cut = TYPE(DTYPE_I32, head.sizes[0] * bands, band, head.sizes[AXIS_KEYS]);
    hidden = build_reshape(builder, hidden, cut);
    cut.sizes[1] = 1;
    head.sizes[AXIS_QUERIES] = bands;
    hidden = build_reshape(builder, build_reduce(builder, OP_MIN, hidden, cut), head);
    return build_with(builder, OP_EQUAL, hidden, 1);
}

// Gives each query the range of its band.
static NodeId spread_bands(Builder *builder, NodeId ranges, int64_t band, int64_t time) {
    int64_t count = type_of(builder, ranges).sizes[0];
    int64_t bands = type_of(builder, ranges).sizes[1];
    ranges = build_reshape(builder, ranges, TYPE(DTYPE_I32, count, bands, 1, 2));
    ranges = build_expand(builder, ranges, TYPE(DTYPE_I32, count, bands, band, 2));
    ranges = build_reshape(builder, ranges, TYPE(DTYPE_I32, count, bands * band, 2));
    return build_slice(builder, ranges, (Range){1, 0, 1, time});
}

NodeId build_reach(Builder *builder, NodeId bias) {
    Type head = type_of(builder, bias);
    head.sizes[AXIS_HEADS] = 1;
    NodeId hidden =
        head.sizes[AXIS_KEYS] < FEWEST_KEYS ? NONE : build_hidden(builder, bias, head, 0);
    if (hidden == NONE) {
        return NONE;
    }
    int64_t time = head.sizes[AXIS_QUERIES];
    int64_t band = min_of(round_up(ceil_divide(time, MOST_BANDS), BAND_MULTIPLE), time);
    hidden = of_bands(builder, hidden, band);
    NodeId of_queries = spread_bands(builder, build_ranges(builder, hidden, AXIS_KEYS), band, time);
    NodeId of_keys = build_ranges(builder, hidden, AXIS_QUERIES);
    of_keys = build_with(builder, OP_MULTIPLY, of_keys, (double)band);
    of_keys = build_with(builder, OP_MINIMUM, of_keys, (double)time);
    return build_concat(builder, (NodeId[]){of_queries, of_keys}, 2, 1);
}
