// Copies between the block and the caller's own device memory, with no part for the host in them.
#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/device.h"

// Refuses memory that is not where the caller says, and a stream that cannot be waited for.
bool exchange_check(const Gpu *gpu, const CallerMemory *memory, Failure *failure);
// `event` is the caller's to reuse.
bool exchange_copy(const Gpu *gpu, cudaEvent_t event, int64_t offset, const CallerMemory *memory,
                   bool inward, Failure *failure);
