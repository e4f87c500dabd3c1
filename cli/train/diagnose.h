// Says which op made a window's loss, gradients or update non-finite, by replaying it in a probe.
#pragma once

#include "cli/data/dataset.h"

// A window that has been reported, and where its rows lie.
typedef struct {
    ampc_report report;
    Shuffle order;
    int64_t first, end; // Positions in that order.
    int64_t first_micro_batch, total_steps;
    double seconds; // That the run has taken so far.
} Incident;

// Prints what it finds, or why it could not look. The dataset's runner must still hold the weights
// that the window had, or ones near them. It needs no other rank.
void diagnose(Program *program, const Dataset *dataset, const Incident *incident);
