// Resumes from a checkpoint. Everything that can be refused is, before the device is touched.
#include "runtime/checkpoint.h"
#include "runtime/constants.h"
#include "runtime/listing.h"
#include "runtime/transfer.h"

#include "base/integer.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    ampc_trainer *trainer;
    const StepFile *step;
    Safetensors file;
    Summary summary;
    Frozen frozen;
    const StoredTensor **sources; // For each variable; NULL where it gets its first value.
    bool *is_used;                // For each tensor of the file.
    int64_t fault_site;           // Of the open window, as this step numbers them; or 0.
    json_t *notes, *settings;
    Piece *piece;
} Resumption;

typedef struct {
    Listing missing, unknown, unlike;
} Differences;

static bool begins_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

// The rest is bookkeeping, which comes and goes with settings such as `loss_scale`.
static bool belongs_to_model(const char *name) {
    static const char *const prefixes[] = {OPTIMIZER_PREFIX, EMA_PREFIX, GRADIENT_PREFIX,
                                           WORKING_PREFIX, TOTAL_PREFIX};
    bool belongs = !begins_with(name, RESERVED_PREFIX);
    for (int i = 0; i < COUNT_OF(prefixes); i++) {
        belongs |= begins_with(name, prefixes[i]);
    }
    return belongs;
}

static bool has_dynamic_scale(const StepFile *step) {
    return step_find_variable(step, SCALER_CLEAN, "", "") != NULL;
}

// A constant scale is a setting, and not part of the run. An open window keeps the one that it has.
static bool takes_scale(const Resumption *resumption) {
    return has_dynamic_scale(resumption->step) &&
           (resumption->summary.pending || safetensors_find(&resumption->file, SCALER_CLEAN));
}

// Reals of any width fit each other, so that `precision` may change.
static bool fits(const StoredTensor *stored, const StepVariable *variable) {
    Type type = variable->type;
    if (stored->type == STORED_NF4) {
        return variable->packing && has_shape_of(stored, variable);
    }
    return stored_tensor_has_shape(stored, type) &&
           ((int)stored->type == (int)type.dtype ||
            (stored_type_is_real(stored->type) && dtype_is_real(type.dtype)));
}

// Whose state of an open window this rank goes on with. With other ranks, match_window refuses it.
static int keeper_of(const Resumption *resumption) {
    const Ranks *ranks = &resumption->trainer->ranks;
    bool is_same = checkpoint_count(&resumption->file, KEY_RANKS) == ranks->count;
    return resumption->summary.pending && is_same ? ranks->rank : 0;
}

static void match_variable(Resumption *resumption, size_t index, Differences *differences) {
    const StepVariable *variable = &resumption->step->variables.items[index];
    const char *name = step_string(resumption->step, variable->name);
    const StoredTensor *stored = safetensors_find(&resumption->file, name);
    if (stored) {
        resumption->is_used[stored - resumption->file.tensors] = true;
    }
    if (keeper_of(resumption) && checkpoint_holds_for_each_rank(variable)) {
        stored = safetensors_find(&resumption->file,
                                  checkpoint_name_for(keeper_of(resumption), name).text);
    }
    stored = stored ? stored : frozen_find(&resumption->frozen, name);
    if (!stored) {
        if (belongs_to_model(name) && listing_begin_item(&differences->missing)) {
            error_append(&differences->missing.text, "%s", name);
        }
        return;
    }
    if (!fits(stored, variable) && listing_begin_item(&differences->unlike)) {
        error_append(&differences->unlike.text, "%s (%s in the model, %s in the checkpoint)", name,
                     type_name(variable->type).text, stored_tensor_type_name(stored).text);
    }
    if (variable->role != ROLE_SCALE || takes_scale(resumption)) {
        resumption->sources[index] = stored;
    }
}

