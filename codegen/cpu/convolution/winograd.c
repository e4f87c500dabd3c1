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
// in f32, and what they make stays in the thread's caches. Taps along a third axis count as ins.
#include "codegen/cpu/convolution/winograd.h"

#include "base/integer.h"
#include "codegen/cpu/cache.h"
#include "codegen/cpu/convolution/patches.h"
#include "codegen/instructions.h"

enum {
    REGISTER_ROWS = 6,
    MOST_SUMS = 24,
    MOST_TERMS = 4096, // Of a result's sum at one point, which bounds scratch memory.
    STRIP_TILES = 24,
    BLOCK_FILTERS = 32 * 1024, // Unless that leaves fewer outs than a piece.
    FILTER_LEAD_BYTES = 2048,
    // The same cuts for the weight's gradient.
    SUMMED_TILES = 64,
    SUMMED_INS = 2 * PIECE,
    SUMMED_OUTS = 96,
    OUTS_MULTIPLE = 48,  // Whole registers as rows, and whole vectors as columns.
    SHORTEST_PART = 192, // In tiles.
    ENOUGH_BLOCKS = 16,  // For threads to share without any parts.
    // Transforming a tile takes as long as multiplying it for so many more channels, and a filter
    // as for so many more tiles. Measured, like the margin by which that estimate must win.
    TILE_COST = 8,
    FILTER_COST = 16,
    MARGIN_PERCENT = 25,
};

typedef struct {
    const Convolver *io;
    const Sliding *shape;
    Emitter *emitter;
    int64_t down, across, tiles; // In an image, and in all.
    int64_t strip, block_ins, block_outs;
    Planes windows, filters, places;
    int64_t scratch_elements;

    // Where the loops around the code being emitted are. Channels count within the group.
    LLVMValueRef group, depth_tap;
    Range rows, ins, outs;
} Winograd;

// A tile's places are a dilation apart, so that many tiles interleave.
static int64_t count_tiles(const Axis *axis) {
    return ceil_divide(axis->places, RESULTS * axis->dilation) * axis->dilation;
}

static int64_t count_terms(const Sliding *shape) {
    return shape->depth.taps * shape->ins;
}

static Winograd cut_up(const Sliding *shape) {
    Winograd self = {
        .shape = shape, .down = count_tiles(&shape->height), .across = count_tiles(&shape->width)};
    self.tiles = shape->count * shape->depth.places * self.down * self.across;
    if (shape->made == CONVOLVED_WEIGHT) {
        self.strip = even_share(ceil_divide(self.tiles, shape->parts), SUMMED_TILES, 1);
        self.block_ins = even_share(shape->ins, SUMMED_INS, PIECE);
        self.block_outs = even_share(shape->outs, SUMMED_OUTS, OUTS_MULTIPLE);
    } else {
        self.strip = even_share(self.tiles, STRIP_TILES, REGISTER_ROWS);
        self.block_ins = round_up(shape->ins, LINE_SINGLES);
        self.block_outs =
            even_share(shape->outs, max_of(BLOCK_FILTERS / count_terms(shape), PIECE), PIECE);
    }
    self.block_ins = min_of(self.block_ins, round_up(shape->ins, LINE_SINGLES));
    self.block_outs = min_of(self.block_outs, round_up(shape->outs, LINE_SINGLES));
    return self;
}

static Planes reserve_planes(Winograd *self, int64_t rows, int64_t row_stride, int64_t panel) {
    Planes planes = {self->scratch_elements, odd_lines(rows * row_stride), row_stride, panel,
                     panel};
    self->scratch_elements += SQUARE * planes.point_stride;
    return planes;
}

