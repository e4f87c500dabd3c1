// Emits Winograd's convolution. A *tile* is 4 x 4 places of one image, and meets a window of 6 x 6
// pixels. Transformed, windows and filters have 36 *points*, each of which is a product of its own:
//
//   for each block of outs: transform its filters
//     for each strip of tiles: transform their windows
//       for each point: [tiles, ins] by [ins, outs]
//       transform each tile back, and run the kernel's map
//
// The weight's gradient takes a block of filters, sums [outs, tiles] by [tiles, ins] over the
// strips, and transforms that back. So transforms take the place of a product's packing: they are
// in f32, and what they make stays in the thread's caches.
#include "codegen/cpu/winograd.h"

#include "base/integer.h"
#include "codegen/cpu/convolver.h"
#include "codegen/cpu/transform.h"
#include "codegen/instructions.h"

enum {
    SQUARE = POINTS * POINTS,
    REGISTER_ROWS = 6,
    MOST_SUMS = 24,
    PIECE = 64,      // The channels that are transformed at once, within the first-level cache.
    MOST_INS = 4096, // Which bounds scratch memory.
    STRIP_TILES = 24,
    SUMMED_TILES = 64,         // The strip of the weight's gradient.
    BLOCK_FILTERS = 128 * 128, // Unless that leaves fewer outs than a piece.
    SHORTEST_PART = 128,       // In tiles.
    // What a transform takes, in products of the same tile or filter with one more channel or tile.
    TRANSFORM_COST = 8,
};

// A matrix for each point. Its columns are cut into panels, as wide as the sums in registers.
typedef struct {
    int64_t start, point_stride, row_stride, panel_stride;
} Planes;

typedef struct {
    const Convolver *io;
    const Sliding *shape;
    Emitter *emitter;
    int lanes;
    int64_t panel;
    int64_t down, across, tiles; // In an image, and in all.
    int64_t strip, block_ins, block_outs;
    // In scratch memory, after the two squares of a piece that a transform goes through.
    Planes windows, filters, places;
    int64_t scratch_elements;

    // Where the loops around the code being emitted are. Channels count within the group.
    LLVMValueRef group;
    Range rows, ins, outs;
} Winograd;

static Winograd cut_up(const Sliding *shape) {
    Winograd self = {.shape = shape,
                     .down = ceil_divide(shape->height.places, RESULTS),
                     .across = ceil_divide(shape->width.places, RESULTS)};
    self.tiles = shape->count * self.down * self.across;
    if (shape->made == CONVOLVED_WEIGHT) {
        self.strip = even_share(ceil_divide(self.tiles, shape->parts), SUMMED_TILES, 1);
        self.block_ins = even_share(shape->ins, PIECE, PIECE);
        self.block_outs =
            even_share(shape->outs, 2 * PIECE, (int64_t)REGISTER_ROWS * LINE_SINGLES / 2);
    } else {
        self.strip = even_share(self.tiles, STRIP_TILES, REGISTER_ROWS);
        self.block_ins = shape->ins;
        self.block_outs = even_share(shape->outs, max_of(BLOCK_FILTERS / shape->ins, PIECE), PIECE);
    }
    self.block_ins = min_of(self.block_ins, round_up(shape->ins, LINE_SINGLES));
    self.block_outs = min_of(self.block_outs, round_up(shape->outs, LINE_SINGLES));
    return self;
}

// A row holds all the points of its tile or out, and `spare` more.
static Planes reserve_rows(Winograd *self, int64_t rows, int64_t columns, int64_t spare) {
    columns = round_up(columns, LINE_SINGLES);
    Planes planes = {self->scratch_elements + spare * columns, columns,
                     odd_lines((SQUARE + spare) * columns), self->panel};
    self->scratch_elements += rows * planes.row_stride;
    return planes;
}

static Winograd lay_out(const Sliding *shape, const X86 *x86) {
    Winograd self = cut_up(shape);
    self.lanes = x86->lanes;
    self.panel = (int64_t)x86->lanes * (x86->registers / 8);
    self.scratch_elements = (int64_t)2 * SQUARE * PIECE;
    if (shape->made == CONVOLVED_WEIGHT) {
        self.windows = reserve_rows(&self, self.strip, self.block_ins, 0);
        self.places = reserve_rows(&self, self.strip, self.block_outs, 0);
        int64_t stride = odd_lines(self.block_outs * self.block_ins);
        self.filters = (Planes){self.scratch_elements, stride, self.block_ins, self.panel};
    } else {
        // The sums of a point replace the windows of the one before, which are still in the cache.
        self.windows = reserve_rows(&self, self.strip, max_of(shape->ins, self.block_outs), 1);
        self.places = self.windows;
        self.places.start -= self.windows.point_stride;
        int64_t stride = odd_lines(shape->ins * round_up(self.block_outs, self.panel));
        self.filters = (Planes){self.scratch_elements, stride, self.panel, shape->ins * self.panel};
    }
    self.scratch_elements += SQUARE * self.filters.point_stride;
    return self;
}

