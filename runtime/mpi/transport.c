// The transport, on a duplicate of the caller's communicator.
//
// MPI's blocking calls spin, and would starve the very rank that they wait for where ranks
// outnumber cores. So every call is a nonblocking one, and waiting is done here.
#include "runtime/transport.h"

#include "base/clock.h"
#include "base/integer.h"
#include "runtime/mpi/library.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>

enum {
    // Stays in cache while it is added up, and keeps MPI's own buffers small.
    PIECE_BYTES = 1 << 18,
    PIECES_AT_ONCE = 16,
    MOVE_BYTES = 1 << 30,
    SPIN_NANOSECONDS = 200 * 1000,
    LONGEST_NAP_NANOSECONDS = 500 * 1000,
    NAPS_PER_WAIT = 32,
    TAG_NOTICE = 1,
    TAG_MOVE = 2,
};

// A part of a collective.
typedef struct {
    CollectiveKind kind;
    MPI_Datatype type;
    char *data;
    int count, root;
} Piece;

typedef struct {
    Transport transport;
    Mpi mpi;
    MPI_Comm communicator;
    int rank, count;
    int64_t notice; // Being sent.
} MpiTransport;

// A nap is a small part of the time waited so far, so it adds little to the wait.
static bool wait_for(const Mpi *mpi, MPI_Request *request, bool may_nap, Failure *failure) {
    for (int64_t start = clock_nanoseconds();;) {
        int is_done;
        if (!MPI_CALL(mpi, failure, MPI_Test, request, &is_done, MPI_STATUS_IGNORE)) {
            return false;
        }
        if (is_done) {
            return true;
        }
        int64_t waited = clock_nanoseconds() - start;
        if (may_nap && waited > SPIN_NANOSECONDS) {
            int64_t nap = min_of(waited / NAPS_PER_WAIT, LONGEST_NAP_NANOSECONDS);
            nanosleep(&(struct timespec){.tv_nsec = nap}, NULL);
        } else {
            sched_yield();
        }
    }
}

static bool gather(Transport *transport, const void *own, void *all, int bytes, Failure *failure) {
    const MpiTransport *self = (MpiTransport *)transport;
    MPI_Request request;
    return MPI_CALL(&self->mpi, failure, MPI_Iallgather, own, bytes, MPI_BYTE, all, bytes, MPI_BYTE,
                    self->communicator, &request) &&
           wait_for(&self->mpi, &request, true, failure);
}

static bool begin_reducing(const MpiTransport *self, const Piece *piece, MPI_Request *request,
                           Failure *failure) {
    bool is_root = piece->root == self->rank;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): MPI_IN_PLACE is a number in a pointer's place.
    const void *source = is_root ? MPI_IN_PLACE : piece->data;
    return piece->kind == COLLECTIVE_BROADCAST ||
           MPI_CALL(&self->mpi, failure, MPI_Ireduce, source, is_root ? piece->data : NULL,
                    piece->count, piece->type, piece->kind == COLLECTIVE_MAX ? MPI_MAX : MPI_SUM,
                    piece->root, self->communicator, request);
}

static bool begin_spreading(const MpiTransport *self, const Piece *piece, MPI_Request *request,
                            Failure *failure) {
    return piece->kind == COLLECTIVE_REDUCE ||
           MPI_CALL(&self->mpi, failure, MPI_Ibcast, piece->data, piece->count, piece->type,
                    piece->root, self->communicator, request);
}

// MPI_Allreduce need not give every rank the same bits. A piece that one rank adds up and then
// hands to all has them, and with the ranks taking turns no more bytes are sent.
static bool exchange_pieces(const MpiTransport *self, const Piece *pieces, int count,
                            Failure *failure) {
    MPI_Request requests[PIECES_AT_ONCE];
    bool done = true;
    for (int spreads = 0; spreads < 2; spreads++) {
        for (int i = 0; done && i < count; i++) {
            requests[i] = MPI_REQUEST_NULL;
            done = (spreads ? begin_spreading : begin_reducing)(self, &pieces[i], &requests[i],
                                                                failure);
        }
        for (int i = 0; done && i < count; i++) {
            done = wait_for(&self->mpi, &requests[i], false, failure);
        }
    }
    return done;
}

