// Runs queued work as late, as early or as oddly as its order allows.
#include "tests/gpusim/core/queue.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_PENDING = 4096 // A real queue is bounded too.
};

typedef struct Task {
    struct Task *next;
    Work *work;
    Clock after;
    uint32_t number; // In its chain, from 1.
    uint64_t serial;
    Stamp first, end; // The stamps that it made.
    void *snapshot;   // Of its host source.
} Task;

// Holds tasks from `oldest`, which later ones may still race with, to `newest`.
typedef struct {
    Task *oldest, *unwaited, *pending, *newest;
} Chain;

static Chain chains[CHAINS];
static Clock submitted, executed, host;
static uint64_t serial;
static int pending_count;
static Task *running;
static Clock last_collective; // The last work to be submitted that waits for other processes.

void *work_create(size_t size, const char *name, void (*run)(const Work *, Observer *)) {
    Work *work = allocate_zeroed(1, size);
    *work = (Work){.run = run, .name = name, .references = 1};
    return work;
}

void work_release(Work *work) {
    if (work && --work->references == 0) {
        free(work);
    }
}

void clock_join(Clock *clock, const Clock *other) {
    for (int i = 0; i < CHAINS; i++) {
        clock->counts[i] =
            clock->counts[i] > other->counts[i] ? clock->counts[i] : other->counts[i];
    }
}

static bool clock_covers(const Clock *clock, const Clock *other) {
    bool covers = true;
    for (int i = 0; i < CHAINS; i++) {
        covers &= clock->counts[i] >= other->counts[i];
    }
    return covers;
}

// The first task of a chain that has run but is not ordered before the running one, or NULL.
static const Task *first_rival(int chain) {
    if (executed.counts[chain] <= running->after.counts[chain]) {
        return NULL;
    }
    const Task *task = chains[chain].oldest;
    while (task->number <= running->after.counts[chain]) {
        task = task->next;
    }
    return task;
}

static const char *rival_of(Stamp stamp) {
    for (int i = 0; i < CHAINS; i++) {
        for (const Task *task = first_rival(i); task && task != chains[i].pending;
             task = task->next) {
            if (stamp >= task->first && stamp < task->end) {
                return task->work->name;
            }
        }
    }
    return NULL;
}

void queue_forget_history(void) {
    stamps_restart();
    for (int i = 0; i < CHAINS; i++) {
        for (Task *task = chains[i].oldest; task; task = task->next) {
            task->first = task->end = STAMP_EPOCH;
        }
    }
}

static Stamp fresh_epoch(void) {
    if (!stamps_remain()) {
        queue_forget_history();
    }
    return stamps_next_epoch();
}

static void execute(int chain) {
    Task *task = running = chains[chain].pending;
    Stamp start = fresh_epoch();
    Observer observer = {start, start, start, start, start, start, .rival = rival_of};
    for (int i = 0; i < CHAINS; i++) {
        const Task *rival = first_rival(i);
        if (rival && rival->first < observer.settled) {
            observer.settled = rival->first;
        }
    }
    task->first = start;
    if (!simulator.fault) {
        task->work->run(task->work, &observer);
    }
    task->end = fresh_epoch();
    chains[chain].pending = task->next;
    executed.counts[chain]++;
    pending_count--;
    running = NULL;
}

static bool can_run(const Task *task, bool blocks) {
    const Work *work = task->work;
    return clock_covers(&executed, &task->after) &&
           (!work->is_ready || simulator.fault || work->is_ready(work, blocks));
}

// A chain whose next task can run, or -1. Unless the order is random, that task lies before
// `limit`, and is the newest such: the one that the program least expects to go first.
static int choose_chain(const Clock *limit) {
    bool random = simulator.options.order == ORDER_RANDOM;
    int chosen = -1;
    uint64_t best = 0;
    for (int i = 0; i < CHAINS; i++) {
        const Task *task = chains[i].pending;
        if (task && (random || task->number <= limit->counts[i]) && can_run(task, false)) {
            uint64_t rank = random ? simulator_random() : task->serial;
            if (rank >= best) {
                best = rank;
                chosen = i;
            }
        }
    }
    return chosen;
}

static bool step_towards(const Clock *limit) {
    int chain = choose_chain(limit);
    if (chain >= 0) {
        execute(chain);
    }
    return chain >= 0;
}

bool queue_step(void) {
    return step_towards(&submitted);
}

void queue_release_blocked(void) {
    while (queue_step()) {
    }
    for (int i = 0; i < CHAINS; i++) {
        for (Task *task = chains[i].pending; task; task = task->next) {
            clock_join(&task->after, &host);
        }
    }
}

// All that the host waits for is waiting for other processes, which may need our other work.
static void stall(const Clock *limit) {
    if (queue_step()) {
        return;
    }
    for (int i = 0; i < CHAINS; i++) {
        const Task *task = chains[i].pending;
        if (task && task->number <= limit->counts[i] && can_run(task, true)) {
            return;
        }
    }
    simulator_pause();
}

