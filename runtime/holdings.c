#include "runtime/holdings.h"

#include "base/integer.h"
#include "runtime/files/names.h"
#include "runtime/transfer.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

bool export_copy_notes(json_t *to, json_t *from) {
    const char *key;
    json_t *text;
    json_object_foreach(from, key, text) {
        if (name_begins_with(key, EXPORTED_NOTE_PREFIX) && json_is_string(text) &&
            json_object_set(to, key, text) != 0) {
            return false;
        }
    }
    return to;
}

Item item_of(const char *name, const StoredTensor *stored, bool is_transposed) {
    Type type = {stored->type == STORED_NF4 ? DTYPE_F32 : (DType)stored->type,
                 .rank = stored->rank};
    memcpy(type.sizes, stored->sizes, sizeof type.sizes);
    is_transposed &= stored->rank == 2;
    if (is_transposed) {
        type = TYPE(type.dtype, type.sizes[1], type.sizes[0]);
    }
    return (Item){{name, type}, .stored = stored, .is_transposed = is_transposed};
}

// Matrices that are computed

static float *allocate_like(const StoredTensor *stored, Error *error) {
    float *values = calloc((size_t)stored->elements + 1, sizeof *values);
    if (!values) {
        error_set(error, "out of memory");
    }
    return values;
}

// The caller frees it. Returns NULL on failure.
static float *read_matrix(const StoredTensor *stored, bool is_transposed, Error *error) {
    float *values = allocate_like(stored, error);
    if (values && !stored_tensor_convert(stored, 0, stored->elements, DTYPE_F32, values, error)) {
        free(values);
        return NULL;
    }
    if (!values || !is_transposed) {
        return values;
    }
    float *turned = allocate_like(stored, error);
    for (int64_t i = 0; turned && i < stored->elements; i++) {
        turned[i % stored->sizes[1] * stored->sizes[0] + i / stored->sizes[1]] = values[i];
    }
    free(values);
    return turned;
}

static bool add_low_rank(float *restrict weight, Type type, const LowRank *addend, Error *error) {
    bool is_turned = addend->is_transposed;
    float *left = read_matrix(is_turned ? addend->down : addend->up, is_turned, error);
    float *restrict right =
        left ? read_matrix(is_turned ? addend->up : addend->down, is_turned, error) : NULL;
    int64_t rank = addend->down->sizes[0];
    int64_t columns = type.sizes[1];
    for (int64_t i = 0; right && i < type.sizes[0] * rank; i++) {
        float factor = (float)addend->scale * left[i];
        for (int64_t column = 0; column < columns; column++) {
            weight[i / rank * columns + column] += factor * right[i % rank * columns + column];
        }
    }
    bool is_added = right;
    free(left);
    free(right);
    return is_added;
}

// Writing

static bool write_stored(const Item *item, const StoredTensor *stored, SafetensorsWriter *writer,
                         Piece *piece, Error *error) {
    DType dtype = item->named.type.dtype;
    DType first_type = item->rounding ? item->rounding : dtype;
    StoredTensor part = {stored->name, (StoredType)first_type, .data = piece->on_device};
    for (int64_t first = 0; first < stored->elements; first += PIECE_ELEMENTS) {
        part.elements = min_of(stored->elements - first, PIECE_ELEMENTS);
        if (!stored_tensor_convert(stored, first, part.elements, first_type, piece->on_device,
                                   error) ||
            !stored_tensor_convert(&part, 0, part.elements, dtype, piece->in_file, error) ||
            !safetensors_write(writer, piece->in_file, (size_t)(part.elements * dtype_size(dtype)),
                               error)) {
            return false;
        }
    }
    return true;
}

static bool write_item(const Item *item, SafetensorsWriter *writer, Piece *piece, Error *error) {
    if (!item->is_transposed && !item->addend.down) {
        return write_stored(item, item->stored, writer, piece, error);
    }
    float *values = read_matrix(item->stored, item->is_transposed, error);
    StoredTensor matrix = {item->named.name, STORED_F32, .elements = item->stored->elements,
                           .data = values};
    bool written =
        values &&
        (!item->addend.down || add_low_rank(values, item->named.type, &item->addend, error)) &&
        write_stored(item, &matrix, writer, piece, error);
    free(values);
    return written;
}

int item_compare(const void *a, const void *b) {
    return strcmp(((const Item *)a)->named.name, ((const Item *)b)->named.name);
}

Item *holdings_find(const Holdings *holdings, const char *name) {
    Item key = {.named.name = name};
    return bsearch(&key, holdings->items, holdings->count, sizeof key, item_compare);
}

// That leaves every tensor aligned.
static int wider_first(const void *a, const void *b) {
    int64_t first = dtype_size(((const Item *)a)->named.type.dtype);
    int64_t second = dtype_size(((const Item *)b)->named.type.dtype);
    return first == second ? item_compare(a, b) : (int)(second - first);
}

bool holdings_write(Holdings *holdings, const char *path, Failure *failure) {
    Error *error = &failure->error;
    qsort(holdings->items, holdings->count, sizeof(Item), wider_first);
    NamedType *types = calloc(holdings->count + 1, sizeof *types);
    Piece *piece = malloc(sizeof *piece);
    json_t *notes = json_object();
    bool written =
        (types && piece && export_copy_notes(notes, holdings->notes)) || OUT_OF_MEMORY(failure);
    for (size_t i = 0; written && i < holdings->count; i++) {
        types[i] = holdings->items[i].named;
    }
    SafetensorsWriter writer = {0};
    written = written && FILE_CALL(failure, safetensors_begin_noted(&writer, path, types,
                                                                    holdings->count, notes, error));
    for (const Item *item = holdings->items; written && item < holdings->items + holdings->count;
         item++) {
        written = item->stored ? FILE_CALL(failure, write_item(item, &writer, piece, error))
                               : transfer_out(holdings->trainer, item->variable, 0,
                                              item->named.type.dtype, &writer, piece, failure);
    }
    written = written && FILE_CALL(failure, safetensors_commit(&writer, error));
    safetensors_discard(&writer);
    json_decref(notes);
    free(piece);
    free(types);
    return written;
}
