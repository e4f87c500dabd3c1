#include "runtime/cuda/libraries.h"

#include "base/integer.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define X(name) {#name, offsetof(Cuda, name)},
static const Symbol cudart_symbols[] = {CUDART_FUNCTIONS(X)};
static const Symbol cublas_symbols[] = {CUBLAS_FUNCTIONS(X)};
#undef X

// Looks on the loader's path, and then in the toolkit that libampc was built with.
static void *open_library(const Library *library, const char *soname, Failure *failure) {
    // NVIDIA's libraries register exit handlers and start threads, so their code must stay.
    const int mode = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
    void *handle = dlopen(soname, mode);
    if (handle) {
        return handle;
    }
    char cause[512];
    snprintf(cause, sizeof cause, "%s", dlerror());
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", AMPC_CUDA_LIBRARY_DIR, soname);
    handle = dlopen(path, mode);
    if (!handle) {
        (void)FAIL_AS(failure, AMPC_NO_DEVICE, "%s %d is not installed: %s", library->product,
                      library->release, cause);
    }
    return handle;
}

void *library_load(const Library *library, void *table, Failure *failure) {
    char soname[32];
    snprintf(soname, sizeof soname, "%s.so.%d", library->stem, library->major);
    void *handle = open_library(library, soname, failure);
    for (int i = 0; handle && i < library->symbol_count; i++) {
        const Symbol *symbol = &library->symbols[i];
        void *function = dlsym(handle, symbol->name);
        if (!function) {
            (void)FAIL_AS(failure, AMPC_NO_DEVICE, "%s has no %s; %s %s or newer is needed", soname,
                          symbol->name, library->product, library->oldest);
            dlclose(handle);
            return NULL;
        }
        memcpy((char *)table + symbol->offset, &function, sizeof function);
    }
    return handle;
}

void library_unload(void *handle) {
    if (handle) {
        dlclose(handle);
    }
}

static Library part_of_cuda(const char *stem, int major, const Symbol *symbols, int count) {
    return (Library){stem, major, "CUDA", CUDART_VERSION / 1000, "12.8", symbols, count};
}

bool cuda_load_cudart(Cuda *cuda, Failure *failure) {
    Library cudart =
        part_of_cuda("libcudart", CUDART_VERSION / 1000, cudart_symbols, COUNT_OF(cudart_symbols));
    cuda->cudart = library_load(&cudart, cuda, failure);
    return cuda->cudart;
}

bool cuda_load_cublas(Cuda *cuda, Failure *failure) {
    Library cublas =
        part_of_cuda("libcublasLt", CUBLAS_VER_MAJOR, cublas_symbols, COUNT_OF(cublas_symbols));
    cuda->cublas = library_load(&cublas, cuda, failure);
    return cuda->cublas;
}

void cuda_unload(Cuda *cuda) {
    library_unload(cuda->cublas);
    library_unload(cuda->cudart);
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

bool order_streams(const Cuda *cuda, cudaEvent_t event, cudaStream_t earlier, cudaStream_t later,
                   Failure *failure) {
    return CUDA_CALL(cuda, failure, cudaEventRecord, event, earlier) &&
           CUDA_CALL(cuda, failure, cudaStreamWaitEvent, later, event, cudaEventWaitDefault);
}
