// A target's launch lists on the GPU: kernels loaded, GEMMs planned, and graphs captured.
#pragma once

#include "runtime/cuda/gemms.h"
#include "runtime/device.h"

enum {
    JIT_OPTIONS = 2,
    RUN_KINDS = 2 * LIST_COUNT, // The values of a ListRun that is not idle.
};

// Starts as {0}, and must not move.
typedef struct {
    Gpu *gpu;
    cudaLibrary_t library;
    // The driver may compile late, and writes to these when it does.
    enum cudaJitOption jit_options[JIT_OPTIONS];
    void *jit_values[JIT_OPTIONS];
    char jit_log[2048];
    cudaKernel_t *kernels;
    int64_t *arguments;
    void **parameters; // The address of each argument.
    Branches branches;
    Gemms gemms;
    cudaGraphExec_t graphs[RUN_KINDS]; // NULL for plain launches.
    LaunchTime *times;                 // For each launch, while they are timed; else NULL.
    cudaEvent_t *marks;                // Before each launch, and after the last.
    size_t mark_count;
} Lists;

// A collective on several ranks. Overwrites parts of the block. Call lists_destroy after a failure
// too.
bool lists_create(Lists *lists, Gpu *gpu, Failure *failure);
// Ends the collectives that wait for a rank which has failed, so that they hold up no other user of
// the GPU.
void lists_give_up_if_failed(Lists *lists);
// Nothing may be running, unless it waits for another rank.
void lists_destroy(Lists *lists);
// A collective where the run holds any.
bool lists_run(Lists *lists, ListRun run, Failure *failure);
// As the device's time_launches.
bool lists_time(Lists *lists, LaunchTime *times, Failure *failure);
