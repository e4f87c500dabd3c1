#include "cli/bench/launch_times.h"

#include "base/clock.h"
#include "base/table.h"
#include "cli/description.h"

#include <stdlib.h>
#include <string.h>

enum {
    ENOUGH_SECONDS = 3 // Of rounds, if there have been two.
};

// Keeps in `best` each launch as it was in the round in which it was fastest.
static ampc_status run_round(Workload *workload, ampc_launch *best) {
    ampc_profile profile = AMPC_PROFILE_INIT;
    double seconds;
    TRY(ampc_start_profile(workload->trainer, &profile));
    TRY(workload_time(workload, workload->round_windows, &seconds));
    for (size_t i = 0; i < profile.launch_count; i++) {
        ampc_launch launch = AMPC_LAUNCH_INIT;
        TRY(ampc_get_launch(workload->trainer, i, &launch));
        best[i] = best[i].calls && best[i].seconds < launch.seconds ? best[i] : launch;
    }
    return AMPC_OK;
}

static TimedKernel *find_kernel(Arena *arena, Table *known, LaunchTimes *times,
                                const ampc_launch *launch) {
    const char *key =
        arena_format(arena, "%s\n%s\n%s", launch->name, launch->location, launch->shape);
    int32_t position = table_get(known, key, strlen(key));
    if (position == NONE) {
        position = times->kernels.count;
        table_set(arena, known, key, strlen(key), position);
        TimedKernel kernel = {launch->name, launch->location, launch->shape, .calls = 0};
        PUSH(arena, times->kernels, kernel);
    }
    return &times->kernels.items[position];
}

static int compare_kernels(const void *left, const void *right) {
    const TimedKernel *a = left;
    const TimedKernel *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

static void gather(const Workload *workload, const ampc_launch *launches, const Counters *counters,
                   size_t count, LaunchTimes *times) {
    Table known = {0};
    double windows = (double)workload->round_windows;
    for (const ampc_launch *launch = launches; launch < launches + count; launch++) {
        if (launch->calls) {
            TimedKernel *kernel = find_kernel(workload->arena, &known, times, launch);
            double calls = (double)launch->calls / windows;
            kernel->calls += calls;
            kernel->bytes += calls * (double)launch->bytes;
            kernel->flops += calls * (double)launch->flops;
            kernel->seconds += launch->seconds / windows;
            counters_add(&kernel->counters, &counters[launch - launches], 1 / windows);
            times->seconds += launch->seconds / windows;
        }
    }
    if (times->kernels.count) {
        qsort(times->kernels.items, (size_t)times->kernels.count, sizeof(TimedKernel),
              compare_kernels);
    }
}

// The simulator's own times say nothing, so estimates take their place.
static ampc_status count_round(Workload *workload, ampc_launch *launches, Counters *counters,
                               size_t count) {
    json_t *lines = json_array();
    workload->round_windows = 1;
    counters_watch(lines);
    ampc_status status = run_round(workload, launches);
    counters_watch(NULL);
    counters_deal_out(lines, launches, count, counters);
    json_decref(lines);
    bool is_f32 = strcmp(text_in(workload->description, "precision"), "f32") == 0;
    for (size_t i = 0; i < count; i++) {
        launches[i].seconds = estimate_seconds(&launches[i], &counters[i], is_f32);
    }
    return status;
}

ampc_status time_launches(Workload *workload, int rounds, LaunchTimes *times) {
    ampc_profile profile = AMPC_PROFILE_INIT;
    TRY(ampc_start_profile(workload->trainer, &profile));
    *times = (LaunchTimes){.is_simulated = profile.simulated};
    ampc_launch *best = NEW(workload->arena, ampc_launch, profile.launch_count);
    Counters *counters = NEW(workload->arena, Counters, profile.launch_count);
    if (times->is_simulated) {
        TRY(count_round(workload, best, counters, profile.launch_count));
    }
    double deadline = clock_seconds() + ENOUGH_SECONDS;
    for (int round = 0; round < rounds && !times->is_simulated; round++) {
        TRY(run_round(workload, best));
        if (round > 0 && clock_seconds() > deadline) {
            break;
        }
    }
    gather(workload, best, counters, profile.launch_count, times);
    return ampc_stop_profile(workload->trainer);
}
