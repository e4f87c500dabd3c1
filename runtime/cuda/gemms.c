// cuBLASLt is column-major, and a row-major matrix is its own transpose in that order. So
// result = left * right is given to it as D = A * B, with A the right and B the left.
//
// Where it has no kernel that adds a bias, the step's own kernel fills the result with the bias and
// the library adds the product to that. Where it has none at all, the step's own does everything.
#include "runtime/cuda/gemms.h"

#include "base/integer.h"
#include "runtime/cuda/own_gemm.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_ALIGNMENT = 256,
    CANDIDATES = 4,
};

typedef struct GemmPlan {
    StepGemm key; // With the alignment of each matrix and of the bias in place of its offset.
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t a, b, d;
    cublasLtMatmulAlgo_t algorithm;
    bool has_algorithm;
    bool adds_bias;      // Whether the algorithm does.
    cudaKernel_t kernel; // For what the algorithm does not do.
} GemmPlan;

// The heuristic never sees the addresses, and assumes 256 bytes unless it is told less.
static StepMatrix matrix_key(const Gpu *gpu, StepMatrix matrix, int64_t batch) {
    matrix.batch_stride = batch > 1 ? matrix.batch_stride : 0;
    int64_t address = (intptr_t)(gpu->block + matrix.offset);
    int64_t stride = matrix.batch_stride * dtype_size((DType)matrix.dtype);
    matrix.offset = common_divisor(common_divisor(address, stride), LARGEST_ALIGNMENT);
    return matrix;
}

static StepGemm gemm_key(const Gpu *gpu, StepGemm gemm) {
    // An algorithm serves any beta.
    gemm.accumulates = 0;
    gemm.left = matrix_key(gpu, gemm.left, gemm.batch);
    gemm.right = matrix_key(gpu, gemm.right, gemm.batch);
    gemm.result = matrix_key(gpu, gemm.result, gemm.batch);
    if (gemm.bias != NO_BIAS) {
        gemm.bias = common_divisor((intptr_t)(gpu->block + gemm.bias), LARGEST_ALIGNMENT);
    }
    return gemm;
}

static cudaDataType data_type(uint32_t dtype) {
    if (dtype_is_narrow((DType)dtype)) {
        return dtype == DTYPE_F16 ? CUDA_R_16F : CUDA_R_16BF;
    }
    return dtype == DTYPE_F32 ? CUDA_R_32F : CUDA_R_64F;
}

// `rows` and `columns` are those of the row-major matrix.
static bool describe_matrix(const Cuda *cuda, const StepMatrix *matrix, int32_t batch, int64_t rows,
                            int64_t columns, cublasLtMatrixLayout_t *layout, Failure *failure) {
    uint64_t width = (uint64_t)(matrix->transposed ? rows : columns);
    uint64_t lines = (uint64_t)(matrix->transposed ? columns : rows);
    if (!CUBLAS_CALL(cuda, failure, cublasLtMatrixLayoutCreate, layout, data_type(matrix->dtype),
                     width, lines, matrix->leading)) {
        return false;
    }
    return batch == 1 || (CUBLAS_CALL(cuda, failure, cublasLtMatrixLayoutSetAttribute, *layout,
                                      CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch) &&
                          CUBLAS_CALL(cuda, failure, cublasLtMatrixLayoutSetAttribute, *layout,
                                      CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                      &matrix->batch_stride, sizeof matrix->batch_stride));
}

static bool describe_product(const Cuda *cuda, GemmPlan *plan, Failure *failure) {
    const StepGemm *key = &plan->key;
    int32_t batch = (int32_t)key->batch;
    int32_t a_operation = key->right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    int32_t b_operation = key->left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    // Plain 32F, since f32 never means TF32.
    return CUBLAS_CALL(cuda, failure, cublasLtMatmulDescCreate, &plan->product, CUBLAS_COMPUTE_32F,
                       CUDA_R_32F) &&
           CUBLAS_CALL(cuda, failure, cublasLtMatmulDescSetAttribute, plan->product,
                       CUBLASLT_MATMUL_DESC_TRANSA, &a_operation, sizeof a_operation) &&
           CUBLAS_CALL(cuda, failure, cublasLtMatmulDescSetAttribute, plan->product,
                       CUBLASLT_MATMUL_DESC_TRANSB, &b_operation, sizeof b_operation) &&
           describe_matrix(cuda, &key->right, batch, key->k, key->n, &plan->a, failure) &&
           describe_matrix(cuda, &key->left, batch, key->m, key->k, &plan->b, failure) &&
           describe_matrix(cuda, &key->result, batch, key->m, key->n, &plan->d, failure);
}

