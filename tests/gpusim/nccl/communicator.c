// Joining, polling and leaving a communicator, and noticing that a wait for its ranks cannot end.
//
// As between the GPUs of one machine, nothing tells a rank that another has aborted. A rank whose
// process has ended gives ncclRemoteError, as it does across a network.
#include "tests/gpusim/nccl/communicator.h"

#include <signal.h>
#include <stdlib.h>
#include <time.h>

#define CONFIG_MAGIC 0xcafebeef

static ARRAY(Communicator *) communicators; // The live ones.
static bool has_progress_thread;

// The texts are those of the real library, since programs show them.
const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const texts[ncclNumResults] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
        [ncclSystemError] = "unhandled system error (run with NCCL_DEBUG=INFO for details)",
        [ncclInternalError] = "internal error - please report this issue to the NCCL developers",
        [ncclInvalidArgument] = "invalid argument (run with NCCL_DEBUG=WARN for details)",
        [ncclInvalidUsage] = "invalid usage (run with NCCL_DEBUG=WARN for details)",
        [ncclRemoteError] = "remote process exited or there was a network error",
        [ncclInProgress] = "NCCL operation in progress",
    };
    return (unsigned)result < ncclNumResults ? texts[result] : "unknown result code";
}

// The simulator prints what it has to say.
const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return "";
}

static ncclResult_t admit_by(cudaError_t (*admit)(void)) {
    // The real library has a cudart of its own, and so leaves the program's last error alone.
    cudaError_t before = take_last_error(true);
    cudaError_t status = admit();
    take_last_error(true);
    note_status(before);
    if (status == cudaSuccess) {
        return ncclSuccess;
    }
    return status == cudaErrorUnknown ? ncclSystemError : ncclUnhandledCudaError;
}

ncclResult_t nccl_admit(void) {
    return admit_by(simulator_admit);
}

ncclResult_t communicator_note(Communicator *communicator, ncclResult_t result) {
    if (result != ncclSuccess && result != ncclInProgress && result != ncclInvalidArgument &&
        communicator->error == ncclSuccess) {
        communicator->error = result;
    }
    return result;
}

static ncclResult_t check_live(const Communicator *communicator) {
    return handle_check(communicator, COMMUNICATOR_KIND) ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t communicator_check(const Communicator *communicator) {
    TRY(check_live(communicator));
    REQUIRE(communicator->error == ncclSuccess, ncclInvalidUsage,
            "the communicator has failed, and can only be aborted");
    REQUIRE(communicator->phase != PHASE_FINALIZED, ncclInvalidArgument,
            "the communicator is finalized");
    REQUIRE(communicator->phase == PHASE_READY, ncclInvalidArgument,
            "the communicator's last call is still in progress");
    return ncclSuccess;
}

// ---- Waiting for the other ranks ----

typedef bool Condition(const Seat *other, const Seat *own);

static bool has_joined(const Seat *other, const Seat *own) {
    (void)own;
    return other->state != SEAT_EMPTY;
}

static bool has_posted(const Seat *other, const Seat *own) {
    return other->posted >= own->posted;
}

static bool has_finalized(const Seat *other, const Seat *own) {
    (void)own;
    return other->state >= SEAT_FINALIZED;
}

// Returns ncclInProgress while some rank may yet meet the condition, or the host may yet give up on
// it; and ncclRemoteError after reporting a hang.
static ncclResult_t await(Communicator *communicator, Condition *condition, bool blocks,
                          const char *what) {
    const Meeting *meeting = &communicator->meeting;
    const Seat *own = &meeting->seats[communicator->rank];
    for (int rank = 0; rank < communicator->rank_count; rank++) {
        const Seat *seat = &meeting->seats[rank];
        if (condition(seat, own)) {
            continue;
        }
        bool is_gone = seat->state >= SEAT_FINALIZED || meeting_has_lost(meeting, rank);
        REQUIRE(!(blocks && is_gone) || condition(seat, own), ncclRemoteError,
                "rank %d hangs: it waits for rank %d to %s, and that rank is gone",
                communicator->rank, rank, what);
        double now = simulator_milliseconds();
        if (communicator->waiting_since == 0) {
            communicator->waiting_since = now;
        }
        REQUIRE(now - communicator->waiting_since <= (double)simulator.options.patience,
                ncclRemoteError, "rank %d hangs: it has waited %lld ms for rank %d to %s",
                communicator->rank, (long long)simulator.options.patience, rank, what);
        return ncclInProgress;
    }
    communicator->waiting_since = 0;
    return ncclSuccess;
}

static ncclResult_t await_messages(Communicator *communicator, bool blocks) {
    ncclResult_t result = await(communicator, has_posted, blocks, "reach a collective");
    if (result == ncclRemoteError) {
        simulator.fault = cudaErrorLaunchTimeout;
    }
    return result;
}

bool communicator_has_messages(Communicator *communicator, bool blocks) {
    return communicator->aborted || await_messages(communicator, blocks) != ncclInProgress;
}

static bool is_awaited(const Communicator *communicator) {
    const Seat *seats = communicator->meeting.seats;
    for (int rank = 0; rank < communicator->rank_count; rank++) {
        if (!has_posted(&seats[communicator->rank], &seats[rank])) {
            return true;
        }
    }
    return false;
}

// Returns whether there is a communicator left to serve.
static bool serve_other_ranks(void) {
    LOCK();
    for (int32_t i = 0; i < communicators.count; i++) {
        while (is_awaited(communicators.items[i]) && queue_step()) {
        }
    }
    has_progress_thread = communicators.count > 0;
    return has_progress_thread;
}

// A GPU goes on while its host is busy elsewhere, perhaps waiting in MPI for a rank that waits for
// this GPU. So work also runs when another rank needs it.
static void *make_progress(void *unused) {
    while (serve_other_ranks()) {
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    }
    return unused;
}

static bool start_progress_thread(void) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_t thread;
    has_progress_thread =
        pthread_create(&thread, NULL, make_progress, NULL) == 0 && pthread_detach(thread) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_progress_thread;
}

