// Groups launches into waves, whose units may all run at once, and cuts each wave into chunks of
// about equal work. A wave too small to pay for a second thread runs on the caller's.
#include "runtime/cpu/schedule.h"

#include "base/clock.h"
#include "base/integer.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    // About 5 microseconds. Between cores that share no cache, handing over less costs more than it
    // saves.
    LEAST_WORK_PER_THREAD = 200 * 1000,
    // Threads end a wave up to a chunk apart.
    LEAST_WORK_PER_CHUNK = LEAST_WORK_PER_THREAD / 2,
    MOST_CHUNKS_PER_THREAD = 32,
};

typedef struct {
    CpuKernel *kernel;
    const int64_t *arguments;
    int64_t units;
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
    Cut *cuts; // One for each chunk, and one for the end.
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

static void run_wave(const Wave *wave) {
    if (wave->threads == 1) {
        run_chunks(wave, 0, wave->chunks, 0);
    } else {
        pool_run(wave->resources->pool, run_chunks, wave, wave->chunks, wave->threads);
    }
}

// The launches run side by side as they always do, and share the wave's time as they kept its
// threads busy.
static void time_wave(const Schedule *schedule, const Wave *wave) {
    double start = clock_seconds();
    run_wave(wave);
    double seconds = clock_seconds() - start;
    Launch *end = wave->cuts[wave->chunks].launch;
    int64_t busy = 1;
    for (const Launch *launch = wave->cuts->launch; launch < end; launch++) {
        busy += launch->busy;
    }
    for (Launch *launch = wave->cuts->launch; launch < end; launch++) {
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

static bool divide_wave(Wave *wave, Launch *first, Launch *last) {
    double work = 0;
    for (const Launch *launch = first; launch <= last; launch++) {
        work += launch->work;
    }
    int most = pool_threads(wave->resources->pool);
    int threads = (int)fmin(work / LEAST_WORK_PER_THREAD, most);
    int chunks = 1;
    if (threads > 1) {
        chunks = threads * (int)fmin(work / threads / LEAST_WORK_PER_CHUNK, MOST_CHUNKS_PER_THREAD);
    }
    wave->cuts = calloc((size_t)chunks + 1, sizeof *wave->cuts);
    if (!wave->cuts) {
        return false;
    }
    wave->cuts[0] = (Cut){first, 0};
    Launch *launch = first;
    double before = 0;
    for (int i = 1; i < chunks; i++) {
        double wanted = work * i / chunks;
        for (; launch < last && before + launch->work <= wanted; launch++) {
            before += launch->work;
        }
        add_cut(wave,
                (Cut){launch, llround((wanted - before) / launch->work * (double)launch->units)});
    }
    add_cut(wave, (Cut){last, last->units});
    wave->threads = (int)max_of(1, min_of(threads, wave->chunks));
    return true;
}

static bool make_waves(Schedule *schedule, ListKind list) {
    schedule->waves[list] = calloc((size_t)schedule->lists[list].count + 1, sizeof(Wave));
    bool made = schedule->waves[list];
    RunWalk walk = run_walk(schedule->target, schedule->resources->ranks, (ListRun){.list = list});
    for (LaunchGroup group; made && run_next(&walk, &group);) {
        if (!group.are_collectives) {
            Launch *first = &schedule->launches[group.first];
            Wave *wave = wave_of(schedule, &group);
            wave->resources = schedule->resources;
            made = divide_wave(wave, first, first + group.count - 1);
        }
    }
    return made;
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
            .work = (double)max_of(stored->work, stored->units),
        };
    }
    return true;
}

Schedule *schedule_create(const TargetView *target, const CpuResources *resources) {
    Schedule *schedule = calloc(1, sizeof *schedule);
    bool made = schedule && resolve_launches(schedule, target, resources);
    for (int list = 0; made && list < LIST_COUNT; list++) {
        made = make_waves(schedule, (ListKind)list);
    }
    if (!made) {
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
