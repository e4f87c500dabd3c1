#include "cli/train/validation.h"

#include "base/scalar.h"
#include "cli/message.h"
#include "cli/sweep.h"
#include "cli/train/notes.h"
#include "cli/train/saving.h"
#include "runtime/checkpoint.h"

#include <inttypes.h>
#include <math.h>

static bool read_data(Validation *validation, Error *error) {
    const Dataset *training = validation->course->dataset;
    Options options = *validation->course->options;
    options.data = options.val;
    dataset_start(&validation->dataset, training->arena, training->runner);
    if (!dataset_read(&validation->dataset, &options, error)) {
        return false;
    }
    dataset_inherit(&validation->dataset, training);
    return dataset_select(&validation->dataset, AMPC_NEEDED_FOR_LOSS, error) &&
           dataset_activate(training, error);
}

// A loss on other data, or of other weights, is no mark to beat.
static void consider_best(Validation *validation, double rows, double ema, double loss,
                          double window) {
    if (rows == (double)validation->dataset.rows && ema == validation->course->options->ema &&
        loss < validation->best_loss) {
        validation->best_loss = loss;
        validation->best_window = scalar_from_double(window, DTYPE_I64).integer;
    }
}

// After a kill, the best file may be of a later window than the checkpoint that is resumed.
static void consider_best_file(Validation *validation, const char *path) {
    Safetensors file;
    Error lesser;
    if (safetensors_open(&file, path, &lesser)) {
        consider_best(validation, note_value(safetensors_text(&file, NOTE_PREFIX NOTE_VAL_ROWS)),
                      note_value(safetensors_text(&file, NOTE_PREFIX NOTE_VAL_EMA)),
                      note_value(safetensors_text(&file, NOTE_PREFIX NOTE_BEST_LOSS)),
                      note_value(safetensors_text(&file, NOTE_PREFIX NOTE_BEST_WINDOW)));
        safetensors_close(&file);
    }
}

// With --save-best, the mark to beat is what that file holds, where rank 0 is.
static bool recall(Validation *validation, Error *error) {
    const Runner *runner = validation->dataset.runner;
    const char *best = validation->course->options->save_best;
    validation->is_due = note_get(runner, NOTE_VAL_DUE) == 1;
    if (best) {
        consider_best_file(validation, best);
    } else {
        consider_best(validation, note_get(runner, NOTE_VAL_ROWS), note_get(runner, NOTE_VAL_EMA),
                      note_get(runner, NOTE_BEST_LOSS), note_get(runner, NOTE_BEST_WINDOW));
    }
    return team_broadcast(runner->ranks, &validation->best_loss, sizeof validation->best_loss,
                          error) &&
           team_broadcast(runner->ranks, &validation->best_window, sizeof validation->best_window,
                          error);
}

bool validation_open(Validation *validation, const Course *course, Error *error) {
    const Options *options = course->options;
    *validation = (Validation){.course = course, .best_loss = INFINITY};
    if (!options->val.count) {
        return true;
    }
    if (!runner_has_loss(course->dataset->runner)) {
        return FAIL(error, "--val has nothing to measure: %s has no loss in evaluation",
                    options->path);
    }
    if (!read_data(validation, error)) {
        error_context(error, "--val");
        return false;
    }
    if (!team_compare(course->dataset->runner->ranks, "the rows of --val", validation->dataset.rows,
                      error) ||
        (options->resume && !recall(validation, error))) {
        return false;
    }
    if (course->dataset->runner->info.has_ema) {
        say(options->ema
                ? "validating the moving averages"
                : "validating the trained weights; --ema would take their moving averages");
    }
    return true;
}

void validation_close(Validation *validation) {
    dataset_close(&validation->dataset);
}

void validation_follow(Validation *validation, Window window) {
    const Course *course = validation->course;
    int64_t every = (int64_t)course->options->val_every;
    int64_t count = window.start.window + 1;
    validation->is_due =
        course->options->val.count &&
        (count == course->windows || (every ? count % every == 0 : window.ends_epoch));
}

bool validation_note(const Validation *validation, Error *error) {
    const Runner *runner = validation->course->dataset->runner;
    const Options *options = validation->course->options;
    if (!options->val.count) {
        return succeeded(ampc_set_note(runner->handle, NOTE_VAL_DUE, NULL), error);
    }
    return note_set(runner, NOTE_VAL_DUE, validation->is_due, error) &&
           note_set(runner, NOTE_VAL_ROWS, (double)validation->dataset.rows, error) &&
           note_set(runner, NOTE_VAL_EMA, options->ema, error) &&
           note_set(runner, NOTE_BEST_LOSS, validation->best_loss, error) &&
           note_set(runner, NOTE_BEST_WINDOW, (double)validation->best_window, error);
}

static bool measure(const Validation *validation, ampc_evaluation *result, Error *error) {
    const Course *course = validation->course;
    Sweep sweep = {.dataset = &validation->dataset,
                   .wanted = AMPC_EVAL_LOSS | (course->options->ema ? AMPC_EVAL_EMA : 0)};
    if (!dataset_activate(&validation->dataset, error) || !sweep_run(&sweep, result, error)) {
        error_context(error, "--val");
        return false;
    }
    return dataset_activate(course->dataset, error);
}

static void print_result(const ampc_info *info, const Validated *record, bool is_best) {
    fprintf(stderr, "epoch %" PRId64 "  window %" PRId64 "  validation loss %.4g", record->epoch,
            record->position.window, record->result.loss);
    for (size_t i = 0; i < record->result.metric_count; i++) {
        fprintf(stderr, "  %s %.4g", info->metric_names[i], record->result.metrics[i]);
    }
    fputs(is_best ? "  (best)\n" : "\n", stderr);
}

bool validation_run(Validation *validation, Place place, Log *log, Error *error) {
    const Runner *runner = validation->dataset.runner;
    const Options *options = validation->course->options;
    Validated record = {AMPC_POSITION_INIT, AMPC_EVALUATION_INIT, place_last_epoch(place),
                        options->ema};
    if (!measure(validation, &record.result, error) ||
        !succeeded(ampc_get_position(runner->handle, &record.position), error) ||
        !team_agree(runner->ranks, log_validation(log, &runner->info, &record, error), error)) {
        return false;
    }
    validation->is_due = false;
    bool is_best = isfinite(record.result.loss) && record.result.loss < validation->best_loss;
    if (!is_silent()) {
        print_result(&runner->info, &record, is_best);
    }
    if (!is_best) {
        return true;
    }
    validation->best_loss = record.result.loss;
    validation->best_window = place.window;
    return !options->save_best ||
           (team_agree(runner->ranks, validation_note(validation, error) && log_sync(log, error),
                       error) &&
            save_to(validation->course, place, options->save_best, error));
}

void validation_print_summary(const Validation *validation) {
    const char *best = validation->course->options->save_best;
    if (validation->best_window) {
        printf("best validation loss %.4g, after window %" PRId64 "\n", validation->best_loss,
               validation->best_window);
    } else if (best) {
        say_warning("no validation gave a finite loss, so --save-best wrote nothing");
    }
}
