// cuBLASLt is column-major, and a row-major matrix is its own transpose in that order. So
// result = left * right is given to it as D = A * B, with A the right and B the left.
//
// Where it has no kernel that adds a bias, the step's own kernel fills the result with the bias and
// the library adds the product to that. Where it has none at all, the step's own does everything.
//
// A number in brackets is that of a fault in the CUDA toolkit's release notes.
#include "runtime/cuda/gemm_plan.h"

#include "base/integer.h"
#include "runtime/cuda/own_gemm.h"

enum {
    LARGEST_ALIGNMENT = 256,
    CANDIDATES = 8,
    SPLITTING_ALGORITHM = 66,
    SHALLOWEST_STAGE = 8, // A kernel takes k in stages, whose depth is a multiple of this.
    LONGEST_VECTOR = 3145680,
    TF32_CAPABILITY = 80,
};

// The heuristic never sees the addresses, and assumes 256 bytes unless it is told less.
static StepMatrix matrix_form(const Gpu *gpu, StepMatrix matrix, int64_t batch) {
    matrix.batch_stride = batch > 1 ? matrix.batch_stride : 0;
    int64_t address = (intptr_t)(gpu->block + matrix.offset);
    int64_t stride = matrix.batch_stride * dtype_size((DType)matrix.dtype);
    matrix.offset = common_divisor(common_divisor(address, stride), LARGEST_ALIGNMENT);
    return matrix;
}

// Whether it accumulates is part of it, since one algorithm may have a kernel for each beta.
StepGemm gemm_form(const Gpu *gpu, StepGemm gemm) {
    gemm.left = matrix_form(gpu, gemm.left, gemm.batch);
    gemm.right = matrix_form(gpu, gemm.right, gemm.batch);
    gemm.result = matrix_form(gpu, gemm.result, gemm.batch);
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

static cublasComputeType_t compute_type(const Gpu *gpu, const StepGemm *form) {
    bool takes_tf32 = gpu->file->program->allows_tf32 && form->left.dtype == DTYPE_F32 &&
                      gpu->capability >= TF32_CAPABILITY;
    return takes_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

static bool describe_product(const Gpu *gpu, GemmPlan *plan, Failure *failure) {
    const Cuda *cuda = &gpu->cuda;
    const StepGemm *form = &plan->form;
    int32_t batch = (int32_t)form->batch;
    int32_t a_operation = form->right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    int32_t b_operation = form->left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    return CUBLAS_CALL(cuda, failure, cublasLtMatmulDescCreate, &plan->product,
                       compute_type(gpu, form), CUDA_R_32F) &&
           CUBLAS_CALL(cuda, failure, cublasLtMatmulDescSetAttribute, plan->product,
                       CUBLASLT_MATMUL_DESC_TRANSA, &a_operation, sizeof a_operation) &&
           CUBLAS_CALL(cuda, failure, cublasLtMatmulDescSetAttribute, plan->product,
                       CUBLASLT_MATMUL_DESC_TRANSB, &b_operation, sizeof b_operation) &&
           describe_matrix(cuda, &form->right, batch, form->k, form->n, &plan->a, failure) &&
           describe_matrix(cuda, &form->left, batch, form->m, form->k, &plan->b, failure) &&
           describe_matrix(cuda, &form->result, batch, form->m, form->n, &plan->d, failure);
}

static bool state_preferences(const GemmTools *tools, const StepGemm *form, bool may_split,
                              cublasLtMatmulPreference_t preference, Failure *failure) {
    const Cuda *cuda = &tools->gpu->cuda;
    // The other ways to split k keep partial sums in the result's type, where they can overflow.
    uint32_t schemes = dtype_is_narrow((DType)form->result.dtype)
                           ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                           : CUBLASLT_REDUCTION_SCHEME_MASK;
    const struct {
        cublasLtMatmulPreferenceAttributes_t attribute;
        uint32_t value;
    } settings[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, may_split ? schemes : 0},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, (uint32_t)form->right.offset},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, (uint32_t)form->left.offset},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, (uint32_t)form->result.offset},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, (uint32_t)form->result.offset},
    };
    for (int i = 0; i < COUNT_OF(settings); i++) {
        if (!CUBLAS_CALL(cuda, failure, cublasLtMatmulPreferenceSetAttribute, preference,
                         settings[i].attribute, &settings[i].value, sizeof settings[i].value)) {
            return false;
        }
    }
    uint64_t workspace = tools->workspace_bytes;
    return CUBLAS_CALL(cuda, failure, cublasLtMatmulPreferenceSetAttribute, preference,
                       CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace);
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

