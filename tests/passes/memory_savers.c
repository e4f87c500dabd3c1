// The settings that trade something for memory: `recompute`, `master_weights` and `trainable`.
#include "base/integer.h"
#include "tests/support/model.h"

#include <math.h>

static const char noisy[] =
    "const batch = 4\ninput x : f32[batch, 3]\n"
    "fn block(h) {\n  return h + linear@out(dropout(tanh(batch_norm@norm(linear@in(h, 8))), 0.5), "
    "3)\n}\n"
    "forward {\n  loss = block@b.1(block@b.0(x)) ** 2\n}\n"
    "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\ntrain {\n  precision = f32\n  lr = "
    "0.1\n}\n";

TEST_ON_DEVICES(recompute, draws_the_same_masks_and_moves_statistics_once) {
    const char *const defines[] = {"recompute=[]", "recompute=[\"b.*\"]", "recompute=[\"*.norm\"]"};
    uint32_t checksums[COUNT_OF(defines)];
    for (int i = 0; i < COUNT_OF(defines); i++) {
        // Unfused, each sum has one order, so the bits must agree.
        ampc_trainer *trainer =
            model_open(noisy, (Setup){device, .defines = {defines[i]}, .no_fuse = true});
        for (int window = 0; window < 2; window++) {
            FEED(trainer, "x", 1, 2, 3, -1, 0, 4, 2, 2, -3, 0, 1, 1);
            CHECK_OK(ampc_train(trainer, 4));
            CHECK_INTEGER(next_report(trainer).outcome, AMPC_OUTCOME_APPLIED);
        }
        checksums[i] = checksum_tensors(trainer);
        CHECK_INTEGER(checksums[i], checksums[0]);
        ampc_close(trainer);
    }
}

enum {
    WIDTH = 1024
};

static const char wide[] =
    "const batch = 1\nconst first = 1\ninput x : f32[batch, 1]\n"
    "param w = first * ones([1, 1024])\nparam frozen = ones([1, 1])\nparam gain = 1 + 2 ** -20\n"
    "forward {\n  loss = sum(matmul(matmul(x * gain, frozen), w), 1)\n}\n"
    "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\n"
    "train {\n  trainable = [\"w\"]\n  loss_scale = 1\n  lr = 0.001\n}\n";

TEST_ON_DEVICES(master_weights, without_them_small_updates_add_up_on_average) {
    const struct {
        const char *precision, *lr;
        double change, spacing;
    } cases[] = {{"precision=bf16", "lr=0.001", 0.1, 0x1p-8},
                 {"precision=f16", "lr=0.0001", 0.01, 0x1p-11}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Setup setup = {device,
                       .defines = {"master_weights=false", cases[i].precision, cases[i].lr}};
        ampc_trainer *trainer = model_open(wide, setup);
        CHECK_INTEGER(find_tensor(trainer, "w", false).bytes, 2 * WIDTH);
        for (int window = 0; window < 100; window++) {
            FEED(trainer, "x", 1);
            CHECK_OK(ampc_train(trainer, 1));
        }
        double values[WIDTH];
        read_values(trainer, "w", values, WIDTH);
        double mean = 0;
        for (int at = 0; at < WIDTH; at++) {
            mean += values[at] / WIDTH;
        }
        // Four standard deviations of the mean, a rounding's being at most half the spacing.
        CHECK_NEAR(mean, 1 - cases[i].change, 4 * cases[i].spacing / 2 * sqrt(100.0 / WIDTH));
        ampc_close(trainer);
    }
}

TEST_ON_DEVICES(master_weights, without_them_an_update_past_the_range_is_divergence) {
    ampc_trainer *trainer =
        model_open(wide, (Setup){device, .defines = {"master_weights=false", "lr=1e5"}});
    FEED(trainer, "x", 1);
    CHECK_OK(ampc_train(trainer, 1));
    CHECK_FAILS(ampc_wait(trainer), AMPC_DIVERGED, "`w`");
    ampc_close(trainer);
}

TEST_ON_DEVICES(trainable, a_narrow_weight_can_be_written_and_read_as_f32) {
    ampc_trainer *trainer = model_open(wide, (Setup){.device = device});
    float value = 3 + 0x1p-20F;
    CHECK_OK(ampc_write_tensor(trainer, "frozen", &value, sizeof value));
    CHECK_NEAR(read_value(trainer, "frozen", 0), 3, 0);
    CHECK_OK(ampc_read_tensor(trainer, "frozen", &value, sizeof value));
    CHECK_NEAR(value, 3, 0);
    ampc_close(trainer);
}

Test(trainable, a_frozen_weight_is_narrow_only_if_every_use_rounds_it) {
    ampc_trainer *trainer = model_open(wide, (Setup){.device = "cpu"});
    CHECK_INTEGER(find_tensor(trainer, "frozen", false).type, AMPC_F16);
    CHECK_INTEGER(find_tensor(trainer, "w", false).type, AMPC_F32);
    CHECK_NEAR(read_value(trainer, "gain", 0), 1 + 0x1p-20, 0);
    ampc_close(trainer);
}
