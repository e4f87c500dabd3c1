// For each group, the three products are:
//
//     result   rows            columns        depth
//     y        places of y     out            taps, in
//     x        places of x     in             taps, out
//     weight   out             taps, in       places of y, in parts
//
// The places of x that are a stride apart form a phase. They meet the same taps, and adjacent
// places of y. A block of the transpose takes one phase, and runs over those taps alone.
#include "codegen/gpu/convolution_implicit.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/gpu/block_product.h"
#include "codegen/instructions.h"

enum {
    MOST_PARTS = 256
};

// Where a tensor has a value for each axis. NULL stands for 0.
typedef struct {
    LLVMValueRef at[2 + MAX_SPATIAL];
} Coordinates;

typedef struct {
    Emitter *emitter;
    WholeConvolution whole;
    LLVMValueRef group;
    LLVMValueRef part, first_place; // Of the weight's gradient.
    // Of the transpose, along each axis: the phase, its first tap and the count of its taps.
    LLVMValueRef phase[MAX_SPATIAL], first_tap[MAX_SPATIAL], taps[MAX_SPATIAL];
} Implicit;

// ---- Sizes ----

static int64_t count_ins(const Convolution *c) {
    return c->weight.sizes[1];
}

static int64_t count_outs(const Convolution *c) {
    return c->weight.sizes[0] / convolution_groups(c);
}

static int64_t count_phases(const WholeConvolution *whole, int axis) {
    return whole->made == CONVOLVED_X ? whole->shape.stride[axis] : 1;
}

// These two are of the first phase. Another may have one fewer.
static int64_t count_places(const WholeConvolution *whole, int axis) {
    Type type = whole->made == CONVOLVED_X ? whole->shape.x : whole->shape.y;
    return ceil_divide(type.sizes[1 + axis], count_phases(whole, axis));
}

static int64_t count_taps(const WholeConvolution *whole, int axis) {
    return ceil_divide(whole->shape.weight.sizes[2 + axis], count_phases(whole, axis));
}

static ProductSizes sizes_of(const WholeConvolution *whole) {
    const Convolution *c = &whole->shape;
    int64_t batch = convolution_groups(c);
    int64_t places = c->x.sizes[0];
    int64_t taps = 1;
    for (int i = 0; i < c->rank; i++) {
        batch *= count_phases(whole, i);
        places *= count_places(whole, i);
        taps *= count_taps(whole, i);
    }
    const ProductSizes sizes[] = {
        [CONVOLVED_X] = {batch, places, count_ins(c), taps * count_outs(c)},
        [CONVOLVED_WEIGHT] = {batch, count_outs(c), taps * count_ins(c), places},
        [CONVOLVED_Y] = {batch, places, count_outs(c), taps * count_ins(c)},
    };
    return sizes[whole->made];
}

int64_t implicit_parts(const Convolution *convolution) {
    WholeConvolution whole = {.shape = *convolution, .made = CONVOLVED_WEIGHT};
    return block_tiling(sizes_of(&whole), 1, MOST_PARTS).parts;
}

int64_t implicit_blocks(const WholeConvolution *whole) {
    ProductSizes sizes = sizes_of(whole);
    BlockTiling tiling = block_tiling(sizes, whole->parts, whole->parts);
    return sizes.batch * whole->parts * ceil_divide(sizes.rows, tiling.rows) *
           ceil_divide(sizes.columns, tiling.columns);
}

// ---- Coordinates ----

static LLVMValueRef plus(Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    return a ? emit_multiply_add(emitter, a, 1, b) : b;
}

// An element's coordinates are the sum of a line's and a term's. Their offsets are worked out
// apart, so that the line's stay outside the loop. `bounded` has a bit for each axis along which
// the element may lie outside the tensor.
static Location locate(const Implicit *implicit, ConvolutionPart part, Coordinates line,
                       Coordinates term, unsigned bounded) {
    Emitter *emitter = implicit->emitter;
    Unit *unit = emitter->unit;
    const WholeTensor *tensor = &implicit->whole.tensors[part];
    const Strided *strided = &tensor->strided;
    LLVMValueRef exists = whole_of(register_type(unit, DTYPE_BOOL, 1), 1);
    LLVMValueRef offsets[] = {emit_number(emitter, strided->start), emit_number(emitter, 0)};
    for (int axis = 0; axis < strided->type.rank; axis++) {
        LLVMValueRef shares[] = {line.at[axis], term.at[axis]};
        for (int i = 0; i < 2; i++) {
            if (shares[i]) {
                offsets[i] =
                    emit_multiply_add(emitter, shares[i], strided->strides[axis], offsets[i]);
            }
        }
        if (bounded >> axis & 1) {
            LLVMValueRef at = plus(emitter, shares[0], shares[1]);
            exists = binary(unit, LLVMAnd, exists,
                            whole_is(unit, at, LLVMIntULT, strided->type.sizes[axis]));
        }
    }
    return (Location){tensor->slot, plus(emitter, offsets[0], offsets[1]), exists};
}

