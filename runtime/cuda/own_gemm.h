// A matrix product by the step's own kernel, for where cuBLASLt has none.
#pragma once

#include "runtime/cuda/gpu.h"

// `kernels` are the target's, loaded.
bool own_gemm_find(const Gpu *gpu, const cudaKernel_t *kernels, const StepGemm *gemm,
                   cudaKernel_t *found, Failure *failure);
bool own_gemm_launch(const Gpu *gpu, cudaStream_t stream, cudaKernel_t kernel, const StepGemm *gemm,
                     Failure *failure);
