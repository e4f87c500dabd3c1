#include "runtime/cuda/gemms.h"

#include "base/integer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    // cuBLASLt may put the batch in a dimension of the grid that ends at 65535. With a power of
    // two, every piece is aligned as the first is.
    PIECE_BATCH = 1 << 15
};

static StepGemm piece_from(StepGemm gemm, int64_t first) {
    StepMatrix *matrices[] = {&gemm.left, &gemm.right, &gemm.result};
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        matrices[i]->offset +=
            first * matrices[i]->batch_stride * dtype_size((DType)matrices[i]->dtype);
    }
    gemm.batch = min_of(gemm.batch - first, PIECE_BATCH);
    return gemm;
}

bool gemms_launch(const Gemms *gemms, size_t index, int branch, Failure *failure) {
    GemmTools tools = gemms->tools;
    tools.stream = gemms->branches->streams[branch];
    if (tools.workspace) {
        tools.workspace = (char *)tools.workspace + (size_t)branch * tools.workspace_bytes;
    }
    const StepGemm *gemm = &gemms->tools.gpu->target->gemms.items[index];
    PiecePlans plans = gemms->plans_of[index];
    for (int64_t first = 0; first < gemm->batch; first += PIECE_BATCH) {
        StepGemm piece = piece_from(*gemm, first);
        const GemmPlan *plan = first + PIECE_BATCH < gemm->batch ? plans.first : plans.last;
        if (!gemm_plan_launch(plan, &tools, &piece, failure)) {
            return false;
        }
    }
    return true;
}

static bool find_plan(Gemms *gemms, StepGemm gemm, const GemmPlan **found, Failure *failure) {
    StepGemm form = gemm_form(gemms->tools.gpu, gemm);
    for (*found = gemms->plans; *found < gemms->plans + gemms->plan_count; ++*found) {
        if (memcmp(&(*found)->form, &form, sizeof form) == 0) {
            return true;
        }
    }
    GemmPlan *plan = &gemms->plans[gemms->plan_count++];
    if (!gemm_plan_create(plan, &gemms->tools, &gemm, failure)) {
        error_context(&failure->error, "the %s matmul of %" PRId64 " x %" PRId64 " x %" PRId64,
                      dtype_name((DType)gemm.left.dtype), gemm.m, gemm.n, gemm.k);
        return false;
    }
    gemms->own_count += !plan->has_algorithm;
    return true;
}

static bool start_library(GemmTools *tools, Gpu *gpu, int branches, Failure *failure) {
    // The sizes that NVIDIA advises. Matmuls that run at once may share a handle, but not this.
    tools->workspace_bytes = (size_t)(gpu->capability >= 90 ? 32 : 4) << 20;
    return cuda_load_cublas(&gpu->cuda, failure) &&
           CUBLAS_CALL(&gpu->cuda, failure, cublasLtCreate, &tools->handle) &&
           CUDA_CALL(&gpu->cuda, failure, cudaMalloc, &tools->workspace,
                     (size_t)branches * tools->workspace_bytes);
}

bool gemms_create(Gemms *gemms, Gpu *gpu, const Branches *branches, const cudaKernel_t *kernels,
                  Failure *failure) {
    *gemms = (Gemms){.tools = {.gpu = gpu, .kernels = kernels, .stream = gpu->stream},
                     .branches = branches};
    size_t count = gpu->target->gemms.count;
    if (count == 0) {
        return true;
    }
    gemms->plans = calloc(2 * count, sizeof *gemms->plans);
    gemms->plans_of = calloc(count, sizeof *gemms->plans_of);
    if (!gemms->plans || !gemms->plans_of) {
        return OUT_OF_MEMORY(failure);
    }
    bool ready = (gpu->avoid & AMPC_AVOID_CUBLAS) ||
                 start_library(&gemms->tools, gpu, branches->count, failure);
    for (size_t i = 0; ready && i < count; i++) {
        StepGemm gemm = gpu->target->gemms.items[i];
        int64_t last = (gemm.batch - 1) / PIECE_BATCH * PIECE_BATCH;
        ready = find_plan(gemms, piece_from(gemm, 0), &gemms->plans_of[i].first, failure) &&
                find_plan(gemms, piece_from(gemm, last), &gemms->plans_of[i].last, failure);
    }
    return ready;
}

void gemms_destroy(Gemms *gemms) {
    const GemmTools *tools = &gemms->tools;
    for (size_t i = 0; i < gemms->plan_count; i++) {
        gemm_plan_destroy(&gemms->plans[i], &tools->gpu->cuda);
    }
    if (tools->workspace) {
        tools->gpu->cuda.cudaFree(tools->workspace);
    }
    if (tools->handle) {
        tools->gpu->cuda.cublasLtDestroy(tools->handle);
    }
    free(gemms->plans);
    free(gemms->plans_of);
}
