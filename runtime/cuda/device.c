// A GPU as a device. While stepping, the host waits for nothing but a ring's oldest slot.
#include "runtime/device.h"

#include "base/integer.h"
#include "runtime/cuda/exchange.h"
#include "runtime/cuda/lists.h"
#include "runtime/cuda/ring.h"
#include "runtime/cuda/stranded.h"
#include "runtime/cuda/waiting.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    BATCH_SLOTS = 4,
    TRANSFER_SLOTS = 8,
    TRANSFER_SLOT_BYTES = 1 << 20,
    RELEASE_SECONDS = 3,
};

typedef struct {
    Device device;
    Gpu gpu;
    int callers_gpu;
    bool goes_back; // To that GPU, on leaving.
    Span batch, report;
    Ring batches, reports;
    Ring transfers;       // For all other bytes, a piece at a time.
    cudaEvent_t handover; // Between the caller's streams and ours.
    Lists lists;
} CudaDevice;

// A fresh thread has GPU 0. Going back to one that nothing uses would make a context there, which
// takes memory, and fails where another process has that GPU to itself.
static bool cuda_enter(Device *device, Failure *failure) {
    CudaDevice *self = (CudaDevice *)device;
    const Gpu *gpu = &self->gpu;
    self->goes_back = false;
    return CUDA_CALL(&gpu->cuda, failure, cudaGetDevice, &self->callers_gpu) &&
           (self->callers_gpu == gpu->number ||
            (gpu_is_in_use(&gpu->cuda, self->callers_gpu, &self->goes_back, failure) &&
             CUDA_CALL(&gpu->cuda, failure, cudaSetDevice, gpu->number)));
}

static void cuda_leave(Device *device) {
    CudaDevice *self = (CudaDevice *)device;
    if (!ranks_have_stalled()) {
        lists_give_up_if_failed(&self->lists);
    }
    if (self->goes_back) {
        self->gpu.cuda.cudaSetDevice(self->callers_gpu);
    }
}

static bool cuda_zero(Device *device, Span span, Failure *failure) {
    const Gpu *gpu = &((CudaDevice *)device)->gpu;
    return span.bytes == 0 ||
           CUDA_CALL(&gpu->cuda, failure, cudaMemsetAsync, gpu->block + span.offset, 0,
                     (size_t)span.bytes, gpu->stream);
}

static Span piece_of(Span span, int64_t done) {
    return (Span){span.offset + done, min_of(span.bytes - done, TRANSFER_SLOT_BYTES)};
}

static bool cuda_write(Device *device, Span span, const void *data, Failure *failure) {
    Ring *ring = &((CudaDevice *)device)->transfers;
    if (ring->gpu->side_stream) {
        return REFUSE(failure, SALVAGED);
    }
    for (int64_t done = 0; done < span.bytes; done += TRANSFER_SLOT_BYTES) {
        Span piece = piece_of(span, done);
        int slot = ring_take_turn(ring);
        char *memory;
        if (!ring_acquire(ring, slot, true, &memory, failure)) {
            return false;
        }
        memcpy(memory, (const char *)data + done, (size_t)piece.bytes);
        if (!ring_copy(ring, slot, 0, piece, cudaMemcpyHostToDevice, failure)) {
            return false;
        }
    }
    return true;
}

static bool cuda_read(Device *device, Span span, void *data, Failure *failure) {
    Ring *ring = &((CudaDevice *)device)->transfers;
    if (ring->gpu->side_stream) {
        return stranded_read(ring->gpu, span, data, failure);
    }
    for (int64_t done = 0; done < span.bytes; done += TRANSFER_SLOT_BYTES) {
        Span piece = piece_of(span, done);
        int slot = ring_take_turn(ring);
        char *memory;
        // The stream orders this copy after any that still reads the slot.
        if (!ring_copy(ring, slot, 0, piece, cudaMemcpyDeviceToHost, failure) ||
            !ring_acquire(ring, slot, true, &memory, failure)) {
            return false;
        }
        memcpy((char *)data + done, memory, (size_t)piece.bytes);
    }
    return true;
}

