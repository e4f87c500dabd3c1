// How the CUDA device uses CUDA, as the simulator counts it.
#include "tests/runtime/fixtures.h"

#include "runtime/device.h"

#include <stdio.h>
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
    int64_t closing_calls = simulator_counters().calls - calls;
    for (int64_t call = 1; call <= calls; call++) {
        simulator_fail_call(call);
        ampc_status status = open_train_and_evaluate(step, &trainer);
        simulator_fail_call(0);
        CHECK(status != AMPC_OK);
        CHECK_CONTAINS(ampc_last_error(), " failed: ");
        if (trainer) {
            CHECK_FAILS(ampc_wait(trainer), AMPC_DEVICE_FAILED, " failed: ");
        }
        ampc_close(trainer);
        CHECK_INTEGER(simulator_counters().live_objects, 0);
    }
    // Closing has no status to give, and must free all the rest.
    for (int64_t call = 1; call <= closing_calls; call++) {
        CHECK_OK(open_train_and_evaluate(step, &trainer));
        simulator_fail_call(call);
        ampc_close(trainer);
        simulator_fail_call(0);
        CHECK_INTEGER(simulator_counters().live_objects, 0);
    }
    CHECK_INTEGER(simulator_counters().injected_failures, calls + closing_calls);
    free(step.bytes);
}

Test(cuda, says_what_the_machine_lacks_and_auto_takes_the_cpu) {
    static const struct {
        const char *option, *lacking, *normal;
        const char *cause;
    } cases[] = {
        {"devices", "0", "1", "no GPU was found"},
        {"driver", "11080", "0", "driver is too old: it supports CUDA 11.8"},
        {"chip", "sm_75", "sm_80", "7.5, and the step needs 8.0; for 7.5, recompile"},
    };
    Setup automatic = {"auto", .defines = {"precision=bf16"}};
    Step step = model_compile(classifier_model, automatic);
    ampc_trainer *trainer;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        simulator_set(cases[i].option, cases[i].lacking);
        CHECK_FAILS(step_try_open(step, on_cuda, &trainer), AMPC_NO_DEVICE, cases[i].cause);
        trainer = step_open(step, automatic);
        ampc_info info = AMPC_INFO_INIT;
        CHECK_OK(ampc_get_info(trainer, &info));
        CHECK(strcmp(info.device, "cpu") == 0 && simulator_counters().live_objects == 0);
        CHECK_CONTAINS(info.description, cases[i].cause);
        ampc_close(trainer);
        simulator_set(cases[i].option, cases[i].normal);
    }
    CHECK_FAILS(step_try_open(step, (Setup){.device = "cuda:4"}, &trainer), AMPC_NO_DEVICE,
                "there is no GPU 4");
    ampc_close(step_open(step, (Setup){.device = "cuda:0"}));
    free(step.bytes);
}

Test(cuda, a_gpu_that_is_too_small_is_an_error_even_for_auto) {
    Setup automatic = {.device = "auto"};
    Step step = model_compile(sum_model, automatic);
    simulator_set("memory", "100");
    ampc_trainer *trainer;
    CHECK_FAILS(step_try_open(step, automatic, &trainer), AMPC_OUT_OF_MEMORY, "GPU 0: cudaMalloc");
    CHECK_CONTAINS(ampc_last_error(), "--fit SIZE");
    CHECK_INTEGER(simulator_counters().live_objects, 0);
    free(step.bytes);
}

Test(cuda, any_order_of_execution_gives_the_same_reports) {
    Step step = model_compile(sum_model, on_cuda);
    const char *orders[] = {"eager", "random", "lazy"};
    for (int order = 0; order < COUNT_OF(orders); order++) {
        simulator_set("order", orders[order]);
        ampc_trainer *trainer = step_open(step, on_cuda);
        ampc_report report = AMPC_REPORT_INIT;
        for (int window = 1; report.window < 20; window++) {
            CHECK_OK(train_on(trainer, window));
            for (int64_t last = report.window; !ampc_next_report(trainer, &report); last++) {
                CHECK(report.window == last + 1 && report.metrics[0] == (double)report.window);
            }
            CHECK(window - report.window <= WINDOWS_AHEAD);
        }
        ampc_close(trainer);
    }
    free(step.bytes);
}

// Lazy work runs only when the host waits for it, as on the slowest of devices.
Test(cuda, a_slow_device_sees_each_batch_as_it_was_set) {
    simulator_set("order", "lazy");
    ampc_trainer *trainer = model_open(sum_model, (Setup){"cuda", .defines = {"accumulate=3"}});
    int64_t kernels_run = simulator_counters().kernels_run;
    for (int i = 0; i < 30; i++) {
        CHECK_OK(train_on(trainer, i * i));
        CHECK(i >= 4 || simulator_counters().kernels_run == kernels_run);
    }
    for (int i = 1; i < 30; i += 3) {
        CHECK_NEAR(next_report(trainer).metrics[0], i * i + 2.0 / 3, 1e-3);
    }
    ampc_close(trainer);
}

