// Finds out whether small waves are worth sharing among threads. Between cores with a common cache
// they are, and between others they are not; and a virtual machine's cores move. So now and then a
// short stint of runs is made the other way, and the faster way is kept. No result depends on it.
#pragma once

#include <stdbool.h>

// All zeros to begin with.
typedef struct {
    bool prefers_sharing;
    int stints_left;      // Of the preferred way; at 0 the other is being tried.
    double seconds, work; // Of this stint so far.
    double best;          // Seconds for a unit of work, in the last few stints.
} Trial;

// For the next run.
bool trial_shares(const Trial *trial);
// A stint ends only after a run that `is_last` of its window, so that all hold the same mix of
// work.
void trial_record(Trial *trial, double seconds, double work, bool is_last);
