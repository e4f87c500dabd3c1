// The CPU's convolutions and their gradients against sums in f64, at sizes that reach each of its
// methods and their edges, and that would take the interpreter too long.
#include "tests/runtime/fixtures.h"

#include "base/random.h"
#include "base/text.h"
#include "tests/support/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// The gradient of `c` is the convolution itself. The optimizer puts each gradient in its place.
static const char model[] = "const channels = [1, 1, 1, 1]\n"
                            "const options = [[1], [1], [1], [0], [1]]\n"
                            "input unused : f32[]\n"
                            "forward {\n"
                            "  count, groups, ins, outs = channels\n"
                            "  size, kernel, stride, padding, dilation = options\n"
                            "  param x = zeros([count] + size + [groups * ins])\n"
                            "  param w = zeros([groups * outs, ins] + kernel)\n"
                            "  axes = [1, 2, 3][:len(size)]\n"
                            "  y = permute(x, [0, len(size) + 1] + axes)\n"
                            "  y = conv(y, w, stride, padding, dilation, groups)\n"
                            "  y = permute(y, [0] + [2, 3, 4][:len(size)] + [1])\n"
                            "  output result = y\n"
                            "  param c = zeros(shape(y))\n"
                            "  loss = sum(y * c)\n"
                            "}\n"
                            "optimizer (p, g, lr) {\n  return g\n}\n"
                            "train {\n  precision = f32\n  lr = 1\n}\n";

typedef struct {
    int size, kernel, stride, padding, dilation;
} Axis;

typedef struct {
    int count, groups, ins, outs;
    int rank;
    Axis axes[3];
    const char *narrow; // A 16-bit precision, or NULL. Then the operands are -1, 0 and 1...
    bool is_large;      // ...or those of x are near the largest f16, and the others small.
    const char *cpu;    // As in a Setup.
} Shape;

typedef struct {
    int count;
    double *values, *expected, *actual;
} Operand;

enum {
    X,
    W,
    C,
    OPERANDS
};

static const char *const names[] = {"x", "w", "c"};

static int count_places(Axis axis) {
    int span = (axis.kernel - 1) * axis.dilation + 1;
    return (axis.size + 2 * axis.padding - span) / axis.stride + 1;
}

static const char *print_options(Arena *arena, const Shape *shape) {
    Text text = {.arena = arena};
    for (int option = 0; option < 5; option++) {
        text_print(&text, "%s", option ? "], [" : "options=[[");
        for (const Axis *axis = shape->axes; axis < shape->axes + shape->rank; axis++) {
            int all[] = {axis->size, axis->kernel, axis->stride, axis->padding, axis->dilation};
            text_print(&text, "%s%d", axis == shape->axes ? "" : ", ", all[option]);
        }
    }
    text_print(&text, "]]");
    return text_string(&text);
}

static void fill(Arena *arena, const Shape *shape, Operand *operands) {
    int counts[] = {shape->count * shape->groups * shape->ins,
                    shape->groups * shape->outs * shape->ins,
                    shape->count * shape->groups * shape->outs};
    for (const Axis *axis = shape->axes; axis < shape->axes + shape->rank; axis++) {
        counts[X] *= axis->size;
        counts[W] *= axis->kernel;
        counts[C] *= count_places(*axis);
    }
    for (int which = 0; which < OPERANDS; which++) {
        int count = counts[which];
        operands[which] = (Operand){count, NEW(arena, double, count), NEW(arena, double, count),
                                    NEW(arena, double, count)};
        for (int i = 0; i < count; i++) {
            double value = random_uniform(mix64((uint64_t)which), (uint64_t)i);
            value = shape->narrow ? floor(3 * value) - 1 : 2 * value - 1;
            operands[which].values[i] = ldexp(value, !shape->is_large ? 0 : which == X ? 15 : -7);
        }
    }
}

// The pixel of x that a tap meets at a place of y, or -1.
static int find_pixel(const Shape *shape, int place, int tap) {
    int pixel = 0;
    int pixels = 1;
    for (const Axis *axis = shape->axes + shape->rank; axis-- > shape->axes;) {
        int at = place % count_places(*axis) * axis->stride - axis->padding +
                 tap % axis->kernel * axis->dilation;
        if (at < 0 || at >= axis->size) {
            return -1;
        }
        pixel += at * pixels;
        pixels *= axis->size;
        place /= count_places(*axis);
        tap /= axis->kernel;
    }
    return place * pixels + pixel;
}

