// The device's pending work, and the order in which it may run.
//
// Work is laid on a few chains, within which each piece follows the one before. A Clock counts how
// much of each chain lies before some point, so it names that point's whole past. Streams, events
// and the host are each just a Clock.
#pragma once

#include "tests/gpusim/core/shadow.h"

enum {
    CHAINS = 32
};

// Starts as {0}.
typedef struct {
    uint32_t counts[CHAINS];
} Clock;

// The head of a block from work_create, which graphs and the queue share.
typedef struct Work {
    void (*run)(const struct Work *work, Observer *observer);
    const char *name;      // Lives as long as the process.
    Span host_source;      // Host memory that it reads, which must not change until a wait,
    Span host_destination; // and that it writes, which the host must not touch until then.
    int references;
    int *graph_count; // Counts the graphs that hold it, unless it is NULL.
    // For work that waits for other processes, or else NULL. `blocks` says that the host is in a
    // call which cannot return before it has run.
    bool (*is_ready)(const struct Work *work, bool blocks);
} Work;

// Returns `size` zeroed bytes, with one reference.
void *work_create(size_t size, const char *name, void (*run)(const Work *, Observer *));
void work_release(Work *work);

void clock_join(Clock *clock, const Clock *other);
// Queues the work, with a reference of its own, after `clock`, and moves the clock past it.
void queue_submit(Work *work, Clock *clock);
// The host waits for a point; NULL is all work. Returns the device's fault, which is sticky now.
cudaError_t queue_wait(const Clock *clock);
// The same if the work is done. If not, it returns cudaErrorNotReady, and is done the next time,
// unless it waits for another process.
cudaError_t queue_poll(const Clock *clock);
// Runs one piece of work, if any can run.
bool queue_step(void);
// For a call that frees the work which waits for other processes. That work then lies after all
// that the host has waited for.
void queue_release_blocked(void);

// Forgets all history, and restarts the stamps.
void queue_forget_history(void);
