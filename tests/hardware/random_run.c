#include "tests/hardware/random_run.h"

#include "tests/hardware/checks.h"

#include <stdlib.h>

enum {
    SMALLEST_VOCABULARY = 10,
    TOTAL_STEPS = 1000,
};

bool random_run_open(RandomRun *run, const char *path, const char *device, uint64_t avoid,
                     Error *error) {
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = device;
    options.avoid = avoid;
    options.total_steps = TOTAL_STEPS;
    *run = (RandomRun){.info = AMPC_INFO_INIT, .seed = 1, .report = AMPC_REPORT_INIT};
    ampc_weights first_values = AMPC_WEIGHTS_INIT;
    first_values.fresh = (const char *[]){"*"};
    first_values.fresh_count = 1;
    if (!succeeded(ampc_open(path, &options, &run->trainer), error) ||
        !succeeded(ampc_load_weights(run->trainer, &first_values), error) ||
        !succeeded(ampc_get_info(run->trainer, &run->info), error)) {
        return false;
    }
    run->inputs = NEW(&run->arena, RandomInput, run->info.tensor_count);
    for (size_t i = 0; i < run->info.tensor_count; i++) {
        ampc_tensor tensor = AMPC_TENSOR_INIT;
        if (!succeeded(ampc_get_tensor(run->trainer, i, &tensor), error)) {
            return false;
        }
        if (tensor.kind == AMPC_INPUT) {
            void *data = NEW(&run->arena, uint32_t, tensor.bytes / sizeof(uint32_t) + 1);
            run->inputs[run->input_count++] =
                (RandomInput){tensor.name, tensor.type, tensor.bytes, data};
        }
    }
    return true;
}

void random_run_close(RandomRun *run) {
    ampc_close(run->trainer);
    arena_release(&run->arena);
}

// Takes bytes and 32-bit numbers, which are all that the ready models have.
static void draw(const RandomInput *input, unsigned *seed) {
    for (size_t i = 0; i < input->bytes / (input->type == AMPC_U8 ? 1 : 4); i++) {
        int number = rand_r(seed) >> 8;
        if (input->type == AMPC_U8) {
            ((uint8_t *)input->data)[i] = (uint8_t)number;
        } else if (input->type == AMPC_I32) {
            ((int32_t *)input->data)[i] = number % SMALLEST_VOCABULARY;
        } else {
            ((float *)input->data)[i] = 1;
        }
    }
}

static bool queue_micro_batch(RandomRun *run, bool draws, Error *error) {
    for (const RandomInput *input = run->inputs; input < run->inputs + run->input_count; input++) {
        if (draws) {
            draw(input, &run->seed);
        }
        if (!succeeded(ampc_set_input(run->trainer, input->name, input->data, input->bytes),
                       error)) {
            return false;
        }
    }
    return succeeded(ampc_train(run->trainer, (size_t)run->info.batch), error);
}

bool random_run_train(RandomRun *run, int windows, bool draws, Error *error) {
    bool trained = true;
    for (int64_t micro = 0; trained && micro < windows * run->info.accumulate; micro++) {
        trained = queue_micro_batch(run, draws, error);
    }
    trained = trained && succeeded(ampc_wait(run->trainer), error);
    for (int window = 0; trained && window < windows; window++) {
        trained = succeeded(ampc_next_report(run->trainer, &run->report), error) &&
                  (run->report.outcome == AMPC_OUTCOME_APPLIED ||
                   FAIL(error, "a window on %s is %s", run->info.device,
                        ampc_outcome_name(run->report.outcome)));
    }
    return trained;
}

bool random_run_next_state(const RandomRun *run, size_t *index, ampc_tensor *tensor) {
    while (*index < run->info.tensor_count) {
        *tensor = (ampc_tensor)AMPC_TENSOR_INIT;
        if (ampc_get_tensor(run->trainer, (*index)++, tensor) == AMPC_OK &&
            tensor->kind == AMPC_OPTIMIZER_STATE && tensor->type == AMPC_F32) {
            return true;
        }
    }
    return false;
}

bool check_window(const char *path, Error *error) {
    RandomRun run;
    bool trained =
        random_run_open(&run, path, "cuda", 0, error) && random_run_train(&run, 1, true, error);
    random_run_close(&run);
    return trained;
}
