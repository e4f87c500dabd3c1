// What must not change the CPU's results: threads, and the caller's floating-point mode.
#include "tests/runtime/fixtures.h"

#include <pthread.h>
#include <stdlib.h>
#include <xmmintrin.h>

typedef struct {
    Step step;
    int64_t threads;
    uint32_t checksum;
} Run;

static void *train_run(void *argument) {
    Run *run = argument;
    ampc_trainer *trainer = step_open(run->step, (Setup){"cpu", .threads = run->threads});
    train_classifier(trainer, 6);
    CHECK_INTEGER(next_report(trainer).step, 1);
    run->checksum = checksum_tensors(trainer);
    ampc_close(trainer);
    return NULL;
}

// The trainers run at the same time, too.
Test(cpu, any_thread_count_gives_the_same_bits) {
    Step step =
        model_compile(classifier_model, (Setup){"cpu", .defines = {"batch=129", "width=500"}});
    Run runs[] = {{step, 1, 0}, {step, 2, 0}, {step, 3, 0}, {step, 16, 0}};
    pthread_t threads[COUNT_OF(runs)];
    for (int i = 0; i < COUNT_OF(runs); i++) {
        CHECK(pthread_create(&threads[i], NULL, train_run, &runs[i]) == 0);
    }
    for (int i = 0; i < COUNT_OF(runs); i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
        CHECK_INTEGER(runs[i].checksum, runs[0].checksum);
    }
    free(step.bytes);
}

Test(cpu, attention_gives_the_same_bits_on_any_thread_count) {
    static const char model[] =
        "input x : f32[]\nparam q = normal([1, 4, 300, 16])\nparam k = normal([1, 2, 300, 16])\n"
        "forward {\n  loss = attention(q * x, k, k, causal=true, dropout=0.1) ** 2\n}\n" PLAIN_SGD
        "train {\n  lr = 1000\n  precision = f32\n}\n";
    Step step = model_compile(model, (Setup){.device = "cpu"});
    uint32_t checksums[3];
    for (int i = 0; i < COUNT_OF(checksums); i++) {
        ampc_trainer *trainer = step_open(step, (Setup){"cpu", .threads = 1 + 2 * i});
        uint32_t before = checksum_tensors(trainer);
        FEED(trainer, "x", 1);
        CHECK_OK(ampc_train(trainer, 1));
        checksums[i] = checksum_tensors(trainer);
        CHECK(checksums[i] != before);
        CHECK_INTEGER(checksums[i], checksums[0]);
        ampc_close(trainer);
    }
    free(step.bytes);
}

Test(cpu, the_callers_float_mode_neither_leaks_in_nor_changes) {
    // Enough work for several threads, all of it on subnormal numbers.
    static const char model[] = "input x : f32[]\n"
                                "param w = uniform([1000000]) * 1e-39\n"
                                "forward {\n"
                                "  loss = w * x\n"
                                "}\n" PLAIN_SGD "train {\n"
                                "  precision = f32\n"
                                "  lr = 1e-34\n"
                                "}\n";
    // Flushes results and operands to zero, rounds toward zero, and traps on every exception.
    const unsigned modes[] = {_mm_getcsr(), 0xe040};
    Step step = model_compile(model, (Setup){.device = "cpu"});
    uint32_t checksums[2];
    for (int i = 0; i < 2; i++) {
        const float x = 3;
        ampc_trainer *trainer;
        ampc_report report = AMPC_REPORT_INIT;
        _mm_setcsr(modes[i]);
        bool ran = !step_try_open(step, (Setup){"cpu", .threads = 2}, &trainer) &&
                   !ampc_set_lr_factor(trainer, 0.1) && !ampc_set_input(trainer, "x", &x, 4) &&
                   !ampc_train(trainer, 1) && !ampc_next_report(trainer, &report) &&
                   !ampc_finish_eval(trainer, &(ampc_evaluation)AMPC_EVALUATION_INIT);
        unsigned after = _mm_getcsr();
        _mm_setcsr(modes[0]);
        CHECK(ran && report.outcome == AMPC_OUTCOME_APPLIED && report.loss > 0);
        CHECK_INTEGER(after, modes[i]);
        checksums[i] = checksum_tensors(trainer);
        ampc_close(trainer);
    }
    CHECK_INTEGER(checksums[1], checksums[0]);
    free(step.bytes);
}
