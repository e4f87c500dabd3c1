// A convolution as the CPU's kernels see it: filters that slide over a source, along three axes.
// The gradient of x is such a one too, whose source is y and whose filters are reversed.
#pragma once

#include "codegen/convolution.h"

// A tap at a place reaches `place * step + tap * dilation + shift`. Where `spread` divides that, it
// meets element `reach / spread - lead` of the source, if there is one.
typedef struct {
    int64_t size, places, taps;
    int64_t step, spread, dilation, lead, shift;
} Axis;

typedef struct {
    ConvolutionPart made, source;
    Axis depth, height, width; // Those that the convolution lacks have size 1.
    int64_t count, groups;
    int64_t ins, outs;    // A group's channels in the source, and at a place.
    int64_t taps, places; // Along all axes, and the latter in all the batch.
    int64_t parts;        // Of the weight's gradient; see convolution_take_parts.
} Sliding;

Sliding sliding_of_node(const Graph *graph, const Node *node);
Sliding sliding_of_kernel(const Kernel *kernel);
// How far the last tap is from the first, plus one.
int64_t axis_span(const Axis *axis);
