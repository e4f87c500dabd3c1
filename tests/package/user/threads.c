// Two trainers on two threads, each with workers of its own, must do what each does alone.
// tests/package/check runs this under ThreadSanitizer.
#include "ampc.h"
#include "threads_step.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SIDE = 128, // The rows of a micro-batch, and their width.
    MICRO_BATCHES = 21
};

typedef struct {
    uint64_t seed;
    const char *path; // Of the run's own file.
    double loss;
    float x[SIDE * SIDE];
} Run;

#define CHECK(condition) check(condition, #condition)

static void check(int holds, const char *condition) {
    if (!holds) {
        fprintf(stderr, "failed: %s\n%s\n", condition, ampc_last_error());
        exit(EXIT_FAILURE);
    }
}

static void feed(ampc_trainer *trainer, Run *run, int number) {
    for (int i = 0; i < SIDE * SIDE; i++) {
        run->x[i] = (float)((i * 37 + number * 11) % 64) / 32 - 1;
    }
    CHECK(ampc_set_input(trainer, "x", run->x, sizeof run->x) == AMPC_OK);
}

static void pass_through_files(ampc_trainer *trainer, const Run *run) {
    ampc_weights weights = AMPC_WEIGHTS_INIT;
    weights.paths = &run->path;
    weights.path_count = 1;
    CHECK(ampc_export_ema(trainer, run->path) == AMPC_OK);
    CHECK(ampc_load_weights(trainer, &weights) == AMPC_OK);
    CHECK(ampc_save(trainer, run->path) == AMPC_OK);
    CHECK(ampc_resume(trainer, run->path) == AMPC_OK);
    CHECK(remove(run->path) == 0);
}

static void *train(void *argument) {
    Run *run = argument;
    ampc_options options = AMPC_OPTIONS_INIT;
    options.seed = run->seed;
    options.threads = 3;
    ampc_trainer *trainer;
    CHECK(ampc_open_memory(threads_step, threads_step_size, &options, &trainer) == AMPC_OK);
    CHECK(ampc_set_input(trainer, run->path, run->x, 1) == AMPC_INVALID_ARGUMENT);
    for (int number = 0; number < MICRO_BATCHES; number++) {
        feed(trainer, run, number);
        CHECK(ampc_train(trainer, SIDE) == AMPC_OK);
    }
    CHECK(ampc_flush(trainer) == AMPC_OK);
    pass_through_files(trainer, run);

    ampc_evaluation evaluation = AMPC_EVALUATION_INIT;
    feed(trainer, run, 0);
    CHECK(ampc_eval(trainer, SIDE, AMPC_EVAL_LOSS) == AMPC_OK);
    CHECK(ampc_finish_eval(trainer, &evaluation) == AMPC_OK);
    run->loss = evaluation.loss;
    // The other thread's error has not replaced this one's.
    CHECK(strstr(ampc_last_error(), run->path) != NULL);
    ampc_close(trainer);
    return NULL;
}

int main(void) {
    Run runs[] = {{.seed = 1, .path = "first.safetensors"},
                  {.seed = 2, .path = "second.safetensors"}};
    // Together first, so that whatever is set up once for the process is raced for.
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        CHECK(pthread_create(&threads[i], NULL, train, &runs[i]) == 0);
    }
    for (int i = 0; i < 2; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
    CHECK(runs[0].loss != runs[1].loss);
    for (int i = 0; i < 2; i++) {
        double together = runs[i].loss;
        train(&runs[i]);
        CHECK(runs[i].loss == together);
    }
    return 0;
}
