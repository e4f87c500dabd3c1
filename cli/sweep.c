#include "cli/sweep.h"

#include "base/integer.h"
#include "cli/interrupt.h"

static const Shuffle in_order = {0};

int64_t sweep_micro_batches(const Dataset *dataset) {
    return max_of(ceil_divide(dataset->used_rows, dataset->runner->info.batch), 1);
}

static bool has_bad_index(const Sweep *sweep, int64_t rows) {
    ampc_trainer *handle = sweep->dataset->runner->handle;
    ampc_evaluation result = AMPC_EVALUATION_INIT;
    return ampc_eval(handle, (size_t)rows, sweep->wanted) == AMPC_OK &&
           ampc_finish_eval(handle, &result) == AMPC_BAD_INDEX;
}

// The library names only a row of some micro-batch, so this goes through them again, and then
// through that one's rows. In the first micro-batch the library's row is the data's already.
// Every rank goes through all, and the message becomes that of the earliest.
static int64_t find_bad_row(const Sweep *sweep, Error *error) {
    const Dataset *dataset = sweep->dataset;
    int64_t batch = dataset->runner->info.batch;
    Error lesser;
    ampc_evaluation spoiled = AMPC_EVALUATION_INIT;
    ampc_finish_eval(dataset->runner->handle, &spoiled);
    int64_t first = 0;
    while (first < dataset->used_rows && dataset_feed(dataset, &in_order, first, &lesser) &&
           !has_bad_index(sweep, dataset_rows_from(dataset, first))) {
        first += batch;
    }
    if (first < dataset->used_rows && dataset->runner->info.ranks > 1) {
        error_set(error, "%s", ampc_last_error());
    }
    for (int64_t row = first; first && row < min_of(first + batch, dataset->used_rows); row++) {
        if (dataset_feed_copies(dataset, row, &lesser) && has_bad_index(sweep, batch)) {
            return row;
        }
    }
    return -1;
}

static ampc_status run_round(const Sweep *sweep, int64_t round, Error *error) {
    const Runner *runner = sweep->dataset->runner;
    int32_t signal;
    size_t rows;
    bool is_fed = dataset_feed_round(sweep->dataset, &in_order, round, &rows, error);
    if (!team_agree(runner->ranks, is_fed, error) ||
        !interrupt_poll(runner->ranks, &signal, error)) {
        return AMPC_BAD_FILE;
    }
    // Data without rows is a single micro-batch.
    rows = sweep->dataset->rows || runner->info.rank == 0 ? rows : 0;
    if (signal) {
        error_set(error, "interrupted");
        return AMPC_INVALID_ARGUMENT;
    }
    ampc_status status = ampc_eval(runner->handle, rows, sweep->wanted);
    return succeeded(status, error) && sweep->visit ? sweep->visit(sweep->context, round, error)
                                                    : status;
}

bool sweep_run(const Sweep *sweep, ampc_evaluation *result, Error *error) {
    const Runner *runner = sweep->dataset->runner;
    int64_t end = sweep_micro_batches(sweep->dataset) * runner->info.batch;
    ampc_status status = AMPC_OK;
    for (int64_t round = 0; status == AMPC_OK && round < end; round += runner_round_rows(runner)) {
        status = run_round(sweep, round, error);
    }
    if (status == AMPC_OK) {
        status = ampc_finish_eval(runner->handle, result);
        succeeded(status, error);
    }
    if (status == AMPC_BAD_INDEX) {
        dataset_name_row(find_bad_row(sweep, error), error);
    }
    return status == AMPC_OK;
}
