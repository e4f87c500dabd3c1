// Times each kernel of the step, and holds it against the device's ceilings. On the simulator it
// shows counters and estimates instead.
#include "cli/bench/profile.h"

#include "base/json.h"
#include "cli/bench/ceilings.h"
#include "cli/bench/launch_times.h"
#include "cli/message.h"

#include <inttypes.h>
#include <math.h>

enum {
    ROUNDS = 11
};

typedef struct {
    const ampc_info *info;
    LaunchTimes times;
    Ceilings ceilings; // NaN where they were not measured.
} Profile;

// The time that the ceilings allow, as a share of the time taken; NaN where they do not bound the
// kernel. One that beats memory has its data in a cache. One that beats the arithmetic skips some,
// as a masked attention does.
static double share_of_ceiling(const Profile *profile, const TimedKernel *kernel) {
    double arithmetic = kernel->flops / profile->ceilings.flops / kernel->seconds;
    double memory = kernel->bytes / profile->ceilings.bytes / kernel->seconds;
    double share = memory > 1 ? arithmetic : fmax(arithmetic, memory);
    return share > 0 && share <= 1 ? share : NAN;
}

static json_t *kernel_to_json(const Profile *profile, const TimedKernel *kernel) {
    json_t *object =
        json_pack("{so so so so so so so so}", "name", text_to_json(kernel->name), "location",
                  text_to_json(*kernel->location ? kernel->location : NULL), "shape",
                  text_to_json(kernel->shape), "calls", number_to_json(kernel->calls), "ms",
                  number_to_json(1e3 * kernel->seconds), "bytes", number_to_json(kernel->bytes),
                  "flops", number_to_json(kernel->flops), "share_of_ceiling",
                  number_to_json(share_of_ceiling(profile, kernel)));
    if (profile->times.is_simulated) {
        json_object_set_new(object, "counters", counters_to_json(&kernel->counters));
    }
    return object;
}

static json_t *profile_to_json(const Profile *profile) {
    json_t *kernels = json_array();
    for (int32_t i = 0; i < profile->times.kernels.count; i++) {
        json_array_append_new(kernels, kernel_to_json(profile, &profile->times.kernels.items[i]));
    }
    json_t *ceilings =
        json_pack("{so so}", "gflops", number_to_json(profile->ceilings.flops / 1e9),
                  "gbytes_per_second", number_to_json(profile->ceilings.bytes / 1e9));
    return json_pack("{ss sb so so so}", "device", profile->info->device, "simulated",
                     profile->times.is_simulated, "ms_per_window",
                     number_to_json(1e3 * profile->times.seconds), "ceilings", ceilings, "kernels",
                     kernels);
}

// Prints a dash for a figure that is not known.
static void print_cell(Arena *arena, int width, const char *format, double figure) {
    printf(" %*s", width, isfinite(figure) ? arena_format(arena, format, figure) : "-");
}

// Each is for one call.
static void print_counters(Arena *arena, const TimedKernel *kernel) {
    const Counters *counters = &kernel->counters;
    double calls = counters->blocks > 0 ? kernel->calls : NAN;
    double assembled = counters->registers > 0 ? 1 : NAN;
    print_cell(arena, 7, "%.0f", counters->blocks / calls);
    print_cell(arena, 8, "%.3f", counters->issues / calls / 1e6);
    print_cell(arena, 7, "%.1f", counters->sectors / counters->requests);
    print_cell(arena, 4, "%.0f%%", 100 * sector_use(counters));
    print_cell(arena, 9, "%.0f", counters->bank_conflicts / calls);
    print_cell(arena, 4, "%.0f", assembled * counters->registers);
    print_cell(arena, 5, "%.0f", assembled * counters->spilled_bytes);
    print_cell(arena, 4, "%.0f%%", assembled * 100 * counters->occupancy);
}

static void print_kernel(Arena *arena, const Profile *profile, const TimedKernel *kernel) {
    printf("%9.4f %5.1f%% %6.0f %11s %9.2f", 1e3 * kernel->seconds,
           100 * kernel->seconds / profile->times.seconds, kernel->calls,
           bytes_in_words((int64_t)kernel->bytes).text, kernel->flops / 1e6);
    if (profile->times.is_simulated) {
        print_counters(arena, kernel);
    } else {
        print_cell(arena, 7, "%.0f%%", 100 * share_of_ceiling(profile, kernel));
    }
    print_word(stdout, arena_format(arena, "  %-12s %-24s %s", kernel->name, kernel->shape,
                                    kernel->location));
    printf("\n");
}

static void print_table(Arena *arena, const Profile *profile) {
    const ampc_info *info = profile->info;
    bool is_simulated = profile->times.is_simulated;
    printf("%s; a window is %" PRId64 " x %s, and its kernels %s %.4g ms\n", info->device,
           info->accumulate, counted(info->batch, "row").text,
           is_simulated ? "would take an H100, by an estimate, at least" : "take",
           1e3 * profile->times.seconds);
    if (isfinite(profile->ceilings.flops)) {
        printf("ceilings: %.1f GFLOP/s, %.1f GB/s through memory\n", profile->ceilings.flops / 1e9,
               profile->ceilings.bytes / 1e9);
    }
    printf("\n%9s %6s %6s %11s %9s %s  %-12s %-24s %s\n", is_simulated ? "est. ms" : "ms", "share",
           "calls", "bytes", "MFLOP",
           is_simulated ? " blocks M issues sectors used conflicts regs spill occ." : "ceiling",
           "kernel", "shape", "line");
    for (int32_t i = 0; i < profile->times.kernels.count; i++) {
        print_kernel(arena, profile, &profile->times.kernels.items[i]);
    }
}

static void admit_simulation(const LaunchTimes *times) {
    Counters all = {0};
    for (int32_t i = 0; i < times->kernels.count; i++) {
        counters_add(&all, &times->kernels.items[i].counters, 1);
    }
    say("this GPU is simulated, so nothing is timed: the times are estimates from an H100's peaks");
    if (all.blocks_run < all.blocks) {
        say("the counters come from a sample of %.0f of the %.0f blocks, and no matmul ran",
            all.blocks_run, all.blocks);
    }
}

// A profile is of use without them, so a failure is only a note.
static void find_ceilings(const Session *session, const Workload *workload, Profile *profile) {
    Ceilings ceilings;
    profile->ceilings = (Ceilings){NAN, NAN};
    if (profile->times.is_simulated) {
        admit_simulation(&profile->times);
    } else if (measure_ceilings(session, workload, &ceilings) == AMPC_OK) {
        profile->ceilings = ceilings;
    } else {
        say("cannot measure the ceilings: %s", ampc_last_error());
    }
}

static ampc_status profile_workload(const Session *session, Workload *workload) {
    Profile profile = {.info = &workload->info};
    TRY(workload_open(workload, session, session->program, NULL));
    TRY(time_launches(workload, ROUNDS, &profile.times));
    workload_admit_skips(workload);
    find_ceilings(session, workload, &profile);
    if (session->options->json) {
        print_json(stdout, profile_to_json(&profile));
    } else {
        print_table(session->arena, &profile);
    }
    return AMPC_OK;
}

ampc_status print_profile(const Session *session) {
    Workload workload = {0};
    ampc_status status = profile_workload(session, &workload);
    workload_close(&workload, status);
    return status;
}
