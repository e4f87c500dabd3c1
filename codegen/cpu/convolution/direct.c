// Emits the direct convolution, over the lines of lines.h:
//
//   for each line of places
//     pack the lines of the source that it meets and the one before did not
//     for each tile of its places, and each vector of channels
//       sum over the taps in registers, and run the kernel's map
//
// The weight's gradient packs the line of y too. Its tiles are of taps, and sum over the places.
#include "codegen/cpu/convolution/direct.h"

#include "base/integer.h"
#include "codegen/cpu/convolution/lines.h"
#include "codegen/instructions.h"

enum {
    MOST_TILE = 14,
    TILES_AHEAD = 2, // At which results are prefetched.
    MOST_SHARED_TAPS = 256,
    LONGEST_SEGMENT = 128, // Unless the window is long too.
    WIDEST_BLOCK = 192,
    RING_ELEMENTS = 56 * 1024,
    MOST_RING_PIXELS = 1 << 18, // Which bounds scratch memory, however far apart the taps are.
    SHORTEST_PART = 384,        // In places. Writing a part takes as long as summing about 30.
};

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
    self.scratch_elements =
        self.places + (shape->made == CONVOLVED_WEIGHT ? self.segment * odd_lines(self.block)
                                                       : self.tile * LANES);
    return self;
}

static bool takes(const Sliding *shape) {
    bool is_grouped = shape->groups > 1 && shape->ins == shape->outs && LANES % shape->ins == 0;
    bool is_thin = shape->groups == 1 && shape->ins <= MOST_SHARED_INS && shape->outs >= LANES &&
                   shape->taps * shape->ins <= MOST_SHARED_TAPS && shape->made != CONVOLVED_X &&
                   shape->width.dilation == 1;
    if (!is_grouped && !is_thin) {
        return false;
    }
    Slider self = cut_lines(shape, MOST_TILE);
    return (double)shape->depth.taps * (double)self.ring * (double)self.width <= MOST_RING_PIXELS &&
           shape->taps * shape->ins <= MOST_RING_PIXELS;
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
                        .depth = terms * (shape->ins > 1 ? 2 : 4)};
}

// ---- Filters ----

static LLVMValueRef filters_of(const Slider *self, const Walk *vector) {
    return scratch_step(self->io, scratch_at(self->io, self->filters),
                        column_in_block(self, vector), self->shape->taps * self->shape->ins);
}

static void clear_filters(const Slider *self) {
    const Convolver *io = self->io;
    CountedLoop loop =
        count_to(io, self->shape->taps * self->shape->ins * self->block / LANES, NOTHING_CARRIED);
    scratch_store(io, scratch_step(io, io->scratch, loop.counter, LANES), self->filters,
                  LLVMConstNull(register_type(io->unit, DTYPE_F32, LANES)));
    loop_end(self->emitter, &loop);
}

// Of the first tap. In a group it lies in the lane of its in, at the turn that brings its out
// there.
static LLVMValueRef filter_at(const Slider *self, LLVMValueRef out, LLVMValueRef in) {
    Emitter *emitter = self->emitter;
    const Convolver *io = self->io;
    int64_t ins = self->shape->ins;
    LLVMValueRef vector = range_position(emitter, self->columns, out);
    LLVMValueRef lane = take_digit(io, &vector, LANES);
    LLVMValueRef turn = in;
    if (!self->shares) {
        turn = emit_multiply_add(emitter, in, -1, emit_offset(emitter, lane, ins - 1));
        turn = emit_remainder(emitter, turn, ins);
        lane = emit_multiply_add(emitter, emit_quotient(emitter, lane, ins), ins, in);
    }
    LLVMValueRef address = scratch_step(io, scratch_at(io, self->filters), lane, 1);
    address = scratch_step(io, address, turn, LANES);
    return scratch_step(io, address, vector, self->shape->taps * ins * LANES);
}

static void pack_filters(const Slider *self) {
    Emitter *emitter = self->emitter;
    const Convolver *io = self->io;
    const Sliding *shape = self->shape;
    clear_filters(self);
    CountedLoop out = range_each(emitter, self->columns, NOTHING_CARRIED);
    CountedLoop in = count_to(io, shape->ins, NOTHING_CARRIED);
    LLVMValueRef address = filter_at(self, out.counter, in.counter);
    CountedLoop tap = count_to(io, shape->taps, NOTHING_CARRIED);
    bool is_reversed = shape->made == CONVOLVED_X;
    LLVMValueRef row = emit_multiply_add(emitter, in.counter, shape->taps,
                                         emit_number(emitter, is_reversed ? shape->taps - 1 : 0));
    row = emit_multiply_add(emitter, tap.counter, is_reversed ? -1 : 1, row);
    LLVMValueRef value = convolver_read(io, CONVOLVED_WEIGHT, (Run){row, out.counter, 1, 1}, 1);
    scratch_store(io, scratch_step(io, address, tap.counter, shape->ins * LANES), 0, value);
    loop_end(emitter, &tap);
    loop_end(emitter, &in);
    loop_end(emitter, &out);
}

static void write_filters(const Slider *self, LLVMValueRef part) {
    Emitter *emitter = self->emitter;
    int64_t ins = self->shape->ins;
    CountedLoop out = range_each(emitter, self->columns, NOTHING_CARRIED);
    LLVMValueRef first = emit_multiply_add(emitter, part, self->channels, out.counter);
    CountedLoop in = count_to(self->io, ins, NOTHING_CARRIED);
    Run taps = {emit_multiply_add(emitter, first, ins, in.counter), emit_number(emitter, 0),
                (int)self->shape->taps, 1};
    convolver_write_taps(self->io, taps, filter_at(self, out.counter, in.counter), ins * LANES);
    loop_end(emitter, &in);
    loop_end(emitter, &out);
}

