// How the CUDA device uses CUDA, as the simulator counts it.
#include "tests/runtime/fixtures.h"

#include <stdlib.h>
#include <string.h>

TestSuite(cuda, .init = require_simulator);

static const Setup on_cuda = {.device = "cuda"};

Test(cuda, steady_state_is_one_graph_launch_per_micro_batch) {
    const char *windows[] = {"accumulate=1", "accumulate=2", "accumulate=3"};
    for (int i = 0; i < COUNT_OF(windows); i++) {
        ampc_trainer *trainer =
            model_open(classifier_model, (Setup){"cuda", .defines = {windows[i]}});
        GpusimCounters before = simulator_counters();
        train_classifier(trainer, 12);
        GpusimCounters after = simulator_counters();
        CHECK_INTEGER(after.graph_launches - before.graph_launches, 12);
        // One copy in for each micro-batch, and one out for each window.
        CHECK_INTEGER(after.copies - before.copies, 12 + 12 / (i + 1));

        train_classifier(trainer, 1);
        CHECK_OK(ampc_set_lr_factor(trainer, 0.5));
        CHECK_OK(ampc_flush(trainer));
        CHECK_OK(ampc_eval(trainer, feed_classifier(trainer, 0), AMPC_EVAL_LOSS));
        CHECK_OK(ampc_eval(trainer, feed_classifier(trainer, 0), AMPC_EVAL_OUTPUTS));
        CHECK_OK(ampc_next_report(trainer, &(ampc_report)AMPC_REPORT_INIT));
        after = simulator_counters();
        CHECK_INTEGER(after.kernel_launches, before.kernel_launches);
        CHECK_INTEGER(after.matmul_launches, before.matmul_launches);
        CHECK_INTEGER(after.synchronizes, before.synchronizes);
        CHECK_INTEGER(after.allocations, before.allocations);
        ampc_close(trainer);
        CHECK_INTEGER(simulator_counters().live_objects, 0);
    }
}

Test(cuda, an_unfused_step_uses_plain_launches) {
    ampc_trainer *trainer = model_open(classifier_model, (Setup){"cuda", .no_fuse = true});
    train_classifier(trainer, 3);
    CHECK_INTEGER(next_report(trainer).step, 1);
    CHECK_INTEGER(simulator_counters().graph_launches, 0);
    ampc_close(trainer);
}

Test(cuda, auto_takes_the_gpu_and_warming_up_trains_nothing) {
    Step step = model_compile(classifier_model, (Setup){.device = "auto"});
    ampc_trainer *gpu = step_open(step, (Setup){.device = "auto"});
    ampc_trainer *cpu = step_open(step, (Setup){.device = "cpu"});
    ampc_info info = AMPC_INFO_INIT;
    CHECK_OK(ampc_get_info(gpu, &info));
    CHECK(strcmp(info.device, "cuda:0") == 0 && simulator_counters().matmul_launches > 0);
    CHECK_INTEGER(checksum_tensors(gpu), checksum_tensors(cpu));
    train_classifier(gpu, 3);
    train_classifier(cpu, 3);
    ampc_report report = next_report(gpu);
    CHECK(report.window == 1 && report.step == 1 && report.loss_scale == 256);
    CHECK_NEAR(report.loss, next_report(cpu).loss, 1e-3);
    ampc_close(gpu);
    ampc_close(cpu);
    free(step.bytes);
}

static ampc_status open_train_and_evaluate(Step step, ampc_trainer **trainer) {
    const float x[8] = {0};
    const int32_t label = 0;
    ampc_status status = step_try_open(step, on_cuda, trainer);
    for (int i = 0; i < 2; i++) {
        status = status ? status : ampc_set_input(*trainer, "x", x, sizeof x);
        status = status ? status : ampc_set_input(*trainer, "label", &label, sizeof label);
        status = status ? status
                 : i    ? ampc_eval(*trainer, 1, AMPC_EVAL_LOSS)
                        : ampc_train(*trainer, 1);
    }
    status = status ? status : ampc_wait(*trainer);
    return status ? status : ampc_finish_eval(*trainer, &(ampc_evaluation)AMPC_EVALUATION_INIT);
}

Test(cuda, each_failed_call_gives_an_error_and_leaks_nothing) {
    static const char model[] = "const batch = 1\n"
                                "input x : f32[batch, 8]\n"
                                "input label : i32[batch]\n"
                                "forward {\n"
                                "  loss = linear@fc(x, 8, bias=false)\n"
                                "}\n" PLAIN_SGD "train {\n"
                                "  lr = 1\n"
                                "}\n";
    Step step = model_compile(model, on_cuda);
    ampc_trainer *trainer;
    CHECK_OK(open_train_and_evaluate(step, &trainer));
    int64_t calls = simulator_counters().calls;
    ampc_close(trainer);
    for (int64_t call = 1; call <= calls; call++) {
        char number[24];
        snprintf(number, sizeof number, "%d", (int)call);
        simulator_set("fail-call", number);
        ampc_status status = open_train_and_evaluate(step, &trainer);
        simulator_set("fail-call", "0");
        CHECK(status != AMPC_OK);
        CHECK_CONTAINS(ampc_last_error(), " failed: ");
        if (trainer) {
            CHECK_FAILS(ampc_wait(trainer), AMPC_DEVICE_FAILED, " failed: ");
        }
        ampc_close(trainer);
        CHECK_INTEGER(simulator_counters().live_objects, 0);
    }
    CHECK_INTEGER(simulator_counters().injected_failures, calls);
    free(step.bytes);
}
