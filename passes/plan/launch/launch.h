// From scheduled groups to a plan's launch lists, and to the places of its buffers.
#pragma once

#include "passes/plan/plan.h"
#include "passes/plan/schedule/schedule.h"

// launches.c: appends the groups to the plan's list at that position, and gives each temporary a
// buffer that has no place yet. Sorts the groups. Fails where the kernels pass their limit.
bool write_launches(Plan *plan, Groups *groups, int32_t at, const int64_t *starts, Error *error);

// chains.c: regroups the list that was written last, whose temporaries are the buffers from `first`
// on, if it is small and the target prefers that.
void form_chains(Plan *plan, Arena *scratch, LaunchList *list, BufferId first);

// memory.c: each rank packs its shares of the optimizer's states into one area, which is the buffer
// of them all. Sets the element of it at which each begins, by variable, and returns its bytes.
int64_t pack_shares(const Sharding *sharding, int32_t rank, int64_t *starts);
void place_variables(Plan *plan);
// For each variable, the element of its buffer at which the list sees it begin.
const int64_t *find_starts(const Plan *plan, const Draft *draft);
// Places the buffers from `first` on, which are the temporaries of one list.
void place_temporaries(Plan *plan, Arena *scratch, BufferId first, int64_t base);

// buckets.c: to the list that was planned last, which is otherwise complete.
void add_buckets(Plan *plan, LaunchList *list);
// Each of these is a wave of its own.
void add_sum_of_totals(Plan *plan, LaunchList *list);
void add_broadcast_of_shares(Plan *plan, LaunchList *list);