// In multiplications, for one group.
static double estimate_cost(const Winograd *self) {
    const Sliding *shape = self->shape;
    double ins = (double)round_up(shape->ins, LINE_SINGLES);
    double outs = (double)round_up(shape->outs, LINE_SINGLES);
    double transforms = ins * (double)ceil_divide(shape->outs, self->block_outs) +
                        outs * (double)ceil_divide(shape->ins, self->block_ins);
    return SQUARE * ((double)self->tiles * (ins * outs + TRANSFORM_COST * transforms) +
                     2 * TRANSFORM_COST * ins * outs);
}

static bool is_plain(const Axis *axis) {
    return axis->taps == TAPS && axis->step == 1 && axis->spread == 1 && axis->dilation == 1;
}

static bool takes(const Sliding *shape) {
    if (!is_plain(&shape->height) || !is_plain(&shape->width) || shape->depth.taps > 1 ||
        shape->depth.size > 1 || shape->depth.places > 1 || shape->depth.lead ||
        shape->depth.shift || shape->ins > MOST_INS) {
        return false;
    }
    Winograd self = cut_up(shape);
    return 1.25 * estimate_cost(&self) <
           (double)shape->places * (double)(shape->taps * shape->ins * shape->outs);
}

static int64_t count_blocks(const Winograd *self) {
    return self->shape->groups * ceil_divide(self->shape->ins, self->block_ins) *
           ceil_divide(self->shape->outs, self->block_outs);
}

static int64_t most_parts(const Sliding *shape) {
    Winograd self = cut_up(shape);
    return count_blocks(&self) >= 8 ? 1 : self.tiles / SHORTEST_PART;
}

static WholeNeeds needs(const Sliding *shape, const X86 *x86) {
    Winograd self = lay_out(shape, x86);
    bool is_weight = shape->made == CONVOLVED_WEIGHT;
    int64_t points =
        shape->outs * (is_weight ? shape->parts * shape->ins * shape->taps : shape->places);
    return (WholeNeeds){.units = count_blocks(&self) *
                                 (is_weight ? shape->parts : ceil_divide(self.tiles, self.strip)),
                        .scratch = self.scratch_elements * dtype_size(DTYPE_F32),
                        .depth = (int64_t)(estimate_cost(&self) / (double)points)};
}

// ---- Transforms ----

// Lines of vectors in scratch memory, for a piece of the channels.
typedef struct {
    LLVMValueRef address;
    int64_t along, between, panel_stride;
} Lines;

static LLVMValueRef column_at(const Winograd *self, LLVMValueRef address, LLVMValueRef column,
                              int64_t panel_stride) {
    if (panel_stride != self->panel) {
        LLVMValueRef panel = column;
        column = take_digit(self->io, &panel, self->panel);
        address = scratch_step(self->io, address, panel, panel_stride);
    }
    return scratch_step(self->io, address, column, 1);
}

static LLVMValueRef plane_at(const Winograd *self, Planes planes, LLVMValueRef row,
                             LLVMValueRef column) {
    LLVMValueRef address =
        scratch_step(self->io, scratch_at(self->io, planes.start), row, planes.row_stride);
    return column_at(self, address, column, planes.panel_stride);
}

static Lines rows_of_points(const Winograd *self, Planes planes, LLVMValueRef row,
                            LLVMValueRef column) {
    return (Lines){plane_at(self, planes, row, column), planes.point_stride,
                   POINTS * planes.point_stride, planes.panel_stride};
}

// Of one of the two squares, whose rows have `side` elements.
static Lines square_rows(const Winograd *self, int64_t square, int64_t side) {
    return (Lines){scratch_at(self->io, square * SQUARE * PIECE), PIECE, side * PIECE, self->panel};
}

static Lines square_columns(const Winograd *self, int64_t square, int64_t side) {
    return (Lines){scratch_at(self->io, square * SQUARE * PIECE), side * PIECE, PIECE, self->panel};
}

