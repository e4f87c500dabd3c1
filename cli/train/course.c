#include "cli/train/course.h"

#include "base/integer.h"

static int64_t batch_of(const Course *course) {
    return course->dataset->runner->info.batch;
}

// Of all ranks.
static int64_t window_micro_batches(const Course *course) {
    const ampc_info *info = &course->dataset->runner->info;
    return info->accumulate * info->ranks;
}

static int64_t window_rows(const Course *course) {
    return batch_of(course) * window_micro_batches(course);
}

static int64_t count_windows(const Course *course, int64_t rows) {
    return ceil_divide(rows, window_rows(course));
}

// The start of the epoch after the origin's.
static Place second_epoch(const Course *course) {
    Place origin = course->origin;
    int64_t rows = course->origin_end - origin.row;
    return (Place){origin.window + count_windows(course, rows),
                   origin.micro_batch + ceil_divide(rows, batch_of(course)), origin.epoch + 1, 0};
}

Window course_window(const Course *course, int64_t number) {
    const Dataset *dataset = course->dataset;
    int64_t accumulate = window_micro_batches(course);
    Place place = course->origin;
    // Without rows to count, the whole run is one epoch.
    if (!dataset->rows) {
        place = (Place){number, place.micro_batch + (number - place.window) * accumulate, 0, 0};
        return (Window){place, window_rows(course), number + 1 == course->windows, {0}};
    }
    int64_t epoch_end = course->origin_end;
    if (number >= second_epoch(course).window) {
        place = second_epoch(course);
        epoch_end = dataset->used_rows;
        int64_t epochs = (number - place.window) / count_windows(course, epoch_end);
        place.window += epochs * count_windows(course, epoch_end);
        place.micro_batch += epochs * ceil_divide(epoch_end, batch_of(course));
        place.epoch += epochs;
    }
    place.micro_batch += (number - place.window) * accumulate;
    place.row += (number - place.window) * window_rows(course);
    place.window = number;
    Window window = {.start = place, .end = min_of(place.row + window_rows(course), epoch_end)};
    window.ends_epoch = window.end == epoch_end;
    if (!course->options->no_shuffle) {
        window.order = shuffle_of(dataset->rows, course->options->seed, place.epoch);
    }
    return window;
}

int64_t place_last_epoch(Place place) {
    return max_of(place.epoch + (place.row > 0), 1);
}

// After a change of `batch`, the rest of the epoch may not be whole micro-batches.
static int64_t find_origin_end(const Course *course) {
    const Dataset *dataset = course->dataset;
    int64_t rows = max_of(dataset->used_rows - course->origin.row, 0);
    int64_t dropped = dataset->runner->info.needs_full_rows ? rows % batch_of(course) : 0;
    return course->origin.row + rows - dropped;
}

static bool count_windows_of_epochs(Course *course) {
    int64_t epochs = max_of((int64_t)course->options->epochs, 1);
    Place second = second_epoch(course);
    int64_t later;
    if (epochs < second.epoch) {
        course->windows = course->origin.window;
        return true;
    }
    return checked_multiply(epochs - second.epoch,
                            count_windows(course, course->dataset->used_rows), &later) &&
           checked_add(second.window, later, &course->windows);
}

bool course_plan(Course *course, const Options *options, const Dataset *dataset, Place origin,
                 Error *error) {
    *course = (Course){.options = options, .dataset = dataset, .origin = origin};
    course->origin_end = find_origin_end(course);
    course->windows = max_of((int64_t)options->windows, origin.window);
    if ((!options->windows && !count_windows_of_epochs(course)) || course->windows > INT32_MAX) {
        return FAIL(error, "the run is too long: the limit is %d windows", INT32_MAX);
    }
    course->epochs = place_last_epoch(course_window(course, course->windows).start);
    return true;
}

ExitStatus course_queue(const Course *course, Window window, Follower *follow, void *context,
                        Error *error) {
    const Runner *runner = course->dataset->runner;
    for (int64_t at = window.start.row; at < window.end; at += runner_round_rows(runner)) {
        size_t rows;
        if (!dataset_feed_round(course->dataset, &window.order, at, &rows, error)) {
            return STATUS_FAILED;
        }
        ExitStatus status = follow(context, ampc_train(runner->handle, rows), error);
        if (status != STATUS_OK) {
            return status;
        }
    }
    return window.ends_epoch ? follow(context, ampc_flush(runner->handle), error) : STATUS_OK;
}
