#include "cli/interrupt.h"

#include "base/clock.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

// `timeout` and job schedulers signal both a process and its group, and mean one request by it.
static const double echo_seconds = 0.2;

// A handler has no other way to tell of its signal.
static volatile sig_atomic_t caught;

static void end_by(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

static void handle(int number) {
    static double first_time;
    if (!caught) {
        caught = number;
        first_time = clock_seconds();
        // Ctrl-C also ends a `tee` that reads our messages, which must not prevent the saving.
        signal(SIGPIPE, SIG_IGN);
    } else if (clock_seconds() - first_time > echo_seconds) {
        end_by(number);
    }
}

void interrupt_catch(void) {
    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

bool interrupt_poll(Ranks *ranks, int32_t *number, Error *error) {
    *number = caught;
    return team_take_highest(ranks, number, error);
}

void interrupt_end_process(void) {
    fflush(NULL);
    end_by(caught);
    // The first process of a container outlives its own signals.
    _exit(128 + caught);
}
