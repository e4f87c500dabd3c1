// Which values of a list are kept in memory, and where.
#pragma once

#include "passes/plan/rewrite/stages.h"

// Where a value is kept: a variable, or after the variables a node of the graph.
typedef int32_t Home;

// Where a stored node is written: in its own home, or in a variable or a concat that it is part of.
typedef struct {
    Home home;
    int64_t start;          // Of a scalar, whose kernel need not know it.
    const Strided *strided; // Of the result of a whole op; NULL where that is dense.
    bool accumulates;       // Whether it is added to the variable.
} Place;

// The arrays are by node.
typedef struct {
    const Program *program;
    const TargetDescription *target;
    Graph graph;
    bool *stored;   // Whether it is computed once, rather than inside each user.
    bool *absorbed; // Whether its terms or its parts do its work, so that it needs no kernel.
    Place *places;
    Ids *parts; // Of a node that is both stored and absorbed.
    Ids *users;
} Storage;

Storage choose_storage(const Draft *draft);

// Of a load or a stored node; NONE for any other.
static inline Home home_of(const Storage *storage, NodeId id) {
    if (storage->graph.items[id].op == OP_LOAD) {
        return storage->graph.items[id].variable;
    }
    return storage->stored[id] ? storage->program->variables.count + id : NONE;
}

// Negative for a variable.
static inline NodeId node_at_home(const Storage *storage, Home home) {
    return home - storage->program->variables.count;
}

// strides.c: the node that holds an operand of a whole op, and how the operand lies in it. Gives
// NONE for one that is computed at each point instead.
NodeId find_operand(const Storage *storage, const Node *user, int position, Strided *tensor);
// company.c: whether the kernels that would compute `value` read `source` for other reasons too.
bool is_read_anyway(const Storage *storage, NodeId source, NodeId value);
// And whether all that `source` goes into, but for `value`, is a function of its elements alone.
bool is_only_mapped(const Storage *storage, NodeId source, NodeId value);
// direct.c: lets the terms of a store write its variable themselves, if they can. `uses` counts
// those of each node, and `reads` those of each variable.
bool absorb_store(Storage *storage, NodeId id, const int32_t *uses, const int32_t *reads);
// parts.c: lets the parts of each concat write it themselves, if they can.
void absorb_concats(Storage *storage, const int32_t *uses);
