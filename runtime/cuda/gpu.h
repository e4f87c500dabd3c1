// What the parts of the CUDA device share. All their work goes through the one stream.
#pragma once

#include "runtime/cuda/libraries.h"
#include "runtime/run.h"

typedef struct {
    Cuda cuda;
    int number;
    int capability; // As in 75.
    uint64_t avoid; // As in ampc_options.
    const StepFile *file;
    Ranks *ranks;
    const TargetView *target;
    cudaStream_t stream;
    char *block;
} Gpu;

// Loads cudart, and picks the GPU and the target for it. `file` is set, and `number` may be
// CURRENT_GPU.
bool gpu_choose(Gpu *gpu, Failure *failure);
