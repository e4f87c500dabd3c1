// The ways in which a GPU's threads share work, at the sizes where they change, against the CPU.
// The numbers are small and whole, so every order of summation is exact.
#include "base/integer.h"
#include "base/random.h"
#include "base/text.h"
#include "tests/support/model.h"

#include <math.h>

typedef struct {
    int rows, columns; // Of `x`, an f32 of whole numbers from -8 to 7. `h` is the same in f16.
    const char *expression;
    int elements;
    double tolerance;
} Form;

static ampc_trainer *evaluate(Arena *arena, const Form *forms, int count, const char *device) {
    Text text = {.arena = arena};
    for (int i = 0; i < count; i++) {
        text_print(&text, "input x%d : f32[%d, %d]\ninput h%d : f16[%d, %d]\n", i, forms[i].rows,
                   forms[i].columns, i, forms[i].rows, forms[i].columns);
    }
    text_print(&text, "forward {\n");
    for (int i = 0; i < count; i++) {
        text_print(&text, "x = x%d\nh = h%d\nat = arange(%d)\noutput y%d = cast(%s, f32)\n", i, i,
                   forms[i].columns, i, forms[i].expression);
    }
    text_print(&text, "}\n");
    ampc_trainer *trainer = model_open(text.data, (Setup){device, .threads = 1});
    for (int i = 0; i < count; i++) {
        size_t size = (size_t)forms[i].rows * (size_t)forms[i].columns;
        double *values = NEW(arena, double, size);
        for (size_t at = 0; at < size; at++) {
            values[at] = (double)(mix64(at) % 16) - 8;
        }
        feed(trainer, arena_format(arena, "x%d", i), values, size);
        feed(trainer, arena_format(arena, "h%d", i), values, size);
    }
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    return trainer;
}

static void compare(const Form *forms, int count) {
    require_simulator();
    Arena arena = {0};
    ampc_trainer *trainers[] = {evaluate(&arena, forms, count, "cpu"),
                                evaluate(&arena, forms, count, "cuda")};
    for (const Form *form = forms; form < forms + count; form++) {
        float *y[2];
        for (int i = 0; i < 2; i++) {
            y[i] = NEW(&arena, float, form->elements);
            CHECK_OK(ampc_read_output(trainers[i], arena_format(&arena, "y%d", (int)(form - forms)),
                                      y[i], (size_t)form->elements * sizeof(float)));
        }
        for (int at = 0; at < form->elements; at++) {
            double wanted = y[0][at];
            double got = y[1][at];
            if (got != wanted && !(isnan(got) && isnan(wanted)) &&
                !(fabs(got - wanted) <= form->tolerance * fabs(wanted) && isfinite(wanted))) {
                fail_at(PLACE(y), "%s of %d x %d has %g at %d, not %g", form->expression,
                        form->rows, form->columns, got, at, wanted);
            }
        }
    }
    ampc_close(trainers[0]);
    ampc_close(trainers[1]);
    arena_release(&arena);
}

#define WHOLE(rows, columns, expression, tolerance) \
    {rows, columns, expression, (rows) * (columns), tolerance}
#define SWEPT "x + sum(x - max(h - 10, 1, keep=true), 1, keep=true)"

Test(gpu_threads, rows_in_registers) {
    static const Form forms[] = {
        WHOLE(8, 768, SWEPT, 0),  WHOLE(6, 768, SWEPT, 0),  WHOLE(4, 1100, SWEPT, 0),
        WHOLE(2, 8192, SWEPT, 0), WHOLE(2, 8196, SWEPT, 0), WHOLE(4, 601, SWEPT, 0),
    };
    compare(forms, COUNT_OF(forms));
}

// The rows have no infinity, -inf in whole turns, only -inf, +inf, and NaN.
#define AWKWARD                                                        \
    "where(arange(5)[:, none] == 0, x, where(arange(5)[:, none] < 3, " \
    "where(at < 9000 or arange(5)[:, none] == 2, -inf, 10 * x), "      \
    "where(at == 77, where(arange(5)[:, none] == 3, inf, inf - inf * (x * x + 1)), x)))"