static LLVMValueRef line_at(const Winograd *self, Lines lines, LLVMValueRef line,
                            LLVMValueRef column) {
    return column_at(self, scratch_step(self->io, lines.address, line, lines.between), column,
                     lines.panel_stride);
}

// A transform along one axis.
typedef struct {
    Lines from, to;
    int lines, size;
    bool is_back; // Whether it goes from the points to `size` values, or the other way.
} Pass;

static void finish_line(const Winograd *self, Pass pass, LLVMValueRef *values, LLVMValueRef line,
                        LLVMValueRef column) {
    (pass.is_back ? transform_from_points : transform_to_points)(self->io->unit, values, pass.size);
    LLVMValueRef address = line_at(self, pass.to, line, column);
    for (int i = 0; i < (pass.is_back ? pass.size : POINTS); i++) {
        scratch_store(self->io, address, i * pass.to.along, values[i]);
    }
}

static void run_pass(const Winograd *self, Pass pass, Range piece) {
    Emitter *emitter = self->emitter;
    Range columns = {emit_number(emitter, 0), range_position(emitter, piece, piece.end)};
    CountedLoop line = count_to(self->io, pass.lines, NOTHING_CARRIED);
    CountedLoop column = range_each_step(emitter, columns, self->lanes);
    LLVMValueRef address = line_at(self, pass.from, line.counter, column.counter);
    LLVMValueRef values[POINTS];
    for (int i = 0; i < (pass.is_back ? POINTS : pass.size); i++) {
        values[i] = scratch_load(self->io, address, i * pass.from.along, self->lanes);
    }
    finish_line(self, pass, values, line.counter, column.counter);
    loop_end(emitter, &column);
    loop_end(emitter, &line);
}

// A square of a tensor's rows: a window, a tile or a filter. It may reach past an image's edges.
typedef struct {
    ConvolutionPart part;
    int side;
    LLVMValueRef image, top, left;
    int64_t height, width;
    bool is_reversed;
    Range channels;
    int64_t extent; // A group's channels.
} Patch;

static LLVMValueRef patch_has(const Winograd *self, const Patch *patch, LLVMValueRef down,
                              LLVMValueRef across) {
    Emitter *emitter = self->emitter;
    down = emit_multiply_add(emitter, down, 1, patch->top);
    across = emit_multiply_add(emitter, across, 1, patch->left);
    LLVMValueRef has_row = emit_below(emitter, down, emit_number(emitter, patch->height));
    return binary(self->io->unit, LLVMAnd, has_row,
                  emit_below(emitter, across, emit_number(emitter, patch->width)));
}

static LLVMValueRef patch_row(const Winograd *self, const Patch *patch, LLVMValueRef down,
                              LLVMValueRef across) {
    Emitter *emitter = self->emitter;
    int64_t area = patch->height * patch->width;
    LLVMValueRef corner = emit_multiply_add(emitter, patch->top, patch->width, patch->left);
    corner = emit_offset(emitter, corner, patch->is_reversed ? area - 1 : 0);
    corner = emit_multiply_add(emitter, patch->image, area, corner);
    LLVMValueRef inside = emit_multiply_add(emitter, down, patch->width, across);
    return emit_multiply_add(emitter, inside, patch->is_reversed ? -1 : 1, corner);
}

static Run patch_run(const Winograd *self, const Patch *patch, LLVMValueRef row, const Walk *walk) {
    int64_t multiple = common_divisor(walk->step, self->shape->groups > 1 ? patch->extent : 0);
    return (Run){row, emit_multiply_add(self->emitter, self->group, patch->extent, walk->at),
                 walk->count, multiple};
}

// Past an edge it reads row 0 and clears the bits, to save a branch.
static LLVMValueRef read_patch(const Winograd *self, const Patch *patch, LLVMValueRef down,
                               LLVMValueRef across, const Walk *walk) {
    Unit *unit = self->io->unit;
    LLVMValueRef row = patch_row(self, patch, down, across);
    if (patch->part == CONVOLVED_WEIGHT) {
        return convolver_read(self->io, patch->part, patch_run(self, patch, row, walk),
                              self->lanes);
    }
    LLVMValueRef has = patch_has(self, patch, down, across);
    row = choose(unit, has, row, emit_number(self->emitter, 0));
    LLVMValueRef value =
        convolver_read(self->io, patch->part, patch_run(self, patch, row, walk), self->lanes);
    LLVMValueRef mask = convert(unit, LLVMSExt, has, register_type(unit, DTYPE_I32, 1));
    mask = emit_splat(unit, mask, self->lanes);
    return single_of_bits(unit, binary(unit, LLVMAnd, bits_of_single(unit, value), mask));
}

