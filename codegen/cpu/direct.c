// Emits the direct convolution. A *line* is a segment of the last axis, for a block of channels:
//
//   for each line of places
//     pack the lines of the source that it meets and the one before did not, with their padding
//     for each tile of its places, and each vector of channels
//       sum over the taps in registers, and run the kernel's map
//
// The weight's gradient packs the line of y too. Its tiles are of taps, and sum over the places.
// Packed lines stay in a ring in the second-level cache, so the source is read once and in order.
#include "codegen/cpu/direct.h"

#include "base/integer.h"
#include "codegen/cpu/convolver.h"
#include "codegen/instructions.h"

enum {
    LANES = LINE_SINGLES, // Of a vector, which is two registers under AVX2.
    MOST_TILE = 14,
    MOST_SHARED_INS = 4,
    MOST_SHARED_TAPS = 256,
    LONGEST_SEGMENT = 128, // Unless the window is long too.
    WIDEST_BLOCK = 192,
    RING_ELEMENTS = 56 * 1024,
    MOST_RING_PIXELS = 1 << 18, // Which bounds scratch memory, however far apart the taps are.
    SHORTEST_PART = 384,        // In places. Writing a part takes as long as summing about 30.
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
    // In scratch memory, after the ring. The filters are [vectors, taps, ins, LANES].
    int64_t filters, places, scratch_elements;

    // Where the loops around the code being emitted are.
    LLVMValueRef n, depth, height;
    Range span, columns; // The line's places and channels.
} Slider;

static Slider cut_lines(const Sliding *shape, int64_t most_tile) {
    const Axis *axis = &shape->width;
    Slider self = {.shape = shape, .shares = shape->groups == 1};
    self.channels = shape->groups * shape->outs;
    self.tile = even_share(ceil_divide(axis->places, axis->spread), most_tile, 1);
    self.segment = even_share(axis->places, max_of(LONGEST_SEGMENT, 4 * axis_span(axis)),
                              self.tile * axis->spread);
    self.segments = ceil_divide(axis->places, self.segment);
    self.lines = shape->places / axis->places * self.segments;
    self.width =
        ((self.segment - 1) * axis->step + axis_span(axis) - 1 + axis->shift) / axis->spread + 1;
    self.ring = ceil_divide(axis_span(&shape->height), shape->height.spread);
    return self;
}

// A tile leaves a vector for the filter, and one register for a shared value.
static int64_t count_tile_vectors(const Sliding *shape, const X86 *x86) {
    return min_of((x86->registers - (shape->groups == 1)) * x86->lanes / LANES - 1, MOST_TILE);
}

static Slider lay_out(const Sliding *shape, const X86 *x86) {
    Slider self = cut_lines(shape, count_tile_vectors(shape, x86));
    int64_t pixels = shape->depth.taps * self.ring * self.width;
    int64_t widest = self.shares ? WIDEST_BLOCK : min_of(RING_ELEMENTS / pixels, WIDEST_BLOCK);
    self.block = even_share(self.channels, max_of(widest, LANES), LANES);
    self.blocks = ceil_divide(self.channels, self.block);
    self.pixel_stride = self.shares ? shape->ins : odd_lines(self.block);
    self.filters = odd_lines(pixels * self.pixel_stride + LANES);
    self.places = self.filters + shape->taps * shape->ins * self.block;
    self.scratch_elements = self.places + self.segment * odd_lines(self.block);
    return self;
}

static bool takes(const Sliding *shape) {
    bool is_depthwise = shape->groups > 1 && shape->ins == 1 && shape->outs == 1;
    bool is_thin = shape->groups == 1 && shape->ins <= MOST_SHARED_INS && shape->outs >= LANES &&
                   shape->taps * shape->ins <= MOST_SHARED_TAPS && shape->made != CONVOLVED_X &&
                   shape->width.dilation == 1;
    if (!is_depthwise && !is_thin) {
        return false;
    }
    Slider self = cut_lines(shape, MOST_TILE);
    return (double)shape->depth.taps * (double)self.ring * (double)self.width <= MOST_RING_PIXELS &&
           max_of(self.segment, shape->taps) <= MOST_RING_PIXELS;
}

static int64_t most_parts(const Sliding *shape) {
    return shape->places / SHORTEST_PART;
}

