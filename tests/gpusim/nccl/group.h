// The collectives of one group, as work for the queue.
#pragma once

#include "base/type.h"
#include "tests/gpusim/nccl/communicator.h"

typedef enum {
    CALL_ALL_REDUCE,
    CALL_REDUCE,
    CALL_BROADCAST,
} CallKind;

// What all ranks must agree on. It has no padding.
typedef struct {
    int32_t kind, dtype;
    int32_t operation, root; // 0 where the kind has none.
    int64_t count;
} Signature;

typedef struct {
    Signature signature;
    Span send, receive; // Empty where this rank has none.
} Collective;

// Queues or captures a group in a checked stream.
ncclResult_t group_submit(Communicator *communicator, Stream *stream, const Collective *collectives,
                          int32_t count);
