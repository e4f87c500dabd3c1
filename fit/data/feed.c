#include "fit/data/feed.h"

#include "base/integer.h"
#include "base/scalar.h"
#include "base/words.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

bool feed_match(Feed *feed, const ampc_data *data, Strings classes, Failure *failure) {
    Job *job = feed->job;
    if (data && data->loader.size) {
        if (job->info.ranks > 1) {
            return REFUSE(failure, "a loader serves one rank only; give files or arrays");
        }
        feed->reader = NEW(&job->arena, Reader, 1);
        *feed->reader = (Reader){job, .loader = &data->loader};
    }
    return FILE_CALL(failure, match_data(&feed->match, job, data, classes, &failure->error));
}

void feed_inherit(Feed *feed, const Feed *other) {
    for (int i = 0; i < feed->match.columns.count; i++) {
        Column *column = &feed->match.columns.items[i];
        if (!column->shards.count && !(column->input.flags & AMPC_HAS_ROWS)) {
            *column = other->match.columns.items[i];
        }
    }
}

void feed_close(Feed *feed) {
    gatherer_close(feed->gatherer);
    feed->gatherer = NULL;
}

static void note_rest(const Feed *feed, const Column *column) {
    int64_t rest = column->elements % column->row_elements;
    if (rest) {
        voice_note(feed->job->voice,
                   "%s: dropping the last %s of `%s`, which fill no row of %" PRId64,
                   column->shards.items[column->shards.count - 1].part->path,
                   counted(rest, "value").text, column->input.name, column->row_elements);
    }
}

static bool count_rows(Feed *feed, Error *error) {
    const Column *first = NULL;
    for (int i = 0; i < feed->match.columns.count; i++) {
        const Column *column = &feed->match.columns.items[i];
        if (!column->row_elements) {
            continue;
        }
        if (first && column_rows(column) != feed->rows) {
            error_set(error, "the inputs differ in length: ");
            column_describe(first, error);
            error_append(error, ", but ");
            column_describe(column, error);
            return false;
        }
        if (!first || first->shards.items->part != column->shards.items->part) {
            note_rest(feed, column);
        }
        first = first ? first : column;
        feed->rows = column_rows(column);
        gatherer_add(feed->gatherer, column);
    }
    return true;
}

static bool has_any_data(const Match *match) {
    bool has_data = match->unused.count;
    for (int i = 0; i < match->columns.count; i++) {
        has_data |= match->columns.items[i].shards.count > 0;
    }
    return has_data;
}

bool feed_select(Feed *feed, uint32_t needs, int64_t threads, Failure *failure) {
    Job *job = feed->job;
    if (feed->reader) {
        feed->reader->needs = needs;
        return true;
    }
    if (!match_is_complete(&feed->match, needs)) {
        match_explain_missing(&feed->match, needs, &failure->error);
        failure->status = has_any_data(&feed->match) ? AMPC_BAD_FILE : AMPC_MISSING_OPTION;
        return false;
    }
    for (int i = 0; i < feed->match.columns.count; i++) {
        Column *column = &feed->match.columns.items[i];
        if ((column->input.flags & needs) &&
            !FILE_CALL(failure, column_check(&job->arena, column, &failure->error))) {
            return false;
        }
    }
    feed->order = NEW(&job->arena, int64_t, job->info.batch);
    feed->gatherer = gatherer_create(&job->arena, job->info.batch, threads);
    return FILE_CALL(failure, count_rows(feed, &failure->error)) && feed_activate(feed, failure);
}

static bool set_input(const Feed *feed, const Column *column, const void *data, size_t bytes,
                      Failure *failure) {
    return passed(ampc_set_input(feed->job->trainer, column->input.name, data, bytes), failure);
}

bool feed_activate(const Feed *feed, Failure *failure) {
    for (int i = 0; i < feed->match.columns.count; i++) {
        const Column *column = &feed->match.columns.items[i];
        if (column->whole &&
            !set_input(feed, column, column->whole, column->input.bytes, failure)) {
            return false;
        }
    }
    return true;
}

bool feed_share(const Feed *feed, Job *job, Feed *shared, Failure *failure) {
    *shared = *feed;
    shared->job = job;
    return feed_activate(shared, failure);
}

bool feed_has_pictures(const Feed *feed) {
    for (int i = 0; i < feed->match.columns.count; i++) {
        if (column_has(&feed->match.columns.items[i], SHARD_PICTURES)) {
            return true;
        }
    }
    return false;
}

