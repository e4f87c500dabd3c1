// Stands in for collectives.c in a build without nccl.h. Only the first of these is ever called.
#include "runtime/cuda/collectives.h"

static bool refuse(Failure *failure) {
    return FAIL_AS(failure, AMPC_NO_DEVICE,
                   "this libampc was built without NCCL, so on GPUs it runs on one rank only");
}

bool collectives_open(Gpu *gpu, Failure *failure) {
    (void)gpu;
    return refuse(failure);
}

void collectives_close(Gpu *gpu) {
    (void)gpu;
}

bool collectives_fork(const Gpu *gpu, const LaunchGroup *group, Failure *failure) {
    (void)gpu;
    (void)group;
    return refuse(failure);
}

bool collectives_join(const Gpu *gpu, Failure *failure) {
    (void)gpu;
    return refuse(failure);
}

bool collectives_poll(const Gpu *gpu, Failure *failure) {
    (void)gpu;
    return refuse(failure);
}

bool collectives_have_failed(const Gpu *gpu) {
    (void)gpu;
    return false;
}

void collectives_abort(const Gpu *gpu) {
    (void)gpu;
}

bool collectives_were_aborted(const Gpu *gpu) {
    (void)gpu;
    return false;
}