static void transform_patch(const Winograd *self, Patch patch, Planes planes, LLVMValueRef row) {
    Emitter *emitter = self->emitter;
    Range piece;
    CountedLoop pieces = range_each_part(emitter, patch.channels, patch.extent, PIECE, &piece);
    Pass down = {.to = square_columns(self, 0, POINTS), .size = patch.side};
    CountedLoop line = count_to(self->io, patch.side, NOTHING_CARRIED);
    for (Walk walk = walk_over(piece, patch.extent, self->lanes); walk_next(emitter, &walk);) {
        LLVMValueRef values[POINTS];
        for (int i = 0; i < patch.side; i++) {
            values[i] = read_patch(self, &patch, emit_number(emitter, i), line.counter, &walk);
        }
        finish_line(self, down, values, line.counter, range_position(emitter, piece, walk.at));
    }
    loop_end(emitter, &line);
    LLVMValueRef column = range_position(emitter, patch.channels, piece.begin);
    Pass across = {square_rows(self, 0, POINTS), .lines = POINTS, .size = patch.side};
    across.to = rows_of_points(self, planes, row, column);
    run_pass(self, across, piece);
    loop_end(emitter, &pieces);
}

// Leaves a piece of the channels in the second square, and returns its address.
static LLVMValueRef transform_back(const Winograd *self, Lines points, int side, Range piece) {
    run_pass(self, (Pass){points, square_rows(self, 0, side), POINTS, side, true}, piece);
    Pass down = {square_columns(self, 0, side), square_columns(self, 1, side), side, side, true};
    run_pass(self, down, piece);
    return down.to.address;
}

// ---- Tiles ----

static Patch patch_of_tile(const Winograd *self, LLVMValueRef tile, bool is_window) {
    Emitter *emitter = self->emitter;
    const Sliding *shape = self->shape;
    LLVMValueRef left = take_digit(self->io, &tile, self->across);
    LLVMValueRef top = take_digit(self->io, &tile, self->down);
    left = emit_multiply_add(emitter, left, RESULTS, NULL);
    top = emit_multiply_add(emitter, top, RESULTS, NULL);
    if (!is_window) {
        return (Patch){shape->made == CONVOLVED_X ? CONVOLVED_X : CONVOLVED_Y,
                       RESULTS,
                       tile,
                       top,
                       left,
                       shape->height.places,
                       shape->width.places,
                       .channels = self->outs,
                       .extent = shape->outs};
    }
    left = emit_offset(emitter, left, -shape->width.lead);
    top = emit_offset(emitter, top, -shape->height.lead);
    return (Patch){shape->source,
                   POINTS,
                   tile,
                   top,
                   left,
                   shape->height.size,
                   shape->width.size,
                   .channels = self->ins,
                   .extent = shape->ins};
}

static void transform_strip(const Winograd *self, bool of_windows) {
    CountedLoop loop = range_each(self->emitter, self->rows, NOTHING_CARRIED);
    Patch patch = patch_of_tile(self, loop.counter, of_windows);
    transform_patch(self, patch, of_windows ? self->windows : self->places,
                    range_position(self->emitter, self->rows, loop.counter));
    loop_end(self->emitter, &loop);
}

static void write_piece(const Winograd *self, const Patch *patch, Range piece, LLVMValueRef sums) {
    Emitter *emitter = self->emitter;
    CountedLoop places = count_to(self->io, (int64_t)RESULTS * RESULTS, NOTHING_CARRIED);
    LLVMValueRef down = places.counter;
    LLVMValueRef across = take_digit(self->io, &down, RESULTS);
    Branch inside = branch_begin(emitter, patch_has(self, patch, down, across), NOTHING_CARRIED);
    LLVMValueRef row = patch_row(self, patch, down, across);
    sums = scratch_step(self->io, sums, places.counter, PIECE);
    for (Walk walk = walk_over(piece, patch->extent, LINE_SINGLES); walk_next(emitter, &walk);) {
        LLVMValueRef address =
            scratch_step(self->io, sums, range_position(emitter, piece, walk.at), 1);
        convolver_write(self->io, patch_run(self, patch, row, &walk), address);
    }
    branch_end(emitter, &inside);
    loop_end(emitter, &places);
}