static MPI_Datatype datatype_of(DType dtype) {
    if (dtype == DTYPE_F32 || dtype == DTYPE_F64) {
        return dtype == DTYPE_F32 ? MPI_FLOAT : MPI_DOUBLE;
    }
    if (dtype == DTYPE_I32 || dtype == DTYPE_I64) {
        return dtype == DTYPE_I32 ? MPI_INT32_T : MPI_INT64_T;
    }
    return MPI_BYTE;
}

static bool exchange(Transport *transport, char *block, const StepCollective *collectives,
                     size_t count, Failure *failure) {
    const MpiTransport *self = (MpiTransport *)transport;
    Piece pieces[PIECES_AT_ONCE];
    int gathered = 0;
    int turn = 0;
    for (const StepCollective *whole = collectives; whole < collectives + count; whole++) {
        int64_t size = dtype_size((DType)whole->dtype);
        bool has_root = whole->kind == COLLECTIVE_REDUCE || whole->kind == COLLECTIVE_BROADCAST;
        for (int64_t first = 0; first < whole->count; first += PIECE_BYTES / size) {
            if (gathered == PIECES_AT_ONCE && !exchange_pieces(self, pieces, gathered, failure)) {
                return false;
            }
            gathered %= PIECES_AT_ONCE;
            pieces[gathered++] = (Piece){
                .kind = (CollectiveKind)whole->kind,
                .type = datatype_of((DType)whole->dtype),
                .data = block + whole->offset + first * size,
                .count = (int)min_of(whole->count - first, PIECE_BYTES / size),
                .root = has_root ? (int)whole->root : turn,
            };
            turn = (turn + 1) % self->count;
        }
    }
    return exchange_pieces(self, pieces, gathered, failure);
}

static bool move(Transport *transport, char *data, size_t bytes, int from, int to,
                 Failure *failure) {
    const MpiTransport *self = (MpiTransport *)transport;
    const Mpi *mpi = &self->mpi;
    bool moved = true;
    bool takes_part = self->rank == from || self->rank == to;
    for (size_t done = 0; takes_part && moved && done < bytes; done += MOVE_BYTES) {
        int count = (int)min_of((int64_t)(bytes - done), MOVE_BYTES);
        MPI_Request request;
        moved =
            (self->rank == from ? MPI_CALL(mpi, failure, MPI_Isend, data + done, count, MPI_BYTE,
                                           to, TAG_MOVE, self->communicator, &request)
                                : MPI_CALL(mpi, failure, MPI_Irecv, data + done, count, MPI_BYTE,
                                           from, TAG_MOVE, self->communicator, &request)) &&
            wait_for(mpi, &request, false, failure);
    }
    return moved;
}

static bool notify(Transport *transport, int64_t number, Failure *failure) {
    MpiTransport *self = (MpiTransport *)transport;
    self->notice = number;
    bool sent = true;
    for (int rank = 0; sent && rank < self->count; rank++) {
        MPI_Request request;
        sent = rank == self->rank ||
               (MPI_CALL(&self->mpi, failure, MPI_Isend, &self->notice, 1, MPI_INT64_T, rank,
                         TAG_NOTICE, self->communicator, &request) &&
                MPI_CALL(&self->mpi, failure, MPI_Request_free, &request));
    }
    return sent;
}

static bool receive(Transport *transport, int *from, int64_t *number, Failure *failure) {
    const MpiTransport *self = (MpiTransport *)transport;
    if (*from == ANY_RANK) {
        int has_come;
        MPI_Status status;
        if (!MPI_CALL(&self->mpi, failure, MPI_Iprobe, MPI_ANY_SOURCE, TAG_NOTICE,
                      self->communicator, &has_come, &status)) {
            return false;
        }
        *from = has_come ? status.MPI_SOURCE : NO_RANK;
    }
    MPI_Request request;
    return *from == NO_RANK || (MPI_CALL(&self->mpi, failure, MPI_Irecv, number, 1, MPI_INT64_T,
                                         *from, TAG_NOTICE, self->communicator, &request) &&
                                wait_for(&self->mpi, &request, true, failure));
}