static Winograd lay_out(const Sliding *shape, const X86 *x86) {
    Winograd self = cut_up(shape);
    int64_t panel = (int64_t)x86->lanes * (x86->registers / 8);
    self.scratch_elements = PATCH_ELEMENTS;
    if (shape->made == CONVOLVED_WEIGHT) {
        self.windows = reserve_planes(&self, self.strip, odd_lines(self.block_ins), panel);
        self.places = reserve_planes(&self, self.strip, odd_lines(self.block_outs), panel);
        self.filters = reserve_planes(&self, self.block_outs, self.block_ins, panel);
        return self;
    }
    int64_t terms = count_terms(shape);
    self.filters = reserve_planes(&self, terms * ceil_divide(self.block_outs, panel), panel, panel);
    self.filters.panel_stride = terms * panel;
    // A row has all the points of its tile. The sums of each replace the windows of the one before,
    // which are still in the cache.
    int64_t columns = max_of(terms - shape->ins + self.block_ins, self.block_outs);
    columns = round_up(columns, LINE_SINGLES);
    self.places =
        (Planes){self.scratch_elements, columns, odd_lines((SQUARE + 1) * columns), panel, panel};
    self.windows = self.places;
    self.windows.start += columns;
    self.scratch_elements += self.strip * self.places.row_stride;
    return self;
}

// In multiplications, for one group.
static double estimate_cost(const Winograd *self) {
    const Sliding *shape = self->shape;
    double ins = (double)round_up(shape->ins, LINE_SINGLES);
    double outs = (double)round_up(shape->outs, LINE_SINGLES);
    double transformed = ins * (double)ceil_divide(shape->outs, self->block_outs) +
                         outs * (double)ceil_divide(shape->ins, self->block_ins);
    double tile = ins * outs + TILE_COST * transformed;
    return SQUARE * (double)shape->depth.taps *
           ((double)self->tiles * tile + FILTER_COST * ins * outs);
}

static bool is_plain(const Axis *axis) {
    return axis->taps == TAPS && axis->step == 1 && axis->spread == 1 &&
           axis->dilation <= axis->places;
}

static bool takes(const Sliding *shape) {
    if (!is_plain(&shape->height) || !is_plain(&shape->width) || shape->depth.spread > 1 ||
        count_terms(shape) > MOST_TERMS) {
        return false;
    }
    Winograd self = cut_up(shape);
    double plain = (double)shape->places * (double)(shape->taps * shape->ins * shape->outs);
    return estimate_cost(&self) * (100 + MARGIN_PERCENT) < plain * 100;
}

static int64_t count_blocks(const Winograd *self) {
    const Sliding *shape = self->shape;
    return shape->groups * ceil_divide(shape->ins, self->block_ins) *
           ceil_divide(shape->outs, self->block_outs) *
           (shape->made == CONVOLVED_WEIGHT ? shape->depth.taps : 1);
}

static int64_t most_parts(const Sliding *shape) {
    Winograd self = cut_up(shape);
    return count_blocks(&self) >= ENOUGH_BLOCKS ? 1 : self.tiles / SHORTEST_PART;
}

static WholeNeeds needs(const Sliding *shape, const X86 *x86) {
    Winograd self = lay_out(shape, x86);
    bool is_weight = shape->made == CONVOLVED_WEIGHT;
    int64_t units = is_weight ? shape->parts : ceil_divide(self.tiles, self.strip);
    int64_t points = is_weight ? shape->parts * shape->ins * shape->taps : shape->places;
    return (WholeNeeds){.units = count_blocks(&self) * units,
                        .scratch = self.scratch_elements * dtype_size(DTYPE_F32),
                        .depth = (int64_t)(estimate_cost(&self) / (double)(points * shape->outs))};
}

// ---- Tiles and filters ----

static Edge tile_edge(const Winograd *self, const Axis *axis, LLVMValueRef tile) {
    LLVMValueRef phase = emit_digit(self->emitter, &tile, axis->dilation);
    return (Edge){emit_multiply_add(self->emitter, tile, RESULTS * axis->dilation, phase),
                  axis->dilation, axis->places};
}

static Patch find_tile(const Winograd *self, LLVMValueRef number) {
    const Sliding *shape = self->shape;
    Patch tile = {shape->made == CONVOLVED_X ? CONVOLVED_X : CONVOLVED_Y, RESULTS,
                  .group = self->group, .channels = self->outs, .extent = shape->outs};
    tile.across = tile_edge(self, &shape->width, emit_digit(self->emitter, &number, self->across));
    tile.down = tile_edge(self, &shape->height, emit_digit(self->emitter, &number, self->down));
    tile.depth =
        (Edge){emit_digit(self->emitter, &number, shape->depth.places), 0, shape->depth.places};
    tile.volume = number;
    return tile;
}

