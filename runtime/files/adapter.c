#include "runtime/files/adapter.h"

#include "base/json_text.h"
#include "runtime/files/adapter_config.h"
#include "runtime/files/names.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

LoraLayer lora_layer_at(const StepFile *step, const Layout *layout, size_t index) {
    const StepLora *lora = &step->loras.items[index];
    const char *scope = step_string(step, lora->scope);
    const Tensor *down = layout_find_weight(layout, scope, DOWN_NAME);
    return (LoraLayer){
        .scope = scope,
        .rank = down ? down->variable->type.sizes[0] : 0,
        .alpha = lora->alpha,
        .rslora = lora->rslora,
        .down = down,
        .up = layout_find_weight(layout, scope, UP_NAME),
        .weight = layout_find_weight(layout, scope, WEIGHT_NAME),
    };
}

double lora_plain_alpha(double alpha, int64_t rank, bool rslora) {
    return rslora ? alpha * sqrt((double)rank) : alpha;
}

static bool compare_settings(const LayerSettings *stored, const LoraLayer *layer, Error *error) {
    if (!stored->is_targeted) {
        return FAIL(error,
                    "it holds factors for `%s`, which its `target_modules`, `exclude_modules` or "
                    "`layers_to_transform` leave out",
                    layer->scope);
    }
    if (stored->rank != layer->rank) {
        return FAIL(error,
                    "its `r` or `rank_pattern` gives `%s` the rank %" PRId64
                    ", but the factors have %" PRId64,
                    layer->scope, stored->rank, layer->rank);
    }
    double theirs = lora_plain_alpha(stored->alpha, layer->rank, stored->rslora);
    double ours = lora_plain_alpha(layer->alpha, layer->rank, layer->rslora);
    return !(fabs(theirs - ours) > 1e-6 * fabs(theirs)) ||
           FAIL(error,
                "it scales `%s` by an alpha of %g%s, but the model by %g%s; see its `lora_alpha` "
                "and `alpha_pattern`",
                layer->scope, stored->alpha, stored->rslora ? " with use_rslora" : "", layer->alpha,
                layer->rslora ? " with rslora" : "");
}

static bool check_settings(const Matching *matching, const LoraLayer *layer, Failure *failure) {
    const Match *match = matching_of(matching, layer->down);
    const WeightSource *source = match && match->stored ? &matching->files[match->file] : NULL;
    if (!source || !source->adapter_config) {
        return true;
    }
    OfferedName path;
    snprintf(path.text, sizeof path.text, "%.*s",
             (int)strlen(match->name_in_file) - (int)strlen(DOWN_NAME), match->name_in_file);
    LayerSettings stored;
    if (FILE_CALL(failure, adapter_config_layer(source->adapter_config, path.text, &stored,
                                                &failure->error) &&
                               compare_settings(&stored, layer, &failure->error))) {
        return true;
    }
    error_context(&failure->error, "the adapter in %s", source->path);
    return false;
}

// A published file may leave out the start of a name that peft wants whole.
static json_t *list_other_names(const Matching *matching) {
    json_t *names = json_object();
    for (size_t i = 0; names && i < matching->layout->weight_count; i++) {
        const Tensor *weight = matching->layout->weights[i];
        const char *other = matching_of(matching, weight)->name_in_file;
        errno = 0;
        if (other && !ends_with_part(weight->name, other) &&
            json_object_set_new(names, weight->name, json_string(other)) != 0 && errno == ENOMEM) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

// A checkpoint hands on its own origin. A folder whose name is not UTF-8 goes unnamed.
static json_t *describe_origin(const Matching *matching, const WeightSource *model) {
    json_t *inherited = model ? json_object_get(model->files->metadata, KEY_ORIGIN) : NULL;
    if (json_is_string(inherited)) {
        return json_incref(inherited);
    }
    errno = 0;
    json_t *folder = model && model->is_folder ? json_string(model->path) : NULL;
    if (!folder && errno == ENOMEM) {
        return NULL;
    }
    Path whole;
    json_t *path = folder && realpath(model->path, whole.text) ? json_string(whole.text) : NULL;
    json_t *origin = json_pack("{so? so? so}", "folder", folder, "path", path, "names",
                               list_other_names(matching));
    char *text = json_text_print(origin, JSON_COMPACT);
    json_t *string = json_string(text);
    free(text);
    json_decref(origin);
    return string;
}

bool adapter_base_create(AdapterBase *base, const Matching *matching, Failure *failure) {
    *base = (AdapterBase){.is_given = true};
    const WeightSource *model = NULL;
    for (size_t i = 0; i < matching->step->loras.count; i++) {
        LoraLayer layer = lora_layer_at(matching->step, matching->layout, i);
        if (!check_settings(matching, &layer, failure)) {
            return false;
        }
        const Match *match = matching_of(matching, layer.weight);
        if (!model && match && match->stored && !matching->files[match->file].adapter_config) {
            model = &matching->files[match->file];
        }
    }
    for (size_t i = 0; !matching->step->loras.count && i < matching->file_count; i++) {
        const WeightSource *source = &matching->files[i];
        if (source->is_folder || safetensors_text(source->files, KEY_ORIGIN)) {
            model = source;
        }
    }
    return !(matching->step->loras.count || model) ||
           (base->origin = describe_origin(matching, model)) || OUT_OF_MEMORY(failure);
}

void adapter_base_resume(AdapterBase *base, const Safetensors *checkpoint) {
    json_t *origin = json_object_get(checkpoint->metadata, KEY_ORIGIN);
    if (json_is_string(origin)) {
        json_decref(base->origin);
        base->origin = json_incref(origin);
    }
    base->is_given = true;
}

// The weight that a `lora` adapts or, where it has none in its scope, any of a model that trains
// nothing else.
static const Tensor *find_frozen_base(const StepFile *step, const Layout *layout) {
    for (size_t i = 0; i < step->loras.count; i++) {
        const Tensor *weight = lora_layer_at(step, layout, i).weight;
        if (weight && !weight->variable->trained) {
            return weight;
        }
    }
    const Tensor *frozen = NULL;
    for (size_t i = 0; step->loras.count && i < layout->weight_count; i++) {
        const Tensor *weight = layout->weights[i];
        if (weight->kind == AMPC_PARAM && !is_factor_name(weight->name)) {
            if (weight->variable->trained) {
                return NULL;
            }
            frozen = weight;
        }
    }
    return frozen;
}

bool adapter_base_demand(AdapterBase *base, const StepFile *step, const Layout *layout,
                         Failure *failure) {
    const Tensor *frozen = base->is_given ? NULL : find_frozen_base(step, layout);
    base->is_given = !frozen;
    return !frozen ||
           REFUSE(failure,
                  "LoRA would train on a frozen base that was never loaded: `%s` has its first "
                  "values. Give the base with --weights (ampc_load_weights), or ask for a random "
                  "one with --fresh '*'",
                  frozen->name);
}

void adapter_base_destroy(AdapterBase *base) {
    json_decref(base->origin);
    *base = (AdapterBase){0};
}
