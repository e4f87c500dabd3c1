#include "codegen/cpu/convolution/lines.h"

#include "base/integer.h"
#include "codegen/instructions.h"

enum {
    TILES_AHEAD = 2 // At which places are prefetched.
};

// `padded` counts the lead too.
static LLVMValueRef is_inside(const Slider *self, const Axis *axis, LLVMValueRef padded) {
    Emitter *emitter = self->emitter;
    return emit_below(emitter, emit_offset(emitter, padded, -axis->lead),
                      emit_number(emitter, axis->size));
}

Taps taps_begin(const Slider *self, const Axis *axis, LLVMValueRef place, Carried carried) {
    Taps taps = {.loop = count_to(self->io, axis->taps, carried)};
    taps.tap = taps.loop.counter;
    taps.element = axis_reach(self->io, axis, place, taps.tap);
    LLVMValueRef meets =
        emit_equals(self->emitter, emit_digit(self->emitter, &taps.element, axis->spread), 0);
    meets = binary(self->io->unit, LLVMAnd, meets, is_inside(self, axis, taps.element));
    taps.meets = branch_begin(self->emitter, meets, carried);
    return taps;
}

void taps_end(const Slider *self, Taps *taps) {
    branch_end(self->emitter, &taps->meets);
    loop_end(self->emitter, &taps->loop);
}

LLVMValueRef ring_line(const Slider *self, LLVMValueRef depth_tap, LLVMValueRef element) {
    LLVMValueRef slot = emit_remainder(self->emitter, element, self->ring);
    slot = emit_multiply_add(self->emitter, depth_tap, self->ring, slot);
    return scratch_step(self->io, self->io->scratch, slot, self->width * self->pixel_stride);
}

// The number of the line's first place, if its whole row is counted.
static LLVMValueRef first_place(const Slider *self) {
    const Sliding *shape = self->shape;
    LLVMValueRef row = emit_multiply_add(self->emitter, self->n, shape->depth.places, self->depth);
    row = emit_multiply_add(self->emitter, row, shape->height.places, self->height);
    return emit_multiply_add(self->emitter, row, shape->width.places, NULL);
}

// As first_place, in the source. Both elements count their leads.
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

static Walk walk_vectors(const Slider *self) {
    return walk_over(self->columns, self->channels, LANES);
}

// ---- Packing ----

// Zeros if `pixel` is NULL. It asks for the pixel of the source that the next line will pack.
static void pack_pixel(const Slider *self, ConvolutionPart part, LLVMValueRef pixel,
                       LLVMValueRef address) {
    const Convolver *io = self->io;
    bool is_shared = self->shape->groups == 1 && part == self->shape->source;
    int64_t ins = self->shape->ins;
    Walk walk = is_shared ? walk_over(range_of(self->emitter, ins), ins, MOST_SHARED_INS)
                          : walk_vectors(self);
    while (walk_next(self->emitter, &walk)) {
        int lanes = is_shared ? walk.count : LANES;
        LLVMValueRef value =
            pixel ? convolver_read(io, part, (Run){pixel, walk.at, walk.count, walk.step}, lanes)
                  : LLVMConstNull(register_type(io->unit, DTYPE_F32, lanes));
        if (pixel && !is_shared && part == self->shape->source) {
            int64_t line = self->shape->width.size * self->shape->height.step;
            convolver_prefetch(io, part,
                               (Run){emit_offset(self->emitter, pixel, line), walk.at, lanes, 1});
        }
        LLVMValueRef column = range_position(self->emitter, walk.range, walk.at);
        scratch_store(io, scratch_step(io, address, column, 1), 0, value);
    }
}

LLVMValueRef first_element(const Slider *self, LLVMValueRef place) {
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
    LLVMValueRef reach = axis_reach(self->io, axis, self->height, emit_number(self->emitter, 0));
    reach = emit_offset(self->emitter, reach, distance + axis->spread - 1);
    return emit_quotient(self->emitter, reach, axis->spread);
}