static WholeNeeds needs(const Sliding *shape, const X86 *x86) {
    Slider self = lay_out(shape, x86);
    bool is_weight = shape->made == CONVOLVED_WEIGHT;
    int64_t terms = is_weight ? shape->places / shape->parts : shape->taps * shape->ins;
    return (WholeNeeds){.units = self.blocks * (is_weight ? shape->parts : self.lines),
                        .scratch = self.scratch_elements * dtype_size(DTYPE_F32),
                        .depth = terms * (self.shares ? 1 : 4)};
}

// ---- Places ----

static LLVMValueRef reach_of(const Slider *self, const Axis *axis, LLVMValueRef place,
                             LLVMValueRef tap) {
    Emitter *emitter = self->emitter;
    LLVMValueRef first = emit_multiply_add(emitter, place, axis->step, NULL);
    return emit_multiply_add(emitter, tap, axis->dilation,
                             emit_offset(emitter, first, axis->shift));
}

// `padded` counts the lead too.
static LLVMValueRef is_inside(const Slider *self, const Axis *axis, LLVMValueRef padded) {
    Emitter *emitter = self->emitter;
    return emit_below(emitter, emit_offset(emitter, padded, -axis->lead),
                      emit_number(emitter, axis->size));
}

// A loop over the taps of an axis that meet an element.
typedef struct {
    CountedLoop loop;
    Branch meets;
    LLVMValueRef tap, element; // The latter counts the lead too.
} Taps;

// Along the last axis, the packed line holds the padding.
static Taps taps_begin(const Slider *self, const Axis *axis, LLVMValueRef place, Carried carried) {
    Taps taps = {.loop = count_to(self->io, axis->taps, carried)};
    taps.tap = taps.loop.counter;
    taps.element = reach_of(self, axis, place, taps.tap);
    LLVMValueRef meets =
        emit_equals(self->emitter, take_digit(self->io, &taps.element, axis->spread), 0);
    if (axis != &self->shape->width) {
        meets = binary(self->io->unit, LLVMAnd, meets, is_inside(self, axis, taps.element));
    }
    taps.meets = branch_begin(self->emitter, meets, carried);
    return taps;
}

static void taps_end(const Slider *self, Taps *taps) {
    branch_end(self->emitter, &taps->meets);
    loop_end(self->emitter, &taps->loop);
}

static LLVMValueRef ring_line(const Slider *self, LLVMValueRef depth_tap, LLVMValueRef element) {
    LLVMValueRef slot = emit_remainder(self->emitter, element, self->ring);
    slot = emit_multiply_add(self->emitter, depth_tap, self->ring, slot);
    return scratch_step(self->io, self->io->scratch, slot, self->width * self->pixel_stride);
}

static LLVMValueRef column_in_block(const Slider *self, const Walk *vector) {
    return range_position(self->emitter, self->columns, vector->at);
}

static Walk walk_vectors(const Slider *self) {
    return walk_over(self->columns, self->channels, LANES);
}

static LLVMValueRef filters_of(const Slider *self, const Walk *vector) {
    return scratch_step(self->io, scratch_at(self->io, self->filters),
                        column_in_block(self, vector), self->shape->taps * self->shape->ins);
}

// The number of the line's first pixel, if its whole row is counted.
static LLVMValueRef first_place(const Slider *self) {
    const Sliding *shape = self->shape;
    LLVMValueRef row = emit_multiply_add(self->emitter, self->n, shape->depth.places, self->depth);
    row = emit_multiply_add(self->emitter, row, shape->height.places, self->height);
    return emit_multiply_add(self->emitter, row, shape->width.places, NULL);
}

// The same in the source. Both elements count their leads.
static LLVMValueRef first_pixel(const Slider *self, LLVMValueRef plane, LLVMValueRef element) {
    Emitter *emitter = self->emitter;
    const Sliding *shape = self->shape;
    plane = emit_offset(emitter, plane, -shape->depth.lead);
    LLVMValueRef row = emit_multiply_add(emitter, self->n, shape->depth.size, plane);
    element = emit_offset(emitter, element, -shape->height.lead);
    row = emit_multiply_add(emitter, row, shape->height.size, element);
    return emit_multiply_add(emitter, row, shape->width.size,
                             emit_number(emitter, -shape->width.lead));
}

// ---- Packing ----

