// Groups launches into waves, whose units may all run at once, and cuts each wave into chunks of
// about equal work. A chain's chunk is a share of each launch. A wave too small to pay for a second
// thread runs on the caller's.
#include "runtime/cpu/schedule.h"

#include "base/clock.h"
#include "base/integer.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    // About 5 microseconds. Between cores that share no cache, handing over less costs more than it
    // saves...
    LEAST_WORK_TO_SPREAD = 200 * 1000,
    // ...unless another wave has spread the step's data over them already.
    LEAST_WORK_PER_THREAD = LEAST_WORK_TO_SPREAD / 2,
    // Threads end a wave up to a chunk apart, but a product packs a factor anew for each claim.
    LEAST_WORK_PER_CHUNK = 400 * 1000,
    MOST_CHUNKS_PER_THREAD = 32,
};

typedef struct {
    CpuKernel *kernel;
    const int64_t *arguments;
    int64_t units, parts;
    double work;
    _Atomic int64_t busy; // The nanoseconds that all threads have spent on it, in a timed wave.
} Launch;

// Where a chunk begins.
typedef struct {
    Launch *launch;
    int64_t unit;
} Cut;

typedef struct {
    const CpuResources *resources;
    Launch *first, *end;
    double work;
    Cut *cuts; // One for each chunk, and one for the end. A chain has none.
    uint32_t chunks;
    int threads;
} Wave;

struct Schedule {
    const TargetView *target;
    const CpuResources *resources;
    const StepList *lists;
    int64_t *arguments;
    Launch *launches;            // For each launch that is a kernel.
    StepCollective *collectives; // For each that is a collective.
    Wave *waves[LIST_COUNT];     // For each launch of the list that begins a wave.
};

static void run_units(const CpuResources *resources, Cut from, int64_t end, int thread) {
    void *scratch = resources->scratch + (size_t)thread * resources->scratch_stride;
    int64_t start = resources->times ? clock_nanoseconds() : 0;
    from.launch->kernel(from.launch->arguments, from.unit, end, scratch);
    if (resources->times) {
        from.launch->busy += clock_nanoseconds() - start;
    }
}

static void run_chunks(const void *job, uint32_t begin, uint32_t end, int thread) {
    const Wave *wave = job;
    Cut at = wave->cuts[begin];
    Cut stop = wave->cuts[end];
    for (; at.launch < stop.launch; at = (Cut){at.launch + 1, 0}) {
        run_units(wave->resources, at, at.launch->units, thread);
    }
    if (at.unit < stop.unit) {
        run_units(wave->resources, at, stop.unit, thread);
    }
}

static void run_chain(const void *job, uint32_t begin, uint32_t end, int thread) {
    const Wave *wave = job;
    int64_t parts = wave->first->parts;
    int64_t from = parts * begin / wave->chunks;
    int64_t to = parts * end / wave->chunks;
    for (Launch *launch = wave->first; launch < wave->end; launch++) {
        int64_t units = launch->units / parts;
        run_units(wave->resources, (Cut){launch, units * from}, units * to, thread);
    }
}

static void run_wave(const Wave *wave) {
    PoolTask *task = wave->cuts ? run_chunks : run_chain;
    if (wave->threads == 1) {
        task(wave, 0, wave->chunks, 0);
    } else {
        pool_run(wave->resources->pool, task, wave, wave->chunks, wave->threads);
    }
}

// The launches run side by side as they always do, and share the wave's time as they kept its
// threads busy.
static void time_wave(const Schedule *schedule, const Wave *wave) {
    double start = clock_seconds();
    run_wave(wave);
    double seconds = clock_seconds() - start;
    int64_t busy = 1;
    for (const Launch *launch = wave->first; launch < wave->end; launch++) {
        busy += launch->busy;
    }
    for (Launch *launch = wave->first; launch < wave->end; launch++) {
        LaunchTime *time = &wave->resources->times[launch - schedule->launches];
        time->calls++;
        time->seconds += seconds * (double)atomic_exchange(&launch->busy, 0) / (double)busy;
    }
}

static Wave *wave_of(const Schedule *schedule, const LaunchGroup *group) {
    return &schedule->waves[group->list][group->first - schedule->lists[group->list].first];
}

static bool run_collectives(const Schedule *schedule, const LaunchGroup *group, Failure *failure) {
    char *block = schedule->resources->block;
    const StepCollective *collectives = schedule->collectives + group->first;
    for (uint32_t i = 0; group->zeroes_first && i < group->count; i++) {
        memset(block + collectives[i].offset, 0,
               (size_t)(collectives[i].count * dtype_size((DType)collectives[i].dtype)));
    }
    LaunchTime *times = schedule->resources->times;
    double start = times ? clock_seconds() : 0;
    bool done =
        ranks_exchange(schedule->resources->ranks, block, collectives, group->count, failure);
    for (uint32_t i = 0; times && i < group->count; i++) {
        times[group->first + i].calls++;
        times[group->first + i].seconds += (clock_seconds() - start) / group->count;
    }
    return done;
}

bool schedule_run(Schedule *schedule, ListRun run, Failure *failure) {
    RunWalk walk = run_walk(schedule->target, schedule->resources->ranks, run);
    for (LaunchGroup group; run_next(&walk, &group);) {
        if (group.are_collectives) {
            if (!run_collectives(schedule, &group, failure)) {
                return false;
            }
            continue;
        }
        const Wave *wave = wave_of(schedule, &group);
        if (schedule->resources->times) {
            time_wave(schedule, wave);
        } else {
            run_wave(wave);
        }
    }
    return true;
}