static bool lacks_bias(const GemmPlan *plan) {
    return plan->form.bias != NO_BIAS && !plan->adds_bias;
}

static cublasStatus_t multiply(const GemmPlan *plan, const GemmTools *tools, const StepGemm *gemm) {
    const Gpu *gpu = tools->gpu;
    const float alpha = 1;
    const float beta = gemm->accumulates || lacks_bias(plan) ? 1 : 0;
    char *result = gpu->block + gemm->result.offset;
    return gpu->cuda.cublasLtMatmul(
        tools->handle, plan->product, &alpha, gpu->block + gemm->right.offset, plan->a,
        gpu->block + gemm->left.offset, plan->b, &beta, result, plan->d, result, plan->d,
        &plan->algorithm, tools->workspace, tools->workspace_bytes, tools->stream);
}

static bool fill_with_bias(const GemmTools *tools, const GemmPlan *plan, StepGemm gemm,
                           Failure *failure) {
    gemm.k = 0;
    return own_gemm_launch(tools->gpu, tools->stream, plan->kernel, &gemm, failure);
}

bool gemm_plan_launch(const GemmPlan *plan, const GemmTools *tools, const StepGemm *gemm,
                      Failure *failure) {
    const Gpu *gpu = tools->gpu;
    if (!plan->has_algorithm) {
        return own_gemm_launch(gpu, tools->stream, plan->kernel, gemm, failure);
    }
    return (!plan->adds_bias || point_to_bias(gpu, plan, gemm, failure)) &&
           (!lacks_bias(plan) || fill_with_bias(tools, plan, *gemm, failure)) &&
           cublas_check(&gpu->cuda, multiply(plan, tools, gemm), "cublasLtMatmul", failure);
}

static bool read_setting(const Cuda *cuda, const GemmPlan *plan,
                         cublasLtMatmulAlgoConfigAttributes_t name, int32_t *value,
                         Failure *failure) {
    size_t written;
    return CUBLAS_CALL(cuda, failure, cublasLtMatmulAlgoConfigGetAttribute, &plan->algorithm, name,
                       value, sizeof *value, &written);
}

// Where k leaves a remainder after parts of whole stages, one algorithm never adds it [6580689].
static bool drops_end_of_k(int32_t algorithm, int32_t splits, int64_t k) {
    return algorithm == SPLITTING_ALGORITHM && splits > 1 && k % splits != 0 &&
           k / splits % SHALLOWEST_STAGE == 0;
}

// Sets `has_algorithm` if it is sound and runs. The library may refuse what it has itself offered.
static bool try_algorithm(GemmPlan *plan, const GemmTools *tools, const StepGemm *gemm,
                          Failure *failure) {
    const Cuda *cuda = &tools->gpu->cuda;
    int32_t algorithm;
    int32_t splits;
    if (!read_setting(cuda, plan, CUBLASLT_ALGO_CONFIG_ID, &algorithm, failure) ||
        !read_setting(cuda, plan, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits, failure)) {
        return false;
    }
    if (drops_end_of_k(algorithm, splits, gemm->k)) {
        return true;
    }
    cublasStatus_t result = multiply(plan, tools, gemm);
    plan->has_algorithm = result == CUBLAS_STATUS_SUCCESS;
    return result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_EXECUTION_FAILED ||
           cublas_check(cuda, result, "cublasLtMatmul", failure);
}

// Takes them in the heuristic's order, because choosing by timing would vary the bits between runs.
static bool try_candidates(GemmPlan *plan, const GemmTools *tools, const StepGemm *gemm,
                           cublasLtMatmulPreference_t preference, Failure *failure) {
    cublasLtMatmulHeuristicResult_t candidates[CANDIDATES];
    int count = 0;
    const Cuda *cuda = &tools->gpu->cuda;
    cublasStatus_t result = cuda->cublasLtMatmulAlgoGetHeuristic(
        tools->handle, plan->product, plan->a, plan->b, plan->d, plan->d, preference, CANDIDATES,
        candidates, &count);
    // It has two ways to say that it has nothing.
    if (result == CUBLAS_STATUS_NOT_SUPPORTED) {
        return true;
    }
    bool is_well = cublas_check(cuda, result, "cublasLtMatmulAlgoGetHeuristic", failure);
    for (int i = 0; is_well && i < count && !plan->has_algorithm; i++) {
        plan->algorithm = candidates[i].algo;
        is_well = candidates[i].state != CUBLAS_STATUS_SUCCESS ||
                  try_algorithm(plan, tools, gemm, failure);
    }
    return is_well;
}

