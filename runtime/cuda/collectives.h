// NCCL, on several ranks: one communicator, whose work all goes through a stream of its own.
#pragma once

#include "runtime/cuda/gpu.h"

// A collective. Sets `gpu->collectives`. Call collectives_close after a failure too.
bool collectives_open(Gpu *gpu, Failure *failure);
// No graph may hold a collective. It waits for no rank that has failed or is far behind.
void collectives_close(Gpu *gpu);

// Starts a group after what is in the GPU's stream, and beside what that stream is given next.
bool collectives_fork(const Gpu *gpu, const LaunchGroup *group, Failure *failure);
// Makes the GPU's stream wait for the groups that have started. A capture cannot end without that.
bool collectives_join(const Gpu *gpu, Failure *failure);

// Fails where work that has been queued may never end, and from then on.
bool collectives_poll(const Gpu *gpu, Failure *failure);
bool collectives_have_failed(const Gpu *gpu);
// Ends that work, and leaves garbage in its place. No graph may hold a collective.
void collectives_abort(const Gpu *gpu);
bool collectives_were_aborted(const Gpu *gpu);
