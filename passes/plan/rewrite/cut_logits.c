// A product with very long rows, as a language model's head is, makes the largest tensor of a step.
// What follows from it works row by row until the rows are short again: a softmax, the loss, its
// gradient and the product that takes that back. So all of it is done for one piece of the rows
// after another, and no product is repeated. Where a row's gradient needs other rows, nothing is
// cut.
//
// A tensor's rows lie along its leading axes. Its piece has them all along the last of those.
#include "base/integer.h"
#include "passes/passes.h"
#include "passes/plan/rewrite/stages.h"

enum {
    // Each piece reads the weights again, which so many rows hide.
    FEWEST_ROWS = 256,
    // It adds to their gradient again too, and so has this many times the bytes of that.
    GRADIENTS_IN_PIECE = 2,
    // Tensor cores need this many times as much work to hide the same traffic.
    LIBRARY_FACTOR = 2,
    MOST_PIECES = 32,
    ROW_MULTIPLE = 8,
};

typedef enum {
    EARLIER, // It does not depend on the wide products.
    CUT,
    TURNED, // The transposition of a wide matrix that is cut.
    SUMMED, // Each piece gives a term of it.
    LATER,
} Turn;

typedef struct {
    Builder builder;
    Graph old;
    int64_t rows, columns;
    // By old id.
    Turn *turns;
    bool *is_repeated; // Whether each piece builds it.
    NodeId *wholes, *pieces;
    Ids *parts;
    Range piece;
    NodeId gate; // The last result of the piece before, or NONE.
} Cutter;

// The widest product whose rows are reduced, or NONE.
static NodeId find_head(Arena *arena, const Graph *graph) {
    NodeId *sources = new_id_map(arena, graph->count);
    NodeId head = NONE;
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op == OP_MATMUL && node->type.rank == 2 &&
            node->type.sizes[1] >= WIDE_PRODUCT_COLUMNS) {
            sources[id] = id;
        }
        for (int i = 0; i < node->operand_count; i++) {
            NodeId source = sources[node->operands[i]];
            if (source == NONE) {
                continue;
            }
            Type type = graph->items[source].type;
            if (op_is_elementwise(node->op) || node->op == OP_RESHAPE) {
                sources[id] = source;
            } else if (op_info(node->op)->form == FORM_REDUCTION &&
                       type_elements(node->type) == type.sizes[0] &&
                       (head == NONE || type.sizes[1] > graph->items[head].type.sizes[1])) {
                head = source;
            }
        }
    }
    return head;
}

// ---- Which nodes can be cut ----

// The fewest leading axes that hold the rows; 0 if there are none such.
static int count_leading(const Cutter *c, Type type) {
    for (int axes = 1; axes <= type.rank; axes++) {
        if (type_span(type, 0, axes) % c->rows == 0) {
            return axes;
        }
    }
    return 0;
}

static bool is_wide(const Cutter *c, NodeId id) {
    return type_elements(c->old.items[id].type) >= c->rows * c->columns;
}

// Whether a piece of the node needs only that piece of the operand, rather than all of it.
static bool follows_rows(const Cutter *c, const Node *node, int position) {
    Type from = c->old.items[node->operands[position]].type;
    bool is_lookup = node->op == OP_GATHER || node->op == OP_SCATTER_ADD;
    if (position && (node->op == OP_MATMUL || (is_lookup && from.rank == 1))) {
        return false;
    }
    bool follows = true;
    for (int axis = 0; axis < count_leading(c, node->type); axis++) {
        follows &= from.sizes[axis] == node->type.sizes[axis];
    }
    return follows || node->op == OP_RESHAPE;
}

static bool keeps_rows_apart(const Cutter *c, const Node *node) {
    int leading = count_leading(c, node->type);
    bool keeps = leading > 0;
    for (int i = 0; i < node->operand_count; i++) {
        keeps &= follows_rows(c, node, i) || c->turns[node->operands[i]] == EARLIER;
    }
    if (node->op == OP_PERMUTE) {
        for (int axis = 0; axis < leading; axis++) {
            keeps &= node->attributes[axis] == axis;
        }
        return keeps;
    }
    if (node->op == OP_EXPAND) {
        return keeps && (follows_rows(c, node, 0) ||
                         type_span(c->old.items[node->operands[0]].type, 0, leading) == 1);
    }
    if (node->op == OP_SLICE || node->op == OP_PAD || node->op == OP_CONCAT ||
        node->op == OP_GATHER || node->op == OP_SCATTER_ADD) {
        return keeps && node->attributes[ATTRIBUTE_AXIS] >= leading;
    }
    if (node->op == OP_MATMUL) {
        return keeps && leading == 1 && node->type.rank == 2;
    }
    if (op_info(node->op)->form == FORM_REDUCTION) {
        return keeps && follows_rows(c, node, 0);
    }
    return keeps && (op_is_elementwise(node->op) || node->op == OP_RESHAPE);
}

