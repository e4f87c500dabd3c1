#include "cli/team.h"

#include "base/integer.h"
#include "cli/message.h"
#include "runtime/transport.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>

// All of the command's own talk is one call, so that a failure in it leaves the ranks in step.
static Ranks *talk(Ranks *ranks) {
    ranks_begin_call(ranks, "the command");
    return ranks;
}

// The number of processes that a launcher says it has started, and where it says so.
static long count_launched(const char **variable) {
    // SLURM_NTASKS would not do: a batch script has it too. The last is torchrun's.
    static const char *const variables[] = {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE",
                                            "SLURM_STEP_NUM_TASKS", "ROLE_WORLD_SIZE"};
    for (int i = 0; i < COUNT_OF(variables); i++) {
        const char *text = getenv(variables[i]);
        if (text) {
            *variable = variables[i];
            return strtol(text, NULL, 10);
        }
    }
    return 1;
}

static bool join(Team *team, long launched, Failure *failure) {
    if (!world_start(&team->communicator, failure)) {
        return false;
    }
    if (ranks_open(&team->ranks, team->communicator, failure)) {
        if (team->ranks.count == launched) {
            return true;
        }
        error_set(&failure->error,
                  "MPI sees %d, so each would train alone and overwrite the others' files. Start "
                  "them with MPICH's launcher (on Debian: mpirun.mpich), or with `srun --mpi=pmi2`",
                  team->ranks.count);
    }
    ranks_close(&team->ranks);
    world_finish();
    return false;
}

bool team_start(Team *team, Command command, Error *error) {
    *team = (Team){.ranks = ONE_RANK};
    const char *variable = NULL;
    long launched = count_launched(&variable);
    bool has_trainer =
        command == COMMAND_TRAIN || command == COMMAND_EVAL || command == COMMAND_BENCH;
    if (launched <= 1 || !has_trainer) {
        return true;
    }
    Failure failure;
    if (!join(team, launched, &failure)) {
        team->communicator = NULL;
        return FAIL(error, "this is one of %ld processes (%s), but %s", launched, variable,
                    failure.error.message);
    }
    if (team->ranks.rank != 0) {
        stay_silent();
    }
    // MPI allocates and frees buffers in every sum. Handing them back to the system each time would
    // cost a page fault for every page that is summed.
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    talk(&team->ranks);
    return true;
}

static bool pass_on(bool succeeded, const Failure *failure, Error *error) {
    if (!succeeded) {
        *error = failure->error;
    }
    return succeeded;
}

static bool agree(Ranks *ranks, bool succeeded, Failure *failure, Error *error) {
    if (!succeeded) {
        failure->error = *error;
    }
    return pass_on(ranks_agree(ranks, succeeded, failure), failure, error);
}

// The first meeting may be the one at which this rank has heard of another's failure.
int team_finish(Team *team, int status, Error *error) {
    if (!team->communicator) {
        return status;
    }
    Failure failure = {.status = AMPC_RANK_FAILED};
    bool has_failed = status != 0 && status < SIGNAL_STATUS;
    int32_t highest = agree(&team->ranks, !has_failed, &failure, error) || status ? status : 1;
    Error lesser;
    team_take_highest(&team->ranks, &highest, &lesser);
    ranks_close(&team->ranks);
    world_finish();
    return highest;
}

void team_abort(int status) {
    world_abort(status);
}

bool team_compare(Ranks *ranks, const char *what, int64_t value, Error *error) {
    Failure failure;
    return pass_on(ranks_compare(talk(ranks), what, &failure, "%" PRId64, value), &failure, error);
}

bool team_compare_options(Ranks *ranks, const Options *options, Error *error) {
    const struct {
        const char *name;
        bool is_flag;
        uint64_t value;
    } compared[] = {
        {"the command `train`", true, options->command == COMMAND_TRAIN},
        {"--epochs", false, options->epochs},
        {"--windows", false, options->windows},
        {"--save-every", false, options->save_every},
        {"--keep", false, options->keep},
        {"--val-every", false, options->val_every},
        {"--no-shuffle", true, options->no_shuffle},
        {"--ema", true, options->ema},
        {"--weights", true, options->weights.count},
        {"--val", true, options->val.count},
        {"--resume", true, options->resume != NULL},
        {"--save", true, options->save != NULL},
        {"--save-best", true, options->save_best != NULL},
        {"--export", true, options->export != NULL},
        {"--export-ema", true, options->export_ema != NULL},
        {"--export-adapter", true, options->export_adapter != NULL},
        {"--outputs", true, options->outputs != NULL},
    };
    Failure failure;
    bool same = true;
    for (int i = 0; same && i < COUNT_OF(compared); i++) {
        char text[32];
        snprintf(text, sizeof text, "%" PRIu64, compared[i].value);
        const char *value = compared[i].is_flag ? "it" : text;
        same = ranks_compare(talk(ranks), compared[i].name, &failure, "%s",
                             compared[i].value ? value : "none");
    }
    return pass_on(same, &failure, error);
}

bool team_agree(Ranks *ranks, bool succeeded, Error *error) {
    Failure failure = {.status = AMPC_BAD_FILE};
    return agree(talk(ranks), succeeded, &failure, error);
}

ampc_status team_agree_on(Ranks *ranks, ampc_status status, Error *error) {
    Failure failure = {.status = status};
    if (status != AMPC_OK) {
        error_set(error, "%s", ampc_last_error());
    }
    return agree(talk(ranks), status == AMPC_OK, &failure, error) ? AMPC_OK : failure.status;
}

bool team_take_highest(Ranks *ranks, int32_t *value, Error *error) {
    Failure failure;
    StepCollective highest = {COLLECTIVE_MAX, DTYPE_I32, .count = 1};
    return pass_on(ranks_exchange(talk(ranks), value, &highest, 1, &failure), &failure, error);
}

bool team_broadcast(Ranks *ranks, void *data, size_t bytes, Error *error) {
    Failure failure;
    return pass_on(ranks_broadcast(talk(ranks), data, bytes, 0, &failure), &failure, error);
}

bool team_collect(Ranks *ranks, void *data, size_t bytes, int from, Error *error) {
    Failure failure;
    return pass_on(ranks_move(talk(ranks), data, bytes, from, 0, &failure), &failure, error);
}
