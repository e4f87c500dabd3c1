#include "runtime/files/adapter_plan.h"

#include "base/json_text.h"
#include "runtime/files/names.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    LoraLayer lora;
    OfferedName path; // Its name for peft.
} Layer;

// What becomes of a weight other than a factor.
typedef struct {
    size_t module_length; // Of the scope that is saved whole, with its dot; or 0.
    bool is_lone_bias;    // Saved, though the rest of its layer is not.
} Keeping;

typedef struct {
    const StepFile *step;
    const Layout *layout;
    json_t *origin;
    Layer *layers;
    size_t count;
    Keeping *keepings; // In the order of the layout's weights.
    bool rslora, has_lone_biases;
} Planner;

static const char *name_for_peft(const Planner *planner, const Tensor *weight) {
    const json_t *other = json_object_get(json_object_get(planner->origin, "names"), weight->name);
    return json_is_string(other) ? json_string_value(other) : weight->name;
}

static const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static OfferedName scope_of(const char *name) {
    OfferedName scope;
    int length = (int)(last_part(name) - name);
    snprintf(scope.text, sizeof scope.text, "%.*s", length ? length - 1 : 0, name);
    return scope;
}

// Layers

// Whether the layer's own weight is [out, in], or with `transposed`, [in, out].
static bool weight_fits(const LoraLayer *layer, bool transposed) {
    Type type = layer->weight->variable->type;
    return type.rank == 2 && type.sizes[transposed] == layer->up->variable->type.sizes[0] &&
           type.sizes[!transposed] == layer->down->variable->type.sizes[1];
}

static bool check_layer(const LoraLayer *layer, Failure *failure) {
    if (!layer->down || !layer->up || !layer->weight ||
        !(weight_fits(layer, false) || weight_fits(layer, true))) {
        return REFUSE(failure,
                      "the `lora` in the scope `%s` has no `weight` of its sizes there to adapt; "
                      "call `linear` and `lora` in one scope, such as that of a function",
                      layer->scope);
    }
    return isfinite(layer->alpha) ||
           REFUSE(failure, "the `lora` in the scope `%s` has no constant alpha", layer->scope);
}

// peft takes the first pattern that ends a path, so `fc` must follow `block.fc`.
static int longer_path_first(const void *a, const void *b) {
    const char *first = ((const Layer *)a)->path.text;
    const char *second = ((const Layer *)b)->path.text;
    if (strlen(first) == strlen(second)) {
        return strcmp(first, second);
    }
    return strlen(first) > strlen(second) ? -1 : 1;
}

// peft has one rule for the scales of all layers.
static bool list_layers(Planner *planner, Failure *failure) {
    planner->rslora = true;
    for (size_t i = 0; i < planner->count; i++) {
        LoraLayer lora = lora_layer_at(planner->step, planner->layout, i);
        if (!check_layer(&lora, failure)) {
            return false;
        }
        planner->layers[i] = (Layer){lora, scope_of(name_for_peft(planner, lora.weight))};
        planner->rslora &= lora.rslora;
    }
    for (size_t i = 0; !planner->rslora && i < planner->count; i++) {
        LoraLayer *lora = &planner->layers[i].lora;
        lora->alpha = lora_plain_alpha(lora->alpha, lora->rank, lora->rslora);
    }
    qsort(planner->layers, planner->count, sizeof(Layer), longer_path_first);
    return true;
}

// What else training changes

static bool refuse_change(const Tensor *weight, Failure *failure) {
    return REFUSE(failure,
                  weight->kind == AMPC_STATE
                      ? "training changes a `state`, `%s`, which is in no layer that an adapter "
                        "can hold whole; freeze it, or use --export"
                      : "`%s` is trained, but an adapter holds only `lora` factors, biases, and "
                        "whole layers that have no `lora`; narrow `trainable`, or use --export",
                  weight->name);
}

