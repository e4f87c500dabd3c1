#include "runtime/constants.h"

#include "base/config.h"
#include "base/json_text.h"
#include "runtime/listing.h"

#include <stdlib.h>
#include <string.h>

static const StepConstant *find_constant(const StepFile *step, const char *name) {
    for (size_t i = 0; name && i < step->constants.count; i++) {
        if (strcmp(step_string(step, step->constants.items[i].name), name) == 0) {
            return &step->constants.items[i];
        }
    }
    return NULL;
}

const char *constants_find(const StepFile *step, const char *name) {
    const StepConstant *constant = find_constant(step, name);
    return constant ? step_string(step, constant->value) : NULL;
}

const char *constants_find_size(const StepFile *step, int64_t size) {
    const char *found = NULL;
    int count = 0;
    for (size_t i = 0; i < step->constants.count; i++) {
        const StepConstant *constant = &step->constants.items[i];
        const char *name = step_string(step, constant->name);
        if (constant->sizes_input && strcmp(name, "batch") != 0 &&
            strtoll(step_string(step, constant->value), NULL, 10) == size) {
            found = name;
            count++;
        }
    }
    return count == 1 ? found : NULL;
}

static bool shapes_forward(const StepConstant *constant) {
    return constant->shapes_training || constant->shapes_evaluation;
}

json_t *constants_describe(const StepFile *step) {
    size_t room = sizeof "{}";
    for (size_t i = 0; i < step->constants.count; i++) {
        room += strlen(step_string(step, step->constants.items[i].name)) +
                strlen(step_string(step, step->constants.items[i].value)) + strlen(",\"\":");
    }
    char *text = malloc(room);
    if (!text) {
        return NULL;
    }
    size_t length = 0;
    for (size_t i = 0; i < step->constants.count; i++) {
        const StepConstant *constant = &step->constants.items[i];
        if (shapes_forward(constant)) {
            length += (size_t)snprintf(text + length, room - length, "%s\"%s\":%s",
                                       length ? "," : "", step_string(step, constant->name),
                                       step_string(step, constant->value));
        }
    }
    json_t *description = json_sprintf("{%.*s}", (int)length, text);
    free(text);
    return description;
}

// Comparing

typedef struct {
    const StepFile *step;
    const Donor *donor; // May be NULL.
    json_t *theirs;     // The file's config, or its consts.
    Listing differences;
    Failure *failure;
} Comparison;

static bool parse(const char *text, json_t **json, Failure *failure) {
    return FILE_CALL(failure, (*json = json_text_parse(text, strlen(text), &failure->error)));
}

// 16 is 16.0, and the language holds an object as a list of pairs.
static bool are_same(const json_t *ours, const json_t *theirs) {
    if (json_is_number(ours) && json_is_number(theirs) &&
        json_typeof(ours) != json_typeof(theirs)) {
        return json_number_value(ours) == json_number_value(theirs);
    }
    if (!json_is_array(ours) || !(json_is_array(theirs) || json_is_object(theirs))) {
        return json_equal(ours, theirs);
    }
    bool same = json_array_size(ours) == json_array_size(theirs) + json_object_size(theirs);
    for (size_t i = 0; same && i < json_array_size(ours); i++) {
        const json_t *item = json_array_get(ours, i);
        const char *key = json_string_value(json_array_get(item, 0));
        same = json_is_array(theirs)
                   ? are_same(item, json_array_get(theirs, i))
                   : are_same(json_array_get(item, 1), json_object_get(theirs, key));
    }
    return same;
}

typedef struct {
    char text[128];
} Shown;

static Shown show(const json_t *value) {
    Shown shown = {0};
    size_t room = sizeof shown.text - sizeof "...";
    if (json_dumpb(value, shown.text, room, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) > room) {
        memcpy(shown.text + strlen(shown.text), "...", sizeof "...");
    }
    return shown;
}

static bool is_replaced(const Comparison *comparison, const json_t *links) {
    const Donor *donor = comparison->donor;
    const json_t *tensors = json_object_get(links, "tensors");
    bool replaced = donor && json_array_size(tensors);
    for (size_t i = 0; replaced && i < json_array_size(tensors); i++) {
        const char *name = json_string_value(json_array_get(tensors, i));
        replaced = name && !donor->gives(donor->context, name);
    }
    return replaced;
}

// A folder's config.json

// The first of the keys whose value is not null. Failing that, one that is null; or else NULL.
static const char *find_key(json_t *config, const json_t *keys) {
    const char *found = NULL;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const char *key = json_string_value(json_array_get(keys, i));
        const json_t *value = key ? config_get(config, key) : NULL;
        found = value ? key : found;
        if (value && !json_is_null(value)) {
            break;
        }
    }
    return found;
}

// Returns whether the file has one of its keys.
static bool compare_reading(Comparison *comparison, const StepConstant *constant,
                            const json_t *reading) {
    const json_t *keys = json_object_get(reading, "keys");
    const char *key = find_key(comparison->theirs, keys);
    const json_t *given = key ? config_get(comparison->theirs, key) : NULL;
    const json_t *theirs = given;
    if (!given || json_is_null(given)) {
        theirs = json_object_get(reading, given ? "default" : "missing");
    }
    const json_t *ours = json_object_get(reading, "value");
    // With no file, `none` for something that evaluation does not see is no claim.
    bool is_open = json_is_false(json_object_get(reading, "has_file")) && json_is_null(ours) &&
                   constant->shapes_training && !constant->shapes_evaluation;
    if (!is_open && !are_same(ours, theirs) && listing_begin_item(&comparison->differences)) {
        const char *named = key ? key : json_text_at(reading, "key");
        named = named ? named : json_string_value(json_array_get(keys, 0));
        error_append(&comparison->differences.text, "`%s` is %s there%s and %s in the step",
                     named ? named : "", show(theirs).text, theirs == given ? "" : " by default",
                     show(ours).text);
    }
    return key;
}

