// Inputs on which a careless formula loses everything, against the same mathematics in f64.
#include "base/integer.h"
#include "tests/support/model.h"

#include <math.h>
#include <stdio.h>

enum {
    COUNT = 4
};

// Gives y, and the gradient of sum(y * PROBE) over x.
typedef void Reference(const double *x, double *y, double *gradient);

static const double probe[COUNT] = {1, -2, 0.5, 3};

// Over the elements `first`, `first + step` and so on.
static void normalise(const double *x, double *y, double *gradient, int first, int step) {
    double n = (double)COUNT / step;
    double mean = 0;
    double variance = 0;
    double probe_mean = 0;
    double along = 0;
    for (int i = first; i < COUNT; i += step) {
        mean += x[i] / n;
        probe_mean += probe[i] / n;
    }
    for (int i = first; i < COUNT; i += step) {
        variance += (x[i] - mean) * (x[i] - mean) / n;
    }
    for (int i = first; i < COUNT; i += step) {
        y[i] = (x[i] - mean) / sqrt(variance + 1e-5);
        along += probe[i] * y[i] / n;
    }
    for (int i = first; i < COUNT; i += step) {
        gradient[i] = (probe[i] - probe_mean - y[i] * along) / sqrt(variance + 1e-5);
    }
}

static void one_norm(const double *x, double *y, double *gradient) {
    normalise(x, y, gradient, 0, 1);
}

static void two_norms(const double *x, double *y, double *gradient) {
    normalise(x, y, gradient, 0, 2);
    normalise(x, y, gradient, 1, 2);
}

static void log_softmax(const double *x, double *y, double *gradient) {
    double top = fmax(fmax(x[0], x[1]), fmax(x[2], x[3]));
    double sum = 0;
    double probe_sum = 0;
    for (int i = 0; i < COUNT; i++) {
        sum += exp(x[i] - top);
        probe_sum += probe[i];
    }
    for (int i = 0; i < COUNT; i++) {
        y[i] = x[i] - top - log(sum);
        gradient[i] = probe[i] - exp(y[i]) * probe_sum;
    }
}

static void sigmoid(const double *x, double *y, double *gradient) {
    for (int i = 0; i < COUNT; i++) {
        y[i] = 1 / (1 + exp(-x[i]));
        gradient[i] = probe[i] * y[i] * (1 - y[i]);
    }
}

static void silu(const double *x, double *y, double *gradient) {
    sigmoid(x, y, gradient);
    for (int i = 0; i < COUNT; i++) {
        gradient[i] = probe[i] * y[i] + x[i] * gradient[i];
        y[i] *= x[i];
    }
}

// Far from 0, both forms of gelu are this.
static void relu(const double *x, double *y, double *gradient) {
    for (int i = 0; i < COUNT; i++) {
        y[i] = fmax(x[i], 0);
        gradient[i] = probe[i] * (x[i] > 0);
    }
}

static void sign(const double *x, double *y, double *gradient) {
    for (int i = 0; i < COUNT; i++) {
        y[i] = copysign(1, x[i]);
        gradient[i] = 0;
    }
}

// Windows of three along a row, and so of one real row and two of padding.
static void padded_maximum(const double *x, double *y, double *gradient) {
    for (int i = 0; i < COUNT; i++) {
        int best = i > 0 && x[i - 1] > x[i] ? i - 1 : i;
        best = i + 1 < COUNT && x[i + 1] > x[best] ? i + 1 : best;
        y[i] = x[best];
        gradient[best] += probe[i];
    }
}

static const struct {
    const char *expression;
    double x[COUNT];
    Reference *reference;
} cases[] = {
    {"batch_norm(reshape(x, [2, 2]))", {1, -3, 1.015625, -2.9921875}, two_norms},
    {"batch_norm(reshape(x, [4, 1]))", {1, 1 + 0x1p-20, 1, 1 - 0x1p-20}, one_norm},
    {"batch_norm(reshape(x, [4, 1]))", {10000, 10001, 9998, 10003}, one_norm},
    {"layer_norm(x)", {5, 5, 5, 5}, one_norm},
    {"layer_norm(x)", {1e6, 1e6 + 1, 1e6 - 2, 1e6 + 3}, one_norm},
    {"log_softmax(x)", {30000, 30001, -30000, 29998}, log_softmax},
    {"log_softmax(x)", {-1e30, -2e30, -3e30, -4e30}, log_softmax},
    {"-cross_entropy(expand(x, [4, 4]), arange(4))", {1e6, 1e6 + 1, -1e6, 1e6 - 2}, log_softmax},
    {"sigmoid(x)", {-1e30, -100, 100, 1e30}, sigmoid},
    {"silu(x)", {-1e30, -100, 100, 1e30}, silu},
    {"gelu(x)", {-1e15, -40, 40, 1e15}, relu},
    {"gelu_tanh(x)", {-1e15, -40, 40, 1e15}, relu},
    {"tanh(x)", {-1e30, -50, 50, 1e30}, sign},
    {"max_pool2d(reshape(x, [1, 1, 1, 4]), 3, stride=1, padding=1)",
     {-4, -9, -7, -2},
     padded_maximum},
};

