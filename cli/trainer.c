#include "cli/trainer.h"

#include "cli/message.h"
#include "cli/outputs.h"

#include <assert.h>
#include <string.h>

bool succeeded(ampc_status status, Error *error) {
    return status == AMPC_OK || FAIL(error, "%s", ampc_last_error());
}

bool trainer_open(Trainer *trainer, Program *program, Recipe recipe, const char *device,
                  Error *error) {
    *trainer = (Trainer){.info = AMPC_INFO_INIT};
    const Options *options = program->options;
    ampc_options settings = AMPC_OPTIONS_INIT;
    settings.device = device ? device : options->device ? options->device : "auto";
    settings.seed = options->seed;
    settings.threads = (int64_t)options->threads;
    bool is_auto = strcmp(settings.device, "auto") == 0;
    if (!program_step(program, recipe, is_auto ? NULL : settings.device, &trainer->step, error)) {
        return false;
    }
    SectionBytes bytes = trainer->step.whole;
    if (!succeeded(ampc_open_memory(bytes.items, bytes.count, &settings, &trainer->handle),
                   error) ||
        !succeeded(ampc_get_info(trainer->handle, &trainer->info), error)) {
        error_context(error, "%s", options->path);
        trainer_close(trainer);
        return false;
    }
    if (is_auto) {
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
