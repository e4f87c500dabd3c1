// A thread has a vector of channels, and takes a strip of adjacent places along the last axis.
// Their windows overlap, so it loads each element once for all of them. A "row" of taps is those
// along that axis, which are written out. The other axes are the outer ones.
//
// For the weight's gradient a thread keeps the sums of one row or of all, and goes over many
// strips. A warp adds its threads' sums in a fixed order, and writes one part.
#include "codegen/gpu/depthwise.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/gpu/kernel.h"
#include "codegen/gpu/mma.h"
#include "codegen/instructions.h"
#include "codegen/values.h"

enum {
    WIDEST_ACCESS = 16,
    LONGEST_STRIP = 4,
    MOST_ROW_BYTES = 640, // That a thread loads for a row of taps. ptxas holds them all at once.
    MOST_SUMS = 72,       // Of a thread: those of 3 x 3 taps and 8 channels.
    RUN_BYTES = 64,       // Of a place, that neighbouring threads of the weight's gradient read.
    FEWEST_STRIPS = 4,    // That each of those threads should have.
    WANTED_WARPS = MULTIPROCESSORS * 16 // To keep an H100's memory busy.
};

// How the work is dealt out.
typedef struct {
    int lanes;
    int64_t vectors; // Of channels.
    int strip;
    int64_t strips;     // Along the last axis.
    int64_t all_strips; // Of the tensor.
    int64_t rows;
    // Of the weight's gradient.
    int64_t own_rows;
    int run;            // The vectors of a warp.
    int64_t part_warps; // That make one part.
} Split;

typedef struct {
    Emitter *emitter;
    WholeConvolution whole;
    Split split;
    LLVMValueRef channel; // The thread's first.
} Depthwise;

// ---- Sizes ----

static int64_t row_taps(const Convolution *c) {
    return c->weight.sizes[1 + c->rank];
}

// The tensor whose places are cut into strips.
static Type stripped_type(const Convolution *c, ConvolutionPart made) {
    return made == CONVOLVED_X ? c->x : c->y;
}

int depthwise_lanes(const Convolution *c, DType dtype) {
    return (int)common_divisor(c->weight.sizes[0], WIDEST_ACCESS / dtype_size(dtype));
}

static void cut_strips(Split *split, Type type, int strip) {
    split->strip = strip;
    split->strips = ceil_divide(type.sizes[type.rank - 2], strip);
    split->all_strips = type_span(type, 0, type.rank - 2) * split->strips;
}

// The most places that a strip meets at a row of taps.
static int64_t count_met(const Convolution *c, ConvolutionPart made, int64_t strip) {
    int last = c->rank - 1;
    int64_t advance = made == CONVOLVED_X ? 1 : c->stride[last];
    return min_of(strip * row_taps(c), (strip - 1) * advance + convolution_span(c, last));
}

static int64_t count_row_loads(const Convolution *c, ConvolutionPart made) {
    return count_met(c, made, LONGEST_STRIP) +
           (made == CONVOLVED_WEIGHT ? LONGEST_STRIP : row_taps(c));
}

static bool fits_registers(const Convolution *c, ConvolutionPart made, DType dtype, int lanes) {
    return count_row_loads(c, made) * lanes * dtype_size(dtype) <= MOST_ROW_BYTES &&
           (made != CONVOLVED_WEIGHT || row_taps(c) * lanes <= MOST_SUMS);
}

