// Evaluates every row of a data set in order, as `ampc eval` and validation both do.
#pragma once

#include "cli/data/dataset.h"

typedef struct {
    const Dataset *dataset;
    unsigned wanted; // AMPC_EVAL_* bits
    // Follows each micro-batch, unless it is NULL.
    ampc_status (*visit)(void *context, int64_t rows);
    void *context;
} Sweep;

int64_t sweep_micro_batches(const Dataset *dataset);
// It fails early where an interrupt has been caught.
bool sweep_run(const Sweep *sweep, ampc_evaluation *result, Error *error);
