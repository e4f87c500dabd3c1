// ampc train. Where a window lies in the data follows from its number alone, so reports, which
// arrive some windows late, need no record of what was sent.
#include "base/integer.h"
#include "cli/commands.h"
#include "cli/data/dataset.h"
#include "cli/diagnose.h"
#include "cli/log.h"
#include "cli/progress.h"

#include <inttypes.h>

typedef struct {
    Program *program;
    const Options *options;
    Runner runner;
    Dataset dataset;
    Log log;
    Progress progress;
    int64_t windows;       // Of the whole run.
    int64_t epoch_windows; // Of each epoch.
    int64_t epoch_rows;
    int64_t bad_row; // In the data, of the first index that was out of range; or -1.
    bool met_bad_index;
    ampc_report last;      // Without its metrics.
    ampc_report diagnosed; // Of the last window that was; else all 0.
} Run;

// The part of an epoch that one window takes. Epochs and windows count from 0 here.
typedef struct {
    int64_t epoch;
    int64_t first, end; // Positions in the epoch's order of rows.
} Window;

static int64_t window_rows(const Run *run) {
    return run->runner.info.batch * run->runner.info.accumulate;
}

static Window window_at(const Run *run, int64_t number) {
    int64_t first = number % run->epoch_windows * window_rows(run);
    return (Window){number / run->epoch_windows, first,
                    min_of(first + window_rows(run), run->epoch_rows)};
}

static Shuffle epoch_order(const Run *run, int64_t epoch) {
    return run->options->no_shuffle ? (Shuffle){0}
                                    : shuffle_of(run->dataset.rows, run->options->seed, epoch);
}

// Without rows to count, the whole run is one epoch.
static bool measure_run(Run *run, Error *error) {
    const Options *options = run->options;
    run->windows = (int64_t)options->windows;
    run->epoch_rows = run->dataset.used_rows;
    if (!run->dataset.rows && !checked_multiply(run->windows, window_rows(run), &run->epoch_rows)) {
        return FAIL(error, "the run is too long");
    }
    run->epoch_windows = ceil_divide(run->epoch_rows, window_rows(run));
    int64_t epochs = max_of((int64_t)options->epochs, 1);
    if (!run->windows && (!checked_multiply(epochs, run->epoch_windows, &run->windows) ||
                          run->windows > INT32_MAX)) {
        return FAIL(error, "the run is too long: the limit is %d windows", INT32_MAX);
    }
    return succeeded(ampc_set_total_steps(run->runner.handle, run->windows), error);
}

static int64_t find_bad_row(const Run *run, const ampc_report *report) {
    if (report->bad_micro_batch < 0 || report->bad_row < 0 || !run->dataset.rows) {
        return -1;
    }
    int64_t batch = run->runner.info.batch;
    int64_t epoch_micro_batches = ceil_divide(run->epoch_rows, batch);
    Shuffle order = epoch_order(run, report->bad_micro_batch / epoch_micro_batches);
    return dataset_row_at(&run->dataset, &order,
                          report->bad_micro_batch % epoch_micro_batches * batch, report->bad_row);
}

static void diagnose_last(Run *run) {
    Window window = window_at(run, run->last.window - 1);
    int64_t batch = run->runner.info.batch;
    int64_t micro_batch = window.epoch * ceil_divide(run->epoch_rows, batch) + window.first / batch;
    progress_stop(&run->progress);
    diagnose(run->program, &run->dataset,
             &(Incident){run->last, epoch_order(run, window.epoch), window.first, window.end,
                         micro_batch, run->windows});
    run->diagnosed = run->last;
}

// The device runs on for a few windows after a bad index, and those are no part of the run.
static bool take_reports(Run *run, Error *error) {
    ampc_report report = AMPC_REPORT_INIT;
    while (!run->met_bad_index && ampc_next_report(run->runner.handle, &report) == AMPC_OK) {
        Window window = window_at(run, report.window - 1);
        if (!log_window(&run->log, &run->runner.info, &report, window.epoch + 1, error)) {
            return false;
        }
        progress_add(&run->progress, &report, window.epoch + 1, window.end - window.first,
                     window.end == run->epoch_rows);
        run->last = report;
        if (report.outcome == AMPC_OUTCOME_NONFINITE_LOSS && !run->diagnosed.window) {
            diagnose_last(run);
        }
        if (report.outcome == AMPC_OUTCOME_BAD_INDEX) {
            run->met_bad_index = true;
            run->bad_row = find_bad_row(run, &report);
        }
    }
    return true;
}