static void differentiate(const Shape *shape, Operand x, Operand w, Operand c) {
    int outs = shape->groups * shape->outs;
    int taps = w.count / outs / shape->ins;
    for (int i = 0; i < c.count / outs * taps; i++) {
        int pixel = find_pixel(shape, i / taps, i % taps);
        for (int out = 0; pixel >= 0 && out < outs; out++) {
            int at = i / taps * outs + out;
            int element = (pixel * shape->groups + out / shape->outs) * shape->ins;
            int tap = out * shape->ins * taps + i % taps;
            for (int in = 0; in < shape->ins; in++, element++, tap += taps) {
                x.expected[element] += w.values[tap] * c.values[at];
                w.expected[tap] += x.values[element] * c.values[at];
                c.expected[at] += x.values[element] * w.values[tap];
            }
        }
    }
}

static Step compile_shape(Arena *arena, const Shape *shape) {
    const char *channels = arena_format(arena, "channels=[%d, %d, %d, %d]", shape->count,
                                        shape->groups, shape->ins, shape->outs);
    const char *precision =
        arena_format(arena, "precision=%s", shape->narrow ? shape->narrow : "f32");
    return model_compile(model, (Setup){"cpu",
                                        .defines = {channels, print_options(arena, shape),
                                                    precision, "loss_scale=1"},
                                        .cpu = shape->cpu});
}

static ampc_trainer *open_with(Step step, const Operand *operands, int threads) {
    ampc_trainer *trainer = step_open(step, (Setup){"cpu", .threads = threads});
    for (int i = 0; i < OPERANDS; i++) {
        write_values(trainer, names[i], operands[i].values, (size_t)operands[i].count);
    }
    return trainer;
}

// The largest error, as a part of the tensor's root mean square, that is not the result's rounding.
static double measure_error(const Shape *shape, Operand operand) {
    double rounding = !shape->narrow ? 0 : strcmp(shape->narrow, "f16") ? 0x1p-8 : 0x1p-11;
    double squares = 0;
    double largest = 0;
    for (int i = 0; i < operand.count; i++) {
        double wanted = operand.expected[i];
        double error = fabs(operand.actual[i] - wanted) - rounding * fabs(wanted);
        largest = isnan(error) ? INFINITY : fmax(largest, error);
        squares += wanted * wanted;
    }
    return largest ? largest / sqrt(squares / operand.count) : 0;
}

static void check_shape(Shape shape, double tolerance) {
    Arena arena = {0};
    Operand operands[OPERANDS];
    fill(&arena, &shape, operands);
    differentiate(&shape, operands[X], operands[W], operands[C]);
    Step step = compile_shape(&arena, &shape);
    for (int threads = 1; threads <= 3; threads += 2) {
        ampc_trainer *trainer = open_with(step, operands, threads);
        CHECK_OK(ampc_train(trainer, 1));
        for (int i = 0; i < OPERANDS; i++) {
            Operand operand = operands[i];
            size_t bytes = (size_t)operand.count * sizeof(double);
            const double *before = arena_copy(&arena, operand.actual, bytes);
            read_values(trainer, names[i], operand.actual, (size_t)operand.count);
            double error = measure_error(&shape, operand);
            cr_expect(error <= tolerance, "%s is off by %g, with %d x %d x %d to %d and %s",
                      names[i], error, shape.count, shape.groups, shape.ins, shape.outs,
                      print_options(&arena, &shape));
            CHECK(threads == 1 || !memcmp(before, operand.actual, bytes));
        }
        ampc_close(trainer);
    }
    free(step.bytes);
    arena_release(&arena);
}

#define SQUARE(...) .rank = 2, .axes = {{__VA_ARGS__}, {__VA_ARGS__}}

static const double direct_error = 3e-6;
static const double winograd_error = 2e-5;

Test(convolution, products_of_windows_are_exact_on_whole_numbers) {
    check_shape((Shape){1, 1, 3, 4, SQUARE(46, 7, 1, 3, 1), "f16"}, 0);   // Runs of 21 and of 28.
    check_shape((Shape){1, 1, 1, 12, SQUARE(104, 3, 1, 1, 1), "f16"}, 0); // Runs along k.
    check_shape((Shape){1, 1, 28, 70, SQUARE(10, 5, 1, 2, 1), "f16"}, 0); // Several blocks of k.
}

Test(convolution, direct_kernels_cover_segments_blocks_and_parts) {
    check_shape((Shape){2, 19, 1, 1, 2, {{5, 3, 2, 1, 1}, {531, 5, 2, 2, 1}}, "f16"}, 0);
    check_shape((Shape){3, 213, 1, 1, SQUARE(17, 7, 1, 3, 1), NULL}, direct_error);
    check_shape((Shape){1, 77, 1, 1, 2, {{3, 9, 1, 4, 1}, {125, 11, 1, 5, 1}}, "f16"}, 0);
    check_shape((Shape){1, 1, 1, 17, SQUARE(7, 3, 1, 0, 1), "f16"}, 0);
    check_shape((Shape){2, 5, 4, 4, SQUARE(23, 3, 1, 1, 1), NULL}, direct_error);
    check_shape((Shape){1, 2, 16, 16, SQUARE(9, 3, 2, 1, 1), "f16"}, 0);
    check_shape((Shape){2, 1, 3, 21, SQUARE(41, 7, 2, 3, 1), "bf16"}, 0);
}

