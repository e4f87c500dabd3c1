#include "ir/graph.h"

int node_list_length(const Node *node) {
    return node->type.rank - (op_is_convolution(node->op) ? 2 : 0);
}

NodeId graph_find(const Graph *graph, Op op) {
    for (NodeId id = 0; id < graph->count; id++) {
        if (graph->items[id].op == op) {
            return id;
        }
    }
    return NONE;
}

NodeId graph_find_last(const Graph *graph, Op op) {
    NodeId last = graph->count - 1;
    while (last != NONE && graph->items[last].op != op) {
        last--;
    }
    return last;
}

NodeId graph_skip_reshapes(const Graph *graph, NodeId id) {
    while (graph->items[id].op == OP_RESHAPE) {
        id = graph->items[id].operands[0];
    }
    return id;
}

bool node_passes_gradient(const Graph *graph, const Node *node, int position) {
    const Node *operand = &graph->items[node->operands[position]];
    if (!dtype_is_real(node->type.dtype) || !dtype_is_real(operand->type.dtype)) {
        return false;
    }
    if (node->op == OP_CUSTOM) {
        return position >= 2 && position % 2 == 0;
    }
    if (node->op == OP_RECALL) {
        return position == 0;
    }
    if (op_is_attention(node->op)) {
        return node->op == OP_ATTENTION && position != OPERAND_KEPT;
    }
    return node->op != OP_DETACH && node->op != OP_MAX_RANKS &&
           op_info(node->op)->form != FORM_PROTOCOL;
}

bool *graph_gradient_reach(Arena *arena, const Graph *graph, NodeId from) {
    bool *reached = NEW(arena, bool, graph->count);
    reached[from] = true;
    for (NodeId id = from; id >= 0; id--) {
        const Node *node = &graph->items[id];
        for (int i = 0; reached[id] && i < node->operand_count; i++) {
            reached[node->operands[i]] |= node_passes_gradient(graph, node, i);
        }
    }
    return reached;
}

int32_t *graph_count_uses(Arena *arena, const Graph *graph) {
    int32_t *uses = NEW(arena, int32_t, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        for (int i = 0; i < graph->items[id].operand_count; i++) {
            uses[graph->items[id].operands[i]]++;
        }
    }
    return uses;
}

void graph_prune(Arena *arena, Graph *graph) {
    bool *needed = NEW(arena, bool, graph->count);
    size_t operand_count = 0;
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        needed[id] = needed[id] || node->is_pinned || op_is_effect(node->op);
        for (int i = 0; needed[id] && i < node->operand_count; i++) {
            needed[node->operands[i]] = true;
            operand_count++;
        }
    }
    NodeId *moved = NEW(arena, NodeId, graph->count);
    NodeId *operands = NEW(arena, NodeId, operand_count);
    int32_t kept = 0;
    for (NodeId id = 0; id < graph->count; id++) {
        if (!needed[id]) {
            continue;
        }
        Node *node = &graph->items[id];
        for (int i = 0; i < node->operand_count; i++) {
            operands[i] = moved[node->operands[i]];
        }
        node->operands = operands;
        operands += node->operand_count;
        if (kept < id) {
            graph->items[kept] = *node;
        }
        moved[id] = kept++;
    }
    graph->count = kept;
}
