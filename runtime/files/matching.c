#include "runtime/files/matching.h"

#include "runtime/listing.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

// A file's name after renaming: the two parts, one after the other.
typedef struct {
    const char *prefix, *rest;
} Name;

// The first rule that fits counts.
static Name rename_stored(const ampc_weights *request, const char *name) {
    for (size_t i = 0; i < request->rename_count; i++) {
        const char *rule = request->renames[i];
        size_t length = strcspn(rule, "=");
        if (strncmp(name, rule, length) == 0) {
            return (Name){rule + length + 1, name + length};
        }
    }
    return (Name){"", name};
}

Match *matching_of(const Matching *matching, const Tensor *tensor) {
    return tensor ? &matching->matches[tensor - matching->layout->tensors] : NULL;
}

static Match *find_match(const Matching *matching, Name name) {
    return matching_of(matching, layout_find_weight(matching->layout, name.prefix, name.rest));
}

bool ends_with_part(const char *name, const char *end) {
    size_t length = strlen(name);
    size_t end_length = strlen(end);
    return length >= end_length && strcmp(name + length - end_length, end) == 0 &&
           (length == end_length || name[length - end_length - 1] == '.');
}

// A checkpoint's own tensors, and a counter of PyTorch's batch norm that ours does without.
static bool is_ignored(const char *name) {
    return strncmp(name, RESERVED_PREFIX, strlen(RESERVED_PREFIX)) == 0 ||
           ends_with_part(name, "num_batches_tracked");
}

// transformers saves a model with or without the name of its trunk, such as `transformer.`, and
// loads either. A Trunk is such a name, with its dot, that a folder lacks or has to spare.
typedef struct {
    char name[64];
    bool is_spare;
} Trunk;

// Most names begin with the trunk's, so of sorted names the middle one does.
static Trunk trunk_of(const char *middle_name, bool is_spare) {
    Trunk trunk = {.is_spare = is_spare};
    size_t length = strcspn(middle_name, ".");
    if (middle_name[length] && length + 1 < sizeof trunk.name) {
        memcpy(trunk.name, middle_name, length + 1);
    }
    return trunk;
}

// A rule of the request's, or a name that fits as it is, goes before the trunk.
static Name model_name(const Matching *matching, const Trunk *trunk, const char *stored) {
    Name name = rename_stored(matching->request, stored);
    if (name.rest != stored || *name.prefix || find_match(matching, name)) {
        return name;
    }
    Name other = {trunk->name, stored};
    if (trunk->is_spare) {
        size_t length = strlen(trunk->name);
        other = (Name){"", stored + (strncmp(stored, trunk->name, length) == 0 ? length : 0)};
    }
    return find_match(matching, other) ? other : name;
}

static size_t count_fits(const Matching *matching, const WeightSource *file, const Trunk *trunk) {
    size_t count = 0;
    for (size_t i = 0; i < file->count; i++) {
        count += find_match(matching, model_name(matching, trunk, file->tensors[i].name)) != NULL;
    }
    return count;
}

// A trunk counts only if more names fit through it than without it.
static Trunk choose_trunk(const Matching *matching, const WeightSource *file) {
    const Layout *layout = matching->layout;
    Trunk none = {0};
    if (!file->is_folder || !file->count || !layout->weight_count) {
        return none;
    }
    size_t least = 2 * count_fits(matching, file, &none) + 1;
    Trunk lacking = trunk_of(layout->weights[layout->weight_count / 2]->name, false);
    if (count_fits(matching, file, &lacking) >= least) {
        return lacking;
    }
    Trunk spare = trunk_of(file->tensors[file->count / 2].name, true);
    return count_fits(matching, file, &spare) >= least ? spare : none;
}