// ---- Calls that take a while ----

static ncclResult_t compare_seats(const Communicator *communicator) {
    const Seat *seats = communicator->meeting.seats;
    for (int rank = 0; rank < communicator->rank_count; rank++) {
        REQUIRE(seats[rank].rank_count == communicator->rank_count, ncclInvalidUsage,
                "rank %d counts %d ranks, and rank %d counts %d", communicator->rank,
                communicator->rank_count, rank, seats[rank].rank_count);
        for (int other = 0; other < rank; other++) {
            REQUIRE(seats[other].device != seats[rank].device, ncclInvalidUsage,
                    "ranks %d and %d are both on GPU %d", other, rank, seats[rank].device);
        }
    }
    return ncclSuccess;
}

static void settle_debt(Communicator *communicator, bool pays) {
    communicator->owed_stream->is_owed_work = false;
    for (int i = 0; i < 2; i++) {
        int64_t uncounted = 0;
        if (pays) {
            stream_submit(communicator->owed_stream, communicator->owed_work[i], &uncounted);
        } else {
            work_release(communicator->owed_work[i]);
        }
    }
    communicator->phase = PHASE_READY;
}

static ncclResult_t advance(Communicator *communicator, bool blocks) {
    switch (communicator->phase) {
    case PHASE_JOINING:
        TRY(await(communicator, has_joined, blocks, "join"));
        communicator->phase = PHASE_READY;
        return compare_seats(communicator);
    case PHASE_QUEUEING:
        settle_debt(communicator, true);
        break;
    case PHASE_DRAINING:
        while (queue_step()) {
        }
        if (!simulator.fault) {
            TRY(await_messages(communicator, blocks));
        }
        // The last message may have come only just now.
        if (queue_step()) {
            return ncclInProgress;
        }
        communicator->meeting.seats[communicator->rank].state = SEAT_FINALIZED;
        communicator->phase = PHASE_FINALIZING;
        return ncclInProgress;
    case PHASE_FINALIZING:
        TRY(await(communicator, has_finalized, blocks, "finalize"));
        communicator->phase = PHASE_FINALIZED;
        break;
    case PHASE_READY:
    case PHASE_FINALIZED:
        break;
    }
    return ncclSuccess;
}

static ncclResult_t complete(Communicator *communicator) {
    ncclResult_t result;
    while ((result = advance(communicator, true)) == ncclInProgress) {
        simulator_pause();
    }
    return communicator_note(communicator, result);
}

static ncclResult_t begin(Communicator *communicator, Phase phase) {
    communicator->phase = phase;
    return communicator->blocking ? complete(communicator) : ncclInProgress;
}

ncclResult_t communicator_submit(Communicator *communicator, Stream *stream, Work *first,
                                 Work *second) {
    stream->is_owed_work = true;
    communicator->owed_stream = stream;
    communicator->owed_work[0] = first;
    communicator->owed_work[1] = second;
    return begin(communicator, PHASE_QUEUEING);
}

static bool has_lost_a_rank(const Communicator *communicator) {
    for (int rank = 0; rank < communicator->rank_count; rank++) {
        if (rank != communicator->rank && meeting_has_lost(&communicator->meeting, rank)) {
            return true;
        }
    }
    return false;
}

// The call in progress goes on even where this one is made to fail.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    LOCK();
    ncclResult_t status = admit_by(simulator_admit_poll);
    TRY(check_live(comm));
    REQUIRE(asyncError, ncclInvalidArgument, "the result is NULL");
    ncclResult_t state = comm->error ? comm->error : advance(comm, false);
    TRY(status);
    communicator_note(comm, has_lost_a_rank(comm) ? ncclRemoteError : state);
    *asyncError = comm->error ? comm->error : state;
    return ncclSuccess;
}