// Every candidate may be unsound for the way in which it splits k.
static bool seek_algorithm(GemmPlan *plan, const GemmTools *tools, const StepGemm *gemm,
                           Failure *failure) {
    const Cuda *cuda = &tools->gpu->cuda;
    cublasLtMatmulPreference_t preference;
    if (!CUBLAS_CALL(cuda, failure, cublasLtMatmulPreferenceCreate, &preference)) {
        return false;
    }
    bool is_well = true;
    for (int may_split = 1; is_well && may_split >= 0 && !plan->has_algorithm; may_split--) {
        is_well = state_preferences(tools, &plan->form, may_split, preference, failure) &&
                  try_candidates(plan, tools, gemm, preference, failure);
    }
    cublasStatus_t destroyed = cuda->cublasLtMatmulPreferenceDestroy(preference);
    return is_well && cublas_check(cuda, destroyed, "cublasLtMatmulPreferenceDestroy", failure);
}

static bool zero_matrix(const Gpu *gpu, const StepMatrix *matrix, int64_t batch, int64_t rows,
                        int64_t columns, Failure *failure) {
    return CUDA_CALL(&gpu->cuda, failure, cudaMemsetAsync, gpu->block + matrix->offset, 0,
                     (size_t)step_matrix_bytes(matrix, batch, rows, columns), gpu->stream);
}

// The heuristic looks at the address of a bias, so that is set first.
static bool seek_with_bias(GemmPlan *plan, const GemmTools *tools, const StepGemm *gemm,
                           Failure *failure) {
    const Gpu *gpu = tools->gpu;
    StepMatrix bias = step_bias(gemm);
    plan->adds_bias = true;
    if (!zero_matrix(gpu, &bias, 1, 1, gemm->n, failure) ||
        !set_epilogue(&gpu->cuda, plan, CUBLASLT_EPILOGUE_BIAS, failure) ||
        !point_to_bias(gpu, plan, gemm, failure) || !seek_algorithm(plan, tools, gemm, failure)) {
        return false;
    }
    plan->adds_bias = plan->has_algorithm;
    return plan->adds_bias || set_epilogue(&gpu->cuda, plan, CUBLASLT_EPILOGUE_DEFAULT, failure);
}

static bool ask_library(GemmPlan *plan, const GemmTools *tools, const StepGemm *gemm,
                        Failure *failure) {
    const Gpu *gpu = tools->gpu;
    return describe_product(gpu, plan, failure) &&
           zero_matrix(gpu, &gemm->left, gemm->batch, gemm->m, gemm->k, failure) &&
           zero_matrix(gpu, &gemm->right, gemm->batch, gemm->k, gemm->n, failure) &&
           zero_matrix(gpu, &gemm->result, gemm->batch, gemm->m, gemm->n, failure) &&
           (gemm->bias == NO_BIAS || seek_with_bias(plan, tools, gemm, failure)) &&
           (plan->has_algorithm || seek_algorithm(plan, tools, gemm, failure));
}

// It counts in 32 bits, and some of its kernels do so for the bytes of a line too [CUB-9572]. Some
// that add to a very long vector are wrong [CUB-10445].
static bool fits_library(const StepGemm *gemm) {
    const StepMatrix *matrices[] = {&gemm->left, &gemm->right, &gemm->result};
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        if (matrices[i]->leading > INT32_MAX / dtype_size((DType)matrices[i]->dtype)) {
            return false;
        }
    }
    int64_t longest = min_of(gemm->m, gemm->n) == 1 ? LONGEST_VECTOR : INT32_MAX;
    return max_of(gemm->m, gemm->n) <= longest && gemm->k <= INT32_MAX;
}

bool gemm_plan_create(GemmPlan *plan, const GemmTools *tools, const StepGemm *gemm,
                      Failure *failure) {
    *plan = (GemmPlan){.form = gemm_form(tools->gpu, *gemm)};
    if (tools->handle && fits_library(gemm) && !ask_library(plan, tools, gemm, failure)) {
        return false;
    }
    return (plan->has_algorithm && !lacks_bias(plan)) ||
           own_gemm_find(tools->gpu, tools->kernels, gemm, &plan->kernel, failure);
}

void gemm_plan_destroy(const GemmPlan *plan, const Cuda *cuda) {
    const cublasLtMatrixLayout_t layouts[] = {plan->a, plan->b, plan->d};
    for (int i = 0; i < COUNT_OF(layouts) && layouts[i]; i++) {
        cuda->cublasLtMatrixLayoutDestroy(layouts[i]);
    }
    if (plan->product) {
        cuda->cublasLtMatmulDescDestroy(plan->product);
    }
}
