#include "runtime/files/matching.h"

#include "base/integer.h"
#include "runtime/files/names.h"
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

OfferedName offer_name(const Offer *offer) {
    OfferedName name;
    snprintf(name.text, sizeof name.text, "%s%s", offer->prefix, offer->rest);
    return name;
}

bool offer_is_ignored(const Offer *offer) {
    static const char *const buffers[] = {COUNTER_NAME,
                                          "attn_mask",
                                          "causal_mask",
                                          "cos_cached",
                                          "inv_freq",
                                          "masked_bias",
                                          "position_ids",
                                          "relative_coords_table",
                                          "relative_position_index",
                                          "sin_cached",
                                          "tril"};
    const char *name = offer->stored->name;
    // GPT-2 and its kin call their causal mask a bias.
    bool is_ignored = name_begins_with(name, RESERVED_PREFIX) ||
                      (offer->stored->rank == 4 && (ends_with_part(name, "attn.bias") ||
                                                    ends_with_part(name, "attention.bias")));
    for (int i = 0; i < COUNT_OF(buffers); i++) {
        is_ignored |= ends_with_part(name, buffers[i]);
    }
    return is_ignored;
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

static bool match_file(Matching *matching, size_t file, Failure *failure) {
    const WeightSource *source = &matching->files[file];
    Trunk trunk = choose_trunk(matching, source);
    for (size_t i = 0; i < source->count; i++) {
        const StoredTensor *stored = &source->tensors[i];
        Name name = model_name(matching, &trunk, stored->name);
        Match *match = find_match(matching, name);
        matching->offers[matching->offer_count++] =
            (Offer){stored, file, name.prefix, name.rest, .match = match};
        if (!match) {
            continue;
        }
        if (match->stored && match->file == file) {
            return REFUSE(failure, "%s: renaming gives both `%s` and `%s` the name `%s%s`",
                          source->path, match->stored->name, stored->name, name.prefix, name.rest);
        }
        match->stored = stored;
        match->name_in_file = stored->name;
        match->file = file;
    }
    return true;
}

// The paths before a checkpoint may hold the frozen weights that it names.
static bool open_path(Matching *matching, size_t number, Error *error) {
    const ampc_weights *request = matching->request;
    WeightSource *source = &matching->files[matching->file_count];
    Frozen *frozen = &matching->frozen[matching->file_count];
    if (!weight_sources_open(matching->files, &matching->file_count, request->paths[number],
                             error)) {
        return false;
    }
    Substitutes earlier = {request->paths, number, matching->accepts_changes};
    if (!frozen_open(frozen, source->files, earlier, error)) {
        error_context(error, "%s", source->path);
        return false;
    }
    return weight_source_extend(source, frozen->tensors, frozen->count, error);
}

static bool match_files(Matching *matching, Failure *failure) {
    for (size_t i = 0; i < matching->request->path_count; i++) {
        if (!FILE_CALL(failure, open_path(matching, i, &failure->error))) {
            return false;
        }
    }
    size_t count = 0;
    for (size_t i = 0; i < matching->file_count; i++) {
        count += matching->files[i].count;
    }
    matching->offers = calloc(count + 1, sizeof *matching->offers);
    bool matched = matching->offers || OUT_OF_MEMORY(failure);
    for (size_t i = 0; matched && i < matching->file_count; i++) {
        matched = match_file(matching, i, failure);
    }
    return matched;
}

// The subject of a message, with its verb.
static Error name_files(const Matching *matching, const char *singular, const char *plural) {
    const ampc_weights *request = matching->request;
    Error words;
    error_set(&words, "%s%s %s", request->paths[0],
              request->path_count > 1 ? " and the other files" : "",
              request->path_count > 1 ? plural : singular);
    return words;
}

static int compare_with_average(const void *name, const void *stored) {
    const char *other = ((const StoredTensor *)stored)->name;
    int order = strncmp(EMA_PREFIX, other, strlen(EMA_PREFIX));
    return order ? order : strcmp(name, other + strlen(EMA_PREFIX));
}

// A weight that training never changed has no average.
static bool prefer_averages(Matching *matching, Failure *failure) {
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
    return found ||
           FAIL_AS(failure, AMPC_BAD_FILE,
                   "%s no moving averages: only the checkpoint of a model that sets `ema` does. "
                   "Leave out --ema to use the weights as they are",
                   name_files(matching, "holds", "hold").message);
}

// The glob also covers what only the files have, such as the rest of a head that is replaced.
static bool mark_fresh(Matching *matching, const char *glob, Failure *failure) {
    bool found = false;
    for (size_t i = 0; i < matching->layout->weight_count; i++) {
        const Tensor *weight = matching->layout->weights[i];
        if (fnmatch(glob, weight->name, 0) == 0) {
            matching_of(matching, weight)->stored = NULL;
            found = matching_of(matching, weight)->is_fresh = true;
        }
    }
    for (size_t i = 0; i < matching->offer_count; i++) {
        if (fnmatch(glob, offer_name(&matching->offers[i]).text, 0) == 0) {
            found = matching->offers[i].is_discarded = true;
        }
    }
    return found || strcmp(glob, "*") == 0 ||
           REFUSE(failure, "--fresh `%s` matches no parameter or state", glob);
}

static bool loads_factors(const Matching *matching) {
    bool found = false;
    for (size_t i = 0; i < matching->layout->weight_count; i++) {
        const Tensor *weight = matching->layout->weights[i];
        found |= matching_of(matching, weight)->stored && is_factor_name(weight->name);
    }
    return found;
}

static void start_new_adapter(Matching *matching) {
    for (size_t i = 0; i < matching->layout->weight_count; i++) {
        const Tensor *weight = matching->layout->weights[i];
        matching_of(matching, weight)->is_fresh |= is_factor_name(weight->name);
    }
}

// Looks for an unused name that is the missing one with a prefix more, or less.
static void suggest_renaming(const Matching *matching, const char *missing, Error *message) {
    for (size_t i = 0; i < matching->offer_count; i++) {
        const char *name = matching->offers[i].stored->name;
        int extra = (int)strlen(name) - (int)strlen(missing);
        if ((ends_with_part(name, missing) || ends_with_part(missing, name)) && extra != 0 &&
            !matching->offers[i].match && !name_begins_with(name, RESERVED_PREFIX)) {
            error_append(message, "\nTry --rename %.*s=%.*s", extra > 0 ? extra : 0, name,
                         extra < 0 ? -extra : 0, missing);
            return;
        }
    }
}

static void list_unused(const Matching *matching, Error *message) {
    Listing unused = {0};
    for (size_t i = 0; i < matching->offer_count; i++) {
        const Offer *offer = &matching->offers[i];
        if (!offer->match && !offer_is_ignored(offer) && listing_begin_item(&unused)) {
            error_append(&unused.text, "%s", offer_name(offer).text);
        }
    }
    listing_print(&unused, "\n  in the files, but not in the model: ", message);
}

bool has_shape_of(const StoredTensor *stored, const StepVariable *variable) {
    Type type = variable->type;
    if (stored->type == STORED_NF4 && variable->packing == PACKED_NF4_TRANSPOSED) {
        type = TYPE(type.dtype, type.sizes[1], type.sizes[0]);
    }
    return stored_tensor_has_shape(stored, type);
}

static bool check_names_and_shapes(const Matching *matching, Failure *failure) {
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
        if (match->stored && !has_shape_of(match->stored, tensor->variable) &&
            listing_begin_item(&misshapen)) {
            error_append(&misshapen.text, "%s (%s in the model, %s in the file)", tensor->name,
                         type_name(type).text, stored_tensor_type_name(match->stored).text);
        }
    }
    if (!missing.count && !misshapen.count) {
        return true;
    }
    Error *message = &failure->error;
    (void)FAIL_AS(failure, AMPC_BAD_FILE, "the weights in %s not fit the model",
                  name_files(matching, "do", "do").message);
    listing_print(&missing, "\n  in the model, but in no file: ", message);
    list_unused(matching, message);
    listing_print(&misshapen, "\n  of another shape: ", message);
    if (misshapen.count) {
        error_append(message, "\nIf the weights were trained with -D options, give the same ones.");
    }
    error_append(message, "\n--rename OLD=NEW replaces a prefix of the files' names, and "
                          "--fresh GLOB keeps initial values.");
    if (first_missing && is_factor_name(first_missing)) {
        error_append(message, "\nThe files hold only some of the model's LoRA tensors. The model "
                              "must adapt the same layers as the adapter.");
    } else if (first_missing) {
        suggest_renaming(matching, first_missing, message);
    }
    return false;
}