static bool match_tensors(Resumption *resumption, Failure *failure) {
    const StepFile *step = resumption->step;
    Differences differences = {0};
    for (size_t i = 0; i < step->variables.count; i++) {
        if (checkpoint_holds(step, &step->variables.items[i], resumption->summary.pending > 0)) {
            match_variable(resumption, i, &differences);
        }
    }
    // Backward, so that weights tend to be listed before the many tensors under `ampc.`.
    for (size_t i = resumption->file.count; i-- > 0;) {
        const char *name = resumption->file.tensors[i].name;
        if (!resumption->is_used[i] && belongs_to_model(name) &&
            listing_begin_item(&differences.unknown)) {
            error_append(&differences.unknown.text, "%s", name);
        }
    }
    for (size_t i = 0; i < resumption->frozen.count; i++) {
        const char *name = resumption->frozen.tensors[i].name;
        if (!layout_find_weight(&resumption->trainer->layout, name, "") &&
            listing_begin_item(&differences.unknown)) {
            error_append(&differences.unknown.text, "%s", name);
        }
    }
    if (!differences.missing.count && !differences.unknown.count && !differences.unlike.count) {
        return true;
    }
    Error *message = &failure->error;
    (void)FAIL_AS(failure, AMPC_BAD_FILE, "it is a checkpoint of a different model");
    listing_print(&differences.missing, "\n  in the model, but not in the checkpoint: ", message);
    listing_print(&differences.unknown, "\n  in the checkpoint, but not in the model: ", message);
    listing_print(&differences.unlike, "\n  of another shape or type: ", message);
    error_append(message, "\nTo start a new run from its weights, use --weights.");
    return false;
}

// The saved inputs may be more than training reads. Each is written as "NAME":"TYPE".
static bool agrees(const char *key, const char *saved, const char *now) {
    if (strcmp(key, KEY_INPUTS) != 0) {
        return strcmp(saved, now) == 0;
    }
    bool is_same = true;
    for (const char *input = strchr(now, '"'), *end; input; input = strchr(end + 1, '"')) {
        end = strchr(strstr(input, "\":\"") + 3, '"');
        is_same &= memmem(saved, strlen(saved), input, (size_t)(end + 1 - input)) != NULL;
    }
    return is_same;
}

// The accumulators hold gradients that are scaled by the loss scale and by the window's size.
static bool match_window(Resumption *resumption, Failure *failure) {
    const Summary *summary = &resumption->summary;
    Listing changes = {0};
    const char *key;
    json_t *value;
    json_object_foreach(resumption->settings, key, value) {
        const char *saved = safetensors_text(&resumption->file, key);
        if ((!saved || !agrees(key, saved, json_string_value(value))) &&
            listing_begin_item(&changes)) {
            error_append(&changes.text, "%s was %s and is %s", key + strlen(RESERVED_PREFIX),
                         saved ? saved : "unknown", json_string_value(value));
        }
    }
    double scale;
    if (!trainer_read_scalar(resumption->trainer, VARIABLE_SCALE, &scale, failure)) {
        return false;
    }
    if (!takes_scale(resumption) && scale != summary->loss_scale && listing_begin_item(&changes)) {
        error_append(&changes.text, "loss_scale was %g and is %g", summary->loss_scale, scale);
    }
    if (changes.count) {
        (void)FAIL_AS(failure, AMPC_BAD_FILE,
                      "it was saved inside a window, which cannot go on under other settings");
        listing_print(&changes, ": ", &failure->error);
        return false;
    }
    return summary->pending < resumption->step->program->accumulate ||
           FAIL_AS(failure, AMPC_BAD_FILE, "the checkpoint is damaged: its window is overfull");
}

static bool says(const Resumption *resumption, const char *key, StepString string) {
    const char *text =
        safetensors_text(&resumption->file, checkpoint_name_for(keeper_of(resumption), key).text);
    return text && strcmp(text, step_string(resumption->step, string)) == 0;
}