static bool state_preferences(const Gemms *gemms, const StepGemm *key,
                              cublasLtMatmulPreference_t preference, Failure *failure) {
    const Cuda *cuda = &gemms->gpu->cuda;
    // The other ways to split k keep partial sums in the result's type, where they can overflow.
    uint32_t schemes = dtype_is_narrow((DType)key->result.dtype)
                           ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                           : CUBLASLT_REDUCTION_SCHEME_MASK;
    const struct {
        cublasLtMatmulPreferenceAttributes_t attribute;
        uint32_t value;
    } settings[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, (uint32_t)key->right.offset},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, (uint32_t)key->left.offset},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, (uint32_t)key->result.offset},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, (uint32_t)key->result.offset},
    };
    for (int i = 0; i < COUNT_OF(settings); i++) {
        if (!CUBLAS_CALL(cuda, failure, cublasLtMatmulPreferenceSetAttribute, preference,
                         settings[i].attribute, &settings[i].value, sizeof settings[i].value)) {
            return false;
        }
    }
    uint64_t workspace = gemms->workspace_bytes;
    return CUBLAS_CALL(cuda, failure, cublasLtMatmulPreferenceSetAttribute, preference,
                       CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace);
}

// Takes the heuristic's first choice, because choosing by timing would vary the bits between runs.
static bool ask_heuristic(const Gemms *gemms, GemmPlan *plan, cublasLtMatmulPreference_t preference,
                          Failure *failure) {
    cublasLtMatmulHeuristicResult_t candidates[CANDIDATES];
    int count = 0;
    const Cuda *cuda = &gemms->gpu->cuda;
    cublasStatus_t result = cuda->cublasLtMatmulAlgoGetHeuristic(
        gemms->handle, plan->product, plan->a, plan->b, plan->d, plan->d, preference, CANDIDATES,
        candidates, &count);
    // It has two ways to say that it has nothing.
    if (result == CUBLAS_STATUS_NOT_SUPPORTED) {
        count = 0;
    } else if (!cublas_check(cuda, result, "cublasLtMatmulAlgoGetHeuristic", failure)) {
        return false;
    }
    for (int i = 0; i < count && !plan->has_algorithm; i++) {
        plan->algorithm = candidates[i].algo;
        plan->has_algorithm = candidates[i].state == CUBLAS_STATUS_SUCCESS;
    }
    return true;
}

// It counts in 32 bits, and some of its kernels do so for the bytes of a line too.
static bool fits_library(const StepGemm *gemm) {
    int64_t largest = max_of(max_of(gemm->batch, gemm->m), max_of(gemm->n, gemm->k));
    const StepMatrix *matrices[] = {&gemm->left, &gemm->right, &gemm->result};
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        if (matrices[i]->leading > INT32_MAX / dtype_size((DType)matrices[i]->dtype)) {
            return false;
        }
    }
    return largest <= INT32_MAX;
}

static bool point_to_bias(const Gpu *gpu, const GemmPlan *plan, const StepGemm *gemm,
                          Failure *failure) {
    const void *bias = gpu->block + gemm->bias;
    return CUBLAS_CALL(&gpu->cuda, failure, cublasLtMatmulDescSetAttribute, plan->product,
                       CUBLASLT_MATMUL_DESC_BIAS_POINTER, (const void *)&bias, sizeof bias);
}

