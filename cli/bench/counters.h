// What ampc's simulator of a GPU counts of each launch, and the time that an H100 would need.
#pragma once

#include "runtime/ampc.h"

#include <jansson.h>
#include <stdbool.h>

// The fields of the simulator's lines: those that add up over launches, and those that do not.
#define SUMMED_COUNTERS(X) \
    X(blocks)              \
    X(blocks_run)          \
    X(instructions) X(issues) X(requests) X(sectors) X(used_bytes) X(wavefronts) X(bank_conflicts)
#define KEPT_COUNTERS(X) X(threads) X(registers) X(spilled_bytes) X(occupancy)

// All 0 for a call of cuBLASLt. So are the last three where the simulator does not run ptxas.
typedef struct {
#define X(name) double name;
    SUMMED_COUNTERS(X)
    KEPT_COUNTERS(X)
#undef X
} Counters;

// Until it is called with NULL, appends an object to `lines` for each launch that the simulator
// runs.
void counters_watch(json_t *lines);
// Adds the lines of a profile, in their order, to the counters of the launches that they belong to.
void counters_deal_out(const json_t *lines, const ampc_launch *launches, size_t count,
                       Counters *counters);
void counters_add(Counters *sum, const Counters *term, double weight);
// The least time in which an H100 could make all the launch's calls.
double estimate_seconds(const ampc_launch *launch, const Counters *counters, bool is_f32);
// The share of its sectors' bytes that threads use.
double sector_use(const Counters *counters);
json_t *counters_to_json(const Counters *counters);
