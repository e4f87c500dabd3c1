// A stored concat of equal parts, such as the gradients of a cell's gates, is *spread*: its kernel
// runs over the points of one part, and writes an element of each. So it tries no part in vain, and
// can be one kernel with what the parts are computed from. Its columns must divide a line.
#pragma once

#include "passes/plan/kernel/scalarise.h"

// How many elements of a part lie together in the node, or 0 unless it is spread.
int64_t spread_line(const Storage *storage, NodeId id);
// The element of a part at the point, and where in the node it goes.
Write spread_part(Scalariser *scalariser, NodeId id, int part);
