// How many threads this process can keep busy.
#pragma once

#include "runtime/ranks.h"

// Follows the process's affinity and the quotas of its control groups.
int usable_cores(void);
// Its share of those, beside the other ranks on this machine.
int cores_of_rank(const Ranks *ranks);
// `membership` is a file that lists the groups, and `root` is where their hierarchies are mounted.
int cores_within_quota(int cores, const char *membership, const char *root);
