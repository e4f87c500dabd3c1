// Finds the op that first gave a value that is not finite. A healthy step pays nothing for this:
// after a bad window the model is compiled once more, as a probe that replays it.
#pragma once

#include "ir/graph.h"

struct Program;

typedef enum {
    FAULT_IN_FORWARD,  // The loss or new state was not finite.
    FAULT_IN_BACKWARD, // A gradient was not.
    FAULT_IN_UPDATE,   // A new parameter was not.
} FaultPlace;

// The window to replay.
typedef struct {
    FaultPlace fault;
    double loss_scale;
    int64_t step, first_micro_batch;
} Replay;

typedef struct {
    Replay replay; // The caller gives this, and make_probe the rest.
    const struct Program *program;
    Graph graph;       // The region that is probed.
    int32_t *readings; // By node: which of the probe's metrics tells of it, or NONE.
    int32_t reading_count;
} Probe;

// Adds `reading_count` last metrics to a program at STAGE_SCALER. For a fault in the update it
// trains as before, and must be run from the start, since the update destroyed what it read.
// Otherwise it trains nothing, and its windows are the single micro-batches of the replayed one.
void make_probe(struct Program *program, Probe *probe);

typedef struct {
    const char *message; // A warning with its place and advice; NULL where all was finite.
    int64_t row;         // Of the micro-batch, where an input holds the value; else -1.
} Finding;

Finding probe_explain(const Probe *probe, const double *readings);
