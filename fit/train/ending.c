#include "fit/train/ending.h"

#include "base/integer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// After a loss that was not finite, the fault is the data's or the weights'. It is the data's if
// they still do well on rows that they have been trained on, or have not changed at all.
static bool weights_seem_sound(const Watch *watch) {
    if (watch->last.outcome != AMPC_OUTCOME_NONFINITE_LOSS || !watch->last_applied) {
        return true;
    }
    // A loader's rows are gone. One such window may be bad luck, but two are taken for the
    // weights'.
    if (watch->course->trail) {
        return watch->last.window == watch->last_applied + 1;
    }
    const Feed *feed = watch->course->feed;
    const Job *job = feed->job;
    Window window = course_window(watch->course, watch->last_applied - 1);
    Failure lesser;
    bool is_fed = true;
    for (int64_t at = window.start.row; is_fed && at < window.end; at += job->info.batch) {
        size_t rows = (size_t)feed_rows_from(feed, &window.pass, at);
        is_fed = job_agree(job, feed_rows(feed, &window.pass, at, &lesser), &lesser) &&
                 ampc_eval(job->trainer, rows, AMPC_EVAL_LOSS) == AMPC_OK;
    }
    // Where they cannot be tried, they have the benefit of the doubt.
    ampc_evaluation result = AMPC_EVALUATION_INIT;
    return ampc_finish_eval(job->trainer, &result) != AMPC_OK || !is_fed || isfinite(result.loss);
}

// A run that failed before it changed any weight has nothing to save, and a file would only be in
// the way of the next try. libampc itself refuses weights that an update has spoiled.
static void save_last(const Saver *saver, const Watch *watch, bool is_sound,
                      ampc_fit_result *result) {
    if (!watch->course->options->save ||
        (result->ending == AMPC_ENDING_FAILED && !watch->last_applied)) {
        return;
    }
    Failure failure;
    if (is_sound ? save_and_keep(saver, &failure) : save_aside(saver, &failure)) {
        result->is_saved = is_sound;
    } else if (failure.status != AMPC_DIVERGED) {
        save_elsewhere(saver, &failure);
        watch->course->feed->job->lapse = failure;
    }
}

// One rank saves alone, and the others wait here until it ends the job. `failure` tells of the
// stall, and gains what has become of the run.
static void save_after_stall(const Saver *saver, Watch *watch, ampc_fit_result *result,
                             Failure *failure) {
    Job *job = watch->course->feed->job;
    int is_exact;
    Failure lesser;
    ampc_position position = AMPC_POSITION_INIT;
    if (!passed(ampc_salvage(job->trainer, &is_exact), &lesser) ||
        !passed(ampc_get_position(job->trainer, &position), &lesser)) {
        if (!strstr(failure->error.message, lesser.error.message)) {
            error_append(&failure->error, "\n  nothing is saved: %s", lesser.error.message);
        }
        return;
    }
    job->info.rank = 0; // It writes from now on.
    watch_follow(watch, true, &lesser);
    result->window = position.window;
    if (!watch->last_applied) {
        return;
    }
    // No rows can be tried any more, so a loss that was not finite leaves a doubt.
    if (is_exact && watch->last.outcome != AMPC_OUTCOME_NONFINITE_LOSS) {
        result->is_saved = save_and_keep(saver, &lesser);
        if (result->is_saved) {
            return;
        }
        save_elsewhere(saver, &lesser);
    } else if (save_remains(saver, &failure->error, &lesser)) {
        return;
    }
    error_append(&failure->error, "\n  also: %s", lesser.error.message);
}

// The best checkpoint is rank 0's to read.
static bool export_best(const Job *job, const ampc_exports *exports, Failure *failure) {
    return job_agree(job, !job_writes(job) || passed(ampc_export_checkpoint(exports), failure),
                     failure);
}

static bool export_last(const Job *job, const ampc_exports *exports, Failure *failure) {
    return passed(exports->weights    ? ampc_export(job->trainer, exports->weights)
                  : exports->averages ? ampc_export_ema(job->trainer, exports->averages)
                                      : ampc_export_adapter(job->trainer, exports->adapter),
                  failure);
}