static Edge window_edge(const Winograd *self, const Axis *axis, Edge tile, LLVMValueRef tap) {
    LLVMValueRef reach = axis_reach(self->io, axis, tile.first, tap);
    return (Edge){emit_offset(self->emitter, reach, -axis->lead), tile.step, axis->size};
}

static Patch find_window(const Winograd *self, LLVMValueRef number, LLVMValueRef depth_tap) {
    const Sliding *shape = self->shape;
    LLVMValueRef zero = emit_number(self->emitter, 0);
    Patch tile = find_tile(self, number);
    Patch window = {shape->source,         POINTS,
                    tile.volume,           .group = self->group,
                    .channels = self->ins, .extent = shape->ins};
    window.depth = window_edge(self, &shape->depth, tile.depth, depth_tap);
    window.down = window_edge(self, &shape->height, tile.down, zero);
    window.across = window_edge(self, &shape->width, tile.across, zero);
    return window;
}

static Edge filter_edge(const Winograd *self, const Axis *axis, LLVMValueRef tap) {
    bool is_reversed = self->shape->made == CONVOLVED_X;
    int64_t step = is_reversed ? -1 : 1;
    LLVMValueRef first = emit_number(self->emitter, is_reversed ? axis->taps - 1 : 0);
    return (Edge){emit_multiply_add(self->emitter, tap, step, first), step, axis->taps};
}

// Those that read one in, at one tap of the first axis.
static Patch find_filters(const Winograd *self, LLVMValueRef in, LLVMValueRef depth_tap) {
    const Sliding *shape = self->shape;
    Patch filters = {CONVOLVED_WEIGHT,     TAPS, in, .group = self->group, .channels = self->outs,
                     .extent = shape->outs};
    filters.depth = filter_edge(self, &shape->depth, depth_tap);
    filters.down = filters.across = filter_edge(self, &shape->width, emit_number(self->emitter, 0));
    return filters;
}

// ---- Products ----

typedef struct {
    Planes result, left, right;
    Walk down, across;
    LLVMValueRef depth;
    // For the weight's gradient, whose left side is transposed: whether the result holds sums.
    LLVMValueRef accumulates;
} Products;

// Sums in registers, and the addresses of their corners.
typedef struct {
    LLVMValueRef result, left, right;
    int64_t width;                 // In vectors.
    int64_t left_down, left_along; // Its strides.
    Carried sums;
} Registers;

static LLVMValueRef point_at(const Winograd *self, Planes planes, LLVMValueRef point,
                             LLVMValueRef row, LLVMValueRef column) {
    return scratch_step(self->io, planes_at(self->io, planes, row, column), point,
                        planes.point_stride);
}

// The planes are too large for the second-level cache, so each step asks for what comes later.
static void multiply_step(const Winograd *self, const Products *products, Registers registers,
                          LLVMValueRef depth) {
    const Convolver *io = self->io;
    int lanes = io->unit->x86.lanes;
    LLVMValueRef left = scratch_step(io, registers.left, depth, registers.left_along);
    LLVMValueRef right = scratch_step(io, registers.right, depth, products->right.row_stride);
    int64_t lead = FILTER_LEAD_BYTES;
    if (products->accumulates) {
        cache_prefetch_past(self->emitter, left,
                            products->left.point_stride * dtype_size(DTYPE_F32));
        lead = products->right.point_stride * dtype_size(DTYPE_F32);
    }
    cache_prefetch_past(self->emitter, right, lead);
    for (int i = 0; i < registers.sums.count; i++) {
        LLVMValueRef factor = scratch_load(io, left, i / registers.width * registers.left_down, 1);
        factor = emit_splat(io->unit, factor, lanes);
        LLVMValueRef vector = scratch_load(io, right, i % registers.width * lanes, lanes);
        registers.sums.values[i] = fused(io->unit, factor, vector, registers.sums.values[i]);
    }
}

