// ampc bench: times whole windows of the fused and the unfused step, feeding included. The two take
// turns in short rounds, so that a machine whose speed drifts treats them alike.
#include "cli/bench/profile.h"
#include "cli/bench/workload.h"
#include "cli/commands.h"
#include "cli/cost.h"
#include "cli/json.h"
#include "cli/message.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    // Odd, so that the median is one of them.
    ROUNDS = 11
};

typedef struct {
    Workload workload;
    double milliseconds[ROUNDS]; // For a window; sorted once all rounds have run.
} Contender;

static bool enter(Contender *contender, Program *program, bool no_fuse, const char *device,
                  Error *error) {
    Recipe recipe = program->recipe;
    recipe.no_fuse = no_fuse;
    return workload_open(&contender->workload, program, recipe, device, error);
}

static int compare_times(const void *a, const void *b) {
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
}

static bool race(Contender *contenders, int count, Error *error) {
    for (int round = 0; round < ROUNDS; round++) {
        for (Contender *contender = contenders; contender < contenders + count; contender++) {
            Workload *workload = &contender->workload;
            double seconds;
            if (!workload_time(workload, workload->round_windows, &seconds, error)) {
                return false;
            }
            contender->milliseconds[round] = 1000 * seconds / (double)workload->round_windows;
        }
    }
    for (Contender *contender = contenders; contender < contenders + count; contender++) {
        qsort(contender->milliseconds, ROUNDS, sizeof *contender->milliseconds, compare_times);
        workload_admit_skips(&contender->workload);
    }
    return true;
}

static double median(const Contender *contender) {
    return contender->milliseconds[ROUNDS / 2];
}

static Cost contender_cost(const Contender *contender) {
    const Runner *runner = &contender->workload.runner;
    return cost_of(newest_target(&runner->step, runner->info.device));
}

static json_t *race_to_json(const Contender *contenders, int count) {
    const ampc_info *info = &contenders->workload.runner.info;
    json_t *result = json_pack("{ss sI}", "device", info->device, "ranks", (json_int_t)info->ranks);
    for (const Contender *contender = contenders; contender < contenders + count; contender++) {
        json_t *entry =
            json_pack("{sf sf sf sI sI}", "ms_per_window", median(contender), "min_ms",
                      contender->milliseconds[0], "max_ms", contender->milliseconds[ROUNDS - 1],
                      "windows", (json_int_t)contender->workload.windows, "skipped",
                      (json_int_t)contender->workload.skipped);
        json_object_update_new(entry, cost_to_json(contender_cost(contender)));
        json_object_set_new(result, contender->workload.name, entry);
    }
    return result;
}

static void print_race(const Contender *contenders, int count) {
    const ampc_info *info = &contenders->workload.runner.info;
    if (info->ranks > 1) {
        printf("%" PRId64 " ranks, each like ", info->ranks);
    }
    printf("%s; a window is %" PRId64 " x %s; medians of %d rounds\n\n%-8s%12s", info->device,
           info->accumulate, counted(info->batch, "row").text, ROUNDS, "", "window");
    print_cost_heading();
    for (const Contender *contender = contenders; contender < contenders + count; contender++) {
        printf("\n%-8s%9.4g ms", contender->workload.name, median(contender));
        print_cost(contender_cost(contender));
    }
    printf("\n");
    if (count == 2) {
        printf("\nfused is %.2f times as fast\n", median(&contenders[1]) / median(&contenders[0]));
    }
}

ExitStatus run_bench(Program *program, Error *error) {
    bool is_alone = program->team->ranks.count == 1;
    if (program->options->profile && !is_alone) {
        return status_of(FAIL(error, "--profile times one process; start it without a launcher"));
    }
    if (program->options->profile) {
        return status_of(print_profile(program, error));
    }
    Contender contenders[2] = {0};
    // With two trainers, a rank that fails could leave one while the others wait in the second.
    int count = has_compiler() && is_alone ? 2 : 1;
    bool timed;
    if (count == 2) {
        timed =
            enter(&contenders[0], program, false, NULL, error) &&
            enter(&contenders[1], program, true, contenders[0].workload.runner.info.device, error);
    } else {
        if (is_alone) {
            say("this ampc has no compiler, so it times the step as it is, with nothing to "
                "compare");
        }
        timed = enter(&contenders[0], program, program->recipe.no_fuse, NULL, error);
    }
    timed = timed && race(contenders, count, error);
    if (!timed) {
        runner_abandon(&contenders->workload.runner, error);
    } else if (program->options->json && !is_silent()) {
        print_json(stdout, race_to_json(contenders, count));
    } else if (!is_silent()) {
        print_race(contenders, count);
    }
    for (int i = 0; i < count; i++) {
        workload_close(&contenders[i].workload);
    }
    return status_of(timed);
}
