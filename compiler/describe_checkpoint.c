#include "compiler/describe_checkpoint.h"

#include "base/json.h"
#include "base/json_text.h"
#include "runtime/checkpoint.h"

#include <inttypes.h>
#include <string.h>

static json_t *collect_notes(const Safetensors *file) {
    json_t *notes = json_object();
    const char *key;
    json_t *value;
    json_object_foreach(file->metadata, key, value) {
        if (strncmp(key, NOTE_PREFIX, strlen(NOTE_PREFIX)) == 0 && json_is_string(value)) {
            json_object_set(notes, key + strlen(NOTE_PREFIX), value);
        }
    }
    return notes;
}

static bool has_averages(const Safetensors *file) {
    bool found = false;
    for (size_t i = 0; i < file->count; i++) {
        found |= strncmp(file->tensors[i].name, EMA_PREFIX, strlen(EMA_PREFIX)) == 0;
    }
    return found;
}

// Where the first of the weights that it only names came from; or NULL.
static json_t *describe_frozen(const Safetensors *file) {
    const char *text = safetensors_text(file, KEY_FROZEN);
    Error ignored;
    json_t *record = text ? json_text_parse(text, strlen(text), &ignored) : NULL;
    json_t *path = json_object_get(json_object_iter_value(json_object_iter(record)), "path");
    path = json_is_string(path) ? json_incref(path) : NULL;
    json_decref(record);
    return path;
}

bool describe_checkpoint(const Safetensors *file, const char *path, json_t **description,
                         Error *error) {
    Summary summary;
    *description = NULL;
    if (!safetensors_text(file, CHECKPOINT_KEY)) {
        return true;
    }
    if (!checkpoint_summarise(file, &summary, error)) {
        error_context(error, "%s", path);
        return false;
    }
    const struct {
        const char *name;
        json_t *value;
    } fields[] = {
        {"format", json_integer(summary.format)},
        {"release", json_string(safetensors_text(file, KEY_RELEASE))},
        {"window", json_integer(summary.window)},
        {"step", json_integer(summary.step)},
        {"micro_batches", json_integer(summary.micro_batches)},
        {"pending", json_integer(summary.pending)},
        {"total_steps", json_integer(summary.total_steps)},
        // As text, since many readers of JSON cannot hold 64 bits.
        {"seed", json_sprintf("%" PRIu64, (uint64_t)summary.seed)},
        {"loss_scale", number_to_json(summary.loss_scale)},
        {"precision", json_string(safetensors_text(file, KEY_PRECISION))},
        {"batch", json_integer(checkpoint_count(file, KEY_BATCH))},
        {"accumulate", json_integer(checkpoint_count(file, KEY_ACCUMULATE))},
        {"ranks", json_integer(checkpoint_count(file, KEY_RANKS))},
        {"ema", json_boolean(has_averages(file))},
        {"frozen_weights", describe_frozen(file)},
        {"notes", collect_notes(file)},
    };
    *description = json_object();
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        json_object_set_new(*description, fields[i].name, fields[i].value);
    }
    return true;
}
