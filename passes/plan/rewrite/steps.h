// What the stages know of a recurrence. It comes unrolled, so its steps are only nodes that are
// many and alike. Such nodes become one, on a *stack*: a concat in which equal parts lie one after
// another. A stack costs no copy, since storage/parts.c has each part written in its place.
#pragma once

#include "passes/plan/rewrite/stages.h"

enum {
    FEWEST_STEPS = CONCAT_WIDTH
};

// Whether it is a concat of parts of one shape, which are no scalars.
bool has_equal_parts(const Graph *graph, const Node *node);
// It has at least FEWEST_STEPS such parts.
bool is_stack(const Graph *graph, const Node *node);
// Whether a stack of such values would be worth its memory. Larger ones make efficient kernels as
// they are, and may be pieces on purpose.
bool is_worth_stacking(const Graph *graph, NodeId id);
// For each node, the latest gate of a `recall` that it depends on, or NONE. Nodes that differ in it
// are kept apart, or what is recomputed to save memory would be live all at once.
const NodeId *find_recalls(Arena *arena, const Graph *graph);
