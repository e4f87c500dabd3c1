// Trains a step.bin on random inputs, which are the same in every run.
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "runtime/ampc.h"

typedef struct {
    const char *name;
    ampc_type type;
    size_t bytes;
    void *data;
} RandomInput;

// Starts as {0}.
typedef struct {
    ampc_trainer *trainer;
    ampc_info info;
    Arena arena;
    RandomInput *inputs;
    size_t input_count;
    unsigned seed;
    ampc_report report; // Of the last window.
} RandomRun;

// Call random_run_close after a failure too.
bool random_run_open(RandomRun *run, const char *path, const char *device, uint64_t avoid,
                     Error *error);
void random_run_close(RandomRun *run);
// Trains windows, all of which must be applied, and waits. Without `draws`, each micro-batch has
// the inputs of the one before.
bool random_run_train(RandomRun *run, int windows, bool draws, Error *error);
// Sets `tensor` to the first f32 state of the optimizer from `*index` on, and moves that past it.
// After one window, such a state shows the gradient.
bool random_run_next_state(const RandomRun *run, size_t *index, ampc_tensor *tensor);
