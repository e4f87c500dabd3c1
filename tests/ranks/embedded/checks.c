#include "tests/ranks/embedded/embedded.h"

#include "base/integer.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define MOMENT "ampc.optimizer.first.weight.exp_avg"

static bool is_near(double a, double b, double tolerance) {
    return (isnan(a) && isnan(b)) || a == b || fabs(a - b) <= tolerance * fabs(b);
}

static ampc_position position_of(ampc_trainer *trainer) {
    ampc_position position = AMPC_POSITION_INIT;
    CHECK_OK(ampc_get_position(trainer, &position));
    return position;
}

static ampc_status evaluate(ampc_trainer *trainer, Rows rows, ampc_evaluation *result) {
    ampc_info info = info_of(trainer);
    for (int64_t round = 0; round < rows.count; round += info.batch * info.ranks) {
        CHECK_OK(ampc_eval(trainer, feed_round(trainer, rows, round), AMPC_EVAL_LOSS));
    }
    return ampc_finish_eval(trainer, result);
}

static void check_equal_evaluations(ampc_trainer *together, ampc_trainer *reference,
                                    double tolerance) {
    ampc_info info = info_of(together);
    ampc_evaluation got = AMPC_EVALUATION_INIT;
    ampc_evaluation wanted = AMPC_EVALUATION_INIT;
    Rows rows = {.count = info.batch * info.ranks + 1, HAS_BAD_LABEL, .faulty = info.batch};
    CHECK_FAILS(evaluate(together, rows, &got), AMPC_BAD_INDEX, "rank 1: in evaluation: index 7");
    rows.fault = SOUND;
    CHECK_OK(evaluate(together, rows, &got));
    CHECK_OK(evaluate(reference, rows, &wanted));
    CHECK(got.rows == rows.count && is_near(got.loss, wanted.loss, tolerance));
    CHECK(got.metrics[0] == wanted.metrics[0]);
}

void check_equal_runs(ampc_trainer *together, ampc_trainer *reference, double tolerance) {
    ampc_info info = info_of(together);
    int64_t full = info.batch * info.accumulate * info.ranks;
    // Every fault is on rank 1 alone. In the short windows some ranks have no rows.
    const struct {
        Rows rows;
        ampc_outcome outcome;
    } windows[] = {
        {{.count = full}, AMPC_OUTCOME_APPLIED},
        {{100, full, OVERFLOWS, info.batch}, AMPC_OUTCOME_OVERFLOW},
        {{200, .count = info.batch}, AMPC_OUTCOME_APPLIED},
        {{300, full, SPOILS_STATE, info.batch}, AMPC_OUTCOME_NONFINITE_LOSS},
        {{400, full, HAS_BAD_LABEL, info.batch + 1}, AMPC_OUTCOME_BAD_INDEX},
        {{500, .count = full - info.batch - 1}, AMPC_OUTCOME_APPLIED},
        {{600, .count = full - 1}, AMPC_OUTCOME_APPLIED},
    };
    bool has_same_batch = info.batch == info_of(reference).batch;
    for (int i = 0; i < COUNT_OF(windows); i++) {
        ampc_report got = train_window(together, windows[i].rows);
        ampc_report wanted = train_window(reference, windows[i].rows);
        CHECK(got.outcome == windows[i].outcome && wanted.outcome == got.outcome);
        CHECK(got.step == wanted.step && got.loss_scale == wanted.loss_scale);
        CHECK(is_near(got.loss, wanted.loss, tolerance));
        CHECK(is_near(got.grad_norm, wanted.grad_norm, tolerance));
        CHECK(is_near(got.metrics[0], wanted.metrics[0], tolerance));
        CHECK(!has_same_batch ||
              (got.bad_micro_batch == wanted.bad_micro_batch && got.bad_row == wanted.bad_row &&
               position_of(together).micro_batches == position_of(reference).micro_batches));
    }
    check_same_bits_on_all_ranks(together);
    check_same_tensors(together, reference, tolerance);
    check_equal_evaluations(together, reference, tolerance);
    ampc_close(together);
    ampc_close(reference);
}

// The window's first round is saved, and its second is trained both with and without resuming.
static void check_open_window(ampc_trainer *first, ampc_trainer *second, Rows rows) {
    Rows rest = {rows.first + rows.count, .count = rows.count};
    train_rows(first, rows);
    CHECK_OK(ampc_save(first, "open.safetensors"));
    CHECK_OK(ampc_resume(second, "open.safetensors"));
    ampc_report wanted = train_window(first, rest);
    ampc_report got = train_window(second, rest);
    CHECK(got.outcome == (rows.fault ? AMPC_OUTCOME_BAD_INDEX : AMPC_OUTCOME_APPLIED));
    CHECK(got.outcome == wanted.outcome && is_near(got.loss, wanted.loss, 0));
    CHECK(got.bad_micro_batch == wanted.bad_micro_batch && got.bad_row == wanted.bad_row);
    check_same_tensors(first, second, 0);
}