// Of y, or for the transpose of a phase of x.
static Coordinates split_place(const Implicit *implicit, LLVMValueRef place) {
    Coordinates split = {0};
    for (int i = implicit->whole.shape.rank - 1; i >= 0; i--) {
        split.at[1 + i] = emit_digit(implicit->emitter, &place, count_places(&implicit->whole, i));
    }
    split.at[0] = place;
    return split;
}

typedef struct {
    LLVMValueRef along[MAX_SPATIAL], channel;
} Tap;

// The last digit of a number that counts a phase's taps. Both divisions are by constants.
static LLVMValueRef take_tap(const Implicit *implicit, LLVMValueRef *number, int axis) {
    Emitter *emitter = implicit->emitter;
    int64_t most = count_taps(&implicit->whole, axis);
    LLVMValueRef taps = implicit->taps[axis];
    if (!taps || LLVMIsConstant(taps) || most == 1) {
        return emit_digit(emitter, number, most);
    }
    LLVMValueRef whole = *number;
    LLVMValueRef by_most = emit_quotient(emitter, whole, most);
    LLVMValueRef by_fewer = emit_quotient(emitter, whole, most - 1);
    *number = choose(emitter->unit, emit_equals(emitter, taps, most), by_most, by_fewer);
    return binary(emitter->unit, LLVMSub, whole, binary(emitter->unit, LLVMMul, *number, taps));
}

// Leaves in `number` what is left above the taps.
static Tap take_taps(const Implicit *implicit, LLVMValueRef *number) {
    Tap tap = {0};
    for (int i = implicit->whole.shape.rank - 1; i >= 0; i--) {
        tap.along[i] = take_tap(implicit, number, i);
    }
    return tap;
}

// Of a number that counts the channels of each tap in turn.
static Tap split_tap(const Implicit *implicit, LLVMValueRef number, int64_t channels) {
    LLVMValueRef channel = emit_digit(implicit->emitter, &number, channels);
    Tap tap = take_taps(implicit, &number);
    tap.channel = channel;
    return tap;
}

// Where a step can be of one tap, the taps come before further channels. The next steps then find
// most of their places in L1.
static Tap split_depth(const Implicit *implicit, Depth depth) {
    Emitter *emitter = implicit->emitter;
    const Convolution *c = &implicit->whole.shape;
    int64_t channels = implicit->whole.made == CONVOLVED_X ? count_outs(c) : count_ins(c);
    if (channels % STEP_DEPTH) {
        return split_tap(implicit, emit_multiply_add(emitter, depth.step, STEP_DEPTH, depth.within),
                         channels);
    }
    Tap tap = take_taps(implicit, &depth.step);
    tap.channel = emit_multiply_add(emitter, depth.step, STEP_DEPTH, depth.within);
    return tap;
}

static LLVMValueRef in_group(const Implicit *implicit, int64_t channels, LLVMValueRef channel) {
    return emit_multiply_add(implicit->emitter, implicit->group, channels, channel);
}

// ---- The elements of each tensor ----

// The element of x that a place of y meets at a tap.
static Location locate_window(const Implicit *implicit, LLVMValueRef place, Tap tap) {
    Emitter *emitter = implicit->emitter;
    const Convolution *c = &implicit->whole.shape;
    Coordinates corner = split_place(implicit, place);
    Coordinates within = {0};
    unsigned bounded = 0;
    for (int i = 0; i < c->rank; i++) {
        corner.at[1 + i] = emit_multiply_add(emitter, corner.at[1 + i], c->stride[i], NULL);
        within.at[1 + i] = emit_multiply_add(emitter, tap.along[i], c->dilation[i],
                                             emit_number(emitter, -c->padding[i]));
        bounded |= c->padding[i] ? 2U << i : 0;
    }
    within.at[1 + c->rank] = in_group(implicit, count_ins(c), tap.channel);
    return locate(implicit, CONVOLVED_X, corner, within, bounded);
}

