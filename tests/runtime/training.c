// Windows, reports and the errors that they carry.
#include "tests/runtime/fixtures.h"

#include "runtime/trainer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void check_no_report(ampc_trainer *trainer) {
    CHECK_FAILS(ampc_next_report(trainer, &(ampc_report)AMPC_REPORT_INIT), AMPC_NO_REPORT, NULL);
}

TEST_ON_DEVICES(training, closes_full_and_flushed_windows) {
    for (int no_fuse = 0; no_fuse < 2; no_fuse++) {
        ampc_trainer *trainer =
            model_open(sum_model, (Setup){device, {"accumulate=3"}, .no_fuse = no_fuse});
        CHECK_OK(ampc_flush(trainer));
        FEED(trainer, "x", 1, 2, 3, 4);
        CHECK_OK(ampc_train(trainer, 4));
        CHECK_OK(train_on(trainer, 20));
        CHECK_OK(ampc_wait(trainer));
        check_no_report(trainer);
        CHECK_OK(train_on(trainer, 30));
        CHECK_OK(train_on(trainer, 5));
        CHECK_OK(ampc_flush(trainer));
        CHECK_OK(ampc_flush(trainer));

        ampc_report report = next_report(trainer);
        CHECK(report.window == 1 && report.step == 1 && report.outcome == AMPC_OUTCOME_APPLIED);
        CHECK(report.lr == 1 && report.loss_scale == 1 && !report.culprit && report.bad_row == -1);
        CHECK_INTEGER(report.metric_count, 1);
        CHECK_NEAR(report.metrics[0], 10, 1e-5);
        CHECK_NEAR(report.grad_norm, 10, 1e-5);
        report = next_report(trainer);
        CHECK_INTEGER(report.window, 2);
        CHECK_NEAR(report.loss, -50, 1e-4);
        check_no_report(trainer);
        CHECK_NEAR(read_value(trainer, "w", 0), -15, 1e-5);
        ampc_close(trainer);
    }
}

// The simulator runs work as late as it may, so every ring wraps while its copies are still queued.
TEST_ON_DEVICES(training, each_step_sees_its_own_inputs_and_scalars) {
    static const char model[] = "const batch = 1\n"
                                "input x : f32[batch]\n"
                                "input gain : f32[]\n"
                                "param w = zeros([])\n"
                                "forward {\n"
                                "  loss = w * x\n"
                                "  metric seen = x * gain\n"
                                "}\n" PLAIN_SGD "train {\n"
                                "  precision = f32\n"
                                "  lr = step + 1\n"
                                "}\n";
    ampc_trainer *trainer = model_open(model, (Setup){.device = device});
    double w = 0;
    for (int i = 1; i <= 30; i++) {
        FEED(trainer, "gain", -i);
        CHECK_OK(ampc_set_lr_factor(trainer, i % 3));
        CHECK_OK(train_on(trainer, i));
        w -= i * (i % 3) * i;
    }
    for (int i = 1; i <= 30; i++) {
        ampc_report report = next_report(trainer);
        CHECK_NEAR(report.metrics[0], -i * i, 0);
        CHECK_NEAR(report.lr, i * (i % 3), 0);
    }
    CHECK_NEAR(read_value(trainer, "w", 0), w, 0);
    ampc_close(trainer);
}

static void draw(const char *device, bool no_fuse, uint64_t seed, double draws[3]) {
    static const char model[] = "const batch = 1\n"
                                "input x : f32[batch]\n"
                                "param w = zeros([])\n"
                                "forward {\n"
                                "  loss = w * x\n"
                                "  metric drawn = x * uniform([])\n"
                                "}\n" PLAIN_SGD "train {\n"
                                "  lr = 1\n"
                                "}\n";
    ampc_trainer *trainer = model_open(model, (Setup){device, .no_fuse = no_fuse, .seed = seed});
    for (int i = 0; i < 3; i++) {
        CHECK_OK(train_on(trainer, 1));
        draws[i] = next_report(trainer).metrics[0];
    }
    ampc_close(trainer);
}

TEST_ON_DEVICES(training, each_replay_draws_new_random_numbers) {
    double replayed[3];
    double unfused[3];
    double reseeded[3];
    draw(device, false, 5, replayed);
    draw("cpu", true, 5, unfused);
    draw(device, false, 5 + (UINT64_C(1) << 40), reseeded);
    for (int i = 0; i < 3; i++) {
        CHECK(replayed[i] != replayed[(i + 1) % 3] && replayed[i] != reseeded[i]);
        CHECK_NEAR(replayed[i], unfused[i], 0);
    }
}

Test(training, keeps_the_last_reports) {
    ampc_trainer *trainer = model_open(sum_model, (Setup){.device = "cpu"});
    for (int i = 1; i <= KEPT_REPORTS + 100; i++) {
        CHECK_OK(train_on(trainer, i));
    }
    for (int i = 101; i <= KEPT_REPORTS + 100; i++) {
        ampc_report report = next_report(trainer);
        CHECK(report.window == i && report.metrics[0] == i);
    }
    check_no_report(trainer);
    ampc_close(trainer);
}