// Their shapes and their neighbours would only mislead, so this comes before the other checks.
static bool check_no_codes(const Matching *matching, Failure *failure) {
    for (size_t i = 0; i < matching->layout->tensor_count; i++) {
        const Match *match = &matching->matches[i];
        const Tensor *tensor = &matching->layout->tensors[i];
        const StoredTensor *stored = match->stored;
        if (stored && tensor->kind == AMPC_PARAM && dtype_is_real(tensor->variable->type.dtype) &&
            !stored_type_is_real(stored->type) && stored->type != STORED_BOOL) {
            return FAIL_AS(failure, AMPC_BAD_FILE,
                           "%s: `%s` is %s, but a parameter must be F16, BF16, F32 or F64. Integer "
                           "codes and other quantised weights must be dequantised first",
                           matching->files[match->file].path, stored->name,
                           stored_tensor_type_name(stored).text);
        }
    }
    return true;
}

// A file with 4-bit weights has settled which those are.
static bool check_packings(const Matching *matching, Failure *failure) {
    for (size_t i = 0; i < matching->layout->tensor_count; i++) {
        const Match *match = &matching->matches[i];
        const WeightSource *source = &matching->files[match->file];
        bool is_packed = matching->layout->tensors[i].variable->packing;
        bool is_nf4 = match->stored && match->stored->type == STORED_NF4;
        if (match->stored && (source->scales || is_nf4) && is_packed != is_nf4) {
            return FAIL_AS(failure, AMPC_BAD_FILE, "%s: `%s` is %s, but %s", source->path,
                           match->stored->name, stored_tensor_type_name(match->stored).text,
                           is_packed
                               ? "the model quantizes it, as the file does others; list it in "
                                 "the setting `unquantized`"
                               : "the model does not keep it so. That takes -D quantize=nf4, "
                                 "and a frozen weight that `unquantized` does not cover");
        }
    }
    return true;
}

