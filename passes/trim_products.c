// Moves a slice of a wide product's rows in front of the product, as in logits[:, :-1]. The rows
// that are dropped are then never computed, and the gradient needs no padding. So the loss has the
// rows of the product, which the planner's cut_logits needs.
#include "passes/passes.h"
#include "passes/rewrite.h"

enum {
    LONGEST_CHAIN = 16 // From the product to the slice. It bounds the recursion.
};

typedef struct {
    Rewrite *rewrite;
    const int32_t *uses;
    Type shape; // Of the slice's operand.
    Range range;
    bool has_product;
} Trimmer;

static int64_t last_size(Type type) {
    return type.rank ? type.sizes[type.rank - 1] : 0;
}

// Of a tensor that has the same rows as the slice's operand, at any length.
static NodeId slice_rows(const Trimmer *t, NodeId old) {
    Builder *builder = &t->rewrite->builder;
    NodeId x = t->rewrite->moved[old];
    Type shape = t->shape;
    shape.sizes[shape.rank - 1] = last_size(type_of(builder, x));
    return build_slice(builder, build_reshape(builder, x, shape), t->range);
}

static NodeId trim_product(Trimmer *t, Node node, Type trimmed) {
    Builder *builder = &t->rewrite->builder;
    NodeId left = slice_rows(t, node.operands[0]);
    node.type.sizes[0] = type_span(trimmed, 0, trimmed.rank - 1);
    left = build_reshape(builder, left,
                         TYPE(DTYPE_F32, node.type.sizes[0], last_size(type_of(builder, left))));
    node.operands = (NodeId[]){left, t->rewrite->moved[node.operands[1]]};
    t->has_product = true;
    return build_reshape(builder, build_node(builder, node), trimmed);
}

static NodeId trim(Trimmer *t, NodeId old, int depth) {
    const Graph *graph = &t->rewrite->old;
    Node node = graph->items[old];
    Type trimmed = type_with(t->rewrite->node.type, node.type.dtype);
    if (node.type.rank == 0) {
        return t->rewrite->moved[old];
    }
    if (node.op == OP_EXPAND && type_same_shape(node.type, t->shape) &&
        graph->items[node.operands[0]].type.sizes[t->range.axis] == 1) { // As a bias is.
        return build_expand(&t->rewrite->builder, t->rewrite->moved[node.operands[0]], trimmed);
    }
    bool may_move = t->uses[old] == 1 && depth < LONGEST_CHAIN;
    if (may_move && node.op == OP_MATMUL && node.type.rank == 2) {
        return trim_product(t, node, trimmed);
    }
    if (may_move && node.op == OP_RESHAPE &&
        last_size(graph->items[node.operands[0]].type) == last_size(node.type)) {
        return trim(t, node.operands[0], depth + 1);
    }
    if (!may_move || !op_is_elementwise(node.op)) {
        return slice_rows(t, old);
    }
    NodeId operands[3];
    for (int i = 0; i < node.operand_count; i++) {
        operands[i] = trim(t, node.operands[i], depth + 1);
    }
    node.operands = operands;
    node.type = trimmed;
    return build_node(&t->rewrite->builder, node);
}

void trim_products(Program *program, Graph *graph) {
    const int32_t *uses = graph_count_uses(program->scratch, graph);
    for (Rewrite r = rewrite_begin(program, graph); rewrite_next(&r);) {
        const int64_t *attributes = r.node.attributes;
        int axis = (int)attributes[ATTRIBUTE_AXIS];
        if (r.node.op != OP_SLICE || axis == r.node.type.rank - 1 ||
            last_size(r.node.type) < WIDE_PRODUCT_COLUMNS) {
            continue;
        }
        Range range = {axis, attributes[ATTRIBUTE_START], attributes[ATTRIBUTE_STEP],
                       r.node.type.sizes[axis]};
        Trimmer t = {&r, uses, type_of(&r.builder, r.node.operands[0]), .range = range};
        NodeId trimmed = trim(&t, r.old.items[r.at].operands[0], 0);
        if (t.has_product) {
            rewrite_replace(&r, trimmed);
        }
    }
    graph_prune(program->scratch, graph);
}
