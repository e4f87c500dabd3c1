// A target's matrix products, run by cuBLASLt where it can.
#pragma once

#include "runtime/cuda/gpu.h"

// Starts as {0}.
typedef struct {
    const Gpu *gpu;
    const cudaKernel_t *kernels; // The target's.
    cublasLtHandle_t handle;
    void *workspace;
    size_t workspace_bytes;
    struct GemmPlan *plans; // Products that differ only in their addresses share one.
    size_t plan_count;
    size_t *plan_of;  // For each of the target's GEMMs.
    size_t own_count; // Of the plans that are left to the step's own kernels.
} Gemms;

// Picks the algorithms and runs each once, so that nothing is left to load during a capture.
// That overwrites parts of the block. Call gemms_destroy after a failure too.
bool gemms_create(Gemms *gemms, Gpu *gpu, const cudaKernel_t *kernels, Failure *failure);
void gemms_destroy(Gemms *gemms);
bool gemms_launch(const Gemms *gemms, size_t index, Failure *failure);
