// Where the rows of a micro-batch lie in a tensor, and where an op moves them. They are followed as
// a stride through the elements rather than as an axis, since a reshape keeps the one and not the
// other.
#pragma once

#include "ir/program.h"

typedef struct {
    int64_t stride; // Element i belongs to row i / stride % batch. 0 where it has no rows left.
    bool shuffled;  // An axis still runs through rows, but that rule no longer tells which.
} RowStride;

// The axis along which the row changes. Rows are `run` apart on it, as in [batch * time].
typedef struct {
    int axis;
    int64_t run;
    bool is_aligned; // That axis alone tells the row, and runs through all a whole number of times.
} RowAxis;

RowAxis find_row_axis(Type type, int64_t stride, int64_t batch);
// What a node has of the rows of its operand at that position, which is of type `from`.
RowStride carry_rows(const Node *node, int position, Type from, RowStride rows, int64_t batch);
