// The launches of a wave, as parallel branches of a CUDA graph.
#include "tests/gpusim/core/options.h"
#include "tests/runtime/fixtures.h"

#include <stdio.h>
#include <stdlib.h>

TestSuite(branches, .init = require_simulator);

// Six matmuls in a wave, and then twelve.
static const char wide_model[] =
    "param x = normal([8, 16])\n"
    "forward {\n  y = 0\n"
    "  for i in 0..6 {\n    y = y + linear@each.{i}(x, 8) ** 2\n  }\n"
    "  loss = y\n}\n" PLAIN_SGD "train {\n  lr = 0.1\n  precision = bf16\n}\n";

static const Setup on_gpu = {.device = "cuda"};

static uint32_t train_twice(Step step, Setup setup) {
    ampc_trainer *trainer = step_open(step, setup);
    for (int window = 0; window < 2; window++) {
        CHECK_OK(ampc_train(trainer, 1));
        next_report(trainer);
    }
    uint32_t checksum = checksum_tensors(trainer);
    ampc_close(trainer);
    return checksum;
}

Test(branches, give_the_bits_of_one_stream_in_any_order) {
    Step step = model_compile(wide_model, on_gpu);
    uint32_t serial = train_twice(step, (Setup){"cuda", .avoid = AMPC_AVOID_GRAPHS});
    const char *orders[] = {"lazy", "eager", "random"};
    for (int i = 0; i < COUNT_OF(orders); i++) {
        simulator_set("order", orders[i]);
        CHECK_INTEGER(train_twice(step, on_gpu), serial);
    }
    free(step.bytes);
}

// Neither the launcher nor the log hears of a rule that this test breaks.
static bool races(Step step, const char *chip, uint64_t avoid) {
    unsetenv(VERDICT_VARIABLE);
    CHECK(freopen("/dev/null", "w", stderr));
    simulator_set("chip", chip);
    int64_t before = simulator_counters().violations;
    ampc_trainer *trainer = step_open(step, (Setup){"cuda", .avoid = avoid});
    CHECK_INTEGER(simulator_counters().violations, before);
    ampc_status status = ampc_train(trainer, 1);
    status = status ? status : ampc_wait(trainer);
    ampc_close(trainer);
    simulator_fail_call(0); // Clears the GPU's error.
    CHECK((status == AMPC_OK) == (simulator_counters().violations == before));
    return status != AMPC_OK;
}

// Marks the first launch of a kind that follows a matmul, and reads its result, as running beside.
static Step plant_race(LaunchKind kind) {
    Step step = model_compile("param w = normal([16, 16])\n"
                              "forward {\n  loss = matmul(matmul(w, w), w) ** 2\n}\n" PLAIN_SGD
                              "train {\n  lr = 0.1\n  precision = f32\n}\n",
                              on_gpu);
    CHECK(!races(step, "sm_90", 0));
    StepFile file = parse(step);
    StepLaunch *launch = (StepLaunch *)file.targets[0].launches.items +
                         file.targets[0].header->lists[LIST_FIRST].first;
    while (launch[0].kind != LAUNCH_LIBRARY || launch[1].kind != kind || launch[1].with_previous) {
        launch++;
    }
    launch[1].with_previous = true;
    reseal(step);
    return step;
}

Test(branches, the_simulator_catches_a_race_of_two_matmuls) {
    Step step = plant_race(LAUNCH_LIBRARY);
    CHECK(races(step, "sm_90", 0));
    CHECK(!races(step, "sm_100", 0)); // Where matmuls keep to one branch.
    free(step.bytes);
}

Test(branches, the_simulator_catches_a_race_of_a_kernel_with_a_matmul) {
    Step step = plant_race(LAUNCH_KERNEL);
    const char *orders[] = {"lazy", "eager"};
    for (int i = 0; i < COUNT_OF(orders); i++) {
        simulator_set("order", orders[i]);
        CHECK(races(step, "sm_90", 0));
    }
    CHECK(!races(step, "sm_90", AMPC_AVOID_BRANCHES));
    free(step.bytes);
}

// The loop ends at the first opening that has fewer calls than the one that is to fail.
Test(branches, a_failure_between_fork_and_join_still_ends_the_capture) {
    Step step = model_compile("param a = ones([2, 2])\nparam b = ones([2, 2])\n"
                              "forward {\n  loss = matmul(a, b)\n}\n" PLAIN_SGD
                              "train {\n  lr = 1\n  precision = f32\n}\n",
                              on_gpu);
    for (int64_t call = 1; simulator_counters().injected_failures == call - 1; call++) {
        ampc_trainer *trainer;
        simulator_fail_call(call);
        ampc_status status = step_try_open(step, on_gpu, &trainer);
        simulator_fail_call(0);
        CHECK((status == AMPC_OK) == (simulator_counters().injected_failures < call));
        ampc_close(trainer);
        CHECK_INTEGER(simulator_counters().live_objects, 0);
    }
    CHECK_INTEGER(simulator_counters().violations, 0);
    free(step.bytes);
}
