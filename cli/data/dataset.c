#include "cli/data/dataset.h"

#include "base/integer.h"
#include "base/spelling.h"
#include "cli/message.h"
#include "cli/outputs.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_NAMES_SHOWN = 12
};

void dataset_start(Dataset *dataset, Arena *arena, const Runner *runner) {
    *dataset = (Dataset){.arena = arena, .runner = runner};
    dataset->order = NEW(arena, int64_t, runner->info.batch);
    dataset->gatherer = gatherer_create(arena, runner->info.batch);
    for (size_t i = 0; i < runner->info.tensor_count; i++) {
        ampc_tensor tensor = runner_tensor(runner, i);
        if (tensor.kind == AMPC_INPUT) {
            PUSH(arena, dataset->columns, (Column){.input = tensor});
        }
    }
}

void dataset_close(Dataset *dataset) {
    gatherer_close(dataset->gatherer);
    for (int i = 0; i < dataset->files.count; i++) {
        data_file_close(dataset->files.items[i]);
    }
    *dataset = (Dataset){0};
}

// Matching files with inputs

static Column *find_column(const Dataset *dataset, const char *name) {
    for (int i = 0; i < dataset->columns.count; i++) {
        if (strcmp(dataset->columns.items[i].input.name, name) == 0) {
            return &dataset->columns.items[i];
        }
    }
    return NULL;
}

static bool refuse_name(const Dataset *dataset, const char *name, Error *error) {
    error_set(error, "the model has no input `%s`", name);
    Spelling spelling = {.wanted = name};
    for (int i = 0; i < dataset->columns.count; i++) {
        const char *input = dataset->columns.items[i].input.name;
        error_append(error, "%s`%s`", i ? ", " : ", only ", input);
        spelling_consider(&spelling, input);
    }
    if (spelling.nearest) {
        error_append(error, "; did you mean `%s`?", spelling.nearest);
    }
    return false;
}

static bool give(Column *column, const DataFile *file, DataEntry *entry, Error *error) {
    if (column->path) {
        return FAIL(error, "the input `%s` is given twice, by %s and by %s", column->input.name,
                    column->path, file->path);
    }
    column->path = file->path;
    column->file = file;
    column->entry = entry;
    return true;
}

// For INPUT=FILE: the file's only tensor, or else the one of that name.
static bool give_one(Column *column, const DataFile *file, Error *error) {
    for (int i = 0; i < file->entries.count; i++) {
        DataEntry *entry = &file->entries.items[i];
        if (file->entries.count == 1 || strcmp(entry->tensor.name, column->input.name) == 0) {
            return give(column, file, entry, error);
        }
    }
    error_set(error, "%s holds %s, and none is named `%s`", file->path,
              counted(file->entries.count, "tensor").text, column->input.name);
    for (int i = 0; i < min_of(file->entries.count, MOST_NAMES_SHOWN); i++) {
        error_append(error, "%s`%s`", i ? ", " : "; it has ", file->entries.items[i].tensor.name);
    }
    error_append(error, "%s", file->entries.count > MOST_NAMES_SHOWN ? " and more" : "");
    return false;
}

static bool give_by_name(Dataset *dataset, const DataFile *file, Error *error) {
    for (int i = 0; i < file->entries.count; i++) {
        DataEntry *entry = &file->entries.items[i];
        if (!entry->tensor.name) {
            return FAIL(error, "%s is %s data, which names no input; write --data INPUT=%s",
                        file->path, file->format, file->path);
        }
        Column *column = find_column(dataset, entry->tensor.name);
        if (!column) {
            PUSH(dataset->arena, dataset->unmatched, entry->tensor.name);
        } else if (!give(column, file, entry, error)) {
            return false;
        }
    }
    return true;
}

// A path may hold an '=' too, as in runs/lr=0.1/data.safetensors.
static bool names_an_input(const char *word) {
    return word[strcspn(word, "=/")] == '=' && access(word, F_OK) != 0;
}