// Zeros if `pixel` is NULL.
static void pack_pixel(const Slider *self, ConvolutionPart part, LLVMValueRef pixel,
                       LLVMValueRef address) {
    const Convolver *io = self->io;
    bool is_shared = self->shares && part == self->shape->source;
    int64_t ins = self->shape->ins;
    Walk walk = is_shared ? walk_over(range_of(self->emitter, ins), ins, MOST_SHARED_INS)
                          : walk_vectors(self);
    while (walk_next(self->emitter, &walk)) {
        int lanes = (int)walk.step;
        LLVMValueRef value =
            pixel ? convolver_read(io, part, (Run){pixel, walk.at, walk.count, lanes}, lanes)
                  : LLVMConstNull(register_type(io->unit, DTYPE_F32, lanes));
        LLVMValueRef column = range_position(self->emitter, walk.range, walk.at);
        scratch_store(io, scratch_step(io, address, column, 1), 0, value);
    }
}

static LLVMValueRef first_element(const Slider *self, LLVMValueRef place) {
    const Axis *axis = &self->shape->width;
    place = emit_multiply_add(self->emitter, place, axis->step, NULL);
    return emit_quotient(self->emitter, place, axis->spread);
}

static void pack_line(const Slider *self, const Taps *plane, LLVMValueRef row) {
    Emitter *emitter = self->emitter;
    LLVMValueRef line = ring_line(self, plane->tap, row);
    LLVMValueRef pixels = first_pixel(self, plane->element, row);
    LLVMValueRef first = first_element(self, self->span.begin);
    CountedLoop loop = count_to(self->io, self->width, NOTHING_CARRIED);
    LLVMValueRef element = emit_multiply_add(emitter, loop.counter, 1, first);
    LLVMValueRef address = scratch_step(self->io, line, loop.counter, self->pixel_stride);
    Branch inside =
        branch_begin(emitter, is_inside(self, &self->shape->width, element), NOTHING_CARRIED);
    pack_pixel(self, self->shape->source, emit_multiply_add(emitter, element, 1, pixels), address);
    branch_else(emitter, &inside);
    pack_pixel(self, self->shape->source, NULL, address);
    branch_end(emitter, &inside);
    loop_end(emitter, &loop);
}

// The first row of the source, with its lead, that is `distance` or more past the first tap's
// reach.
static LLVMValueRef row_from(const Slider *self, int64_t distance) {
    const Axis *axis = &self->shape->height;
    LLVMValueRef reach = reach_of(self, axis, self->height, emit_number(self->emitter, 0));
    reach = emit_offset(self->emitter, reach, distance + axis->spread - 1);
    return emit_quotient(self->emitter, reach, axis->spread);
}

// Goes to one of the lines, and brings the ring up to date.
static void enter_line(Slider *self, Range range, LLVMValueRef counter, LLVMValueRef line) {
    Emitter *emitter = self->emitter;
    const Sliding *shape = self->shape;
    self->height = take_digit(self->io, &line, shape->height.places);
    self->depth = take_digit(self->io, &line, shape->depth.places);
    LLVMValueRef segment = take_digit(self->io, &line, self->segments);
    self->span = nth_part(self->io, segment, self->segment, shape->width.places);
    self->n = line;

    int64_t span = axis_span(&shape->height);
    LLVMValueRef oldest = row_from(self, 0);
    LLVMValueRef newer = row_from(self, max_of(span - shape->height.step, 0));
    LLVMValueRef is_empty = starts_anew(self->io, range, counter, self->height);
    LLVMValueRef end = row_from(self, span);
    Range rows = {choose(self->io->unit, is_empty, oldest, newer), end};
    Taps plane = taps_begin(self, &shape->depth, self->depth, NOTHING_CARRIED);
    CountedLoop loop = range_each(emitter, rows, NOTHING_CARRIED);
    Branch inside =
        branch_begin(emitter, is_inside(self, &shape->height, loop.counter), NOTHING_CARRIED);
    pack_line(self, &plane, loop.counter);
    branch_end(emitter, &inside);
    loop_end(emitter, &loop);
    taps_end(self, &plane);
}

static void pack_filters(const Slider *self) {
    const Convolver *io = self->io;
    const Sliding *shape = self->shape;
    int64_t count = shape->taps * shape->ins;
    for (Walk vector = walk_vectors(self); walk_next(self->emitter, &vector);) {
        CountedLoop loop = count_to(io, count, NOTHING_CARRIED);
        LLVMValueRef tap = loop.counter;
        LLVMValueRef in = take_digit(io, &tap, shape->ins);
        if (shape->made == CONVOLVED_X) {
            tap = binary(io->unit, LLVMSub, emit_number(self->emitter, shape->taps - 1), tap);
        }
        Run run = {emit_multiply_add(self->emitter, in, shape->taps, tap), vector.at, vector.count,
                   LANES};
        LLVMValueRef value = convolver_read(io, CONVOLVED_WEIGHT, run, LANES);
        scratch_store(io, scratch_step(io, filters_of(self, &vector), loop.counter, LANES), 0,
                      value);
        loop_end(self->emitter, &loop);
    }
}

