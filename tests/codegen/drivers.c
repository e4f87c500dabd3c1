// Runs kernels at the widths where a driver changes course: around a vector, an unrolled turn, a
// warp and a block. The numbers are small and whole, so every order of summation is exact.
#include "base/integer.h"
#include "codegen/compile.h"
#include "codegen/cpu/x86.h"
#include "tests/support/cpu.h"
#include "tests/support/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROWS = 3,
    MARGIN = 3,
    SUMS = 20, // More than pass through a block's shared memory at once.
};

static const int widths[] = {1, 3, 10, 17, 77, 256, 1030, 4104};

static double x_at(int row, int column) {
    return (row * 7 + column * 5) % 13 - 6;
}

static double row_total(int width, int row) {
    double total = 0;
    for (int column = 0; column < width; column++) {
        total += x_at(row, column);
    }
    return total;
}

// Two sweeps that gather, and one that writes.
static double swept(int width, int row, int column) {
    double largest = -INFINITY;
    for (int at = 0; at < width; at++) {
        largest = fmax(largest, x_at(row, at) - 10);
    }
    return x_at(row, column) + row_total(width, row) - width * largest;
}

static double down_columns(int width, int row, int column) {
    (void)width, (void)row;
    double total = 0;
    double least = INFINITY;
    for (int at = 0; at < ROWS; at++) {
        total += x_at(at, column);
        least = fmin(least, x_at(at, column) + 10);
    }
    return total * least;
}

static double shifted(int width, int row, int column) {
    (void)width;
    return column < MARGIN ? 9 : x_at(row, column - MARGIN);
}

static double looked_up(int width, int row, int column) {
    return x_at(row, (int)fabs(x_at(0, column)) % width);
}

// `x` is an f16 input of the width `n`.
static const struct {
    const char *name, *expression;
    int rows;
    double (*expected)(int width, int row, int column);
} forms[] = {
    {"swept", "x + sum(x - max(x - 10, 1, keep=true), 1, keep=true)", ROWS, swept},
    {"down", "sum(x, 0) * min(x + 10, 0)", 1, down_columns},
    {"shifted", "pad(x, 1, 3, 0, value=9)[:, :n]", ROWS, shifted},
    {"looked_up", "take(x, cast(abs(x[0]), i32) % n, axis=1)", ROWS, looked_up},
};

static const char *write_model(Arena *arena) {
    Text text = {.arena = arena};
    for (int i = 0; i < COUNT_OF(widths); i++) {
        text_print(&text, "input x%d : f16[%d, %d]\n", widths[i], ROWS, widths[i]);
    }
    text_print(&text, "forward {\n");
    for (int i = 0; i < COUNT_OF(widths); i++) {
        text_print(&text, "x = x%d\nn = %d\n", widths[i], widths[i]);
        for (int form = 0; form < COUNT_OF(forms); form++) {
            text_print(&text, "output %s%d = cast(%s, f32)\n", forms[form].name, widths[i],
                       forms[form].expression);
        }
    }
    text_print(&text, "}\n");
    return text.data;
}

static void feed_x(Arena *arena, ampc_trainer *trainer, const char *name, int width) {
    double *values = NEW(arena, double, ROWS *width);
    for (int at = 0; at < ROWS * width; at++) {
        values[at] = x_at(at / width, at % width);
    }
    feed(trainer, name, values, (size_t)ROWS * (size_t)width);
}

static void check_form(Arena *arena, ampc_trainer *trainer, int form, int width) {
    const char *name = arena_format(arena, "%s%d", forms[form].name, width);
    int count = forms[form].rows * width;
    float *values = NEW(arena, float, count);
    CHECK_OK(ampc_read_output(trainer, name, values, (size_t)count * sizeof *values));
    for (int at = 0; at < count; at++) {
        double expected = forms[form].expected(width, at / width, at % width);
        if (values[at] != expected) {
            fail_at(PLACE(values), "%s[%d] is %g, not %g", name, at, values[at], expected);
        }
    }
}

