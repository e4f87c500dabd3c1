// The choice between sharing small waves and not, on made-up times.
#include "runtime/cpu/trial.h"
#include "tests/support/check.h"

// Runs windows that take 100 microseconds alone, and returns the share of them that were shared.
static double share_of_windows(Trial *trial, double shared_seconds, int count) {
    int shared = 0;
    for (int i = 0; i < count; i++) {
        bool shares = trial_shares(trial);
        shared += shares;
        trial_record(trial, 0.75 * (shares ? shared_seconds : 100e-6), 3000, false);
        CHECK(trial_shares(trial) == shares);
        trial_record(trial, 0.25 * (shares ? shared_seconds : 100e-6), 1000, true);
    }
    return (double)shared / count;
}

Test(trial, follows_the_faster_way_when_that_changes) {
    Trial trial = {0};
    CHECK(!trial_shares(&trial));
    CHECK(share_of_windows(&trial, 80e-6, 1000) > 0.9);
    share_of_windows(&trial, 150e-6, 400);
    CHECK(share_of_windows(&trial, 150e-6, 10000) < 0.03);
    share_of_windows(&trial, 80e-6, 500);
    CHECK(share_of_windows(&trial, 80e-6, 10000) > 0.97);
}
