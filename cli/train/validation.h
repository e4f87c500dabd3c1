// --val, --val-every and --save-best.
#pragma once

#include "cli/train/course.h"
#include "cli/train/log.h"

// Without --val, and as {0}, none is ever due.
typedef struct {
    const Course *course;
    Dataset dataset;
    bool is_due; // Checkpoints keep this, so that an interrupted validation is made up for.
    double best_loss;
    int64_t best_window; // 0 while there is no best.
} Validation;

// The run has been resumed, if it is to be. Call validation_close after a failure too.
bool validation_open(Validation *validation, const Course *course, Error *error);
void validation_close(Validation *validation);

// Takes each window that has been queued.
void validation_follow(Validation *validation, Window window);
// Does the one that is due. The runner has come exactly to `place`, and the log has all before it.
bool validation_run(Validation *validation, Place place, Log *log, Error *error);
// Makes the next checkpoint hold the validation's state.
bool validation_note(const Validation *validation, Error *error);
// The best result, on standard output.
void validation_print_summary(const Validation *validation);
