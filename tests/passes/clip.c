// The three kinds of clipping, under a loss scale, which none of them may see.
#include "tests/support/model.h"

#include <math.h>

// The gradients of `a` and `b` are the inputs `x` and `y`.
static const char model[] =
    "const batch = 1\ninput x : f32[batch, 2, 2]\ninput y : f32[batch]\n"
    "const first = 0\n"
    "param a = first * reshape(cast(arange(4) == 0, f32), [2, 2])\nparam b = zeros([1])\n"
    "forward {\n  loss = sum(x * a, [1, 2]) + y * b\n}\n"
    "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\n"
    "train {\n  precision = f32\n  loss_scale = 1024\n  lr = 1\n}\n";

typedef struct {
    const char *defines[2];
    double gradients[5], norm, changes[5];
} Case;

static const Case cases[] = {
    {{"clip=none"}, {3, 0, 0, 0, 4}, 5, {3, 0, 0, 0, 4}},
    {{"clip=by_norm(1)"}, {3, 0, 0, 0, 4}, 5, {0.6, 0, 0, 0, 0.8}},
    {{"clip=by_norm(6)"}, {3, 0, 0, 0, 4}, 5, {3, 0, 0, 0, 4}},
    {{"clip=by_norm(1)"}, {3e30, 0, 0, 0, 4e30}, 5e30, {0.6, 0, 0, 0, 0.8}},
    {{"clip=by_norm(1, order=inf)"}, {3, 0, 0, 0, -4}, 5, {0.75, 0, 0, 0, -1}},
    {{"clip=by_value(2)"}, {1, -2, -4, 2, 12}, 13, {1, -2, -2, 2, 2}},
    {{"clip=by_ratio(0.5, eps=0.2)", "first=2"},
     {3, 4, 0, 0.05, -12},
     13.000096,
     {0.6, 0.8, 0, 0.05, -0.1}},
};

static ampc_trainer *train_once(const char *device, const char *const *defines,
                                const double *gradients) {
    ampc_trainer *trainer = model_open(model, (Setup){device, .defines = {defines[0], defines[1]}});
    feed(trainer, "x", gradients, 4);
    feed(trainer, "y", gradients + 4, 1);
    CHECK_OK(ampc_train(trainer, 1));
    return trainer;
}

TEST_ON_DEVICES(clip, acts_on_true_gradients) {
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const Case *test = &cases[i];
        ampc_trainer *trainer = train_once(device, test->defines, test->gradients);
        CHECK_NEAR(next_report(trainer).grad_norm / test->norm, 1, 1e-6);
        for (size_t at = 0; at < 5; at++) {
            double first = at == 0 && test->defines[1] ? 2 : 0;
            CHECK_NEAR(first - read_value(trainer, at < 4 ? "a" : "b", at % 4), test->changes[at],
                       1e-6);
        }
        ampc_close(trainer);
    }
}

TEST_ON_DEVICES(clip, never_hides_an_infinite_gradient) {
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ampc_trainer *trainer = train_once(device, cases[i].defines, (double[]){1, 0, 0, 0, 1e36});
        ampc_report report = next_report(trainer);
        CHECK_INTEGER(report.outcome, AMPC_OUTCOME_OVERFLOW);
        CHECK_CONTAINS(report.culprit, "b");
        CHECK_NEAR(report.grad_norm, NAN, 0);
        CHECK_NEAR(read_value(trainer, "b", 0), 0, 0);
        ampc_close(trainer);
    }
}