static Split split_work(const Convolution *c, ConvolutionPart made, DType dtype) {
    Split split = {.lanes = depthwise_lanes(c, dtype),
                   .rows = type_span(c->weight, 2, 1 + c->rank)};
    while (split.lanes > 1 && !fits_registers(c, made, dtype, split.lanes)) {
        split.lanes /= 2;
    }
    split.vectors = c->weight.sizes[0] / split.lanes;
    // Each strip of x must begin at the same phase of the stride.
    int64_t multiple = made == CONVOLVED_X ? c->stride[c->rank - 1] : 1;
    for (int strip = LONGEST_STRIP; strip >= 1; strip /= 2) {
        cut_strips(&split, stripped_type(c, made), (int)round_up(strip, multiple));
        if (made == CONVOLVED_WEIGHT ||
            split.all_strips * split.vectors >= (int64_t)WANTED_WARPS * WARP_THREADS) {
            break;
        }
    }
    split.own_rows = split.rows * row_taps(c) * split.lanes <= MOST_SUMS ? split.rows : 1;
    split.run = 1;
    while (split.run < split.vectors && dtype_size(dtype) * split.run * split.lanes < RUN_BYTES) {
        split.run *= 2;
    }
    split.part_warps = ceil_divide(split.vectors, split.run) * (split.rows / split.own_rows);
    return split;
}

static DType operand_type(const WholeConvolution *whole) {
    return whole->tensors[whole->made == CONVOLVED_X ? CONVOLVED_Y : CONVOLVED_X]
        .strided.type.dtype;
}

double depthwise_takings(const Convolution *c, ConvolutionPart made, DType dtype) {
    Split split = split_work(c, made, dtype);
    return (double)split.all_strips * (double)(split.rows * count_met(c, made, split.strip)) /
           (double)type_span(c->x, 0, 1 + c->rank);
}

int64_t depthwise_parts(const Convolution *c, DType dtype) {
    Split split = split_work(c, CONVOLVED_WEIGHT, dtype);
    int64_t most = split.all_strips / (FEWEST_STRIPS * WARP_THREADS / split.run);
    return max_of(min_of(WANTED_WARPS / split.part_warps, most), 1);
}

int64_t depthwise_blocks(const WholeConvolution *whole) {
    Split split = split_work(&whole->shape, whole->made, operand_type(whole));
    return ceil_divide(whole->made == CONVOLVED_WEIGHT
                           ? whole->parts * split.part_warps * WARP_THREADS
                           : split.all_strips * split.vectors,
                       DEPTHWISE_THREADS);
}

// ---- Lines: the places of a tensor along the last axis ----

// Where a strip begins: its example, and its place along each axis.
typedef struct {
    LLVMValueRef example, along[MAX_SPATIAL];
} StripStart;

typedef struct {
    int64_t distance;
    LLVMValueRef vector;
} Loaded;

// The thread's vectors of a line, as f32, by their distance from the place `first`.
typedef struct {
    ConvolutionPart part;
    LLVMValueRef first, index; // The place, and the index of its element or its row.
    int64_t last_first;        // The largest that `first` can be.
    ARRAY(Loaded) loaded;
} Line;

static const Strided *strided_of(const Depthwise *depthwise, ConvolutionPart part) {
    return &depthwise->whole.tensors[part].strided;
}

static bool is_computed(const Depthwise *depthwise, ConvolutionPart part) {
    return depthwise->whole.tensors[part].slot == NONE;
}

// In elements, or in the rows of a map.
static int64_t stride_of(const Depthwise *depthwise, ConvolutionPart part, int axis) {
    return strided_of(depthwise, part)->strides[axis] /
           (is_computed(depthwise, part) ? depthwise->whole.shape.weight.sizes[0] : 1);
}

// What a map has for each channel is then read only once.
static void enter_channels(Depthwise *depthwise, LLVMValueRef vector) {
    Emitter *emitter = depthwise->emitter;
    int lanes = depthwise->split.lanes;
    depthwise->channel = emit_multiply_add(emitter, vector, lanes, NULL);
    if (is_computed(depthwise, CONVOLVED_X)) {
        emitter_set_column(emitter, depthwise->channel, lanes, lanes);
        emit_invariants_of(emitter, &depthwise->whole.tensors[CONVOLVED_X].value, 1);
    }
}

static LLVMValueRef zeros(const Depthwise *depthwise) {
    return real_of(register_type(depthwise->emitter->unit, DTYPE_F32, depthwise->split.lanes), 0);
}

