// The most that a device gives: the rates of a large product and of a sweep through memory.
#pragma once

#include "cli/runner.h"

typedef struct {
    double flops, bytes; // In a second.
} Ceilings;

// Compiles two small models and times them on the runner's device, in its precision.
bool measure_ceilings(const Program *program, const Runner *runner, Ceilings *ceilings,
                      Error *error);
