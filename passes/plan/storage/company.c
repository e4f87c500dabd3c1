// Finds out whether the kernels that need a value read one of its sources anyway, so that computing
// the value again costs them no traffic. The mask of a ReLU after a norm is such a value, since the
// norm's gradient reads the norm's input too.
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
static Reach find_reach(const Storage *storage, NodeId from, NodeId avoided, int least_size) {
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