static LLVMValueRef cast(const Depthwise *depthwise, LLVMValueRef value, DType from, DType to) {
    return from == to ? value
                      : emit_elementwise(depthwise->emitter->unit, OP_CAST, &value, from, to);
}

static Span span_at(const Depthwise *depthwise, ConvolutionPart part, LLVMValueRef index) {
    int lanes = depthwise->split.lanes;
    return slot_span(depthwise->emitter, depthwise->whole.tensors[part].slot, index, lanes, lanes);
}

static void store_at(const Depthwise *depthwise, LLVMValueRef index, LLVMValueRef sums) {
    Span span = span_at(depthwise, depthwise->whole.made, index);
    span_store(depthwise->emitter, span, cast(depthwise, sums, DTYPE_F32, span.dtype));
}

static StripStart locate_strip(const Depthwise *depthwise, LLVMValueRef number) {
    const Convolution *c = &depthwise->whole.shape;
    StripStart start = {0};
    for (int i = c->rank - 1; i >= 0; i--) {
        int64_t size = stripped_type(c, depthwise->whole.made).sizes[1 + i];
        start.along[i] = emit_digit(depthwise->emitter, &number,
                                    i == c->rank - 1 ? depthwise->split.strips : size);
    }
    start.example = number;
    return start;
}

// The last of `start.along` counts strips, each of which is `advance` places further on this line.
static Line begin_line(const Depthwise *depthwise, ConvolutionPart part, StripStart start,
                       int64_t advance) {
    Emitter *emitter = depthwise->emitter;
    int last = depthwise->whole.shape.rank - 1;
    Line line = {part, .last_first = (depthwise->split.strips - 1) * advance};
    line.first = start.along[last] = emit_multiply_add(emitter, start.along[last], advance, NULL);
    if (!is_computed(depthwise, part)) {
        line.index = emit_offset(emitter, depthwise->channel, strided_of(depthwise, part)->start);
    }
    line.index =
        emit_multiply_add(emitter, start.example, stride_of(depthwise, part, 0), line.index);
    for (int i = 0; i <= last; i++) {
        line.index = emit_multiply_add(emitter, start.along[i], stride_of(depthwise, part, 1 + i),
                                       line.index);
    }
    return line;
}

static LLVMValueRef line_index(const Depthwise *depthwise, const Line *line, int64_t distance) {
    int64_t stride = stride_of(depthwise, line->part, depthwise->whole.shape.rank);
    return emit_offset(depthwise->emitter, line->index, distance * stride);
}

static LLVMValueRef line_has(const Depthwise *depthwise, const Line *line, int64_t distance) {
    Emitter *emitter = depthwise->emitter;
    int64_t size = strided_of(depthwise, line->part)->type.sizes[depthwise->whole.shape.rank];
    return distance >= 0 && line->last_first + distance < size
               ? whole_of(register_type(emitter->unit, DTYPE_BOOL, 1), 1)
               : whole_is(emitter->unit, emit_offset(emitter, line->first, distance), LLVMIntULT,
                          size);
}

// Outside the line it computes row 0 and drops that. A branch would hold back the next loads.
static LLVMValueRef line_compute(const Depthwise *depthwise, const Line *line, int64_t distance) {
    Emitter *emitter = depthwise->emitter;
    const WholeTensor *tensor = &depthwise->whole.tensors[line->part];
    LLVMValueRef inside = line_has(depthwise, line, distance);
    emitter_set_row(emitter, choose(emitter->unit, inside, line_index(depthwise, line, distance),
                                    emit_number(emitter, 0)));
    LLVMValueRef vector = emit_lanes(emitter, tensor->value);
    return choose(emitter->unit, inside, vector, LLVMConstNull(LLVMTypeOf(vector)));
}

