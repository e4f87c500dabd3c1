// What runtime/ranks.c needs of MPI, without its types. A call that fails gives AMPC_RANK_FAILED.
#pragma once

#include "runtime/failure.h"
#include "runtime/step_format.h"
#include "runtime/wait.h"

enum {
    ANY_RANK = -1,
    NO_RANK = -2,
};

typedef struct Transport Transport;

struct Transport {
    // Gives every rank the `bytes` of each, in the order of the ranks. It sleeps if some are late.
    bool (*gather)(Transport *transport, const void *own, void *all, int bytes, Failure *failure);
    // These two expect the other ranks at once.
    bool (*exchange)(Transport *transport, char *block, const StepCollective *collectives,
                     size_t count, Failure *failure);
    bool (*move)(Transport *transport, char *data, size_t bytes, int from, int to,
                 Failure *failure);

    // Sends a number to every other rank, without waiting. All must have received the one before.
    bool (*notify)(Transport *transport, int64_t number, Failure *failure);
    // Waits for the number of rank *from. For ANY_RANK it does not wait, and sets *from to the
    // sender or to NO_RANK.
    bool (*receive)(Transport *transport, int *from, int64_t *number, Failure *failure);
    // For a rank that waits elsewhere. Fails once it, or another, has waited beyond the limit.
    bool (*watch)(Transport *transport, const Wait *wait, Failure *failure);

    void (*close)(Transport *transport);
};

// As in Ranks.
typedef struct {
    int rank, count, local_rank, local_count, machine, cores;
} Place;

// Collective. Where the rank is alone, *transport stays NULL.
bool transport_open(const void *communicator, double stall_limit, Place *place,
                    Transport **transport, Failure *failure);

typedef struct {
    Failure failure;
    double seconds;    // That this rank or another has waited.
    bool is_spokesman; // This is the first of the ranks that have not stalled.
} Stall;

// NULL until a rank has stalled. Requests are then left open, with buffers that are gone, so MPI
// may only be aborted.
const Stall *world_stall(void);

// For a program that leaves MPI to ampc. The communicator is that of all its processes.
bool world_start(const void **communicator, Failure *failure);
// Does nothing after a stall.
void world_finish(void);
// Has the launcher end every process.
void world_abort(int status);
