// Finds the op that first gave a value that is not finite. A healthy step pays nothing for this:
// after a bad window the model is compiled once more, as a probe that replays micro-batches and
// trains nothing.
#pragma once

#include "ir/graph.h"

struct Program;

// The window to replay.
typedef struct {
    bool backward; // Whether its gradients were at fault, rather than its loss or state.
    double loss_scale;
    int64_t step, first_micro_batch;
} Replay;

typedef struct {
    Replay replay; // The caller gives this, and make_probe the rest.
    const struct Program *program;
    Graph graph;       // The `micro` that is probed.
    int32_t *readings; // By node: which of the probe's metrics tells of it, or NONE.
    int32_t reading_count;
} Probe;

// The program, at STAGE_SCALER, becomes one whose windows are single micro-batches, and whose last
// `reading_count` metrics are the readings.
void make_probe(struct Program *program, Probe *probe);

typedef struct {
    const char *message; // A warning with its place and advice; NULL where all was finite.
    int64_t row;         // Of the micro-batch, where an input holds the value; else -1.
} Finding;

Finding probe_explain(const Probe *probe, const double *readings);
