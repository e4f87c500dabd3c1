#include "cli/bench/workload.h"

#include "base/clock.h"
#include "base/integer.h"
#include "base/random.h"
#include "base/scalar.h"
#include "cli/description.h"
#include "cli/message.h"

#include <inttypes.h>
#include <string.h>

enum {
    // Different micro-batches, which a model cannot learn by heart as quickly as one.
    MICRO_BATCHES = 8,
    // The model's `total_steps`: more than a bench takes, so that no schedule runs out.
    TOTAL_STEPS = 1000000,
    // Of windows that overflow at the start, while a dynamic loss scale finds its level.
    MOST_WARM_UP_WINDOWS = 32
};

static const double round_seconds = 0.05;

// Integers are drawn from 0 up to this. An index that no check traces to its input may come from
// any, and 0 and 1 suit masks and flags as well.
static int64_t integer_limit(const json_t *description, const ampc_tensor *input) {
    int64_t limit = input->type == AMPC_U8 ? UINT8_MAX + 1 : count_in(description, "index_limit");
    const json_t *tensors = json_object_get(description, "tensors");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *tensor = json_array_get(tensors, i);
        int64_t own = count_in(tensor, "index_limit");
        if (own && strcmp(text_in(tensor, "name"), input->name) == 0) {
            limit = limit ? min_of(limit, own) : own;
        }
    }
    return input->type == AMPC_BOOL || !limit ? 2 : limit;
}

// Reals lie in (0, 1], where roots, logarithms and weights are all at home.
static RandomInput draw_input(const Workload *workload, ampc_tensor tensor, uint64_t key) {
    DType dtype = (DType)tensor.type;
    size_t bytes = tensor.bytes * (tensor.flags & AMPC_HAS_ROWS ? MICRO_BATCHES : 1);
    RandomInput input = {tensor, arena_allocate(workload->arena, bytes, 1)};
    uint64_t limit = (uint64_t)integer_limit(workload->description, &tensor);
    for (int64_t at = 0; at < (int64_t)bytes / dtype_size(dtype); at++) {
        double value = dtype_is_real(dtype) ? 1 - random_uniform(key, (uint64_t)at)
                                            : (double)(mix64(key + (uint64_t)at) % limit);
        scalar_write(input.values, at, dtype, scalar_from_double(value, dtype));
    }
    return input;
}

static ampc_status feed(Workload *workload) {
    for (int i = 0; i < workload->inputs.count; i++) {
        const RandomInput *input = &workload->inputs.items[i];
        size_t bytes = input->tensor.bytes;
        if ((input->tensor.flags & AMPC_HAS_ROWS) || workload->micro_batches == 0) {
            TRY(ampc_set_input(workload->trainer, input->tensor.name,
                               input->values + workload->micro_batches % MICRO_BATCHES * bytes,
                               bytes));
        }
    }
    workload->micro_batches++;
    return AMPC_OK;
}

static void count_reports(Workload *workload) {
    ampc_report report = AMPC_REPORT_INIT;
    while (ampc_next_report(workload->trainer, &report) == AMPC_OK) {
        workload->windows++;
        workload->skipped += report.outcome != AMPC_OUTCOME_APPLIED;
    }
}

// A bad index only skips a window, and those are counted.
static ampc_status follow(Workload *workload, ampc_status status) {
    count_reports(workload);
    if (status == AMPC_OK || status == AMPC_BAD_INDEX) {
        return AMPC_OK;
    }
    return ampc_fail(AMPC_INVALID_ARGUMENT,
                     arena_format(workload->arena, "cannot time the %s step on random inputs: %s",
                                  workload->name, ampc_last_error()));
}

ampc_status workload_time(Workload *workload, int64_t windows, double *seconds) {
    double start = clock_seconds();
    for (int64_t i = 0; i < windows * workload->info.accumulate; i++) {
        TRY(feed(workload));
        TRY(follow(workload, ampc_train(workload->trainer, (size_t)workload->info.batch)));
    }
    TRY(follow(workload, ampc_wait(workload->trainer)));
    *seconds = clock_seconds() - start;
    // Ranks must decide alike how long to go on.
    return ampc_team_move(ampc_get_team(workload->trainer), seconds, sizeof *seconds, 0,
                          AMPC_ALL_RANKS);
}

static ampc_status warm_up(Workload *workload) {
    double seconds = 0;
    for (int i = 0; i < MOST_WARM_UP_WINDOWS && workload->skipped == workload->windows; i++) {
        TRY(workload_time(workload, 1, &seconds));
    }
    int64_t windows = 1;
    while (seconds < round_seconds / 4) {
        windows *= 2;
        TRY(workload_time(workload, windows, &seconds));
    }
    workload->round_windows = (int64_t)(round_seconds * (double)windows / seconds) + 1;
    workload->windows = workload->skipped = 0;
    return AMPC_OK;
}

static ampc_status draw_inputs(Workload *workload, uint64_t seed) {
    for (size_t i = 0, drawn = 0; i < workload->info.tensor_count; i++) {
        ampc_tensor tensor = AMPC_TENSOR_INIT;
        TRY(ampc_get_tensor(workload->trainer, i, &tensor));
        if (tensor.kind == AMPC_INPUT && (tensor.flags & AMPC_NEEDED_TO_TRAIN)) {
            RandomInput input = draw_input(workload, tensor, mix64(mix64(seed) + drawn++));
            PUSH(workload->arena, workload->inputs, input);
        }
    }
    return AMPC_OK;
}

ampc_status workload_open(Workload *workload, const Session *session, ampc_program *program,
                          const char *device) {
    workload->arena = session->arena;
    char *text;
    TRY(session_start(session, program, device, &workload->trainer, &workload->info));
    TRY(ampc_program_describe(program, &text));
    TRY(take_description(text, &workload->description));
    workload->name =
        json_is_true(json_object_get(workload->description, "fused")) ? "fused" : "unfused";
    if (!workload->info.trains) {
        return ampc_fail(AMPC_INVALID_ARGUMENT, "the model has no optimizer, so it cannot train");
    }
    ampc_weights first_values = AMPC_WEIGHTS_INIT;
    first_values.fresh = (const char *[]){"*"};
    first_values.fresh_count = 1;
    TRY(ampc_load_weights(workload->trainer, &first_values));
    TRY(draw_inputs(workload, session->options->seed));
    TRY(ampc_set_total_steps(workload->trainer, TOTAL_STEPS));
    return warm_up(workload);
}

void workload_close(Workload *workload, ampc_status status) {
    json_decref(workload->description);
    ampc_abandon(workload->trainer, status == AMPC_OK ? NULL : ampc_last_error());
}

json_t *workload_target(const Workload *workload) {
    const char *kind = strcmp(workload->info.device, "cpu") == 0 ? "cpu" : "cuda";
    json_t *newest = json_object_get(json_object_get(workload->description, "targets"), kind);
    json_t *older = json_object_get(newest, "older");
    return older && strstr(workload->info.description, text_in(older, "name")) ? older : newest;
}

void workload_admit_skips(const Workload *workload) {
    if (workload->skipped) {
        say("%" PRId64 " of the %" PRId64 " %s windows were skipped, and may have taken less "
            "time than applied ones",
            workload->skipped, workload->windows, workload->name);
    }
}