Test(convolution, winograd_stays_within_its_error) {
    check_shape((Shape){4, 1, 35, 21, SQUARE(39, 3, 1, 1, 1), NULL}, winograd_error);
    check_shape((Shape){1, 1, 275, 149, 2, {{19, 3, 1, 0, 1}, {18, 3, 1, 3, 1}}, NULL},
                winograd_error);
    check_shape(
        (Shape){1, 1, 27, 29, 3, {{3, 2, 1, 1, 2}, {15, 3, 1, 2, 2}, {23, 3, 1, 1, 3}}, NULL},
        winograd_error);
    check_shape((Shape){2, 2, 28, 27, SQUARE(15, 3, 1, 1, 1), "f16", true}, winograd_error);
}

Test(convolution, agrees_with_the_tiles_of_avx512) {
    check_shape((Shape){2, 1, 51, 37, SQUARE(19, 3, 1, 1, 1), .cpu = wide_cpu()}, winograd_error);
    check_shape((Shape){2, 53, 1, 1, SQUARE(17, 7, 1, 3, 1), .cpu = wide_cpu()}, direct_error);
    check_shape((Shape){1, 3, 8, 8, SQUARE(19, 3, 2, 1, 1), .cpu = wide_cpu()}, direct_error);
    check_shape((Shape){1, 3, 16, 16, SQUARE(19, 3, 2, 1, 1), .cpu = wide_cpu()}, direct_error);
}

static int draw(uint64_t *state, int least, int most) {
    *state = mix64(*state);
    return least + (int)(*state % (uint64_t)(most - least + 1));
}

// In turn: depthwise, thin groups, a few channels for all, wide and strided, and Winograd's.
static Shape random_shape(uint64_t seed) {
    static const int ranges[][3][2] = {{{2, 40}, {1, 1}, {1, 1}},
                                       {{2, 9}, {1, 4}, {1, 5}},
                                       {{1, 1}, {1, 4}, {16, 40}},
                                       {{1, 2}, {16, 19}, {16, 19}},
                                       {{1, 1}, {26, 80}, {26, 80}}};
    const int(*range)[2] = ranges[seed % COUNT_OF(ranges)];
    bool is_winograd = range == ranges[COUNT_OF(ranges) - 1];
    Shape shape = {.count = draw(&seed, 1 + is_winograd, 3)};
    shape.groups = draw(&seed, range[0][0], range[0][1]);
    shape.ins = draw(&seed, range[1][0], range[1][1]);
    shape.outs = draw(&seed, range[2][0], range[2][1]);
    shape.rank = is_winograd ? 2 : draw(&seed, 1, 3);
    shape.narrow = (const char *[]){NULL, NULL, "f16", "bf16"}[draw(&seed, 0, 3)];
    for (Axis *axis = shape.axes; axis < shape.axes + shape.rank; axis++) {
        axis->kernel = is_winograd ? 3 : draw(&seed, 1, 9 / shape.rank + 1);
        axis->stride = is_winograd ? 1 : draw(&seed, 1, 3);
        axis->dilation = is_winograd || draw(&seed, 0, 1) ? 1 : draw(&seed, 2, 3);
        axis->padding = draw(&seed, 0, axis->kernel);
        axis->size = (axis->kernel - 1) * axis->dilation + draw(&seed, 1, 24 / shape.rank);
        axis->size += is_winograd ? 10 : 0;
    }
    return shape;
}

Test(convolution, random_shapes_agree) {
    for (uint64_t seed = 0; seed < 10; seed++) {
        check_shape(random_shape(seed), winograd_error);
    }
}