static void store_sums(const Winograd *self, const Products *products, Registers registers) {
    const Convolver *io = self->io;
    int lanes = io->unit->x86.lanes;
    LLVMValueRef *sums = registers.sums.values;
    int64_t offsets[MOST_SUMS] = {0};
    for (int i = 0; i < registers.sums.count; i++) {
        offsets[i] =
            i / registers.width * products->result.row_stride + i % registers.width * lanes;
    }
    if (products->accumulates) {
        Branch later = branch_begin(self->emitter, products->accumulates, registers.sums);
        for (int i = 0; i < registers.sums.count; i++) {
            LLVMValueRef earlier = scratch_load(io, registers.result, offsets[i], lanes);
            sums[i] = binary(io->unit, LLVMFAdd, earlier, sums[i]);
        }
        branch_end(self->emitter, &later);
    }
    for (int i = 0; i < registers.sums.count; i++) {
        scratch_store(io, registers.result, offsets[i], sums[i]);
    }
}

static void multiply_in_registers(const Winograd *self, const Products *products,
                                  LLVMValueRef point) {
    Emitter *emitter = self->emitter;
    int lanes = self->io->unit->x86.lanes;
    bool is_transposed = products->accumulates;
    LLVMValueRef zero = emit_number(emitter, 0);
    LLVMValueRef row = range_position(emitter, products->down.range, products->down.at);
    LLVMValueRef column = range_position(emitter, products->across.range, products->across.at);
    Registers registers = {.width = ceil_divide(products->across.count, lanes),
                           .left_down = is_transposed ? 1 : products->left.row_stride,
                           .left_along = is_transposed ? products->left.row_stride : 1};
    registers.left = point_at(self, products->left, point, zero, zero);
    registers.left = scratch_step(self->io, registers.left, row, registers.left_down);
    registers.right = point_at(self, products->right, point, zero, column);
    registers.result = point_at(self, products->result, point, row, column);
    for (int i = 0; is_transposed && i < products->down.count; i++) {
        int64_t distance = i * products->result.row_stride * dtype_size(DTYPE_F32);
        cache_prefetch_past(emitter, registers.result, distance);
    }
    LLVMValueRef sums[MOST_SUMS];
    registers.sums = zero_sums(self->io, sums, products->down.count * registers.width, lanes);
    CountedLoop depth = range_each(emitter, (Range){zero, products->depth}, registers.sums);
    multiply_step(self, products, registers, depth.counter);
    loop_end(emitter, &depth);
    store_sums(self, products, registers);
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

// ---- The result, and the gradient of x ----

static Range take_block(const Winograd *self, LLVMValueRef *number, int64_t size, int64_t extent) {
    LLVMValueRef block = emit_digit(self->emitter, number, ceil_divide(extent, size));
    return range_part(self->emitter, block, size, extent);
}

// Sets the channels, and returns what is left of the number.
static LLVMValueRef enter_block(Winograd *self, LLVMValueRef number) {
    self->ins = take_block(self, &number, self->block_ins, self->shape->ins);
    self->outs = take_block(self, &number, self->block_outs, self->shape->outs);
    self->group = emit_digit(self->emitter, &number, self->shape->groups);
    return number;
}

static void transform_filters(const Winograd *self) {
    CountedLoop terms = count_to(self->io, count_terms(self->shape), NOTHING_CARRIED);
    LLVMValueRef depth_tap = terms.counter;
    LLVMValueRef in = emit_digit(self->emitter, &depth_tap, self->shape->ins);
    Patch filters = find_filters(self, in, depth_tap);
    patch_transform(self->io, &filters, self->filters, terms.counter,
                    emit_number(self->emitter, 0));
    loop_end(self->emitter, &terms);
}

static void transform_windows(const Winograd *self) {
    Emitter *emitter = self->emitter;
    CountedLoop tiles = range_each(emitter, self->rows, NOTHING_CARRIED);
    LLVMValueRef row = range_position(emitter, self->rows, tiles.counter);
    CountedLoop taps = count_to(self->io, self->shape->depth.taps, NOTHING_CARRIED);
    Patch window = find_window(self, tiles.counter, taps.counter);
    patch_transform(self->io, &window, self->windows, row,
                    emit_multiply_add(emitter, taps.counter, self->shape->ins, NULL));
    loop_end(emitter, &taps);
    loop_end(emitter, &tiles);
}

// A unit is a strip, for a block of outs. Those of one call share their filters.
static void convolve_strip(Winograd *self, Range units, LLVMValueRef unit) {
    Emitter *emitter = self->emitter;
    LLVMValueRef block = unit;
    self->rows = take_block(self, &block, self->strip, self->tiles);
    enter_block(self, block);
    LLVMValueRef is_new = starts_anew(self->io, units, unit, self->rows.begin);
    Branch branch = branch_begin(emitter, is_new, NOTHING_CARRIED);
    transform_filters(self);
    branch_end(emitter, &branch);
    transform_windows(self);
    multiply_points(
        self, (Products){self->places, self->windows, self->filters,
                         .down = walk_over(self->rows, self->tiles, REGISTER_ROWS),
                         .across = walk_over(self->outs, self->shape->outs, self->places.panel),
                         .depth = emit_number(emitter, count_terms(self->shape))});
    CountedLoop tiles = range_each(emitter, self->rows, NOTHING_CARRIED);
    Patch tile = find_tile(self, tiles.counter);
    patch_write(self->io, &tile, self->places, range_position(emitter, self->rows, tiles.counter));
    loop_end(emitter, &tiles);
}

// ---- The gradient of the weight ----

static void add_strip(const Winograd *self, LLVMValueRef accumulates) {
    Emitter *emitter = self->emitter;
    const Sliding *shape = self->shape;
    CountedLoop tiles = range_each(emitter, self->rows, NOTHING_CARRIED);
    LLVMValueRef row = range_position(emitter, self->rows, tiles.counter);
    Patch window = find_window(self, tiles.counter, self->depth_tap);
    patch_transform(self->io, &window, self->windows, row, emit_number(emitter, 0));
    Patch tile = find_tile(self, tiles.counter);
    patch_transform(self->io, &tile, self->places, row, emit_number(emitter, 0));
    loop_end(emitter, &tiles);
    multiply_points(self,
                    (Products){self->filters, self->places, self->windows,
                               walk_over(self->outs, shape->outs, REGISTER_ROWS),
                               walk_over(self->ins, shape->ins, self->filters.panel),
                               range_position(emitter, self->rows, self->rows.end), accumulates});
}

// A unit is one part's block of filters.
static void sum_block(Winograd *self, LLVMValueRef unit) {
    Emitter *emitter = self->emitter;
    const Sliding *shape = self->shape;
    LLVMValueRef part = enter_block(self, unit);
    self->depth_tap = emit_digit(self->emitter, &part, shape->depth.taps);
    Range tiles = share_of_part(self->io, part, self->tiles);
    CountedLoop strips = range_each_part(emitter, tiles, ceil_divide(self->tiles, shape->parts),
                                         self->strip, &self->rows);
    add_strip(self, emit_below(emitter, tiles.begin, self->rows.begin));
    loop_end(emitter, &strips);

    CountedLoop outs = range_each(emitter, self->outs, NOTHING_CARRIED);
    LLVMValueRef out = emit_multiply_add(emitter, part, shape->groups, self->group);
    out = emit_multiply_add(emitter, out, shape->outs, outs.counter);
    Patch filters = {CONVOLVED_WEIGHT,
                     TAPS,
                     emit_multiply_add(emitter, out, shape->ins, NULL),
                     .depth.first = self->depth_tap,
                     .channels = self->ins,
                     .extent = shape->ins};
    patch_write(self->io, &filters, self->filters,
                range_position(emitter, self->outs, outs.counter));
    loop_end(emitter, &outs);
}

static void emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end, LLVMValueRef scratch) {
    Convolver io = convolver_begin(emitter, scratch);
    Winograd self = lay_out(&io.shape, &io.unit->x86);
    self.io = &io;
    self.emitter = emitter;
    Range units = {begin, end};
    CountedLoop loop = range_each(emitter, units, NOTHING_CARRIED);
    if (io.shape.made == CONVOLVED_WEIGHT) {
        sum_block(&self, loop.counter);
    } else {
        convolve_strip(&self, units, loop.counter);
    }
    loop_end(emitter, &loop);
}

const Method winograd_method = {takes, most_parts, needs, emit};
