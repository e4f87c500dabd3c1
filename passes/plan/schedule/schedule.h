// From stored values to kernels in waves, by the three steps below.
#pragma once

#include "passes/plan/kernel/members.h"

typedef int32_t GroupId;

// Stored nodes and stores that one kernel computes.
typedef struct {
    Domain domain;
    Ids members;    // In the order of their dependencies.
    Ids follows;    // The groups that it must follow.
    int32_t depth;  // Above that of each of those.
    int32_t wave;   // Likewise, once it is scheduled.
    int64_t period; // A row of a divisor of this length is free of divisions.
    int64_t line;   // Unless it is 0, the columns must divide it; see spread.h.
    bool has_serial, is_followed;
} Group;

typedef struct {
    GroupId group;
    bool aligned;  // Whether each point reads only the element of that point, or of its row.
    bool is_swept; // Whether the points reduce the tensor's columns, and so read it all once.
} Reader;

typedef ARRAY(Reader) Readers;

typedef struct {
    const Storage *storage;
    Group *all;
    int32_t count;
    GroupId *makers;  // By Home.
    Readers *readers; // By Home.
    bool *escapes; // By node: whether it reaches memory, as it must for another group to read it.
    NodeId *overwrites; // By node: NONE, or one that its group reads last, whose buffer it takes.
} Groups;

Groups fuse(const Storage *storage);
// Gives each group its wave. The plan has `memory_bytes` so far, of which the variables take
// `variable_bytes`. A list that runs once gives no memory for speed.
void schedule(Groups *groups, int64_t variable_bytes, int64_t memory_bytes, bool runs_once);
void overwrite_last_reads(Groups *groups);