// ---- Tiles ----

// A loop over the packed lines that the line of places meets.
typedef struct {
    Taps plane, row;
    LLVMValueRef line;    // Its first pixel's part for the vector of channels.
    LLVMValueRef filters; // Their taps for it.
} Meeting;

static Meeting meeting_begin(const Slider *self, const Walk *vector, Carried carried) {
    const Sliding *shape = self->shape;
    Meeting meeting = {.plane = taps_begin(self, &shape->depth, self->depth, carried)};
    meeting.row = taps_begin(self, &shape->height, self->height, carried);
    meeting.line = ring_line(self, meeting.plane.tap, meeting.row.element);
    meeting.line =
        scratch_step(self->io, meeting.line, column_in_block(self, vector), !self->shares);
    LLVMValueRef row =
        emit_multiply_add(self->emitter, meeting.plane.tap, shape->height.taps, meeting.row.tap);
    meeting.filters = scratch_step(self->io, filters_of(self, vector), row,
                                   shape->width.taps * shape->ins * LANES);
    return meeting;
}

static void meeting_end(const Slider *self, Meeting *meeting) {
    taps_end(self, &meeting->row);
    taps_end(self, &meeting->plane);
}

static Carried zero_sums(const Slider *self, LLVMValueRef *sums, int64_t count) {
    for (int i = 0; i < count; i++) {
        sums[i] = LLVMConstNull(register_type(self->io->unit, DTYPE_F32, LANES));
    }
    return (Carried){sums, (int32_t)count};
}

// Adds to each sum the vector at `factor`, times its own of the source's values from `source` on.
static void multiply(const Slider *self, Carried sums, LLVMValueRef factor, LLVMValueRef source,
                     int64_t stride) {
    const Convolver *io = self->io;
    factor = scratch_load(io, factor, 0, LANES);
    for (int i = 0; i < sums.count; i++) {
        LLVMValueRef value = scratch_load(io, source, i * stride, self->shares ? 1 : LANES);
        sums.values[i] =
            fused(io->unit, emit_splat(io->unit, value, LANES), factor, sums.values[i]);
    }
}

// Asks for the pixels that the next line of places will pack, as far as they lie under `count`
// places from this one on. So memory is busy while tiles multiply.
static void prefetch_source(const Slider *self, const Walk *vector, LLVMValueRef place,
                            int64_t count) {
    Emitter *emitter = self->emitter;
    const Sliding *shape = self->shape;
    if (self->shares || shape->depth.size > 1) {
        return;
    }
    int64_t rows = min_of(shape->height.step, 2);
    int64_t pixels = count * min_of(shape->width.step, 2);
    LLVMValueRef first = row_from(self, axis_span(&shape->height));
    first = first_pixel(self, emit_number(emitter, shape->depth.lead), first);
    first = emit_multiply_add(emitter, first_element(self, place), 1, first);
    for (int64_t i = 0; i < rows * pixels; i++) {
        int64_t distance = i / pixels * shape->width.size + i % pixels + shape->width.lead;
        convolver_prefetch(self->io, shape->source, emit_offset(emitter, first, distance),
                           vector->at);
    }
}

// ---- The result, and the gradient of x ----

// Its places are a spread apart, from `place` on, and so meet the source at the same taps.
static void sum_tile(const Slider *self, const Walk *vector, LLVMValueRef place) {
    const Convolver *io = self->io;
    const Sliding *shape = self->shape;
    LLVMValueRef values[MOST_TILE];
    Carried sums = zero_sums(self, values, self->tile);
    place = range_position(self->emitter, self->span, place);
    int64_t stride = shape->width.step * self->pixel_stride;
    Meeting meeting = meeting_begin(self, vector, sums);
    if (self->shares) {
        CountedLoop loop = count_to(io, shape->width.taps * shape->ins, sums);
        LLVMValueRef source = scratch_step(io, meeting.line, place, stride);
        source = scratch_step(io, source, loop.counter, 1);
        multiply(self, sums, scratch_step(io, meeting.filters, loop.counter, LANES), source,
                 stride);
        loop_end(self->emitter, &loop);
    } else {
        Taps taps = taps_begin(self, &shape->width, place, sums);
        LLVMValueRef source = scratch_step(io, meeting.line, taps.element, self->pixel_stride);
        multiply(self, sums, scratch_step(io, meeting.filters, taps.tap, LANES), source, stride);
        taps_end(self, &taps);
    }
    meeting_end(self, &meeting);
    for (int64_t i = 0; i < sums.count; i++) {
        scratch_store(io, io->scratch, self->places + i * LANES, values[i]);
    }
}

