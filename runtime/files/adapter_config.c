#include "runtime/files/adapter_config.h"

#include "base/integer.h"
#include "base/json_text.h"
#include "base/pattern.h"
#include "runtime/files/names.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    DEFAULT_RANK = 8,
    DEFAULT_ALPHA = 8,
    MAX_PATTERNS = 10000,
};

enum {
    INTEGER = 1 << JSON_INTEGER,
    NUMBER = INTEGER | 1 << JSON_REAL,
    FLAG = 1 << JSON_TRUE | 1 << JSON_FALSE | 1 << JSON_NULL,
    TEXT = 1 << JSON_STRING | 1 << JSON_NULL,
    LIST = 1 << JSON_ARRAY | 1 << JSON_NULL,
    MAP = 1 << JSON_OBJECT | 1 << JSON_NULL,
};

// The keys of LoraConfig, in three tables.

static const struct {
    const char *key;
    unsigned types, item_types;
    const char *in_words;
} honoured[] = {
    {"peft_type", TEXT, 0, "a string"},
    {"init_lora_weights", FLAG | TEXT, 0, "true, false or a string"},
    {"r", INTEGER, 0, "an integer"},
    {"lora_alpha", NUMBER, 0, "a number"},
    {"use_rslora", FLAG, 0, "true or false"},
    {"rank_pattern", MAP, INTEGER, "a map from patterns to integers"},
    {"alpha_pattern", MAP, NUMBER, "a map from patterns to numbers"},
    {"target_modules", TEXT | LIST, 1 << JSON_STRING, "a pattern or a list of names"},
    {"exclude_modules", TEXT | LIST, 1 << JSON_STRING, "a pattern or a list of names"},
    {"layers_to_transform", INTEGER | LIST, INTEGER, "an integer or a list of them"},
};

static const char *const harmless[] = {
    // These say where the adapter came from, and how to train it.
    "auto_mapping", "base_model_name_or_path", "inference_mode", "lora_dropout", "peft_version",
    "revision", "runtime_config", "task_type",
    // These decide which tensors the file holds, all of which must load.
    "bias", "ensure_weight_tying", "layers_pattern", "modules_to_save",
    // These concern merging; the factors mean the same either way.
    "fan_in_fan_out", "merge_weights",
    // These count only along with another key.
    "corda_config", "eva_config", "loftq_config", "megatron_core", "qalora_group_size"};

static const struct {
    const char *key, *method;
} unsupported[] = {
    {"alora_invocation_tokens", "Activated LoRA"},
    {"arrow_config", "Arrow routing"},
    {"layer_replication", "the replication of layers"},
    {"lora_bias", "a bias in lora_B"},
    {"megatron_config", "Megatron's parallel layers"},
    {"target_parameters", "LoRA on bare parameters"},
    {"trainable_token_indices", "the training of single tokens"},
    {"use_dora", "DoRA"},
    {"use_qalora", "QA-LoRA"},
};

// As Python judges it.
static bool is_true(const json_t *value) {
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

static bool has_types(json_t *value, unsigned types, unsigned item_types) {
    bool fits = types >> json_typeof(value) & 1;
    for (size_t i = 0; i < json_array_size(value); i++) {
        fits &= item_types >> json_typeof(json_array_get(value, i)) & 1;
    }
    const char *key;
    json_t *item;
    json_object_foreach(value, key, item) {
        fits &= item_types >> json_typeof(item) & 1;
    }
    return fits;
}

static bool check_key(const char *key, json_t *value, Error *error) {
    for (int i = 0; i < COUNT_OF(honoured); i++) {
        if (strcmp(key, honoured[i].key) != 0) {
            continue;
        }
        if (json_array_size(value) + json_object_size(value) > MAX_PATTERNS) {
            return FAIL(error, "`%s` has more than the limit of %d items", key, MAX_PATTERNS);
        }
        return has_types(value, honoured[i].types, honoured[i].item_types) ||
               FAIL(error, "`%s` must be %s", key, honoured[i].in_words);
    }
    bool is_harmless = !is_true(value);
    for (int i = 0; i < COUNT_OF(harmless); i++) {
        is_harmless |= strcmp(key, harmless[i]) == 0;
    }
    for (int i = 0; !is_harmless && i < COUNT_OF(unsupported); i++) {
        if (strcmp(key, unsupported[i].key) == 0) {
            return FAIL(error, "`%s` asks for %s, which ampc does not implement", key,
                        unsupported[i].method);
        }
    }
    return is_harmless ||
           FAIL(error,
                "`%s` is set, and ampc does not know that key; remove it if it changes no result",
                key);
}

// With the others, such as PiSSA, OLoRA, CorDA and LoftQ, peft changes the base as it loads.
static bool leaves_the_base(const char *method) {
    return !method || !*method || strcasecmp(method, "gaussian") == 0 ||
           strcmp(method, "eva") == 0 || strcmp(method, "orthogonal") == 0;
}

bool adapter_config_check(json_t *config, Error *error) {
    const char *type = json_text_at(config, "peft_type");
    if (type && strcmp(type, "LORA") != 0) {
        return FAIL(error, "`peft_type` is %s, and ampc implements only LORA", type);
    }
    const char *method = json_text_at(config, "init_lora_weights");
    if (!leaves_the_base(method)) {
        return FAIL(error,
                    "`init_lora_weights` is \"%s\", so the adapter belongs to a changed base. peft "
                    "can convert it to plain LoRA, with path_initial_model_for_weight_conversion, "
                    "or merge it, with merge_and_unload()",
                    method);
    }
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value) {
        if (!check_key(key, value, error)) {
            return false;
        }
    }
    return true;
}

