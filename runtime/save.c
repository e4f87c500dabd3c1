// Writes a checkpoint, and keeps what the caller wants in it.
#include "runtime/checkpoint.h"
#include "runtime/constants.h"
#include "runtime/files/adapter_plan.h"
#include "runtime/transfer.h"

#include "base/json_text.h"
#include "base/scalar.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_NOTE_NAME = 200
};

typedef struct {
    char text[sizeof NOTE_PREFIX + MAX_NOTE_NAME];
} NoteKey;

static bool make_note_key(const char *name, NoteKey *key, Failure *failure) {
    int length = snprintf(key->text, sizeof key->text, NOTE_PREFIX "%s", name);
    return (*name && length < (int)sizeof key->text) ||
           REFUSE(failure, "the name of a note must have 1 to %d bytes", MAX_NOTE_NAME);
}

bool trainer_set_note(ampc_trainer *trainer, const char *name, const char *text, Failure *failure) {
    NoteKey key;
    if (!make_note_key(name, &key, failure)) {
        return false;
    }
    if (!text) {
        json_object_del(trainer->notes, key.text);
        return true;
    }
    errno = 0;
    trainer->notes = trainer->notes ? trainer->notes : json_object();
    return json_object_set_new(trainer->notes, key.text, json_string(text)) == 0 ||
           REFUSE_TEXT(failure, "the name and the text of a note must be UTF-8");
}

bool trainer_get_note(const ampc_trainer *trainer, const char *name, const char **text,
                      Failure *failure) {
    NoteKey key;
    *text = NULL;
    if (!make_note_key(name, &key, failure)) {
        return false;
    }
    *text = json_text_at(trainer->notes, key.text);
    return true;
}

bool trainer_read_scalar(ampc_trainer *trainer, const char *name, double *value, Failure *failure) {
    const StepVariable *variable = step_find_variable(&trainer->file, name, "", "");
    *value = 0;
    if (!variable) {
        return true;
    }
    DType dtype = variable->type.dtype;
    int64_t bits;
    if (!trainer_read_elements(trainer, (Elements){variable, 0, 1}, ALL_RANKS, &bits, failure)) {
        return false;
    }
    *value = scalar_to_double(scalar_read(&bits, 0, dtype), dtype);
    return true;
}

bool trainer_get_position(ampc_trainer *trainer, ampc_position *position, Failure *failure) {
    double window;
    double step;
    double micro_batches;
    if (!trainer_read_scalar(trainer, VARIABLE_WINDOW, &window, failure) ||
        !trainer_read_scalar(trainer, VARIABLE_STEP, &step, failure) ||
        !trainer_read_scalar(trainer, VARIABLE_MICRO, &micro_batches, failure)) {
        return false;
    }
    position->window = scalar_from_double(window, DTYPE_I64).integer;
    position->step = scalar_from_double(step, DTYPE_I64).integer;
    position->micro_batches = scalar_from_double(micro_batches, DTYPE_I64).integer;
    position->pending = trainer->windows.micro_batches;
    position->total_steps = trainer->total_steps;
    return DEVICE_CALL(trainer, read, variable_span(trainer->layout.seed), &position->seed,
                       failure);
}

static bool describe_fault(ampc_trainer *trainer, int rank, json_t *metadata, Failure *failure) {
    const StepFile *step = &trainer->file;
    double number;
    if (!trainer_read_scalar(trainer, RESERVED_PREFIX FAULT_SITE, &number, failure) ||
        !ranks_move(&trainer->ranks, &number, sizeof number, rank, 0, failure)) {
        return false;
    }
    if (!(number >= 1 && number <= (double)step->sites.count)) {
        return true;
    }
    const StepSite *site = &step->sites.items[(size_t)number - 1];
    // The location only tells like checks apart, so one that is not UTF-8 can be left out.
    errno = 0;
    json_t *location = json_string(step_string(step, site->location));
    return ((json_object_set_new(metadata, checkpoint_name_for(rank, KEY_FAULT_LOCATION).text,
                                 location) == 0 ||
             errno != ENOMEM) &&
            json_object_set_new(metadata, checkpoint_name_for(rank, KEY_FAULT_INPUT).text,
                                json_string(step_string(step, site->input))) == 0 &&
            metadata_set_count(metadata, checkpoint_name_for(rank, KEY_FAULT_LIMIT).text,
                               site->limit)) ||
           OUT_OF_MEMORY(failure);
}

// Those whose own state the checkpoint holds.
static int count_keepers(const ampc_trainer *trainer) {
    return trainer->windows.micro_batches ? trainer->ranks.count : 1;
}

// Sorted, so that the file does not depend on the order in which they were set.
static bool add_notes(json_t *metadata, const json_t *notes) {
    Error unused;
    char *text = json_text_print(notes, JSON_SORT_KEYS);
    json_t *sorted = text ? json_text_parse(text, strlen(text), &unused) : NULL;
    free(text);
    return json_object_update_new(metadata, sorted) == 0;
}

static bool add_format(json_t *metadata, const json_t *frozen) {
    if (!json_object_size(frozen)) {
        return frozen && metadata_set_count(metadata, CHECKPOINT_KEY, WHOLE_FORMAT);
    }
    char *text = json_text_print(frozen, JSON_COMPACT | JSON_SORT_KEYS);
    bool is_added = metadata_set_count(metadata, CHECKPOINT_KEY, CHECKPOINT_FORMAT) &&
                    json_object_set_new(metadata, KEY_FROZEN, json_string(text)) == 0;
    free(text);
    return is_added;
}