static LLVMValueRef line_read(const Depthwise *depthwise, const Line *line, int64_t distance) {
    Emitter *emitter = depthwise->emitter;
    Span span = span_at(depthwise, line->part, line_index(depthwise, line, distance));
    LLVMValueRef vector = LLVMConstNull(register_type(emitter->unit, span.dtype, span.lanes));
    Branch inside =
        branch_begin(emitter, line_has(depthwise, line, distance), (Carried){&vector, 1});
    vector = span_load(emitter, span);
    branch_end(emitter, &inside);
    return vector;
}

// Zeros outside the line.
static LLVMValueRef line_load(const Depthwise *depthwise, Line *line, int64_t distance) {
    for (int32_t i = 0; i < line->loaded.count; i++) {
        if (line->loaded.items[i].distance == distance) {
            return line->loaded.items[i].vector;
        }
    }
    LLVMValueRef vector =
        (is_computed(depthwise, line->part) ? line_compute : line_read)(depthwise, line, distance);
    vector = cast(depthwise, vector, strided_of(depthwise, line->part)->type.dtype, DTYPE_F32);
    PUSH(depthwise->emitter->arena, line->loaded, (Loaded){distance, vector});
    return vector;
}

// ---- Rows of taps ----

// What a strip meets at a row of taps, in x or for the transpose in y.
typedef struct {
    LLVMValueRef exists;
    Line line;
} Meeting;

static Meeting meet_row(const Depthwise *depthwise, StripStart start, LLVMValueRef row) {
    Emitter *emitter = depthwise->emitter;
    Unit *unit = emitter->unit;
    const Convolution *c = &depthwise->whole.shape;
    bool transposes = depthwise->whole.made == CONVOLVED_X;
    LLVMValueRef exists = whole_of(register_type(unit, DTYPE_BOOL, 1), 1);
    for (int i = c->rank - 2; i >= 0; i--) {
        LLVMValueRef tap = emit_digit(emitter, &row, c->weight.sizes[2 + i]);
        LLVMValueRef shift =
            emit_multiply_add(emitter, tap, c->dilation[i], emit_number(emitter, -c->padding[i]));
        LLVMValueRef at = transposes
                              ? binary(unit, LLVMSub, start.along[i], shift)
                              : emit_multiply_add(emitter, start.along[i], c->stride[i], shift);
        int64_t end = transposes ? c->y.sizes[1 + i] * c->stride[i] : c->x.sizes[1 + i];
        exists = binary(unit, LLVMAnd, exists, whole_is(unit, at, LLVMIntULT, end));
        LLVMValueRef between = emit_digit(emitter, &at, transposes ? c->stride[i] : 1);
        exists = binary(unit, LLVMAnd, exists, emit_equals(emitter, between, 0));
        start.along[i] = at;
    }
    int64_t stride = c->stride[c->rank - 1];
    int64_t strip = depthwise->split.strip;
    return (Meeting){exists, begin_line(depthwise, transposes ? CONVOLVED_Y : CONVOLVED_X, start,
                                        transposes ? strip / stride : strip * stride)};
}

// What a place of the strip meets at a tap of the row, or NULL if it falls between two places of y.
static LLVMValueRef meet_tap(const Depthwise *depthwise, Line *line, int place, int64_t tap) {
    const Convolution *c = &depthwise->whole.shape;
    int64_t stride = c->stride[c->rank - 1];
    int64_t shift = tap * c->dilation[c->rank - 1] - c->padding[c->rank - 1];
    if (depthwise->whole.made != CONVOLVED_X) {
        return line_load(depthwise, line, place * stride + shift);
    }
    return (place - shift) % stride ? NULL : line_load(depthwise, line, (place - shift) / stride);
}

static LLVMValueRef weight_index(const Depthwise *depthwise, LLVMValueRef channel, LLVMValueRef row,
                                 int64_t tap) {
    Emitter *emitter = depthwise->emitter;
    const Strided *weight = strided_of(depthwise, CONVOLVED_WEIGHT);
    int last = weight->type.rank - 1;
    LLVMValueRef index = channel;
    for (int axis = last - 1; axis >= 2; axis--) {
        LLVMValueRef along = emit_digit(emitter, &row, weight->type.sizes[axis]);
        index = emit_multiply_add(emitter, along, weight->strides[axis], index);
    }
    return emit_offset(emitter, index, weight->start + tap * weight->strides[last]);
}

