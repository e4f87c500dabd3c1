// How the direct convolution walks its places, and packs what they meet. A *line* is a segment of
// the last axis, for a block of channels. The source's lines are packed with their padding into a
// ring in the second-level cache, so it is read once and in order.
#pragma once

#include "codegen/cpu/convolution/convolver.h"

enum {
    LANES = LINE_SINGLES, // That are packed or written at once: two registers under AVX2.
    MOST_SHARED_INS = 4,
};

typedef struct {
    const Convolver *io;
    const Sliding *shape;
    Emitter *emitter;
    // Whether all the filters of a vector read the same channels, which are then broadcast.
    bool shares;
    int64_t channels, block, blocks;
    int64_t tile, leg; // The places, and the taps of the last axis, that registers hold.
    int lanes;         // Of each of those: a register's, or LANES.
    int64_t segment, segments, lines;
    // A packed line has `width` pixels, and the ring so many lines for each tap of the first axis.
    int64_t width, pixel_stride, ring;
    // In scratch memory, after the ring. The filters are [vectors, taps, ins, LANES], and the
    // places a tile of the result or of y.
    int64_t filters, places, scratch_elements;

    // Where the loops around the code being emitted are.
    LLVMValueRef n, depth, height;
    Range span, columns; // The line's places and channels.
} Slider;

// A loop over those taps of one of the first two axes that meet an element.
typedef struct {
    CountedLoop loop;
    Branch meets;
    LLVMValueRef tap, element; // The latter counts the lead too.
} Taps;

// Goes to one of the lines, in a loop over `range`, and brings the ring up to date.
void enter_line(Slider *self, Range range, LLVMValueRef counter, LLVMValueRef line);

Taps taps_begin(const Slider *self, const Axis *axis, LLVMValueRef place, Carried carried);
void taps_end(const Slider *self, Taps *taps);
// The packed line at those taps.
LLVMValueRef ring_line(const Slider *self, LLVMValueRef depth_tap, LLVMValueRef element);
// Of a packed line, counted from the first place of the line.
LLVMValueRef first_element(const Slider *self, LLVMValueRef place);

// A tile is given by its first place, and a column counts within the block.

// The tile's first place in scratch memory. The next is odd_lines(block) further.
LLVMValueRef tile_at(const Slider *self, LLVMValueRef column);
// Packs y, for the weight's gradient. It has zeros past the end of the line.
void pack_tile(const Slider *self, LLVMValueRef tile);
// Runs the kernel's map over its sums.
void write_tile(const Slider *self, LLVMValueRef tile);
// Asks for one register's share of a later tile, so that memory is busy while this one multiplies.
// Where they can, the shares follow each other in memory, which is then much faster.
void prefetch_share(const Slider *self, LLVMValueRef tile, LLVMValueRef column);