static bool read_one(Dataset *dataset, const Options *options, const char *word, Error *error) {
    const char *path = word;
    Column *column = NULL;
    if (names_an_input(word)) {
        const char *name = arena_string(dataset->arena, word, strcspn(word, "="));
        path += strlen(name) + 1;
        column = find_column(dataset, name);
        if (!column) {
            return refuse_name(dataset, name, error);
        }
    }
    DataFile *file = NEW(dataset->arena, DataFile, 1);
    PUSH(dataset->arena, dataset->files, file);
    DataSource source;
    return data_source_parse(dataset->arena, path, &source, error) &&
           protect_input(options, source.path, error) &&
           data_file_open(file, dataset->arena, source, error) &&
           (column ? give_one(column, file, error) : give_by_name(dataset, file, error));
}

bool dataset_read(Dataset *dataset, const Options *options, Error *error) {
    for (int i = 0; i < options->data.count; i++) {
        if (!read_one(dataset, options, options->data.items[i], error)) {
            return false;
        }
    }
    return true;
}

void dataset_inherit(Dataset *dataset, const Dataset *other) {
    for (int i = 0; i < dataset->columns.count; i++) {
        Column *column = &dataset->columns.items[i];
        if (!column->path && !(column->input.flags & AMPC_HAS_ROWS)) {
            *column = other->columns.items[i];
        }
    }
}

// Checking what was matched

static bool is_missing(const Column *column, uint32_t needs) {
    return (column->input.flags & needs) && !column->path;
}

bool dataset_is_complete(const Dataset *dataset, uint32_t needs) {
    for (int i = 0; i < dataset->columns.count; i++) {
        if (is_missing(&dataset->columns.items[i], needs)) {
            return false;
        }
    }
    return true;
}

static bool refuse_missing(const Dataset *dataset, uint32_t needs, Error *error) {
    error_set(error, "no data for");
    const char *separator = " ";
    for (int i = 0; i < dataset->columns.count; i++) {
        const Column *column = &dataset->columns.items[i];
        if (is_missing(column, needs)) {
            error_append(error, "%s`%s` (%s)", separator, column->input.name,
                         type_name(tensor_type(&column->input)).text);
            separator = ", ";
        }
    }
    for (int i = 0; i < min_of(dataset->unmatched.count, MOST_NAMES_SHOWN); i++) {
        error_append(error, "%s`%s`", i ? ", " : "; the files hold the unused ",
                     dataset->unmatched.items[i]);
    }
    error_append(error,
                 "%s; give --data a safetensors or .npz file with the inputs' names, or INPUT=FILE",
                 dataset->unmatched.count > MOST_NAMES_SHOWN ? " and more" : "");
    return false;
}

// The sizes from an axis on, without those that are 1.
static Type squeezed(const int64_t *sizes, int first, int rank) {
    Type shape = {0};
    for (int axis = first; axis < rank; axis++) {
        if (sizes[axis] != 1) {
            shape.sizes[shape.rank++] = sizes[axis];
        }
    }
    return shape;
}

// [28,28] fits [1,28,28] and [784], but [32,32,3] must not pass for [3,32,32].
static bool shapes_fit(const Column *column, int first_axis) {
    Type data = squeezed(column->tensor.sizes, first_axis, column->tensor.rank);
    Type input = squeezed(column->input.shape, first_axis, column->input.rank);
    return type_same_shape(data, input) ||
           ((data.rank == 1 || input.rank == 1) && type_elements(data) == type_elements(input));
}

static bool refuse_shape(const Column *column, const char *reason, Error *error) {
    return FAIL(error, "%s: the data for `%s` is %s, and the input is %s: %s", column->path,
                column->input.name, stored_tensor_type_name(&column->tensor).text,
                type_name(tensor_type(&column->input)).text, reason);
}

static bool convert(const Column *column, int64_t first, int64_t count, void *result,
                    Error *error) {
    if (!stored_tensor_convert(&column->tensor, first, count, (DType)column->input.type, result,
                               error)) {
        error_context(error, "%s", column->path);
        error_append(error, "; change the data, or the input's type in the model");
        return false;
    }
    return true;
}