static Carried carry_zeros(const Depthwise *depthwise, int64_t count) {
    Carried sums = {NEW(depthwise->emitter->arena, LLVMValueRef, count), (int32_t)count};
    for (int32_t i = 0; i < sums.count; i++) {
        sums.values[i] = zeros(depthwise);
    }
    return sums;
}

// ---- y and x ----

static void add_row(const Depthwise *depthwise, StripStart start, LLVMValueRef row, Carried sums) {
    Emitter *emitter = depthwise->emitter;
    Meeting meeting = meet_row(depthwise, start, row);
    Branch met = branch_begin(emitter, meeting.exists, sums);
    for (int64_t tap = 0; tap < row_taps(&depthwise->whole.shape); tap++) {
        Span span = span_at(depthwise, CONVOLVED_WEIGHT,
                            weight_index(depthwise, depthwise->channel, row, tap));
        LLVMValueRef weight = cast(depthwise, span_load(emitter, span), span.dtype, DTYPE_F32);
        for (int place = 0; place < sums.count; place++) {
            LLVMValueRef factor = meet_tap(depthwise, &meeting.line, place, tap);
            if (factor) {
                sums.values[place] = fused(emitter->unit, factor, weight, sums.values[place]);
            }
        }
    }
    branch_end(emitter, &met);
}

static void emit_strip(Depthwise *depthwise, LLVMValueRef number) {
    Emitter *emitter = depthwise->emitter;
    Split split = depthwise->split;
    enter_channels(depthwise, emit_digit(emitter, &number, split.vectors));
    Branch has_strip = branch_begin(
        emitter, whole_is(emitter->unit, number, LLVMIntULT, split.all_strips), NOTHING_CARRIED);
    StripStart start = locate_strip(depthwise, number);
    Carried sums = carry_zeros(depthwise, split.strip);
    CountedLoop loop =
        loop_begin(emitter, emit_number(emitter, 0), emit_number(emitter, split.rows), 1, sums);
    loop.is_unrolled = true;
    add_row(depthwise, start, loop.counter, sums);
    loop_end(emitter, &loop);
    Line result = begin_line(depthwise, depthwise->whole.made, start, split.strip);
    for (int place = 0; place < split.strip; place++) {
        Branch inside = branch_begin(emitter, line_has(depthwise, &result, place), NOTHING_CARRIED);
        store_at(depthwise, line_index(depthwise, &result, place), sums.values[place]);
        branch_end(emitter, &inside);
    }
    branch_end(emitter, &has_strip);
}

// ---- The weight ----

static void add_strip(const Depthwise *depthwise, LLVMValueRef number, LLVMValueRef first_row,
                      Carried sums) {
    Emitter *emitter = depthwise->emitter;
    int64_t taps = row_taps(&depthwise->whole.shape);
    StripStart start = locate_strip(depthwise, number);
    Line y = begin_line(depthwise, CONVOLVED_Y, start, depthwise->split.strip);
    LLVMValueRef factors[LONGEST_STRIP];
    for (int place = 0; place < LONGEST_STRIP; place++) {
        factors[place] = line_load(depthwise, &y, place);
    }
    for (int64_t row = 0; row < depthwise->split.own_rows; row++) {
        Carried own = {sums.values + row * taps, (int32_t)taps};
        Meeting meeting = meet_row(depthwise, start, emit_offset(emitter, first_row, row));
        Branch met = branch_begin(emitter, meeting.exists, own);
        for (int64_t tap = 0; tap < taps; tap++) {
            for (int place = 0; place < LONGEST_STRIP; place++) {
                LLVMValueRef x = meet_tap(depthwise, &meeting.line, place, tap);
                own.values[tap] = fused(emitter->unit, x, factors[place], own.values[tap]);
            }
        }
        branch_end(emitter, &met);
    }
}