static void check_writing(const World *world, ampc_trainer *trainer) {
    ampc_tensor tensor = AMPC_TENSOR_INIT;
    for (size_t i = 0; !tensor.name || strcmp(tensor.name, MOMENT) != 0; i++) {
        CHECK_OK(ampc_get_tensor(trainer, i, &tensor));
    }
    size_t count = tensor.bytes / sizeof(float);
    float *values = calloc(2 * count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)i;
    }
    CHECK_OK(ampc_write_tensor(trainer, MOMENT, values, tensor.bytes));
    values[0] = (float)world->rank;
    CHECK_FAILS(ampc_write_tensor(trainer, MOMENT, values, tensor.bytes), AMPC_INVALID_ARGUMENT,
                "the ranks differ in " MOMENT);
    CHECK_OK(ampc_read_tensor(trainer, MOMENT, values + count, tensor.bytes));
    for (size_t i = 0; i < count; i++) {
        CHECK(values[count + i] == (float)i);
    }
    free(values);
}

// The other ranks are still handing over their shares when rank 0 can write no more.
static void check_full_disk(ampc_trainer *trainer, const char *path) {
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){3000, usual.rlim_max});
    ampc_status status = ampc_save(trainer, path);
    setrlimit(RLIMIT_FSIZE, &usual);
    CHECK_FAILS(status, AMPC_BAD_FILE, "File too large");
}

void check_checkpoints(const World *world, const char *path, const char *single_path) {
    ampc_trainer *first = open_together(world, path);
    ampc_trainer *second = open_together(world, path);
    ampc_trainer *single = open_alone(single_path);
    int64_t batch = info_of(first).batch;
    int64_t round = batch * world->count;
    train_window(first, (Rows){.count = 2 * round});
    check_open_window(first, second, (Rows){100, round, HAS_BAD_LABEL, batch + 1});
    check_open_window(first, second, (Rows){200, .count = round});
    CHECK_FAILS(ampc_resume(single, "open.safetensors"), AMPC_BAD_FILE, "ranks was");

    // A failure on one rank is one on all, after which they go on.
    CHECK_FAILS(ampc_save(first, "no/folder"), AMPC_BAD_FILE, "rank 0: cannot write no/folder");
    CHECK_OK(ampc_save(first, "closed.safetensors"));
    check_full_disk(first, "closed.safetensors");
    CHECK_FAILS(ampc_resume(second, world->rank == 1 ? "absent" : "closed.safetensors"),
                AMPC_BAD_FILE, "rank 1: cannot");
    CHECK_FAILS(ampc_resume(second, world->rank == 1 ? "open.safetensors" : "closed.safetensors"),
                AMPC_INVALID_ARGUMENT, "the ranks differ in their checkpoint");
    CHECK_OK(ampc_resume(single, "closed.safetensors"));
    check_same_tensors(first, single, 0);
    CHECK(position_of(first).micro_batches == position_of(single).micro_batches);
    check_writing(world, first);
    ampc_close(first);
    ampc_close(second);
    ampc_close(single);
}

static void check_refusals(const World *world, const char *path) {
    bool is_odd = world->rank == 1;
    ampc_trainer *trainer;
    ampc_options options = options_for(world);
    CHECK_FAILS(ampc_open(is_odd ? "absent" : path, &options, &trainer), AMPC_BAD_FILE,
                "rank 1: cannot");
    options.seed = is_odd ? 5 : 0;
    CHECK_FAILS(ampc_open(path, &options, &trainer), AMPC_INVALID_ARGUMENT,
                "differ in their seed: rank 0 has 0, and rank 1 has 5");
    options = options_for(world);
    options.total_steps = is_odd ? 9 : 8;
    CHECK_FAILS(ampc_open(path, &options, &trainer), AMPC_INVALID_ARGUMENT,
                "differ in total_steps: rank 0 has 8, and rank 1 has 9");
    options = options_for(world);
    options.device = is_odd ? "cuda:1" : "cpu";
    CHECK_FAILS(ampc_open(path, &options, &trainer), AMPC_INVALID_ARGUMENT,
                "kind of device: rank 0 has cpu, and rank 1 has cuda");
}

// A GPU learns of the other ranks only when it is waited for.
static ampc_status train_until_failure(ampc_trainer *trainer) {
    ampc_status status = AMPC_OK;
    for (int64_t i = 0; status == AMPC_OK && i < info_of(trainer).accumulate; i++) {
        status = ampc_train(trainer, feed_round(trainer, (Rows){.count = 100}, 0));
    }
    return status == AMPC_OK ? ampc_wait(trainer) : status;
}

void check_faults(const World *world, const char *path) {
    check_refusals(world, path);
    bool is_odd = world->rank == 1;

    ampc_trainer *trainer = open_together(world, path);
    CHECK_FAILS(ampc_set_lr_factor(trainer, is_odd ? 0.5 : 1), AMPC_INVALID_ARGUMENT, "has 0.5");
    CHECK_OK(train_until_failure(trainer));
    if (is_odd) {
        CHECK_FAILS(ampc_train(trainer, 1), AMPC_INVALID_ARGUMENT, "is not set");
        ampc_abandon(trainer, "the camera is gone");
    } else {
        CHECK_FAILS(train_until_failure(trainer), AMPC_RANK_FAILED, "rank 1: the camera is gone");
        CHECK_FAILS(ampc_flush(trainer), AMPC_RANK_FAILED, "the camera is gone");
        ampc_close(trainer);
    }

    trainer = open_together(world, path);
    CHECK_FAILS(is_odd ? ampc_export(trainer, "out") : ampc_save(trainer, "out"), AMPC_RANK_FAILED,
                "rank 1 is in ampc_export");
    ampc_close(trainer);
}
