// The processes that a launcher such as mpirun has started for one `ampc train`, `eval` or `bench`.
//
// A rank that fails simply returns. While a trainer is open, the ranks talk only through its Ranks,
// so closing it tells the others wherever they wait; before and after, team_finish does.
#pragma once

#include "cli/options.h"
#include "runtime/ranks.h"

enum {
    // Plus a signal's number: the exit status of ranks that it has stopped.
    SIGNAL_STATUS = 128
};

typedef struct {
    const void *communicator; // NULL for a single process, which never loads MPI.
    Ranks ranks;
} Team;

// Joins the others, if there are any, and silences all but rank 0. After a failure this process is
// on its own.
bool team_start(Team *team, Command command, Error *error);
// Collective, like all that follow. Gives every rank the first failure and the highest status.
int team_finish(Team *team, int status, Error *error);
// For a rank that cannot return that far: ends all.
void team_abort(int status);

// Refuses ranks that would not make the same calls.
bool team_compare_options(Ranks *ranks, const Options *options, Error *error);
// `what` completes "the ranks differ in".
bool team_compare(Ranks *ranks, const char *what, int64_t value, Error *error);
// Makes a failure on one rank one on all.
bool team_agree(Ranks *ranks, bool succeeded, Error *error);
// The same for a call of the library, with its status.
ampc_status team_agree_on(Ranks *ranks, ampc_status status, Error *error);
bool team_take_highest(Ranks *ranks, int32_t *value, Error *error);
// From rank 0 to all, and from one rank to rank 0.
bool team_broadcast(Ranks *ranks, void *data, size_t bytes, Error *error);
bool team_collect(Ranks *ranks, void *data, size_t bytes, int from, Error *error);