static bool keep_module(Planner *planner, size_t index, Failure *failure) {
    const Tensor *const *weights = planner->layout->weights;
    const char *name = weights[index]->name;
    size_t length = (size_t)(last_part(name) - name);
    size_t kept = planner->keepings[index].module_length;
    if (kept && kept <= length) {
        return true;
    }
    size_t at = index;
    while (at > 0 && strncmp(weights[at - 1]->name, name, length) == 0) {
        at--;
    }
    for (; at < planner->layout->weight_count && !strncmp(weights[at]->name, name, length); at++) {
        if (is_factor_name(weights[at]->name)) {
            return refuse_change(weights[index], failure);
        }
        planner->keepings[at].module_length = length;
    }
    return true;
}

static bool is_lone_bias(const Layout *layout, const Tensor *tensor) {
    const Tensor *weight = layout_find_weight(layout, scope_of(tensor->name).text, WEIGHT_NAME);
    return tensor->kind == AMPC_PARAM && ends_with_part(tensor->name, "bias") && weight &&
           !weight->variable->trained;
}

static bool is_adapter_factor(const Planner *planner, const Tensor *tensor) {
    OfferedName layer = scope_of(scope_of(tensor->name).text);
    bool found = false;
    for (size_t i = 0; is_factor_name(tensor->name) && !found && i < planner->count; i++) {
        found = strcmp(planner->layers[i].lora.scope, layer.text) == 0;
    }
    return found;
}

static bool is_changed(const Planner *planner, const Tensor *tensor) {
    if (tensor->kind == AMPC_STATE) {
        return step_find_variable(planner->step, WORKING_PREFIX, tensor->name, "");
    }
    return tensor->kind == AMPC_PARAM && tensor->variable->trained &&
           !is_adapter_factor(planner, tensor);
}

static int compare_with_weight(const void *name, const void *weight) {
    return strcmp(name, (*(const Tensor *const *)weight)->name);
}

// In the model's order, so that a refusal names the first.
static bool list_changes(Planner *planner, Failure *failure) {
    const Layout *layout = planner->layout;
    for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count;
         tensor++) {
        if (!is_changed(planner, tensor)) {
            continue;
        }
        const Tensor **place = bsearch(tensor->name, layout->weights, layout->weight_count,
                                       sizeof *layout->weights, compare_with_weight);
        size_t index = (size_t)(place - layout->weights);
        if (is_lone_bias(layout, tensor)) {
            planner->keepings[index].is_lone_bias = planner->has_lone_biases = true;
        } else if (!keep_module(planner, index, failure)) {
            return false;
        }
    }
    return true;
}

// The plan. These give NULL or false where memory runs out, or a name is not UTF-8.

static json_t *unless_failed(json_t *value, bool sound) {
    if (!sound) {
        json_decref(value);
    }
    return sound ? value : NULL;
}

// Names the layers as people do, by a word such as q_proj, where all of that name are adapted.
static bool word_will_do(const Planner *planner, const char *word) {
    size_t adapted = 0;
    for (size_t i = 0; i < planner->count; i++) {
        adapted += ends_with_part(planner->layers[i].path.text, word);
    }
    size_t all = 0;
    for (size_t i = 0; i < planner->layout->weight_count; i++) {
        const char *name = name_for_peft(planner, planner->layout->weights[i]);
        all += ends_with_part(name, "weight") && ends_with_part(scope_of(name).text, word);
    }
    return adapted == all && !begins_with_number(word);
}

static json_t *describe_targets(const Planner *planner) {
    json_t *targets = json_array();
    json_t *words = json_object();
    bool sound = true;
    for (size_t i = 0; sound && i < planner->count; i++) {
        const char *path = planner->layers[i].path.text;
        const char *word = last_part(path);
        bool is_new = !json_object_get(words, word);
        sound = !is_new ||
                json_object_set_new(words, word, json_boolean(word_will_do(planner, word))) == 0;
        bool will_do = json_is_true(json_object_get(words, word));
        if (sound && (is_new || !will_do)) {
            sound = json_array_append_new(targets, json_string(will_do ? word : path)) == 0;
        }
    }
    json_decref(words);
    return unless_failed(targets, sound);
}

static double number_of(const Layer *layer, bool is_rank) {
    return is_rank ? (double)layer->lora.rank : layer->lora.alpha;
}

