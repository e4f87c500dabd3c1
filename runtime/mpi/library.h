// MPI, found when it is first needed, so that a single process runs where there is none. Any
// library with MPICH's binary interface will do.
#pragma once

#include "runtime/failure.h"

#include <mpi.h>

#define MPI_FUNCTIONS(X)       \
    X(MPI_Abort)               \
    X(MPI_Comm_free)           \
    X(MPI_Comm_idup)           \
    X(MPI_Comm_rank)           \
    X(MPI_Comm_set_errhandler) \
    X(MPI_Comm_size)           \
    X(MPI_Comm_split_type)     \
    X(MPI_Error_string)        \
    X(MPI_Finalize)            \
    X(MPI_Finalized)           \
    X(MPI_Iallgather)          \
    X(MPI_Iallreduce)          \
    X(MPI_Ibcast)              \
    X(MPI_Init_thread)         \
    X(MPI_Initialized)         \
    X(MPI_Iprobe)              \
    X(MPI_Irecv)               \
    X(MPI_Ireduce)             \
    X(MPI_Isend)               \
    X(MPI_Request_free)        \
    X(MPI_Test)

typedef struct {
#define X(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    MPI_FUNCTIONS(X)
#undef X
} Mpi;

// Takes the MPI that the process has, and only with `may_load` loads one. None is ever unloaded.
bool mpi_find(Mpi *mpi, bool may_load, Failure *failure);

// Returns whether the call succeeded, and otherwise gives the library's own words.
bool mpi_check(const Mpi *mpi, int result, const char *call, Failure *failure);
#define MPI_CALL(mpi, failure, function, ...) \
    mpi_check(mpi, (mpi)->function(__VA_ARGS__), #function, failure)
