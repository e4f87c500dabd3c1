// Groups launches into waves, whose units may all run at once, and cuts each wave into chunks of
// about equal work. A wave too small to pay for a second thread runs on the caller's.
#include "runtime/cpu/schedule.h"

#include "base/clock.h"
#include "base/integer.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    // Less than this takes about as long as handing it to another core, with its data.
    LEAST_WORK_PER_THREAD = 200 * 1000,
    CHUNKS_PER_THREAD = 8,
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

typedef struct {
    Wave *waves;
    size_t count;
} Waves;

struct Schedule {
    int64_t *arguments;
    Launch *launches;
    Waves lists[LIST_COUNT];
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

void schedule_run(const Schedule *schedule, ListKind list) {
    for (size_t i = 0; i < schedule->lists[list].count; i++) {
        const Wave *wave = &schedule->lists[list].waves[i];
        if (wave->resources->times) {
            time_wave(schedule, wave);
        } else {
            run_wave(wave);
        }
    }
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
    int threads = (int)fmin(work / LEAST_WORK_PER_THREAD, pool_threads(wave->resources->pool));
    int chunks = threads > 1 ? threads * CHUNKS_PER_THREAD : 1;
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

static bool make_waves(Schedule *schedule, const TargetView *target, ListKind list,
                       const CpuResources *resources) {
    const StepList *range = &target->header->lists[list];
    Waves *waves = &schedule->lists[list];
    waves->waves = calloc((size_t)range->count + 1, sizeof *waves->waves);
    if (!waves->waves) {
        return false;
    }
    size_t end = (size_t)range->first + range->count;
    for (size_t first = range->first, last = first; last < end; last++) {
        if (last + 1 < end && target->launches.items[last + 1].with_previous) {
            continue;
        }
        Wave *wave = &waves->waves[waves->count++];
        wave->resources = resources;
        if (!divide_wave(wave, &schedule->launches[first], &schedule->launches[last])) {
            return false;
        }
        first = last + 1;
    }
    return true;
}

static bool resolve_launches(Schedule *schedule, const TargetView *target,
                             const CpuResources *resources) {
    schedule->arguments = step_resolve_arguments(target, resources->block);
    schedule->launches = calloc(target->launches.count + 1, sizeof *schedule->launches);
    if (!schedule->arguments || !schedule->launches) {
        return false;
    }
    for (size_t i = 0; i < target->launches.count; i++) {
        const StepLaunch *stored = &target->launches.items[i];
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
        made = make_waves(schedule, target, (ListKind)list, resources);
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
        for (size_t i = 0; i < schedule->lists[list].count; i++) {
            free(schedule->lists[list].waves[i].cuts);
        }
        free(schedule->lists[list].waves);
    }
    free(schedule->launches);
    free(schedule->arguments);
    free(schedule);
}
