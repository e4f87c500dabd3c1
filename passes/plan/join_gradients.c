// Where q, k and v are slices of one projection, its gradient is a sum of three padded ones. This
// finds such a sum, and gives it as a view of the gradients side by side, with a row for each
// position. That is how the projection lies, so the kernel can write it with no copy.
#include "passes/plan/whole_attention.h"
#include "passes/views.h"

enum {
    MOST_PIECES = 3
};

// One padded term.
typedef struct {
    NodeId gradient;
    Type type; // Before padding.
    int axis;
    int64_t start;
    StridedView view;
} Piece;

typedef struct {
    Builder *builder;
    Piece pieces[MOST_PIECES]; // By their starts.
    int count;
} Joiner;

static bool add_piece(Joiner *joiner, const Node *pad) {
    const Builder *builder = joiner->builder;
    const Node *fill = node_at(builder, pad->operands[1]);
    Piece piece = {.type = type_of(builder, pad->operands[0]),
                   .axis = (int)pad->attributes[ATTRIBUTE_AXIS],
                   .start = pad->attributes[ATTRIBUTE_START]};
    if (joiner->count == MOST_PIECES || pad->attributes[ATTRIBUTE_STEP] != 1 ||
        fill->op != OP_CONSTANT || fill->constant.real != 0 ||
        !find_strided_view(builder->program->scratch, builder->graph, pad->operands[0],
                           &piece.view)) {
        return false;
    }
    const Node *base = node_at(builder, piece.view.base);
    piece.gradient = base->op == OP_CAST ? base->operands[0] : piece.view.base;
    int at = joiner->count++;
    for (; at > 0 && joiner->pieces[at - 1].start > piece.start; at--) {
        joiner->pieces[at] = joiner->pieces[at - 1];
    }
    joiner->pieces[at] = piece;
    return node_at(builder, piece.gradient)->op == OP_ATTENTION_GRADIENT;
}

static bool add_terms(Joiner *joiner, const Node *node, int depth) {
    if (node->op == OP_ADD && depth + 1 < MOST_PIECES) {
        return add_terms(joiner, node_at(joiner->builder, node->operands[0]), depth + 1) &&
               add_terms(joiner, node_at(joiner->builder, node->operands[1]), depth + 1);
    }
    return node->op == OP_PAD && add_piece(joiner, node);
}

// [rows, columns]
static Type as_rows(const Joiner *joiner, const Piece *piece) {
    Type type = type_of(joiner->builder, piece->gradient);
    return TYPE(type.dtype, type_span(type, 0, 2), type_span(type, 2, type.rank));
}

// For each axis of the sum, its place in memory. The padded one comes first within a row.
static void find_order(const Joiner *joiner, int64_t *places) {
    const Piece *piece = joiner->pieces;
    int64_t keys[MAX_RANK];
    for (int axis = 0; axis < piece->type.rank; axis++) {
        keys[axis] = piece->type.sizes[axis] > 1 ? 2 * piece->view.strides[axis] : INT64_MAX;
    }
    keys[piece->axis] = 2 * as_rows(joiner, piece).sizes[1] - 1;
    for (int axis = 0; axis < piece->type.rank; axis++) {
        places[axis] = 0;
        for (int other = 0; other < piece->type.rank; other++) {
            places[axis] += keys[other] > keys[axis] || (keys[other] == keys[axis] && other < axis);
        }
    }
}

static Type in_order(Type type, const int64_t *places) {
    Type ordered = type;
    for (int axis = 0; axis < type.rank; axis++) {
        ordered.sizes[places[axis]] = type.sizes[axis];
    }
    return ordered;
}

// Whether the piece in that order is its gradient as it lies, and is padded between whole rows.
static bool lies_in_order(const Joiner *joiner, const Piece *piece, const int64_t *places) {
    Type ordered = in_order(piece->type, places);
    Type rows = as_rows(joiner, piece);
    bool lies = piece->view.start == 0 && type_elements(ordered) == type_elements(rows) &&
                type_span(ordered, 0, (int)places[piece->axis]) == rows.sizes[0] &&
                rows.dtype == as_rows(joiner, joiner->pieces).dtype;
    for (int axis = 0; axis < ordered.rank; axis++) {
        int64_t stride = type_span(ordered, (int)places[axis] + 1, ordered.rank);
        lies &= piece->type.sizes[axis] == 1 || piece->view.strides[axis] == stride;
    }
    return lies;
}

static bool tiles_sum(const Joiner *joiner, Type sum, const int64_t *places) {
    int axis = joiner->pieces->axis;
    int64_t end = 0;
    for (int i = 0; i < joiner->count; i++) {
        const Piece *piece = &joiner->pieces[i];
        if (piece->axis != axis || piece->start != end || !lies_in_order(joiner, piece, places)) {
            return false;
        }
        end += piece->type.sizes[axis];
    }
    return end == sum.sizes[axis];
}

NodeId join_attention_gradients(Builder *builder, const Node *sum) {
    Joiner joiner = {.builder = builder};
    int64_t places[MAX_RANK] = {0};
    if (sum->type.dtype != DTYPE_F32 || !add_terms(&joiner, sum, 0)) {
        return NONE;
    }
    find_order(&joiner, places);
    if (!tiles_sum(&joiner, sum->type, places)) {
        return NONE;
    }
    NodeId parts[MOST_PIECES];
    for (int i = 0; i < joiner.count; i++) {
        const Piece *piece = &joiner.pieces[i];
        parts[i] = build_reshape(builder, piece->gradient, as_rows(&joiner, piece));
    }
    Node concat = {OP_CONCAT, as_rows(&joiner, joiner.pieces), joiner.count, .operands = parts};
    concat.type.sizes[1] = type_elements(sum->type) / concat.type.sizes[0];
    concat.attributes[ATTRIBUTE_AXIS] = 1;
    NodeId joined = build_cast(builder, build_node(builder, concat), DTYPE_F32);
    joined = build_reshape(builder, joined, in_order(sum->type, places));
    return build_permute(builder, joined, places);
}