static void write_strip(const Winograd *self) {
    Emitter *emitter = self->emitter;
    CountedLoop tiles = range_each(emitter, self->rows, NOTHING_CARRIED);
    Patch patch = patch_of_tile(self, tiles.counter, false);
    LLVMValueRef row = range_position(emitter, self->rows, tiles.counter);
    Range piece;
    CountedLoop pieces = range_each_part(emitter, self->outs, patch.extent, PIECE, &piece);
    Lines points =
        rows_of_points(self, self->places, row, range_position(emitter, self->outs, piece.begin));
    write_piece(self, &patch, piece, transform_back(self, points, RESULTS, piece));
    loop_end(emitter, &pieces);
    loop_end(emitter, &tiles);
}

// ---- Filters ----

static void transform_filters(const Winograd *self) {
    LLVMValueRef zero = emit_number(self->emitter, 0);
    CountedLoop ins = range_each(self->emitter, self->ins, NOTHING_CARRIED);
    Patch patch = {CONVOLVED_WEIGHT,
                   TAPS,
                   ins.counter,
                   zero,
                   zero,
                   TAPS,
                   TAPS,
                   .is_reversed = self->shape->made == CONVOLVED_X,
                   .channels = self->outs,
                   .extent = self->shape->outs};
    transform_patch(self, patch, self->filters, ins.counter);
    loop_end(self->emitter, &ins);
}

static void write_filters(const Winograd *self, LLVMValueRef part) {
    Emitter *emitter = self->emitter;
    const Sliding *shape = self->shape;
    CountedLoop outs = range_each(emitter, self->outs, NOTHING_CARRIED);
    LLVMValueRef out = emit_multiply_add(emitter, part, shape->groups, self->group);
    out = emit_multiply_add(emitter, out, shape->outs, outs.counter);
    LLVMValueRef row = range_position(emitter, self->outs, outs.counter);
    Range piece;
    CountedLoop pieces = range_each_part(emitter, self->ins, shape->ins, PIECE, &piece);
    Lines points =
        rows_of_points(self, self->filters, row, range_position(emitter, self->ins, piece.begin));
    LLVMValueRef sums = transform_back(self, points, TAPS, piece);
    CountedLoop ins = range_each(emitter, piece, NOTHING_CARRIED);
    sums = scratch_step(self->io, sums, range_position(emitter, piece, ins.counter), 1);
    convolver_write_filter(self->io, emit_multiply_add(emitter, out, shape->ins, ins.counter), sums,
                           PIECE);
    loop_end(emitter, &ins);
    loop_end(emitter, &pieces);
    loop_end(emitter, &outs);
}

// ---- Products ----

typedef struct {
    Planes result, left, right;
    bool transposes_left;
    Walk down, across;
    LLVMValueRef depth;
    LLVMValueRef accumulates; // An i1.
} Products;

static void multiply_in_registers(const Winograd *self, const Products *products,
                                  LLVMValueRef point) {
    Emitter *emitter = self->emitter;
    const Convolver *io = self->io;
    LLVMValueRef zero = emit_number(emitter, 0);
    LLVMValueRef row = range_position(emitter, products->down.range, products->down.at);
    LLVMValueRef column = range_position(emitter, products->across.range, products->across.at);
    int64_t width = ceil_divide(products->across.count, self->lanes);
    LLVMValueRef sums[MOST_SUMS];
    Carried carried = {sums, products->down.count * (int32_t)width};
    for (int i = 0; i < carried.count; i++) {
        sums[i] = LLVMConstNull(register_type(io->unit, DTYPE_F32, self->lanes));
    }
    int64_t strides[] = {products->left.row_stride, 1};
    int64_t down = strides[products->transposes_left];
    LLVMValueRef left = scratch_step(io, scratch_at(io, products->left.start), row, down);
    left = scratch_step(io, left, point, products->left.point_stride);
    LLVMValueRef right = plane_at(self, products->right, zero, column);
    right = scratch_step(io, right, point, products->right.point_stride);
    LLVMValueRef result = plane_at(self, products->result, row, column);
    result = scratch_step(io, result, point, products->result.point_stride);

    CountedLoop depth = range_each(emitter, (Range){zero, products->depth}, carried);
    left = scratch_step(io, left, depth.counter, strides[!products->transposes_left]);
    right = scratch_step(io, right, depth.counter, products->right.row_stride);
    for (int i = 0; i < carried.count; i++) {
        LLVMValueRef factor = scratch_load(io, left, i / width * down, 1);
        factor = emit_splat(io->unit, factor, self->lanes);
        LLVMValueRef vector = scratch_load(io, right, i % width * self->lanes, self->lanes);
        sums[i] = fused(io->unit, factor, vector, sums[i]);
    }
    loop_end(emitter, &depth);

    int64_t offsets[MOST_SUMS];
    Branch later = branch_begin(emitter, products->accumulates, carried);
    for (int i = 0; i < carried.count; i++) {
        offsets[i] = i / width * products->result.row_stride + i % width * self->lanes;
        sums[i] =
            binary(io->unit, LLVMFAdd, sums[i], scratch_load(io, result, offsets[i], self->lanes));
    }
    branch_end(emitter, &later);
    for (int i = 0; i < carried.count; i++) {
        scratch_store(io, result, offsets[i], sums[i]);
    }
}

