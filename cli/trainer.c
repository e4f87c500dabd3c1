#include "cli/trainer.h"

#include "cli/message.h"
#include "cli/outputs.h"
#include "runtime/device.h"

#include <assert.h>
#include <string.h>

bool succeeded(ampc_status status, Error *error) {
    return status == AMPC_OK || FAIL(error, "%s", ampc_last_error());
}

static bool is_auto(const char *device) {
    return strcmp(device, "auto") == 0;
}

// A failure to compile comes back as AMPC_BAD_FILE.
static ampc_status open_on(Trainer *trainer, Program *program, Recipe recipe, const char *device,
                           Error *error) {
    Failure failure;
    if (strstr(device, "cuda") && !cuda_find_gpu(&failure)) {
        *error = failure.error;
        return AMPC_NO_DEVICE;
    }
    if (!program_step(program, recipe, is_auto(device) ? NULL : device, &trainer->step, error)) {
        return AMPC_BAD_FILE;
    }
    ampc_options settings = AMPC_OPTIONS_INIT;
    settings.device = device;
    settings.seed = program->options->seed;
    settings.threads = (int64_t)program->options->threads;
    SectionBytes bytes = trainer->step.whole;
    ampc_status status = ampc_open_memory(bytes.items, bytes.count, &settings, &trainer->handle);
    if (succeeded(status, error)) {
        return ampc_get_info(trainer->handle, &trainer->info);
    }
    error_context(error, "%s", program->options->path);
    return status;
}

// The library chooses alike, but only among the targets of a step that has been compiled already.
static bool open_on_either(Trainer *trainer, Program *program, Recipe recipe, Error *error) {
    ampc_status status = open_on(trainer, program, recipe, "cuda", error);
    if (status == AMPC_OK) {
        say("running on %s", trainer->info.description);
    }
    if (status == AMPC_OK || status == AMPC_BAD_FILE) {
        return status == AMPC_OK;
    }
    Error why_no_gpu = *error;
    if (open_on(trainer, program, recipe, "cpu", error) != AMPC_OK) {
        return false;
    }
    say("running on %s (CUDA is not usable: %s)", trainer->info.description, why_no_gpu.message);
    return true;
}

bool trainer_open(Trainer *trainer, Program *program, Recipe recipe, const char *device,
                  Error *error) {
    *trainer = (Trainer){.info = AMPC_INFO_INIT};
    if (!device) {
        device = program->options->device ? program->options->device : "auto";
    }
    if (is_auto(device) && recipe.for_cpu && recipe.for_cuda) {
        return open_on_either(trainer, program, recipe, error);
    }
    if (open_on(trainer, program, recipe, device, error) != AMPC_OK) {
        return false;
    }
    if (is_auto(device)) {
        say("running on %s", trainer->info.description);
    }
    return true;
}

void trainer_close(Trainer *trainer) {
    ampc_close(trainer->handle);
    trainer->handle = NULL;
}

bool trainer_load_weights(const Trainer *trainer, const Options *options, Error *error) {
    if (!options->weights.count) {
        return true;
    }
    for (int i = 0; i < options->weights.count; i++) {
        if (!protect_input(options, options->weights.items[i], error)) {
            return false;
        }
    }
    ampc_weights weights = AMPC_WEIGHTS_INIT;
    weights.paths = options->weights.items;
    weights.path_count = (size_t)options->weights.count;
    weights.fresh = options->fresh.items;
    weights.fresh_count = (size_t)options->fresh.count;
    weights.renames = options->renames.items;
    weights.rename_count = (size_t)options->renames.count;
    if (!succeeded(ampc_load_weights(trainer->handle, &weights), error)) {
        return false;
    }
    if (weights.warning) {
        say_warning(weights.warning);
    }
    return true;
}

bool trainer_can_train(const Trainer *trainer, const Options *options, Error *error) {
    return trainer->info.trains ||
           FAIL(error, "%s has no optimizer, so it cannot train; run it with `ampc eval --outputs`",
                options->path);
}

ampc_tensor trainer_tensor(const Trainer *trainer, size_t index) {
    assert(index < trainer->info.tensor_count);
    ampc_tensor tensor = AMPC_TENSOR_INIT;
    ampc_get_tensor(trainer->handle, index, &tensor);
    return tensor;
}

Type tensor_type(const ampc_tensor *tensor) {
    Type type = {(DType)tensor->type, tensor->rank, {0}};
    memcpy(type.sizes, tensor->shape, (size_t)tensor->rank * sizeof *type.sizes);
    return type;
}