static bool is_wide_and_cut(const Cutter *c, NodeId id) {
    return c->turns[id] == CUT && is_wide(c, id);
}

// As the gradient of a weight or of a bias does.
static bool sums_wide_rows(const Cutter *c, const Node *node) {
    const NodeId *x = node->operands;
    if (node->op == OP_SUM) {
        return is_wide_and_cut(c, x[0]) &&
               type_span(node->type, 0, count_leading(c, c->old.items[x[0]].type)) == 1;
    }
    return node->op == OP_MATMUL && node->operand_count == 2 && node->type.rank == 2 &&
           node->type.dtype == DTYPE_F32 && c->old.items[x[1]].type.sizes[0] == c->rows &&
           (c->turns[x[0]] == TURNED ? c->turns[x[1]] <= CUT
                                     : c->turns[x[0]] == EARLIER && is_wide_and_cut(c, x[1]));
}

static Turn choose_turn(const Cutter *c, const Node *node) {
    Turn latest = EARLIER;
    for (int i = 0; i < node->operand_count; i++) {
        latest = (Turn)max_of(latest, c->turns[node->operands[i]]);
    }
    bool has_rows = node->type.rank == 2 && node->type.sizes[0] == c->rows;
    if (latest == EARLIER) {
        bool is_head = node->op == OP_MATMUL && has_rows && node->type.sizes[1] == c->columns;
        return is_head ? CUT : EARLIER;
    }
    if (sums_wide_rows(c, node)) {
        return SUMMED;
    }
    if (node->op == OP_PERMUTE && node->type.rank == 2 && node->attributes[0] == 1 &&
        node->type.sizes[1] == c->rows && is_wide_and_cut(c, node->operands[0])) {
        return TURNED;
    }
    return latest == CUT && keeps_rows_apart(c, node) ? CUT : LATER;
}

// Keeps to the nodes that lead to a wide one or read one. Returns false if any is needed whole.
static bool choose_repeated(Cutter *c) {
    for (NodeId id = c->old.count - 1; id >= 0; id--) {
        const Node *node = &c->old.items[id];
        bool reads_wide = false;
        for (int i = 0; i < node->operand_count; i++) {
            reads_wide |=
                is_wide_and_cut(c, node->operands[i]) || c->turns[node->operands[i]] == TURNED;
        }
        if (c->turns[id] == LATER && reads_wide) {
            return false;
        }
        c->is_repeated[id] |= reads_wide;
        if (c->turns[id] == CUT && !c->is_repeated[id]) {
            c->turns[id] = LATER;
        }
        // A wide mask or broadcast is built anew, so that its pieces have nothing to share.
        for (int i = 0; c->is_repeated[id] && i < node->operand_count; i++) {
            NodeId x = node->operands[i];
            c->is_repeated[x] |=
                c->turns[x] != EARLIER ||
                (node->op != OP_MATMUL && is_wide(c, x) && follows_rows(c, node, i) &&
                 c->old.items[x].op != OP_MATMUL && keeps_rows_apart(c, &c->old.items[x]));
        }
    }
    return true;
}

static int64_t count_pieces(const Cutter *c, const TargetDescription *target, const Node *head) {
    int64_t fewest = FEWEST_ROWS;
    int64_t row_bytes = type_bytes(head->type) / c->rows;
    for (NodeId id = 0; id < c->old.count; id++) {
        if (c->turns[id] == SUMMED) {
            int64_t bytes = GRADIENTS_IN_PIECE * type_bytes(c->old.items[id].type);
            fewest = max_of(fewest, bytes / row_bytes);
        }
    }
    fewest *= taker_of(target, &c->old, head) ? LIBRARY_FACTOR : 1;
    return min_of(c->rows / fewest, MOST_PIECES);
}

// ---- Building the pieces ----

static Type with_rows(const Cutter *c, Type type, int64_t rows) {
    int last = count_leading(c, type) - 1;
    type.sizes[last] = type_span(type, 0, last + 1) / c->rows * rows;
    for (int axis = 0; axis < last; axis++) {
        type.sizes[axis] = 1;
    }
    return type;
}

static NodeId piece_of(Cutter *c, NodeId id) {
    if (c->is_repeated[id]) {
        return c->pieces[id];
    }
    Type type = c->old.items[id].type;
    int axis = count_leading(c, type) - 1;
    int64_t each = type_span(type, 0, axis + 1) / c->rows;
    NodeId all = build_reshape(&c->builder, c->wholes[id], with_rows(c, type, c->rows));
    return build_slice(&c->builder, all,
                       (Range){axis, c->piece.start * each, 1, c->piece.count * each});
}

