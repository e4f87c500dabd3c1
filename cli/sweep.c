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
static int64_t find_bad_row(const Sweep *sweep) {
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
    for (int64_t row = first; first && row < min_of(first + batch, dataset->used_rows); row++) {
        if (dataset_feed_copies(dataset, row, &lesser) && has_bad_index(sweep, batch)) {
            return row;
        }
    }
    return -1;
}

bool sweep_run(const Sweep *sweep, ampc_evaluation *result, Error *error) {
    const Dataset *dataset = sweep->dataset;
    ampc_trainer *handle = dataset->runner->handle;
    ampc_status status = AMPC_OK;
    for (int64_t number = 0; status == AMPC_OK && number < sweep_micro_batches(dataset); number++) {
        if (interrupt_was_caught()) {
            return FAIL(error, "interrupted");
        }
        int64_t position = number * dataset->runner->info.batch;
        int64_t rows = dataset_rows_from(dataset, position);
        if (!dataset_feed(dataset, &in_order, position, error)) {
            return false;
        }
        status = ampc_eval(handle, (size_t)rows, sweep->wanted);
        status = status == AMPC_OK && sweep->visit ? sweep->visit(sweep->context, rows) : status;
    }
    status = status == AMPC_OK ? ampc_finish_eval(handle, result) : status;
    if (!succeeded(status, error) && status == AMPC_BAD_INDEX) {
        dataset_name_row(find_bad_row(sweep), error);
    }
    return status == AMPC_OK;
}
