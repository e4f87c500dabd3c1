// Loads weights.
#include "runtime/trainer.h"

#include "runtime/constants.h"
#include "runtime/files/head_start.h"
#include "runtime/files/leftovers.h"
#include "runtime/holdings.h"
#include "runtime/transfer.h"

#include <jansson.h>
#include <stdlib.h>

static bool load_tensor(ampc_trainer *trainer, const StepVariable *variable, const Match *match,
                        Piece *piece, Failure *failure) {
    const StoredTensor *stored = match->stored;
    if (stored && !transfer_in(trainer, stored, variable, piece, failure)) {
        return false;
    }
    // LIST_DERIVE computes afresh whichever of these no file held.
    uint8_t is_loaded = stored != NULL;
    return !match->loaded || match->is_fresh ||
           DEVICE_CALL(trainer, write, variable_span(match->loaded), &is_loaded, failure);
}

static bool load_matches(ampc_trainer *trainer, const Match *matches, Failure *failure) {
    Piece *piece = malloc(sizeof *piece);
    bool loaded = piece || OUT_OF_MEMORY(failure);
    for (size_t i = 0; loaded && i < trainer->layout.tensor_count; i++) {
        loaded =
            load_tensor(trainer, trainer->layout.tensors[i].variable, &matches[i], piece, failure);
    }
    free(piece);
    return loaded && trainer_compute_first_values(trainer, LIST_DERIVE, failure);
}

static bool load_updates(ampc_trainer *trainer, const HeadStart *start, Failure *failure) {
    const StepVariable *step = step_find_variable(&trainer->file, VARIABLE_STEP, "", "");
    return !start->is_taken || !step ||
           DEVICE_CALL(trainer, write, variable_span(step), &start->updates, failure);
}

// Ranks that began with different weights would stay apart for good.
static bool compare_matches(ampc_trainer *trainer, const Match *matches, Failure *failure) {
    for (size_t i = 0; trainer->ranks.peers && i < trainer->layout.tensor_count; i++) {
        const Tensor *tensor = &trainer->layout.tensors[i];
        const StoredTensor *stored = matches[i].stored;
        uint32_t checksum = 0;
        if (stored &&
            !FILE_CALL(failure, stored_tensor_checksum(stored, &checksum, &failure->error))) {
            return false;
        }
        if ((tensor_is_weight(tensor) || tensor->kind == AMPC_OPTIMIZER_STATE) &&
            !ranks_compare(&trainer->ranks, tensor->name, failure, "checksum %08x", checksum)) {
            return false;
        }
    }
    return true;
}

typedef struct {
    const Matching *matching;
    size_t file;
} Giver;

// A tensor that is simply missing counts as the file's to give.
static bool gives(const void *context, const char *name) {
    const Giver *giver = context;
    const Match *match =
        matching_of(giver->matching, layout_find_weight(giver->matching->layout, name, ""));
    return match &&
           (match->stored ? match->file == giver->file : !match->is_fresh && !match->loaded);
}

// Before shapes are compared, since a key tells more than the many tensors that it sizes.
static bool check_configs(const Matching *matching, Failure *failure) {
    for (size_t i = 0; i < matching->file_count; i++) {
        Donor donor = {matching->files[i].path, gives, &(Giver){matching, i}};
        if (!matching->files[i].adapter_config &&
            !constants_check_config(matching->step, &donor, failure)) {
            return false;
        }
    }
    return true;
}

static bool check_checkpoints(const Matching *matching, Failure *failure) {
    for (size_t i = 0; i < matching->file_count; i++) {
        Donor donor = {matching->files[i].path, gives, &(Giver){matching, i}};
        if (!constants_check_checkpoint(matching->step, matching->files[i].files, &donor,
                                        failure)) {
            error_context(&failure->error, "%s", donor.path);
            return false;
        }
    }
    return true;
}

