#include "runtime/cuda/libraries.h"

#include "base/integer.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const char *name;
    size_t offset; // In Cuda.
} Symbol;

#define X(name) {#name, offsetof(Cuda, name)},
static const Symbol cudart_symbols[] = {CUDART_FUNCTIONS(X)};
static const Symbol cublas_symbols[] = {CUBLAS_FUNCTIONS(X)};
#undef X

// Looks on the loader's path, and then in the toolkit that libampc was built with.
static void *open_library(const char *soname, Failure *failure) {
    // NVIDIA's libraries register exit handlers and start threads, so their code must stay.
    const int mode = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
    void *library = dlopen(soname, mode);
    if (library) {
        return library;
    }
    char cause[512];
    snprintf(cause, sizeof cause, "%s", dlerror());
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", AMPC_CUDA_LIBRARY_DIR, soname);
    library = dlopen(path, mode);
    if (!library) {
        (void)FAIL_AS(failure, AMPC_NO_DEVICE, "CUDA %d is not installed: %s",
                      CUDART_VERSION / 1000, cause);
    }
    return library;
}

static void *load(Cuda *cuda, const char *stem, int major, const Symbol *symbols, int count,
                  Failure *failure) {
    char soname[32];
    snprintf(soname, sizeof soname, "%s.so.%d", stem, major);
    void *library = open_library(soname, failure);
    for (int i = 0; library && i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function) {
            (void)FAIL_AS(failure, AMPC_NO_DEVICE, "%s has no %s; CUDA 12.8 or newer is needed",
                          soname, symbols[i].name);
            dlclose(library);
            return NULL;
        }
        memcpy((char *)cuda + symbols[i].offset, &function, sizeof function);
    }
    return library;
}

bool cuda_load_cudart(Cuda *cuda, Failure *failure) {
    cuda->cudart = load(cuda, "libcudart", CUDART_VERSION / 1000, cudart_symbols,
                        COUNT_OF(cudart_symbols), failure);
    return cuda->cudart;
}

bool cuda_load_cublas(Cuda *cuda, Failure *failure) {
    cuda->cublas = load(cuda, "libcublasLt", CUBLAS_VER_MAJOR, cublas_symbols,
                        COUNT_OF(cublas_symbols), failure);
    return cuda->cublas;
}

void cuda_unload(Cuda *cuda) {
    if (cuda->cublas) {
        dlclose(cuda->cublas);
    }
    if (cuda->cudart) {
        dlclose(cuda->cudart);
    }
}

bool cuda_is_simulated(const Cuda *cuda) {
    return dlsym(cuda->cudart, "gpusim_counters");
}

static ampc_status status_for(const Cuda *cuda, bool lacks_memory) {
    return lacks_memory && !cuda->is_stepping ? AMPC_OUT_OF_MEMORY : AMPC_DEVICE_FAILED;
}

bool cuda_check(const Cuda *cuda, cudaError_t result, const char *call, Failure *failure) {
    if (result == cudaSuccess) {
        return true;
    }
    // The program may use this cudart too, and must not take our error for its own.
    cuda->cudaGetLastError();
    return FAIL_AS(failure, status_for(cuda, result == cudaErrorMemoryAllocation),
                   "%s failed: %s (%s)", call, cuda->cudaGetErrorString(result),
                   cuda->cudaGetErrorName(result));
}

bool cublas_check(const Cuda *cuda, cublasStatus_t result, const char *call, Failure *failure) {
    return result == CUBLAS_STATUS_SUCCESS ||
           FAIL_AS(failure, status_for(cuda, result == CUBLAS_STATUS_ALLOC_FAILED), "%s failed: %s",
                   call, cuda->cublasLtGetStatusString(result));
}
