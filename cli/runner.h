// Opens a program on a device through the public API, as train, eval and bench all do.
#pragma once

#include "cli/program.h"

typedef struct {
    ampc_trainer *handle;
    ampc_info info;
    StepFile step;
} Runner;

// Compiles the recipe if need be. `device` is NULL for that of the options, and then says what
// "auto" chose. After a failure there is nothing to close.
bool runner_open(Runner *runner, Program *program, Recipe recipe, const char *device, Error *error);
// {0} is allowed.
void runner_close(Runner *runner);

// Does what --weights, --fresh and --rename ask for, if anything.
bool runner_load_weights(const Runner *runner, const Options *options, Error *error);
// Fails for an inference program.
bool runner_can_train(const Runner *runner, const Options *options, Error *error);

bool runner_has_loss(const Runner *runner);
// Fails where the options ask for moving averages that the program lacks.
bool runner_has_ema(const Runner *runner, const Options *options, Error *error);

ampc_tensor runner_tensor(const Runner *runner, size_t index);
Type tensor_type(const ampc_tensor *tensor);

// Turns a status of the library into an Error.
bool succeeded(ampc_status status, Error *error);