// The element of y that a place of the block's phase meets at one of its taps.
static Location locate_source(const Implicit *implicit, LLVMValueRef place, Tap tap) {
    Emitter *emitter = implicit->emitter;
    const Convolution *c = &implicit->whole.shape;
    Coordinates nearest = split_place(implicit, place);
    Coordinates back = {0};
    unsigned bounded = 0;
    for (int i = 0; i < c->rank; i++) {
        LLVMValueRef ahead = emit_offset(emitter, implicit->phase[i], c->padding[i]);
        ahead = emit_quotient(emitter, ahead, c->stride[i]);
        back.at[1 + i] = emit_multiply_add(emitter, tap.along[i], -c->dilation[i], ahead);
        bounded |= 2U << i;
    }
    back.at[1 + c->rank] = in_group(implicit, count_outs(c), tap.channel);
    return locate(implicit, CONVOLVED_Y, nearest, back, bounded);
}

static Location locate_y(const void *context, LLVMValueRef place, LLVMValueRef out) {
    const Implicit *implicit = context;
    const Convolution *c = &implicit->whole.shape;
    Coordinates channel = {0};
    channel.at[1 + c->rank] = in_group(implicit, count_outs(c), out);
    return locate(implicit, CONVOLVED_Y, split_place(implicit, place), channel, 0);
}

static Location locate_x(const void *context, LLVMValueRef place, LLVMValueRef in) {
    const Implicit *implicit = context;
    const Convolution *c = &implicit->whole.shape;
    Coordinates at = split_place(implicit, place);
    unsigned bounded = 0;
    for (int i = 0; i < c->rank; i++) {
        at.at[1 + i] =
            emit_multiply_add(implicit->emitter, at.at[1 + i], c->stride[i], implicit->phase[i]);
        bounded |= c->x.sizes[1 + i] % c->stride[i] ? 2U << i : 0;
    }
    Coordinates channel = {0};
    channel.at[1 + c->rank] = in_group(implicit, count_ins(c), in);
    return locate(implicit, CONVOLVED_X, at, channel, bounded);
}

// The tap's channel counts those of x, or in the transpose those of y. `line` counts the others.
static Location locate_weight(const Implicit *implicit, LLVMValueRef line, Tap tap) {
    const Convolution *c = &implicit->whole.shape;
    bool transposes = implicit->whole.made == CONVOLVED_X;
    Coordinates across = {0};
    Coordinates along = {0};
    across.at[transposes] = line;
    along.at[!transposes] = tap.channel;
    across.at[0] = in_group(implicit, count_outs(c), across.at[0]);
    for (int i = 0; i < c->rank; i++) {
        along.at[2 + i] =
            emit_multiply_add(implicit->emitter, tap.along[i], count_phases(&implicit->whole, i),
                              implicit->first_tap[i]);
    }
    return locate(implicit, CONVOLVED_WEIGHT, across, along, 0);
}

// ---- The sides of each product ----

static Location locate_patch(const void *context, LLVMValueRef place, Depth depth) {
    const Implicit *implicit = context;
    Tap tap = split_depth(implicit, depth);
    return (implicit->whole.made == CONVOLVED_X ? locate_source : locate_window)(implicit, place,
                                                                                 tap);
}

static Location locate_filter(const void *context, LLVMValueRef line, Depth depth) {
    return locate_weight(context, line, split_depth(context, depth));
}

static LLVMValueRef place_in_part(const Implicit *implicit, Depth depth) {
    LLVMValueRef first = plus(implicit->emitter, depth.within, implicit->first_place);
    return emit_multiply_add(implicit->emitter, depth.step, STEP_DEPTH, first);
}

static Location locate_y_of_part(const void *context, LLVMValueRef out, Depth depth) {
    return locate_y(context, place_in_part(context, depth), out);
}

static Location locate_patch_of_part(const void *context, LLVMValueRef column, Depth depth) {
    const Implicit *implicit = context;
    Tap tap = split_tap(implicit, column, count_ins(&implicit->whole.shape));
    return locate_window(implicit, place_in_part(implicit, depth), tap);
}

static Location locate_weight_of_part(const void *context, LLVMValueRef out, LLVMValueRef column) {
    const Implicit *implicit = context;
    const Convolution *c = &implicit->whole.shape;
    out = emit_multiply_add(implicit->emitter, implicit->part, c->weight.sizes[0], out);
    return locate_weight(implicit, out, split_tap(implicit, column, count_ins(c)));
}