// What depends on it is not finite, and the other rows of the batch keep their bits.
static void check_infinity(Shape shape) {
    Arena arena = {0};
    Operand operands[OPERANDS];
    fill(&arena, &shape, operands);
    Step step = compile_shape(&arena, &shape);
    Operand y = operands[C];
    float *results[] = {NEW(&arena, float, y.count), NEW(&arena, float, y.count)};
    for (int i = 0; i < COUNT_OF(results); i++) {
        ampc_trainer *trainer = open_with(step, operands, 1);
        CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
        CHECK_OK(ampc_read_output(trainer, "result", results[i], (size_t)y.count * sizeof(float)));
        ampc_close(trainer);
        operands[X].values[0] = operands[X].values[operands[X].count / shape.count - 1] = INFINITY;
    }
    differentiate(&shape, operands[X], operands[W], y);
    int wrong = 0;
    for (int i = 0; i < y.count; i++) {
        wrong += i < y.count / shape.count ? isfinite(results[1][i]) && !isfinite(y.expected[i])
                                           : results[1][i] != results[0][i];
    }
    CHECK_INTEGER(wrong, 0);
    free(step.bytes);
    arena_release(&arena);
}

Test(convolution, an_infinity_shows_in_its_own_row_alone) {
    check_infinity((Shape){2, 1, 32, 32, SQUARE(15, 3, 1, 1, 1), NULL});
    check_infinity((Shape){2, 5, 1, 1, SQUARE(5, 3, 1, 1, 1), NULL});
}

// Where `mask` is 0, the loss is finite and one element of y's gradient is not. A window has one
// micro-batch, and `trained` says which of the two gradients is taken.
static const char masked_model[] =
    "const batch = 3\nconst options = [1, 1]\nconst trained = [1, 1]\n"
    "input x : f32[batch, 32, 15, 15]\ninput mask : f32[batch]\n"
    "forward {\n"
    "  groups, stride = options\n"
    "  param shift = zeros([32, 1, 1])\n"
    "  param w = reshape(sin(arange(9216 // groups) * 1.0), [32, 32 // groups, 3, 3])\n"
    "  y = conv(x + where(trained[0] > 0, shift, detach(shift)),\n"
    "           where(trained[1] > 0, w, detach(w)), stride, 1, 1, groups)\n"
    "  loss = mean(y * y, [1, 2, 3]) + sqrt(mask + (y[:, 31, -1, -1] - detach(y[:, 31, -1, -1])))\n"
    "}\n" PLAIN_SGD "train {\n  precision = f32\n  lr = 1\n}\n";

enum {
    MASKED_ROW = 32 * 15 * 15
};

// Winograd's, groups, and a product for each phase.
static const char *const masked_options[] = {"options=[1, 1]", "options=[8, 2]", "options=[1, 2]"};

static ampc_report train_masked(ampc_trainer *trainer, size_t rows, double last_x,
                                double last_mask) {
    static double x[3 * MASKED_ROW];
    for (int i = 0; i < COUNT_OF(x); i++) {
        x[i] = i < 2 * MASKED_ROW ? random_uniform(1, (uint64_t)i) : last_x;
    }
    feed(trainer, "x", x, rows * MASKED_ROW);
    feed(trainer, "mask", (double[]){1, 1, last_mask}, rows);
    CHECK_OK(ampc_train(trainer, rows));
    return next_report(trainer);
}

Test(convolution, each_gradient_shows_the_skip_what_is_not_finite) {
    for (int i = 0; i < 2 * COUNT_OF(masked_options); i++) {
        const char *trained = i % 2 ? "trained=[0, 1]" : "trained=[1, 0]";
        ampc_trainer *trainer =
            model_open(masked_model, (Setup){"cpu", .defines = {masked_options[i / 2], trained}});
        uint32_t before = checksum_tensors(trainer);
        ampc_report report = train_masked(trainer, 3, 1, 0);
        CHECK_INTEGER(report.outcome, AMPC_OUTCOME_OVERFLOW);
        CHECK(!strcmp(report.culprit, i % 2 ? "w" : "shift"));
        CHECK_INTEGER(train_masked(trainer, 3, NAN, 1).outcome, AMPC_OUTCOME_NONFINITE_LOSS);
        CHECK_INTEGER(checksum_tensors(trainer), before);
        ampc_close(trainer);
    }
}

Test(convolution, a_short_micro_batch_trains_as_a_smaller_batch_does) {
    for (int i = 0; i < COUNT_OF(masked_options); i++) {
        ampc_report reports[2];
        for (int is_short = 0; is_short < 2; is_short++) {
            Setup setup = {"cpu", .defines = {masked_options[i], is_short ? "batch=3" : "batch=2"}};
            ampc_trainer *trainer = model_open(masked_model, setup);
            if (is_short) { // Is skipped, and leaves its NaNs about.
                train_masked(trainer, 3, NAN, 0);
            }
            reports[is_short] = train_masked(trainer, 2, 0, 0);
            ampc_close(trainer);
        }
        CHECK_NEAR(reports[1].loss / reports[0].loss, 1, winograd_error);
        CHECK_NEAR(reports[1].grad_norm / reports[0].grad_norm, 1, winograd_error);
    }
}