static bool set_input(const Dataset *dataset, const Column *column, const void *data, size_t bytes,
                      Error *error) {
    return succeeded(ampc_set_input(dataset->runner->handle, column->input.name, data, bytes),
                     error);
}

static bool select_whole(const Dataset *dataset, Column *column, Error *error) {
    if (!shapes_fit(column, 0)) {
        return refuse_shape(column, "their shapes differ", error);
    }
    column->whole = arena_allocate(dataset->arena, column->input.bytes, 1);
    return convert(column, 0, column->tensor.elements, column->whole, error) &&
           set_input(dataset, column, column->whole, column->input.bytes, error);
}

static int64_t count_rows(const Column *column) {
    return column->tensor.elements / column->row_elements;
}

static bool select_rows(const Dataset *dataset, Column *column, Error *error) {
    const StoredTensor *tensor = &column->tensor;
    column->row_elements = type_span(tensor_type(&column->input), 1, column->input.rank);
    if (tensor->rank == 0 || (tensor->rank > 1 && !shapes_fit(column, 1))) {
        return refuse_shape(column,
                            "their rows differ in shape; declare the data's shape, and permute or "
                            "slice it in 'forward'",
                            error);
    }
    if (!count_rows(column)) {
        return refuse_shape(column, "the data is empty, or less than one row", error);
    }
    column->lane =
        gatherer_add(dataset->gatherer, tensor, column->row_elements, (DType)column->input.type);
    return convert(column, 0, tensor->elements, NULL, error);
}

static bool select_column(const Dataset *dataset, Column *column, Error *error) {
    if (column->entry) {
        if (!data_file_load(column->file, column->entry, error)) {
            return false;
        }
        column->tensor = column->entry->tensor;
        column->tensor.name = column->input.name;
    }
    return column->input.flags & AMPC_HAS_ROWS ? select_rows(dataset, column, error)
                                               : select_whole(dataset, column, error);
}

static void describe_rows(const Column *column, Error *error) {
    error_append(error, "`%s` has %s (%s in %s)", column->input.name,
                 counted(count_rows(column), "row").text,
                 stored_tensor_type_name(&column->tensor).text, column->path);
}

static bool agree_on_rows(Dataset *dataset, Error *error) {
    const Column *first = NULL;
    for (int i = 0; i < dataset->columns.count; i++) {
        const Column *column = &dataset->columns.items[i];
        if (!column->row_elements) {
            continue;
        }
        first = first ? first : column;
        dataset->rows = count_rows(column);
        if (dataset->rows != count_rows(first)) {
            error_set(error, "the inputs differ in length: ");
            describe_rows(first, error);
            error_append(error, ", but ");
            describe_rows(column, error);
            return false;
        }
        int64_t rest = column->tensor.elements % column->row_elements;
        if (rest) {
            say("%s: dropping the last %s of `%s`, which fill no row of %" PRId64, column->path,
                counted(rest, "value").text, column->input.name, column->row_elements);
        }
    }
    return true;
}

static bool drop_short_micro_batch(Dataset *dataset, Error *error) {
    const ampc_info *info = &dataset->runner->info;
    int64_t rest = dataset->rows % info->batch;
    if (!info->needs_full_rows || !rest) {
        return true;
    }
    if (rest == dataset->rows) {
        return FAIL(error, "the data has %s, but each micro-batch must have all %" PRId64 ": %s",
                    counted(rest, "row").text, info->batch, info->needs_full_rows);
    }
    say("dropping the short last micro-batch (%s of %" PRId64 "): %s", counted(rest, "row").text,
        info->batch, info->needs_full_rows);
    dataset->used_rows -= rest;
    return true;
}

