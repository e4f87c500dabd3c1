// MPI's blocking calls spin, and would starve the very rank that they wait for where ranks
// outnumber cores. So every call is a nonblocking one, and waiting is done here.
//
// A rank cannot tell whom a collective waits for. So one that reaches the limit calls the roll: it
// tells all others how long it has waited, and each that is waiting too does the same. The rank
// that says nothing has stalled.
#include "runtime/mpi/waiting.h"

#include "base/integer.h"
#include "runtime/transport.h"

#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

enum {
    SPIN_NANOSECONDS = 200 * 1000,
    LONGEST_NAP_NANOSECONDS = 500 * 1000,
    NAPS_PER_WAIT = 32,
    // Until a trainer has its own communicator this goes through the program's, and so is unusual.
    TAG_ROLL = 32749,
    ABSENT = 0, // As the time that a rank has waited.
};

// It belongs to the process, as the requests that are left open do.
static Stall stall;
static atomic_bool has_stalled;

const Stall *world_stall(void) {
    return has_stalled ? &stall : NULL;
}

static void nap(int64_t nanoseconds) {
    nanosleep(&(struct timespec){.tv_nsec = min_of(nanoseconds, LONGEST_NAP_NANOSECONDS)}, NULL);
}

bool channel_tell_all(const Channel *channel, int tag, const int64_t *number, Failure *failure) {
    const Mpi *mpi = &channel->mpi;
    bool sent = true;
    for (int rank = 0; sent && rank < channel->count; rank++) {
        Handle request = 0;
        sent =
            rank == channel->rank || (MPI_CALL(mpi, failure, MPI_Isend, number, 1, mpi->MPI_INT64_T,
                                               rank, tag, channel->communicator, &request) &&
                                      MPI_CALL(mpi, failure, MPI_Request_free, &request));
    }
    return sent;
}

bool channel_probe(const Channel *channel, int tag, int *from, Failure *failure) {
    const Mpi *mpi = &channel->mpi;
    int has_come = 0;
    MpiStatus status;
    bool probed = MPI_CALL(mpi, failure, MPI_Iprobe, mpi->dialect.any_source, tag,
                           channel->communicator, &has_come, &status);
    *from = has_come ? status.words[mpi->dialect.source_word] : NO_RANK;
    return probed;
}

// A message of one number has come whole once it can be probed, so receiving it does not wait.
static bool hear_roll(const Channel *channel, int64_t *waits, Failure *failure) {
    const Mpi *mpi = &channel->mpi;
    double patience = 1e9 * fmin(fmax(channel->stall_limit / 10, 1), 10);
    int heard = 1;
    for (Wait wait = {0}; heard < channel->count && (double)wait.lasted < patience;) {
        int from;
        MpiStatus ignored;
        if (!channel_probe(channel, TAG_ROLL, &from, failure)) {
            return false;
        }
        if (from == NO_RANK) {
            nap(LONGEST_NAP_NANOSECONDS);
            wait_advance(&wait);
        } else if (!MPI_CALL(mpi, failure, MPI_Recv, &waits[from], 1, mpi->MPI_INT64_T, from,
                             TAG_ROLL, channel->communicator, &ignored)) {
            return false;
        }
        heard += from != NO_RANK;
    }
    return true;
}

// A rank that turns up during the roll call has waited far less than those that it kept waiting.
static void judge_roll(const Channel *channel, const int64_t *waits) {
    int latest = 0;
    int absent = 0;
    int64_t longest = 0;
    for (int rank = 0; rank < channel->count; rank++) {
        latest = waits[rank] < waits[latest] ? rank : latest;
        longest = max_of(longest, waits[rank]);
        absent += waits[rank] == ABSENT;
    }
    int spokesman = 0;
    while (waits[spokesman] <= longest / 2) {
        spokesman++;
    }
    stall.is_spokesman = spokesman == channel->rank;
    stall.seconds = 1e-9 * (double)longest;
    Error *error = &stall.failure.error;
    if (waits[latest] > longest / 2) {
        error_set(error, "a GPU or the network has stalled: all ranks have waited");
    } else if (absent > 1) {
        error_set(error, "rank %d has stalled, and %d more: the others have waited", latest,
                  absent - 1);
    } else {
        error_set(error, "rank %d has stalled: the others have waited", latest);
    }
    error_append(error, " for %.1f s. If it was only slow, raise the limit (--stall-limit)",
                 stall.seconds);
}

// Always fails. Its buffer stays, since a request may outlive any call.
static bool call_roll(const Channel *channel, int64_t waited, Failure *failure) {
    static int64_t *waits;
    waits = calloc((size_t)channel->count, sizeof *waits);
    if (!waits) {
        (void)OUT_OF_MEMORY(&stall.failure);
    } else {
        waits[channel->rank] = waited;
    }
    stall.is_spokesman = true;
    stall.seconds = 1e-9 * (double)waited;
    if (waits && channel_tell_all(channel, TAG_ROLL, &waits[channel->rank], &stall.failure) &&
        hear_roll(channel, waits, &stall.failure)) {
        judge_roll(channel, waits);
    } else {
        error_context(&stall.failure.error, "a rank has stalled");
    }
    stall.failure.status = AMPC_RANK_FAILED;
    has_stalled = true;
    *failure = stall.failure;
    return false;
}

bool channel_watch(const Channel *channel, const Wait *wait, Failure *failure) {
    int caller = NO_RANK;
    if (wait->lasted > SPIN_NANOSECONDS && !channel_probe(channel, TAG_ROLL, &caller, failure)) {
        return false;
    }
    bool is_over = channel->stall_limit > 0 && (double)wait->lasted > 1e9 * channel->stall_limit;
    return (caller == NO_RANK && !is_over) || call_roll(channel, wait->lasted, failure);
}

// A nap is a small part of the time waited so far, so it adds little to the wait.
bool channel_wait(const Channel *channel, Handle *request, bool may_nap, Failure *failure) {
    for (Wait wait = {0};;) {
        int is_done;
        MpiStatus ignored;
        if (!MPI_CALL(&channel->mpi, failure, MPI_Test, request, &is_done, &ignored)) {
            return false;
        }
        if (is_done) {
            return true;
        }
        wait_advance(&wait);
        if (!channel_watch(channel, &wait, failure)) {
            return false;
        }
        if (may_nap && wait.lasted > SPIN_NANOSECONDS) {
            nap(wait.lasted / NAPS_PER_WAIT);
        } else {
            sched_yield();
        }
    }
}
