// How the direct convolution walks its places, and packs what they meet. A *line* is a segment of
// the last axis, for a block of channels. The source's lines are packed with their padding into a
// ring in the second-level cache, so it is read once and in order.
#pragma once

#include "codegen/cpu/convolution/convolver.h"

enum {
    LANES = LINE_SINGLES, // Of a vector, which is two registers under AVX2.
    MOST_SHARED_INS = 4,
};

typedef struct {
    const Convolver *io;
    const Sliding *shape;
    Emitter *emitter;
    bool shares; // Whether all filters read the same channels, which a line then holds as scalars.
    int64_t channels, block, blocks;
    int64_t tile, segment, segments, lines;
    // A packed line has `width` pixels, and the ring so many lines for each tap of the first axis.
    int64_t width, pixel_stride, ring;
    // In scratch memory, after the ring. The filters are [vectors, taps, ins, LANES], and the
    // places a line of y or a tile's sums.
    int64_t filters, places, scratch_elements;

    // Where the loops around the code being emitted are.
    LLVMValueRef n, depth, height;
    Range span, columns; // The line's places and channels.
} Slider;

// A loop over the taps of an axis that meet an element.
typedef struct {
    CountedLoop loop;
    Branch meets;
    LLVMValueRef tap, element; // The latter counts the lead too.
} Taps;

// Goes to one of the lines, in a loop over `range`, and brings the ring up to date.
void enter_line(Slider *self, Range range, LLVMValueRef counter, LLVMValueRef line);
// The number of the line's first place, if its whole row is counted.
LLVMValueRef first_place(const Slider *self);
// Over the block's channels.
Walk walk_vectors(const Slider *self);
LLVMValueRef column_in_block(const Slider *self, const Walk *vector);

// Along the last axis it leaves no tap out for the padding, which a packed line holds.
Taps taps_begin(const Slider *self, const Axis *axis, LLVMValueRef place, Carried carried);
void taps_end(const Slider *self, Taps *taps);
// The packed line at those taps.
LLVMValueRef ring_line(const Slider *self, LLVMValueRef depth_tap, LLVMValueRef element);
// Asks for what the next line will pack under this place, so that memory is busy while tiles
// multiply.
void prefetch_source(const Slider *self, const Walk *vector, LLVMValueRef place);

// Packs the line of y, for the weight's gradient.
void pack_places(const Slider *self);
LLVMValueRef place_at(const Slider *self, LLVMValueRef place);
