// Emits the direct convolution, over the lines of lines.h:
//
//   for each line of places
//     pack the lines of the source that it meets and the one before did not
//     for each tile of its places
//       for each register of channels: sum over the taps
//       run the kernel's map, place by place
//
// Registers hold a tile's places and a *leg* of taps, and the source slides past them, so each of
// its values is loaded once for all those taps. The weight's gradient packs a tile of y, and its
// sums are the leg's.
#include "codegen/cpu/convolution/direct.h"

#include "base/integer.h"
#include "codegen/cpu/cache.h"
#include "codegen/cpu/convolution/lines.h"
#include "codegen/instructions.h"

enum {
    MOST_TILE = 16,
    MOST_LEG = 8,
    SHORT_LEG = 4, // Whose sums would wait for each other, unless each is split in two.
    TILE_COST = 2, // Of beginning one, in places.
    MOST_SHARED_TAPS = 256,
    LONGEST_SEGMENT = 128,     // Unless the window is long too.
    WIDEST_BLOCK = 1280,       // Threads that share the pixels of a tensor disturb each other.
    WIDEST_SUMMED_BLOCK = 192, // Of a weight's gradient that has...
    FEW_PARTS = 4,             // ...so few parts for threads to share.
    RING_ELEMENTS = 72 * 1024,
    MOST_RING_PIXELS = 1 << 18, // Which bounds scratch memory, however far apart the taps are.
    SHORTEST_PART = 384,        // In places. Writing a part takes as long as summing about 30.
};

static int64_t count_chains(const Slider *self) {
    return self->shape->made == CONVOLVED_WEIGHT && self->leg <= SHORT_LEG ? 2 : 1;
}

// Tiles and legs begin at multiples of the spread, so each has the same pairs that meet.
static int64_t choose_tile(const Slider *self, const X86 *x86) {
    const Axis *axis = &self->shape->width;
    int64_t vectors = (x86->registers - 1) * x86->lanes / self->lanes;
    int64_t most = min_of(vectors - self->leg * count_chains(self), MOST_TILE);
    int64_t best = axis->spread;
    for (int64_t tile = best; tile <= most; tile += axis->spread) {
        if (ceil_divide(axis->places, tile) * (tile + TILE_COST) <
            ceil_divide(axis->places, best) * (best + TILE_COST)) {
            best = tile;
        }
    }
    return best;
}

static Slider cut_lines(const Sliding *shape, const X86 *x86) {
    const Axis *axis = &shape->width;
    Slider self = {.shape = shape, .shares = shape->groups == 1 || shape->ins == LANES};
    self.channels = shape->groups * shape->outs;
    self.leg = even_share(axis->taps, MOST_LEG / axis->spread * axis->spread, axis->spread);
    self.leg = min_of(self.leg, axis->taps);
    self.lanes = x86->lanes;
    // Where registers are few, a value that is broadcast does better to serve two of them at one
    // tap.
    if (self.shares && shape->made != CONVOLVED_WEIGHT && axis->spread == 1 && x86->lanes < LANES) {
        self.leg = 1;
        self.lanes = LANES;
    }
    self.tile = choose_tile(&self, x86);
    self.segment =
        even_share(axis->places, max_of(LONGEST_SEGMENT, 4 * axis_span(axis)), self.tile);
    self.segments = ceil_divide(axis->places, self.segment);
    self.lines = shape->places / axis->places * self.segments;
    self.width =
        ((self.segment - 1) * axis->step + axis_span(axis) - 1 + axis->shift) / axis->spread + 1;
    self.ring = ceil_divide(axis_span(&shape->height), shape->height.spread);
    return self;
}

