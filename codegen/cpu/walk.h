// Loops over ranges of an axis whose extent is known, and need not be a multiple of their step.
#pragma once

#include "codegen/flow.h"

// Scalars of the index type. The end is not part of it.
typedef struct {
    LLVMValueRef begin, end;
} Range;

LLVMValueRef emit_smaller(Emitter *emitter, LLVMValueRef a, LLVMValueRef b);
Range range_of(const Emitter *emitter, int64_t extent);
// How far `at` is past the range's beginning.
LLVMValueRef range_position(Emitter *emitter, Range range, LLVMValueRef at);
// The part of a range that lies in first..first + size, counted from `first`. There must be one.
Range range_clip(Emitter *emitter, Range range, LLVMValueRef first, int64_t size);
// What a range of parts covers, when an axis is cut into parts of `size`.
Range range_scale(Emitter *emitter, Range parts, int64_t size, int64_t extent);
// Likewise of one part.
Range range_part(Emitter *emitter, LLVMValueRef part, int64_t size, int64_t extent);

// These begin loops, for loop_end to end.
CountedLoop range_each(Emitter *emitter, Range range, Carried carried);
CountedLoop range_each_step(Emitter *emitter, Range range, int64_t step);
// Sets `part` to each part of `size` in turn. The last may be shorter.
CountedLoop range_each_part(Emitter *emitter, Range range, int64_t extent, int64_t size,
                            Range *part);
CountedLoop range_each_part_carrying(Emitter *emitter, Range range, int64_t extent, int64_t size,
                                     Range *part, Carried carried);

// Has its body emitted twice if need be: once in a loop over whole steps, and once for the short
// step that ends the axis. So a body knows its size when it is emitted.
//
//     Walk walk = walk_over(range, extent, step);
//     while (walk_next(emitter, &walk)) {
//         ... emit code for walk.count elements from walk.at on
//     }
typedef struct {
    LLVMValueRef at;
    int count;
    Carried carried; // May be set before the first step.

    Range range;
    int64_t extent, step;
    CountedLoop loop;
    Branch branch;
} Walk;

// The range is not empty. It begins at a multiple of the step, and ends at one or with the axis.
Walk walk_over(Range range, int64_t extent, int64_t step);
bool walk_next(Emitter *emitter, Walk *walk);
