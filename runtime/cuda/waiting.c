#include "runtime/cuda/waiting.h"

#include "runtime/cuda/collectives.h"

// Work that completed after a failure was cut short by the abort.
static bool judge(const Gpu *gpu, cudaError_t result, const char *call, bool *is_done,
                  Failure *failure) {
    *is_done = result != cudaErrorNotReady;
    if (gpu->collectives && !gpu->side_stream && (!*is_done || collectives_have_failed(gpu))) {
        return collectives_poll(gpu, failure);
    }
    return !*is_done || cuda_check(&gpu->cuda, result, call, failure);
}

bool query_event(const Gpu *gpu, cudaEvent_t event, bool *is_done, Failure *failure) {
    return judge(gpu, gpu->cuda.cudaEventQuery(event), "cudaEventQuery", is_done, failure);
}

static bool query_stream(const Gpu *gpu, bool *is_done, Failure *failure) {
    return judge(gpu, gpu->cuda.cudaStreamQuery(gpu->stream), "cudaStreamQuery", is_done, failure);
}

// For the stream where the event is NULL.
static bool keep_polling(const Gpu *gpu, cudaEvent_t event, Failure *failure) {
    Wait wait = {0};
    do {
        bool is_done;
        bool asked = event ? query_event(gpu, event, &is_done, failure)
                           : query_stream(gpu, &is_done, failure);
        if (!asked || is_done) {
            return asked;
        }
    } while (gpu_pause(gpu, &wait, failure));
    return false;
}

bool await_event(const Gpu *gpu, cudaEvent_t event, Failure *failure) {
    return gpu->collectives ? keep_polling(gpu, event, failure)
                            : CUDA_CALL(&gpu->cuda, failure, cudaEventSynchronize, event);
}

bool await_stream(const Gpu *gpu, Failure *failure) {
    return gpu->collectives ? keep_polling(gpu, NULL, failure)
                            : CUDA_CALL(&gpu->cuda, failure, cudaStreamSynchronize, gpu->stream);
}
