// The stored nodes that a kernel is there to compute, and that give it its kind.
#pragma once

#include "passes/plan/kernel/scalarise.h"

typedef struct {
    KernelKind kind;
    int64_t points, columns; // 0 columns leave the choice open.
    bool has_map;            // Whether a whole op takes one in, as a product does.
} Domain;

// What computing a stored node or a store runs over.
Domain member_domain(const Storage *storage, NodeId id);
// Makes the kernel compute a stored node: at each point, or in each row if it is that much smaller.
// Later uses of the node must be at that very place. A scatter or a whole op writes its result
// itself, and gives NONE.
ValueId scalarise_member(Scalariser *scalariser, NodeId id);
