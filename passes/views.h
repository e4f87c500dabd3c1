// Layout ops as index arithmetic. An element is known by its position in row-major order, so a
// reshape changes nothing.
#pragma once

#include "ir/graph.h"
#include "passes/index.h"

// A position, taken apart around one axis.
typedef struct {
    IndexId outer, along, inner;
    int64_t inner_size;
} Around;

Around take_apart(Indices *indices, IndexId position, Type shape, int axis);
// The position in a tensor that has `size` elements along the axis.
IndexId put_together(Indices *indices, Around around, int64_t size);

// The position in a view's operand, of shape `from`, that the view has at `position`.
IndexId view_position(Indices *indices, const Node *view, Type from, IndexId position);

// A node as strides of the first one that it comes from which is no view.
typedef struct {
    NodeId base;
    int64_t start, strides[MAX_RANK]; // The stride is 0 along an axis of size 1.
} StridedView;

// Sets the base even where it returns false, because strides cannot say how.
bool find_strided_view(Arena *arena, const Graph *graph, NodeId id, StridedView *view);

// Whether neighbours along an axis of a node are, at least at its start, neighbours in the tensor
// that it is a view of: the first that is no view, or that `stored` marks. `stored` may be NULL.
bool runs_along(Arena *arena, const Graph *graph, const bool *stored, NodeId id, int axis);
