// A transform is a pass down the columns and one along the rows, each a short loop over vectors of
// channels. Between them the values wait in the first-level cache: 36 would not fit in registers.
#include "codegen/cpu/convolution/patches.h"

#include "base/integer.h"
#include "codegen/instructions.h"

// Lines of vectors in scratch memory, for a piece of the channels.
typedef struct {
    LLVMValueRef address;
    int64_t along, between, panel, panel_stride;
} Lines;

// A transform along one axis.
typedef struct {
    Lines from, to;
    int lines, size;
    bool is_back; // Whether it goes from the points to `size` values, or the other way.
} Pass;

static LLVMValueRef line_at(const Convolver *io, Lines lines, LLVMValueRef line,
                            LLVMValueRef column) {
    LLVMValueRef address = scratch_step(io, lines.address, line, lines.between);
    if (lines.panel_stride != lines.panel) {
        LLVMValueRef panel = column;
        column = emit_digit(io->emitter, &panel, lines.panel);
        address = scratch_step(io, address, panel, lines.panel_stride);
    }
    return scratch_step(io, address, column, 1);
}

LLVMValueRef planes_at(const Convolver *io, Planes planes, LLVMValueRef row, LLVMValueRef column) {
    Lines rows = {scratch_at(io, planes.start), 0, planes.row_stride, planes.panel,
                  planes.panel_stride};
    return line_at(io, rows, row, column);
}

static Lines rows_of_points(const Convolver *io, Planes planes, LLVMValueRef row,
                            LLVMValueRef column) {
    return (Lines){planes_at(io, planes, row, column), planes.point_stride,
                   POINTS * planes.point_stride, planes.panel, planes.panel_stride};
}

// Of one of the two squares that a piece goes through, whose rows have `side` elements.
static Lines square_rows(const Convolver *io, int64_t square, int64_t side) {
    return (Lines){scratch_at(io, square * SQUARE * PIECE), PIECE, .between = side * PIECE};
}

static Lines square_columns(const Convolver *io, int64_t square, int64_t side) {
    return (Lines){scratch_at(io, square * SQUARE * PIECE), side * PIECE, .between = PIECE};
}

static void finish_line(const Convolver *io, Pass pass, LLVMValueRef *values, LLVMValueRef line,
                        LLVMValueRef column) {
    (pass.is_back ? transform_from_points : transform_to_points)(io->unit, values, pass.size);
    LLVMValueRef address = line_at(io, pass.to, line, column);
    for (int i = 0; i < (pass.is_back ? pass.size : POINTS); i++) {
        scratch_store(io, address, i * pass.to.along, values[i]);
    }
}

static void run_pass(const Convolver *io, Pass pass, Range piece) {
    Emitter *emitter = io->emitter;
    int lanes = io->unit->x86.lanes;
    Range columns = {emit_number(emitter, 0), range_position(emitter, piece, piece.end)};
    CountedLoop line = count_to(io, pass.lines, NOTHING_CARRIED);
    CountedLoop column = range_each_step(emitter, columns, lanes);
    LLVMValueRef address = line_at(io, pass.from, line.counter, column.counter);
    LLVMValueRef values[POINTS];
    for (int i = 0; i < (pass.is_back ? POINTS : pass.size); i++) {
        values[i] = scratch_load(io, address, i * pass.from.along, lanes);
    }
    finish_line(io, pass, values, line.counter, column.counter);
    loop_end(emitter, &column);
    loop_end(emitter, &line);
}

// ---- The tensor's side ----

typedef struct {
    LLVMValueRef row, exists;
} Pixel;

static Pixel find_pixel(const Convolver *io, const Patch *patch, LLVMValueRef down,
                        LLVMValueRef across) {
    Emitter *emitter = io->emitter;
    const Edge edges[] = {patch->depth, patch->down, patch->across};
    const LLVMValueRef steps[] = {emit_number(emitter, 0), down, across};
    Pixel pixel = {patch->volume, whole_of(register_type(io->unit, DTYPE_BOOL, 1), true)};
    for (int i = 0; i < COUNT_OF(edges); i++) {
        LLVMValueRef at = emit_multiply_add(emitter, steps[i], edges[i].step, edges[i].first);
        LLVMValueRef is_inside = emit_below(emitter, at, emit_number(emitter, edges[i].size));
        pixel.row = emit_multiply_add(emitter, pixel.row, edges[i].size, at);
        pixel.exists = binary(io->unit, LLVMAnd, pixel.exists, is_inside);
    }
    return pixel;
}

static Run find_run(const Convolver *io, const Patch *patch, LLVMValueRef row, const Walk *walk) {
    int64_t multiple = common_divisor(walk->step, io->shape.groups > 1 ? patch->extent : 0);
    return (Run){row, emit_multiply_add(io->emitter, patch->group, patch->extent, walk->at),
                 walk->count, multiple};
}

