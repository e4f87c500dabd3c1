// Opens a program on a device through the public API, as train, eval and bench all do.
#pragma once

#include "cli/program.h"

typedef struct {
    ampc_trainer *handle;
    ampc_info info;
    StepFile step;
} Trainer;

// Compiles the recipe if need be. `device` is NULL for that of the options, and then says what
// "auto" chose. After a failure there is nothing to close.
bool trainer_open(Trainer *trainer, Program *program, Recipe recipe, const char *device,
                  Error *error);
// {0} is allowed.
void trainer_close(Trainer *trainer);

// Does what --weights, --fresh and --rename ask for, if anything.
bool trainer_load_weights(const Trainer *trainer, const Options *options, Error *error);
// Fails for an inference program.
bool trainer_can_train(const Trainer *trainer, const Options *options, Error *error);

ampc_tensor trainer_tensor(const Trainer *trainer, size_t index);
Type tensor_type(const ampc_tensor *tensor);

// Turns a status of the library into an Error.
bool succeeded(ampc_status status, Error *error);
