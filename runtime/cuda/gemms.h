// A target's matrix products, each with its plan.
#pragma once

#include "runtime/cuda/branches.h"
#include "runtime/cuda/gemm_plan.h"

// A large batch runs in pieces, of which only the last may have another form.
typedef struct {
    const GemmPlan *first, *last;
} PiecePlans;

// Starts as {0}.
typedef struct {
    GemmTools tools; // Of the first branch. The workspaces of the others follow its own.
    const Branches *branches;
    GemmPlan *plans; // One for each form.
    size_t plan_count;
    size_t own_count;     // Of the plans that are left to the step's own kernels.
    PiecePlans *plans_of; // For each of the target's GEMMs.
} Gemms;

// Overwrites parts of the block. Call gemms_destroy after a failure too.
bool gemms_create(Gemms *gemms, Gpu *gpu, const Branches *branches, const cudaKernel_t *kernels,
                  Failure *failure);
void gemms_destroy(Gemms *gemms);
bool gemms_launch(const Gemms *gemms, size_t index, int branch, Failure *failure);