static const char lookup_model[] = "const batch = 3\n"
                                   "input id : i32[batch, 2]\n"
                                   "param table = ones([5])\n"
                                   "forward {\n"
                                   "  loss = take(table, id)\n"
                                   "}\n" PLAIN_SGD "train {\n"
                                   "  precision = f32\n"
                                   "  accumulate = 2\n"
                                   "  lr = 1\n"
                                   "}\n";

// Reading a tensor waits without returning errors, so that every report has arrived.
static int poll_reports(ampc_trainer *trainer, const char *parameter) {
    read_value(trainer, parameter, 0);
    int count = 0;
    while (ampc_next_report(trainer, &(ampc_report)AMPC_REPORT_INIT) == AMPC_OK) {
        count++;
    }
    return count;
}

TEST_ON_DEVICES(training, a_bad_index_comes_from_a_fixed_call) {
    Step step = model_compile(lookup_model, (Setup){.device = device});
    for (int polls = 0; polls < 2; polls++) {
        ampc_trainer *trainer = step_open(step, (Setup){.device = device});
        // Micro-batch 2 opens window 2.
        for (int micro = 0; micro < 16; micro++) {
            FEED(trainer, "id", 0, 1, 2, 3, 4, micro == 2 ? 5 : 0);
            if (micro == 2 * (2 + WINDOWS_AHEAD) - 1) {
                CHECK_FAILS(ampc_train(trainer, 3), AMPC_BAD_INDEX,
                            "window 2 was skipped: in micro-batch 2: index 5 from input `id` in "
                            "row 2 is out of range: it must be from 0 to 4 (model.ir:5)");
            } else {
                CHECK_OK(ampc_train(trainer, 3));
            }
            if (polls) {
                CHECK_INTEGER(poll_reports(trainer, "table"), micro % 2);
            }
        }
        CHECK_OK(ampc_wait(trainer));
        CHECK_NEAR(read_value(trainer, "table", 1), 1 - 7.0 / 6, 1e-5);
        ampc_close(trainer);
    }
    free(step.bytes);
}

TEST_ON_DEVICES(training, waiting_returns_each_error_once) {
    ampc_trainer *trainer = model_open(lookup_model, (Setup){.device = device});
    for (int i = 1; i <= 2; i++) {
        FEED(trainer, "id", 0, 0, -i, 0);
        CHECK_OK(ampc_train(trainer, 2));
        CHECK_OK(ampc_flush(trainer));
    }
    CHECK_FAILS(ampc_wait(trainer), AMPC_BAD_INDEX, "index -1");
    CHECK_FAILS(ampc_wait(trainer), AMPC_BAD_INDEX, "index -2");
    CHECK_OK(ampc_wait(trainer));
    for (int i = 0; i < 2; i++) {
        ampc_report report = next_report(trainer);
        CHECK(strcmp(ampc_outcome_name(report.outcome), "bad_index") == 0 && report.step == 0);
        CHECK(report.bad_micro_batch == i && report.bad_row == 1);
    }
    ampc_close(trainer);
}

TEST_ON_DEVICES(training, divergence_comes_from_a_fixed_call_and_stays) {
    Step step = model_compile(sum_model, (Setup){device, .defines = {"max_skips=2"}});
    for (int polls = 0; polls < 2; polls++) {
        ampc_trainer *trainer = step_open(step, (Setup){.device = device});
        int reports = 0;
        for (int window = 1; window < 3 + WINDOWS_AHEAD; window++) {
            CHECK_OK(train_on(trainer, window == 2 || window == 3 ? NAN : 1));
            reports += polls ? poll_reports(trainer, "w") : 0;
        }
        CHECK_FAILS(train_on(trainer, 1), AMPC_DIVERGED, "diverged in window 3: 2 windows");
        CHECK_FAILS(train_on(trainer, 1), AMPC_DIVERGED, "nonfinite_loss");
        CHECK_FAILS(ampc_flush(trainer), AMPC_DIVERGED, "window 3");
        CHECK_FAILS(ampc_wait(trainer), AMPC_DIVERGED, "window 3");
        CHECK_INTEGER(reports + poll_reports(trainer, "w"), 3);
        CHECK_NEAR(read_value(trainer, "w", 0), -1, 0);
        ampc_close(trainer);
    }
    free(step.bytes);
}

Test(training, divergence_names_its_culprit) {
    Setup overflows = {"cpu", .defines = {"loss_scale=1e30", "max_skips=1"}};
    ampc_trainer *trainer = model_open(sum_model, overflows);
    CHECK_OK(train_on(trainer, 1e30));
    CHECK_FAILS(ampc_wait(trainer), AMPC_DIVERGED, "gradient of `w` was not finite");
    CHECK(strcmp(next_report(trainer).culprit, "w") == 0);
    ampc_close(trainer);

    trainer = model_open(sum_model, (Setup){"cpu", .defines = {"lr=1e30"}});
    CHECK_OK(train_on(trainer, 1e10));
    CHECK_FAILS(ampc_wait(trainer), AMPC_DIVERGED, "wrote a value that is not finite to `w`");
    ampc_close(trainer);
}