bool dataset_select(Dataset *dataset, uint32_t needs, Error *error) {
    if (!dataset_is_complete(dataset, needs)) {
        return refuse_missing(dataset, needs, error);
    }
    for (int i = 0; i < dataset->columns.count; i++) {
        Column *column = &dataset->columns.items[i];
        if ((column->input.flags & needs) && !select_column(dataset, column, error)) {
            return false;
        }
    }
    if (!agree_on_rows(dataset, error)) {
        return false;
    }
    dataset->used_rows = dataset->rows;
    return drop_short_micro_batch(dataset, error);
}

bool dataset_activate(const Dataset *dataset, Error *error) {
    for (int i = 0; i < dataset->columns.count; i++) {
        const Column *column = &dataset->columns.items[i];
        if (column->whole &&
            !set_input(dataset, column, column->whole, column->input.bytes, error)) {
            return false;
        }
    }
    return true;
}

bool dataset_share(const Dataset *dataset, const Runner *runner, Dataset *shared, Error *error) {
    *shared = *dataset;
    shared->runner = runner;
    return dataset_activate(shared, error);
}

// Feeding

int64_t dataset_rows_from(const Dataset *dataset, int64_t position) {
    int64_t batch = dataset->runner->info.batch;
    return dataset->rows ? min_of(batch, dataset->used_rows - position) : batch;
}

static bool feed_order(const Dataset *dataset, int64_t rows, Error *error) {
    if (!gatherer_take(dataset->gatherer, dataset->order, rows, error)) {
        return false;
    }
    for (int i = 0; i < dataset->columns.count; i++) {
        const Column *column = &dataset->columns.items[i];
        int64_t bytes = rows * column->row_elements * dtype_size((DType)column->input.type);
        if (bytes && !set_input(dataset, column, gatherer_rows(dataset->gatherer, column->lane),
                                (size_t)bytes, error)) {
            return false;
        }
    }
    return true;
}

// Fills dataset->order, and returns how many rows there are.
static int64_t order_rows(const Dataset *dataset, const Shuffle *shuffle, int64_t position) {
    int64_t rows = dataset_rows_from(dataset, position);
    for (int64_t i = 0; i < rows; i++) {
        dataset->order[i] = shuffle_row(shuffle, position + i);
    }
    return rows;
}

bool dataset_feed(const Dataset *dataset, const Shuffle *shuffle, int64_t position, Error *error) {
    if (!feed_order(dataset, order_rows(dataset, shuffle, position), error)) {
        return false;
    }
    int64_t next = position + runner_round_rows(dataset->runner);
    if (next < dataset->used_rows && gatherer_is_slow(dataset->gatherer)) {
        gatherer_expect(dataset->gatherer, dataset->order, order_rows(dataset, shuffle, next));
    }
    return true;
}

int64_t dataset_rows_of_rank(const Dataset *dataset, int64_t round, int64_t rank) {
    return max_of(dataset_rows_from(dataset, round + rank * dataset->runner->info.batch), 0);
}

bool dataset_feed_round(const Dataset *dataset, const Shuffle *shuffle, int64_t round, size_t *rows,
                        Error *error) {
    const ampc_info *info = &dataset->runner->info;
    *rows = (size_t)dataset_rows_of_rank(dataset, round, info->rank);
    return *rows == 0 || dataset_feed(dataset, shuffle, round + info->rank * info->batch, error);
}

bool dataset_feed_copies(const Dataset *dataset, int64_t row, Error *error) {
    int64_t batch = dataset->runner->info.batch;
    for (int64_t i = 0; i < batch; i++) {
        dataset->order[i] = row;
    }
    return feed_order(dataset, batch, error);
}

int64_t dataset_row_at(const Dataset *dataset, const Shuffle *shuffle, int64_t position,
                       int64_t row) {
    // A short micro-batch is filled with copies of its first row.
    return shuffle_row(shuffle, position + (row < dataset_rows_from(dataset, position) ? row : 0));
}

void dataset_name_row(int64_t row, Error *error) {
    if (row >= 0) {
        error_append(
            error,
            "\n  that row of the micro-batch is row %" PRId64 " of the data, counting from 0", row);
    }
}
