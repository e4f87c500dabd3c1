// A container often sees every core of its host while it may use the time of only a few. More
// threads than that would spend the quota early, and then all stall.
#include "runtime/cpu/cores.h"

#include "base/integer.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Reads the number that is a file's word 0 or 1. Gives 0 for a missing file and for "max".
static int64_t read_number(const char *folder, const char *name, int word) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *stream = fopen(path, "re");
    if (!stream) {
        return 0;
    }
    char words[2][32];
    bool found = fscanf(stream, "%31s %31s", words[0], words[1]) > word;
    fclose(stream);
    return found ? strtoll(words[word], NULL, 10) : 0;
}

static int limit_by_group(int cores, const char *root, const char *group, bool is_unified) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%s", root, is_unified ? "" : "/cpu", group);
    int64_t quota = read_number(folder, is_unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    int64_t period = is_unified ? read_number(folder, "cpu.max", 1)
                                : read_number(folder, "cpu.cfs_period_us", 0);
    return quota > 0 && period > 0 ? (int)min_of(cores, ceil_divide(quota, period)) : cores;
}

// A line is "NUMBER:CONTROLLERS:GROUP", with no controllers in the unified hierarchy.
static int limit_by_line(int cores, const char *root, char *line) {
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    char *group = strsep(&line, "\n");
    if (!group || (*controllers && !strstr(controllers, "cpu"))) {
        return cores;
    }
    // The group's ancestors limit it too, and inside a container only the root may be visible.
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';
        cores = limit_by_group(cores, root, group, *controllers == '\0');
    }
    return cores;
}

int cores_within_quota(int cores, const char *membership, const char *root) {
    FILE *groups = fopen(membership, "re");
    if (groups) {
        char line[PATH_MAX / 2];
        while (fgets(line, sizeof line, groups)) {
            cores = limit_by_line(cores, root, line);
        }
        fclose(groups);
    }
    return cores;
}

static int within_own_quota(int cores) {
    return cores_within_quota(cores, "/proc/self/cgroup", "/sys/fs/cgroup");
}

int usable_cores(void) {
    cpu_set_t allowed;
    int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : sysconf(_SC_NPROCESSORS_ONLN);
    return within_own_quota((int)max_of(cores, 1));
}

// Ranks on one machine are taken to be in one container.
int cores_of_rank(const Ranks *ranks) {
    int share = ranks->cores ? ranks->cores : usable_cores() / ranks->local_count;
    return (int)max_of(min_of(share, within_own_quota(INT_MAX) / ranks->local_count), 1);
}
