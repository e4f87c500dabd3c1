// How a cudart call begins.
#pragma once

#include "tests/gpusim/core/stream.h"

#define TRY(call)                     \
    do {                              \
        cudaError_t outcome = (call); \
        if (outcome != cudaSuccess) { \
            return outcome;           \
        }                             \
    } while (0)

// Takes the lock, and returns if the call is to fail. A call that waits or releases uses
// simulator_admit itself, and does its job even then: a program cannot try it again, and should be
// blamed for a leak only if it never asked.
#define ENTER() \
    LOCK();     \
    TRY(simulator_admit())

#define REQUIRE(condition) \
    TRY((condition) ? cudaSuccess : violation(cudaErrorInvalidValue, "it needs " #condition))
#define REQUIRE_HANDLE(handle, kind) \
    TRY(handle_check(handle, kind) ? cudaSuccess : cudaErrorInvalidResourceHandle)

static inline cudaError_t first_error(cudaError_t a, cudaError_t b) {
    return a != cudaSuccess ? a : b;
}

// Queues the record of an event after `clock`.
void event_record(Event *event, Clock *clock);