// `cpu` is NULL for the GPU.
static void check_widths(const char *cpu) {
    Arena arena = {0};
    Recipe recipe = {.for_cpu = cpu != NULL, .for_cuda = !cpu, .cpu = cpu};
    const char *model = write_model(&arena);
    source_add(&arena, &recipe.sources, "model.ir", model, strlen(model));
    Compilation result;
    Error error;
    if (!compile(&arena, &recipe, EMIT_STEP, NULL, &result, &error)) {
        fail_at(PLACE(compile), "%s", error.message);
    }
    Step step = {result.bytes.data, result.bytes.length};
    ampc_trainer *trainer = step_open(step, (Setup){cpu ? "cpu" : "cuda", .threads = 3});
    for (int i = 0; i < COUNT_OF(widths); i++) {
        feed_x(&arena, trainer, arena_format(&arena, "x%d", widths[i]), widths[i]);
    }
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    for (int i = 0; i < COUNT_OF(widths); i++) {
        for (int form = 0; form < COUNT_OF(forms); form++) {
            check_form(&arena, trainer, form, widths[i]);
        }
    }
    ampc_close(trainer);
    arena_release(&arena);
}

Test(drivers, every_width_with_avx2) {
    check_widths("x86-64-v3");
}

Test(drivers, every_width_with_avx512) {
    check_widths(wide_cpu());
}

Test(drivers, every_width_on_cuda) {
    require_simulator();
    check_widths(NULL);
}

TEST_ON_DEVICES(drivers, many_reductions_of_one_row) {
    enum {
        WIDTH = 1500
    };
    const char *model = "const sums = 1\n"
                        "input x : f32[3, 1500]\n"
                        "forward {\n"
                        "  total = 0\n"
                        "  for i in 0..sums {\n"
                        "    total = total + sum(x + i, 1)\n"
                        "  }\n"
                        "  output y = total\n"
                        "}\n";
    Arena arena = {0};
    const char *define = arena_format(&arena, "sums=%d", SUMS);
    ampc_trainer *trainer = model_open(model, (Setup){device, .defines = {define}});
    feed_x(&arena, trainer, "x", WIDTH);
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    for (int row = 0; row < ROWS; row++) {
        double expected = SUMS * (row_total(WIDTH, row) + WIDTH * (SUMS - 1) / 2.0);
        CHECK_NEAR(read_output(trainer, "y", (size_t)row), expected, 0);
    }
    ampc_close(trainer);
    arena_release(&arena);
}

// A row's threads all read its old state, and one of them writes the new.
TEST_ON_DEVICES(drivers, a_row_updates_its_own_state) {
    const char *model = "const n = 1\n"
                        "input x : f32[3, n]\n"
                        "param w = zeros([3, n])\n"
                        "forward {\n"
                        "  loss = w * x * 3 * n\n"
                        "}\n"
                        "optimizer (p, g, lr) {\n"
                        "  state s = ones([3, 1])\n"
                        "  moved = p + s\n"
                        "  s <- s + max(g, 1, keep=true)\n"
                        "  return moved\n"
                        "}\n"
                        "train {\n"
                        "  precision = f32\n"
                        "  lr = 1\n"
                        "}\n";
    Arena arena = {0};
    for (int width = 64; width <= 2048; width *= 32) {
        const char *define = arena_format(&arena, "n=%d", width);
        ampc_trainer *trainer = model_open(model, (Setup){device, .defines = {define}});
        feed_x(&arena, trainer, "x", width);
        CHECK_OK(ampc_train(trainer, 1));
        CHECK_OK(ampc_train(trainer, 1));
        CHECK_NEAR(read_value(trainer, "w", (size_t)width + 40), 1 + 7, 1e-4);
        CHECK_NEAR(read_value(trainer, "ampc.optimizer.w.s", 2), 13, 1e-4);
        ampc_close(trainer);
    }
    arena_release(&arena);
}