// The filters of a group are as many depthwise ones as it has channels, if the places' channels
// rotate within the group before each *turn*. That takes far fewer shuffles than spreading the ins.
static int64_t count_turns(const Slider *self) {
    return self->shares ? 1 : self->shape->ins;
}

static LLVMValueRef rotate(const Slider *self, LLVMValueRef vector) {
    Unit *unit = self->io->unit;
    int64_t turns = count_turns(self);
    LLVMValueRef picks[LANES];
    for (int i = 0; i < LANES; i++) {
        picks[i] = whole_of(register_type(unit, DTYPE_I32, 1), i - i % turns + (i + 1) % turns);
    }
    return LLVMBuildShuffleVector(unit->builder, vector, vector, LLVMConstVector(picks, LANES), "");
}

// ---- Tiles ----

// A loop over the packed lines that the line of places meets.
typedef struct {
    Taps plane, row;
    LLVMValueRef line;    // Its first pixel's part for the vector of channels.
    LLVMValueRef filters; // Their taps for it.
} Meeting;

static Meeting meeting_begin(const Slider *self, const Walk *vector, LLVMValueRef turn,
                             Carried carried) {
    const Sliding *shape = self->shape;
    Meeting meeting = {.plane = taps_begin(self, &shape->depth, self->depth, carried)};
    meeting.row = taps_begin(self, &shape->height, self->height, carried);
    meeting.line = ring_line(self, meeting.plane.tap, meeting.row.element);
    meeting.line =
        scratch_step(self->io, meeting.line, column_in_block(self, vector), !self->shares);
    LLVMValueRef row =
        emit_multiply_add(self->emitter, meeting.plane.tap, shape->height.taps, meeting.row.tap);
    meeting.filters = scratch_step(self->io, filters_of(self, vector), turn, LANES);
    meeting.filters =
        scratch_step(self->io, meeting.filters, row, shape->width.taps * shape->ins * LANES);
    return meeting;
}

static void meeting_end(const Slider *self, Meeting *meeting) {
    taps_end(self, &meeting->row);
    taps_end(self, &meeting->plane);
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

// ---- The result, and the gradient of x ----

// Its places are a spread apart, from `place` on, and so meet the source at the same taps.
static void sum_tile(const Slider *self, const Walk *vector, LLVMValueRef place) {
    const Convolver *io = self->io;
    const Sliding *shape = self->shape;
    LLVMValueRef values[MOST_TILE];
    Carried sums = zero_sums(io, values, self->tile, LANES);
    place = range_position(self->emitter, self->span, place);
    int64_t stride = shape->width.step * self->pixel_stride;
    CountedLoop turns = count_to(io, count_turns(self), sums);
    for (int i = 0; i < sums.count; i++) {
        values[i] = rotate(self, values[i]);
    }
    Meeting meeting = meeting_begin(self, vector, turns.counter, sums);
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
        multiply(self, sums, scratch_step(io, meeting.filters, taps.tap, shape->ins * LANES),
                 source, stride);
        taps_end(self, &taps);
    }
    meeting_end(self, &meeting);
    loop_end(self->emitter, &turns);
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
                       emit_offset(emitter, pixel, TILES_AHEAD * self->tile * axis->spread),
                       vector->at);
    prefetch_source(self, vector, emit_multiply_add(emitter, loop.counter, axis->spread, place));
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

static void add_to_taps(const Slider *self, const Walk *vector, const Meeting *meeting,
                        const Walk *taps) {
    Emitter *emitter = self->emitter;
    const Convolver *io = self->io;
    const Axis *axis = &self->shape->width;
    int64_t stride = self->shares ? 1 : axis->dilation * self->pixel_stride;
    LLVMValueRef values[MOST_TILE];
    Carried sums = zero_sums(io, values, taps->count, LANES);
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
    prefetch_source(self, vector, places.counter);
    loop_end(emitter, &places);
    LLVMValueRef totals = scratch_step(io, meeting->filters, taps->at, count_turns(self) * LANES);
    for (int64_t i = 0; i < sums.count; i++) {
        LLVMValueRef total = scratch_load(io, totals, i * count_turns(self) * LANES, LANES);
        scratch_store(io, totals, i * count_turns(self) * LANES,
                      binary(io->unit, LLVMFAdd, total, values[i]));
    }
}

static void rotate_places(const Slider *self, const Walk *vector) {
    const Convolver *io = self->io;
    CountedLoop loop = range_each(self->emitter, self->span, NOTHING_CARRIED);
    LLVMValueRef y =
        scratch_step(io, place_at(self, loop.counter), column_in_block(self, vector), 1);
    scratch_store(io, y, 0, rotate(self, scratch_load(io, y, 0, LANES)));
    loop_end(self->emitter, &loop);
}

static void add_line(const Slider *self) {
    Emitter *emitter = self->emitter;
    int64_t count = self->shape->width.taps * self->shape->ins / count_turns(self);
    int64_t tile = even_share(count, count_tile_vectors(self->shape, &self->io->unit->x86), 1);
    pack_places(self);
    for (Walk vector = walk_vectors(self); walk_next(emitter, &vector);) {
        CountedLoop turns = count_to(self->io, count_turns(self), NOTHING_CARRIED);
        if (count_turns(self) > 1) {
            rotate_places(self, &vector);
        }
        Meeting meeting = meeting_begin(self, &vector, turns.counter, NOTHING_CARRIED);
        Walk taps = walk_over(range_of(emitter, count), count, tile);
        while (walk_next(emitter, &taps)) {
            add_to_taps(self, &vector, &meeting, &taps);
        }
        meeting_end(self, &meeting);
        loop_end(emitter, &turns);
    }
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
