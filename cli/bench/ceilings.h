// The most that a device gives: its rate of arithmetic, and that of a sweep through memory.
#pragma once

#include "cli/bench/workload.h"

typedef struct {
    double flops, bytes; // In a second.
} Ceilings;

// On the workload's device. The first is a CPU's peak, or a GPU's rate in a large product in the
// workload's precision.
ampc_status measure_ceilings(const Session *session, const Workload *like, Ceilings *ceilings);
