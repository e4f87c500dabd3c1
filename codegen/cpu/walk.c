// Builds ranges and their loops. Bounds stay constants wherever they can, so that a loop that runs
// once is no loop.
#include "codegen/cpu/walk.h"

#include "codegen/flow.h"
#include "codegen/instructions.h"

LLVMValueRef emit_smaller(Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    return choose(emitter->unit, emit_below(emitter, a, b), a, b);
}

Range range_of(const Emitter *emitter, int64_t extent) {
    return (Range){emit_number(emitter, 0), emit_number(emitter, extent)};
}

LLVMValueRef range_position(Emitter *emitter, Range range, LLVMValueRef at) {
    return LLVMBuildNUWSub(emitter->unit->builder, at, range.begin, "");
}

Range range_clip(Emitter *emitter, Range range, LLVMValueRef first, int64_t size) {
    LLVMValueRef begin =
        binary(emitter->unit, LLVMSub, range.begin, emit_smaller(emitter, range.begin, first));
    LLVMValueRef end = binary(emitter->unit, LLVMSub, range.end, first);
    return (Range){begin, emit_smaller(emitter, end, emit_number(emitter, size))};
}

Range range_scale(Emitter *emitter, Range parts, int64_t size, int64_t extent) {
    Range axis = range_of(emitter, extent);
    if (size >= extent) {
        return axis;
    }
    LLVMValueRef begin = emit_multiply_add(emitter, parts.begin, size, NULL);
    LLVMValueRef end = emit_multiply_add(emitter, parts.end, size, NULL);
    return (Range){begin, emit_smaller(emitter, end, axis.end)};
}

Range range_part(Emitter *emitter, LLVMValueRef part, int64_t size, int64_t extent) {
    return range_scale(emitter, (Range){part, emit_offset(emitter, part, 1)}, size, extent);
}

CountedLoop range_each(Emitter *emitter, Range range, Carried carried) {
    return loop_begin(emitter, range.begin, range.end, 1, carried);
}

CountedLoop range_each_step(Emitter *emitter, Range range, int64_t step) {
    return loop_begin(emitter, range.begin, range.end, step, NOTHING_CARRIED);
}

CountedLoop range_each_part(Emitter *emitter, Range range, int64_t extent, int64_t size,
                            Range *part) {
    return range_each_part_carrying(emitter, range, extent, size, part, NOTHING_CARRIED);
}

CountedLoop range_each_part_carrying(Emitter *emitter, Range range, int64_t extent, int64_t size,
                                     Range *part, Carried carried) {
    if (size >= extent) {
        *part = range;
        return range_each(emitter, range_of(emitter, 1), NOTHING_CARRIED);
    }
    CountedLoop loop = loop_begin(emitter, range.begin, range.end, size, carried);
    LLVMValueRef end = emit_offset(emitter, loop.counter, size);
    *part = (Range){loop.counter, emit_smaller(emitter, end, range.end)};
    return loop;
}

Walk walk_over(Range range, int64_t extent, int64_t step) {
    return (Walk){.range = range, .extent = extent, .step = step};
}

bool walk_next(Emitter *emitter, Walk *walk) {
    int rest = (int)(walk->extent % walk->step);
    LLVMValueRef edge = emit_number(emitter, walk->extent - rest);
    if (!walk->count && walk->extent >= walk->step) {
        LLVMValueRef end = rest ? emit_smaller(emitter, walk->range.end, edge) : walk->range.end;
        walk->loop = loop_begin(emitter, walk->range.begin, end, walk->step, walk->carried);
        walk->at = walk->loop.counter;
        walk->count = (int)walk->step;
        return true;
    }
    if (walk->count == walk->step) {
        loop_end(emitter, &walk->loop);
    } else if (walk->count) {
        branch_end(emitter, &walk->branch);
        return false;
    }
    if (rest) {
        LLVMValueRef at_edge = emit_equals(emitter, walk->range.end, walk->extent);
        walk->branch = branch_begin(emitter, at_edge, walk->carried);
        walk->at = edge;
        walk->count = rest;
    }
    return rest != 0;
}
