// ampc bench: times whole windows of the fused and the unfused step, feeding included. The two take
// turns in short rounds, so that a machine whose speed drifts treats them alike.
#include "base/integer.h"
#include "base/scalar.h"
#include "cli/clock.h"
#include "cli/commands.h"
#include "cli/cost.h"
#include "cli/data/dataset.h"
#include "cli/json.h"
#include "cli/message.h"
#include "ir/random.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    // Odd, so that the median is one of them.
    ROUNDS = 11,
    // Different micro-batches, which a model cannot learn by heart as quickly as one.
    MICRO_BATCHES = 8,
    // The model's `total_steps`: more than a bench takes, so that no schedule runs out.
    TOTAL_STEPS = 1000000,
    // Of windows that overflow at the start, while a dynamic loss scale finds its level.
    MOST_WARM_UP_WINDOWS = 32
};

static const double round_seconds = 0.05;

typedef struct {
    const char *name;
    Runner runner;
    Dataset dataset;
    int64_t position;      // In the data.
    int64_t round_windows; // How many windows make a round.
    int64_t windows, skipped;
    double milliseconds[ROUNDS]; // For a window; sorted once all rounds have run.
} Contender;

// Integers are drawn from 0 up to this. An index that no check traces to its input may come from
// any, and 0 and 1 suit masks and flags as well.
static int64_t integer_limit(const StepFile *step, const ampc_tensor *input) {
    int64_t own = INT64_MAX;
    int64_t untraced = INT64_MAX;
    for (size_t i = 0; i < step->sites.count; i++) {
        const StepSite *site = &step->sites.items[i];
        if (!site->input) {
            untraced = min_of(untraced, site->limit);
        } else if (strcmp(step_string(step, site->input), input->name) == 0) {
            own = min_of(own, site->limit);
        }
    }
    int64_t limit = input->type == AMPC_U8 ? min_of(own, UINT8_MAX + 1) : min_of(own, untraced);
    return input->type == AMPC_BOOL || limit == INT64_MAX ? 2 : max_of(limit, 1);
}

// Reals lie in (0, 1], where roots, logarithms and weights are all at home.
static void fill_column(const Dataset *dataset, Column *column, uint64_t key) {
    Type type = tensor_type(&column->input);
    if (column->input.flags & AMPC_HAS_ROWS) {
        type.sizes[0] *= MICRO_BATCHES;
    }
    int64_t elements = type_elements(type);
    void *data = arena_allocate(dataset->arena, (size_t)type_bytes(type), 1);
    uint64_t limit = (uint64_t)integer_limit(&dataset->runner->step, &column->input);
    for (int64_t at = 0; at < elements; at++) {
        double value = dtype_is_real(type.dtype) ? 1 - random_uniform(key, (uint64_t)at)
                                                 : (double)(mix64(key + (uint64_t)at) % limit);
        scalar_write(data, at, type.dtype, scalar_from_double(value, type.dtype));
    }
    column->path = "random data";
    column->tensor = (StoredTensor){.name = column->input.name,
                                    .type = (StoredType)type.dtype,
                                    .rank = type.rank,
                                    .elements = elements,
                                    .data = data};
    memcpy(column->tensor.sizes, type.sizes, sizeof type.sizes);
}

static void count_reports(Contender *contender) {
    ampc_report report = AMPC_REPORT_INIT;
    while (ampc_next_report(contender->runner.handle, &report) == AMPC_OK) {
        contender->windows++;
        contender->skipped += report.outcome != AMPC_OUTCOME_APPLIED;
    }
}

// A bad index only skips a window, and those are counted.
static bool goes_on(Contender *contender, ampc_status status, Error *error) {
    count_reports(contender);
    if (status != AMPC_BAD_INDEX && !succeeded(status, error)) {
        error_context(error, "cannot time the %s step on random inputs", contender->name);
        return false;
    }
    return true;
}

static bool time_windows(Contender *contender, int64_t windows, double *seconds, Error *error) {
    const Runner *runner = &contender->runner;
    int64_t batch = runner->info.batch;
    double start = clock_seconds();
    for (int64_t i = 0; i < windows * runner->info.accumulate; i++) {
        if (!dataset_feed(&contender->dataset, &(Shuffle){0}, contender->position, error) ||
            !goes_on(contender, ampc_train(runner->handle, (size_t)batch), error)) {
            return false;
        }
        contender->position = (contender->position + batch) % (batch * MICRO_BATCHES);
    }
    bool finished = goes_on(contender, ampc_wait(runner->handle), error);
    *seconds = clock_seconds() - start;
    return finished;
}

