// ampc train: queues the windows of a course, follows their reports, and pauses between windows to
// validate, to save and to stop.
#include "base/clock.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/message.h"
#include "cli/train/diagnose.h"
#include "cli/train/progress.h"
#include "cli/train/resuming.h"
#include "cli/train/saving.h"
#include "cli/train/validation.h"

#include <inttypes.h>

typedef struct {
    Program *program;
    const Options *options;
    Runner runner;
    Dataset dataset;
    Course course;
    Validation validation;
    Log log;
    Progress progress;
    bool save_is_due;
    int32_t signal;       // That a rank has caught, or 0.
    bool was_interrupted; // And has saved.
    int64_t bad_row;      // In the data, of the first index that was out of range; or -1.
    bool met_bad_index;
    ampc_report last;      // Without its metrics.
    ampc_report diagnosed; // Of the last window that was; else all 0.
} Run;

static int64_t find_bad_row(const Run *run, Window window, const ampc_report *report) {
    if (report->bad_micro_batch < 0 || report->bad_row < 0 || !run->dataset.rows) {
        return -1;
    }
    int64_t earlier = report->bad_micro_batch - window.start.micro_batch;
    return dataset_row_at(&run->dataset, &window.order,
                          window.start.row + earlier * run->runner.info.batch, report->bad_row);
}

static void diagnose_last(Run *run) {
    run->diagnosed = run->last;
    if (is_silent()) {
        return;
    }
    Window window = course_window(&run->course, run->last.window - 1);
    progress_stop(&run->progress);
    diagnose(run->program, &run->dataset,
             &(Incident){run->last, window.order, window.start.row, window.end,
                         window.start.micro_batch, run->course.windows,
                         clock_seconds() - run->progress.started});
}

// The device runs on for a few windows after a bad index, and those are no part of the run.
static bool take_reports(Run *run, Error *error) {
    ampc_report report = AMPC_REPORT_INIT;
    while (!run->met_bad_index && ampc_next_report(run->runner.handle, &report) == AMPC_OK) {
        Window window = course_window(&run->course, report.window - 1);
        int64_t epoch = window.start.epoch + 1;
        if (!log_window(&run->log, &run->runner.info, &report, epoch, error)) {
            return false;
        }
        progress_add(&run->progress, &report, epoch, window.end - window.start.row,
                     window.ends_epoch);
        run->last = report;
        if (report.outcome == AMPC_OUTCOME_NONFINITE_LOSS && !run->diagnosed.window) {
            diagnose_last(run);
        }
        if (report.outcome == AMPC_OUTCOME_BAD_INDEX) {
            run->met_bad_index = true;
            run->bad_row = find_bad_row(run, window, &report);
        }
    }
    return true;
}

// Follows each call that queues or waits. After a failure, it logs the windows up to that one.
static ExitStatus follow(void *context, ampc_status status, Error *error) {
    Run *run = context;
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
    if (status == AMPC_DIVERGED && !is_known) {
        diagnose_last(run);
    }
    return status == AMPC_DIVERGED ? STATUS_DIVERGED : STATUS_FAILED;
}

static bool save(Run *run, Place place, Error *error) {
    run->save_is_due = false;
    return !run->options->save ||
           (validation_note(&run->validation, error) && log_sync(&run->log, error) &&
            save_and_keep(&run->course, place, error));
}

// Waiting first means that a window's error ends the run before anything after it is saved.
static ExitStatus pause_at(Run *run, Place place, Error *error) {
    ExitStatus status = follow(run, ampc_wait(run->runner.handle), error);
    if (status != STATUS_OK) {
        return status;
    }
    bool is_validated = true;
    if (run->validation.is_due) {
        progress_stop(&run->progress);
        is_validated = validation_run(&run->validation, place, &run->log, error);
    }
    Error lesser;
    if (!interrupt_poll(run->runner.ranks, &run->signal, is_validated ? error : &lesser)) {
        return STATUS_FAILED;
    }
    bool stops = run->signal != 0;
    if (!is_validated && !stops) {
        // The training itself is sound, and need not be lost.
        save(run, place, &lesser);
        return STATUS_FAILED;
    }
    // Weights that give no finite loss may be the start of divergence, so the older file stays.
    bool is_sound = run->last.outcome != AMPC_OUTCOME_NONFINITE_LOSS;
    if ((stops || place.window == run->course.windows || (run->save_is_due && is_sound)) &&
        !save(run, place, error)) {
        return STATUS_FAILED;
    }
    run->was_interrupted = stops;
    return STATUS_OK;
}

