// After a stall, one rank saves what it has alone. Without a sharded optimizer every rank holds the
// whole run, and nothing that lasts is written before a window's last collective.
#include "runtime/trainer.h"

#include "base/scalar.h"
#include "runtime/transport.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum {
    GRACE_SECONDS = 15
};

static void wait_for_saving(const Stall *stall) {
    for (unsigned left = (unsigned)stall->seconds + GRACE_SECONDS; left > 0;) {
        left = sleep(left);
    }
}

static void *end_process_in_time(void *unused) {
    (void)unused;
    const Stall *stall = world_stall();
    wait_for_saving(stall);
    dprintf(STDERR_FILENO, "ampc: error: %s\n  saving the run has stalled too\n",
            stall->failure.error.message);
    _exit(1);
}

// The disk or the GPU that stopped the other rank may stop this one, and none may be left to end
// the job.
static void set_deadline(void) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    if (pthread_create(&thread, NULL, end_process_in_time, NULL) == 0) {
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

// The others must not close their trainers meanwhile: a GPU that gives up a collective may send
// garbage, and so let the spokesman's finish it.
bool trainer_go_alone(ampc_trainer *trainer, Failure *failure) {
    const Stall *stall = world_stall();
    if (!stall || !trainer->ranks.peers || !trainer->file.program->trains) {
        return REFUSE(failure,
                      "ampc_salvage is for several ranks that train, once one has stalled");
    }
    if (!stall->is_spokesman) {
        wait_for_saving(stall);
        *failure = stall->failure;
        return false;
    }
    if (trainer->fatal.status == AMPC_DEVICE_FAILED) {
        *failure = trainer->fatal;
        return false;
    }
    set_deadline();
    trainer->salvage.ranks = trainer->ranks;
    trainer->ranks = ONE_RANK;
    trainer->fatal.status = AMPC_OK;
    return true;
}

static bool update_has_collectives(const ampc_trainer *trainer) {
    const TargetView *target = trainer->device->target;
    const Ranks *ranks = &trainer->salvage.ranks;
    return run_is_joint(target, ranks, (ListRun){.list = LIST_CLOSE}) ||
           run_is_joint(target, ranks, (ListRun){.list = LIST_GATHER});
}

// The report on the device is that of the last window to close there.
static bool drop_open_window(ampc_trainer *trainer, Failure *failure) {
    double window;
    double reported;
    double micro_batches;
    if (!trainer_read_scalar(trainer, VARIABLE_WINDOW, &window, failure) ||
        !trainer_read_scalar(trainer, REPORT_WINDOW, &reported, failure) ||
        !trainer_read_scalar(trainer, REPORT_MICRO, &micro_batches, failure)) {
        return false;
    }
    trainer->windows.micro_batches = 0;
    trainer->salvage.micro = step_find_variable(&trainer->file, VARIABLE_MICRO, "", "");
    trainer->salvage.micro_batches = scalar_from_double(micro_batches, DTYPE_I64).integer;
    return window == reported ||
           FAIL_AS(failure, AMPC_RANK_FAILED, "no window has closed since the run was resumed");
}

bool trainer_salvage(ampc_trainer *trainer, int *is_exact, Failure *failure) {
    bool is_idle = true;
    double divergence;
    if ((trainer->device->functions->strand && !DEVICE_CALL(trainer, strand, &is_idle, failure)) ||
        !trainer_forget_queued(trainer, failure) ||
        !trainer_read_scalar(trainer, COUNTER_DIVERGENCE, &divergence, failure)) {
        return false;
    }
    if (divergence == DIVERGENCE_PARAMETER) {
        return FAIL_AS(failure, AMPC_RANK_FAILED, "an update has spoiled the weights");
    }
    // After too many skips, only training could tell whether the weights are to blame.
    *is_exact = is_idle && divergence == DIVERGENCE_NONE && !update_has_collectives(trainer);
    return drop_open_window(trainer, failure);
}