static bool cuda_stage_batch(Device *device, char **staging, Failure *failure) {
    Ring *ring = &((CudaDevice *)device)->batches;
    return ring_acquire(ring, ring->next, true, staging, failure);
}

static bool cuda_send_batch(Device *device, Span part, bool is_last, Failure *failure) {
    CudaDevice *self = (CudaDevice *)device;
    int slot = is_last ? ring_take_turn(&self->batches) : self->batches.next;
    return ring_copy(&self->batches, slot, part.offset - self->batch.offset, part,
                     cudaMemcpyHostToDevice, failure);
}

static bool cuda_check_memory(Device *device, const CallerMemory *memory, Failure *failure) {
    return exchange_check(&((CudaDevice *)device)->gpu, memory, failure);
}

static bool cuda_exchange(Device *device, int64_t offset, const CallerMemory *memory, bool inward,
                          Failure *failure) {
    const CudaDevice *self = (CudaDevice *)device;
    return exchange_copy(&self->gpu, self->handover, offset, memory, inward, failure);
}

static bool cuda_copy(Device *device, Span from, int64_t to, Failure *failure) {
    const Gpu *gpu = &((CudaDevice *)device)->gpu;
    return CUDA_CALL(&gpu->cuda, failure, cudaMemcpyAsync, gpu->block + to,
                     gpu->block + from.offset, (size_t)from.bytes, cudaMemcpyDeviceToDevice,
                     gpu->stream);
}

static bool cuda_run(Device *device, ListRun run, Failure *failure) {
    return lists_run(&((CudaDevice *)device)->lists, run, failure);
}

static bool cuda_time_launches(Device *device, LaunchTime *times, Failure *failure) {
    CudaDevice *self = (CudaDevice *)device;
    device->is_simulated = cuda_is_simulated(&self->gpu.cuda);
    return lists_time(&self->lists, times, failure);
}

static bool cuda_keep_report(Device *device, int slot, Failure *failure) {
    CudaDevice *self = (CudaDevice *)device;
    return ring_copy(&self->reports, slot, 0, self->report, cudaMemcpyDeviceToHost, failure);
}

static bool cuda_fetch_report(Device *device, int slot, bool wait, const void **report,
                              Failure *failure) {
    char *memory;
    bool fetched = ring_acquire(&((CudaDevice *)device)->reports, slot, wait, &memory, failure);
    *report = memory;
    return fetched;
}

static bool cuda_wait(Device *device, Failure *failure) {
    const Gpu *gpu = &((CudaDevice *)device)->gpu;
    return gpu->side_stream || await_stream(gpu, failure);
}

static bool cuda_strand(Device *device, bool *is_idle, Failure *failure) {
    return stranded_open(&((CudaDevice *)device)->gpu, is_idle, failure);
}

// Goes on after a call that fails, to free as much as it can. The stream is created first.
static void release_gpu(CudaDevice *self) {
    const Gpu *gpu = &self->gpu;
    Failure ignored;
    bool entered = cuda_enter(&self->device, &ignored);
    cuda_wait(&self->device, &ignored);
    lists_destroy(&self->lists);
    ring_destroy(&self->batches);
    ring_destroy(&self->reports);
    ring_destroy(&self->transfers);
    if (self->handover) {
        gpu->cuda.cudaEventDestroy(self->handover);
    }
    if (gpu->block) {
        gpu->cuda.cudaFree(gpu->block);
    }
    if (gpu->side_stream) {
        gpu->cuda.cudaStreamDestroy(gpu->side_stream);
    }
    gpu->cuda.cudaStreamDestroy(gpu->stream);
    if (entered) {
        cuda_leave(&self->device);
    }
}

static void *destroy(void *device) {
    CudaDevice *self = device;
    if (self->gpu.stream) {
        release_gpu(self);
    }
    cuda_unload(&self->gpu.cuda);
    free(self);
    return NULL;
}

// After a stall the GPU may hang, and NCCL's abort may wait for the rank that has stalled. The
// program must still get to end the job, so it waits only so long for a thread that tries.
static void destroy_with_deadline(Device *device) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    bool has_started = pthread_create(&thread, NULL, destroy, device) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    struct timespec deadline = {.tv_sec = time(NULL) + RELEASE_SECONDS};
    if (has_started && pthread_timedjoin_np(thread, NULL, &deadline) != 0) {
        pthread_detach(thread);
    }
}