// So many tensors that their scalars need a table on the GPU, and go unoptimised on the CPU.
TEST_ON_DEVICES(drivers, the_update_of_hundreds_of_tensors) {
    const char *model = "input x : f32[2]\n"
                        "fn term(x, i) {\n"
                        "  param w = zeros([2])\n"
                        "  return w * x * where(i == 299, 4, where(i == 7, 3, 0))\n"
                        "}\n"
                        "forward {\n"
                        "  loss = 0\n"
                        "  for i in 0..300 {\n"
                        "    loss = loss + term@t.{i}(x, i)\n"
                        "  }\n"
                        "}\n"
                        "optimizer (p, g, lr) {\n"
                        "  return p - lr * g\n"
                        "}\n"
                        "train {\n"
                        "  loss_scale = 1024\n"
                        "  clip = by_norm(1)\n"
                        "  lr = 1\n"
                        "}\n";
    ampc_trainer *trainer = model_open(model, (Setup){.device = device});
    FEED(trainer, "x", 2, 0);
    CHECK_OK(ampc_train(trainer, 1));
    CHECK_NEAR(next_report(trainer).grad_norm, 5, 1e-6);
    CHECK_NEAR(read_value(trainer, "t.7.w", 0), -0.6, 1e-6);
    CHECK_NEAR(read_value(trainer, "t.299.w", 0), -0.8, 1e-6);

    FEED(trainer, "x", 1e36, 0);
    CHECK_OK(ampc_train(trainer, 1));
    CHECK_CONTAINS(next_report(trainer).culprit, "t.7.w");
    CHECK_NEAR(read_value(trainer, "t.299.w", 0), -0.8, 1e-6);
    ampc_close(trainer);
}

// A large launch gives each short row a part of a warp. The last warp has parts with no row.
Test(drivers, a_warp_reduces_several_short_rows) {
    require_simulator();
    enum {
        MANY_ROWS = 6555,
        WIDTH = 20
    };
    const char *model = "input x : f32[6555, 20]\n"
                        "forward {\n"
                        "  output y = x + sum(x - max(x - 10, 1, keep=true), 1, keep=true)\n"
                        "}\n";
    static float values[MANY_ROWS][WIDTH];
    for (int at = 0; at < MANY_ROWS * WIDTH; at++) {
        values[at / WIDTH][at % WIDTH] = (float)x_at(at / WIDTH, at % WIDTH);
    }
    ampc_trainer *trainer = model_open(model, (Setup){.device = "cuda"});
    CHECK_OK(ampc_set_input(trainer, "x", values, sizeof values));
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    CHECK_OK(ampc_read_output(trainer, "y", values, sizeof values));
    for (int at = 0; at < MANY_ROWS * WIDTH; at++) {
        CHECK(values[at / WIDTH][at % WIDTH] == swept(WIDTH, at / WIDTH, at % WIDTH));
    }
    ampc_close(trainer);
}

// The columns come in two blocks, of which the last ends in part of a vector, and the rows do not
// divide into the parts that are read side by side. The second sum needs the first maximum.
Test(drivers, long_columns_advance_together) {
    enum {
        HEIGHT = 23,
        WIDTH = 1043
    };
    const char *model = "input x : f32[23, 1043]\nforward {\n"
                        "  output y = sum(x - max(x, 0, keep=true), 0) * min(cast(x, i32), 0)\n}\n";
    static double x[HEIGHT * WIDTH];
    for (int at = 0; at < HEIGHT * WIDTH; at++) {
        x[at] = at * 7919 % 101 - 50;
    }
    ampc_trainer *trainer = model_open(model, (Setup){"cpu", .threads = 2});
    feed(trainer, "x", x, COUNT_OF(x));
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    for (int column = 0; column < WIDTH; column++) {
        double total = 0;
        double largest = -INFINITY;
        double least = INFINITY;
        for (int at = column; at < HEIGHT * WIDTH; at += WIDTH) {
            total += x[at];
            largest = fmax(largest, x[at]);
            least = fmin(least, x[at]);
        }
        CHECK_NEAR(read_output(trainer, "y", (size_t)column), (total - HEIGHT * largest) * least,
                   0);
    }
    ampc_close(trainer);
}

Test(drivers, a_large_result_is_written_past_the_caches) {
    const char *model = "input x : f32[1024, 1]\nforward {\n"
                        "  output y = x + arange(4096)\n}\n";
    ampc_trainer *trainer = model_open(model, (Setup){"cpu", .threads = 2});
    double x[1024];
    for (int row = 0; row < COUNT_OF(x); row++) {
        x[row] = 4096.0 * row;
    }
    feed(trainer, "x", x, COUNT_OF(x));
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    static float y[1024 * 4096];
    CHECK_OK(ampc_read_output(trainer, "y", y, sizeof y));
    int wrong = 0;
    for (int at = 0; at < COUNT_OF(y); at++) {
        wrong += y[at] != (float)at;
    }
    CHECK_INTEGER(wrong, 0);
    ampc_close(trainer);
}