static bool match_fault(Resumption *resumption, Failure *failure) {
    int64_t limit = checkpoint_count(
        &resumption->file, checkpoint_name_for(keeper_of(resumption), KEY_FAULT_LIMIT).text);
    if (limit < 0) {
        return true;
    }
    for (size_t i = 0; i < resumption->step->sites.count; i++) {
        const StepSite *site = &resumption->step->sites.items[i];
        if (site->limit != limit || !says(resumption, KEY_FAULT_INPUT, site->input)) {
            continue;
        }
        bool is_same = says(resumption, KEY_FAULT_LOCATION, site->location);
        if (is_same || !resumption->fault_site) {
            resumption->fault_site = (int64_t)i + 1;
        }
        if (is_same) {
            break;
        }
    }
    return resumption->fault_site ||
           FAIL_AS(failure, AMPC_BAD_FILE,
                   "its open window has an index out of range that this model does not check");
}

static bool copy_notes(Resumption *resumption) {
    const char *key;
    json_t *value;
    json_object_foreach(resumption->file.metadata, key, value) {
        if (begins_with(key, NOTE_PREFIX) && json_is_string(value) &&
            json_object_set(resumption->notes, key, value) != 0) {
            return false;
        }
    }
    return true;
}

// Weights that the caller has loaded may have moved since, but must be the same.
static bool open_frozen(Resumption *resumption, Failure *failure) {
    const ampc_trainer *trainer = resumption->trainer;
    size_t count = json_array_size(trainer->provenance.paths);
    const char **paths = (const char **)calloc(count + 1, sizeof *paths);
    for (size_t i = 0; paths && i < count; i++) {
        paths[i] = json_string_value(json_array_get(trainer->provenance.paths, i));
    }
    Substitutes loaded = {paths, count, trainer->accepts_changes};
    bool is_open = (paths || OUT_OF_MEMORY(failure)) &&
                   FILE_CALL(failure, frozen_open(&resumption->frozen, &resumption->file, loaded,
                                                  &failure->error));
    free((void *)paths);
    return is_open;
}

// Under another `precision` a frozen weight is kept in another type, and so needs a new entry.
static bool match_frozen(Resumption *resumption, Failure *failure) {
    Frozen *frozen = &resumption->frozen;
    for (size_t i = 0; i < frozen->count; i++) {
        const char *name = frozen->tensors[i].name;
        const StepVariable *variable =
            layout_find_weight(&resumption->trainer->layout, name, "")->variable;
        WeightForm form = frozen_form(frozen, name);
        if (form.packing != variable->packing && !resumption->trainer->accepts_changes) {
            return FAIL_AS(failure, AMPC_BAD_FILE,
                           "its run %s `%s`; give the same -D quantize, or go on with "
                           "--accept-changes",
                           form.packing ? "quantized" : "did not quantize", name);
        }
        const WeightSource *source = NULL;
        const StoredTensor *stored = &frozen->tensors[i];
        frozen_trace(frozen, &source, &stored);
        if (variable->trained) {
            json_object_del(frozen->record, name);
        } else if (source &&
                   (form.packing != variable->packing || form.dtype != variable->type.dtype) &&
                   !FILE_CALL(failure, frozen_note(frozen->record, name, variable, source, stored,
                                                   &failure->error))) {
            return false;
        }
    }
    return true;
}

static bool prepare(Resumption *resumption, Failure *failure) {
    if (!FILE_CALL(failure, checkpoint_summarise(&resumption->file, &resumption->summary,
                                                 &failure->error))) {
        return false;
    }
    resumption->sources = calloc(resumption->step->variables.count, sizeof *resumption->sources);
    resumption->is_used = calloc(resumption->file.count, sizeof *resumption->is_used);
    resumption->notes = json_object();
    resumption->settings = checkpoint_settings(resumption->step, resumption->trainer->ranks.count);
    resumption->piece = malloc(sizeof *resumption->piece);
    if (!resumption->sources || !resumption->is_used || !resumption->notes ||
        !resumption->settings || !resumption->piece || !copy_notes(resumption)) {
        return OUT_OF_MEMORY(failure);
    }
    return open_frozen(resumption, failure) && match_tensors(resumption, failure) &&
           match_frozen(resumption, failure) &&
           (resumption->trainer->accepts_changes ||
            constants_check_checkpoint(resumption->step, &resumption->file, NULL, failure)) &&
           (!resumption->summary.pending ||
            (match_window(resumption, failure) && match_fault(resumption, failure)));
}

