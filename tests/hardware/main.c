// gpu_checker runs checks of the GPU for scripts/gpu-check, and so needs no test framework. An
// argument is the name of a check, or a glob of the op table's groups after `ops:`, or after
// `own-gemms:` to do without cuBLASLt; or a check and its path, as in `window:step.bin`. It goes on
// after a failure.
#include "base/integer.h"
#include "runtime/ampc.h"
#include "tests/hardware/checks.h"
#include "tests/ops/agreement.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

static bool report(bool passed, const char *name, const Error *error) {
    printf("%-6s%s%s%s\n", passed ? "ok" : "FAIL", name, passed ? "" : ": ",
           passed ? "" : error->message);
    fflush(stdout);
    return passed;
}

static bool check_groups(const char *glob, uint64_t avoid) {
    Error error;
    int matched = 0;
    bool passed = true;
    for (const Group *group = groups; group < groups + group_count; group++) {
        if (fnmatch(glob, group->name, 0) != 0) {
            continue;
        }
        matched++;
        bool agrees = gpu_agrees(group, avoid, &error);
        if (!agrees && strstr(error.message, "capability 7.5, and the step needs 8.0")) {
            printf("SKIP  %s: it needs bf16\n", group->name);
        } else {
            passed &= report(agrees, group->name, &error);
        }
    }
    return matched ? passed : report(FAIL(&error, "no group has such a name"), glob, &error);
}

static bool list_groups(Error *error) {
    (void)error;
    for (const Group *group = groups; group < groups + group_count; group++) {
        printf("ops:%s\n", group->name);
    }
    return true;
}

static bool check(const char *name) {
    static const struct {
        const char *name;
        bool (*run)(Error *error);
    } checks[] = {
        {"load", describe_gpu},       {"count", count_gpus},
        {"groups", list_groups},      {"nccl", check_nccl},
        {"bad-ptx", check_bad_ptx},   {"replay", check_replay},
        {"overflow", check_overflow}, {"device-memory", check_device_memory},
        {"tf32", check_tf32},
    };
    static const struct {
        const char *glob;
        bool (*run)(const char *path, Error *error);
    } checks_of_steps[] = {
        {"window:*", check_window},
        {"rounding:*", check_rounding},
        {"branches:*", check_branches},
        {"timed-branches:*", time_branches},
    };
    Error error;
    for (int i = 0; i < COUNT_OF(checks); i++) {
        if (strcmp(name, checks[i].name) == 0) {
            return report(checks[i].run(&error), name, &error);
        }
    }
    if (fnmatch("ops:*", name, 0) == 0) {
        return check_groups(strchr(name, ':') + 1, 0);
    }
    if (fnmatch("own-gemms:*", name, 0) == 0) {
        return check_groups(strchr(name, ':') + 1, AMPC_AVOID_CUBLAS);
    }
    for (int i = 0; i < COUNT_OF(checks_of_steps); i++) {
        if (fnmatch(checks_of_steps[i].glob, name, 0) == 0) {
            return report(checks_of_steps[i].run(strchr(name, ':') + 1, &error), name, &error);
        }
    }
    return report(FAIL(&error, "there is no such check"), name, &error);
}

int main(int count, char **arguments) {
    if (count < 2) {
        fprintf(stderr, "usage: gpu_checker CHECK...; scripts/gpu-check runs them all\n");
        return 2;
    }
    bool passed = true;
    for (int i = 1; i < count; i++) {
        passed &= check(arguments[i]);
    }
    return !passed;
}