static Slider lay_out(const Sliding *shape, const X86 *x86) {
    Slider self = cut_lines(shape, x86);
    int64_t pixels = shape->depth.taps * self.ring * self.width;
    bool is_summed = shape->made == CONVOLVED_WEIGHT && shape->parts <= FEW_PARTS;
    int64_t widest = is_summed ? WIDEST_SUMMED_BLOCK : WIDEST_BLOCK;
    widest = shape->groups == 1 ? widest : min_of(RING_ELEMENTS / pixels, widest);
    self.block = even_share(self.channels, max_of(widest, LANES), LANES);
    self.blocks = ceil_divide(self.channels, self.block);
    self.pixel_stride = shape->groups == 1 ? shape->ins : odd_lines(self.block);
    self.filters = odd_lines(pixels * self.pixel_stride);
    self.places = self.filters + shape->taps * shape->ins * self.block;
    self.scratch_elements = self.places + self.tile * odd_lines(self.block);
    return self;
}

static bool takes(const Sliding *shape) {
    bool is_grouped = shape->groups > 1 && shape->ins == shape->outs && LANES % shape->ins == 0;
    bool is_thin = shape->groups == 1 && shape->ins <= MOST_SHARED_INS && shape->outs >= LANES &&
                   shape->taps * shape->ins <= MOST_SHARED_TAPS;
    if ((!is_grouped && !is_thin) || shape->width.spread > MOST_LEG) {
        return false;
    }
    Slider self = cut_lines(shape, &(X86){.lanes = LANES, .registers = 2 * MOST_TILE});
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

static LLVMValueRef filters_of(const Slider *self, LLVMValueRef column) {
    LLVMValueRef lane = emit_digit(self->emitter, &column, LANES);
    LLVMValueRef address = scratch_step(self->io, scratch_at(self->io, self->filters), lane, 1);
    return scratch_step(self->io, address, column, self->shape->taps * self->shape->ins * LANES);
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
    LLVMValueRef lane = emit_digit(io->emitter, &vector, LANES);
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
    for (int i = 0; i < self->lanes; i++) {
        picks[i] = whole_of(register_type(unit, DTYPE_I32, 1), i - i % turns + (i + 1) % turns);
    }
    LLVMValueRef mask = LLVMConstVector(picks, (unsigned)self->lanes);
    return LLVMBuildShuffleVector(unit->builder, vector, vector, mask, "");
}

// ---- Tiles ----

// A tile's places and a leg's taps, for one register of channels and one in.
typedef struct {
    LLVMValueRef *places;
    LLVMValueRef source, filters; // Their addresses, at the first place and tap.
    int taps;
} Leg;

// The pixel that they meet, counted from the leg's first, or NONE.
static int64_t find_meeting(const Slider *self, int64_t place, int64_t tap) {
    const Axis *axis = &self->shape->width;
    int64_t reach = place * axis->step + tap * axis->dilation + axis->shift;
    return reach % axis->spread ? NONE : reach / axis->spread;
}

// The least pixel after `pixel` that the leg meets, or NONE.
static int64_t next_meeting(const Slider *self, const Leg *leg, int64_t pixel) {
    int64_t next = NONE;
    for (int64_t i = 0; i < self->tile * leg->taps; i++) {
        int64_t met = find_meeting(self, i / leg->taps, i % leg->taps);
        next = met > pixel && (next == NONE || met < next) ? met : next;
    }
    return next;
}

static LLVMValueRef load_source(const Slider *self, const Leg *leg, int64_t pixel) {
    int lanes = self->lanes;
    LLVMValueRef value =
        scratch_load(self->io, leg->source, pixel * self->pixel_stride, self->shares ? 1 : lanes);
    return emit_splat(self->io->unit, value, lanes);
}

// Each value is loaded a turn early. Otherwise LLVM moves the sums into their registers, and
// spills. `taps` holds their filters, or else each chain's sums, which begin as NULL.
static void slide(const Slider *self, const Leg *leg, LLVMValueRef taps[][MOST_LEG]) {
    Unit *unit = self->io->unit;
    int64_t next = next_meeting(self, leg, NONE);
    LLVMValueRef coming = next == NONE ? NULL : load_source(self, leg, next);
    while (next != NONE) {
        int64_t pixel = next;
        LLVMValueRef value = coming;
        next = next_meeting(self, leg, pixel);
        coming = next == NONE ? NULL : load_source(self, leg, next);
        for (int64_t i = 0; i < self->tile * leg->taps; i++) {
            int64_t at = i / leg->taps;
            LLVMValueRef *place = &leg->places[at];
            LLVMValueRef *tap = &taps[at % count_chains(self)][i % leg->taps];
            if (find_meeting(self, at, i % leg->taps) != pixel) {
                continue;
            }
            if (self->shape->made != CONVOLVED_WEIGHT) {
                *place = fused(unit, value, *tap, *place);
            } else {
                *tap =
                    *tap ? fused(unit, value, *place, *tap) : binary(unit, LLVMFMul, value, *place);
            }
        }
    }
}

static void multiply_leg(const Slider *self, const Leg *leg) {
    const Convolver *io = self->io;
    int64_t stride = self->shape->ins * LANES;
    bool is_weight = self->shape->made == CONVOLVED_WEIGHT;
    LLVMValueRef taps[2][MOST_LEG] = {0};
    for (int i = 0; !is_weight && i < leg->taps; i++) {
        taps[0][i] = scratch_load(io, leg->filters, i * stride, self->lanes);
    }
    slide(self, leg, taps);
    for (int i = 0; is_weight && i < leg->taps; i++) {
        LLVMValueRef sum =
            taps[1][i] ? binary(io->unit, LLVMFAdd, taps[0][i], taps[1][i]) : taps[0][i];
        LLVMValueRef total = scratch_load(io, leg->filters, i * stride, self->lanes);
        scratch_store(io, leg->filters, i * stride, binary(io->unit, LLVMFAdd, total, sum));
    }
}

// Along one packed line. `first` is at the first tap and in.
static void multiply_line(const Slider *self, Leg first, Carried sums) {
    Emitter *emitter = self->emitter;
    const Convolver *io = self->io;
    const Axis *axis = &self->shape->width;
    CountedLoop ins = count_to(io, self->shape->ins / count_turns(self), sums);
    first.source = scratch_step(io, first.source, ins.counter, 1);
    first.filters = scratch_step(io, first.filters, ins.counter, LANES);
    Walk taps = walk_over(range_of(emitter, axis->taps), axis->taps, self->leg);
    for (taps.carried = sums; walk_next(emitter, &taps);) {
        LLVMValueRef pixel = emit_quotient(emitter, taps.at, axis->spread);
        Leg leg = {first.places,
                   scratch_step(io, first.source, pixel, axis->dilation * self->pixel_stride),
                   scratch_step(io, first.filters, taps.at, self->shape->ins * LANES), taps.count};
        multiply_leg(self, &leg);
    }
    loop_end(emitter, &ins);
}

// Where a packed line has what the register's first place reads.
static LLVMValueRef find_source(const Slider *self, LLVMValueRef tile, LLVMValueRef column) {
    Emitter *emitter = self->emitter;
    int64_t ins = self->shape->ins;
    LLVMValueRef group =
        self->shape->groups == 1 ? emit_number(emitter, 0) : emit_quotient(emitter, column, ins);
    LLVMValueRef channel = self->shares ? emit_multiply_add(emitter, group, ins, NULL) : column;
    LLVMValueRef pixel = first_element(self, range_position(emitter, self->span, tile));
    return emit_multiply_add(emitter, pixel, self->pixel_stride, channel);
}

static void multiply_register(const Slider *self, LLVMValueRef tile, LLVMValueRef column,
                              Carried places) {
    Emitter *emitter = self->emitter;
    const Convolver *io = self->io;
    const Sliding *shape = self->shape;
    Carried sums = shape->made == CONVOLVED_WEIGHT ? NOTHING_CARRIED : places;
    LLVMValueRef source = find_source(self, tile, column);
    CountedLoop turns = count_to(io, count_turns(self), places);
    for (int i = 0; i < places.count; i++) {
        places.values[i] = rotate(self, places.values[i]);
    }
    LLVMValueRef filters = scratch_step(io, filters_of(self, column), turns.counter, LANES);
    Taps plane = taps_begin(self, &shape->depth, self->depth, sums);
    Taps row = taps_begin(self, &shape->height, self->height, sums);
    LLVMValueRef line = emit_multiply_add(emitter, plane.tap, shape->height.taps, row.tap);
    Leg first = {
        places.values, scratch_step(io, ring_line(self, plane.tap, row.element), source, 1),
        .filters = scratch_step(io, filters, line, shape->width.taps * shape->ins * LANES)};
    multiply_line(self, first, sums);
    taps_end(self, &row);
    taps_end(self, &plane);
    loop_end(emitter, &turns);
}

// From the ring, it makes the tile in scratch memory, or adds that tile's part to the filters.
static void multiply_tile(const Slider *self, LLVMValueRef tile) {
    Emitter *emitter = self->emitter;
    const Convolver *io = self->io;
    int lanes = self->lanes;
    bool is_weight = self->shape->made == CONVOLVED_WEIGHT;
    Range columns = {emit_number(emitter, 0),
                     range_position(emitter, self->columns, self->columns.end)};
    CountedLoop column = range_each_step(emitter, columns, lanes);
    prefetch_share(self, tile, column.counter);
    LLVMValueRef address = tile_at(self, column.counter);
    LLVMValueRef values[MOST_TILE];
    Carried places = zero_sums(io, values, self->tile, lanes);
    for (int i = 0; is_weight && i < places.count; i++) {
        values[i] = scratch_load(io, address, i * odd_lines(self->block), lanes);
    }
    multiply_register(self, tile, column.counter, places);
    for (int i = 0; !is_weight && i < places.count; i++) {
        scratch_store(io, address, i * odd_lines(self->block), values[i]);
    }
    loop_end(emitter, &column);
}

// ---- The result, and the gradient of x ----

// A unit is a line. Those of one call share their filters and the ring.
static void convolve_lines(Slider *self, Range units) {
    Emitter *emitter = self->emitter;
    CountedLoop loop = range_each(emitter, units, NOTHING_CARRIED);
    LLVMValueRef block = loop.counter;
    LLVMValueRef line = emit_digit(self->emitter, &block, self->lines);
    self->columns = range_part(self->emitter, block, self->block, self->channels);
    Branch is_new =
        branch_begin(emitter, starts_anew(self->io, units, loop.counter, line), NOTHING_CARRIED);
    pack_filters(self);
    branch_end(emitter, &is_new);
    enter_line(self, units, loop.counter, line);
    CountedLoop tiles = range_each_step(emitter, self->span, self->tile);
    multiply_tile(self, tiles.counter);
    write_tile(self, tiles.counter);
    loop_end(emitter, &tiles);
    loop_end(emitter, &loop);
    cache_bypass_large_writes(emitter, self->shape->places);
}

// ---- The gradient of the weight ----

// A unit is one part's block of channels.
static void sum_parts(Slider *self, Range units) {
    Emitter *emitter = self->emitter;
    CountedLoop loop = range_each(emitter, units, NOTHING_CARRIED);
    LLVMValueRef part = loop.counter;
    LLVMValueRef block = emit_digit(self->emitter, &part, self->blocks);
    self->columns = range_part(self->emitter, block, self->block, self->channels);
    clear_filters(self);
    Range range = share_of_part(self->io, part, self->lines);
    CountedLoop lines = range_each(emitter, range, NOTHING_CARRIED);
    enter_line(self, range, lines.counter, lines.counter);
    CountedLoop tiles = range_each_step(emitter, self->span, self->tile);
    pack_tile(self, tiles.counter);
    multiply_tile(self, tiles.counter);
    loop_end(emitter, &tiles);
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