Test(gpu_threads, an_online_softmax) {
    static const Form forms[] = {
        WHOLE(5, 9220, "log_softmax(" AWKWARD ")", 1e-6),
        WHOLE(2, 9001, "softmax(x + at / 256)", 1e-5),
        WHOLE(3, 100, "softmax(4 * x)", 1e-5),
        {2, 16392, "cross_entropy(h + 0.5, 16391 * arange(2))", 2, 1e-6},
        {2, 16384,
         "sum(where(at < 16381, exp(x - max(where(at < 16381, x, -inf), 1, keep=true)), 0), 1)", 2,
         1e-6},
        // The largest is not that of all the terms.
        {2, 9216, "sum(exp(x - max(where(at < 2, x, -inf), 1, keep=true)), 1)", 2, 1e-5},
    };
    compare(forms, COUNT_OF(forms));
}

Test(gpu_threads, shared_columns) {
    static const Form forms[] = {
        {17, 3, "sum(x, 0)", 3, 0},
        {250, 72, "sum(h, 0) * min(h + 10, 0) + x[0]", 72, 0},
        {1999, 5, "max(x + arange(1999)[:, none], 0) + sum(x, 0)", 5, 0},
        {100, 33, "sum(x - max(x, 0), 0)", 33, 0},
        {64, 40, "sum(cast(x, i32), 0) + sum(x[:3], 0)", 40, 0},
        {9, 24, "argmax(h, 0)", 24, 0},
        {70, 24, "argmax(x - abs(arange(70)[:, none] - 40), 0)", 24, 0},
        {4100, 72, "sum(h, 0)", 72, 0},
        {90, 16, "sum(reshape(x, [3, 30, 16]), 1)", 48, 0},
    };
    compare(forms, COUNT_OF(forms));
}

Test(gpu_threads, two_rows_to_a_thread) {
    static const Form forms[] = {WHOLE(2048, 512, "x * x[0]", 0)};
    compare(forms, COUNT_OF(forms));
}

Test(gpu_threads, eight_bytes_move_as_a_word) {
    require_simulator();
    enum {
        ROWS = 20,
        COLUMNS = 24
    };
    const char *model = "input x : u8[20, 24]\n"
                        "forward {\n  output y = cast(sum(cast(x, i32), 0), u8)\n}\n";
    ampc_trainer *trainer = model_open(model, (Setup){"cuda", .threads = 1});
    double x[ROWS * COLUMNS];
    double sums[COLUMNS] = {0};
    for (int at = 0; at < COUNT_OF(x); at++) {
        x[at] = at < COLUMNS ? 7 * at : (double)(mix64((uint64_t)at) % 4);
        sums[at % COLUMNS] += x[at];
    }
    feed(trainer, "x", x, COUNT_OF(x));
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    for (size_t at = 0; at < COLUMNS; at++) {
        CHECK_NEAR(read_output(trainer, "y", at), sums[at], 0);
    }
    ampc_close(trainer);
}

// The gradient of `take` is a scatter. A third of the tokens are 5.
Test(gpu_threads, a_scatter_groups_its_indices) {
    require_simulator();
    enum {
        TOKENS = 300,
        WORDS = 700,
        WIDTH = 132
    };
    const char *model = "input tokens : i32[2, 150]\n"
                        "param w = zeros([700, 132])\n"
                        "forward {\n"
                        "  worth = reshape(arange(300), [2, 150, 1]) + arange(132)\n"
                        "  loss = sum(take(w, tokens) * worth)\n"
                        "}\n"
                        "optimizer (p, g, lr) {\n"
                        "  return p + g\n"
                        "}\n"
                        "train {\n"
                        "  precision = f32\n"
                        "  accumulate = 2\n"
                        "  lr = 1\n"
                        "}\n";
    double tokens[TOKENS];
    static float expected[WORDS][WIDTH];
    static float values[WORDS][WIDTH];
    for (int at = 0; at < TOKENS; at++) {
        int token = at % 3 ? (int)(mix64((uint64_t)at) % WORDS) : 5;
        tokens[at] = token;
        for (int column = 0; column < WIDTH; column++) {
            expected[token][column] += (float)(at + column);
        }
    }
    ampc_trainer *trainer = model_open(model, (Setup){.device = "cuda"});
    for (int i = 0; i < 2; i++) {
        feed(trainer, "tokens", tokens, TOKENS);
        CHECK_OK(ampc_train(trainer, 1));
    }
    CHECK_OK(ampc_read_tensor(trainer, "w", values, sizeof values));
    for (int at = 0; at < WORDS * WIDTH; at++) {
        CHECK(values[at / WIDTH][at % WIDTH] == expected[at / WIDTH][at % WIDTH]);
    }
    ampc_close(trainer);
}
