// A data set that is matched with a model's inputs, and fed to it a micro-batch at a time.
#pragma once

#include "fit/data/gatherer.h"
#include "fit/data/match.h"
#include "fit/data/reader.h"
#include "fit/data/shuffle.h"

// Starts as {.job = job}. End with feed_close.
typedef struct {
    Job *job;
    Match match;
    int64_t rows;   // 0 where no selected input has rows.
    int64_t *order; // The rows of the micro-batch being fed.
    Gatherer *gatherer;
    Reader *reader; // Of a loader, whose rows have no positions; `rows` is then 0.
} Feed;

// Positions up to `end`, in one order of the rows.
typedef struct {
    Shuffle shuffle;
    Draw draw;
    int64_t end;
} Pass;

// `data` may be NULL. `classes` numbers the classes of its folders.
bool feed_match(Feed *feed, const ampc_data *data, Strings classes, Failure *failure);
// Takes from another feed the inputs without rows that this one lacks.
void feed_inherit(Feed *feed, const Feed *other);
// Checks that the inputs with any of these AMPC_NEEDED_* bits have data that fits, counts the rows,
// and sets the inputs without rows.
bool feed_select(Feed *feed, uint32_t needs, int64_t threads, Failure *failure);
void feed_close(Feed *feed);

// Sets the inputs without rows again, after another feed has set its own.
bool feed_activate(const Feed *feed, Failure *failure);
// Makes a view that feeds another trainer, and is not to be closed.
bool feed_share(const Feed *feed, Job *job, Feed *shared, Failure *failure);
bool feed_has_pictures(const Feed *feed);
// Drops a short last micro-batch from `*rows`, and says why; or fails where there is no other.
bool feed_drop_short(const Feed *feed, const char *why, int64_t *rows, Failure *failure);

// The rows of the micro-batch that begins at a position: 0 past the end. Without rows in the data,
// it is a full one.
int64_t feed_rows_from(const Feed *feed, const Pass *pass, int64_t position);
// Sets the selected inputs to that micro-batch, if it has any rows.
bool feed_rows(const Feed *feed, const Pass *pass, int64_t position, Failure *failure);
// Sets them to a full micro-batch in which every row is this one.
bool feed_copies(const Feed *feed, int64_t row, Failure *failure);
// The row of the data that is row `row` of that micro-batch.
int64_t feed_row_at(const Feed *feed, const Pass *pass, int64_t position, int64_t row);
// Whether the files or arrays hold a value that is not finite in the rows from `first` to `end`.
bool feed_holds_nonfinite(const Feed *feed, const Pass *pass, int64_t first, int64_t end);
// Adds to the message of a bad index which row of the data holds it, unless that is -1.
void feed_name_row(int64_t row, Error *error);
