// A whole op reads its operands by strides instead of index maps. An operand that strides cannot
// reach in the tensor that it is a view of needs a copy. That is of the deepest view that will do
// and is no larger: the products of a layer differ in the views above it, and so they share it.
#include "passes/plan/storage/storage.h"

enum {
    MOST_VISITS = 64 // Of one search. It keeps the time linear.
};

// Whether a map reads no tensor across its last axis, as far as the search goes.
static bool reads_in_order(const Storage *storage, NodeId id, int *visits) {
    const Node *node = &storage->graph.items[id];
    if (op_is_view(node->op) && node->op != OP_RESHAPE) {
        return node->op == OP_EXPAND || !node->type.rank ||
               runs_along(storage->program->arena, &storage->graph, NULL, id, node->type.rank - 1);
    }
    bool is_in_order = true;
    bool maps = op_is_elementwise(node->op) || node->op == OP_RESHAPE;
    for (int i = 0; maps && i < node->operand_count && ++*visits < MOST_VISITS; i++) {
        is_in_order &= reads_in_order(storage, node->operands[i], visits);
    }
    return is_in_order;
}

static bool is_computed(const Storage *storage, const Taker *taker, const Node *user,
                        int position) {
    const Graph *graph = &storage->graph;
    NodeId base = graph_skip_reshapes(graph, user->operands[position]);
    return taker->fuses ||
           (op_is_attention(user->op) && (position == OPERAND_BIAS || position == OPERAND_KEPT)) ||
           (op_is_elementwise(graph->items[base].op) && !storage->stored[base] &&
            taker_takings(taker, graph, user, position) > 0 &&
            reads_in_order(storage, base, &(int){0}));
}

NodeId find_operand(const Storage *storage, const Node *user, int position, Strided *tensor) {
    const Graph *graph = &storage->graph;
    NodeId id = user->operands[position];
    Type type = graph->items[id].type;
    *tensor = strided_dense(type);
    const Taker *taker = taker_of(storage->target, graph, user);
    if (is_computed(storage, taker, user, position)) {
        return NONE;
    }
    Indices indices = {.arena = storage->program->arena};
    IndexId element = any_position(&indices, type);
    for (NodeId best = graph_skip_reshapes(graph, id);; id = graph->items[id].operands[0]) {
        const Node *node = &graph->items[id];
        bool is_last = storage->absorbed[id] || !op_is_view(node->op);
        Strided here;
        if ((is_last || storage->stored[id] || type_elements(node->type) <= type_elements(type)) &&
            find_strides(&indices, element, type, &here) &&
            taker->reaches(graph, user, position, &here)) {
            *tensor = here;
            best = id;
        }
        if (is_last || (storage->stored[id] && best == id)) {
            return best;
        }
        element = view_position(&indices, node, graph->items[node->operands[0]].type, element);
    }
}