static json_t *describe_number(const Layer *layer, bool is_rank) {
    double number = number_of(layer, is_rank);
    bool is_whole = number == floor(number) && fabs(number) < 0x1p53;
    return is_whole ? json_integer((json_int_t)number) : json_real(number);
}

// Empty where all layers agree. A key is a regular expression, in which a dot may stay as it is.
static json_t *describe_pattern(const Planner *planner, bool is_rank) {
    bool differ = false;
    for (size_t i = 0; i < planner->count; i++) {
        differ |= number_of(&planner->layers[i], is_rank) != number_of(planner->layers, is_rank);
    }
    json_t *pattern = json_object();
    bool sound = true;
    for (size_t i = 0; differ && sound && i < planner->count; i++) {
        char key[2 * sizeof(OfferedName)] = {0};
        char *end = key;
        for (const char *at = planner->layers[i].path.text; *at; *end++ = *at++) {
            end = stpcpy(end, strchr("\\^$*+?{}[]|()", *at) ? "\\" : "");
        }
        sound = !json_object_set_new(pattern, key, describe_number(&planner->layers[i], is_rank));
    }
    return unless_failed(pattern, sound);
}

// peft would also take every other module whose path ends with this one's, even within a word. Such
// a module goes unlisted, and peft then loads its tensors over the base's.
static bool is_ambiguous(const Planner *planner, const char *start, size_t length) {
    for (size_t i = 0; i < planner->layout->weight_count; i++) {
        const char *name = name_for_peft(planner, planner->layout->weights[i]);
        if (*name && memmem(name + 1, strlen(name + 1), start, length)) {
            return true;
        }
    }
    return false;
}

static json_t *describe_modules(const Planner *planner) {
    const Tensor *const *weights = planner->layout->weights;
    const Tensor *tied = layout_tied_embedding(planner->layout);
    json_t *modules = json_array();
    bool sound = modules;
    for (size_t i = 0; sound && i < planner->layout->weight_count; i++) {
        size_t own_length = planner->keepings[i].module_length;
        const char *name = name_for_peft(planner, weights[i]);
        size_t rest = strlen(weights[i]->name) - own_length;
        bool is_first = i == 0 || strncmp(weights[i - 1]->name, weights[i]->name, own_length) != 0;
        if (own_length && is_first && strlen(name) > rest &&
            !is_ambiguous(planner, name, strlen(name) - rest)) {
            sound = !json_array_append_new(modules, json_stringn(name, strlen(name) - rest - 1));
        }
        if (sound && own_length && weights[i] == tied) {
            sound = !json_array_append_new(modules, json_string(HEAD_LAYER));
        }
    }
    if (sound && !json_array_size(modules)) {
        json_decref(modules);
        return json_null();
    }
    return unless_failed(modules, sound);
}

static json_t *describe_config(const Planner *planner) {
    // A square weight does not tell, and peft then goes by the class of its layer.
    bool transposed = false;
    for (size_t i = 0; i < planner->count; i++) {
        transposed |= !weight_fits(&planner->layers[i].lora, false);
    }
    // clang-format off
    return json_pack("{ss ss? sO? so so so so so sb so sb ss sb}",
        "peft_type", "LORA",
        "task_type", layout_task(planner->layout),
        "base_model_name_or_path", json_object_get(planner->origin, "folder"),
        "target_modules", describe_targets(planner),
        "r", describe_number(planner->layers, true),
        "lora_alpha", describe_number(planner->layers, false),
        "rank_pattern", describe_pattern(planner, true),
        "alpha_pattern", describe_pattern(planner, false),
        "use_rslora", planner->rslora,
        "modules_to_save", describe_modules(planner),
        "fan_in_fan_out", transposed,
        "bias", planner->has_lone_biases ? "all" : "none",
        "inference_mode", true);
    // clang-format on
}

static bool add_tensor(json_t *tensors, const char *start, const char *end, const Tensor *weight) {
    char name[2 * sizeof(OfferedName)];
    snprintf(name, sizeof name, ADAPTER_PREFIX "%s%s", start, end);
    return !json_object_set_new(tensors, name, weight ? json_string(weight->name) : json_null());
}

