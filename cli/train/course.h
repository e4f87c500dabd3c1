// Where each window of a run lies in the data. That follows from its number alone, so reports,
// which arrive some windows late, need no record of what was sent.
#pragma once

#include "cli/commands.h"
#include "cli/data/dataset.h"

// A point between two windows, as counts of what has gone before it.
typedef struct {
    int64_t window, micro_batch; // Of the whole run.
    int64_t epoch;
    int64_t row; // A position in that epoch's order of rows.
} Place;

typedef struct {
    Place start;
    int64_t end; // The position after its last row.
    bool ends_epoch;
    Shuffle order;
} Window;

// Windows before the origin may have had another size.
typedef struct {
    const Options *options;
    const Dataset *dataset;
    Place origin;
    int64_t origin_end;      // Where the origin's epoch ends.
    int64_t windows, epochs; // Of the whole run.
} Course;

// `origin` is {0} for a new run.
bool course_plan(Course *course, const Options *options, const Dataset *dataset, Place origin,
                 Error *error);
// The window that has `number` others before it. It is not before the origin.
Window course_window(const Course *course, int64_t number);
// The epoch, counted from 1, that the last window before a place belongs to.
int64_t place_last_epoch(Place place);

// Is told what each call that queues work returned. Any answer but STATUS_OK stops the window.
typedef ExitStatus Follower(void *context, ampc_status status, Error *error);
// Queues this rank's micro-batches of the window, and closes it.
ExitStatus course_queue(const Course *course, Window window, Follower *follow, void *context,
                        Error *error);
