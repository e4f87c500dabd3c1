// At real sizes the interpreter is too slow, and no one tolerance suits every tensor. So the CPU in
// f32 stands for the truth, and the CPU in 16 bits shows how far rounding alone leads from it.
#include "tests/hardware/checks.h"

#include "runtime/trainer.h"
#include "tests/hardware/random_run.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>

enum {
    // The GPU may be this many times as far from the truth as the CPU is.
    LEEWAY = 3,
};

enum {
    TRUTH,
    ON_CPU,
    ON_GPU,
    RUNS
};

// Gives the norm of the truth, which is its distance from zeros, and each other run's distance.
static bool measure(const RandomRun *runs, const ampc_tensor *tensor, double *norms, Error *error) {
    Arena arena = {0};
    float *truth = arena_allocate(&arena, tensor->bytes, 1);
    float *other = arena_allocate(&arena, tensor->bytes, 1);
    bool is_read = true;
    for (int run = TRUTH; is_read && run < RUNS; run++) {
        float *values = run == TRUTH ? truth : other;
        is_read = succeeded(
            ampc_read_tensor(runs[run].trainer, tensor->name, values, tensor->bytes), error);
        double squares = 0;
        for (size_t i = 0; i < tensor->bytes / sizeof(float); i++) {
            double difference = (double)truth[i] - other[i];
            squares += difference * difference;
        }
        norms[run] = sqrt(squares);
    }
    arena_release(&arena);
    return is_read;
}

// A tensor may be off by one step of the type even where the CPU is exact, as for a bias's
// gradient.
static bool compare_states(const RandomRun *runs, Error *error) {
    double step = runs[ON_CPU].trainer->file.program->precision == DTYPE_BF16 ? 0x1p-7 : 0x1p-10;
    bool agree = true;
    int compared = 0;
    double worst = 0;
    ampc_tensor tensor;
    for (size_t index = 0; random_run_next_state(&runs[TRUTH], &index, &tensor); compared++) {
        double norms[RUNS];
        if (!measure(runs, &tensor, norms, error)) {
            return false;
        }
        double allowed = LEEWAY * norms[ON_CPU] + step * norms[TRUTH];
        if (!(norms[ON_GPU] <= allowed)) {
            printf("      %s has norm %.3g, and is off by %.3g on the GPU and %.3g on the CPU\n",
                   tensor.name, norms[TRUTH], norms[ON_GPU], norms[ON_CPU]);
            agree = FAIL(error, "the GPU is too far from f32");
        }
        worst = fmax(worst, norms[ON_GPU] / allowed);
    }
    printf("      %d tensors; the worst uses %.0f%% of its allowance\n", compared, 100 * worst);
    return agree && (compared > 0 || FAIL(error, "the optimizer has no state to compare"));
}

bool check_rounding(const char *folder, Error *error) {
    static const char *const names[RUNS] = {"truth", "cpu", "gpu"};
    RandomRun runs[RUNS] = {0};
    bool agree = true;
    for (int run = 0; agree && run < RUNS; run++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s.bin", folder, names[run]);
        agree = random_run_open(&runs[run], path, run == ON_GPU ? "cuda" : "cpu", 0, error) &&
                random_run_train(&runs[run], 1, true, error);
    }
    if (agree) {
        printf("      loss %.6g in f32, and rounded %.6g on the CPU and %.6g on the GPU\n",
               runs[TRUTH].report.loss, runs[ON_CPU].report.loss, runs[ON_GPU].report.loss);
    }
    agree = agree && compare_states(runs, error);
    for (int run = 0; run < RUNS; run++) {
        random_run_close(&runs[run]);
    }
    return agree;
}
