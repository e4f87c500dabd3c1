// Evaluates every row of a data set in order, as `ampc eval` and validation both do.
#pragma once

#include "cli/data/dataset.h"

typedef struct {
    const Dataset *dataset;
    unsigned wanted; // AMPC_EVAL_* bits
    // Follows each round, unless it is NULL. It fails on all ranks or on none.
    ampc_status (*visit)(void *context, int64_t round, Error *error);
    void *context;
} Sweep;

int64_t sweep_micro_batches(const Dataset *dataset);
// Collective, and fails on all ranks or on none. It fails early where an interrupt has been caught.
bool sweep_run(const Sweep *sweep, ampc_evaluation *result, Error *error);