static void close_transport(Transport *transport) {
    MpiTransport *self = (MpiTransport *)transport;
    self->mpi.MPI_Comm_free(&self->communicator);
    free(self);
}

// A core that several ranks may use counts for each as that fraction of one.
static bool share_cores(const Mpi *mpi, MPI_Comm machine, Ranks *ranks, Failure *failure) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        CPU_ZERO(&allowed);
    }
    int32_t own[CPU_SETSIZE];
    int32_t users[CPU_SETSIZE];
    for (int core = 0; core < CPU_SETSIZE; core++) {
        own[core] = CPU_ISSET(core, &allowed) != 0;
    }
    MPI_Request request;
    if (!MPI_CALL(mpi, failure, MPI_Iallreduce, own, users, CPU_SETSIZE, MPI_INT32_T, MPI_SUM,
                  machine, &request) ||
        !wait_for(mpi, &request, true, failure)) {
        return false;
    }
    double share = 1e-6; // Or three thirds might round down.
    for (int core = 0; core < CPU_SETSIZE; core++) {
        share += own[core] ? 1.0 / users[core] : 0;
    }
    ranks->cores = CPU_COUNT(&allowed) ? (int)fmax(share, 1) : 0;
    return true;
}

static bool find_neighbours(const MpiTransport *self, Ranks *ranks, Failure *failure) {
    const Mpi *mpi = &self->mpi;
    MPI_Comm machine;
    if (!MPI_CALL(mpi, failure, MPI_Comm_split_type, self->communicator, MPI_COMM_TYPE_SHARED,
                  self->rank, MPI_INFO_NULL, &machine)) {
        return false;
    }
    bool found = MPI_CALL(mpi, failure, MPI_Comm_rank, machine, &ranks->local_rank) &&
                 MPI_CALL(mpi, failure, MPI_Comm_size, machine, &ranks->local_count) &&
                 share_cores(mpi, machine, ranks, failure);
    mpi->MPI_Comm_free(&machine);
    return found;
}

// A call on a communicator that is not there would end the process.
static bool find_place(MpiTransport *self, MPI_Comm callers, Failure *failure) {
    const Mpi *mpi = &self->mpi;
    int has_begun = 0;
    int has_ended = 0;
    mpi->MPI_Initialized(&has_begun);
    mpi->MPI_Finalized(&has_ended);
    if (!has_begun || has_ended) {
        return REFUSE(failure, "a communicator was given, but MPI is not initialised");
    }
    return (callers != MPI_COMM_NULL || REFUSE(failure, "the communicator is MPI_COMM_NULL")) &&
           MPI_CALL(mpi, failure, MPI_Comm_rank, callers, &self->rank) &&
           MPI_CALL(mpi, failure, MPI_Comm_size, callers, &self->count);
}

bool transport_open(const void *communicator, Ranks *ranks, Transport **transport,
                    Failure *failure) {
    MpiTransport own = {.transport = {gather, exchange, move, notify, receive, close_transport}};
    if (!mpi_find(&own.mpi, false, failure) ||
        !find_place(&own, *(const MPI_Comm *)communicator, failure)) {
        return false;
    }
    if (own.count == 1) {
        return true;
    }
    MPI_Request request;
    if (!MPI_CALL(&own.mpi, failure, MPI_Comm_idup, *(const MPI_Comm *)communicator,
                  &own.communicator, &request) ||
        !wait_for(&own.mpi, &request, true, failure)) {
        return false;
    }
    MpiTransport *self = malloc(sizeof *self);
    bool is_open =
        (self || OUT_OF_MEMORY(failure)) &&
        MPI_CALL(&own.mpi, failure, MPI_Comm_set_errhandler, own.communicator, MPI_ERRORS_RETURN) &&
        find_neighbours(&own, ranks, failure);
    if (!is_open) {
        own.mpi.MPI_Comm_free(&own.communicator);
        free(self);
        return false;
    }
    ranks->rank = own.rank;
    ranks->count = own.count;
    *self = own;
    *transport = &self->transport;
    return true;
}
