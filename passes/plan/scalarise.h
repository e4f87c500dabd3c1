// Turns tensor nodes into the scalar values of a kernel. A node that is not stored is computed in
// place, at whatever position its user asks for; a stored one is loaded, unless this kernel makes
// it.
#pragma once

#include "passes/plan/planning.h"

// What a call must give for a slot.
typedef struct {
    Home home; // NONE for a number.
    int64_t number;
    int64_t elements; // In the buffer.
    int64_t reads;    // How many elements all the loads take, which may be more.
} Binding;

typedef struct {
    const Fusion *fusion;
    Arena *arena;
    Kernel *kernel;
    int64_t extents[3]; // Of each Loop.
    bool reads_gates; // Whether a `recall` reads an element of its gate, to show what it waits for.
    ARRAY(Binding) bindings;
    Table slots;   // By Home.
    Table values;  // By their contents.
    Table known;   // By node, position and guard.
    Table members; // By node: the value at this point, or in this row.
} Scalariser;

// Starts a kernel of `rows` x `columns` points.
Scalariser scalariser_begin(Arena *arena, const Fusion *fusion, KernelKind kind, int64_t rows,
                            int64_t columns);
// row * columns + column
IndexId scalariser_point(Scalariser *scalariser);
// The point, or the row for a tensor that has one element in each row.
IndexId scalariser_place(Scalariser *scalariser, Type type);
int32_t scalariser_slot(Scalariser *scalariser, Home home, Type type);

// The element at `position` of any node.
ValueId scalarise(Scalariser *scalariser, NodeId id, IndexId position);
// Makes the kernel compute a stored node: at each point, or in each row if it is that much smaller.
// Later uses of the node must be at that very place. A scatter or an attention gives NONE.
ValueId scalarise_member(Scalariser *scalariser, NodeId id);

// The points that computing a stored node runs over, and the kind and columns that it demands;
// 0 columns leave the choice open.
Group member_domain(const Fusion *fusion, NodeId id);
