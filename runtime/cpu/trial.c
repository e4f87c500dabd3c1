#include "runtime/cpu/trial.h"

#include <math.h>

// Long enough for a sleeping thread to wake and fill its cache.
#define STINT_SECONDS 1e-3

enum {
    // The other way can be half as slow again, so this keeps the cost of trying it near 1%.
    STINTS_BETWEEN_TRIALS = 40,
    COMPARED_STINTS = 4, // Their best, since any one may have lost its core for a while.
};

bool trial_shares(const Trial *trial) {
    bool is_trying = trial->stints_left == 0 && trial->best > 0;
    return trial->prefers_sharing != is_trying;
}

void trial_record(Trial *trial, double seconds, double work, bool is_last) {
    trial->seconds += seconds;
    trial->work += work;
    if (!is_last || trial->seconds < STINT_SECONDS || trial->work == 0) {
        return;
    }
    double pace = trial->seconds / trial->work;
    trial->seconds = trial->work = 0;
    if (trial->stints_left == 0) {
        trial->prefers_sharing ^= pace < trial->best;
        trial->stints_left = trial->best > 0 ? STINTS_BETWEEN_TRIALS : COMPARED_STINTS;
        return;
    }
    trial->best = trial->stints_left >= COMPARED_STINTS ? pace : fmin(trial->best, pace);
    trial->stints_left--;
}