static void write_tile(const Slider *self, const Walk *vector, LLVMValueRef place) {
    Emitter *emitter = self->emitter;
    const Convolver *io = self->io;
    const Axis *axis = &self->shape->width;
    LLVMValueRef left = binary(io->unit, LLVMSub, self->span.end, place);
    left = emit_quotient(emitter, emit_offset(emitter, left, axis->spread - 1), axis->spread);
    Range range = range_of(emitter, self->tile);
    range.end = emit_smaller(emitter, left, range.end);
    LLVMValueRef first = emit_multiply_add(emitter, place, 1, first_place(self));
    CountedLoop loop = range_each(emitter, range, NOTHING_CARRIED);
    LLVMValueRef pixel = emit_multiply_add(emitter, loop.counter, axis->spread, first);
    convolver_write(io, (Run){pixel, vector->at, vector->count, LANES},
                    scratch_step(io, scratch_at(io, self->places), loop.counter, LANES));
    convolver_prefetch(io, self->shape->made,
                       emit_offset(emitter, pixel, 2 * self->tile * axis->spread), vector->at);
    prefetch_source(self, vector, emit_multiply_add(emitter, loop.counter, axis->spread, place), 1);
    loop_end(emitter, &loop);
}

static void convolve_line(const Slider *self) {
    Emitter *emitter = self->emitter;
    int64_t spread = self->shape->width.spread;
    CountedLoop tiles = range_each_step(emitter, self->span, self->tile * spread);
    Range phases = {tiles.counter, emit_offset(emitter, tiles.counter, spread)};
    phases.end = emit_smaller(emitter, phases.end, self->span.end);
    CountedLoop phase = range_each(emitter, phases, NOTHING_CARRIED);
    for (Walk vector = walk_vectors(self); walk_next(emitter, &vector);) {
        sum_tile(self, &vector, phase.counter);
        write_tile(self, &vector, phase.counter);
    }
    loop_end(emitter, &phase);
    loop_end(emitter, &tiles);
}

// A unit is a line. Those of one call share their filters and the ring.
static void convolve_lines(Slider *self, Range units) {
    Emitter *emitter = self->emitter;
    CountedLoop loop = range_each(emitter, units, NOTHING_CARRIED);
    LLVMValueRef block = loop.counter;
    LLVMValueRef line = take_digit(self->io, &block, self->lines);
    self->columns = nth_part(self->io, block, self->block, self->channels);
    Branch is_new =
        branch_begin(emitter, starts_anew(self->io, units, loop.counter, line), NOTHING_CARRIED);
    pack_filters(self);
    branch_end(emitter, &is_new);
    enter_line(self, units, loop.counter, line);
    convolve_line(self);
    loop_end(emitter, &loop);
}

// ---- The gradient of the weight ----

static void clear_filters(const Slider *self) {
    const Convolver *io = self->io;
    CountedLoop loop =
        count_to(io, self->shape->taps * self->shape->ins * self->block / LANES, NOTHING_CARRIED);
    scratch_store(io, scratch_step(io, io->scratch, loop.counter, LANES), self->filters,
                  LLVMConstNull(register_type(io->unit, DTYPE_F32, LANES)));
    loop_end(self->emitter, &loop);
}

// Of a place in the packed line of y.
static LLVMValueRef place_at(const Slider *self, LLVMValueRef place) {
    return scratch_step(self->io, scratch_at(self->io, self->places),
                        range_position(self->emitter, self->span, place), odd_lines(self->block));
}

static void pack_places(const Slider *self) {
    LLVMValueRef first = first_place(self);
    CountedLoop loop = range_each(self->emitter, self->span, NOTHING_CARRIED);
    LLVMValueRef pixel = emit_multiply_add(self->emitter, loop.counter, 1, first);
    pack_pixel(self, CONVOLVED_Y, pixel, place_at(self, loop.counter));
    loop_end(self->emitter, &loop);
}