static void check_own_gemms(Step step, uint64_t avoid, const ampc_report *expected) {
    ampc_trainer *trainer = step_open(step, (Setup){"cuda", .avoid = avoid});
    ampc_info info = AMPC_INFO_INIT;
    CHECK_OK(ampc_get_info(trainer, &info));
    CHECK_CONTAINS(info.description, "without cuBLASLt");
    train_classifier(trainer, 3);
    ampc_report report = next_report(trainer);
    CHECK_NEAR(report.loss, expected->loss, 1e-3);
    CHECK_NEAR(report.grad_norm, expected->grad_norm, 1e-3);
    ampc_close(trainer);
}

Test(cuda, products_that_cublas_cannot_do_take_a_slower_form) {
    Setup setup = {"cuda", .defines = {"batch=1"}};
    ampc_trainer *trainer = model_open(classifier_model, setup);
    train_classifier(trainer, 3);
    ampc_report expected = next_report(trainer);
    ampc_close(trainer);
    Step step = model_compile(classifier_model, setup);
    int64_t matmuls = simulator_counters().matmul_launches;
    check_own_gemms(step, AMPC_AVOID_CUBLAS | AMPC_AVOID_GRAPHS, &expected);
    const char *answers[] = {"empty", "unsupported", "false"};
    for (int i = 0; i < COUNT_OF(answers); i++) {
        simulator_set("heuristics", answers[i]);
        check_own_gemms(step, 0, &expected);
    }
    CHECK_INTEGER(simulator_counters().matmul_launches, matmuls);

    // A matrix of one row can have the stride of a huge one.
    simulator_set("heuristics", "greedy");
    StepFile file = parse(step);
    StepGemm *gemm = (StepGemm *)file.targets[0].gemms.items;
    CHECK(gemm->m == 1 && !gemm->left.transposed);
    gemm->left.leading = 1 << 30;
    reseal(step);
    check_own_gemms(step, 0, &expected);
    CHECK(simulator_counters().matmul_launches > matmuls);

    gemm->left.dtype = DTYPE_BF16;
    reseal(step);
    CHECK_FAILS(step_try_open(step, on_cuda, &trainer), AMPC_NO_DEVICE,
                "nor the step has a kernel");
    CHECK_FAILS(step_try_open(step, (Setup){"cuda", .avoid = 8}, &trainer), AMPC_INVALID_ARGUMENT,
                "AMPC_AVOID_");
    free(step.bytes);
}

Test(cuda, a_bias_that_cublas_cannot_add_is_written_first) {
    Step step = model_compile(classifier_model, on_cuda);
    ampc_report reports[2];
    GpusimCounters counts[2];
    for (int refused = 0; refused < 2; refused++) {
        simulator_set("epilogue", "4"); // CUBLASLT_EPILOGUE_BIAS
        simulator_set("heuristics", refused ? "empty" : "normal");
        ampc_trainer *trainer = step_open(step, (Setup){"cuda", .avoid = AMPC_AVOID_GRAPHS});
        GpusimCounters before = simulator_counters();
        train_classifier(trainer, 3);
        reports[refused] = next_report(trainer);
        counts[refused] = simulator_counters();
        counts[refused].kernel_launches -= before.kernel_launches;
        counts[refused].matmul_launches -= before.matmul_launches;
        ampc_close(trainer);
    }
    CHECK_INTEGER(counts[1].matmul_launches, counts[0].matmul_launches);
    CHECK(counts[1].kernel_launches > counts[0].kernel_launches);
    CHECK_NEAR(reports[1].loss, reports[0].loss, 1e-4);
    CHECK_NEAR(reports[1].grad_norm, reports[0].grad_norm, 1e-4);
    free(step.bytes);
}

