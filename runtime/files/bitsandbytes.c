#include "runtime/files/bitsandbytes.h"

#include "base/json_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Followed by the kind of code.
#define STATE_MARK ".quant_state.bitsandbytes__"

enum {
    MAX_STATE_BYTES = 4096,
    MAX_NAME_BYTES = 1024,
    LARGEST_BLOCK = 4096,
    LARGEST_STORAGE = 8, // The codes are filled up to whole elements of `quant_storage`.
};

typedef struct {
    StoredTensor *tensors;
    size_t count;
    bool *is_folded;
    char weight[MAX_NAME_BYTES]; // The name of the one at hand.
} Folding;

static StoredTensor *find_part(const Folding *folding, const char *suffix) {
    char name[2 * MAX_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", folding->weight, suffix);
    return bsearch(&(StoredTensor){.name = name}, folding->tensors, folding->count,
                   sizeof *folding->tensors, stored_tensor_compare);
}

static bool take_part(const Folding *folding, const char *suffix, StoredType type, int64_t elements,
                      StoredTensor *part, Error *error) {
    const StoredTensor *found = find_part(folding, suffix);
    if (!found) {
        return FAIL(error, "its `%s` is missing", suffix + 1);
    }
    folding->is_folded[found - folding->tensors] = true;
    *part = *found;
    return (found->type == type && found->elements == elements) ||
           FAIL(error, "its `%s` is %s, and should be %s[%" PRId64 "]", suffix + 1,
                stored_tensor_type_name(found).text, stored_type_name(type), elements);
}

static json_t *read_state(const StoredTensor *state, Error *error) {
    char text[MAX_STATE_BYTES + 1] = "";
    if (state->type != STORED_U8 || state->elements > MAX_STATE_BYTES) {
        error_set(error, "its quant_state is not a text of at most %d bytes", MAX_STATE_BYTES);
        return NULL;
    }
    return stored_tensor_convert(state, 0, state->elements, DTYPE_U8, text, error)
               ? json_text_parse(text, (size_t)state->elements, error)
               : NULL;
}

static bool read_shape(const json_t *state, StoredTensor *weight, Error *error) {
    const json_t *shape = json_object_get(state, "shape");
    weight->rank = 2;
    for (size_t axis = 0; axis < MAX_RANK; axis++) {
        weight->sizes[axis] = json_integer_value(json_array_get(shape, axis));
    }
    return ((json_array_size(shape) == 2 && weight->sizes[0] > 0 && weight->sizes[1] > 0) ||
            FAIL(error, "its quant_state does not give the shape of a matrix")) &&
           stored_tensor_count_elements(weight, error);
}

static bool check_levels(const Folding *folding, Error *error) {
    StoredTensor map;
    float levels[NF4_LEVELS];
    if (!take_part(folding, ".quant_map", STORED_F32, NF4_LEVELS, &map, error) ||
        !stored_tensor_convert(&map, 0, NF4_LEVELS, DTYPE_F32, levels, error)) {
        return false;
    }
    for (int code = 0; code < NF4_LEVELS; code++) {
        if (levels[code] != nf4_levels[code]) {
            return FAIL(error, "its quant_map is not the table of nf4");
        }
    }
    return true;
}

static bool read_scales(const Folding *folding, const json_t *state, int64_t elements,
                        StoredScales *scales, Error *error) {
    scales->block = json_integer_value(json_object_get(state, "blocksize"));
    if (scales->block < NF4_BLOCK || scales->block > LARGEST_BLOCK || scales->block % NF4_BLOCK) {
        return FAIL(error,
                    "its blocksize is %" PRId64
                    ", and ampc reads multiples of %d up to %d; use the "
                    "16-bit model with -D quantize=nf4",
                    scales->block, NF4_BLOCK, LARGEST_BLOCK);
    }
    int64_t blocks = ceil_divide(elements, scales->block);
    const json_t *offset = json_object_get(state, "nested_offset");
    if (!offset) {
        return take_part(folding, ".absmax", STORED_F32, blocks, &scales->absmax, error);
    }
    scales->offset = (float)json_number_value(offset);
    scales->group = json_integer_value(json_object_get(state, "nested_blocksize"));
    if (!json_is_number(offset) || scales->group < 1 || scales->group > LARGEST_BLOCK) {
        return FAIL(error, "its quant_state has a wrong nested_offset or nested_blocksize");
    }
    return take_part(folding, ".absmax", STORED_U8, blocks, &scales->absmax, error) &&
           take_part(folding, ".nested_quant_map", STORED_F32, UINT8_MAX + 1, &scales->map,
                     error) &&
           take_part(folding, ".nested_absmax", STORED_F32, ceil_divide(blocks, scales->group),
                     &scales->factors, error);
}

static bool fold_weight(const Folding *folding, const json_t *state, StoredScales *scales,
                        Error *error) {
    const char *kind = json_text_at(state, "quant_type");
    if (!kind || strcmp(kind, "nf4") != 0) {
        return FAIL(error,
                    "its quant_type is %s, and ampc reads only nf4; use the 16-bit model with "
                    "-D quantize=nf4",
                    kind ? kind : "missing");
    }
    StoredTensor *codes = find_part(folding, "");
    if (!codes || codes->type == STORED_NF4) {
        return FAIL(error, "its codes are missing, or belong to another quant_state");
    }
    StoredTensor weight = *codes;
    weight.type = STORED_NF4;
    weight.scales = scales;
    if (!read_shape(state, &weight, error)) {
        return false;
    }
    int64_t spare = stored_tensor_bytes(codes) - stored_tensor_bytes(&weight);
    if (spare < 0 || spare >= LARGEST_STORAGE) {
        return FAIL(error, "its codes are %s, which does not fit %s",
                    stored_tensor_type_name(codes).text, stored_tensor_type_name(&weight).text);
    }
    *codes = weight;
    return check_levels(folding, error) &&
           read_scales(folding, state, weight.elements, scales, error);
}

static bool fold_all(Folding *folding, StoredScales *scales, Error *error) {
    for (size_t i = 0; i < folding->count; i++) {
        const char *name = folding->tensors[i].name;
        const char *mark = strstr(name, STATE_MARK);
        if (!mark) {
            continue;
        }
        snprintf(folding->weight, sizeof folding->weight, "%.*s", (int)(mark - name), name);
        folding->is_folded[i] = true;
        json_t *state = read_state(&folding->tensors[i], error);
        bool folded = state && fold_weight(folding, state, scales++, error);
        json_decref(state);
        if (!folded) {
            error_context(error, "the 4-bit weight `%s`", folding->weight);
            return false;
        }
    }
    return true;
}

bool bitsandbytes_fold(StoredTensor *tensors, size_t *count, StoredScales **scales, Error *error) {
    size_t weights = 0;
    for (size_t i = 0; i < *count; i++) {
        weights += strstr(tensors[i].name, STATE_MARK) != NULL;
    }
    if (!weights) {
        return true;
    }
    Folding folding = {tensors, *count, .is_folded = calloc(*count, sizeof(bool))};
    *scales = calloc(weights, sizeof **scales);
    bool folded = ((folding.is_folded && *scales) || FAIL(error, "out of memory")) &&
                  fold_all(&folding, *scales, error);
    *count = 0;
    for (size_t i = 0; folded && i < folding.count; i++) {
        if (!folding.is_folded[i]) {
            tensors[(*count)++] = tensors[i];
        }
    }
    free(folding.is_folded);
    return folded;
}
