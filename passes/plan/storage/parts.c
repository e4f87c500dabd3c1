// Finds the concats that need no kernel, because each part can be written where it belongs: stacks,
// those of scalars, and those of the results of whole ops. The last are laid out as their users
// read them, whichever views lie between. A convolution's weight gradient is written in the order
// of its one permute in the same way.
#include "passes/plan/rewrite/steps.h"
#include "passes/plan/storage/storage.h"

enum {
    MOST_VIEWS = 8 // That are tried above a concat.
};

static bool moves_whole(const Node *node) {
    return node->op == OP_RESHAPE || node->op == OP_PERMUTE || node->op == OP_CONCAT;
}

// Of scalars, or a stack. A part may have other users, but only one place.
static void place_parts(Storage *storage, NodeId id, bool *is_stacked) {
    const Node *node = &storage->graph.items[id];
    Ids parts = {0};
    for (int i = 0; i < node->operand_count; i++) {
        NodeId part = graph_skip_reshapes(&storage->graph, node->operands[i]);
        if (is_stacked[part] || storage->graph.items[part].op == OP_LOAD) {
            return;
        }
        is_stacked[part] = true;
        PUSH(storage->program->arena, parts, part);
    }
    storage->stored[id] = storage->absorbed[id] = true;
    storage->parts[id] = parts;
    for (int i = 0; i < parts.count; i++) {
        storage->stored[parts.items[i]] = true;
        storage->places[parts.items[i]] = (Place){
            .home = home_of(storage, id), .start = type_elements(node->type) / parts.count * i};
    }
}

// How a node lies in `top`, if it is a whole op's result and can be written so; else NULL.
static const Strided *find_place(const Storage *storage, const NodeId *users, NodeId part,
                                 NodeId top) {
    const Graph *graph = &storage->graph;
    const Node *node = &graph->items[part];
    const Taker *taker = taker_of(storage->target, graph, node);
    Indices indices = {.arena = storage->program->arena};
    IndexId element = any_position(&indices, node->type);
    for (NodeId id = part; taker && id != top; id = users[id]) {
        element = position_in_user(&indices, graph, users[id], id, element);
    }
    Strided *tensor = NEW(indices.arena, Strided, 1);
    return taker && find_strides(&indices, element, node->type, tensor) &&
                   taker->reaches(graph, node, NONE, tensor)
               ? tensor
               : NULL;
}

static bool assemble(Storage *storage, const NodeId *users, NodeId top) {
    Arena *arena = storage->program->arena;
    Ids tree = {0};
    PUSH(arena, tree, top);
    for (int at = 0; at < tree.count; at++) {
        const Node *node = &storage->graph.items[tree.items[at]];
        if ((at ? users[tree.items[at]] == NONE : storage->stored[top]) ||
            storage->absorbed[tree.items[at]] ||
            (!moves_whole(node) && !find_place(storage, users, tree.items[at], top))) {
            return false;
        }
        for (int i = 0; moves_whole(node) && i < node->operand_count; i++) {
            PUSH(arena, tree, node->operands[i]);
        }
    }
    storage->stored[top] = true;
    for (const NodeId *id = tree.items; id < tree.items + tree.count; id++) {
        storage->absorbed[*id] = moves_whole(&storage->graph.items[*id]);
        if (!storage->absorbed[*id]) {
            storage->places[*id] = (Place){.home = home_of(storage, top),
                                           .strided = find_place(storage, users, *id, top)};
            PUSH(arena, storage->parts[top], *id);
        }
    }
    return true;
}

// Tries the highest view first. A concat that is part of another is left to that.
static bool assemble_from(Storage *storage, const NodeId *users, NodeId id, int views) {
    NodeId user = users[id];
    const Node *nodes = storage->graph.items;
    if (user != NONE && moves_whole(&nodes[user]) && views < MOST_VIEWS &&
        (nodes[user].op == OP_CONCAT || assemble_from(storage, users, user, views + 1))) {
        return true;
    }
    return nodes[id].op != OP_RESHAPE && assemble(storage, users, id);
}

void absorb_concats(Storage *storage, const int32_t *uses) {
    const Graph *graph = &storage->graph;
    bool *is_stacked = NEW(storage->program->arena, bool, graph->count);
    NodeId *users = new_id_map(storage->program->arena, graph->count); // Where there is only one.
    for (NodeId id = 0; id < graph->count; id++) {
        for (int i = 0; i < graph->items[id].operand_count; i++) {
            NodeId operand = graph->items[id].operands[i];
            users[operand] = uses[operand] == 1 ? id : NONE;
        }
        if ((storage->target->prefers & PREFERS_FUSION) && is_stack(graph, &graph->items[id])) {
            place_parts(storage, id, is_stacked);
        }
    }
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op == OP_CONCAT && type_elements(node->type) == node->operand_count) {
            place_parts(storage, id, is_stacked);
        } else if (node->op == OP_CONCAT) {
            assemble_from(storage, users, id, 0);
        } else if (node->op == OP_PERMUTE &&
                   graph->items[node->operands[0]].op == OP_CONVOLUTION_WEIGHT) {
            assemble(storage, users, id);
        }
    }
}
