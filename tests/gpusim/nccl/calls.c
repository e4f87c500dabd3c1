// The collectives and the calls that group them, as far as one rank can check them.
#include "base/integer.h"
#include "tests/gpusim/nccl/group.h"

#define GROUP_KIND "open NCCL group"

// A collective outside a group is a group of its own.
static _Thread_local struct {
    int depth;
    void *handle; // So that one which is left open counts as a leak.
    ncclResult_t error;
    Communicator *communicator;
    Stream *stream;
    ARRAY(Collective) collectives;
} group;

static void start_group(void) {
    if (group.depth++ == 0) {
        group.handle = handle_create(GROUP_KIND, 1);
        group.error = ncclSuccess;
        group.communicator = NULL;
        group.collectives.count = 0;
    }
}

// Ranks connect when they first need to, which a capture may not survive.
static ncclResult_t warm_up(const Signature *signature) {
    Table *warmed_up = &group.communicator->warmed_up;
    if (table_get(warmed_up, signature, sizeof *signature) == NONE) {
        if (group.stream->capture) {
            capture_violation(group.stream->capture, cudaSuccess,
                              "the first use of a collective of this size during capture");
            return ncclInvalidUsage;
        }
        table_set(&simulator.arena, warmed_up, signature, sizeof *signature, 0);
    }
    return ncclSuccess;
}

static ncclResult_t launch_group(void) {
    TRY(communicator_check(group.communicator));
    TRY(stream_check(group.stream) ? ncclUnhandledCudaError : ncclSuccess);
    for (int32_t i = 0; i < group.collectives.count; i++) {
        TRY(warm_up(&group.collectives.items[i].signature));
    }
    return group_submit(group.communicator, group.stream, group.collectives.items,
                        group.collectives.count);
}

// An error in any of its calls drops the whole group.
static ncclResult_t end_group(ncclResult_t status) {
    group.error = group.error ? group.error : status;
    if (--group.depth > 0) {
        return status;
    }
    handle_release(group.handle);
    if (!group.communicator) {
        return group.error;
    }
    bool launches = group.error == ncclSuccess && group.collectives.count > 0;
    return communicator_note(group.communicator, launches ? launch_group() : group.error);
}

ncclResult_t ncclGroupStart(void) {
    LOCK();
    TRY(nccl_admit());
    start_group();
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    LOCK();
    ncclResult_t status = nccl_admit();
    REQUIRE(group.depth > 0, ncclInvalidUsage, "no group is open");
    return end_group(status);
}

static ncclResult_t read_type(ncclDataType_t type, int32_t *dtype) {
    static const struct {
        ncclDataType_t type;
        DType dtype;
    } known[] = {
        {ncclUint8, DTYPE_U8},    {ncclInt32, DTYPE_I32},     {ncclInt64, DTYPE_I64},
        {ncclFloat16, DTYPE_F16}, {ncclBfloat16, DTYPE_BF16}, {ncclFloat32, DTYPE_F32},
        {ncclFloat64, DTYPE_F64},
    };
    int i = 0;
    while (i < COUNT_OF(known) && known[i].type != type) {
        i++;
    }
    REQUIRE(i < COUNT_OF(known), ncclInvalidArgument, "data type %d is not simulated", type);
    *dtype = (int32_t)known[i].dtype;
    return ncclSuccess;
}

static ncclResult_t place(const Signature *signature, const void *pointer, Span *span) {
    uint64_t size = (uint64_t)dtype_size((DType)signature->dtype);
    *span = (Span){(uintptr_t)pointer, (uint64_t)signature->count * size};
    const Region *region = memory_find(span->address);
    REQUIRE(region && region_holds(region, span->address, span->size), ncclInvalidArgument, "%s",
            memory_explain(span->address, span->size).text);
    REQUIRE(!region->pinned, ncclInvalidArgument, "a buffer is not device memory");
    REQUIRE(span->address % size == 0, ncclInvalidArgument, "a buffer is misaligned");
    return ncclSuccess;
}

static ncclResult_t check_overlaps(const Collective *own) {
    REQUIRE(own->send.address == own->receive.address || !spans_overlap(own->send, own->receive),
            ncclInvalidArgument, "the two buffers overlap, and are not the same");
    for (int32_t i = 0; i < group.collectives.count; i++) {
        const Collective *other = &group.collectives.items[i];
        REQUIRE(!spans_overlap(own->receive, other->receive) &&
                    !spans_overlap(own->receive, other->send) &&
                    !spans_overlap(own->send, other->receive),
                ncclInvalidArgument, "it overlaps collective %d of its group", i);
    }
    return ncclSuccess;
}

typedef struct {
    const void *send;
    void *receive;
    size_t count;
    ncclDataType_t type;
    Communicator *communicator;
    Stream *stream;
} Arguments;

static ncclResult_t add(Signature signature, const Arguments *given) {
    const Communicator *communicator = given->communicator;
    TRY(read_type(given->type, &signature.dtype));
    REQUIRE((unsigned)signature.operation <= ncclMin, ncclInvalidArgument,
            "operation %d is not simulated", signature.operation);
    REQUIRE(signature.root >= 0 && signature.root < communicator->rank_count, ncclInvalidArgument,
            "there is no rank %d to be the root", signature.root);
    REQUIRE(given->count <= (size_t)MAX_ELEMENTS, ncclInvalidArgument, "the count is too large");
    if (given->count == 0) {
        return ncclSuccess;
    }
    signature.count = (int64_t)given->count;
    Collective collective = {.signature = signature};
    bool is_root = signature.root == communicator->rank;
    if (signature.kind != CALL_BROADCAST || is_root) {
        TRY(place(&signature, given->send, &collective.send));
    }
    if (signature.kind != CALL_REDUCE || is_root) {
        TRY(place(&signature, given->receive, &collective.receive));
    }
    TRY(check_overlaps(&collective));
    PUSH(&simulator.arena, group.collectives, collective);
    return ncclSuccess;
}

static ncclResult_t enlist(const Arguments *given) {
    TRY(communicator_check(given->communicator));
    REQUIRE(!group.communicator ||
                (group.communicator == given->communicator && group.stream == given->stream),
            ncclInvalidUsage, "a group of several communicators or streams is not simulated");
    group.communicator = given->communicator;
    group.stream = given->stream;
    return ncclSuccess;
}

static ncclResult_t call(Signature signature, Arguments given) {
    ncclResult_t admitted = nccl_admit();
    start_group();
    ncclResult_t status = enlist(&given);
    status = status ? status : admitted;
    return end_group(status ? status : add(signature, &given));
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    LOCK();
    return call((Signature){.kind = CALL_ALL_REDUCE, .operation = (int32_t)op},
                (Arguments){sendbuff, recvbuff, count, datatype, comm, stream});
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    LOCK();
    return call((Signature){.kind = CALL_REDUCE, .operation = (int32_t)op, .root = root},
                (Arguments){sendbuff, recvbuff, count, datatype, comm, stream});
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    LOCK();
    return call((Signature){.kind = CALL_BROADCAST, .root = root},
                (Arguments){sendbuff, recvbuff, count, datatype, comm, stream});
}
