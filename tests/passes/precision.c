// Sixteen bits are real on every device: they round, overflow and underflow.
#include "tests/support/model.h"

#include <math.h>

// The gradient of the product is `factor`, and that of `w` is factor * x.
static const char model[] = "const batch = 1\nconst first = 1\n"
                            "input x : f32[batch, 1]\ninput factor : f32[batch, 1]\n"
                            "param w = first * ones([1, 1])\n"
                            "forward {\n  loss = factor * matmul(x, w)\n}\n"
                            "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\n"
                            "train {\n  lr = 0\n}\n";

static ampc_report window(ampc_trainer *trainer, double x, double factor) {
    FEED(trainer, "x", x);
    FEED(trainer, "factor", factor);
    CHECK_OK(ampc_train(trainer, 1));
    return next_report(trainer);
}

static ampc_report only_window(Setup setup, double x, double factor) {
    ampc_trainer *trainer = model_open(model, setup);
    ampc_report report = window(trainer, x, factor);
    ampc_close(trainer);
    return report;
}

TEST_ON_DEVICES(precision, a_scale_that_is_too_high_overflows_and_backs_off) {
    for (int fuse = 0; fuse <= 1; fuse++) {
        Setup setup = {device, .defines = {"loss_scale=dynamic(init=2**18)"}, .no_fuse = !fuse};
        ampc_trainer *trainer = model_open(model, setup);
        // The largest f16 is 65504, so 2^15 is the first scale to fit. The overflow is inf, not
        // NaN.
        for (int power = 18; power >= 15; power--) {
            ampc_report report = window(trainer, 1, 1);
            CHECK_NEAR(report.loss_scale, ldexp(1, power), 0);
            CHECK_INTEGER(report.outcome,
                          power > 15 ? AMPC_OUTCOME_OVERFLOW : AMPC_OUTCOME_APPLIED);
            CHECK_NEAR(report.loss, 1, 0);
        }
        CHECK_NEAR(window(trainer, 1, 1).grad_norm, 1, 0);
        ampc_close(trainer);
    }
}

TEST_ON_DEVICES(precision, the_same_scale_is_harmless_with_a_wider_exponent) {
    const char *precisions[] = {"precision=f32", "precision=bf16"};
    for (int i = 0; i < 2; i++) {
        Setup setup = {device, .defines = {"loss_scale=2**18", precisions[i]}};
        CHECK_NEAR(only_window(setup, 1, 1).grad_norm, 1, 0);
    }
}

TEST_ON_DEVICES(precision, a_tiny_gradient_needs_the_scale) {
    for (int fuse = 0; fuse <= 1; fuse++) {
        Setup unscaled = {device, .defines = {"loss_scale=1"}, .no_fuse = !fuse};
        CHECK_NEAR(only_window(unscaled, 1, 0x1p-26).grad_norm, 0, 0);
        CHECK_NEAR(only_window(unscaled, 1, 0x1p-24).grad_norm, 0x1p-24, 0); // Subnormal, and kept.
        CHECK_NEAR(only_window((Setup){device, .no_fuse = !fuse}, 1, 0x1p-26).grad_norm, 0x1p-26,
                   0);
    }
}

TEST_ON_DEVICES(precision, nan_is_caught_like_inf) {
    // The scaled gradient is inf, and x is 0.
    CHECK_INTEGER(only_window((Setup){.device = device}, 0, 1).outcome, AMPC_OUTCOME_OVERFLOW);
}

TEST_ON_DEVICES(precision, a_gradient_that_only_unscaling_overflows_is_caught) {
    Setup setup = {device, .defines = {"precision=f32", "loss_scale=2**-10", "first=0"}};
    CHECK_INTEGER(only_window(setup, 1e20, 1e20).outcome, AMPC_OUTCOME_OVERFLOW);
}

TEST_ON_DEVICES(precision, an_overflow_in_the_forward_pass_is_no_matter_for_the_scale) {
    ampc_trainer *trainer = model_open(model, (Setup){device, .defines = {"first=300"}});
    CHECK_INTEGER(window(trainer, 300, 1).outcome, AMPC_OUTCOME_NONFINITE_LOSS);
    CHECK_NEAR(window(trainer, 300, 1).loss_scale, 65536, 0);
    ampc_close(trainer);
    Setup wider = {device, .defines = {"first=300", "precision=bf16"}};
    CHECK_NEAR(only_window(wider, 300, 1).loss, 90112, 0);
}

TEST_ON_DEVICES(precision, operands_are_rounded) {
    const char *precisions[] = {"precision=f32", "precision=f16", "precision=bf16"};
    const double rounded[] = {1 + 0x1p-9 + 0x1p-12, 1 + 0x1p-9, 1};
    for (int i = 0; i < 3; i++) {
        Setup setup = {device, .defines = {"loss_scale=1", precisions[i]}};
        CHECK_NEAR(only_window(setup, rounded[0], 1).loss, rounded[i], 0);
    }
}

TEST_ON_DEVICES(precision, small_updates_add_up_in_the_master_weights) {
    ampc_trainer *trainer =
        model_open(model, (Setup){device, .defines = {"precision=bf16", "lr=0.001"}});
    for (int i = 0; i < 100; i++) {
        window(trainer, 1, 1);
    }
    CHECK_NEAR(read_value(trainer, "w", 0), 0.9, 1e-5);
    CHECK_NEAR(window(trainer, 1, 1).loss, 0.8984375, 0); // The 16-bit copy has followed.
    ampc_close(trainer);
}
