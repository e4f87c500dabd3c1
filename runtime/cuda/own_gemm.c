#include "runtime/cuda/own_gemm.h"

#include "base/integer.h"
#include "runtime/device.h"

#include <string.h>

bool own_gemm_find(const Gpu *gpu, const cudaKernel_t *kernels, const StepGemm *gemm,
                   cudaKernel_t *found, Failure *failure) {
    GemmKernelName name = gemm_kernel_name(gemm);
    for (size_t i = 0; i < gpu->target->kernels.count; i++) {
        if (strcmp(step_string(gpu->file, gpu->target->kernels.items[i].name), name.text) == 0) {
            *found = kernels[i];
            return true;
        }
    }
    return FAIL_AS(
        failure, AMPC_NO_DEVICE,
        "neither cuBLASLt nor the step has a kernel for it; recompile with `" RECOMPILE_COMMAND
        "`");
}

static void pass_matrix(const Gpu *gpu, const StepMatrix *matrix, int64_t *arguments) {
    arguments[MATRIX_ADDRESS] = (intptr_t)(gpu->block + matrix->offset);
    arguments[MATRIX_BATCH_STRIDE] = matrix->batch_stride;
    arguments[MATRIX_ROW_STRIDE] = matrix->transposed ? 1 : matrix->leading;
    arguments[MATRIX_COLUMN_STRIDE] = matrix->transposed ? matrix->leading : 1;
}

bool own_gemm_launch(const Gpu *gpu, cudaStream_t stream, cudaKernel_t kernel, const StepGemm *gemm,
                     Failure *failure) {
    int64_t arguments[GEMM_PARAMETERS] = {
        [GEMM_BATCH] = gemm->batch,
        [GEMM_M] = gemm->m,
        [GEMM_N] = gemm->n,
        [GEMM_K] = gemm->k,
        [GEMM_ACCUMULATES] = gemm->accumulates != 0,
        [GEMM_BIAS] = gemm->bias == NO_BIAS ? 0 : (intptr_t)(gpu->block + gemm->bias),
    };
    pass_matrix(gpu, &gemm->left, arguments + GEMM_LEFT);
    pass_matrix(gpu, &gemm->right, arguments + GEMM_RIGHT);
    pass_matrix(gpu, &gemm->result, arguments + GEMM_RESULT);
    void *parameters[GEMM_PARAMETERS];
    for (int i = 0; i < GEMM_PARAMETERS; i++) {
        parameters[i] = &arguments[i];
    }
    int64_t blocks = ceil_divide(gemm->m * gemm->n, GEMM_THREADS);
    blocks = min_of(blocks, GEMM_MOST_BLOCKS) * gemm->batch;
    dim3 grid = {(unsigned)min_of(blocks, GEMM_MOST_BLOCKS), 1, 1};
    dim3 block = {GEMM_THREADS, 1, 1};
    return CUDA_CALL(&gpu->cuda, failure, cudaLaunchKernel, kernel, grid, block, parameters, 0,
                     stream);
}
