// The streams on which a capture records the launches of a wave, so that they become parallel
// branches of the graph. Branch 0 is the GPU's own stream.
#pragma once

#include "runtime/cuda/gpu.h"

enum {
    MOST_BRANCHES = 4
};

// Starts as {0}.
typedef struct {
    const Gpu *gpu;
    cudaStream_t streams[MOST_BRANCHES];
    cudaEvent_t handover;
    int count;
    int open; // The branches before this one have yet to join.
} Branches;

// Makes as many as the target can use, but at most `most`. Call branches_destroy after a failure
// too.
bool branches_create(Branches *branches, const Gpu *gpu, int most, Failure *failure);
void branches_destroy(const Branches *branches);
// Has branches for so many launches follow what the first holds by now.
bool branches_fork(Branches *branches, uint32_t launches, Failure *failure);
// Has the first follow all that are open. It may be called again after a failure.
bool branches_join(Branches *branches, Failure *failure);
// For the launch at that position in its wave.
int branches_choose(const Branches *branches, const StepLaunch *launch, uint32_t position);
