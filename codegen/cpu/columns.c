// A loop down each column takes one cache line from each row of a tensor, which no prefetcher
// follows. So long columns advance together, with their totals in scratch memory. A step takes one
// row from each of a few distant parts: on Zen 3, two or more streams read 26 GB/s where one reads
// 18, or 15 with software prefetches.
#include "codegen/cpu/columns.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/cpu/cache.h"
#include "codegen/points.h"
#include "codegen/reduction.h"
#include "codegen/values.h"

enum {
    SHORT_COLUMN = 9,
    MOST_UNROLLED = 320, // Operations of short columns, at one point.
    MOST_BLOCK_COLUMNS = 1024,
    MOST_PARTS = 4,
    BUSY_OPERATIONS = 24, // Enough to hide the loading and storing of the totals.
};

typedef struct {
    int32_t count;
    int64_t longest;    // Of their extents.
    int64_t operations; // Of a turn.
    bool are_alike;     // Whether all have one extent, and vary with the column.
} Survey;

static Survey survey(const Kernel *kernel) {
    Survey found = {.are_alike = true};
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        if (value->depends & ON_SERIAL) {
            bool is_series = value->kind == VALUE_APPLY && op_info(value->op)->cost == COST_SERIES;
            found.operations += is_series ? COST_SERIES : COST_STEP;
        }
        if (value->kind == VALUE_SERIAL_REDUCE) {
            found.are_alike &=
                (value->depends & ON_COLUMN) && (!found.count || value->extent == found.longest);
            found.longest = max_of(found.longest, value->extent);
            found.count++;
        }
    }
    return found;
}

ColumnsKind columns_kind(const Kernel *kernel) {
    Survey found = survey(kernel);
    if (!found.count) {
        return COLUMNS_NONE;
    }
    if (found.longest <= SHORT_COLUMN && found.longest * found.operations <= MOST_UNROLLED) {
        return COLUMNS_SHORT;
    }
    return found.are_alike && found.longest > SHORT_COLUMN && kernel->columns >= LINE_SINGLES
               ? COLUMNS_STREAMED
               : COLUMNS_LOOPED;
}

// With each turn's number known, a window's place needs no division. A reduction's elements are
// kept for the later ones, as a maximum's are for finding its place.
void columns_unroll(Emitter *emitter) {
    typedef struct {
        ValueId id;
        LLVMValueRef turns[SHORT_COLUMN];
    } Element;
    ARRAY(Element) kept = {0};
    for (ValueId id = 0; id < emitter->kernel->values.count; id++) {
        const Value *value = &emitter->kernel->values.items[id];
        if (value->kind != VALUE_SERIAL_REDUCE || !(value->depends & ON_COLUMN)) {
            continue;
        }
        Element element = {.id = value->operands[0]};
        LLVMValueRef total = reduction_identity(emitter, value, emitter->point.lanes);
        for (int64_t turn = 0; turn < value->extent; turn++) {
            emitter_set_serial(emitter, emit_number(emitter, turn));
            for (int32_t i = 0; i < kept.count; i++) {
                emitter_define(emitter, kept.items[i].id, kept.items[i].turns[turn]);
            }
            total = reduction_gather(emitter, value, total);
            element.turns[turn] = emitter_known(emitter, element.id);
        }
        PUSH(emitter->arena, kept, element);
        emitter_set_serial(emitter, NULL);
        emitter_define(emitter, id, total);
    }
}

// ---- Streams ----

typedef struct {
    Emitter *emitter;
    Range block;
    int64_t width; // Of the widest block.
    LLVMValueRef scratch;
    Ids reductions; // Those of lesser depth first.
} Stream;

int64_t columns_block(const Kernel *kernel) {
    return even_share(kernel->columns, MOST_BLOCK_COLUMNS, LINE_SINGLES);
}

int64_t columns_scratch(const Kernel *kernel) {
    return survey(kernel).count * columns_block(kernel) * (int64_t)sizeof(double);
}

static const Value *reduction_at(const Stream *stream, int32_t position) {
    return &stream->emitter->kernel->values.items[stream->reductions.items[position]];
}

static int32_t depth_at(const Stream *stream, int32_t position) {
    return stream->emitter->notes[stream->reductions.items[position]].depth;
}