// Returns whether it got there.
static bool run_until(const Clock *clock) {
    while (!clock_covers(&executed, clock)) {
        if (!step_towards(clock)) {
            return false;
        }
    }
    return true;
}

// The bytes of a host source, seen past any guard.
static const void *source_bytes(const Work *work) {
    const Region *region = memory_find(work->host_source.address);
    return region ? region->data + (work->host_source.address - region->address)
                  : host_pointer(work->host_source.address);
}

// Keeps a copy of the task's host source, to see at the wait whether the host changed it. A source
// that the device itself writes in the meantime cannot be checked that way.
static void watch_host_memory(Task *task) {
    const Work *work = task->work;
    if (!work->host_source.size && !work->host_destination.size) {
        return;
    }
    Span source = work->host_source;
    bool steady = source.size && (memory_find(source.address) || !memory_is_known(source.address));
    for (int i = 0; i < CHAINS; i++) {
        for (Task *other = chains[i].unwaited; other; other = other->next) {
            steady &= !spans_overlap(other->work->host_destination, source);
            if (spans_overlap(other->work->host_source, work->host_destination)) {
                free(other->snapshot);
                other->snapshot = NULL;
            }
        }
    }
    if (steady) {
        task->snapshot = memcpy(allocate_zeroed(1, source.size), source_bytes(work), source.size);
    }
    if (work->host_destination.size && memory_find(work->host_destination.address)) {
        memory_guard(work->host_destination);
    }
}

static void return_host_memory(Task *task) {
    const Work *work = task->work;
    if (task->snapshot && !simulator.fault &&
        memcmp(task->snapshot, source_bytes(work), work->host_source.size) != 0) {
        violation(cudaSuccess,
                  "the host changed the %" PRIu64 "-byte source of a copy before a wait for it",
                  work->host_source.size);
    }
    free(task->snapshot);
    task->snapshot = NULL;
    if (work->host_destination.size) {
        memory_unguard(work->host_destination);
    }
}

// A chain whose end lies before the clock. With every chain taken, the work follows the first.
static int choose_free_chain(Clock *clock) {
    for (int i = 0; i < CHAINS; i++) {
        if (clock->counts[i] == submitted.counts[i]) {
            return i;
        }
    }
    clock_join(clock, &chains[0].newest->after);
    clock->counts[0] = submitted.counts[0];
    return 0;
}

static bool should_run_early(void) {
    int64_t order = simulator.options.order;
    return order == ORDER_EAGER || (order == ORDER_RANDOM && simulator_random() % 3 == 0);
}

void queue_submit(Work *work, Clock *clock) {
    clock_join(clock, &host);
    int index = choose_free_chain(clock);
    Task *task = allocate_zeroed(1, sizeof *task);
    *task = (Task){
        .work = work, .after = *clock, .number = ++submitted.counts[index], .serial = ++serial};
    work->references++;
    clock->counts[index] = task->number;
    watch_host_memory(task);
    simulator.counters.overlaps += !clock_covers(clock, &last_collective);
    if (work->is_ready) {
        last_collective = *clock;
    }

    Chain *chain = &chains[index];
    *(chain->oldest ? &chain->newest->next : &chain->oldest) = task;
    chain->newest = task;
    chain->unwaited = chain->unwaited ? chain->unwaited : task;
    chain->pending = chain->pending ? chain->pending : task;
    pending_count++;
    while (pending_count > MAX_PENDING) {
        stall(&submitted);
    }
    while (pending_count && should_run_early() && queue_step()) {
    }
}

// A task can go once all work that is yet to run, or to be submitted, lies after it.
static void drop_settled_tasks(int index) {
    uint32_t settled = host.counts[index];
    for (int i = 0; i < CHAINS; i++) {
        if (chains[i].pending && chains[i].pending->after.counts[index] < settled) {
            settled = chains[i].pending->after.counts[index];
        }
    }
    Chain *chain = &chains[index];
    while (chain->oldest && chain->oldest->number <= settled) {
        Task *task = chain->oldest;
        chain->oldest = task->next;
        work_release(task->work);
        free(task);
    }
}

cudaError_t queue_wait(const Clock *clock) {
    clock = clock ? clock : &submitted;
    while (!run_until(clock)) {
        stall(clock);
    }
    clock_join(&host, clock);
    for (int i = 0; i < CHAINS; i++) {
        Chain *chain = &chains[i];
        while (chain->unwaited && chain->unwaited->number <= host.counts[i]) {
            return_host_memory(chain->unwaited);
            chain->unwaited = chain->unwaited->next;
        }
        if (chain->oldest) {
            drop_settled_tasks(i);
        }
    }
    simulator.polls = 0;
    simulator.sticky = simulator.fault;
    return note_status(simulator.sticky);
}

cudaError_t queue_poll(const Clock *clock) {
    if (clock_covers(&executed, clock)) {
        return queue_wait(clock);
    }
    run_until(clock);
    return cudaErrorNotReady;
}
