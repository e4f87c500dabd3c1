// A race between the branches of a graph shows only where launches are long enough to overlap. And
// only a GPU can say what the branches gain.
#include "tests/hardware/checks.h"
#include "tests/hardware/random_run.h"

#include <stdio.h>
#include <time.h>
#include <zlib.h>

typedef struct {
    uint32_t checksum;   // Of the optimizer's state.
    double milliseconds; // For a window.
} Outcome;

static double milliseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static bool checksum_states(const RandomRun *run, uint32_t *checksum, Error *error) {
    bool is_read = true;
    int count = 0;
    ampc_tensor tensor;
    for (size_t index = 0; is_read && random_run_next_state(run, &index, &tensor); count++) {
        Arena arena = {0};
        void *values = NEW(&arena, float, tensor.bytes / sizeof(float));
        is_read =
            succeeded(ampc_read_tensor(run->trainer, tensor.name, values, tensor.bytes), error);
        *checksum = (uint32_t)crc32_z(*checksum, values, tensor.bytes);
        arena_release(&arena);
    }
    return is_read && (count > 0 || FAIL(error, "the optimizer has no state to compare"));
}

static bool train(const char *path, uint64_t avoid, int windows, Outcome *outcome, Error *error) {
    RandomRun run;
    bool trained =
        random_run_open(&run, path, "cuda", avoid, error) && random_run_train(&run, 1, true, error);
    double start = milliseconds_now();
    trained = trained && random_run_train(&run, windows, false, error);
    *outcome = (Outcome){.milliseconds = (milliseconds_now() - start) / windows};
    trained = trained && checksum_states(&run, &outcome->checksum, error);
    random_run_close(&run);
    return trained;
}

static bool compare(const char *path, int windows, Outcome *line, Outcome *branched, Error *error) {
    return train(path, AMPC_AVOID_BRANCHES, windows, line, error) &&
           train(path, 0, windows, branched, error) &&
           (branched->checksum == line->checksum ||
            FAIL(error, "the optimizer's state differs between one line and branches"));
}

bool check_branches(const char *path, Error *error) {
    Outcome line;
    Outcome branched;
    return compare(path, 1, &line, &branched, error);
}

bool time_branches(const char *path, Error *error) {
    enum {
        TIMED_WINDOWS = 10
    };
    Outcome line;
    Outcome branched;
    if (!compare(path, TIMED_WINDOWS, &line, &branched, error)) {
        return false;
    }
    printf("      a window takes %.4g ms in branches, and %.4g ms in one line\n",
           branched.milliseconds, line.milliseconds);
    return true;
}