static ExitStatus train_all(Run *run, Error *error) {
    int64_t every = (int64_t)run->options->save_every;
    for (int64_t number = run->course.origin.window;; number++) {
        Window window = course_window(&run->course, number);
        bool is_over = number == run->course.windows;
        if (run->options->save && !interrupt_poll(run->runner.ranks, &run->signal, error)) {
            return STATUS_FAILED;
        }
        if (is_over || run->save_is_due || run->validation.is_due || run->signal) {
            ExitStatus status = pause_at(run, window.start, error);
            if (status != STATUS_OK || is_over || run->was_interrupted) {
                return status;
            }
        }
        ExitStatus status = course_queue(&run->course, window, follow, run, error);
        if (status != STATUS_OK) {
            return status;
        }
        run->save_is_due |= every && (number + 1) % every == 0;
        validation_follow(&run->validation, window);
    }
}

static bool open_log(Run *run, Error *error) {
    const Options *options = run->options;
    const char *path = is_silent() ? NULL : options->log;
    return options->resume ? log_resume(&run->log, path, run->course.origin.window,
                                        run->validation.is_due, error)
                           : log_open(&run->log, path, error);
}

static ExitStatus prepare(Run *run, Program *program, Error *error) {
    const Options *options = run->options;
    if ((!is_silent() && !saving_check(program->arena, options, error)) ||
        !runner_open(&run->runner, program, program->recipe, NULL, error) ||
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
        error_set(error,
                  "%s trains on no input with rows, so it has no epochs; give --windows N, or "
                  "write 'batch' as an input's first size",
                  options->path);
        return STATUS_USAGE;
    }
    // The log comes last, so that a run that cannot start leaves an older one alone.
    return status_of(
        team_compare(run->runner.ranks, "the rows of --data", run->dataset.rows, error) &&
        runner_load_weights(&run->runner, options, error) &&
        resume_and_plan(&run->course, options, &run->dataset, error) &&
        validation_open(&run->validation, &run->course, error) &&
        team_agree(run->runner.ranks, true, error) && open_log(run, error));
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

static void print_summary(const Run *run) {
    if (!is_silent()) {
        progress_print_summary(&run->progress);
        validation_print_summary(&run->validation);
    }
}

ExitStatus run_train(Program *program, Error *error) {
    Run run = {.program = program, .options = program->options, .bad_row = -1};
    ExitStatus status = prepare(&run, program, error);
    if (status == STATUS_OK) {
        if (run.options->save) {
            interrupt_catch();
        }
        progress_start(&run.progress, program->arena, &run.runner.info, run.course.windows,
                       run.course.epochs, run.course.origin.window);
        status = train_all(&run, error);
        progress_stop(&run.progress);
    }
    if (run.was_interrupted) {
        say("stopped after window %" PRId64 " of %" PRId64 ", and saved; to go on, run the same "
            "command with --resume %s",
            run.progress.window, run.course.windows, run.options->save);
    } else if (status == STATUS_OK) {
        print_summary(&run);
        status = status_of(export_all(&run, error));
    }
    log_close(&run.log);
    validation_close(&run.validation);
    dataset_close(&run.dataset);
    if (status != STATUS_OK) {
        runner_abandon(&run.runner, error);
    }
    runner_close(&run.runner);
    // A launcher would take death by a signal for a crash, and kill the ranks that are left.
    if (run.was_interrupted && !program->team->communicator) {
        interrupt_end_process();
    }
    return run.was_interrupted ? (ExitStatus)(SIGNAL_STATUS + run.signal) : status;
}
