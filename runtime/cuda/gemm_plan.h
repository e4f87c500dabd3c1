// How one form of matrix product runs: by an algorithm of cuBLASLt's that is known to be sound, by
// the step's own kernel, or by both.
#pragma once

#include "runtime/cuda/gpu.h"

// What all plans run with.
typedef struct {
    const Gpu *gpu;
    const cudaKernel_t *kernels; // The target's.
    cublasLtHandle_t handle;     // NULL where the library is avoided.
    cudaStream_t stream;
    void *workspace;
    size_t workspace_bytes;
} GemmTools;

typedef struct {
    StepGemm form; // With the alignment of each matrix and of the bias in place of its offset.
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t a, b, d;
    cublasLtMatmulAlgo_t algorithm;
    bool has_algorithm;
    bool adds_bias;      // Whether the algorithm does.
    cudaKernel_t kernel; // For what the algorithm does not do.
} GemmPlan;

// Products of one form can share a plan.
StepGemm gemm_form(const Gpu *gpu, StepGemm gemm);
// Runs the product once on zeros, so that nothing is left to load during a capture. Call
// gemm_plan_destroy after a failure too.
bool gemm_plan_create(GemmPlan *plan, const GemmTools *tools, const StepGemm *gemm,
                      Failure *failure);
void gemm_plan_destroy(const GemmPlan *plan, const Cuda *cuda);
bool gemm_plan_launch(const GemmPlan *plan, const GemmTools *tools, const StepGemm *gemm,
                      Failure *failure);
