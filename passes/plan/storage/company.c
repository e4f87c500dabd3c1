// Looks at what else is done with a value's source. The mask of a ReLU after a norm is not worth
// storing, since the norm's gradient reads the norm's input anyway. The slope of a GELU after a
// product is, since nothing needs the product's result then.
#include "passes/plan/storage/storage.h"

#include "base/integer.h"

enum {
    MOST_VISITS = 96 // Of one search. It keeps the time linear.
};

// The nodes that would compute a value for themselves, as far as storage has been chosen.
typedef struct {
    NodeId nodes[MOST_VISITS];
    int count;
    bool is_complete;
} Reach;

static bool has_reached(const Reach *reach, NodeId id) {
    for (int i = 0; i < reach->count; i++) {
        if (reach->nodes[i] == id) {
            return true;
        }
    }
    return false;
}

// It passes neither `avoided` nor a node of smaller elements than `least_size`, which may yet be
// stored.
static Reach find_reach(const Storage *storage, NodeId from, NodeId avoided, int64_t least_size) {
    Reach reach = {.nodes = {from}, .count = 1};
    for (int at = 0; at < reach.count; at++) {
        NodeId id = reach.nodes[at];
        if (at &&
            (storage->stored[id] || dtype_size(storage->graph.items[id].type.dtype) < least_size)) {
            continue;
        }
        Ids users = storage->users[id];
        for (int i = 0; i < users.count; i++) {
            if (reach.count == MOST_VISITS || i == MOST_VISITS) {
                return reach;
            }
            if (users.items[i] != avoided && !has_reached(&reach, users.items[i])) {
                reach.nodes[reach.count++] = users.items[i];
            }
        }
    }
    reach.is_complete = true;
    return reach;
}

// Most of them must, and so must the last, or else the source would have to live longer.
bool is_read_anyway(const Storage *storage, NodeId source, NodeId value) {
    Reach needs = find_reach(storage, value, NONE, 0);
    if (!needs.is_complete) {
        return false;
    }
    Reach reads =
        find_reach(storage, source, value, dtype_size(storage->graph.items[source].type.dtype));
    int majority = 0;
    NodeId last = NONE;
    for (int i = 1; i < needs.count; i++) {
        if (storage->stored[needs.nodes[i]]) {
            majority += has_reached(&reads, needs.nodes[i]) ? 1 : -1;
            last = (NodeId)max_of(last, needs.nodes[i]);
        }
    }
    return majority > 0 && has_reached(&reads, last);
}

static bool maps_reach(const Graph *graph, const Reach *reach, const Node *node) {
    bool maps = op_is_elementwise(node->op) || node->op == OP_RESHAPE;
    for (int i = 0; maps && i < node->operand_count; i++) {
        const Node *operand = &graph->items[node->operands[i]];
        maps = operand->op == OP_EXPAND || operand->op == OP_CONSTANT || !operand->type.rank ||
               has_reached(reach, node->operands[i]);
    }
    return maps;
}

bool is_only_mapped(const Storage *storage, NodeId source, NodeId value) {
    Reach reach = find_reach(storage, source, value, 0);
    bool is_mapped = reach.is_complete;
    for (int i = 1; is_mapped && i < reach.count; i++) {
        is_mapped = maps_reach(&storage->graph, &reach, &storage->graph.items[reach.nodes[i]]);
    }
    return is_mapped;
}
