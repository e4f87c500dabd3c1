// Slots of pinned memory through which bytes travel to and from the GPU.
//
// A copy touches its slot when it executes, which is after the call that queued it has returned.
// So each slot has an event, and the host keeps off the slot until that event has completed.
#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/device.h"

enum {
    MAX_RING_SLOTS = 8
};

// Starts as {0}.
typedef struct {
    const Gpu *gpu;
    char *memory;
    int64_t slot_bytes;
    int count;
    int next; // For users that take the slots in turn.
    cudaEvent_t events[MAX_RING_SLOTS];
    bool in_flight[MAX_RING_SLOTS];
} Ring;

// Call ring_destroy after a failure too.
bool ring_create(Ring *ring, const Gpu *gpu, int count, int64_t slot_bytes, Failure *failure);
void ring_destroy(Ring *ring);

// Gives the slot's memory once no copy uses it; without `wait`, NULL while one does.
bool ring_acquire(Ring *ring, int slot, bool wait, char **memory, Failure *failure);
// Queues a copy between the slot, from `start` on, and the block.
bool ring_copy(Ring *ring, int slot, int64_t start, Span span, enum cudaMemcpyKind direction,
               Failure *failure);
// Returns `next`, and moves it on.
int ring_take_turn(Ring *ring);
