// The ampc_team calls: what a program's own processes say to each other, outside any step.
#include "runtime/trainer.h"

#include "base/integer.h"
#include "runtime/transport.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SPOKESMAN_SECONDS = 15
};

static ampc_status status_of(bool succeeded, const Failure *failure) {
    return succeeded ? AMPC_OK : ampc_fail(failure->status, failure->error.message);
}

// All of this talk is one call, so that a failure in it leaves the ranks in step.
static Ranks *talk(ampc_team *team) {
    ranks_begin_call(team->ranks, "a call of its team");
    return team->ranks;
}

typedef struct {
    const char *variable; // That says how many processes it has started.
    long count;
} Launcher;

// The first may well be started by the others. SLURM_NTASKS would not do: a batch script has it
// too. The last is torchrun's.
static const char *const launcher_variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                                 "SLURM_STEP_NUM_TASKS", "ROLE_WORLD_SIZE"};

static Launcher find_launcher(void) {
    for (int i = 0; i < COUNT_OF(launcher_variables); i++) {
        const char *text = getenv(launcher_variables[i]);
        if (text) {
            return (Launcher){launcher_variables[i], strtol(text, NULL, 10)};
        }
    }
    return (Launcher){.count = 1};
}

static bool join_world(ampc_team *team, long launched, double stall_limit, Failure *failure) {
    if (!world_start(&team->communicator, failure)) {
        return false;
    }
    if (ranks_join(team->ranks, team->communicator, stall_limit, failure)) {
        if (team->ranks->count == launched) {
            return true;
        }
        (void)REFUSE(
            failure,
            "MPI sees %d, so each would train alone and overwrite the others' files. "
            "Start them with Open MPI's launcher (on Debian and Ubuntu: mpirun.openmpi, in "
            "openmpi-bin), with MPICH's (mpirun.mpich, which is broken in Ubuntu 24.04), or "
            "with `srun --mpi=pmix` or `--mpi=pmi2`",
            team->ranks->count);
    }
    ranks_close(team->ranks);
    world_finish();
    return false;
}

ampc_status ampc_team_join(double stall_limit, ampc_team **joined) {
    *joined = NULL;
    ampc_team *team = malloc(sizeof *team + sizeof *team->ranks);
    if (!team) {
        return ampc_fail(AMPC_OUT_OF_MEMORY, "out of memory");
    }
    *team = (ampc_team){.ranks = (Ranks *)(team + 1)};
    *team->ranks = ONE_RANK;
    Launcher launcher = find_launcher();
    Failure failure;
    if (launcher.count > 1 && !join_world(team, launcher.count, stall_limit, &failure)) {
        free(team);
        Error cause = failure.error;
        error_set(&failure.error, "this is one of %ld processes (%s), but %s", launcher.count,
                  launcher.variable, cause.message);
        return status_of(false, &failure);
    }
    talk(team);
    *joined = team;
    return AMPC_OK;
}

static ampc_status agree(Ranks *ranks, ampc_status own) {
    Failure failure = {.status = own};
    if (own != AMPC_OK) {
        error_set(&failure.error, "%s", ampc_last_error());
    }
    return status_of(ranks_agree(ranks, own == AMPC_OK, &failure), &failure);
}

static bool take_highest(Ranks *ranks, int32_t *value, Failure *failure) {
    StepCollective highest = {COLLECTIVE_MAX, DTYPE_I32, .count = 1};
    return ranks_exchange(ranks, value, &highest, 1, failure);
}

// This begins no new call: the last meeting may be the one at which it heard of another's failure.
ampc_status ampc_team_leave(ampc_team *team, ampc_status own, int32_t *exit_status) {
    if (!team) {
        return own;
    }
    Error said;
    error_set(&said, "%s", own == AMPC_OK ? "" : ampc_last_error());
    ampc_status status = agree(team->ranks, own);
    *exit_status = status != AMPC_OK && *exit_status == 0 ? EXIT_FAILURE : *exit_status;
    Failure lesser;
    take_highest(talk(team), exit_status, &lesser);
    ranks_close(team->ranks);
    if (team->communicator) {
        world_finish();
    }
    free(team);
    const Stall *stall = world_stall();
    // The launcher ends all ranks as soon as one ends, so the others let one have its say first.
    for (unsigned left = stall && !stall->is_spokesman ? SPOKESMAN_SECONDS : 0; left > 0;) {
        left = sleep(left);
    }
    if (stall && strstr(said.message, stall->failure.error.message)) {
        return ampc_fail(AMPC_RANK_FAILED, said.message); // It may tell what was saved.
    }
    return stall ? status_of(false, &stall->failure) : status;
}

int ampc_team_has_stalled(void) {
    return ranks_have_stalled();
}

void ampc_team_abort(int exit_status) {
    world_abort(exit_status);
}

ampc_team *ampc_get_team(ampc_trainer *trainer) {
    trainer->team.ranks = &trainer->ranks;
    return &trainer->team;
}

const void *ampc_team_communicator(const ampc_team *team) {
    return team ? team->communicator : NULL;
}

int64_t ampc_team_rank(const ampc_team *team) {
    return team ? team->ranks->rank : 0;
}

ampc_status ampc_team_agree(ampc_team *team, ampc_status own) {
    return team ? agree(talk(team), own) : own;
}

ampc_status ampc_team_compare(ampc_team *team, const char *what, const char *value) {
    Failure failure;
    return status_of(!team || ranks_compare(talk(team), what, &failure, "%s", value), &failure);
}

ampc_status ampc_team_highest(ampc_team *team, int32_t *value) {
    Failure failure;
    return status_of(!team || take_highest(talk(team), value, &failure), &failure);
}

ampc_status ampc_team_move(ampc_team *team, void *data, size_t bytes, int from, int to) {
    int count = team ? team->ranks->count : 1;
    if (from < 0 || from >= count || to < AMPC_ALL_RANKS || to >= count) {
        return ampc_fail(AMPC_INVALID_ARGUMENT, "ampc_team_move: the team has no such rank");
    }
    Failure failure;
    return status_of(!team || (to == AMPC_ALL_RANKS
                                   ? ranks_broadcast(talk(team), data, bytes, from, &failure)
                                   : ranks_move(talk(team), data, bytes, from, to, &failure)),
                     &failure);
}