static void cuda_close(Device *device) {
    if (((CudaDevice *)device)->gpu.collectives && ranks_have_stalled()) {
        destroy_with_deadline(device);
    } else {
        destroy(device);
    }
}

static const DeviceFunctions cuda_functions = {
    .enter = cuda_enter,
    .leave = cuda_leave,
    .zero = cuda_zero,
    .write = cuda_write,
    .read = cuda_read,
    .stage_batch = cuda_stage_batch,
    .send_batch = cuda_send_batch,
    .check_memory = cuda_check_memory,
    .exchange = cuda_exchange,
    .copy = cuda_copy,
    .run = cuda_run,
    .time_launches = cuda_time_launches,
    .keep_report = cuda_keep_report,
    .fetch_report = cuda_fetch_report,
    .wait = cuda_wait,
    .strand = cuda_strand,
    .close = cuda_close,
};

static bool allocate_block(Gpu *gpu, Failure *failure) {
    int64_t bytes = gpu->target->header->memory_bytes;
    void *block;
    if (!CUDA_CALL(&gpu->cuda, failure, cudaMalloc, &block, (size_t)bytes)) {
        error_context(&failure->error, "GPU %d", gpu->number);
        return false;
    }
    gpu->block = block;
    return true;
}

static void describe(CudaDevice *self) {
    const Gpu *gpu = &self->gpu;
    const Gemms *gemms = &self->lists.gemms;
    Device *device = &self->device;
    char slow[96] = "";
    if (gemms->own_count) {
        snprintf(slow, sizeof slow, "; %zu of %zu forms of matmul run slowly, without cuBLASLt",
                 gemms->own_count, gemms->plan_count);
    }
    snprintf(device->name, sizeof device->name, "cuda:%d", gpu->number);
    snprintf(device->description, sizeof device->description,
             "GPU %d, compute capability %d.%d, code for %s%s", gpu->number, gpu->capability / 10,
             gpu->capability % 10, step_string(gpu->file, gpu->target->header->name), slow);
}

static bool set_up(CudaDevice *self, Failure *failure) {
    Gpu *gpu = &self->gpu;
    Device *device = &self->device;
    if (!gpu_choose(gpu, failure) || !cuda_enter(device, failure)) {
        return false;
    }
    device->target = gpu->target;
    // A blocking stream would wait for, and could not be captured beside, the legacy stream.
    bool ready = CUDA_CALL(&gpu->cuda, failure, cudaStreamCreateWithFlags, &gpu->stream,
                           cudaStreamNonBlocking) &&
                 CUDA_CALL(&gpu->cuda, failure, cudaEventCreateWithFlags, &self->handover,
                           cudaEventDisableTiming) &&
                 allocate_block(gpu, failure) &&
                 ring_create(&self->batches, gpu, BATCH_SLOTS, self->batch.bytes, failure) &&
                 ring_create(&self->reports, gpu, REPORT_SLOTS, self->report.bytes, failure) &&
                 ring_create(&self->transfers, gpu, TRANSFER_SLOTS, TRANSFER_SLOT_BYTES, failure) &&
                 lists_create(&self->lists, gpu, failure);
    cuda_leave(device);
    return ready;
}

bool cuda_device_open(const DeviceRequest *request, Device **device, Failure *failure) {
    CudaDevice *self = malloc(sizeof *self);
    if (!self) {
        return OUT_OF_MEMORY(failure);
    }
    *self = (CudaDevice){
        .device = {.functions = &cuda_functions},
        .gpu = {.number = request->gpu,
                .avoid = request->avoid,
                .file = request->file,
                .ranks = request->ranks},
        .batch = request->batch,
        .report = request->report,
    };
    if (!set_up(self, failure)) {
        cuda_close(&self->device);
        return false;
    }
    describe(self);
    self->gpu.cuda.is_stepping = true;
    *device = &self->device;
    return true;
}