static bool match_file(Matching *matching, size_t file, Listing *unused, Failure *failure) {
    const WeightSource *tensors = &matching->files[file];
    Trunk trunk = choose_trunk(matching, tensors);
    for (size_t i = 0; i < tensors->count; i++) {
        const StoredTensor *stored = &tensors->tensors[i];
        Name name = model_name(matching, &trunk, stored->name);
        Match *match = find_match(matching, name);
        if (match && match->stored && match->file == file) {
            return REFUSE(failure, "%s: renaming gives both `%s` and `%s` the name `%s%s`",
                          matching->request->paths[file], match->stored->name, stored->name,
                          name.prefix, name.rest);
        }
        if (match && !match->is_fresh) {
            match->stored = stored;
            match->file = file;
        } else if (!match && !is_ignored(stored->name) && listing_begin_item(unused)) {
            error_append(&unused->text, "%s%s", name.prefix, name.rest);
        }
    }
    return true;
}

static int compare_with_average(const void *name, const void *stored) {
    const char *other = ((const StoredTensor *)stored)->name;
    int order = strncmp(EMA_PREFIX, other, strlen(EMA_PREFIX));
    return order ? order : strcmp(name, other + strlen(EMA_PREFIX));
}

// A weight that training never changed has no average. Returns whether any had one.
static bool prefer_averages(Matching *matching) {
    bool found = false;
    for (size_t i = 0; i < matching->layout->tensor_count; i++) {
        Match *match = &matching->matches[i];
        if (!match->stored) {
            continue;
        }
        const StoredTensor *average =
            bsearch(match->stored->name, matching->files[match->file].tensors,
                    matching->files[match->file].count, sizeof *average, compare_with_average);
        match->stored = average ? average : match->stored;
        found |= average != NULL;
    }
    return found;
}

static bool mark_fresh(Matching *matching, const char *glob, Failure *failure) {
    bool found = false;
    for (size_t i = 0; i < matching->layout->tensor_count; i++) {
        const Tensor *tensor = &matching->layout->tensors[i];
        if (tensor_is_weight(tensor) && fnmatch(glob, tensor->name, 0) == 0) {
            matching->matches[i].is_fresh = true;
            found = true;
        }
    }
    return found || REFUSE(failure, "--fresh `%s` matches no parameter or state", glob);
}

// Looks for an unused name that is the missing one with a prefix more, or less.
static void suggest_renaming(const Matching *matching, const char *missing, Error *message) {
    for (size_t file = 0; file < matching->request->path_count; file++) {
        for (size_t i = 0; i < matching->files[file].count; i++) {
            const char *name = matching->files[file].tensors[i].name;
            int extra = (int)strlen(name) - (int)strlen(missing);
            if ((ends_with_part(name, missing) || ends_with_part(missing, name)) && extra != 0 &&
                !find_match(matching, rename_stored(matching->request, name))) {
                error_append(message, "\nTry --rename %.*s=%.*s", extra > 0 ? extra : 0, name,
                             extra < 0 ? -extra : 0, missing);
                return;
            }
        }
    }
}

static bool check_names_and_shapes(const Matching *matching, const Listing *unused,
                                   Failure *failure) {
    Listing missing = {0};
    Listing misshapen = {0};
    const char *first_missing = NULL;
    for (size_t i = 0; i < matching->layout->tensor_count; i++) {
        const Tensor *tensor = &matching->layout->tensors[i];
        const Match *match = &matching->matches[i];
        Type type = tensor->variable->type;
        if (tensor_is_weight(tensor) && !match->stored && !match->is_fresh && !match->loaded &&
            listing_begin_item(&missing)) {
            error_append(&missing.text, "%s", tensor->name);
            first_missing = first_missing ? first_missing : tensor->name;
        }
        if (match->stored && !stored_tensor_has_shape(match->stored, type) &&
            listing_begin_item(&misshapen)) {
            error_append(&misshapen.text, "%s (%s in the model, %s in the file)", tensor->name,
                         type_name(type).text, stored_tensor_type_name(match->stored).text);
        }
    }
    if (!missing.count && !misshapen.count) {
        return true;
    }
    Error *message = &failure->error;
    (void)FAIL_AS(failure, AMPC_BAD_FILE, "the weights in %s%s do not fit the model",
                  matching->request->paths[0],
                  matching->request->path_count > 1 ? " and the other files" : "");
    listing_print(&missing, "\n  in the model, but in no file: ", message);
    listing_print(unused, "\n  in the files, but not in the model: ", message);
    listing_print(&misshapen, "\n  of another shape: ", message);
    if (misshapen.count) {
        error_append(message, "\nIf the weights were trained with -D options, give the same ones.");
    }
    error_append(message, "\n--rename OLD=NEW replaces a prefix of the files' names, and "
                          "--fresh GLOB keeps first values.");
    if (first_missing && strstr(first_missing, "lora_A.weight")) {
        error_append(message, "\nFor a new adapter, add --fresh '*.lora_*'");
    } else if (first_missing) {
        suggest_renaming(matching, first_missing, message);
    }
    return false;
}

