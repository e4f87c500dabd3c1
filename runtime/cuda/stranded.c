#include "runtime/cuda/stranded.h"

#include "runtime/cuda/collectives.h"

// The stall has lasted long already, so work that can finish is all but done.
#define DRAIN_NANOSECONDS INT64_C(2000000000)

static bool drain(const Gpu *gpu, bool *is_idle, Failure *failure) {
    cudaError_t result = gpu->cuda.cudaStreamQuery(gpu->stream);
    for (Wait wait = {0}; result == cudaErrorNotReady && wait.lasted < DRAIN_NANOSECONDS;) {
        if (!gpu_pause(gpu, &wait, failure)) {
            return false;
        }
        result = gpu->cuda.cudaStreamQuery(gpu->stream);
    }
    *is_idle = result != cudaErrorNotReady;
    return !*is_idle || cuda_check(&gpu->cuda, result, "cudaStreamQuery", failure);
}

bool stranded_open(Gpu *gpu, bool *is_idle, Failure *failure) {
    if (collectives_were_aborted(gpu)) {
        return FAIL_AS(failure, AMPC_RANK_FAILED, "the GPU has given up a sum, and holds garbage");
    }
    return drain(gpu, is_idle, failure) && CUDA_CALL(&gpu->cuda, failure, cudaStreamCreateWithFlags,
                                                     &gpu->side_stream, cudaStreamNonBlocking);
}

bool stranded_read(const Gpu *gpu, Span span, void *data, Failure *failure) {
    return CUDA_CALL(&gpu->cuda, failure, cudaMemcpyAsync, data, gpu->block + span.offset,
                     (size_t)span.bytes, cudaMemcpyDeviceToHost, gpu->side_stream) &&
           CUDA_CALL(&gpu->cuda, failure, cudaStreamSynchronize, gpu->side_stream);
}
