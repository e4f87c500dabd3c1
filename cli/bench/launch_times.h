// Where a workload's windows spend their time.
#pragma once

#include "cli/bench/counters.h"
#include "cli/bench/workload.h"

// The launches that share a kernel, a source line and a shape. Its strings are the trainer's.
typedef struct {
    const char *name, *location, *shape;
    double calls, seconds, bytes, flops; // In one window.
    Counters counters;                   // Likewise, on the simulator.
} TimedKernel;

typedef struct {
    ARRAY(TimedKernel) kernels; // The slowest first.
    double seconds;             // Of them all.
    bool is_simulated;
} LaunchTimes;

// Each launch's time is that of its fastest round; on the simulator, an estimate for an H100.
// Long windows get fewer rounds.
ampc_status time_launches(Workload *workload, int rounds, LaunchTimes *times);