static bool complete_metadata(ampc_trainer *trainer, json_t *metadata, const json_t *frozen,
                              Failure *failure) {
    bool is_complete =
        add_format(metadata, frozen) &&
        json_object_set_new(metadata, KEY_RELEASE, json_string(AMPC_RELEASE)) == 0 &&
        json_object_set_new(metadata, KEY_CONSTANTS, constants_describe(&trainer->file)) == 0 &&
        metadata_set_count(metadata, KEY_PENDING, trainer->windows.micro_batches) &&
        (!trainer->notes || add_notes(metadata, trainer->notes));
    is_complete = is_complete || OUT_OF_MEMORY(failure);
    for (int rank = 0;
         is_complete && trainer->windows.micro_batches && rank < count_keepers(trainer); rank++) {
        is_complete = describe_fault(trainer, rank, metadata, failure);
    }
    return is_complete;
}

// A tensor of the file.
typedef struct {
    const StepVariable *variable;
    int keeper;
    char *own_name; // Where the keeper is not rank 0.
} Entry;

typedef struct {
    Entry *entries;
    NamedType *types;
    size_t count;
} Contents;

static bool add_entries(const ampc_trainer *trainer, const StepVariable *variable,
                        Contents *contents, Failure *failure) {
    const char *name = step_string(&trainer->file, variable->name);
    int keepers = checkpoint_holds_for_each_rank(variable) ? count_keepers(trainer) : 1;
    for (int rank = 0; rank < keepers; rank++) {
        char *own_name = rank ? strdup(checkpoint_name_for(rank, name).text) : NULL;
        if (rank && !own_name) {
            return OUT_OF_MEMORY(failure);
        }
        contents->entries[contents->count] = (Entry){variable, rank, own_name};
        contents->types[contents->count++] = (NamedType){rank ? own_name : name, variable->type};
    }
    return true;
}

// Wider elements come first, which leaves every tensor aligned.
static bool list_contents(const ampc_trainer *trainer, const json_t *frozen, Contents *contents,
                          Failure *failure) {
    const StepFile *step = &trainer->file;
    size_t most = step->variables.count * (size_t)count_keepers(trainer);
    contents->entries = calloc(most, sizeof *contents->entries);
    contents->types = calloc(most, sizeof *contents->types);
    bool listed = (contents->entries && contents->types) || OUT_OF_MEMORY(failure);
    for (int64_t size = sizeof(int64_t); size > 0; size /= 2) {
        for (size_t i = 0; listed && i < step->variables.count; i++) {
            const StepVariable *variable = &step->variables.items[i];
            if (dtype_size(variable->type.dtype) == size &&
                !json_object_get(frozen, step_string(step, variable->name)) &&
                checkpoint_holds(step, variable, trainer->windows.micro_batches > 0)) {
                listed = add_entries(trainer, variable, contents, failure);
            }
        }
    }
    return listed;
}

// Every rank goes through the tensors, to hand rank 0 what only it has.
static bool write_checkpoint(ampc_trainer *trainer, const char *path, json_t *metadata,
                             const json_t *frozen, Failure *failure) {
    Error *error = &failure->error;
    Contents contents = {0};
    Piece *piece = malloc(sizeof *piece);
    SafetensorsWriter writer = {0};
    bool writes = trainer->ranks.rank == 0;
    bool written =
        (piece || OUT_OF_MEMORY(failure)) && list_contents(trainer, frozen, &contents, failure);
    written =
        written &&
        (!writes || FILE_CALL(failure, safetensors_begin_sealed(&writer, path, contents.types,
                                                                contents.count, metadata, error)));
    for (size_t i = 0; written && i < contents.count; i++) {
        const Entry *entry = &contents.entries[i];
        written = transfer_out(trainer, entry->variable, entry->keeper, entry->variable->type.dtype,
                               &writer, piece, failure);
    }
    written = written && (!writes || FILE_CALL(failure, safetensors_commit(&writer, error)));
    safetensors_discard(&writer);
    for (size_t i = 0; i < contents.count; i++) {
        free(contents.entries[i].own_name);
    }
    free(contents.entries);
    free(contents.types);
    free(piece);
    return written;
}

bool trainer_save(ampc_trainer *trainer, const char *path, Failure *failure) {
    if (!trainer->file.program->trains) {
        return REFUSE(failure, "an inference program has no run to save; use ampc_export");
    }
    if (!trainer_check_weights(trainer, failure) || !trainer_tell_bad_index(trainer, failure)) {
        return false;
    }
    json_t *metadata = checkpoint_settings(&trainer->file, trainer->ranks.count);
    // Ranks need not agree on them, since none hands rank 0 a frozen weight.
    json_t *frozen = frozen_select(trainer->provenance.frozen, path);
    bool saved = complete_metadata(trainer, metadata, frozen, failure) &&
                 adapter_plan_record(&trainer->file, &trainer->layout, &trainer->adapter_base,
                                     metadata, failure) &&
                 write_checkpoint(trainer, path, metadata, frozen, failure);
    json_decref(frozen);
    json_decref(metadata);
    return saved;
}