// Follows each call that queues or waits. After a failure, it logs the windows up to that one.
static ExitStatus follow(Run *run, ampc_status status, Error *error) {
    if (succeeded(status, error)) {
        return status_of(take_reports(run, error));
    }
    ampc_wait(run->runner.handle);
    Error lesser;
    take_reports(run, &lesser);
    if (status == AMPC_BAD_INDEX) {
        dataset_name_row(run->bad_row, error);
    }
    // With the same weights and outcome as the last diagnosis, another would say the same.
    bool is_known = run->diagnosed.window && run->diagnosed.step == run->last.step &&
                    run->diagnosed.outcome == run->last.outcome;
    if (status == AMPC_DIVERGED && run->last.outcome != AMPC_OUTCOME_APPLIED && !is_known) {
        diagnose_last(run);
    }
    return status == AMPC_DIVERGED ? STATUS_DIVERGED : STATUS_FAILED;
}

static ExitStatus train_window(Run *run, Window window, Error *error) {
    Shuffle order = epoch_order(run, window.epoch);
    for (int64_t at = window.first; at < window.end; at += run->runner.info.batch) {
        if (!dataset_feed(&run->dataset, &order, at, error)) {
            return STATUS_FAILED;
        }
        size_t rows = (size_t)dataset_rows_from(&run->dataset, at);
        ExitStatus status = follow(run, ampc_train(run->runner.handle, rows), error);
        if (status != STATUS_OK) {
            return status;
        }
    }
    return window.end == run->epoch_rows ? follow(run, ampc_flush(run->runner.handle), error)
                                         : STATUS_OK;
}

static ExitStatus train_all(Run *run, Error *error) {
    for (int64_t number = 0; number < run->windows; number++) {
        ExitStatus status = train_window(run, window_at(run, number), error);
        if (status != STATUS_OK) {
            return status;
        }
    }
    return follow(run, ampc_wait(run->runner.handle), error);
}

static ExitStatus prepare(Run *run, Program *program, Error *error) {
    const Options *options = run->options;
    if (!runner_open(&run->runner, program, program->recipe, NULL, error) ||
        !runner_can_train(&run->runner, options, error) ||
        !runner_has_ema(&run->runner, options, error)) {
        return STATUS_FAILED;
    }
    dataset_start(&run->dataset, program->arena, &run->runner);
    if (!dataset_read(&run->dataset, options, error) ||
        !dataset_select(&run->dataset, AMPC_NEEDED_TO_TRAIN, error)) {
        return status_without_data(options);
    }
    if (!run->dataset.rows && !options->windows) {
        error_set(error, "%s trains on no input with rows, so it has no epochs; give --windows N",
                  options->path);
        return STATUS_USAGE;
    }
    // The log comes last, so that a run that cannot start leaves an older one alone.
    return status_of(measure_run(run, error) && runner_load_weights(&run->runner, options, error) &&
                     log_open(&run->log, options->log, error));
}

static bool export_all(const Run *run, Error *error) {
    const Options *options = run->options;
    ampc_trainer *handle = run->runner.handle;
    return (!options->export || succeeded(ampc_export(handle, options->export), error)) &&
           (!options->export_ema ||
            succeeded(ampc_export_ema(handle, options->export_ema), error)) &&
           (!options->export_adapter ||
            succeeded(ampc_export_adapter(handle, options->export_adapter), error));
}

ExitStatus run_train(Program *program, Error *error) {
    Run run = {.program = program, .options = program->options, .bad_row = -1};
    ExitStatus status = prepare(&run, program, error);
    if (status == STATUS_OK) {
        progress_start(&run.progress, program->arena, &run.runner.info, run.windows,
                       ceil_divide(run.windows, run.epoch_windows));
        status = train_all(&run, error);
        progress_stop(&run.progress);
    }
    if (status == STATUS_OK) {
        progress_print_summary(&run.progress);
        status = status_of(export_all(&run, error));
    }
    log_close(&run.log);
    dataset_close(&run.dataset);
    runner_close(&run.runner);
    return status;
}
