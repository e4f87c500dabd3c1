// The decisions of attention's dropout, against what independent ones would give.
#include "tests/support/model.h"

#include <math.h>
#include <stdlib.h>

enum {
    SIDE = 256,
    HEADS = 2,
    WINDOWS = 2,
    LINES = WINDOWS * HEADS * SIDE,
    POINTS = LINES * SIDE,
};

// All weights are equal and v is the identity, so a window leaves dropout's factors in `kept`.
static const char model[] =
    "const rate = 0\nparam kept = zeros([1, 2, 256, 256])\n"
    "forward {\n"
    "  v = expand(256.0 * (arange(256)[:, none] == arange(256)), [1, 1, 256, 256])\n"
    "  y = attention(zeros([1, 2, 256, 1]), zeros([1, 1, 256, 1]), v, dropout=rate)\n"
    "  loss = sum(y * kept)\n"
    "}\n"
    "optimizer (p, g, lr) {\n  return g\n}\n"
    "train {\n  precision = f32\n  lr = 1\n}\n";

static double *draw_factors(const char *rate) {
    double *factors = malloc(POINTS * sizeof *factors);
    ampc_trainer *trainer = model_open(model, (Setup){"cpu", .defines = {rate}});
    for (size_t at = 0; at < POINTS; at += POINTS / WINDOWS) {
        CHECK_OK(ampc_train(trainer, 1));
        next_report(trainer);
        read_values(trainer, "kept", factors + at, POINTS / WINDOWS);
    }
    ampc_close(trainer);
    return factors;
}

typedef struct {
    uint64_t bits[SIDE / 64];
} Line;

static int count_both(const Line *a, const Line *b) {
    int count = 0;
    for (int i = 0; i < SIDE / 64; i++) {
        count += __builtin_popcountll(a->bits[i] & b->bits[i]);
    }
    return count;
}

// Lines are the rows, or the columns, of every head and window. Each statistic is in standard
// deviations, so it has the mean 0 and the variance 1. The squares of the overlaps sum over all
// rectangles of 2 x 2 decisions.
static void check_lines(const Line *lines, double share) {
    double sum = 0;
    double squares = 0;
    double pair_squares = 0;
    for (const Line *a = lines; a < lines + LINES; a++) {
        double own = count_both(a, a);
        double excess = (own - SIDE * share) / sqrt(SIDE * share * (1 - share));
        sum += excess;
        squares += excess * excess;
        for (const Line *b = lines; b < a; b++) {
            double other = count_both(b, b);
            double variance = own * (SIDE - own) * other * (SIDE - other) / SIDE / SIDE;
            double overlap = (count_both(a, b) - own * other / SIDE) / sqrt(variance / (SIDE - 1));
            CHECK(fabs(overlap) < 7.5);
            pair_squares += overlap * overlap;
        }
    }
    double pairs = LINES * (LINES - 1) / 2.0;
    CHECK_NEAR(sum / sqrt(LINES), 0, 4);
    CHECK_NEAR(squares / LINES, 1, 4 * sqrt(2.0 / LINES));
    CHECK_NEAR(pair_squares / pairs, 1, 4 * sqrt(2 / pairs));
}

static void check_independence(const char *define, double rate) {
    double *factors = draw_factors(define);
    Line rows[LINES] = {0};
    Line columns[LINES] = {0};
    for (int at = 0; at < POINTS; at++) {
        uint64_t drops = factors[at] == 0;
        CHECK(drops || fabs(factors[at] * (1 - rate) - 1) < 1e-6);
        int row = at / SIDE % SIDE;
        int column = at % SIDE;
        rows[at / SIDE].bits[column / 64] |= drops << column % 64;
        columns[at / SIDE - row + column].bits[row / 64] |= drops << row % 64;
    }
    check_lines(rows, rate);
    check_lines(columns, rate);
    free(factors);
}

Test(attention_dropout, no_line_tells_of_another) {
    check_independence("rate=0.1", 0.1);
    check_independence("rate=0.5", 0.5);
}

Test(attention_dropout, a_rate_of_one_keeps_nothing) {
    double *factors = draw_factors("rate=1");
    for (int at = 0; at < POINTS; at++) {
        CHECK(factors[at] == 0);
    }
    free(factors);
}