static bool set_epilogue(const Cuda *cuda, const GemmPlan *plan, uint32_t epilogue,
                         Failure *failure) {
    return CUBLAS_CALL(cuda, failure, cublasLtMatmulDescSetAttribute, plan->product,
                       CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
}

// The heuristic looks at the address of a bias, so that is set first.
static bool ask_with_bias(const Gemms *gemms, GemmPlan *plan, const StepGemm *gemm,
                          cublasLtMatmulPreference_t preference, Failure *failure) {
    const Cuda *cuda = &gemms->gpu->cuda;
    if (!set_epilogue(cuda, plan, CUBLASLT_EPILOGUE_BIAS, failure) ||
        !point_to_bias(gemms->gpu, plan, gemm, failure) ||
        !ask_heuristic(gemms, plan, preference, failure)) {
        return false;
    }
    plan->adds_bias = plan->has_algorithm;
    return plan->adds_bias || set_epilogue(cuda, plan, CUBLASLT_EPILOGUE_DEFAULT, failure);
}

static bool seek_algorithm(const Gemms *gemms, GemmPlan *plan, const StepGemm *gemm,
                           Failure *failure) {
    const Cuda *cuda = &gemms->gpu->cuda;
    cublasLtMatmulPreference_t preference;
    if (!describe_product(cuda, plan, failure) ||
        !CUBLAS_CALL(cuda, failure, cublasLtMatmulPreferenceCreate, &preference)) {
        return false;
    }
    bool made = state_preferences(gemms, &plan->key, preference, failure) &&
                (gemm->bias == NO_BIAS || ask_with_bias(gemms, plan, gemm, preference, failure)) &&
                (plan->has_algorithm || ask_heuristic(gemms, plan, preference, failure));
    cublasStatus_t destroyed = cuda->cublasLtMatmulPreferenceDestroy(preference);
    return made && cublas_check(cuda, destroyed, "cublasLtMatmulPreferenceDestroy", failure);
}

static bool lacks_bias(const GemmPlan *plan) {
    return plan->key.bias != NO_BIAS && !plan->adds_bias;
}

static bool make_plan(Gemms *gemms, GemmPlan *plan, const StepGemm *gemm, Failure *failure) {
    if (gemms->handle && fits_library(gemm) && !seek_algorithm(gemms, plan, gemm, failure)) {
        return false;
    }
    gemms->own_count += !plan->has_algorithm;
    return (plan->has_algorithm && !lacks_bias(plan)) ||
           own_gemm_find(gemms->gpu, gemms->kernels, gemm, &plan->kernel, failure);
}

static bool fill_with_bias(const Gpu *gpu, const GemmPlan *plan, StepGemm gemm, Failure *failure) {
    gemm.k = 0;
    return own_gemm_launch(gpu, plan->kernel, &gemm, failure);
}

bool gemms_launch(const Gemms *gemms, size_t index, Failure *failure) {
    const Gpu *gpu = gemms->gpu;
    const StepGemm *gemm = &gpu->target->gemms.items[index];
    const GemmPlan *plan = &gemms->plans[gemms->plan_of[index]];
    if (!plan->has_algorithm) {
        return own_gemm_launch(gpu, plan->kernel, gemm, failure);
    }
    if ((plan->adds_bias && !point_to_bias(gpu, plan, gemm, failure)) ||
        (lacks_bias(plan) && !fill_with_bias(gpu, plan, *gemm, failure))) {
        return false;
    }
    const float alpha = 1;
    const float beta = gemm->accumulates || lacks_bias(plan) ? 1 : 0;
    char *result = gpu->block + gemm->result.offset;
    return CUBLAS_CALL(&gpu->cuda, failure, cublasLtMatmul, gemms->handle, plan->product, &alpha,
                       gpu->block + gemm->right.offset, plan->a, gpu->block + gemm->left.offset,
                       plan->b, &beta, result, plan->d, result, plan->d, &plan->algorithm,
                       gemms->workspace, gemms->workspace_bytes, gpu->stream);
}

static bool zero_matrix(const Gpu *gpu, const StepMatrix *matrix, int64_t batch, int64_t rows,
                        int64_t columns, Failure *failure) {
    return CUDA_CALL(&gpu->cuda, failure, cudaMemsetAsync, gpu->block + matrix->offset, 0,
                     (size_t)step_matrix_bytes(matrix, batch, rows, columns), gpu->stream);
}

static bool warm_up(const Gemms *gemms, size_t index, Failure *failure) {
    const Gpu *gpu = gemms->gpu;
    const StepGemm *gemm = &gpu->target->gemms.items[index];
    StepMatrix bias = step_bias(gemm);
    return (gemm->bias == NO_BIAS || zero_matrix(gpu, &bias, 1, 1, gemm->n, failure)) &&
           zero_matrix(gpu, &gemm->left, gemm->batch, gemm->m, gemm->k, failure) &&
           zero_matrix(gpu, &gemm->right, gemm->batch, gemm->k, gemm->n, failure) &&
           zero_matrix(gpu, &gemm->result, gemm->batch, gemm->m, gemm->n, failure) &&
           gemms_launch(gemms, index, failure);
}

static bool prepare_gemm(Gemms *gemms, size_t index, Failure *failure) {
    const StepGemm *gemm = &gemms->gpu->target->gemms.items[index];
    StepGemm key = gemm_key(gemms->gpu, *gemm);
    size_t plan = 0;
    while (plan < gemms->plan_count && memcmp(&gemms->plans[plan].key, &key, sizeof key) != 0) {
        plan++;
    }
    gemms->plan_of[index] = plan;
    if (plan < gemms->plan_count) {
        return true;
    }
    gemms->plans[gemms->plan_count++].key = key;
    if (!make_plan(gemms, &gemms->plans[plan], gemm, failure) ||
        (gemms->plans[plan].has_algorithm && !warm_up(gemms, index, failure))) {
        error_context(&failure->error, "the %s product of %" PRId64 " x %" PRId64 " x %" PRId64,
                      dtype_name((DType)key.left.dtype), key.m, key.n, key.k);
        return false;
    }
    return true;
}

static bool start_library(Gemms *gemms, Gpu *gpu, Failure *failure) {
    // The sizes that NVIDIA advises.
    gemms->workspace_bytes = (size_t)(gpu->capability >= 90 ? 32 : 4) << 20;
    return cuda_load_cublas(&gpu->cuda, failure) &&
           CUBLAS_CALL(&gpu->cuda, failure, cublasLtCreate, &gemms->handle) &&
           CUDA_CALL(&gpu->cuda, failure, cudaMalloc, &gemms->workspace, gemms->workspace_bytes);
}

bool gemms_create(Gemms *gemms, Gpu *gpu, const cudaKernel_t *kernels, Failure *failure) {
    *gemms = (Gemms){.gpu = gpu, .kernels = kernels};
    size_t count = gpu->target->gemms.count;
    if (count == 0) {
        return true;
    }
    gemms->plans = calloc(count, sizeof *gemms->plans);
    gemms->plan_of = calloc(count, sizeof *gemms->plan_of);
    if (!gemms->plans || !gemms->plan_of) {
        return OUT_OF_MEMORY(failure);
    }
    bool ready = (gpu->avoid & AMPC_AVOID_CUBLAS) || start_library(gemms, gpu, failure);
    for (size_t i = 0; ready && i < count; i++) {
        ready = prepare_gemm(gemms, i, failure);
    }
    return ready;
}

static void destroy_plan(const Cuda *cuda, const GemmPlan *plan) {
    const cublasLtMatrixLayout_t layouts[] = {plan->a, plan->b, plan->d};
    for (int i = 0; i < COUNT_OF(layouts) && layouts[i]; i++) {
        cuda->cublasLtMatrixLayoutDestroy(layouts[i]);
    }
    if (plan->product) {
        cuda->cublasLtMatmulDescDestroy(plan->product);
    }
}

void gemms_destroy(Gemms *gemms) {
    for (size_t i = 0; i < gemms->plan_count; i++) {
        destroy_plan(&gemms->gpu->cuda, &gemms->plans[i]);
    }
    if (gemms->workspace) {
        gemms->gpu->cuda.cudaFree(gemms->workspace);
    }
    if (gemms->handle) {
        gemms->gpu->cuda.cublasLtDestroy(gemms->handle);
    }
    free(gemms->plans);
    free(gemms->plan_of);
}
