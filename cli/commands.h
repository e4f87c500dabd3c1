// The subcommands, a file each. Results go to standard output and messages to standard error.
// One that fails leaves the cause in `error`, for main() to print.
#pragma once

#include "cli/program.h"

typedef enum {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_DIVERGED = 3,
} ExitStatus;

ExitStatus run_compile(Program *program, Error *error);
ExitStatus run_train(Program *program, Error *error);
ExitStatus run_eval(Program *program, Error *error);
ExitStatus run_bench(Program *program, Error *error);
ExitStatus run_inspect(Program *program, Error *error);
ExitStatus run_plot(Arena *arena, const Options *options, Error *error);

static inline ExitStatus status_of(bool succeeded) {
    return succeeded ? STATUS_OK : STATUS_FAILED;
}

// For a failure to get the inputs: leaving out --data altogether is a mistake of usage.
static inline ExitStatus status_without_data(const Options *options) {
    return options->data.count ? STATUS_FAILED : STATUS_USAGE;
}