// One at a time, so that the failure of one costs no other.
static void export_all(const Saver *saver, const ampc_fit_result *result) {
    const ampc_fit_options *options = saver->course->options;
    Job *job = saver->course->feed->job;
    const char *best = result->best_window && saver->best_is_saved ? options->save_best : NULL;
    const ampc_exports all[] = {{sizeof *all, best, .weights = options->export_weights},
                                {sizeof *all, best, .averages = options->export_ema},
                                {sizeof *all, best, .adapter = options->export_adapter}};
    if (options->save_best &&
        (options->export_weights || options->export_ema || options->export_adapter)) {
        voice_note(job->voice, "exporting the %s weights, from after window %" PRId64,
                   best ? "best" : "last", best ? result->best_window : result->window);
    }
    for (const ampc_exports *exports = all; exports < all + COUNT_OF(all); exports++) {
        Failure failure;
        if ((exports->weights || exports->averages || exports->adapter) &&
            !(best ? export_best(job, exports, &failure) : export_last(job, exports, &failure))) {
            job_lapse(job, &failure);
        }
    }
}

static bool check_outcome(const Watch *watch, const ampc_position *position, bool is_sound,
                          Failure *failure) {
    if (position->window && !position->step) {
        return watch_explain_no_update(watch, failure);
    }
    return is_sound ||
           FAIL_AS(failure, AMPC_DIVERGED,
                   "training diverged: since the update of window %" PRId64
                   ", the weights give no finite loss%s. "
                   "Lower lr, or clip the gradients",
                   watch->last_applied, watch->course->trail ? "" : ", even on that window's rows");
}

static bool end_together(const Saver *saver, Watch *watch, ampc_fit_result *result,
                         Failure *failure) {
    Job *job = watch->course->feed->job;
    const Validation *validation = saver->validation;
    // On several ranks that are not to save, a failure may be this rank's alone.
    if (result->ending == AMPC_ENDING_FAILED && job->info.ranks > 1 &&
        (!watch->course->options->save || ampc_team_has_stalled())) {
        return false;
    }
    Failure later;
    if (!watch_follow(watch, passed(ampc_wait(job->trainer), &later), &later) &&
        result->ending != AMPC_ENDING_FAILED) {
        result->ending = AMPC_ENDING_FAILED;
        *failure = later;
    }
    // After divergence, libampc judges the weights itself.
    bool has_diverged = result->ending == AMPC_ENDING_FAILED && failure->status == AMPC_DIVERGED;
    bool is_spoiled = has_diverged && ampc_recover(job->trainer) != AMPC_OK;
    bool is_sound = has_diverged || weights_seem_sound(watch);
    ampc_position position = AMPC_POSITION_INIT;
    ampc_get_position(job->trainer, &position);
    result->window = position.window;
    result->best = validation->best;
    result->best_window = validation->best_window;
    if (!is_spoiled) {
        save_last(saver, watch, is_sound, result);
    }
    record_sync(saver->record);
    if (result->ending == AMPC_ENDING_COMPLETE || result->ending == AMPC_ENDING_STOPPED) {
        if (check_outcome(watch, &position, is_sound, failure)) {
            export_all(saver, result);
        } else {
            result->ending = AMPC_ENDING_FAILED;
        }
    }
    if (result->ending == AMPC_ENDING_FAILED) {
        if (job->lapse.status) {
            error_append(&failure->error, "\n  also: %s", job->lapse.error.message);
        }
        return false;
    }
    *failure = job->lapse;
    return job_agree(job, !job->lapse.status, failure);
}

bool end_run(const Saver *saver, Watch *watch, ampc_fit_result *result, Failure *failure) {
    if (end_together(saver, watch, result, failure)) {
        return true;
    }
    if (ampc_team_has_stalled() && watch->course->options->save && !result->is_saved) {
        result->ending = AMPC_ENDING_FAILED;
        save_after_stall(saver, watch, result, failure);
    }
    return false;
}
