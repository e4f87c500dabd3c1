// The communicator does not block, since a call that waits for a rank which has failed could never
// be ended. So any call may leave its work in progress, and is polled until that is done.
#include "runtime/cuda/collectives.h"

#include "base/integer.h"

#include <nccl.h>
#include <stdlib.h>

#define NCCL_FUNCTIONS(X)     \
    X(ncclAllReduce)          \
    X(ncclBroadcast)          \
    X(ncclCommAbort)          \
    X(ncclCommDestroy)        \
    X(ncclCommFinalize)       \
    X(ncclCommGetAsyncError)  \
    X(ncclCommInitRankConfig) \
    X(ncclGetErrorString)     \
    X(ncclGetLastError)       \
    X(ncclGetUniqueId)        \
    X(ncclGroupEnd)           \
    X(ncclGroupStart)         \
    X(ncclReduce)

// Ample for the last bytes to leave this rank, which is all that closing has to wait for.
#define FINALIZE_NANOSECONDS INT64_C(2000000000)

struct Collectives {
    void *library;
#define X(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    NCCL_FUNCTIONS(X)
#undef X
    ncclComm_t communicator;
    cudaStream_t stream;
    cudaEvent_t handover;
    bool is_forked;
    bool has_failed;
    Failure failure; // The first.
};

#define X(name) {#name, offsetof(Collectives, name)},
static const Symbol symbols[] = {NCCL_FUNCTIONS(X)};
#undef X

static const Library nccl = {"libnccl", NCCL_MAJOR, "NCCL",           NCCL_MAJOR,
                             "2.14",    symbols,    COUNT_OF(symbols)};

static bool remember(Collectives *self, bool succeeded, const Failure *failure) {
    if (!succeeded && !self->has_failed) {
        self->has_failed = true;
        self->failure = *failure;
    }
    return succeeded;
}

static bool check_usable(const Collectives *self, Failure *failure) {
    if (self->has_failed) {
        *failure = self->failure;
    }
    return !self->has_failed;
}

static bool check(const Collectives *self, ncclResult_t result, const char *call,
                  Failure *failure) {
    if (result == ncclSuccess || result == ncclInProgress) {
        return true;
    }
    const char *detail = self->ncclGetLastError(self->communicator);
    return FAIL_AS(failure, AMPC_DEVICE_FAILED, "%s failed: %s%s%s", call,
                   self->ncclGetErrorString(result), *detail ? ": " : "", detail);
}

#define NCCL_CALL(self, failure, name, ...) check(self, (self)->name(__VA_ARGS__), #name, failure)

// A peer's own message says more than what NCCL makes of its absence.
static bool read_state(const Gpu *gpu, const char *call, ncclResult_t *state, Failure *failure) {
    const Collectives *self = gpu->collectives;
    if (!NCCL_CALL(self, failure, ncclCommGetAsyncError, self->communicator, state)) {
        return false;
    }
    return *state == ncclSuccess ||
           (ranks_poll(gpu->ranks, failure) && check(self, *state, call, failure));
}

// Sees a call through, or gives it up after that long.
static bool complete_within(const Gpu *gpu, ncclResult_t state, const char *call,
                            int64_t nanoseconds, Failure *failure) {
    if (!check(gpu->collectives, state, call, failure)) {
        return false;
    }
    for (Wait wait = {0}; wait.lasted <= nanoseconds;) {
        if (state == ncclInProgress && !read_state(gpu, call, &state, failure)) {
            return false;
        }
        if (state == ncclSuccess) {
            return true;
        }
        if (!gpu_pause(gpu, &wait, failure)) {
            return false;
        }
    }
    return FAIL_AS(failure, AMPC_DEVICE_FAILED, "%s took too long", call);
}

static bool complete(const Gpu *gpu, ncclResult_t state, const char *call, Failure *failure) {
    return complete_within(gpu, state, call, INT64_MAX, failure);
}

bool collectives_poll(const Gpu *gpu, Failure *failure) {
    ncclResult_t state;
    bool is_well = check_usable(gpu->collectives, failure) && ranks_poll(gpu->ranks, failure) &&
                   read_state(gpu, "NCCL", &state, failure);
    return remember(gpu->collectives, is_well, failure);
}

bool collectives_have_failed(const Gpu *gpu) {
    return gpu->collectives->has_failed;
}

static ncclDataType_t type_of(const StepCollective *collective) {
    switch ((DType)collective->dtype) {
    case DTYPE_BOOL:
    case DTYPE_U8:
        return ncclUint8;
    case DTYPE_I32:
        return ncclInt32;
    case DTYPE_I64:
        return ncclInt64;
    case DTYPE_F16:
        return ncclFloat16;
    case DTYPE_BF16:
        return ncclBfloat16;
    case DTYPE_F32:
        return ncclFloat32;
    case DTYPE_F64:
        break;
    }
    return ncclFloat64;
}

static bool add_to_group(const Gpu *gpu, const StepCollective *collective, Failure *failure) {
    const Collectives *self = gpu->collectives;
    void *data = gpu->block + collective->offset;
    size_t count = (size_t)collective->count;
    ncclDataType_t type = type_of(collective);
    int root = (int)collective->root;
    switch ((CollectiveKind)collective->kind) {
    case COLLECTIVE_REDUCE:
        return NCCL_CALL(self, failure, ncclReduce, data, data, count, type, ncclSum, root,
                         self->communicator, self->stream);
    case COLLECTIVE_BROADCAST:
        return NCCL_CALL(self, failure, ncclBroadcast, data, data, count, type, root,
                         self->communicator, self->stream);
    case COLLECTIVE_SUM:
    case COLLECTIVE_MAX:
        break;
    }
    ncclRedOp_t operation = collective->kind == COLLECTIVE_SUM ? ncclSum : ncclMax;
    return NCCL_CALL(self, failure, ncclAllReduce, data, data, count, type, operation,
                     self->communicator, self->stream);
}