static void add_cut(Wave *wave, Cut cut) {
    if (cut.unit >= cut.launch->units) {
        cut = (Cut){cut.launch + 1, 0};
    }
    Cut last = wave->cuts[wave->chunks];
    if (cut.launch != last.launch || cut.unit != last.unit) {
        wave->cuts[++wave->chunks] = cut;
    }
}

static bool cut_wave(Wave *wave, int chunks) {
    wave->cuts = calloc((size_t)chunks + 1, sizeof *wave->cuts);
    if (!wave->cuts) {
        return false;
    }
    wave->cuts[0] = (Cut){wave->first, 0};
    Launch *launch = wave->first;
    Launch *last = wave->end - 1;
    double before = 0;
    for (int i = 1; i < chunks; i++) {
        double wanted = wave->work * i / chunks;
        for (; launch < last && before + launch->work <= wanted; launch++) {
            before += launch->work;
        }
        add_cut(wave,
                (Cut){launch, llround((wanted - before) / launch->work * (double)launch->units)});
    }
    add_cut(wave, (Cut){last, last->units});
    return true;
}

static bool divide_wave(Wave *wave, int most_threads) {
    int threads = (int)fmin(wave->work / LEAST_WORK_PER_THREAD, most_threads);
    int chunks = 1;
    if (threads > 1) {
        double each = fmax(wave->work / threads / LEAST_WORK_PER_CHUNK, 1);
        chunks = threads * (int)fmin(each, MOST_CHUNKS_PER_THREAD);
    }
    if (wave->first->parts) {
        wave->chunks = (uint32_t)min_of(chunks, wave->first->parts);
    } else if (!cut_wave(wave, chunks)) {
        return false;
    }
    wave->threads = (int)max_of(1, min_of(threads, wave->chunks));
    return true;
}

static bool find_waves(Schedule *schedule, ListKind list) {
    schedule->waves[list] = calloc((size_t)schedule->lists[list].count + 1, sizeof(Wave));
    RunWalk walk = run_walk(schedule->target, schedule->resources->ranks, (ListRun){.list = list});
    for (LaunchGroup group; schedule->waves[list] && run_next(&walk, &group);) {
        if (!group.are_collectives) {
            Launch *first = &schedule->launches[group.first];
            Wave *wave = wave_of(schedule, &group);
            *wave = (Wave){schedule->resources, first, .end = first + group.count};
            for (const Launch *launch = first; launch < wave->end; launch++) {
                wave->work += launch->work;
            }
        }
    }
    return schedule->waves[list];
}

// As many as the heaviest wave can keep busy. Drawing the first values does not count.
static int count_useful_threads(const Schedule *schedule) {
    double heaviest = 0;
    for (int list = 0; list < LIST_COUNT; list++) {
        for (size_t i = 0; list != LIST_INITIALISE && i < schedule->lists[list].count; i++) {
            heaviest = fmax(heaviest, schedule->waves[list][i].work);
        }
    }
    return (int)fmin(heaviest / LEAST_WORK_TO_SPREAD, pool_threads(schedule->resources->pool));
}

static bool divide_waves(Schedule *schedule) {
    int threads = count_useful_threads(schedule);
    for (int list = 0; list < LIST_COUNT; list++) {
        for (size_t i = 0; i < schedule->lists[list].count; i++) {
            Wave *wave = &schedule->waves[list][i];
            if (wave->first && !divide_wave(wave, threads)) {
                return false;
            }
        }
    }
    return true;
}

static bool resolve_launches(Schedule *schedule, const TargetView *target,
                             const CpuResources *resources) {
    schedule->target = target;
    schedule->resources = resources;
    schedule->lists = step_lists(target, resources->ranks->rank);
    schedule->arguments = step_resolve_arguments(target, resources->block);
    schedule->launches = calloc(target->launches.count + 1, sizeof *schedule->launches);
    schedule->collectives = calloc(target->launches.count + 1, sizeof *schedule->collectives);
    if (!schedule->arguments || !schedule->launches || !schedule->collectives) {
        return false;
    }
    for (size_t i = 0; i < target->launches.count; i++) {
        const StepLaunch *stored = &target->launches.items[i];
        if (stored->kind == LAUNCH_COLLECTIVE) {
            schedule->collectives[i] = target->collectives.items[stored->index];
            continue;
        }
        const char *entry = resources->code + target->kernels.items[stored->index].code_offset;
        schedule->launches[i] = (Launch){
            .kernel = (CpuKernel *)entry,
            .arguments = schedule->arguments + stored->first_argument,
            .units = stored->units,
            .parts = stored->parts,
            .work = (double)max_of(stored->work, stored->units),
        };
    }
    return true;
}

Schedule *schedule_create(const TargetView *target, const CpuResources *resources) {
    Schedule *schedule = calloc(1, sizeof *schedule);
    bool made = schedule && resolve_launches(schedule, target, resources);
    for (int list = 0; made && list < LIST_COUNT; list++) {
        made = find_waves(schedule, (ListKind)list);
    }
    if (!made || !divide_waves(schedule)) {
        schedule_destroy(schedule);
        return NULL;
    }
    return schedule;
}

void schedule_destroy(Schedule *schedule) {
    if (!schedule) {
        return;
    }
    for (int list = 0; list < LIST_COUNT; list++) {
        for (size_t i = 0; schedule->waves[list] && i < schedule->lists[list].count; i++) {
            free(schedule->waves[list][i].cuts);
        }
        free(schedule->waves[list]);
    }
    free(schedule->launches);
    free(schedule->collectives);
    free(schedule->arguments);
    free(schedule);
}
