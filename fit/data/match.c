#include "fit/data/match.h"

#include "base/integer.h"
#include "base/shell.h"
#include "base/spelling.h"
#include "base/table.h"
#include "base/words.h"
#include "fit/data/classes.h"
#include "fit/data/picture_form.h"
#include "fit/data/text.h"

#include <sys/stat.h>

enum {
    MOST_NAMES_SHOWN = 12
};

typedef struct {
    Match *match;
    Job *job;
    Error *error;
    Table given; // From a file and a column to the shard that it became.
    Table unused;
} Matcher;

static Column *find_column(const Match *match, const char *name) {
    for (int i = 0; i < match->columns.count; i++) {
        if (strcmp(match->columns.items[i].input.name, name) == 0) {
            return &match->columns.items[i];
        }
    }
    return NULL;
}

static bool refuse_name(const Match *match, const char *name, Error *error) {
    error_set(error, "the model has no input `%s`", name);
    Spelling spelling = {.wanted = name};
    for (int i = 0; i < match->columns.count; i++) {
        const char *input = match->columns.items[i].input.name;
        error_append(error, "%s`%s`", i ? ", " : ", only ", input);
        spelling_consider(&spelling, input);
    }
    if (spelling.nearest) {
        error_append(error, "; did you mean `%s`?", spelling.nearest);
    }
    return false;
}

// One file twice is no two shards, but a slip, as when globs overlap.
static bool give(Matcher *matcher, Column *column, Shard shard) {
    Arena *arena = &matcher->job->arena;
    const Part *part = shard.part;
    struct stat status;
    if ((part->file || part->pictures) && stat(part->path, &status) == 0) {
        uint64_t key[] = {status.st_dev, status.st_ino, (uintptr_t)column};
        int32_t earlier = table_get(&matcher->given, key, sizeof key);
        if (earlier != NONE) {
            return FAIL(matcher->error, "the input `%s` is given twice, by %s and by %s",
                        column->input.name, column->shards.items[earlier].part->path, part->path);
        }
        table_set(arena, &matcher->given, key, sizeof key, column->shards.count);
    }
    PUSH(arena, column->shards, shard);
    return true;
}

// Files

