#include "runtime/cuda/ring.h"

#include "base/integer.h"
#include "runtime/cuda/waiting.h"

#include <assert.h>
#include <string.h>

enum {
    SLOT_ALIGNMENT = 256
};

bool ring_create(Ring *ring, const Gpu *gpu, int count, int64_t slot_bytes, Failure *failure) {
    assert(count <= MAX_RING_SLOTS);
    *ring = (Ring){.gpu = gpu, .slot_bytes = round_up(max_of(slot_bytes, 1), SLOT_ALIGNMENT)};
    size_t bytes = (size_t)(count * ring->slot_bytes);
    void *memory;
    if (!CUDA_CALL(&gpu->cuda, failure, cudaHostAlloc, &memory, bytes, cudaHostAllocDefault)) {
        return false;
    }
    // Padding and inputs that a list does not read are sent along with the rest.
    ring->memory = memset(memory, 0, bytes);
    for (; ring->count < count; ring->count++) {
        if (!CUDA_CALL(&gpu->cuda, failure, cudaEventCreateWithFlags, &ring->events[ring->count],
                       cudaEventDisableTiming)) {
            return false;
        }
    }
    return true;
}

void ring_destroy(Ring *ring) {
    for (int slot = 0; slot < ring->count; slot++) {
        ring->gpu->cuda.cudaEventDestroy(ring->events[slot]);
    }
    if (ring->memory) {
        ring->gpu->cuda.cudaFreeHost(ring->memory);
    }
}

bool ring_acquire(Ring *ring, int slot, bool wait, char **memory, Failure *failure) {
    *memory = NULL;
    if (ring->in_flight[slot]) {
        cudaEvent_t event = ring->events[slot];
        bool is_done = true;
        bool asked = wait ? await_event(ring->gpu, event, failure)
                          : query_event(ring->gpu, event, &is_done, failure);
        if (!asked || !is_done) {
            return asked;
        }
        ring->in_flight[slot] = false;
    }
    *memory = ring->memory + slot * ring->slot_bytes;
    return true;
}

bool ring_copy(Ring *ring, int slot, int64_t start, Span span, enum cudaMemcpyKind direction,
               Failure *failure) {
    assert(start >= 0 && start + span.bytes <= ring->slot_bytes);
    const Gpu *gpu = ring->gpu;
    char *on_host = ring->memory + slot * ring->slot_bytes + start;
    char *on_gpu = gpu->block + span.offset;
    bool uploads = direction == cudaMemcpyHostToDevice;
    ring->in_flight[slot] =
        CUDA_CALL(&gpu->cuda, failure, cudaMemcpyAsync, uploads ? on_gpu : on_host,
                  uploads ? on_host : on_gpu, (size_t)span.bytes, direction, gpu->stream) &&
        CUDA_CALL(&gpu->cuda, failure, cudaEventRecord, ring->events[slot], gpu->stream);
    return ring->in_flight[slot];
}

int ring_take_turn(Ring *ring) {
    int slot = ring->next;
    ring->next = (slot + 1) % ring->count;
    return slot;
}
