// Which launches a device runs when it is asked for a list. The rules about ranks stand only here.
#pragma once

#include "runtime/ranks.h"
#include "runtime/step_file.h"

typedef struct {
    ListKind list;
    bool closes; // The window, after LIST_FIRST or LIST_NEXT; or after LIST_SUM, which is a flush.
    bool idle;   // This rank has no rows for `list`, and only takes part in its collectives.
} ListRun;

// Launches that may run at the same time: those of a wave, or collectives. The collectives of a
// group are all buckets, or none is.
typedef struct {
    ListKind list;
    uint32_t first, count; // Among the target's launches.
    bool are_collectives, are_buckets;
    bool zeroes_first; // The elements of each collective.
} LaunchGroup;

typedef struct {
    const TargetView *target;
    const StepList *lists;
    ListRun run;
    bool is_alone;
    int stage;     // Of the run's list, LIST_COMBINE, LIST_CLOSE and LIST_GATHER.
    uint32_t done; // Launches of that stage.
} RunWalk;

RunWalk run_walk(const TargetView *target, const Ranks *ranks, ListRun run);
// Gives the next group, or returns false after the last.
bool run_next(RunWalk *walk, LaunchGroup *group);
// Whether any of its groups is of collectives.
bool run_is_joint(const TargetView *target, const Ranks *ranks, ListRun run);
