// A whole op reads its operands by strides instead of index maps. An operand that strides cannot
// reach in the tensor that it is a view of needs a copy. That is of the deepest view that will do
// and is no larger: the products of a layer differ in the views above it, and so they share it.
#include "passes/plan/storage/storage.h"

NodeId find_operand(const Storage *storage, const Node *user, int position, Strided *tensor) {
    const Graph *graph = &storage->graph;
    NodeId id = user->operands[position];
    Type type = graph->items[id].type;
    *tensor = strided_dense(type);
    const Taker *taker = taker_of(storage->target, graph, user);
    if (taker->fuses ||
        (op_is_attention(user->op) && (position == OPERAND_BIAS || position == OPERAND_KEPT))) {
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