// For INPUT=FILE: the file's only tensor, or else the one of that name.
static bool give_one(Matcher *matcher, Column *column, const Part *part) {
    const DataFile *file = part->file;
    Error *error = matcher->error;
    for (int i = 0; i < file->entries.count; i++) {
        DataEntry *entry = &file->entries.items[i];
        if (file->entries.count == 1 || strcmp(entry->tensor.name, column->input.name) == 0) {
            return give(matcher, column, (Shard){SHARD_TENSOR, part, .entry = entry});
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

// A tensor without a name is a language model's tokens.
static bool give_by_name(Matcher *matcher, const Part *part) {
    const DataFile *file = part->file;
    Arena *arena = &matcher->job->arena;
    for (int i = 0; i < file->entries.count; i++) {
        DataEntry *entry = &file->entries.items[i];
        const char *name = entry->tensor.name;
        Column *column = find_column(matcher->match, name ? name : "tokens");
        if (column) {
            if (!give(matcher, column, (Shard){SHARD_TENSOR, part, .entry = entry})) {
                return false;
            }
        } else if (!name) {
            return FAIL(matcher->error,
                        "%s is %s data, which names no input; write --data INPUT=%s", file->path,
                        file->format, shell_word(file->path).text);
        } else if (table_get(&matcher->unused, name, strlen(name)) == NONE) {
            table_set(arena, &matcher->unused, name, strlen(name), 0);
            PUSH(arena, matcher->match->unused, name);
        }
    }
    return true;
}

static void default_labels(const Matcher *matcher) {
    const Column *tokens = find_column(matcher->match, "tokens");
    Column *labels = find_column(matcher->match, "labels");
    if (!tokens || !labels || labels->shards.count ||
        !type_same_shape(tensor_type(&tokens->input), tensor_type(&labels->input))) {
        return;
    }
    for (int i = 0; i < tokens->shards.count; i++) {
        PUSH(&matcher->job->arena, labels->shards, tokens->shards.items[i]);
    }
    // Labels under another name, such as `label`, should not be passed over in silence.
    if (labels->shards.count && matcher->match->unused.count) {
        voice_warn(matcher->job->voice,
                   "the data has no `labels`, so they are the `tokens`; its `%s` is unused",
                   matcher->match->unused.items[0]);
    }
}

// Folders of pictures

static bool takes_pictures(const Column *column) {
    PictureForm form;
    return picture_shape_of(&column->input, &form);
}

static bool takes_classes(const Column *column) {
    Type type = tensor_type(&column->input);
    return (column->input.flags & AMPC_HAS_ROWS) && type.dtype == DTYPE_I32 &&
           type_span(type, 1, type.rank) == 1 &&
           (!column->shards.count || column_has(column, SHARD_CLASSES));
}

// The input that has one of the usual names, or else the only one that could take the data.
static Column *choose_column(const Match *match, bool (*takes)(const Column *), const char *names) {
    Column *only = NULL;
    int count = 0;
    for (int i = 0; i < match->columns.count; i++) {
        Column *column = &match->columns.items[i];
        if (is_one_of(column->input.name, names)) {
            return takes(column) ? column : NULL;
        }
        if (takes(column)) {
            only = column;
            count++;
        }
    }
    return count == 1 ? only : NULL;
}

static bool give_pictures(Matcher *matcher, Column *column, const Part *part) {
    column = column ? column : choose_column(matcher->match, takes_pictures, "image|images");
    if (!column || !takes_pictures(column)) {
        return FAIL(matcher->error,
                    "%s is a folder of pictures, which needs an input such as `image : u8[batch, "
                    "3, 224, 224]`, with 1 or 3 channels; of several, name one as in INPUT=%s",
                    part->path, shell_word(part->path).text);
    }
    return picture_form_of(matcher->job->trainer, &column->input, &column->form, matcher->error) &&
           give(matcher, column, (Shard){SHARD_PICTURES, .part = part});
}

// The classes go with the pictures of one input, unless other data gives the labels.
static bool give_classes(Matcher *matcher, const Column *pictures, Strings classes) {
    Column *labels = choose_column(matcher->match, takes_classes, "label|labels");
    for (int i = 0; labels && i < pictures->shards.count; i++) {
        const Part *part = pictures->shards.items[i].part;
        int64_t count = 0;
        if (part->pictures) {
            picture_classes(part->pictures, &count);
        }
        Shard shard = {SHARD_CLASSES, .part = part};
        if (count &&
            (!classes_number(matcher->job, part, classes, &shard.numbers, matcher->error) ||
             !give(matcher, labels, shard))) {
            return false;
        }
    }
    return true;
}

static bool give_part(Matcher *matcher, const Part *part) {
    Column *column = part->input ? find_column(matcher->match, part->input) : NULL;
    if (part->input && !column) {
        return refuse_name(matcher->match, part->input, matcher->error);
    }
    switch (part->kind) {
    case PART_FILE:
        return outputs_spare(&matcher->job->outputs, part->path, matcher->error) &&
               (column ? give_one(matcher, column, part) : give_by_name(matcher, part));
    case PART_PICTURES:
        return give_pictures(matcher, column, part);
    case PART_MEMORY:
    case PART_CALLBACK:
        break;
    }
    ShardKind kind = part->kind == PART_MEMORY ? SHARD_TENSOR : SHARD_CALLBACK;
    return column && give(matcher, column, (Shard){kind, .part = part});
}

bool match_data(Match *match, Job *job, const ampc_data *data, Strings classes, Error *error) {
    *match = (Match){0};
    for (size_t i = 0; i < job->info.tensor_count; i++) {
        ampc_tensor tensor = job_tensor(job, i);
        if (tensor.kind == AMPC_INPUT) {
            PUSH(&job->arena, match->columns, (Column){.input = tensor});
        }
    }
    if (!text_check_packing(data, job, error)) {
        return false;
    }
    Matcher matcher = {match, job, .error = error};
    for (int i = 0; data && i < data->parts.count; i++) {
        if (!give_part(&matcher, &data->parts.items[i])) {
            return false;
        }
    }
    default_labels(&matcher);
    for (int i = 0; i < match->columns.count; i++) {
        if (column_has(&match->columns.items[i], SHARD_PICTURES)) {
            return give_classes(&matcher, &match->columns.items[i], classes);
        }
    }
    return true;
}

static bool is_missing(const Column *column, uint32_t needs) {
    return (column->input.flags & needs) && !column->shards.count;
}

bool match_is_complete(const Match *match, uint32_t needs) {
    for (int i = 0; i < match->columns.count; i++) {
        if (is_missing(&match->columns.items[i], needs)) {
            return false;
        }
    }
    return true;
}

void match_explain_missing(const Match *match, uint32_t needs, Error *error) {
    error_set(error, "no data for");
    const char *separator = " ";
    bool has_pictures = false;
    bool has_classes = false;
    for (int i = 0; i < match->columns.count; i++) {
        const Column *column = &match->columns.items[i];
        has_pictures |= column_has(column, SHARD_PICTURES);
        has_classes |= column_has(column, SHARD_CLASSES);
        if (is_missing(column, needs)) {
            error_append(error, "%s`%s` (%s)", separator, column->input.name,
                         type_name(tensor_type(&column->input)).text);
            separator = ", ";
        }
    }
    for (int i = 0; i < min_of(match->unused.count, MOST_NAMES_SHOWN); i++) {
        error_append(error, "%s`%s`", i ? ", " : "; the files hold the unused ",
                     match->unused.items[i]);
    }
    error_append(error, "%s; %s", match->unused.count > MOST_NAMES_SHOWN ? " and more" : "",
                 has_pictures && !has_classes
                     ? "a folder of pictures gives `label : i32[batch]` where it has a subfolder "
                       "for each class"
                     : "give --data a safetensors or .npz file with the inputs' names, or "
                       "INPUT=FILE");
}
