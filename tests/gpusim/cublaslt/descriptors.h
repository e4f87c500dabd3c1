// What cuBLASLt's handles hold, and how its calls begin.
#pragma once

#include "tests/gpusim/core/stream.h"

#include <cublasLt.h>

#define CONTEXT_KIND "cuBLASLt handle"
#define LAYOUT_KIND "matrix layout"
#define OPERATION_KIND "matmul descriptor"
#define PREFERENCE_KIND "matmul preference"

// Each field has the size of its attribute.
typedef struct {
    int32_t type, order, batches;
    int64_t rows, columns, leading, batch_stride;
} Layout;

typedef struct {
    int32_t compute_type, scale_type, pointer_mode, transposes[2], epilogue, bias_type, aux_type;
    int64_t bias_batch_stride, aux_leading, aux_batch_stride;
    uint64_t bias, aux;
} Operation;

enum {
    MATRIX_A,
    MATRIX_B,
    MATRIX_C,
    MATRIX_D,
    MATRICES
};

typedef struct {
    uint64_t workspace_bytes;
    uint32_t reductions, alignments[MATRICES];
} Preference;

// As simulator_admit.
cublasStatus_t cublas_admit(void);
__attribute__((format(printf, 2, 3))) cublasStatus_t refuse(cublasStatus_t status,
                                                            const char *format, ...);

#define TRY(call)                               \
    do {                                        \
        cublasStatus_t outcome = (call);        \
        if (outcome != CUBLAS_STATUS_SUCCESS) { \
            return outcome;                     \
        }                                       \
    } while (0)
#define ENTER() \
    LOCK();     \
    TRY(cublas_admit())
#define REQUIRE(condition, ...)                               \
    do {                                                      \
        if (!(condition)) {                                   \
            refuse(CUBLAS_STATUS_INVALID_VALUE, __VA_ARGS__); \
            return CUBLAS_STATUS_INVALID_VALUE;               \
        }                                                     \
    } while (0)
#define REQUIRE_HANDLE(handle, kind) \
    REQUIRE(handle_is_live(handle, kind), "%p is not a live %s", (const void *)(handle), kind)