// Over the lanes of a warp that have the same channels.
static LLVMValueRef add_across_warp(const Depthwise *depthwise, LLVMValueRef sums) {
    Emitter *emitter = depthwise->emitter;
    Unit *unit = emitter->unit;
    for (int lane = 0; lane < depthwise->split.lanes; lane++) {
        LLVMValueRef sum = emit_lane(emitter, sums, lane);
        for (int bit = depthwise->split.run; bit < WARP_THREADS; bit *= 2) {
            sum = binary(unit, LLVMFAdd, sum,
                         fragment_exchange(&(Mma){.emitter = emitter}, sum, bit));
        }
        sums = is_vector(sums) ? LLVMBuildInsertElement(unit->builder, sums, sum,
                                                        emit_number(emitter, lane), "")
                               : sum;
    }
    return sums;
}

// The parts take turns at the strips, so that the whole launch moves through memory together.
static void emit_part(Depthwise *depthwise, LLVMValueRef number) {
    Emitter *emitter = depthwise->emitter;
    Unit *unit = emitter->unit;
    Split split = depthwise->split;
    int64_t taps = row_taps(&depthwise->whole.shape);
    int64_t workers = WARP_THREADS / split.run;
    LLVMValueRef vector = emit_digit(emitter, &number, split.run);
    LLVMValueRef worker = emit_digit(emitter, &number, workers);
    LLVMValueRef first_row = emit_digit(emitter, &number, split.rows / split.own_rows);
    LLVMValueRef run = emit_digit(emitter, &number, ceil_divide(split.vectors, split.run));
    vector = emit_multiply_add(emitter, run, split.run, vector);
    LLVMValueRef works = whole_is(unit, number, LLVMIntULT, depthwise->whole.parts);
    works = binary(unit, LLVMAnd, works, whole_is(unit, vector, LLVMIntULT, split.vectors));
    enter_channels(depthwise, choose(unit, works, vector, emit_number(emitter, 0)));

    Carried sums = carry_zeros(depthwise, split.own_rows * taps);
    LLVMValueRef end = emit_number(emitter, split.all_strips);
    LLVMValueRef begin =
        choose(unit, works, emit_multiply_add(emitter, number, workers, worker), end);
    CountedLoop loop = loop_begin(emitter, begin, end, depthwise->whole.parts * workers, sums);
    loop.is_unrolled = true;
    add_strip(depthwise, loop.counter, first_row, sums);
    loop_end(emitter, &loop);
    for (int32_t i = 0; i < sums.count; i++) {
        sums.values[i] = add_across_warp(depthwise, sums.values[i]);
    }
    Branch writer = branch_begin(
        emitter, binary(unit, LLVMAnd, works, emit_equals(emitter, worker, 0)), NOTHING_CARRIED);
    LLVMValueRef channel = emit_multiply_add(
        emitter, number, depthwise->whole.shape.weight.sizes[0], depthwise->channel);
    for (int32_t i = 0; i < sums.count; i++) {
        LLVMValueRef row = emit_offset(emitter, first_row, i / taps);
        store_at(depthwise, weight_index(depthwise, channel, row, i % taps), sums.values[i]);
    }
    branch_end(emitter, &writer);
}

void emit_depthwise(Emitter *emitter, LLVMValueRef block, LLVMValueRef thread) {
    Depthwise depthwise = {emitter, .whole = whole_convolution_of(emitter->kernel)};
    const WholeConvolution *whole = &depthwise.whole;
    depthwise.split = split_work(&whole->shape, whole->made, operand_type(whole));
    (whole->made == CONVOLVED_WEIGHT ? emit_part : emit_strip)(
        &depthwise, emit_multiply_add(emitter, block, DEPTHWISE_THREADS, thread));
}