static NodeId build_term(Cutter *c, Node node) {
    NodeId first = node.operands[0];
    NodeId operands[2] = {c->pieces[first]};
    if (node.op == OP_MATMUL) {
        if (c->turns[first] == EARLIER) {
            Range columns = {1, c->piece.start, 1, c->piece.count};
            operands[0] = build_slice(&c->builder, c->wholes[first], columns);
        }
        operands[1] = piece_of(c, node.operands[1]);
    }
    node.operands = operands;
    return build_node(&c->builder, node);
}

static NodeId build_piece(Cutter *c, Node node) {
    NodeId *operands = NEW(c->builder.program->scratch, NodeId, node.operand_count);
    for (int i = 0; i < node.operand_count; i++) {
        NodeId x = node.operands[i];
        operands[i] = follows_rows(c, &node, i) ? piece_of(c, x) : c->wholes[x];
    }
    // Or the schedule would run the pieces side by side.
    if (node.op == OP_MATMUL && c->turns[node.operands[0]] == EARLIER && c->gate != NONE) {
        Type type = type_of(&c->builder, operands[0]);
        operands[0] = build_node(
            &c->builder, (Node){.op = OP_RECALL, .type = type, OPERANDS(operands[0], c->gate)});
    }
    node.operands = operands;
    node.type = with_rows(c, node.type, c->piece.count);
    return build_node(&c->builder, node);
}

static void build_pieces(Cutter *c) {
    NodeId last = NONE;
    for (NodeId id = 0; id < c->old.count; id++) {
        const Node *node = &c->old.items[id];
        c->builder.origin = node->origin;
        if (c->turns[id] == SUMMED) {
            NodeId term = build_term(c, *node);
            c->wholes[id] =
                c->piece.start ? build_binary(&c->builder, OP_ADD, c->wholes[id], term) : term;
        } else if (c->turns[id] == TURNED) {
            c->pieces[id] = build_transpose(&c->builder, c->pieces[node->operands[0]]);
        } else if (c->is_repeated[id]) {
            c->pieces[id] = build_piece(c, *node);
            PUSH(c->builder.program->scratch, c->parts[id], c->pieces[id]);
            last = is_wide(c, id) ? last : c->pieces[id];
        }
    }
    c->gate = last;
}

static NodeId whole_of(Cutter *c, NodeId id) {
    if (c->wholes[id] == NONE) {
        Type type = c->old.items[id].type;
        NodeId all = build_concat(&c->builder, c->parts[id].items, c->parts[id].count,
                                  count_leading(c, type) - 1);
        c->wholes[id] = build_reshape(&c->builder, all, type);
    }
    return c->wholes[id];
}

// The stores stay last, and in their order.
static void copy_nodes(Cutter *c, Turn turn) {
    for (NodeId id = 0; id < c->old.count; id++) {
        Node node = c->old.items[id];
        if ((op_is_effect(node.op) ? LATER : c->turns[id]) != turn) {
            continue;
        }
        c->builder.origin = node.origin;
        NodeId *operands = NEW(c->builder.program->scratch, NodeId, node.operand_count);
        for (int i = 0; i < node.operand_count; i++) {
            operands[i] = whole_of(c, node.operands[i]);
        }
        node.operands = operands;
        c->wholes[id] = build_node(&c->builder, node);
    }
}

bool cut_logits(Draft *draft) {
    Arena *arena = draft->program->scratch;
    Graph old = draft->graph;
    NodeId head = find_head(arena, &old);
    if (head == NONE || old.items[head].type.sizes[0] < FEWEST_ROWS) {
        return false;
    }
    Cutter c = {{draft->program, &draft->graph, .origin = NULL},
                old,
                old.items[head].type.sizes[0],
                old.items[head].type.sizes[1],
                .turns = NEW(arena, Turn, old.count),
                .is_repeated = NEW(arena, bool, old.count),
                .wholes = new_id_map(arena, old.count),
                .pieces = new_id_map(arena, old.count),
                .parts = NEW(arena, Ids, old.count),
                .gate = NONE};
    for (NodeId id = 0; id < old.count; id++) {
        c.turns[id] = choose_turn(&c, &old.items[id]);
    }
    int64_t count = choose_repeated(&c) ? count_pieces(&c, draft->target, &old.items[head]) : 1;
    int64_t repeated = 0;
    for (NodeId id = 0; id < old.count; id++) {
        repeated += c.is_repeated[id];
    }
    if (count < 2 || old.count + count * repeated > MAX_LOWERED_NODES) {
        return false;
    }
    draft->graph = (Graph){0};
    copy_nodes(&c, EARLIER);
    int64_t rows = round_up(ceil_divide(c.rows, count), ROW_MULTIPLE);
    for (; c.piece.start < c.rows; c.piece.start += rows) {
        c.piece.count = min_of(rows, c.rows - c.piece.start);
        build_pieces(&c);
    }
    copy_nodes(&c, LATER);
    return true;
}