// ---- Blocks ----

// Returns the depth of the block's sums.
static LLVMValueRef take_phase(Implicit *implicit, LLVMValueRef *block) {
    Emitter *emitter = implicit->emitter;
    const Convolution *c = &implicit->whole.shape;
    LLVMValueRef depth = emit_number(emitter, count_outs(c));
    for (int i = c->rank - 1; i >= 0; i--) {
        int64_t stride = c->stride[i];
        int64_t kernel = c->weight.sizes[2 + i];
        implicit->phase[i] = emit_digit(emitter, block, stride);
        implicit->first_tap[i] = emit_remainder(
            emitter, emit_offset(emitter, implicit->phase[i], c->padding[i]), stride);
        implicit->taps[i] = emit_number(emitter, kernel / stride);
        if (kernel % stride) {
            LLVMValueRef reach = emit_multiply_add(emitter, implicit->first_tap[i], -1,
                                                   emit_number(emitter, kernel + stride - 1));
            implicit->taps[i] = emit_quotient(emitter, reach, stride);
        }
        depth = binary(emitter->unit, LLVMMul, depth, implicit->taps[i]);
    }
    return depth;
}

// Likewise. The parts take equal shares of the steps, as near as can be.
static LLVMValueRef take_part(Implicit *implicit, LLVMValueRef *block, int64_t places) {
    Emitter *emitter = implicit->emitter;
    Unit *unit = emitter->unit;
    int64_t parts = implicit->whole.parts;
    int64_t steps = ceil_divide(places, STEP_DEPTH);
    implicit->part = emit_digit(emitter, block, parts);
    LLVMValueRef ends[2];
    for (int i = 0; i < 2; i++) {
        LLVMValueRef before = emit_offset(emitter, implicit->part, i);
        LLVMValueRef extra =
            emit_quotient(emitter, emit_multiply_add(emitter, before, steps % parts, NULL), parts);
        ends[i] = emit_multiply_add(
            emitter, emit_multiply_add(emitter, before, steps / parts, extra), STEP_DEPTH, NULL);
    }
    implicit->first_place = ends[0];
    LLVMValueRef all = emit_number(emitter, places);
    return binary(unit, LLVMSub, choose(unit, emit_below(emitter, ends[1], all), ends[1], all),
                  ends[0]);
}

static LLVMValueRef take_tile(Emitter *emitter, LLVMValueRef *block, int64_t lines, int tile) {
    return emit_multiply_add(emitter, emit_digit(emitter, block, ceil_divide(lines, tile)), tile,
                             NULL);
}

// Blocks that read the same places are neighbours, so that they meet in L2.
void emit_implicit(Emitter *emitter, LLVMValueRef block, LLVMValueRef thread) {
    Implicit implicit = {emitter, .whole = whole_convolution_of(emitter->kernel)};
    const WholeConvolution *whole = &implicit.whole;
    ProductSizes sizes = sizes_of(whole);
    bool makes_weight = whole->made == CONVOLVED_WEIGHT;
    BlockProduct product = {
        .mma = {emitter, emitter->kernel->whole.operands.items->strided.type.dtype, thread},
        .tiling = block_tiling(sizes, whole->parts, whole->parts),
        .left = {sizes.rows, .runs_along_depth = !makes_weight, .is_read_again = !makes_weight,
                 .locate = makes_weight ? locate_y_of_part : locate_patch},
        .right = {sizes.columns, .runs_along_depth = whole->made == CONVOLVED_Y,
                  .is_read_again = makes_weight,
                  .locate = makes_weight ? locate_patch_of_part : locate_filter},
        .depth = emit_number(emitter, sizes.depth),
        .result = whole->tensors[whole->made].strided.type.dtype,
        .locate_result = makes_weight                 ? locate_weight_of_part
                         : whole->made == CONVOLVED_X ? locate_x
                                                      : locate_y,
        .context = &implicit,
    };
    product.right.first_line = take_tile(emitter, &block, sizes.columns, product.tiling.columns);
    if (whole->made == CONVOLVED_X) {
        product.depth = take_phase(&implicit, &block);
    }
    implicit.group = emit_digit(emitter, &block, convolution_groups(&whole->shape));
    product.left.first_line = take_tile(emitter, &block, sizes.rows, product.tiling.rows);
    if (makes_weight) {
        product.depth = take_part(&implicit, &block, sizes.depth);
    }
    emit_block_product(&product);
}