static bool check_values(const Matching *matching, Failure *failure) {
    for (size_t i = 0; i < matching->layout->tensor_count; i++) {
        const Match *match = &matching->matches[i];
        DType dtype = matching->layout->tensors[i].variable->type.dtype;
        if (match->stored &&
            !FILE_CALL(failure, stored_tensor_convert(match->stored, 0, match->stored->elements,
                                                      dtype, NULL, &failure->error))) {
            error_context(&failure->error, "%s", matching->files[match->file].path);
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
    if (!check_strings(request->paths, request->path_count, "paths", failure) ||
        !check_strings(request->fresh, request->fresh_count, "fresh", failure) ||
        !check_strings(request->renames, request->rename_count, "renames", failure)) {
        return false;
    }
    bool is_all_fresh = false;
    for (size_t i = 0; i < request->fresh_count; i++) {
        is_all_fresh |= strcmp(request->fresh[i], "*") == 0;
    }
    if (request->path_count == 0 && (!is_all_fresh || request->averages)) {
        return REFUSE(failure, "no file of weights is given; only --fresh '*' needs none");
    }
    for (size_t i = 0; i < request->rename_count; i++) {
        if (!strchr(request->renames[i], '=')) {
            return REFUSE(failure, "--rename takes OLD=NEW, not `%s`", request->renames[i]);
        }
    }
    return true;
}

bool matching_create(Matching *matching, Failure *failure) {
    const ampc_weights *request = matching->request;
    const Layout *layout = matching->layout;
    if (!check_request(request, failure)) {
        return false;
    }
    size_t most = SOURCES_OF_A_PATH * request->path_count + 1;
    matching->files = calloc(most, sizeof *matching->files);
    matching->frozen = calloc(most, sizeof *matching->frozen);
    matching->matches = calloc(layout->tensor_count + 1, sizeof *matching->matches);
    if (!matching->files || !matching->frozen || !matching->matches) {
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
    bool matched = match_files(matching, failure);
    for (size_t i = 0; matched && i < request->fresh_count; i++) {
        matched = mark_fresh(matching, request->fresh[i], failure);
    }
    if (!loads_factors(matching)) {
        start_new_adapter(matching);
    }
    return matched;
}

bool matching_complete(Matching *matching, Failure *failure) {
    return (!matching->request->averages || prefer_averages(matching, failure)) &&
           check_no_codes(matching, failure) && check_packings(matching, failure) &&
           check_names_and_shapes(matching, failure) && check_values(matching, failure);
}

void matching_destroy(Matching *matching) {
    for (size_t i = 0; i < matching->file_count; i++) {
        weight_source_close(&matching->files[i]);
        frozen_close(&matching->frozen[i]);
    }
    free(matching->frozen);
    free(matching->files);
    free(matching->matches);
    free(matching->offers);
}
