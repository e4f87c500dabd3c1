// Allocations, copies and memsets.
#include "tests/gpusim/core/tensors.h"
#include "tests/gpusim/cudart/call.h"

#include <string.h>

enum {
    SAMPLED_MEMSET_BYTES = 1 << 20 // --sample skips longer ones, which would take the host's pages.
};

static cudaError_t allocate(void **pointer, size_t size, bool pinned) {
    REQUIRE(pointer);
    TRY(use_current_device());
    TRY(capture_forbid("an allocation"));
    simulator.counters.allocations++;
    Region *region = size ? memory_allocate(size, pinned) : NULL;
    if (size && !region) {
        return note_status(cudaErrorMemoryAllocation);
    }
    if (region && !pinned) {
        tensors_adopt(region);
    }
    *pointer = region ? host_pointer(region->address) : NULL;
    return cudaSuccess;
}

// Waits for the device first, as the real calls do.
static cudaError_t release(void *pointer, bool pinned) {
    cudaError_t status = simulator_admit();
    if (!pointer) {
        return status;
    }
    TRY(capture_forbid("a free"));
    Region *region = memory_find((uintptr_t)pointer);
    if (!region || region->address != (uintptr_t)pointer || region->pinned != pinned) {
        return violation(cudaErrorInvalidValue, "%p is not a live allocation of %s memory", pointer,
                         pinned ? "pinned" : "device");
    }
    status = first_error(status, queue_wait(NULL));
    memory_free(region);
    return status;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    ENTER();
    return allocate(devPtr, size, false);
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    ENTER();
    return allocate(ptr, size, true);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags) {
    ENTER();
    REQUIRE(flags < 2 * cudaHostAllocWriteCombined);
    return allocate(pHost, size, true);
}

cudaError_t cudaFree(void *devPtr) {
    LOCK();
    return release(devPtr, false);
}

cudaError_t cudaFreeHost(void *ptr) {
    LOCK();
    return release(ptr, true);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr) {
    ENTER();
    REQUIRE(attributes);
    const Region *region = memory_find((uintptr_t)ptr);
    *attributes = (struct cudaPointerAttributes){
        .type = !region          ? cudaMemoryTypeUnregistered
                : region->pinned ? cudaMemoryTypeHost
                                 : cudaMemoryTypeDevice,
        .device = region ? simulator.device : cudaInvalidDeviceId,
        .devicePointer = region ? (void *)ptr : NULL,
        .hostPointer = !region || region->pinned ? (void *)ptr : NULL,
    };
    return cudaSuccess;
}

typedef enum {
    MEMORY_PAGEABLE,
    MEMORY_PINNED,
    MEMORY_DEVICE
} MemoryKind;

typedef struct {
    Span span;
    MemoryKind kind;
} End;

typedef struct {
    Work work;
    End to, from;
    int value; // Of a memset.
} Copy;

static cudaError_t classify(const void *pointer, size_t size, End *end) {
    *end = (End){{(uintptr_t)pointer, size}, MEMORY_PAGEABLE};
    const Region *region = memory_find(end->span.address);
    if (region && region_holds(region, end->span.address, size)) {
        end->kind = region->pinned ? MEMORY_PINNED : MEMORY_DEVICE;
    } else if (!pointer || memory_is_known(end->span.address)) {
        return violation(cudaErrorInvalidValue, "%s", memory_explain(end->span.address, size).text);
    }
    return cudaSuccess;
}

// The gaps between tensors are never written, and may be copied along with them. On the device
// they stay unwritten.
static void run_copy(const Work *work, Observer *observer) {
    const Copy *copy = (const Copy *)work;
    Span source = copy->from.span;
    Span target = copy->to.span;
    const uint8_t *from = copy->from.kind == MEMORY_PAGEABLE
                              ? host_pointer(source.address)
                              : device_read(observer, source, true, "the source of a copy");
    uint8_t *to = copy->to.kind == MEMORY_PAGEABLE
                      ? host_pointer(target.address)
                      : device_write(observer, target, "the destination of a copy");
    if (!from || !to) {
        return;
    }
    memcpy(to, from, source.size);
    if (copy->from.kind == MEMORY_DEVICE && copy->to.kind == MEMORY_DEVICE &&
        !simulator.options.sample) {
        const Stamp *before = writers_of(source);
        Stamp *after = writers_of(target);
        for (uint64_t i = 0; i < source.size; i++) {
            after[i] = before[i] == STAMP_UNWRITTEN ? STAMP_UNWRITTEN : after[i];
        }
    }
}

static cudaError_t check_copy(End to, End from, enum cudaMemcpyKind kind, const Stream *stream) {
    // The kinds count 2 for a source on the device, and 1 for a destination there.
    int actual = 2 * (from.kind == MEMORY_DEVICE) + (to.kind == MEMORY_DEVICE);
    if (kind != cudaMemcpyDefault && (int)kind != actual) {
        return violation(cudaErrorInvalidMemcpyDirection,
                         "the direction does not fit the pointers");
    }
    if (spans_overlap(to.span, from.span)) {
        return violation(cudaErrorInvalidValue, "the source and the destination overlap");
    }
    if (stream->capture && (to.kind == MEMORY_PAGEABLE || from.kind == MEMORY_PAGEABLE)) {
        return capture_violation(stream->capture, cudaErrorStreamCaptureUnsupported,
                                 "a graph copies pageable memory");
    }
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    ENTER();
    TRY(stream_check(stream));
    if (count == 0) {
        return cudaSuccess;
    }
    End to;
    End from;
    TRY(classify(dst, count, &to));
    TRY(classify(src, count, &from));
    TRY(check_copy(to, from, kind, stream));
    Copy *copy = work_create(sizeof *copy, "a copy", run_copy);
    copy->to = to;
    copy->from = from;
    copy->work.host_source = from.kind != MEMORY_DEVICE ? from.span : (Span){0};
    copy->work.host_destination = to.kind != MEMORY_DEVICE ? to.span : (Span){0};
    stream_submit(stream, &copy->work, &simulator.counters.copies);
    return cudaSuccess;
}

static void run_memset(const Work *work, Observer *observer) {
    const Copy *copy = (const Copy *)work;
    bool is_skipped = simulator.options.sample && copy->to.span.size > SAMPLED_MEMSET_BYTES;
    uint8_t *to = is_skipped ? NULL : device_write(observer, copy->to.span, "a memset");
    if (to) {
        memset(to, copy->value, copy->to.span.size);
    }
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    ENTER();
    TRY(stream_check(stream));
    if (count == 0) {
        return cudaSuccess;
    }
    End to;
    TRY(classify(devPtr, count, &to));
    REQUIRE(to.kind == MEMORY_DEVICE);
    Copy *copy = work_create(sizeof *copy, "a memset", run_memset);
    copy->to = to;
    copy->value = value;
    stream_submit(stream, &copy->work, &simulator.counters.copies);
    return cudaSuccess;
}

// These two use the legacy stream, and are here only to be refused.
cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
    (void)dst, (void)src, (void)count, (void)kind;
    ENTER();
    return stream_check(NULL);
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
    (void)devPtr, (void)value, (void)count;
    ENTER();
    return stream_check(NULL);
}
