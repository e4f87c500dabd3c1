// How many threads this process can keep busy.
#pragma once

// Follows the process's affinity and the quotas of its control groups.
int usable_cores(void);
// `membership` is a file that lists the groups, and `root` is where their hierarchies are mounted.
int cores_within_quota(int cores, const char *membership, const char *root);