static const StepCollective *member(const Gpu *gpu, const LaunchGroup *group, uint32_t i) {
    return &gpu->target->collectives.items[gpu->target->launches.items[group->first + i].index];
}

static bool zero_group(const Gpu *gpu, const LaunchGroup *group, Failure *failure) {
    for (uint32_t i = 0; i < group->count; i++) {
        const StepCollective *collective = member(gpu, group, i);
        int64_t bytes = collective->count * dtype_size((DType)collective->dtype);
        if (!CUDA_CALL(&gpu->cuda, failure, cudaMemsetAsync, gpu->block + collective->offset, 0,
                       (size_t)bytes, gpu->stream)) {
            return false;
        }
    }
    return true;
}

static bool launch_group(const Gpu *gpu, const LaunchGroup *group, Failure *failure) {
    const Collectives *self = gpu->collectives;
    if (!check(self, self->ncclGroupStart(), "ncclGroupStart", failure)) {
        return false;
    }
    bool added = true;
    for (uint32_t i = 0; added && i < group->count; i++) {
        added = add_to_group(gpu, member(gpu, group, i), failure);
    }
    // A group must end even after a failure, or the thread stays inside it.
    ncclResult_t ended = self->ncclGroupEnd();
    return added && complete(gpu, ended, "ncclGroupEnd", failure);
}

bool collectives_fork(const Gpu *gpu, const LaunchGroup *group, Failure *failure) {
    Collectives *self = gpu->collectives;
    bool forked = check_usable(self, failure) &&
                  (!group->zeroes_first || zero_group(gpu, group, failure)) &&
                  order_streams(&gpu->cuda, self->handover, gpu->stream, self->stream, failure);
    self->is_forked |= forked;
    return remember(self, forked && launch_group(gpu, group, failure), failure);
}

bool collectives_join(const Gpu *gpu, Failure *failure) {
    Collectives *self = gpu->collectives;
    self->is_forked = self->is_forked && !order_streams(&gpu->cuda, self->handover, self->stream,
                                                        gpu->stream, failure);
    return remember(self, !self->is_forked, failure);
}

static bool connect_ranks(const Gpu *gpu, Failure *failure) {
    Collectives *self = gpu->collectives;
    Ranks *ranks = gpu->ranks;
    ncclUniqueId id = {0};
    if ((ranks->rank == 0 && !NCCL_CALL(self, failure, ncclGetUniqueId, &id)) ||
        !ranks_broadcast(ranks, &id, sizeof id, 0, failure)) {
        return false;
    }
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t state =
        self->ncclCommInitRankConfig(&self->communicator, ranks->count, id, ranks->rank, &config);
    if (complete(gpu, state, "ncclCommInitRankConfig", failure)) {
        return true;
    }
    if (gpu->visible_count < ranks->local_count) {
        error_append(&failure->error,
                     "\nEach rank needs a GPU of its own: this machine has %d ranks, and CUDA sees "
                     "%d here",
                     ranks->local_count, gpu->visible_count);
    }
    return false;
}

bool collectives_open(Gpu *gpu, Failure *failure) {
    Collectives *self = gpu->collectives = calloc(1, sizeof *self);
    if (!self) {
        return OUT_OF_MEMORY(failure);
    }
    self->library = library_load(&nccl, self, failure);
    bool is_open = self->library &&
                   CUDA_CALL(&gpu->cuda, failure, cudaStreamCreateWithFlags, &self->stream,
                             cudaStreamNonBlocking) &&
                   CUDA_CALL(&gpu->cuda, failure, cudaEventCreateWithFlags, &self->handover,
                             cudaEventDisableTiming) &&
                   connect_ranks(gpu, failure);
    return remember(self, is_open, failure);
}

void collectives_abort(const Gpu *gpu) {
    Collectives *self = gpu->collectives;
    if (self->communicator) {
        self->ncclCommAbort(self->communicator);
        self->communicator = NULL;
    }
}

bool collectives_were_aborted(const Gpu *gpu) {
    return !gpu->collectives->communicator;
}

void collectives_close(Gpu *gpu) {
    Collectives *self = gpu->collectives;
    Failure ignored;
    bool is_sound = gpu->cuda.is_stepping && !self->has_failed && !ranks_have_stalled();
    if (is_sound && complete_within(gpu, self->ncclCommFinalize(self->communicator),
                                    "ncclCommFinalize", FINALIZE_NANOSECONDS, &ignored)) {
        self->ncclCommDestroy(self->communicator);
    } else {
        collectives_abort(gpu);
    }
    if (self->handover) {
        gpu->cuda.cudaEventDestroy(self->handover);
    }
    if (self->stream) {
        // What was queued behind an aborted collective runs now.
        gpu->cuda.cudaStreamSynchronize(gpu->stream);
        gpu->cuda.cudaStreamSynchronize(self->stream);
        gpu->cuda.cudaStreamDestroy(self->stream);
    }
    library_unload(self->library);
    free(self);
    gpu->collectives = NULL;
}
