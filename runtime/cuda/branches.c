#include "runtime/cuda/branches.h"

#include "base/integer.h"

static int64_t widest_wave(const TargetView *target) {
    int64_t widest = 1;
    int64_t width = 0;
    for (size_t i = 0; i < target->launches.count; i++) {
        const StepLaunch *launch = &target->launches.items[i];
        width = launch->with_previous && launch->kind != LAUNCH_COLLECTIVE ? width + 1 : 1;
        widest = max_of(widest, width);
    }
    return widest;
}

bool branches_create(Branches *branches, const Gpu *gpu, int most, Failure *failure) {
    *branches = (Branches){gpu, .streams = {gpu->stream}, .count = 1, .open = 1};
    int64_t wanted = min_of(widest_wave(gpu->target), most);
    for (; branches->count < wanted; branches->count++) {
        if (!CUDA_CALL(&gpu->cuda, failure, cudaStreamCreateWithFlags,
                       &branches->streams[branches->count], cudaStreamNonBlocking)) {
            return false;
        }
    }
    return wanted == 1 || CUDA_CALL(&gpu->cuda, failure, cudaEventCreateWithFlags,
                                    &branches->handover, cudaEventDisableTiming);
}

void branches_destroy(const Branches *branches) {
    for (int i = 1; i < branches->count; i++) {
        branches->gpu->cuda.cudaStreamDestroy(branches->streams[i]);
    }
    if (branches->handover) {
        branches->gpu->cuda.cudaEventDestroy(branches->handover);
    }
}

bool branches_fork(Branches *branches, uint32_t launches, Failure *failure) {
    for (; branches->open < min_of(launches, branches->count); branches->open++) {
        if (!order_streams(&branches->gpu->cuda, branches->handover, branches->streams[0],
                           branches->streams[branches->open], failure)) {
            return false;
        }
    }
    return true;
}

bool branches_join(Branches *branches, Failure *failure) {
    for (; branches->open > 1; branches->open--) {
        if (!order_streams(&branches->gpu->cuda, branches->handover,
                           branches->streams[branches->open - 1], branches->streams[0], failure)) {
            return false;
        }
    }
    return true;
}

// Before CUDA 13.2, a matmul on compute capability 10.x or 11.x can be wrong beside a kernel that
// uses tensor memory, as another matmul does. Ours never do.
int branches_choose(const Branches *branches, const StepLaunch *launch, uint32_t position) {
    int major = branches->gpu->capability / 10;
    if (launch->kind == LAUNCH_LIBRARY && (major == 10 || major == 11)) {
        return 0;
    }
    return (int)(position % (uint32_t)branches->open);
}