static void add_to_taps(const Slider *self, const Walk *vector, const Meeting *meeting,
                        const Walk *taps) {
    Emitter *emitter = self->emitter;
    const Convolver *io = self->io;
    const Axis *axis = &self->shape->width;
    int64_t stride = self->shares ? 1 : axis->dilation * self->pixel_stride;
    LLVMValueRef values[MOST_TILE];
    Carried sums = zero_sums(self, values, taps->count);
    LLVMValueRef first = scratch_step(io, meeting->line, taps->at, stride);
    LLVMValueRef next_line = emit_offset(emitter, first_place(self), axis->places);
    CountedLoop places = range_each(emitter, self->span, sums);
    LLVMValueRef source =
        scratch_step(io, first, range_position(emitter, self->span, places.counter),
                     axis->step * self->pixel_stride);
    LLVMValueRef y = place_at(self, places.counter);
    multiply(self, sums, scratch_step(io, y, column_in_block(self, vector), 1), source, stride);
    convolver_prefetch(io, CONVOLVED_Y, emit_multiply_add(emitter, places.counter, 1, next_line),
                       vector->at);
    prefetch_source(self, vector, places.counter, 1);
    loop_end(emitter, &places);
    LLVMValueRef totals = scratch_step(io, meeting->filters, taps->at, LANES);
    for (int64_t i = 0; i < sums.count; i++) {
        LLVMValueRef total = scratch_load(io, totals, i * LANES, LANES);
        scratch_store(io, totals, i * LANES, binary(io->unit, LLVMFAdd, total, values[i]));
    }
}

static void add_line(const Slider *self) {
    Emitter *emitter = self->emitter;
    int64_t count = self->shape->width.taps * self->shape->ins;
    int64_t tile = even_share(count, count_tile_vectors(self->shape, &self->io->unit->x86), 1);
    pack_places(self);
    for (Walk vector = walk_vectors(self); walk_next(emitter, &vector);) {
        Meeting meeting = meeting_begin(self, &vector, NOTHING_CARRIED);
        Walk taps = walk_over(range_of(emitter, count), count, tile);
        while (walk_next(emitter, &taps)) {
            add_to_taps(self, &vector, &meeting, &taps);
        }
        meeting_end(self, &meeting);
    }
}

static void write_filters(const Slider *self, LLVMValueRef part) {
    Emitter *emitter = self->emitter;
    const Convolver *io = self->io;
    int64_t ins = self->shape->ins;
    CountedLoop outs = range_each(emitter, self->columns, NOTHING_CARRIED);
    LLVMValueRef vector = range_position(emitter, self->columns, outs.counter);
    LLVMValueRef lane = take_digit(io, &vector, LANES);
    LLVMValueRef address = scratch_step(io, scratch_at(io, self->filters), lane, 1);
    address = scratch_step(io, address, vector, self->shape->taps * ins * LANES);
    LLVMValueRef out = emit_multiply_add(emitter, part, self->channels, outs.counter);
    CountedLoop in = count_to(io, ins, NOTHING_CARRIED);
    LLVMValueRef filter = emit_multiply_add(emitter, out, ins, in.counter);
    convolver_write_filter(io, filter, scratch_step(io, address, in.counter, LANES), ins * LANES);
    loop_end(emitter, &in);
    loop_end(emitter, &outs);
}

// A unit is one part's block of channels.
static void sum_parts(Slider *self, Range units) {
    Emitter *emitter = self->emitter;
    CountedLoop loop = range_each(emitter, units, NOTHING_CARRIED);
    LLVMValueRef part = loop.counter;
    LLVMValueRef block = take_digit(self->io, &part, self->blocks);
    self->columns = nth_part(self->io, block, self->block, self->channels);
    clear_filters(self);
    Range range = share_of_part(self->io, part, self->lines);
    CountedLoop lines = range_each(emitter, range, NOTHING_CARRIED);
    enter_line(self, range, lines.counter, lines.counter);
    add_line(self);
    loop_end(emitter, &lines);
    write_filters(self, part);
    loop_end(emitter, &loop);
}

static void emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end, LLVMValueRef scratch) {
    Convolver io = convolver_begin(emitter, scratch);
    Range units = {begin, end};
    Slider self = lay_out(&io.shape, &io.unit->x86);
    self.io = &io;
    self.emitter = emitter;
    (io.shape.made == CONVOLVED_WEIGHT ? sum_parts : convolve_lines)(&self, units);
}

const Method direct_method = {takes, most_parts, needs, emit};