// peft demands every tensor of a module that is saved, and unties a head from a saved embedding.
static bool add_kept(const Planner *planner, size_t index, const Tensor *tied, json_t *tensors) {
    const Tensor *weight = planner->layout->weights[index];
    const char *name = name_for_peft(planner, weight);
    if (planner->keepings[index].module_length) {
        return add_tensor(tensors, name, "", weight) &&
               (weight != tied || add_tensor(tensors, HEAD_LAYER, WEIGHT_NAME, weight)) &&
               (!ends_with_part(name, "running_mean") ||
                add_tensor(tensors, scope_of(name).text, "." COUNTER_NAME, NULL));
    }
    bool is_adapted = layout_find_weight(planner->layout, scope_of(weight->name).text, DOWN_NAME);
    return !planner->keepings[index].is_lone_bias ||
           add_tensor(tensors, scope_of(name).text, is_adapted ? ".base_layer.bias" : ".bias",
                      weight);
}

static json_t *describe_tensors(const Planner *planner) {
    const Tensor *tied = layout_tied_embedding(planner->layout);
    json_t *tensors = json_object();
    bool sound = true;
    for (size_t i = 0; sound && i < planner->count; i++) {
        const Layer *layer = &planner->layers[i];
        sound = add_tensor(tensors, layer->path.text, DOWN_NAME, layer->lora.down) &&
                add_tensor(tensors, layer->path.text, UP_NAME, layer->lora.up);
    }
    for (size_t i = 0; sound && i < planner->layout->weight_count; i++) {
        sound = add_kept(planner, i, tied, tensors);
    }
    return unless_failed(tensors, sound);
}

static bool prepare(Planner *planner, const json_t *origin, Failure *failure) {
    if (!planner->count) {
        return REFUSE(failure, "the model calls no `lora`, so it has no adapter; use --export");
    }
    errno = 0;
    planner->origin = origin ? json_text_parse(json_string_value(origin),
                                               json_string_length(origin), &failure->error)
                             : NULL;
    if (origin && !planner->origin) {
        file_status(false, failure);
        error_context(&failure->error, "`" KEY_ORIGIN "`");
        return false;
    }
    planner->layers = calloc(planner->count, sizeof *planner->layers);
    planner->keepings = calloc(planner->layout->weight_count + 1, sizeof *planner->keepings);
    return ((planner->layers && planner->keepings) || OUT_OF_MEMORY(failure)) &&
           list_layers(planner, failure) && list_changes(planner, failure);
}

json_t *adapter_plan(const StepFile *step, const Layout *layout, const AdapterBase *base,
                     Failure *failure) {
    Planner planner = {.step = step, .layout = layout, .count = step->loras.count};
    json_t *plan = NULL;
    if (prepare(&planner, base->origin, failure)) {
        errno = 0;
        plan = json_pack("{so so}", "config", describe_config(&planner), "tensors",
                         describe_tensors(&planner));
        if (!plan) {
            (void)REFUSE_TEXT(failure, "a layer's name is not UTF-8");
        }
    }
    json_decref(planner.origin);
    free(planner.layers);
    free(planner.keepings);
    return plan;
}

bool adapter_plan_record(const StepFile *step, const Layout *layout, const AdapterBase *base,
                         json_t *metadata, Failure *failure) {
    if (base->origin && json_object_set(metadata, KEY_ORIGIN, base->origin) != 0) {
        return OUT_OF_MEMORY(failure);
    }
    if (!step->loras.count) {
        return true;
    }
    Failure refusal;
    json_t *plan = adapter_plan(step, layout, base, &refusal);
    if (!plan && refusal.status != AMPC_OUT_OF_MEMORY) {
        // The names in it need not be UTF-8.
        for (char *at = refusal.error.message; *at; at++) {
            *at = (char)((unsigned char)*at < 0x80 ? *at : '?');
        }
        plan = json_pack("{ss}", "refusal", refusal.error.message);
    }
    char *text = json_text_print(plan, JSON_COMPACT);
    bool recorded = json_object_set_new(metadata, KEY_ADAPTER, json_string(text)) == 0;
    free(text);
    json_decref(plan);
    return recorded || OUT_OF_MEMORY(failure);
}
