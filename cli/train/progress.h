// Shows a run on standard error: as a bar on a terminal, and as occasional plain lines elsewhere.
#pragma once

#include "base/arena.h"
#include "runtime/ampc.h"

#include <stdbool.h>

// A mean that forgets old values, since one window's loss is too noisy to read.
typedef struct {
    double value;
    int64_t count;
} RecentMean;

typedef struct {
    const ampc_info *info;
    int64_t windows, epochs; // Of the whole run.
    int64_t resumed;         // The windows that came before this process.
    bool is_interactive, has_bar;
    double started, last_shown, last_line;

    int64_t window, epoch, rows;
    double loss_scale;
    RecentMean loss, *metrics;
    int64_t outcomes[AMPC_OUTCOME_BAD_INDEX + 1];
} Progress;

void progress_start(Progress *progress, Arena *arena, const ampc_info *info, int64_t windows,
                    int64_t epochs, int64_t resumed);
// Takes a finished window, which had `rows` rows.
void progress_add(Progress *progress, const ampc_report *report, int64_t epoch, int64_t rows,
                  bool ends_epoch);
// Erases the bar. {0} is allowed.
void progress_stop(Progress *progress);
// The result of the run, on standard output.
void progress_print_summary(const Progress *progress);
