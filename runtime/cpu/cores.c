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

#define CGROUP_ROOT "/sys/fs/cgroup"

// Reads the number that is a file's word 0 or 1. Gives 0 for a missing file and for "max".
static int64_t read_number(const char *root, const char *group, const char *name, int word) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s/%s", root, group, name);
    FILE *stream = fopen(path, "re");
    if (!stream) {
        return 0;
    }
    char words[2][32];
    bool found = fscanf(stream, "%31s %31s", words[0], words[1]) > word;
    fclose(stream);
    return found ? strtoll(words[word], NULL, 10) : 0;
}

static int64_t limit_by_group(int64_t cores, const char *group, bool is_unified) {
    int64_t quota = is_unified ? read_number(CGROUP_ROOT, group, "cpu.max", 0)
                               : read_number(CGROUP_ROOT "/cpu", group, "cpu.cfs_quota_us", 0);
    int64_t period = is_unified ? read_number(CGROUP_ROOT, group, "cpu.max", 1)
                                : read_number(CGROUP_ROOT "/cpu", group, "cpu.cfs_period_us", 0);
    return quota > 0 && period > 0 ? min_of(cores, ceil_divide(quota, period)) : cores;
}

// A line is "NUMBER:CONTROLLERS:GROUP", with no controllers in the unified hierarchy.
static int64_t limit_by_line(int64_t cores, char *line) {
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    char *group = strsep(&line, "\n");
    if (!group || (*controllers && !strstr(controllers, "cpu"))) {
        return cores;
    }
    // The group's ancestors limit it too, and inside a container only the root may be visible.
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';
        cores = limit_by_group(cores, group, *controllers == '\0');
    }
    return cores;
}

int usable_cores(void) {
    cpu_set_t allowed;
    int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : sysconf(_SC_NPROCESSORS_ONLN);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (groups) {
        char line[PATH_MAX];
        while (fgets(line, sizeof line, groups)) {
            cores = limit_by_line(cores, line);
        }
        fclose(groups);
    }
    return (int)max_of(cores, 1);
}