TEST_ON_DEVICES(numerics, values_and_gradients_hold_at_the_extremes) {
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char text[1024];
        // A state takes y, because evaluation would use a batch norm's running statistics.
        snprintf(text, sizeof text,
                 "input probe : f32[4]\nparam x = zeros([4])\nstate y = zeros([4])\nforward {\n"
                 "  value = reshape(%s, [4])\n  y <- value\n  loss = 4 * value * probe\n}\n"
                 "optimizer (p, g, lr) {\n  return g\n}\ntrain {\n  precision = f32\n  lr = 1\n}\n",
                 cases[i].expression);
        ampc_trainer *trainer = model_open(text, (Setup){.device = device});
        double x[COUNT];
        write_values(trainer, "x", cases[i].x, COUNT);
        read_values(trainer, "x", x, COUNT);
        feed(trainer, "probe", probe, COUNT);
        CHECK_OK(ampc_train(trainer, 1));
        Place place = {__FILE__, __LINE__, cases[i].expression};
        check_integer(place, next_report(trainer).outcome, AMPC_OUTCOME_APPLIED);
        double y[COUNT];
        double gradient[COUNT] = {0};
        cases[i].reference(x, y, gradient);
        for (size_t at = 0; at < COUNT; at++) {
            check_near(place, read_value(trainer, "y", at), y[at], 1e-6 * (1 + fabs(y[at])));
            check_near(place, read_value(trainer, "x", at), gradient[at],
                       1e-5 * (1 + fabs(gradient[at])));
        }
        ampc_close(trainer);
    }
}

// Added one by one in f32, these sums would be off by a part in a hundred or stop growing at 2^24.
Test(numerics, very_long_sums_stay_accurate) {
    const char *model = "input x : f32[]\nforward {\n"
                        "  output whole = sum(expand(x, [40000003]))\n"
                        "  output rows = sum(expand(x, [2, 3000000]), 1)\n"
                        "  output columns = sum(expand(x, [3000000, 2]), 0)\n}\n";
    ampc_trainer *trainer = model_open(model, (Setup){.device = "cpu"});
    FEED(trainer, "x", 0.1);
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    CHECK_NEAR(read_output(trainer, "whole", 0) / (0.1F * 40000003.0), 1, 1e-5);
    CHECK_NEAR(read_output(trainer, "rows", 1) / (0.1F * 3e6), 1, 1e-5);
    CHECK_NEAR(read_output(trainer, "columns", 1) / (0.1F * 3e6), 1, 1e-5);
    ampc_close(trainer);
}

// Sums of x and of its squares would leave nothing of this variance. The pivot of the first picture
// is far out, and the third picture is padding.
TEST_ON_DEVICES(numerics, batch_norm_is_accurate_where_the_mean_dwarfs_the_deviation) {
    enum {
        PIXELS = 2 * 40 * 40
    };
    const char *model = "const batch = 3\ninput x : f32[batch, 1, 40, 40]\n"
                        "forward {\n  loss = batch_norm@n(x, momentum=1)\n}\n"
                        "optimizer (p, g, lr) {\n  return p - g\n}\ntrain {\n  lr = 1\n}\n";
    double x[PIXELS];
    double mean = 0;
    for (int i = 0; i < PIXELS; i++) {
        x[i] = (float)(10000 + (i == 20 * 40 + 20 ? 5 : sin(i)));
        mean += x[i] / PIXELS;
    }
    double variance = 0;
    for (int i = 0; i < PIXELS; i++) {
        variance += (x[i] - mean) * (x[i] - mean) / (PIXELS - 1);
    }
    ampc_trainer *trainer = model_open(model, (Setup){.device = device});
    feed(trainer, "x", x, PIXELS);
    CHECK_OK(ampc_train(trainer, 2));
    CHECK_INTEGER(next_report(trainer).outcome, AMPC_OUTCOME_APPLIED);
    CHECK_NEAR(read_value(trainer, "n.running_mean", 0), mean, 2e-3);
    CHECK_NEAR(read_value(trainer, "n.running_var", 0) / variance, 1, 2e-5);
    ampc_close(trainer);
}

// The larger window has more places than a byte can tell apart.
TEST_ON_DEVICES(numerics, max_pooling_gives_the_gradient_to_the_first_of_equals) {
    const char *model = "param w = minimum(arange(600) % 300, 280) * 1.0\n"
                        "forward {\n  loss = sum(max_pool1d(w[none, :300], 300)) + "
                        "sum(max_pool1d(w[none, 500:], 100))\n}\n"
                        "optimizer (p, g, lr) {\n  return g\n}\ntrain {\n  lr = 1\n}\n";
    ampc_trainer *trainer = model_open(model, (Setup){device, .defines = {"precision=f32"}});
    CHECK_OK(ampc_train(trainer, 1));
    double gradient[600];
    read_values(trainer, "w", gradient, COUNT_OF(gradient));
    for (int i = 0; i < COUNT_OF(gradient); i++) {
        CHECK_NEAR(gradient[i], i % 300 == 280, 0);
    }
    ampc_close(trainer);
}