// ---- Joining and leaving ----

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    LOCK();
    TRY(nccl_admit());
    REQUIRE(uniqueId, ncclInvalidArgument, "the id is NULL");
    return meeting_create(uniqueId) ? ncclSuccess : ncclSystemError;
}

static ncclResult_t take_seat(Meeting *meeting, const ncclUniqueId *id, int rank, int count) {
    REQUIRE(rank >= 0 && rank < count, ncclInvalidArgument, "there is no rank %d of %d", rank,
            count);
    REQUIRE(count <= MAX_SEATS, ncclInvalidArgument, "at most %d ranks are simulated", MAX_SEATS);
    REQUIRE(meeting_id_is_valid(id), ncclInvalidArgument, "ncclGetUniqueId did not make the id");
    if (use_current_device() || capture_forbid("a communicator was created")) {
        return ncclUnhandledCudaError;
    }
    if (!meeting_open(meeting, id)) {
        return ncclRemoteError;
    }
    // With this variable, a process passes for a machine of its own.
    int device = getenv("NCCL_HOSTID") ? -1 - rank : *current_device();
    bool is_seated = meeting_take_seat(meeting, rank, count, device);
    if (!is_seated) {
        meeting_close(meeting);
    }
    REQUIRE(is_seated, ncclInvalidUsage, "rank %d has joined with this id before", rank);
    return ncclSuccess;
}

static void release(Communicator *communicator) {
    int32_t at = 0;
    while (communicators.items[at] != communicator) {
        at++;
    }
    communicators.items[at] = communicators.items[--communicators.count];
    communicator->meeting.seats[communicator->rank].state = SEAT_LEFT;
    meeting_close(&communicator->meeting);
    if (communicator->token) {
        memory_free(communicator->token);
    }
    handle_release(communicator);
}

static ncclResult_t join(ncclComm_t *result, int count, const ncclUniqueId *id, int rank,
                         bool blocking) {
    REQUIRE(result, ncclInvalidArgument, "the result is NULL");
    Meeting meeting;
    TRY(take_seat(&meeting, id, rank, count));
    Communicator *communicator = handle_create(COMMUNICATOR_KIND, sizeof *communicator);
    *communicator = (Communicator){.meeting = meeting,
                                   .rank = rank,
                                   .rank_count = count,
                                   .blocking = blocking,
                                   .token = memory_allocate(1, false)};
    PUSH(&simulator.arena, communicators, communicator);
    bool has_means = communicator->token && (has_progress_thread || start_progress_thread());
    ncclResult_t status = has_means ? begin(communicator, PHASE_JOINING) : ncclSystemError;
    if (status == ncclSuccess || status == ncclInProgress) {
        *result = communicator;
    } else {
        release(communicator);
    }
    return status;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    LOCK();
    TRY(nccl_admit());
    return join(comm, nranks, &commId, rank, true);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    LOCK();
    TRY(nccl_admit());
    REQUIRE(!config || config->magic == CONFIG_MAGIC, ncclInvalidArgument,
            "the config did not start as NCCL_CONFIG_INITIALIZER");
    return join(comm, nranks, &commId, rank, !config || config->blocking != 0);
}

static ncclResult_t check_no_graph(const Communicator *communicator) {
    REQUIRE(communicator->graph_count == 0, ncclInvalidUsage,
            "this would wait for ever, since a graph still refers to the communicator");
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    LOCK();
    ncclResult_t status = nccl_admit();
    TRY(communicator_check(comm));
    TRY(communicator_note(comm, status));
    TRY(check_no_graph(comm));
    return begin(comm, PHASE_DRAINING);
}

// Freeing its memory waits for the device.
static ncclResult_t leave(Communicator *communicator) {
    if (communicator->phase == PHASE_QUEUEING) {
        settle_debt(communicator, false);
    }
    communicator->aborted = true;
    queue_wait(NULL);
    release(communicator);
    return check_no_graph(communicator);
}

static ncclResult_t finalize_now(Communicator *communicator) {
    TRY(communicator_check(communicator));
    communicator->phase = PHASE_DRAINING;
    return complete(communicator);
}

// These two do their job even where they are made to fail.
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    LOCK();
    ncclResult_t status = nccl_admit();
    TRY(check_live(comm));
    ncclResult_t finalized = comm->phase == PHASE_FINALIZED ? ncclSuccess : finalize_now(comm);
    TRY(leave(comm));
    return status ? status : finalized;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    LOCK();
    ncclResult_t status = nccl_admit();
    TRY(check_live(comm));
    queue_release_blocked();
    TRY(leave(comm));
    return status;
}