// Multiplies ones, so that each element of the result counts its terms.
static void check_terms(int batch, int m, int k, bool is_by_library) {
    char model[256];
    snprintf(model, sizeof model,
             "const batch = %d\ninput a : f16[batch, %d, %d]\ninput b : f16[batch, %d, 2]\n"
             "forward {\n  output y = matmul(a, b)\n}\n",
             batch, m, k, k);
    ampc_trainer *trainer = model_open(model, on_cuda);
    ampc_info info = AMPC_INFO_INIT;
    CHECK_OK(ampc_get_info(trainer, &info));
    CHECK(!strstr(info.description, "without cuBLASLt") == is_by_library);
    if (is_by_library) {
        size_t count = (size_t)batch * (size_t)k * 2;
        double *ones = malloc(count * sizeof *ones);
        for (size_t i = 0; i < count; i++) {
            ones[i] = 1;
        }
        feed(trainer, "a", ones, count / 2 * (size_t)m);
        feed(trainer, "b", ones, count);
        free(ones);
        CHECK_OK(ampc_eval(trainer, (size_t)batch, AMPC_EVAL_OUTPUTS));
        CHECK_NEAR(read_output(trainer, "y", 0), k, 0);
        CHECK_NEAR(read_output(trainer, "y", (size_t)batch * (size_t)m * 2 - 1), k, 0);
        CHECK(simulator_counters().matmul_launches > 0);
    }
    ampc_close(trainer);
}

Test(cuda, no_algorithm_is_taken_that_drops_the_end_of_k) {
    simulator_set("chip", "sm_90");
    check_terms(1, 2, 129, true);
    // Here every candidate of the first answer does.
    check_terms(1, 2, 11528, true);
}

// The sum of 129 terms, each of which TF32 rounds to 1.
static double sum_of_near_ones(const char *chip, const char *define) {
    static const char model[] = "param a = ones([2, 129]) + 2 ** -12\n"
                                "param b = ones([129, 2])\n"
                                "forward {\n  loss = matmul(a, b)\n}\n" PLAIN_SGD
                                "train {\n  lr = 1\n  precision = f32\n}\n";
    simulator_set("chip", chip);
    ampc_trainer *trainer = model_open(model, (Setup){"cuda", .defines = {define}});
    CHECK_OK(ampc_train(trainer, 1));
    double sum = next_report(trainer).loss;
    ampc_close(trainer);
    return sum;
}

Test(cuda, f32_is_rounded_to_tf32_only_where_that_is_allowed) {
    const double exact = 129 * (1 + 0x1p-12);
    CHECK_NEAR(sum_of_near_ones("sm_90", NULL), exact, 0);
    CHECK_NEAR(sum_of_near_ones("sm_90", "allow_tf32=true"), 129, 0);
    CHECK_NEAR(sum_of_near_ones("sm_75", "allow_tf32=true"), exact, 0);
}

// cuBLASLt refuses TF32 for 16-bit operands.
Test(cuda, allowing_tf32_leaves_16_bit_products_alone) {
    uint32_t checksums[2];
    for (int allows = 0; allows < 2; allows++) {
        Setup setup = {"cuda", .defines = {allows ? "allow_tf32=true" : NULL}};
        ampc_trainer *trainer = model_open(classifier_model, setup);
        train_classifier(trainer, 3);
        checksums[allows] = checksum_tensors(trainer);
        ampc_close(trainer);
    }
    CHECK_INTEGER(checksums[1], checksums[0]);
}

Test(cuda, an_algorithm_that_cublas_offers_and_refuses_is_passed_over) {
    check_terms(1, 1, 8, true);
}

Test(cuda, a_large_batch_of_products_runs_in_pieces) {
    check_terms(65536 + 3, 2, 2, true);
}

// The simulator objects to a context that is made for nothing.
Test(cuda, the_callers_gpu_comes_back_only_if_it_is_in_use) {
    Step step = model_compile(sum_model, on_cuda);
    const char *devices[] = {"cuda:1", "cuda", "cuda:2", "cuda"};
    const char *taken[] = {"cuda:1", "cuda:1", "cuda:2", "cuda:1"};
    for (int i = 0; i < COUNT_OF(devices); i++) {
        ampc_trainer *trainer = step_open(step, (Setup){.device = devices[i]});
        ampc_info info = AMPC_INFO_INIT;
        CHECK_OK(ampc_get_info(trainer, &info));
        CHECK_CONTAINS(info.device, taken[i]);
        CHECK_OK(train_on(trainer, 1));
        ampc_close(trainer);
    }
    CHECK_INTEGER(simulator_counters().violations, 0);
    free(step.bytes);
}

Test(cuda, a_fault_on_the_gpu_stays_and_still_lets_it_close) {
    ampc_trainer *trainer = model_open(sum_model, on_cuda);
    CHECK_OK(train_on(trainer, 1));
    simulator_set("fault-call", "2");
    CHECK_FAILS(ampc_wait(trainer), AMPC_DEVICE_FAILED, "cudaErrorIllegalAddress");
    simulator_set("fault-call", "0");
    CHECK_FAILS(ampc_flush(trainer), AMPC_DEVICE_FAILED, "cudaStreamSynchronize failed");
    ampc_close(trainer);
    CHECK_INTEGER(simulator_counters().live_objects, 0);
}