static void multiply_points(const Winograd *self, Products products) {
    Walk down = products.down;
    CountedLoop points = count_to(self->io, SQUARE, NOTHING_CARRIED);
    while (walk_next(self->emitter, &products.across)) {
        for (products.down = down; walk_next(self->emitter, &products.down);) {
            multiply_in_registers(self, &products, points.counter);
        }
    }
    loop_end(self->emitter, &points);
}

// ---- Units ----

static Range take_block(const Winograd *self, LLVMValueRef *number, int64_t size, int64_t extent) {
    return nth_part(self->io, take_digit(self->io, number, ceil_divide(extent, size)), size,
                    extent);
}

// Sets the channels, and returns what is left of the number.
static LLVMValueRef enter_block(Winograd *self, LLVMValueRef number) {
    self->ins = take_block(self, &number, self->block_ins, self->shape->ins);
    self->outs = take_block(self, &number, self->block_outs, self->shape->outs);
    self->group = take_digit(self->io, &number, self->shape->groups);
    return number;
}

// A unit is a strip, for a block of outs. Those of one call share their filters.
static void convolve_strip(Winograd *self, Range units, LLVMValueRef unit) {
    Emitter *emitter = self->emitter;
    LLVMValueRef block = unit;
    self->rows = take_block(self, &block, self->strip, self->tiles);
    enter_block(self, block);
    Branch is_new = branch_begin(emitter, starts_anew(self->io, units, unit, self->rows.begin),
                                 NOTHING_CARRIED);
    transform_filters(self);
    branch_end(emitter, &is_new);
    transform_strip(self, true);
    multiply_points(
        self,
        (Products){self->places, self->windows, self->filters,
                   .down = walk_over(self->rows, self->tiles, REGISTER_ROWS),
                   .across = walk_over(self->outs, self->shape->outs, self->panel),
                   .depth = self->ins.end,
                   .accumulates = LLVMConstNull(register_type(self->io->unit, DTYPE_BOOL, 1))});
    write_strip(self);
}

// A unit is one part's block of filters.
static void sum_block(Winograd *self, LLVMValueRef unit) {
    Emitter *emitter = self->emitter;
    const Sliding *shape = self->shape;
    LLVMValueRef part = enter_block(self, unit);
    Range tiles = share_of_part(self->io, part, self->tiles);
    CountedLoop strips = range_each_part(emitter, tiles, ceil_divide(self->tiles, shape->parts),
                                         self->strip, &self->rows);
    transform_strip(self, true);
    transform_strip(self, false);
    Products products = {self->filters,
                         self->places,
                         self->windows,
                         .transposes_left = true,
                         .down = walk_over(self->outs, shape->outs, REGISTER_ROWS),
                         .across = walk_over(self->ins, shape->ins, self->panel),
                         .depth = range_position(emitter, self->rows, self->rows.end)};
    products.accumulates = emit_below(emitter, tiles.begin, self->rows.begin);
    multiply_points(self, products);
    loop_end(emitter, &strips);
    write_filters(self, part);
}

static void emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end, LLVMValueRef scratch) {
    Convolver io = convolver_begin(emitter, scratch);
    Range units = {begin, end};
    Winograd self = lay_out(&io.shape, &io.unit->x86);
    self.io = &io;
    self.emitter = emitter;
    CountedLoop loop = range_each(self.emitter, units, NOTHING_CARRIED);
    if (self.shape->made == CONVOLVED_WEIGHT) {
        sum_block(&self, loop.counter);
    } else {
        convolve_strip(&self, units, loop.counter);
    }
    loop_end(self.emitter, &loop);
}

const Method winograd_method = {takes, most_parts, needs, emit};
