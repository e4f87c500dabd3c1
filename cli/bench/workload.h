// A step that trains on random inputs, to be timed.
#pragma once

#include "cli/data/dataset.h"

// Starts as {0}, and must not move.
typedef struct {
    const char *name; // "fused" or "unfused"
    Runner runner;
    Dataset dataset;
    int64_t position;         // In the data.
    int64_t round_windows;    // How many windows take about 50 ms; at least 1.
    int64_t windows, skipped; // Since the warm-up.
} Workload;

// Opens the step as runner_open does, and warms it up. Call workload_close after a failure too.
bool workload_open(Workload *workload, Program *program, Recipe recipe, const char *device,
                   Error *error);
void workload_close(Workload *workload);
// Trains so many windows, feeding included, and waits for them.
bool workload_time(Workload *workload, int64_t windows, double *seconds, Error *error);
// Says so if any window was skipped.
void workload_admit_skips(const Workload *workload);