// Counts the readings whose keys the file has. With no file yet, it counts all that there are.
static bool compare_readings(Comparison *comparison, size_t *count) {
    const StepFile *step = comparison->step;
    for (size_t i = 0; i < step->constants.count; i++) {
        const StepConstant *constant = &step->constants.items[i];
        json_t *links;
        if (!parse(step_string(step, constant->links), &links, comparison->failure)) {
            return false;
        }
        const json_t *readings = json_object_get(links, "readings");
        bool counts = json_array_size(readings) && !is_replaced(comparison, links);
        for (size_t at = 0; counts && at < json_array_size(readings); at++) {
            const json_t *reading = json_array_get(readings, at);
            const char *file = json_text_at(reading, "file");
            if (file && strcmp(file, config_name(CONFIG_OF_MODEL)) == 0) {
                *count += !comparison->theirs || compare_reading(comparison, constant, reading);
            }
        }
        json_decref(links);
    }
    return true;
}

static bool read_config(const char *path, json_t **config, Error *error) {
    char *text;
    size_t size;
    if (!file_read(path, MAX_CONFIG_BYTES, &text, &size, error)) {
        return false;
    }
    *config = config_parse(text, size, path, error);
    free(text);
    return *config;
}

// A file that the model asks nothing of is not even read, and one with none of the keys is about
// something else.
bool constants_check_config(const StepFile *step, const Donor *donor, Failure *failure) {
    Path path;
    if (!config_locate(donor->path, CONFIG_OF_MODEL, &path)) {
        return true;
    }
    Comparison comparison = {step, donor, .failure = failure};
    size_t asked = 0;
    size_t answered = 0;
    bool compared =
        compare_readings(&comparison, &asked) &&
        (!asked ||
         (FILE_CALL(failure, read_config(path.text, &comparison.theirs, &failure->error)) &&
          compare_readings(&comparison, &answered)));
    json_decref(comparison.theirs);
    if (!compared || !answered || !comparison.differences.count) {
        return compared;
    }
    (void)FAIL_AS(failure, AMPC_BAD_FILE, "%s disagrees with the step", path.text);
    listing_print(&comparison.differences, ": ", &failure->error);
    error_append(&failure->error, "\nCompile with --config and that file. To keep a value of your "
                                  "own, set its const with -D.");
    return false;
}

// A checkpoint's consts

// One that either side does not use is no difference.
static bool differs(Comparison *comparison, const StepConstant *constant, bool *is_different) {
    const StepFile *step = comparison->step;
    const json_t *theirs =
        constant ? json_object_get(comparison->theirs, step_string(step, constant->name)) : NULL;
    json_t *ours = NULL;
    bool parsed = !theirs || parse(step_string(step, constant->value), &ours, comparison->failure);
    *is_different = ours && !are_same(ours, theirs);
    json_decref(ours);
    return parsed;
}

// Where a const follows from another that differs, it is the other that counts.
static bool compare_constant(Comparison *comparison, const StepConstant *constant) {
    const StepFile *step = comparison->step;
    bool is_different;
    json_t *links = NULL;
    bool sound =
        differs(comparison, constant, &is_different) &&
        (!is_different || parse(step_string(step, constant->links), &links, comparison->failure));
    const json_t *sources = json_object_get(links, "sources");
    bool follows = false;
    for (size_t i = 0; sound && !follows && i < json_array_size(sources); i++) {
        const char *source = json_string_value(json_array_get(sources, i));
        sound = differs(comparison, find_constant(step, source), &follows);
    }
    if (links && !follows && !is_replaced(comparison, links) &&
        listing_begin_item(&comparison->differences)) {
        const char *name = step_string(step, constant->name);
        error_append(&comparison->differences.text, "`%s` was %s and is %.128s", name,
                     show(json_object_get(comparison->theirs, name)).text,
                     step_string(step, constant->value));
    }
    json_decref(links);
    return sound;
}

bool constants_check_checkpoint(const StepFile *step, const Safetensors *file, const Donor *donor,
                                Failure *failure) {
    const char *saved = safetensors_text(file, KEY_CONSTANTS);
    Comparison comparison = {step, donor, .failure = failure};
    bool compared = !saved || parse(saved, &comparison.theirs, failure);
    for (size_t i = 0; saved && compared && i < step->constants.count; i++) {
        const StepConstant *constant = &step->constants.items[i];
        if (!constant->is_free &&
            (donor ? constant->shapes_evaluation : shapes_forward(constant))) {
            compared = compare_constant(&comparison, constant);
        }
    }
    json_decref(comparison.theirs);
    if (!compared || !comparison.differences.count) {
        return compared;
    }
    (void)FAIL_AS(failure, AMPC_BAD_FILE, "it is a checkpoint of a model with other consts");
    listing_print(&comparison.differences, ": ", &failure->error);
    error_append(&failure->error, "\nGive the same -D options and config files, or go on with "
                                  "--accept-changes (ampc_options.accept_changes).");
    return false;
}
