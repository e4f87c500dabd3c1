#include "runtime/checkpoint.h"

#include "base/json_text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

int64_t checkpoint_count(const Safetensors *file, const char *key) {
    const char *text = safetensors_text(file, key);
    bool is_count = text && *text && !text[strspn(text, "0123456789")];
    return is_count ? strtoll(text, NULL, 10) : -1;
}

bool metadata_set_count(json_t *metadata, const char *key, int64_t count) {
    return json_object_set_new(metadata, key, json_sprintf("%" PRId64, count)) == 0;
}

static bool read_scalar(const Safetensors *file, const char *name, DType dtype, void *value,
                        Error *error) {
    const StoredTensor *tensor = safetensors_find(file, name);
    if (!tensor || tensor->rank != 0) {
        return FAIL(error, "the checkpoint is damaged: it has no scalar `%s`", name);
    }
    return stored_tensor_convert(tensor, 0, 1, dtype, value, error);
}

static bool read_count(const Safetensors *file, const char *name, int64_t most, int64_t *count,
                       Error *error) {
    return read_scalar(file, name, DTYPE_I64, count, error) &&
           ((*count >= 0 && *count <= most) ||
            FAIL(error, "the checkpoint is damaged: `%s` is %" PRId64, name, *count));
}

bool checkpoint_summarise(const Safetensors *file, Summary *summary, Error *error) {
    // Reports carry counts as f64.
    const int64_t most = INT64_C(1) << 53;
    summary->format = checkpoint_count(file, CHECKPOINT_KEY);
    summary->pending = checkpoint_count(file, KEY_PENDING);
    if (summary->format < 1) {
        return FAIL(error, "it is not a checkpoint; to start from its tensors, use --weights");
    }
    if (summary->format > CHECKPOINT_FORMAT) {
        return FAIL(error,
                    "the checkpoint has format %" PRId64 ", and this release reads up to %d; use "
                    "a later ampc",
                    summary->format, CHECKPOINT_FORMAT);
    }
    return (summary->pending >= 0 ||
            FAIL(error, "the checkpoint is damaged: it has no `" KEY_PENDING "`")) &&
           read_count(file, VARIABLE_WINDOW, most, &summary->window, error) &&
           read_count(file, VARIABLE_STEP, INT32_MAX, &summary->step, error) &&
           read_count(file, VARIABLE_MICRO, most, &summary->micro_batches, error) &&
           read_count(file, VARIABLE_TOTAL_STEPS, INT32_MAX, &summary->total_steps, error) &&
           read_scalar(file, VARIABLE_SEED, DTYPE_I64, &summary->seed, error) &&
           read_scalar(file, VARIABLE_SCALE, DTYPE_F64, &summary->loss_scale, error);
}

static bool holds_counter(const StepFile *step, const StepVariable *counter, bool window_is_open) {
    const char *name = step_string(step, counter->name);
    if (step_name_after(step, counter, RESERVED_PREFIX "fault.")) {
        return window_is_open && strcmp(name, RESERVED_PREFIX FAULT_SITE) != 0;
    }
    // A run that was saved after too many skips goes on when it is resumed.
    return strcmp(name, COUNTER_DIVERGENCE) != 0;
}

static bool holds_control(const StepFile *step, const StepVariable *control) {
    const char *name = step_string(step, control->name);
    return !step_name_after(step, control, LOADED_PREFIX) && strcmp(name, VARIABLE_RANK) != 0 &&
           strcmp(name, VARIABLE_RANKS) != 0;
}

bool checkpoint_holds(const StepFile *step, const StepVariable *variable, bool window_is_open) {
    switch ((Role)variable->role) {
    case ROLE_PARAMETER:
    case ROLE_STATE:
    case ROLE_OPTIMIZER:
    case ROLE_EMA:
    case ROLE_STEP:
    case ROLE_SCALE:
        return true;
    case ROLE_CONTROL:
        return holds_control(step, variable);
    case ROLE_COUNTER:
        return holds_counter(step, variable, window_is_open);
    case ROLE_WORKING:
    case ROLE_GRADIENT:
    case ROLE_TOTAL:
        return window_is_open;
    case ROLE_BATCH:
    case ROLE_INPUT:
    case ROLE_COPY:
    case ROLE_PACKED:
    case ROLE_REPORT:
    case ROLE_RESULT:
    case ROLE_OUTPUT:
    case ROLE_LAZY:
        break;
    }
    return false;
}

bool checkpoint_holds_for_each_rank(const StepVariable *variable) {
    return variable->role == ROLE_COUNTER || variable->role == ROLE_WORKING ||
           variable->role == ROLE_GRADIENT || variable->role == ROLE_TOTAL;
}

RankName checkpoint_name_for(int rank, const char *name) {
    RankName own;
    size_t prefix = strnlen(name, strlen(RESERVED_PREFIX));
    if (rank == 0) {
        snprintf(own.text, sizeof own.text, "%s", name);
    } else {
        snprintf(own.text, sizeof own.text, RESERVED_PREFIX "rank.%d.%s", rank, name + prefix);
    }
    return own;
}

// Those that training reads, as JSON with sorted keys, so that equal inputs give equal text.
static json_t *describe_inputs(const StepFile *step) {
    json_t *inputs = json_object();
    bool described = inputs;
    for (size_t i = 0; described && i < step->variables.count; i++) {
        const StepVariable *variable = &step->variables.items[i];
        if ((variable->role == ROLE_BATCH || variable->role == ROLE_INPUT) &&
            (variable->readers & TRAINING_LISTS) &&
            !step_name_after(step, variable, RESERVED_PREFIX)) {
            described = json_object_set_new(inputs, step_string(step, variable->name),
                                            json_string(type_name(variable->type).text)) == 0;
        }
    }
    char *text = described ? json_text_print(inputs, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    json_t *description = json_string(text);
    free(text);
    json_decref(inputs);
    return description;
}

json_t *checkpoint_settings(const StepFile *step, int ranks) {
    const StepProgram *program = step->program;
    json_t *settings = json_pack("{ss}", KEY_PRECISION, dtype_name((DType)program->precision));
    if (!metadata_set_count(settings, KEY_BATCH, program->batch) ||
        !metadata_set_count(settings, KEY_ACCUMULATE, program->accumulate) ||
        !metadata_set_count(settings, KEY_RANKS, ranks) ||
        json_object_set_new(settings, KEY_INPUTS, describe_inputs(step)) != 0) {
        json_decref(settings);
        return NULL;
    }
    return settings;
}
