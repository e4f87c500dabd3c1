// A copy goes to the trainer's stream, where it takes its turn with the steps. That stream waits
// for the caller's before it, and the caller's for that one after it.
#include "runtime/cuda/exchange.h"

// Managed memory is at home on both sides.
static bool check_byte(const Gpu *gpu, const CallerMemory *memory, size_t offset,
                       Failure *failure) {
    struct cudaPointerAttributes place;
    if (!CUDA_CALL(&gpu->cuda, failure, cudaPointerGetAttributes, &place,
                   (char *)memory->data + offset)) {
        return false;
    }
    bool on_device = place.type == cudaMemoryTypeDevice;
    if (!memory->on_device) {
        return !on_device ||
               REFUSE(failure, "`data` is device memory; use the call that ends in _device");
    }
    if (!on_device && place.type != cudaMemoryTypeManaged) {
        return offset ? REFUSE(failure, "`data` has fewer than %zu bytes of device memory",
                               memory->bytes)
                      : REFUSE(failure, "`data` is not device memory; for host memory, use the "
                                        "call without _device");
    }
    return !on_device || place.device == gpu->number ||
           REFUSE(failure, "`data` is on GPU %d, and the trainer on GPU %d", place.device,
                  gpu->number);
}

// Waiting for a stream that captures would draw the trainer's stream into the caller's graph.
static bool check_stream(const Cuda *cuda, cudaStream_t stream, Failure *failure) {
    enum cudaStreamCaptureStatus capture;
    cudaError_t result = cuda->cudaStreamIsCapturing(stream, &capture);
    if (cuda_check(cuda, result, "cudaStreamIsCapturing", failure)) {
        return capture == cudaStreamCaptureStatusNone ||
               REFUSE(failure, "`stream` is capturing a graph, which cannot hold a trainer's work");
    }
    if (result == cudaErrorInvalidResourceHandle || result == cudaErrorStreamCaptureImplicit) {
        failure->status = AMPC_INVALID_ARGUMENT;
        error_context(&failure->error, "`stream` cannot be used");
    }
    return false;
}

bool exchange_check(const Gpu *gpu, const CallerMemory *memory, Failure *failure) {
    if (!check_byte(gpu, memory, 0, failure)) {
        return false;
    }
    return !memory->on_device ||
           ((memory->bytes <= 1 || check_byte(gpu, memory, memory->bytes - 1, failure)) &&
            check_stream(&gpu->cuda, memory->stream, failure));
}

bool exchange_copy(const Gpu *gpu, cudaEvent_t event, int64_t offset, const CallerMemory *memory,
                   bool inward, Failure *failure) {
    const Cuda *cuda = &gpu->cuda;
    void *own = gpu->block + offset;
    return order_streams(cuda, event, memory->stream, gpu->stream, failure) &&
           CUDA_CALL(cuda, failure, cudaMemcpyAsync, inward ? own : memory->data,
                     inward ? memory->data : own, memory->bytes, cudaMemcpyDefault, gpu->stream) &&
           order_streams(cuda, event, gpu->stream, memory->stream, failure);
}