static bool warm_up(Contender *contender, Error *error) {
    double seconds = 0;
    for (int i = 0; i < MOST_WARM_UP_WINDOWS && contender->skipped == contender->windows; i++) {
        if (!time_windows(contender, 1, &seconds, error)) {
            return false;
        }
    }
    int64_t windows = 1;
    while (seconds < round_seconds / 4) {
        windows *= 2;
        if (!time_windows(contender, windows, &seconds, error)) {
            return false;
        }
    }
    contender->round_windows = (int64_t)(round_seconds * (double)windows / seconds) + 1;
    contender->windows = contender->skipped = 0;
    return true;
}

static bool enter(Contender *contender, Program *program, bool no_fuse, const char *device,
                  Error *error) {
    contender->name = no_fuse ? "unfused" : "fused";
    Runner *runner = &contender->runner;
    Recipe recipe = program->recipe;
    recipe.no_fuse = no_fuse;
    if (!runner_open(runner, program, recipe, device, error) ||
        !runner_can_train(runner, program->options, error)) {
        return false;
    }
    Dataset *dataset = &contender->dataset;
    dataset_start(dataset, program->arena, runner);
    for (int i = 0; i < dataset->columns.count; i++) {
        fill_column(dataset, &dataset->columns.items[i],
                    mix64(mix64(program->options->seed) + (uint64_t)i));
    }
    return dataset_select(dataset, AMPC_NEEDED_TO_TRAIN, error) &&
           succeeded(ampc_set_total_steps(runner->handle, TOTAL_STEPS), error) &&
           warm_up(contender, error);
}

static int compare_times(const void *a, const void *b) {
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
}

static bool race(Contender *contenders, int count, Error *error) {
    for (int round = 0; round < ROUNDS; round++) {
        for (Contender *contender = contenders; contender < contenders + count; contender++) {
            double seconds;
            if (!time_windows(contender, contender->round_windows, &seconds, error)) {
                return false;
            }
            contender->milliseconds[round] = 1000 * seconds / (double)contender->round_windows;
        }
    }
    for (Contender *contender = contenders; contender < contenders + count; contender++) {
        qsort(contender->milliseconds, ROUNDS, sizeof *contender->milliseconds, compare_times);
        if (contender->skipped) {
            say("%" PRId64 " of the %" PRId64 " %s windows were skipped, and may have taken less "
                "time than applied ones",
                contender->skipped, contender->windows, contender->name);
        }
    }
    return true;
}

static double median(const Contender *contender) {
    return contender->milliseconds[ROUNDS / 2];
}

static Cost contender_cost(const Contender *contender) {
    const Runner *runner = &contender->runner;
    return cost_of(newest_target(&runner->step, runner->info.device));
}

static json_t *race_to_json(const Contender *contenders, int count) {
    json_t *result = json_pack("{ss}", "device", contenders->runner.info.device);
    for (const Contender *contender = contenders; contender < contenders + count; contender++) {
        json_t *entry = json_pack(
            "{sf sf sf sI sI}", "ms_per_window", median(contender), "min_ms",
            contender->milliseconds[0], "max_ms", contender->milliseconds[ROUNDS - 1], "windows",
            (json_int_t)contender->windows, "skipped", (json_int_t)contender->skipped);
        json_object_update_new(entry, cost_to_json(contender_cost(contender)));
        json_object_set_new(result, contender->name, entry);
    }
    return result;
}

static void print_race(const Contender *contenders, int count) {
    const ampc_info *info = &contenders->runner.info;
    printf("%s; a window is %" PRId64 " x %s; medians of %d rounds\n\n%-8s%12s", info->device,
           info->accumulate, counted(info->batch, "row").text, ROUNDS, "", "window");
    print_cost_heading();
    for (const Contender *contender = contenders; contender < contenders + count; contender++) {
        printf("\n%-8s%9.4g ms", contender->name, median(contender));
        print_cost(contender_cost(contender));
    }
    printf("\n");
    if (count == 2) {
        printf("\nfused is %.2f times as fast\n", median(&contenders[1]) / median(&contenders[0]));
    }
}

ExitStatus run_bench(Program *program, Error *error) {
    Contender contenders[2] = {0};
    int count = has_compiler() ? 2 : 1;
    bool timed;
    if (has_compiler()) {
        timed = enter(&contenders[0], program, false, NULL, error) &&
                enter(&contenders[1], program, true, contenders[0].runner.info.device, error);
    } else {
        say("this ampc has no compiler, so it times the step as it is, with nothing to compare");
        timed = enter(&contenders[0], program, program->recipe.no_fuse, NULL, error);
    }
    timed = timed && race(contenders, count, error);
    if (timed && program->options->json) {
        print_json(stdout, race_to_json(contenders, count));
    } else if (timed) {
        print_race(contenders, count);
    }
    for (int i = 0; i < count; i++) {
        dataset_close(&contenders[i].dataset);
        runner_close(&contenders[i].runner);
    }
    return status_of(timed);
}
