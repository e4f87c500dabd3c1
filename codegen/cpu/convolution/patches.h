// Takes squares of a tensor to Winograd's 6 x 6 points in scratch memory, and points back to
// squares.
#pragma once

#include "codegen/cpu/convolution/convolver.h"
#include "codegen/cpu/convolution/transform.h"

enum {
    SQUARE = POINTS * POINTS,
    PIECE = 64, // The channels that are transformed at once, within the first-level cache.
    PATCH_ELEMENTS = 2 * SQUARE * PIECE, // At the start of scratch memory, for a piece on its way.
};

// A matrix for each point, whose columns are cut into panels. All numbers count elements.
typedef struct {
    int64_t start, point_stride, row_stride, panel, panel_stride;
} Planes;

// Where a square begins along an axis of that size, which it may reach past, and how it steps.
typedef struct {
    LLVMValueRef first;
    int64_t step, size;
} Edge;

// A square of a tensor's rows: a window, a tile or a filter. It lies in one plane of one volume.
typedef struct {
    ConvolutionPart part;
    int side;
    LLVMValueRef volume;
    Edge depth, down, across;
    LLVMValueRef group;
    Range channels; // Within the group...
    int64_t extent; // ...which has so many.
} Patch;

// In the first point's matrix.
LLVMValueRef planes_at(const Convolver *io, Planes planes, LLVMValueRef row, LLVMValueRef column);

// These take a row of the planes, from `column` on for the patch's channels.
void patch_transform(const Convolver *io, const Patch *patch, Planes to, LLVMValueRef row,
                     LLVMValueRef column);
// Runs the kernel's map over a tile, or over the gradients of filters. For those, the volume is the
// first filter of an out.
void patch_write(const Convolver *io, const Patch *patch, Planes from, LLVMValueRef row);
