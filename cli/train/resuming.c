#include "cli/train/resuming.h"

#include "cli/message.h"
#include "cli/train/notes.h"

#include <inttypes.h>
#include <math.h>

static bool is_count(double value, double most) {
    return value >= 0 && value <= most && value == floor(value);
}

// With another order of rows, the rest of the epoch would repeat some and miss others.
static bool check_same_order(const Options *options, const Dataset *dataset, Error *error) {
    double rows = note_get(dataset->runner, NOTE_ROWS);
    if (rows != (double)dataset->rows) {
        return FAIL(error,
                    "its run had %.0f rows of data, and this one has %" PRId64
                    "; to start a new run from its weights, use --weights",
                    rows, dataset->rows);
    }
    bool shuffled = note_get(dataset->runner, NOTE_SHUFFLE) != 0;
    return shuffled != options->no_shuffle ||
           FAIL(error, shuffled ? "its run was shuffled; leave out --no-shuffle"
                                : "its run was not shuffled; give --no-shuffle");
}

// A program that embeds the library leaves none of our notes.
static bool assume_place(const Options *options, const Dataset *dataset, Place *place,
                         Error *error) {
    say("%s has no place in the data, so this goes on where window %" PRId64 " would have ended",
        options->resume, place->window);
    Course whole;
    if (!course_plan(&whole, options, dataset, (Place){0}, error)) {
        return false;
    }
    if (place->window <= INT32_MAX) {
        Place assumed = course_window(&whole, place->window).start;
        place->epoch = assumed.epoch;
        place->row = assumed.row;
    }
    return true;
}

static bool find_place(const Options *options, const Dataset *dataset,
                       const ampc_position *position, Place *place, Error *error) {
    if (position->pending) {
        return FAIL(error, "it was saved inside a window, where only ampc_resume can go on; to "
                           "start a new run from its weights, use --weights");
    }
    if (position->seed != options->seed) {
        return FAIL(error, "its run has another seed; give --seed %" PRIu64, position->seed);
    }
    *place = (Place){.window = position->window, .micro_batch = position->micro_batches};
    double epoch = note_get(dataset->runner, NOTE_EPOCH);
    double row = note_get(dataset->runner, NOTE_ROW);
    if (isnan(epoch) && isnan(row)) {
        return assume_place(options, dataset, place, error);
    }
    if (!check_same_order(options, dataset, error)) {
        return false;
    }
    if (!is_count(epoch, INT32_MAX) || !is_count(row, (double)dataset->rows)) {
        return FAIL(error, "its place, row %g of epoch %g, is not in the data", row, epoch);
    }
    place->epoch = (int64_t)epoch;
    place->row = (int64_t)row;
    return true;
}

static void announce(const Course *course, int64_t planned_windows) {
    const char *path = course->options->resume;
    int64_t window = course->origin.window;
    if (window == course->windows) {
        say("%s has %s already, so nothing is left to train; --epochs and --windows count from the "
            "start of the run",
            path, counted(window, "window").text);
        return;
    }
    say("resuming from %s after window %" PRId64 " of %" PRId64, path, window, course->windows);
    const StepVariable *total_steps =
        step_find_variable(&course->dataset->runner->step, VARIABLE_TOTAL_STEPS, "", "");
    if (total_steps->readers && planned_windows != course->windows) {
        say("total_steps was %" PRId64 " and is now %" PRId64 ", which changes the schedule",
            planned_windows, course->windows);
    }
}

bool resume_and_plan(Course *course, const Options *options, const Dataset *dataset, Error *error) {
    ampc_trainer *handle = dataset->runner->handle;
    ampc_position position = AMPC_POSITION_INIT;
    Place origin = {0};
    if (options->resume) {
        if (!succeeded(ampc_resume(handle, options->resume), error) ||
            !succeeded(ampc_get_position(handle, &position), error)) {
            return false;
        }
        if (!find_place(options, dataset, &position, &origin, error)) {
            error_context(error, "%s", options->resume);
            return false;
        }
    }
    if (!course_plan(course, options, dataset, origin, error)) {
        return false;
    }
    if (options->resume) {
        announce(course, position.total_steps);
    }
    return succeeded(ampc_set_total_steps(handle, course->windows), error);
}