void enter_line(Slider *self, Range range, LLVMValueRef counter, LLVMValueRef line) {
    Emitter *emitter = self->emitter;
    const Sliding *shape = self->shape;
    self->height = emit_digit(self->emitter, &line, shape->height.places);
    self->depth = emit_digit(self->emitter, &line, shape->depth.places);
    LLVMValueRef segment = emit_digit(self->emitter, &line, self->segments);
    self->span = range_part(self->emitter, segment, self->segment, shape->width.places);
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

// ---- Tiles ----

LLVMValueRef tile_at(const Slider *self, LLVMValueRef column) {
    return scratch_step(self->io, scratch_at(self->io, self->places), column, 1);
}

static LLVMValueRef place_at(const Slider *self, LLVMValueRef place) {
    return scratch_step(self->io, scratch_at(self->io, self->places), place,
                        odd_lines(self->block));
}

// Counted from the tile's first.
static Range places_inside(const Slider *self, LLVMValueRef tile) {
    Range range = range_of(self->emitter, self->tile);
    if (self->shape->width.places % self->tile) {
        LLVMValueRef left = binary(self->io->unit, LLVMSub, self->span.end, tile);
        range.end = emit_smaller(self->emitter, left, range.end);
    }
    return range;
}

void pack_tile(const Slider *self, LLVMValueRef tile) {
    Emitter *emitter = self->emitter;
    LLVMValueRef first = emit_multiply_add(emitter, tile, 1, first_place(self));
    Range inside = places_inside(self, tile);
    CountedLoop loop = range_each(emitter, inside, NOTHING_CARRIED);
    LLVMValueRef pixel = emit_multiply_add(emitter, loop.counter, 1, first);
    pack_pixel(self, CONVOLVED_Y, pixel, place_at(self, loop.counter));
    loop_end(emitter, &loop);
    if (self->shape->width.places % self->tile) {
        Range rest = {inside.end, emit_number(emitter, self->tile)};
        loop = range_each(emitter, rest, NOTHING_CARRIED);
        pack_pixel(self, CONVOLVED_Y, NULL, place_at(self, loop.counter));
        loop_end(emitter, &loop);
    }
}

void write_tile(const Slider *self, LLVMValueRef tile) {
    Emitter *emitter = self->emitter;
    LLVMValueRef first = emit_multiply_add(emitter, tile, 1, first_place(self));
    CountedLoop loop = range_each(emitter, places_inside(self, tile), NOTHING_CARRIED);
    LLVMValueRef pixel = emit_multiply_add(emitter, loop.counter, 1, first);
    for (Walk vector = walk_vectors(self); walk_next(emitter, &vector);) {
        LLVMValueRef column = range_position(emitter, self->columns, vector.at);
        convolver_write(self->io, (Run){pixel, vector.at, vector.count, LANES},
                        scratch_step(self->io, place_at(self, loop.counter), column, 1));
    }
    loop_end(emitter, &loop);
}

void prefetch_share(const Slider *self, LLVMValueRef tile, LLVMValueRef column) {
    Emitter *emitter = self->emitter;
    int lanes = self->lanes;
    ConvolutionPart part = self->shape->source == CONVOLVED_X ? CONVOLVED_Y : CONVOLVED_X;
    LLVMValueRef first = emit_multiply_add(emitter, tile, 1, first_place(self));
    first = emit_offset(emitter, first, TILES_AHEAD * self->tile);
    if (self->blocks == 1) {
        column = emit_multiply_add(emitter, column, self->tile, NULL);
        convolver_prefetch(self->io, part, (Run){first, column, (int)self->tile * lanes, 1});
        return;
    }
    column = emit_multiply_add(emitter, column, 1, self->columns.begin);
    for (int64_t i = 0; i < self->tile; i++) {
        convolver_prefetch(self->io, part, (Run){emit_offset(emitter, first, i), column, lanes, 1});
    }
}
