// Prints what cudart, cuBLASLt and NCCL say without a GPU: the size of each attribute that they
// take, and the text of each status that they know.
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>

#ifdef HAS_NCCL
#include <nccl.h>
#endif

// Prints, for each attribute, the sizes that `set` accepts, as a bit for each.
#define PROBE(set, handle)                                                                    \
    for (int attribute = 0; attribute < 64; attribute++) {                                    \
        unsigned sizes = 0;                                                                   \
        for (size_t size = 1; size <= sizeof zeros; size++) {                                 \
            sizes |= (unsigned)(set(handle, attribute, zeros, size) == CUBLAS_STATUS_SUCCESS) \
                     << size;                                                                 \
        }                                                                                     \
        if (sizes) {                                                                          \
            printf(#set " %d takes sizes 0x%x\n", attribute, sizes);                          \
        }                                                                                     \
    }

int main(void) {
    const long long zeros[2] = {0};
    cublasLtMatrixLayout_t layout;
    cublasLtMatmulDesc_t operation;
    cublasLtMatmulPreference_t preference;
    if (cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 1, 1, 1) ||
        cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F) ||
        cublasLtMatmulPreferenceCreate(&preference)) {
        return 1;
    }
    PROBE(cublasLtMatrixLayoutSetAttribute, layout)
    PROBE(cublasLtMatmulDescSetAttribute, operation)
    PROBE(cublasLtMatmulPreferenceSetAttribute, preference)
    cublasLtMatrixLayoutDestroy(layout);
    cublasLtMatmulDescDestroy(operation);
    cublasLtMatmulPreferenceDestroy(preference);
    for (int code = 0; code < 1000; code++) {
        if (!strstr(cudaGetErrorName(code), "unrecognized")) {
            printf("%s: %s\n", cudaGetErrorName(code), cudaGetErrorString(code));
        }
        if (!strstr(cublasLtGetStatusName(code), "unrecognized")) {
            printf("%s: %s\n", cublasLtGetStatusName(code), cublasLtGetStatusString(code));
        }
    }
#ifdef HAS_NCCL
    for (int code = 0; code <= ncclNumResults; code++) {
        printf("NCCL %d: %s\n", code, ncclGetErrorString(code));
    }
#endif
    return 0;
}