bool feed_drop_short(const Feed *feed, const char *why, int64_t *rows, Failure *failure) {
    int64_t batch = feed->job->info.batch;
    int64_t rest = *rows % batch;
    if (why && feed->reader) {
        feed->reader->least_rows = batch;
        feed->reader->why = why;
    }
    if (!why || !rest) {
        return true;
    }
    if (rest == *rows) {
        return REFUSE(failure,
                      "the data has %s, but each micro-batch must have all %" PRId64 ": %s",
                      counted(rest, "row").text, batch, why);
    }
    voice_note(feed->job->voice, "dropping the short last micro-batch (%s of %" PRId64 "): %s",
               counted(rest, "row").text, batch, why);
    *rows -= rest;
    return true;
}

int64_t feed_rows_from(const Feed *feed, const Pass *pass, int64_t position) {
    int64_t batch = feed->job->info.batch;
    return feed->rows ? max_of(min_of(batch, pass->end - position), 0) : batch;
}

static bool feed_order(const Feed *feed, int64_t rows, Draw draw, Failure *failure) {
    if (!gatherer_take(feed->gatherer, feed->order, rows, draw, failure)) {
        return false;
    }
    for (int i = 0, lane = 0; i < feed->match.columns.count; i++) {
        const Column *column = &feed->match.columns.items[i];
        if (column->row_elements &&
            !set_input(feed, column, gatherer_rows(feed->gatherer, lane++),
                       (size_t)(rows * column_row_bytes(column)), failure)) {
            return false;
        }
    }
    return true;
}

// Fills feed->order, and returns how many rows there are.
static int64_t order_rows(const Feed *feed, const Pass *pass, int64_t position) {
    int64_t rows = feed_rows_from(feed, pass, position);
    for (int64_t i = 0; i < rows; i++) {
        feed->order[i] = shuffle_row(&pass->shuffle, position + i);
    }
    return rows;
}

bool feed_rows(const Feed *feed, const Pass *pass, int64_t position, Failure *failure) {
    if (!feed->rows || position >= pass->end) {
        return true;
    }
    if (!feed_order(feed, order_rows(feed, pass, position), pass->draw, failure)) {
        return false;
    }
    int64_t next = position + job_round_rows(feed->job);
    if (next < pass->end && gatherer_is_slow(feed->gatherer)) {
        gatherer_expect(feed->gatherer, feed->order, order_rows(feed, pass, next), pass->draw);
    }
    return true;
}

bool feed_copies(const Feed *feed, int64_t row, Failure *failure) {
    int64_t batch = feed->job->info.batch;
    for (int64_t i = 0; i < batch; i++) {
        feed->order[i] = row;
    }
    return feed_order(feed, batch, NO_DRAW, failure);
}

int64_t feed_row_at(const Feed *feed, const Pass *pass, int64_t position, int64_t row) {
    // A short micro-batch is filled with copies of its first row.
    return shuffle_row(&pass->shuffle,
                       position + (row < feed_rows_from(feed, pass, position) ? row : 0));
}

static bool row_is_finite(const Column *column, const char *row) {
    DType dtype = (DType)column->input.type;
    for (int64_t i = 0; i < column->row_elements; i++) {
        if (!isfinite(scalar_read(row, i, dtype).real)) {
            return false;
        }
    }
    return true;
}

bool feed_holds_nonfinite(const Feed *feed, const Pass *pass, int64_t first, int64_t end) {
    bool is_found = false;
    for (int i = 0; i < feed->match.columns.count && !is_found; i++) {
        const Column *column = &feed->match.columns.items[i];
        if (!column->row_elements || !dtype_is_real((DType)column->input.type) ||
            column_has(column, SHARD_PICTURES) || column_has(column, SHARD_CALLBACK)) {
            continue;
        }
        char *values = malloc((size_t)column_row_bytes(column));
        Failure ignored;
        for (int64_t at = first; values && at < end && !is_found; at++) {
            int64_t row = shuffle_row(&pass->shuffle, at);
            is_found = column_read(column, &row, 1, pass->draw, values, &ignored) &&
                       !row_is_finite(column, values);
        }
        free(values);
    }
    return is_found;
}

void feed_name_row(int64_t row, Error *error) {
    if (row >= 0) {
        error_append(
            error,
            "\n  that row of the micro-batch is row %" PRId64 " of the data, counting from 0", row);
    }
}
