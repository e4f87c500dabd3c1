// Handles, layouts, descriptors and preferences. As in the real library, setting an attribute
// checks its size but not its value.
#include "tests/gpusim/cublaslt/descriptors.h"

#include <string.h>

// A table ends with {0}.
typedef struct {
    int id;
    size_t offset, size;
} Attribute;

// clang-format off
#define FIELD(id, Type, field) {CUBLASLT_##id, offsetof(Type, field), sizeof(((Type *)0)->field)}
// clang-format on

static const Attribute layout_attributes[] = {
    FIELD(MATRIX_LAYOUT_TYPE, Layout, type),
    FIELD(MATRIX_LAYOUT_ORDER, Layout, order),
    FIELD(MATRIX_LAYOUT_ROWS, Layout, rows),
    FIELD(MATRIX_LAYOUT_COLS, Layout, columns),
    FIELD(MATRIX_LAYOUT_LD, Layout, leading),
    FIELD(MATRIX_LAYOUT_BATCH_COUNT, Layout, batches),
    FIELD(MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, Layout, batch_stride),
    {0},
};

static const Attribute operation_attributes[] = {
    FIELD(MATMUL_DESC_COMPUTE_TYPE, Operation, compute_type),
    FIELD(MATMUL_DESC_SCALE_TYPE, Operation, scale_type),
    FIELD(MATMUL_DESC_POINTER_MODE, Operation, pointer_mode),
    FIELD(MATMUL_DESC_TRANSA, Operation, transposes[MATRIX_A]),
    FIELD(MATMUL_DESC_TRANSB, Operation, transposes[MATRIX_B]),
    FIELD(MATMUL_DESC_EPILOGUE, Operation, epilogue),
    FIELD(MATMUL_DESC_BIAS_POINTER, Operation, bias),
    FIELD(MATMUL_DESC_BIAS_BATCH_STRIDE, Operation, bias_batch_stride),
    FIELD(MATMUL_DESC_BIAS_DATA_TYPE, Operation, bias_type),
    FIELD(MATMUL_DESC_EPILOGUE_AUX_POINTER, Operation, aux),
    FIELD(MATMUL_DESC_EPILOGUE_AUX_LD, Operation, aux_leading),
    FIELD(MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE, Operation, aux_batch_stride),
    FIELD(MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE, Operation, aux_type),
    {0},
};

static const Attribute preference_attributes[] = {
    FIELD(MATMUL_PREF_MAX_WORKSPACE_BYTES, Preference, workspace_bytes),
    FIELD(MATMUL_PREF_REDUCTION_SCHEME_MASK, Preference, reductions),
    FIELD(MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, Preference, alignments[MATRIX_A]),
    FIELD(MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, Preference, alignments[MATRIX_B]),
    FIELD(MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, Preference, alignments[MATRIX_C]),
    FIELD(MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, Preference, alignments[MATRIX_D]),
    {0},
};

// The texts are those of the real library, since programs show them.
#define STATUSES(X)                                                                                \
    X(CUBLAS_STATUS_SUCCESS, "success")                                                            \
    X(CUBLAS_STATUS_NOT_INITIALIZED, "the library was not initialized")                            \
    X(CUBLAS_STATUS_INVALID_VALUE, "an unsupported value or parameter was passed to the function") \
    X(CUBLAS_STATUS_EXECUTION_FAILED, "the function failed to launch on the GPU")                  \
    X(CUBLAS_STATUS_INTERNAL_ERROR, "an internal operation failed")                                \
    X(CUBLAS_STATUS_NOT_SUPPORTED, "the requested functionality is not supported")

const char *cublasLtGetStatusName(cublasStatus_t status) {
#define X(code, text) status == (code) ? #code:
    return STATUSES(X) "unrecognized status";
#undef X
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
#define X(code, text) status == (code) ? (text):
    return STATUSES(X) "unrecognized status";
#undef X
}

size_t cublasLtGetVersion(void) {
    return CUBLAS_VERSION;
}

size_t cublasLtGetCudartVersion(void) {
    return CUDART_VERSION;
}

cublasStatus_t cublas_admit(void) {
    cudaError_t status = simulator_admit();
    return status == cudaSuccess        ? CUBLAS_STATUS_SUCCESS
           : status == cudaErrorUnknown ? CUBLAS_STATUS_INTERNAL_ERROR
           : status == simulator.sticky ? CUBLAS_STATUS_EXECUTION_FAILED
                                        : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t refuse(cublasStatus_t status, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    violation(cudaSuccess, "%s", message);
    return status;
}

// `result` points to a handle of any type.
static cublasStatus_t create(void *result, const char *kind, const void *value, size_t size) {
    TRY(cublas_admit());
    REQUIRE(result, "the result is NULL");
    void *handle = memcpy(handle_create(kind, size), value, size);
    memcpy(result, &handle, sizeof handle);
    return CUBLAS_STATUS_SUCCESS;
}

// Releases the handle even if the call is to fail.
static cublasStatus_t destroy(const void *handle, const char *kind) {
    cublasStatus_t status = cublas_admit();
    REQUIRE_HANDLE(handle, kind);
    handle_release(handle);
    return status;
}

static cublasStatus_t set(void *handle, const char *kind, const Attribute *attribute, int id,
                          const void *value, size_t size) {
    TRY(cublas_admit());
    REQUIRE_HANDLE(handle, kind);
    while (attribute->size && attribute->id != id) {
        attribute++;
    }
    if (!attribute->size) {
        return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "attribute %d is not simulated", id);
    }
    REQUIRE(value && size == attribute->size, "attribute %d takes %zu bytes, not %zu", id,
            attribute->size, value ? size : 0);
    memcpy((char *)handle + attribute->offset, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    LOCK();
    if (capture_forbid("a handle was created")) {
        return CUBLAS_STATUS_NOT_INITIALIZED;
    }
    return create(lightHandle, CONTEXT_KIND, "", 1);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    LOCK();
    return destroy(lightHandle, CONTEXT_KIND);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
    LOCK();
    Layout layout = {(int32_t)type, CUBLASLT_ORDER_COL, 1, (int64_t)rows, (int64_t)cols, ld, 0};
    return create(matLayout, LAYOUT_KIND, &layout, sizeof layout);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    LOCK();
    return destroy(matLayout, LAYOUT_KIND);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    LOCK();
    return set(matLayout, LAYOUT_KIND, layout_attributes, (int)attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
    LOCK();
    Operation operation = {.compute_type = (int32_t)computeType,
                           .scale_type = (int32_t)scaleType,
                           .epilogue = CUBLASLT_EPILOGUE_DEFAULT,
                           .bias_type = -1,
                           .aux_type = -1};
    return create(matmulDesc, OPERATION_KIND, &operation, sizeof operation);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    LOCK();
    return destroy(matmulDesc, OPERATION_KIND);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    LOCK();
    return set(matmulDesc, OPERATION_KIND, operation_attributes, (int)attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    LOCK();
    Preference preference = {0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
    return create(pref, PREFERENCE_KIND, &preference, sizeof preference);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    LOCK();
    return destroy(pref, PREFERENCE_KIND);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    LOCK();
    return set(pref, PREFERENCE_KIND, preference_attributes, (int)attr, buf, sizeInBytes);
}