static Span total_span(const Stream *stream, int32_t position) {
    Emitter *emitter = stream->emitter;
    DType dtype = reduction_at(stream, position)->dtype;
    LLVMValueRef offset = emit_multiply_add(
        emitter, range_position(emitter, stream->block, emitter->point.at[LOOP_COLUMN]),
        dtype_size(dtype),
        emit_number(emitter, position * stream->width * (int64_t)sizeof(double)));
    LLVMValueRef address = emit_past(emitter->unit, stream->scratch, offset);
    return (Span){address, dtype, emitter->point.lanes, .alignment = dtype_size(dtype)};
}

static Walk walk_block(const Stream *stream) {
    return walk_over(stream->block, stream->emitter->kernel->columns, LINE_SINGLES);
}

// Also makes the first `known` totals known there.
static void move_to(const Stream *stream, const Walk *across, int32_t known) {
    Emitter *emitter = stream->emitter;
    emitter_set_column(emitter, across->at, across->count, LINE_SINGLES);
    for (int32_t i = 0; i < known; i++) {
        emitter_define(emitter, stream->reductions.items[i],
                       span_load(emitter, total_span(stream, i)));
    }
}

// The turns `first`, `first + gap` and so on.
typedef struct {
    LLVMValueRef first;
    int64_t gap, count;
} Turns;

// Of the reductions from `first` up to `end`.
static void gather_turns(const Stream *stream, int32_t first, int32_t end, Turns turns) {
    Emitter *emitter = stream->emitter;
    LLVMValueRef *totals = NEW(emitter->arena, LLVMValueRef, end);
    for (Walk across = walk_block(stream); turns.count && walk_next(emitter, &across);) {
        move_to(stream, &across, first);
        for (int32_t i = first; i < end; i++) {
            totals[i] = span_load(emitter, total_span(stream, i));
        }
        for (int64_t turn = 0; turn < turns.count; turn++) {
            emitter_set_serial(emitter, emit_offset(emitter, turns.first, turn * turns.gap));
            for (int32_t i = first; i < end; i++) {
                totals[i] = reduction_gather(emitter, reduction_at(stream, i), totals[i]);
            }
        }
        for (int32_t i = first; i < end; i++) {
            span_store(emitter, total_span(stream, i), totals[i]);
        }
    }
}

static void sweep_down(const Stream *stream, int32_t first, int32_t end) {
    Emitter *emitter = stream->emitter;
    Survey found = survey(emitter->kernel);
    int64_t parts = max_of(1, min_of(MOST_PARTS, BUSY_OPERATIONS / max_of(found.operations, 1)));
    int64_t gap = found.longest / parts;
    CountedLoop down = range_each(emitter, range_of(emitter, gap), NOTHING_CARRIED);
    gather_turns(stream, first, end, (Turns){down.counter, gap, parts});
    loop_end(emitter, &down);
    gather_turns(stream, first, end,
                 (Turns){emit_number(emitter, parts * gap), 1, found.longest % parts});
}

static Ids list_reductions(const Emitter *emitter) {
    Ids ids = {0};
    int32_t count = survey(emitter->kernel).count;
    for (int32_t depth = 1; ids.count < count; depth++) {
        for (ValueId id = 0; id < emitter->kernel->values.count; id++) {
            if (emitter->kernel->values.items[id].kind == VALUE_SERIAL_REDUCE &&
                emitter->notes[id].depth == depth) {
                PUSH(emitter->arena, ids, id);
            }
        }
    }
    return ids;
}

void columns_stream(Emitter *emitter, Range block, LLVMValueRef scratch) {
    Stream stream = {emitter, block, columns_block(emitter->kernel), scratch,
                     list_reductions(emitter)};
    int32_t count = stream.reductions.count;
    for (Walk across = walk_block(&stream); walk_next(emitter, &across);) {
        move_to(&stream, &across, 0);
        for (int32_t i = 0; i < count; i++) {
            span_store(emitter, total_span(&stream, i),
                       reduction_identity(emitter, reduction_at(&stream, i), 1));
        }
    }
    for (int32_t first = 0, end = 0; first < count; first = end) {
        while (end < count && depth_at(&stream, end) == depth_at(&stream, first)) {
            end++;
        }
        sweep_down(&stream, first, end);
    }
    for (Walk across = walk_block(&stream); walk_next(emitter, &across);) {
        move_to(&stream, &across, count);
        emit_point(emitter);
    }
}
