// Opens a program on a device through the public API, as train, eval and bench all do.
#pragma once

#include "cli/program.h"

typedef struct {
    ampc_trainer *handle;
    ampc_info info;
    StepFile step;
    Ranks *ranks; // The trainer's.
} Runner;

// Compiles the recipe if need be. `device` is NULL for that of the options, and then says what
// "auto" chose. After a failure there is nothing to close.
bool runner_open(Runner *runner, Program *program, Recipe recipe, const char *device, Error *error);
// Opens it from a step, for these ranks or with NULL for this process alone.
ampc_status runner_open_step(Runner *runner, SectionBytes step, const Options *options,
                             const char *device, const void *communicator, Error *error);
// {0} is allowed.
void runner_close(Runner *runner);
// The same, and tells the other ranks why.
void runner_abandon(Runner *runner, const Error *error);

// Does what --weights, --fresh and --rename ask for, if anything.
bool runner_load_weights(const Runner *runner, const Options *options, Error *error);
// Fails for an inference program.
bool runner_can_train(const Runner *runner, const Options *options, Error *error);

bool runner_has_loss(const Runner *runner);
// Fails where the options ask for moving averages that the program lacks.
bool runner_has_ema(const Runner *runner, const Options *options, Error *error);

// The rows that all ranks together take at a time, a micro-batch each.
int64_t runner_round_rows(const Runner *runner);

ampc_tensor runner_tensor(const Runner *runner, size_t index);
Type tensor_type(const ampc_tensor *tensor);

// Turns a status of the library into an Error.
bool succeeded(ampc_status status, Error *error);
