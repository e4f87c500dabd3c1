// The kernel of a convolution whose Taker `fuses`. Each operand is a value with loops of its own:
//
//     tensor               its rows                                  its columns
//     x, y                 pixels                                    channels
//     weight               taps of each channel that a filter reads  channels of the result
//     weight's gradient    filters                                   taps
#pragma once

#include "passes/plan/kernel/scalarise.h"

// The columns of the node's result.
int64_t convolve_columns(const Node *node);
// An operand alone, which leaves the scalariser's loops as they were.
ValueId convolve_operand(Scalariser *scalariser, const Node *node, int position);
// Fills in the kernel's `whole`, and gives the result at the point.
ValueId convolve_points(Scalariser *scalariser, const Node *node);
