// A CPU target's launch lists, made ready to run: addresses resolved, and work divided.
#pragma once

#include "runtime/cpu/pool.h"
#include "runtime/device.h"

// Where the code and the data are. All of it outlives the schedule.
typedef struct {
    const char *code;
    char *block;
    char *scratch; // For each thread of the pool.
    size_t scratch_stride;
    Pool *pool;
    Ranks *ranks;
    LaunchTime *times; // For each launch, while they are timed; else NULL.
} CpuResources;

typedef struct Schedule Schedule;

// Returns NULL where memory runs out.
Schedule *schedule_create(const TargetView *target, const CpuResources *resources);
// NULL is allowed.
void schedule_destroy(Schedule *schedule);
bool schedule_run(Schedule *schedule, ListRun run, Failure *failure);
