#include "fit/train/watch.h"

#include "base/clock.h"
#include "base/words.h"
#include "fit/train/diagnose.h"

#include <inttypes.h>

Watch watch_start(const Course *course, Record *record) {
    return (Watch){course, record, clock_seconds(), .bad_row = -1};
}

ampc_progress progress_after(const Course *course, int64_t windows) {
    ampc_progress progress = {sizeof progress, windows, course->windows,
                              place_last_epoch(course->origin), .epochs = course->epochs};
    if (windows > course->origin.window) {
        Window window = course_window(course, windows - 1);
        progress.epoch = window.start.epoch + 1;
        progress.rows = window.rows;
        progress.ends_epoch = window.ends_epoch;
    }
    return progress;
}

static int64_t find_bad_row(const Course *course, const ampc_report *report) {
    const Feed *feed = course->feed;
    if (report->bad_micro_batch < 0 || report->bad_row < 0 || !feed->rows) {
        return -1;
    }
    Window window = course_window(course, report->window - 1);
    int64_t earlier = report->bad_micro_batch - window.start.micro_batch;
    return feed_row_at(feed, &window.pass, window.start.row + earlier * feed->job->info.batch,
                       report->bad_row);
}

static void diagnose_last(Watch *watch) {
    const Course *course = watch->course;
    watch->diagnosed = watch->last;
    if (course->options->prober && !course->trail && job_writes(course->feed->job)) {
        diagnose(course, &watch->last, clock_seconds() - watch->started);
    }
}

// An overflow is routine under a loss scale. But a NaN in a row of weight 0 gives one too, since
// it spares the loss and spoils the gradient of the first matmul.
static bool is_suspect(const Course *course, const ampc_report *report) {
    if (report->outcome != AMPC_OUTCOME_OVERFLOW || course->trail ||
        !job_writes(course->feed->job)) {
        return report->outcome == AMPC_OUTCOME_NONFINITE_LOSS;
    }
    Window window = course_window(course, report->window - 1);
    return feed_holds_nonfinite(course->feed, &window.pass, window.start.row, window.end);
}

static void take_report(Watch *watch, const ampc_report *report) {
    const ampc_fit_options *options = watch->course->options;
    ampc_progress progress = progress_after(watch->course, report->window);
    record_window(watch->record, report, progress.epoch);
    if (options->on_window && options->on_window(options->context, &progress, report)) {
        watch->wants_stop = true;
    }
    watch->last = *report;
    if (report->outcome == AMPC_OUTCOME_APPLIED) {
        watch->last_applied = report->window;
    } else if (!watch->diagnosed.window && is_suspect(watch->course, report)) {
        diagnose_last(watch);
    } else if (report->outcome == AMPC_OUTCOME_BAD_INDEX && !watch->outcomes[report->outcome]) {
        watch->bad_row = find_bad_row(watch->course, report);
    }
    watch->outcomes[report->outcome]++;
}

// A GPU runs on for a few windows after a bad index. They are part of the run only if it is saved.
static void take_reports(Watch *watch) {
    const Course *course = watch->course;
    ampc_report report = AMPC_REPORT_INIT;
    while ((course->options->save || !watch->outcomes[AMPC_OUTCOME_BAD_INDEX]) &&
           ampc_next_report(course->feed->job->trainer, &report) == AMPC_OK) {
        if (report.window > course->origin.window) {
            take_report(watch, &report);
        }
    }
}

bool watch_follow(Watch *watch, bool succeeded, Failure *failure) {
    // Each wait returns one window's error.
    while (!succeeded && ampc_wait(watch->course->feed->job->trainer) == AMPC_BAD_INDEX) {
    }
    take_reports(watch);
    if (!succeeded && failure->status == AMPC_BAD_INDEX) {
        feed_name_row(watch->bad_row, &failure->error);
    }
    // With the same weights and outcome as the last diagnosis, another would say the same.
    bool is_known = watch->diagnosed.window && watch->diagnosed.step == watch->last.step &&
                    watch->diagnosed.outcome == watch->last.outcome;
    if (!succeeded && failure->status == AMPC_DIVERGED && watch->last.window && !is_known) {
        diagnose_last(watch);
    }
    return succeeded;
}

bool watch_explain_no_update(const Watch *watch, Failure *failure) {
    const int64_t *outcomes = watch->outcomes;
    Error *error = &failure->error;
    (void)FAIL_AS(failure, AMPC_DIVERGED, "the run applied no update, so it has learnt nothing");
    if (outcomes[AMPC_OUTCOME_OVERFLOW]) {
        error_append(error,
                     "\n  %s ended in overflow, the last at a loss scale of %g. A dynamic scale "
                     "takes some windows to find its level: train for longer, or give a lower "
                     "loss_scale",
                     counted(outcomes[AMPC_OUTCOME_OVERFLOW], "window").text,
                     watch->last.loss_scale);
    }
    if (outcomes[AMPC_OUTCOME_NONFINITE_LOSS]) {
        error_append(error,
                     "\n  %s ended in nonfinite_loss. Look for NaN or inf in the data and the "
                     "weights",
                     counted(outcomes[AMPC_OUTCOME_NONFINITE_LOSS], "window").text);
    }
    if (outcomes[AMPC_OUTCOME_EMPTY]) {
        error_append(error,
                     "\n  %s ended empty: nothing counted in the loss, as when every label is "
                     "ignored or every weight is 0",
                     counted(outcomes[AMPC_OUTCOME_EMPTY], "window").text);
    }
    return false;
}
