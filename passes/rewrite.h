// Rebuilds a graph node by node. A pass looks at each node in turn, builds what it wants in front
// of it, and may replace or drop it; any other node is copied:
//
//     for (Rewrite r = rewrite_begin(program, graph); rewrite_next(&r);) {
//         if (r.node.op == OP_DETACH) {
//             rewrite_replace(&r, r.node.operands[0]);
//         }
//     }
#pragma once

#include "ir/build.h"

typedef struct {
    Builder builder; // Appends to the new graph, with the current node's origin and segment.
    Graph old;
    NodeId *moved; // From old ids to new ones.
    NodeId at;     // The current node's old id.
    Node node;     // The current node, its operands being new ids. The pass may change it.
    bool settled;  // Whether it has been kept, replaced or dropped.
    Ids operands;
} Rewrite;

Rewrite rewrite_begin(Program *program, Graph *graph);
// Moves to the next node. At the end it returns false, and the builder may go on appending.
bool rewrite_next(Rewrite *rewrite);
// Copies the current node now, so that more can be built after it.
NodeId rewrite_keep(Rewrite *rewrite);
// Makes the current node's users use `id`. With NONE, drops an effect.
void rewrite_replace(Rewrite *rewrite, NodeId id);

// Copies everything up to and including that node, or the last with this op.
void rewrite_through(Rewrite *rewrite, NodeId last);
void rewrite_through_last(Rewrite *rewrite, Op op);
// Copies all that is left.
void rewrite_finish(Rewrite *rewrite);

Builder append_to(Program *program, Region region);
// Declares a scalar that `init` sets to `first`.
VariableId declare_scalar(Program *program, const char *name, Role role, DType dtype, double first);
// Stores a scalar of any type into the report variable of that name, declaring it if need be.
void build_report(Builder *builder, const char *name, NodeId value, NodeId condition);
