// Timing launches through the API.
#include "tests/runtime/fixtures.h"

#include <string.h>

typedef struct {
    int64_t calls, flops;
} Totals;

static Totals total_launches(const ampc_trainer *trainer, size_t count) {
    Totals totals = {0};
    for (size_t i = 0; i < count; i++) {
        ampc_launch launch = AMPC_LAUNCH_INIT;
        CHECK_OK(ampc_get_launch(trainer, i, &launch));
        CHECK(*launch.name && launch.seconds >= 0 && (launch.calls || launch.seconds == 0));
        totals.calls += launch.calls;
        totals.flops += launch.calls * launch.flops;
    }
    return totals;
}

TEST_ON_DEVICES(profile, counts_calls_while_it_is_on_and_changes_no_result) {
    ampc_trainer *plain = model_open(classifier_model, (Setup){.device = device});
    ampc_trainer *timed = model_open(classifier_model, (Setup){.device = device});
    ampc_profile profile = AMPC_PROFILE_INIT;
    CHECK_OK(ampc_start_profile(timed, &profile));
    CHECK_INTEGER(profile.simulated, strcmp(device, "cuda") == 0);
    train_classifier(timed, 3);
    Totals one = total_launches(timed, profile.launch_count);
    CHECK(one.calls > 0 && one.flops > 0);

    CHECK_OK(ampc_start_profile(timed, &profile));
    train_classifier(timed, 6);
    CHECK_OK(ampc_stop_profile(timed));
    train_classifier(timed, 3);
    Totals two = total_launches(timed, profile.launch_count);
    CHECK_INTEGER(two.calls, 2 * one.calls);
    CHECK_INTEGER(two.flops, 2 * one.flops);
    CHECK_INTEGER(ampc_get_launch(timed, profile.launch_count, &(ampc_launch)AMPC_LAUNCH_INIT),
                  AMPC_INVALID_ARGUMENT);

    train_classifier(plain, 3);
    train_classifier(plain, 6);
    train_classifier(plain, 3);
    CHECK_INTEGER(checksum_tensors(timed), checksum_tensors(plain));
    ampc_close(plain);
    ampc_close(timed);
}
