// What a target's plan costs, as inspect and bench report it.
#pragma once

#include "runtime/step_file.h"

#include <jansson.h>

typedef struct {
    // Of one rank alone. On the CPU, kernels that run side by side count as one launch.
    int64_t launches;
    int64_t bytes_moved;
} ListCost;

typedef struct {
    int64_t memory_bytes;
    ListCost micro, update;
} Cost;

Cost cost_of(const TargetView *target);
// What each of many ranks sends; each of W ranks sends (W - 1) / W of it.
int64_t bytes_sent_per_window(const StepFile *step);
// "cpu" or "cuda"
const char *target_kind_name(const TargetView *target);
// Of the targets for a device such as "cpu" or "cuda:1", the one for the newest hardware.
const TargetView *newest_target(const StepFile *step, const char *device);

// An object with "memory_bytes", "launches" and "bytes_moved".
json_t *cost_to_json(Cost cost);
// Columns of a table, with no line end.
void print_cost_heading(void);
void print_cost(Cost cost);