// The trainer's notes, and over them those that came with the weights.
static bool gather_notes(const ampc_trainer *trainer, const Matching *matching, json_t *notes,
                         Failure *failure) {
    bool gathered = notes && (!trainer->notes || json_object_update(notes, trainer->notes) == 0);
    for (size_t i = 0; gathered && i < matching->file_count; i++) {
        gathered = export_copy_notes(notes, matching->files[i].files->metadata);
    }
    return gathered || OUT_OF_MEMORY(failure);
}

static bool note_source(const Matching *matching, const Tensor *weight, json_t *record,
                        Error *error) {
    const Match *match = matching_of(matching, weight);
    if (!match->stored) {
        // It keeps its values, unless they are derived anew.
        if (match->loaded && !match->is_fresh) {
            json_object_del(record, weight->name);
        }
        return true;
    }
    const WeightSource *source = &matching->files[match->file];
    const StoredTensor *stored = match->stored;
    frozen_trace(&matching->frozen[match->file], &source, &stored);
    return frozen_note(record, weight->name, weight->variable, source, stored, error);
}

// The trainer's record of its frozen weights, as it will be; and the paths that are being loaded.
static bool note_sources(const ampc_trainer *trainer, const Matching *matching, Provenance *noted,
                         Failure *failure) {
    *noted = (Provenance){json_object(), json_array()};
    json_t *before = trainer->provenance.frozen;
    bool is_noted = (noted->frozen && noted->paths &&
                     (!before || !json_object_update(noted->frozen, before))) ||
                    OUT_OF_MEMORY(failure);
    for (size_t i = 0; is_noted && i < trainer->layout.weight_count; i++) {
        const Tensor *weight = trainer->layout.weights[i];
        if (trainer->file.program->trains && weight->kind == AMPC_PARAM &&
            !weight->variable->trained) {
            is_noted =
                FILE_CALL(failure, note_source(matching, weight, noted->frozen, &failure->error));
        }
    }
    for (size_t i = 0; is_noted && i < matching->request->path_count; i++) {
        Path path;
        is_noted = !realpath(matching->request->paths[i], path.text) ||
                   !json_array_append_new(noted->paths, json_string_nocheck(path.text)) ||
                   OUT_OF_MEMORY(failure);
    }
    return is_noted;
}

void provenance_destroy(Provenance *provenance) {
    json_decref(provenance->frozen);
    json_decref(provenance->paths);
    *provenance = (Provenance){0};
}

bool trainer_load_weights(ampc_trainer *trainer, ampc_weights *weights, Failure *failure) {
    Matching matching = {&trainer->file, &trainer->layout, weights,
                         .accepts_changes = trainer->accepts_changes};
    Provenance provenance = {0};
    AdapterBase base = {0};
    HeadStart start = {0};
    json_t *notes = json_object();
    bool loaded =
        trainer_allows_writes(trainer, failure) && matching_create(&matching, failure) &&
        check_configs(&matching, failure) && head_start_match(&matching, &start, failure) &&
        matching_complete(&matching, failure) &&
        leftovers_check(&matching, &trainer->warning, failure) &&
        adapter_base_create(&base, &matching, failure) &&
        (trainer->accepts_changes || check_checkpoints(&matching, failure)) &&
        gather_notes(trainer, &matching, notes, failure) &&
        note_sources(trainer, &matching, &provenance, failure) &&
        compare_matches(trainer, matching.matches, failure) &&
        load_updates(trainer, &start, failure) && load_matches(trainer, matching.matches, failure);
    adapter_base_destroy(loaded ? &trainer->adapter_base : &base);
    json_decref(loaded ? trainer->notes : notes);
    provenance_destroy(loaded ? &trainer->provenance : &provenance);
    if (loaded) {
        trainer->provenance = provenance;
        trainer->adapter_base = base;
        trainer->notes = notes;
        head_start_warn(&start, &trainer->warning);
    }
    matching_destroy(&matching);
    weights->warning = loaded && trainer->warning.message[0] ? trainer->warning.message : NULL;
    return loaded;
}