static bool check_values(const Matching *matching, Failure *failure) {
    for (size_t i = 0; i < matching->layout->tensor_count; i++) {
        const Match *match = &matching->matches[i];
        DType dtype = matching->layout->tensors[i].variable->type.dtype;
        if (match->stored &&
            !FILE_CALL(failure, stored_tensor_convert(match->stored, 0, match->stored->elements,
                                                      dtype, NULL, &failure->error))) {
            error_context(&failure->error, "%s", matching->request->paths[match->file]);
            return false;
        }
    }
    return true;
}

static bool check_strings(const char *const *strings, size_t count, const char *member,
                          Failure *failure) {
    for (size_t i = 0; i < count; i++) {
        if (!strings || !strings[i]) {
            return REFUSE(failure, "ampc_weights.%s[%zu] is NULL", member, i);
        }
    }
    return true;
}

static bool check_request(const ampc_weights *request, Failure *failure) {
    if (request->path_count == 0) {
        return REFUSE(failure, "ampc_weights names no file");
    }
    if (!check_strings(request->paths, request->path_count, "paths", failure) ||
        !check_strings(request->fresh, request->fresh_count, "fresh", failure) ||
        !check_strings(request->renames, request->rename_count, "renames", failure)) {
        return false;
    }
    for (size_t i = 0; i < request->rename_count; i++) {
        if (!strchr(request->renames[i], '=')) {
            return REFUSE(failure, "--rename takes OLD=NEW, not `%s`", request->renames[i]);
        }
    }
    return true;
}

bool matching_create(Matching *matching, Error *warning, Failure *failure) {
    const ampc_weights *request = matching->request;
    const Layout *layout = matching->layout;
    if (!check_request(request, failure)) {
        return false;
    }
    matching->files = calloc(request->path_count, sizeof *matching->files);
    matching->matches = calloc(layout->tensor_count + 1, sizeof *matching->matches);
    if (!matching->files || !matching->matches) {
        return OUT_OF_MEMORY(failure);
    }
    for (size_t i = 0; i < matching->step->variables.count; i++) {
        const StepVariable *variable = &matching->step->variables.items[i];
        const char *name = step_name_after(matching->step, variable, LOADED_PREFIX);
        Match *match = name ? find_match(matching, (Name){"", name}) : NULL;
        if (match) {
            match->loaded = variable;
        }
    }
    for (size_t i = 0; i < request->fresh_count; i++) {
        if (!mark_fresh(matching, request->fresh[i], failure)) {
            return false;
        }
    }
    Listing unused = {0};
    for (size_t i = 0; i < request->path_count; i++) {
        if (!FILE_CALL(failure, weight_source_open(&matching->files[i], request->paths[i],
                                                   &failure->error)) ||
            !match_file(matching, i, &unused, failure)) {
            return false;
        }
    }
    bool lacks_averages = request->averages && !prefer_averages(matching);
    if (!check_names_and_shapes(matching, &unused, failure) || !check_values(matching, failure)) {
        return false;
    }
    warning->message[0] = '\0';
    listing_print(&unused, "the model does not use these weights: ", warning);
    if (lacks_averages) {
        error_append(warning,
                     "%s%s%s holds no moving averages, so its weights are used as they are",
                     unused.count ? "; and " : "",
                     request->path_count > 1 ? "like the other files, " : "", request->paths[0]);
    }
    return true;
}

void matching_destroy(Matching *matching) {
    for (size_t i = 0; matching->files && i < matching->request->path_count; i++) {
        weight_source_close(&matching->files[i]);
    }
    free(matching->files);
    free(matching->matches);
}
