// Turns tensor nodes into the scalar values of a kernel. A node that is not stored is computed in
// place, at whatever position its user asks for; a stored one is loaded, unless this kernel makes
// it.
#pragma once

#include "passes/plan/kernel/kernel.h"
#include "passes/plan/storage/storage.h"

// An element of a node. Where the guard is false its value is not wanted, and the position is void.
typedef struct {
    NodeId id;
    IndexId position;
    ValueId guard;
} Element;

// What a call must give for a slot.
typedef struct {
    Home home;        // NONE for a number.
    int64_t number;   // With a buffer, the bytes into it.
    int64_t elements; // In the buffer.
    int64_t reads;    // How many elements all the loads take, which may be more.
    int64_t writes;   // How many the writes move.
} Binding;

typedef struct {
    const Storage *storage;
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
Scalariser scalariser_begin(Arena *arena, const Storage *storage, KernelKind kind, int64_t rows,
                            int64_t columns);
IndexId scalariser_loop(Scalariser *scalariser, Loop loop);
// row * columns + column
IndexId scalariser_point(Scalariser *scalariser);
// The point, or the row for a tensor that has one element in each row.
IndexId scalariser_place(Scalariser *scalariser, Type type);
int32_t scalariser_slot(Scalariser *scalariser, Home home, Type type);
// A new slot, for which the call gives this number.
int32_t scalariser_number(Scalariser *scalariser, int64_t number);
// The slot, of which the kernel writes so many elements.
int32_t scalariser_write(Scalariser *scalariser, Home home, Type type, int64_t elements);
// Gives an equal value that the kernel has already, if there is one.
ValueId scalariser_add(Scalariser *scalariser, Value value);

// The element at `position` of any node.
ValueId scalarise(Scalariser *scalariser, NodeId id, IndexId position);
// The same, but the node itself is computed here even if it is stored.
ValueId scalarise_anew(Scalariser *scalariser, Element element);
// An element of a gather's or a scatter's index, or 0 where that is not in 0..size. Its position
// is along the indexed axis, and `outer` is that in the axes before.
ValueId scalarise_index(Scalariser *scalariser, Element element, IndexId outer, int64_t size);