static bool write_tensors(Resumption *resumption, bool working, Failure *failure) {
    for (size_t i = 0; i < resumption->step->variables.count; i++) {
        const StepVariable *variable = &resumption->step->variables.items[i];
        if (resumption->sources[i] && (variable->role == ROLE_WORKING) == working &&
            !transfer_in(resumption->trainer, resumption->sources[i], variable, resumption->piece,
                         failure)) {
            return false;
        }
    }
    return true;
}

static bool write_fault_site(Resumption *resumption, Failure *failure) {
    const StepVariable *site =
        step_find_variable(resumption->step, RESERVED_PREFIX, FAULT_SITE, "");
    StoredTensor number = {
        .name = FAULT_SITE, .type = STORED_I64, .elements = 1, .data = &resumption->fault_site};
    return !site || transfer_in(resumption->trainer, &number, site, resumption->piece, failure);
}

// First values come first, so that nothing remains of what the trainer did before. Refreshing
// resets the working state, which therefore comes last.
static bool restore(Resumption *resumption, Failure *failure) {
    ampc_trainer *trainer = resumption->trainer;
    int64_t total_steps =
        trainer->total_steps ? trainer->total_steps : resumption->summary.total_steps;
    if (!trainer_run(trainer, (ListRun){.list = LIST_INITIALISE}, failure) ||
        !write_tensors(resumption, false, failure) ||
        !trainer_run(trainer, (ListRun){.list = LIST_REFRESH}, failure) ||
        !write_tensors(resumption, true, failure) || !write_fault_site(resumption, failure) ||
        !trainer_set_total_steps(trainer, total_steps, failure) ||
        !DEVICE_CALL(trainer, wait, failure)) {
        return false;
    }
    Windows *windows = &trainer->windows;
    *windows = (Windows){.micro_batches = resumption->summary.pending,
                         .history = windows->history,
                         .metrics = windows->metrics};
    witness_dismiss(trainer);
    adapter_base_resume(&trainer->adapter_base, &resumption->file);
    json_decref(trainer->provenance.frozen);
    trainer->provenance.frozen = json_incref(resumption->frozen.record);
    json_decref(trainer->notes);
    trainer->notes = json_incref(resumption->notes);
    return true;
}

bool trainer_resume(ampc_trainer *trainer, const char *path, Failure *failure) {
    if (!trainer->file.program->trains) {
        return REFUSE(failure, "an inference program has no run to resume; use ampc_load_weights");
    }
    Resumption resumption = {.trainer = trainer, .step = &trainer->file};
    if (!FILE_CALL(failure, safetensors_open(&resumption.file, path, &failure->error))) {
        return false;
    }
    bool resumed = prepare(&resumption, failure);
    if (!resumed) {
        error_context(&failure->error, "%s", path);
    }
    const char *checksum = safetensors_text(&resumption.file, CHECKSUM_KEY);
    resumed =
        resumed &&
        ranks_compare(&trainer->ranks, "their checkpoint", failure, "checksum %s", checksum) &&
        restore(&resumption, failure);
    free(resumption.sources);
    free(resumption.is_used);
    free(resumption.piece);
    json_decref(resumption.notes);
    json_decref(resumption.settings);
    frozen_close(&resumption.frozen);
    safetensors_close(&resumption.file);
    return resumed;
}
