// What the parts of the CUDA device share. Outside graphs, all work but collectives goes through
// one stream.
#pragma once

#include "runtime/cuda/libraries.h"
#include "runtime/run.h"

typedef struct Collectives Collectives;

typedef struct {
    Cuda cuda;
    int number, visible_count;
    int capability; // As in 75.
    uint64_t avoid; // As in ampc_options.
    const StepFile *file;
    Ranks *ranks;
    const TargetView *target;
    cudaStream_t stream;
    cudaStream_t side_stream; // NULL unless it is stranded.
    char *block;
    Collectives *collectives; // NULL on one rank.
} Gpu;

// Loads cudart, and picks the GPU and the target for it. `file` and `ranks` are set, and `number`
// may be CURRENT_GPU, which on several ranks makes the rank's own GPU the current one.
bool gpu_choose(Gpu *gpu, Failure *failure);
// Whether the process has a context on the GPU of that number. Asking makes none.
bool gpu_is_in_use(const Cuda *cuda, int number, bool *is_in_use, Failure *failure);
// Sleeps between two polls, longer as the wait goes on. Fails where a rank has stalled.
bool gpu_pause(const Gpu *gpu, Wait *wait, Failure *failure);
