// When the library asks for memory and threads, and what it does without them. The linker sends
// this program's calls through the wrappers here, but not those of shared libraries.
#include "tests/runtime/fixtures.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static _Thread_local struct {
    int64_t count;
    int64_t refused; // Which one fails, counting from 1; or 0.
} requests;

static bool is_granted(void) {
    if (++requests.count != requests.refused) {
        return true;
    }
    errno = ENOMEM;
    return false;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define WRAP(Result, name, refusal, parameters, arguments)         \
    Result __real_##name parameters;                               \
    Result __wrap_##name parameters {                              \
        return is_granted() ? __real_##name arguments : (refusal); \
    }

WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t size, int access, int flags, int file, off_t from),
     (at, size, access, flags, file, from))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument),
     (thread, attributes, start, argument))
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

TEST_ON_DEVICES(resources, stepping_allocates_nothing) {
    ampc_trainer *trainer = model_open(classifier_model, (Setup){.device = device});
    int64_t before = requests.count;
    train_classifier(trainer, 20);
    CHECK_OK(ampc_set_lr_factor(trainer, 0.5));
    CHECK_OK(ampc_flush(trainer));
    CHECK_INTEGER(next_report(trainer).step, 1);
    char logit[2];
    CHECK_OK(ampc_eval(trainer, feed_classifier(trainer, 0), AMPC_EVAL_LOSS | AMPC_EVAL_OUTPUTS));
    CHECK_OK(ampc_read_output(trainer, "logits", logit, sizeof logit));
    CHECK_OK(ampc_finish_eval(trainer, &(ampc_evaluation)AMPC_EVALUATION_INIT));
    float bias[3];
    CHECK_OK(ampc_read_tensor(trainer, "fc2.bias", bias, sizeof bias));
    CHECK_OK(ampc_write_tensor(trainer, "fc2.bias", bias, sizeof bias));
    CHECK_OK(ampc_set_total_steps(trainer, 9));
    CHECK_OK(ampc_get_info(trainer, &(ampc_info)AMPC_INFO_INIT));
    CHECK_OK(ampc_get_position(trainer, &(ampc_position)AMPC_POSITION_INIT));
    CHECK(before > 0 && requests.count == before);
    ampc_close(trainer);
}

// The sanitizer finds what a failure leaks.
TEST_ON_DEVICES(resources, opening_survives_each_refusal) {
    Setup setup = {device, .threads = 3};
    Step step = model_compile(classifier_model, setup);
    requests.count = 0;
    ampc_trainer *trainer = step_open(step, setup);
    int64_t total = requests.count;
    train_classifier(trainer, 3);
    uint32_t expected = checksum_tensors(trainer);
    ampc_close(trainer);

    int opened = 0;
    for (int64_t refused = 1; refused <= total; refused++) {
        requests.refused = requests.count + refused;
        ampc_status status = step_try_open(step, setup, &trainer);
        requests.refused = 0;
        if (status != AMPC_OK) {
            CHECK_FAILS(status, AMPC_OUT_OF_MEMORY, "memory");
            continue;
        }
        opened++;
        train_classifier(trainer, 3);
        CHECK_INTEGER(checksum_tensors(trainer), expected);
        ampc_close(trainer);
    }
    // Only the two workers can be done without.
    CHECK_INTEGER(opened, strcmp(device, "cpu") == 0 ? 2 : 0);
    free(step.bytes);
}

Test(resources, checkpoints_survive_each_refusal, .init = enter_folder, .fini = leave_folder) {
    ampc_trainer *trainer = model_open(sum_model, (Setup){.device = "cpu"});
    CHECK(!train_on(trainer, 1) && !ampc_save(trainer, "run"));
    ampc_status (*const calls[])(ampc_trainer *, const char *) = {ampc_save, ampc_resume};
    for (int i = 0; i < COUNT_OF(calls); i++) {
        bool was_refused = true;
        for (int64_t refused = 1; was_refused; refused++) {
            requests.refused = requests.count + refused;
            ampc_status status = calls[i](trainer, "run");
            was_refused = requests.count >= requests.refused;
            requests.refused = 0;
            if (was_refused) {
                CHECK_FAILS(status, AMPC_OUT_OF_MEMORY, "memory");
            }
            CHECK(ampc_resume(trainer, "run") == AMPC_OK && count_files() == 1);
            CHECK_NEAR(read_value(trainer, "w", 0), -1, 0);
        }
    }
    ampc_close(trainer);
}