// The first pattern that fits counts. Where none does, *value stays.
static bool apply_patterns(json_t *config, const char *key, const char *path, json_t **value,
                           Error *error) {
    const char *pattern;
    json_t *own;
    json_object_foreach(json_object_get(config, key), pattern, own) {
        bool fits;
        if (!pattern_ends_path(pattern, path, &fits, error)) {
            error_context(error, "`%s`", key);
            return false;
        }
        if (fits) {
            *value = own;
            break;
        }
    }
    return true;
}

// A pattern that cannot be judged gives `otherwise`, since the file's tensors tell as much.
static bool names_layer(const json_t *modules, const char *path, bool otherwise) {
    bool fits = false;
    Error unjudged;
    if (json_is_string(modules)) {
        const char *pattern = json_string_value(modules);
        return strcasecmp(pattern, "all-linear") == 0 ||
               (pattern_matches(pattern, path, &fits, &unjudged) ? fits : otherwise);
    }
    for (size_t i = 0; !fits && i < json_array_size(modules); i++) {
        fits = ends_with_part(path, json_string_value(json_array_get(modules, i)));
    }
    return json_is_array(modules) ? fits : otherwise;
}

static bool lists_number(const json_t *numbers, long number) {
    bool found = json_is_integer(numbers) && json_integer_value(numbers) == number;
    for (size_t i = 0; i < json_array_size(numbers); i++) {
        found |= json_integer_value(json_array_get(numbers, i)) == number;
    }
    return found;
}

// A layer that `target_modules` names by its whole path needs no number.
static bool is_transformed(json_t *config, const char *path) {
    const json_t *numbers = json_object_get(config, "layers_to_transform");
    const json_t *targets = json_object_get(config, "target_modules");
    bool found = !json_is_integer(numbers) && !json_array_size(numbers);
    for (const char *dot = path; !found && (dot = strchr(dot, '.')); dot++) {
        found = begins_with_number(dot + 1) && lists_number(numbers, strtol(dot + 1, NULL, 10));
    }
    for (size_t i = 0; !found && i < json_array_size(targets); i++) {
        found = strcmp(path, json_string_value(json_array_get(targets, i))) == 0;
    }
    return found;
}

bool adapter_config_layer(json_t *config, const char *path, LayerSettings *settings, Error *error) {
    json_t *rank = json_object_get(config, "r");
    json_t *alpha = json_object_get(config, "lora_alpha");
    if (!apply_patterns(config, "rank_pattern", path, &rank, error) ||
        !apply_patterns(config, "alpha_pattern", path, &alpha, error)) {
        return false;
    }
    *settings = (LayerSettings){
        .is_targeted = names_layer(json_object_get(config, "target_modules"), path, true) &&
                       !names_layer(json_object_get(config, "exclude_modules"), path, false) &&
                       is_transformed(config, path),
        .rslora = json_is_true(json_object_get(config, "use_rslora")),
        .rank = rank ? json_integer_value(rank) : DEFAULT_RANK,
        .alpha = alpha ? json_number_value(alpha) : DEFAULT_ALPHA,
    };
    return true;
}