// Past an edge it reads row 0 and clears the bits, to save a branch.
static LLVMValueRef read_pixel(const Convolver *io, const Patch *patch, Pixel pixel,
                               const Walk *walk) {
    Unit *unit = io->unit;
    int lanes = unit->x86.lanes;
    if (patch->part == CONVOLVED_WEIGHT) {
        return convolver_read(io, patch->part, find_run(io, patch, pixel.row, walk), lanes);
    }
    LLVMValueRef row = choose(unit, pixel.exists, pixel.row, emit_number(io->emitter, 0));
    LLVMValueRef value = convolver_read(io, patch->part, find_run(io, patch, row, walk), lanes);
    LLVMValueRef mask = convert(unit, LLVMSExt, pixel.exists, register_type(unit, DTYPE_I32, 1));
    mask = emit_splat(unit, mask, lanes);
    return single_of_bits(unit, binary(unit, LLVMAnd, bits_of_single(unit, value), mask));
}

void patch_transform(const Convolver *io, const Patch *patch, Planes to, LLVMValueRef row,
                     LLVMValueRef column) {
    Emitter *emitter = io->emitter;
    Range piece;
    CountedLoop pieces = range_each_part(emitter, patch->channels, patch->extent, PIECE, &piece);
    Pass down = {.to = square_columns(io, 0, POINTS), .size = patch->side};
    CountedLoop line = count_to(io, patch->side, NOTHING_CARRIED);
    Walk walk = walk_over(piece, patch->extent, io->unit->x86.lanes);
    while (walk_next(emitter, &walk)) {
        LLVMValueRef values[POINTS];
        for (int i = 0; i < patch->side; i++) {
            Pixel pixel = find_pixel(io, patch, emit_number(emitter, i), line.counter);
            values[i] = read_pixel(io, patch, pixel, &walk);
        }
        finish_line(io, down, values, line.counter, range_position(emitter, piece, walk.at));
    }
    loop_end(emitter, &line);
    column = emit_multiply_add(emitter, range_position(emitter, patch->channels, piece.begin), 1,
                               column);
    Pass across = {square_rows(io, 0, POINTS), .lines = POINTS, .size = patch->side};
    across.to = rows_of_points(io, to, row, column);
    run_pass(io, across, piece);
    loop_end(emitter, &pieces);
}

static void write_places(const Convolver *io, const Patch *patch, Range piece, LLVMValueRef sums) {
    Emitter *emitter = io->emitter;
    CountedLoop places = count_to(io, (int64_t)RESULTS * RESULTS, NOTHING_CARRIED);
    LLVMValueRef down = places.counter;
    LLVMValueRef across = emit_digit(io->emitter, &down, RESULTS);
    Pixel pixel = find_pixel(io, patch, down, across);
    Branch inside = branch_begin(emitter, pixel.exists, NOTHING_CARRIED);
    sums = scratch_step(io, sums, places.counter, PIECE);
    for (Walk walk = walk_over(piece, patch->extent, LINE_SINGLES); walk_next(emitter, &walk);) {
        LLVMValueRef address = scratch_step(io, sums, range_position(emitter, piece, walk.at), 1);
        convolver_write(io, find_run(io, patch, pixel.row, &walk), address);
    }
    branch_end(emitter, &inside);
    loop_end(emitter, &places);
}

static void write_filters(const Convolver *io, const Patch *patch, Range piece, LLVMValueRef sums) {
    Emitter *emitter = io->emitter;
    Run taps = {.count = TAPS * TAPS, .multiple = 1};
    taps.column = emit_multiply_add(emitter, patch->depth.first, taps.count, NULL);
    CountedLoop ins = range_each(emitter, piece, NOTHING_CARRIED);
    taps.row = emit_multiply_add(emitter, ins.counter, 1, patch->volume);
    sums = scratch_step(io, sums, range_position(emitter, piece, ins.counter), 1);
    convolver_write_taps(io, taps, sums, PIECE);
    loop_end(emitter, &ins);
}

void patch_write(const Convolver *io, const Patch *patch, Planes from, LLVMValueRef row) {
    Emitter *emitter = io->emitter;
    int side = patch->side;
    Range piece;
    CountedLoop pieces = range_each_part(emitter, patch->channels, patch->extent, PIECE, &piece);
    Lines points =
        rows_of_points(io, from, row, range_position(emitter, patch->channels, piece.begin));
    run_pass(io, (Pass){points, square_rows(io, 0, side), POINTS, side, true}, piece);
    Pass down = {square_columns(io, 0, side), .lines = side, .size = side, .is_back = true};
    down.to = square_columns(io, 1, side);
    run_pass(io, down, piece);
    (patch->part == CONVOLVED_WEIGHT ? write_filters : write_places)(io, patch, piece,
                                                                     down.to.address);
    loop_end(emitter, &pieces);
}
