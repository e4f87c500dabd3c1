// The safetensors reader and writer.
#include "runtime/files/safetensors.h"

#include "base/integer.h"
#include "base/json_text.h"
#include "runtime/files/foreign_format.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define METADATA_KEY "__metadata__"
// The checksum is that of the whole file, with these in place of its own digits.
#define BLANK_CHECKSUM "00000000"

enum {
    PREFIX_BYTES = sizeof(uint64_t),
    CHECKSUM_DIGITS = sizeof BLANK_CHECKSUM - 1,
    // Room for over 100,000 tensors. Parsed, a header can take 40 times its size.
    MAX_HEADER_BYTES = 16 << 20,
};

static bool parse_type(const json_t *entry, StoredTensor *tensor, Error *error) {
    const char *name = json_text_at(entry, "dtype");
    if (!name) {
        return FAIL(error, "it has no dtype");
    }
    int type = 0;
    while (type < STORED_OTHER && strcmp(name, stored_type_name((StoredType)type)) != 0) {
        type++;
    }
    tensor->type = (StoredType)type;
    tensor->other_type = name;
    return true;
}

// Returns -1 for anything but an integer of 0 or more.
static int64_t size_at(const json_t *array, size_t index) {
    const json_t *item = json_array_get(array, index);
    return json_is_integer(item) ? max_of(json_integer_value(item), -1) : -1;
}

static bool parse_shape(const json_t *entry, StoredTensor *tensor, Error *error) {
    const json_t *shape = json_object_get(entry, "shape");
    if (!json_is_array(shape) || json_array_size(shape) > MAX_RANK) {
        return FAIL(error, "its shape is not a list of at most %d sizes", MAX_RANK);
    }
    tensor->rank = (int32_t)json_array_size(shape);
    for (int axis = 0; axis < tensor->rank; axis++) {
        tensor->sizes[axis] = size_at(shape, (size_t)axis);
        if (tensor->sizes[axis] < 0) {
            return FAIL(error, "its shape holds something other than a size");
        }
    }
    return stored_tensor_count_elements(tensor, error);
}

static bool parse_place(const json_t *entry, int64_t data_start, StoredTensor *tensor,
                        Error *error) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    int64_t begin = size_at(offsets, 0);
    int64_t end = size_at(offsets, 1);
    if (json_array_size(offsets) != 2 || begin < 0 || end < begin) {
        return FAIL(error, "its data_offsets are not a begin and an end");
    }
    int64_t bytes = stored_tensor_bytes(tensor);
    if (end - begin != bytes && tensor->type != STORED_OTHER) {
        return FAIL(error, "%s takes %" PRId64 " bytes, but its data_offsets span %" PRId64,
                    stored_tensor_type_name(tensor).text, bytes, end - begin);
    }
    int64_t data_size = tensor->file->size - data_start;
    if (end > data_size) {
        return FAIL(error, "the file is cut short, by %" PRId64 " bytes or more", end - data_size);
    }
    tensor->offset = data_start + begin;
    return true;
}

static bool parse_tensors(Safetensors *file, int64_t data_start, Error *error) {
    file->tensors = calloc(json_object_size(file->header) + 1, sizeof *file->tensors);
    if (!file->tensors) {
        return FAIL(error, "out of memory");
    }
    const char *name;
    json_t *entry;
    json_object_foreach(file->header, name, entry) {
        if (strcmp(name, METADATA_KEY) == 0) {
            continue;
        }
        StoredTensor *tensor = &file->tensors[file->count++];
        tensor->name = name;
        tensor->file = file->file;
        if (!parse_type(entry, tensor, error) || !parse_shape(entry, tensor, error) ||
            !parse_place(entry, data_start, tensor, error)) {
            error_context(error, "tensor `%s`", name);
            return false;
        }
    }
    qsort(file->tensors, file->count, sizeof *file->tensors, stored_tensor_compare);
    return true;
}

// Returns where in the file the checksum's digits begin, or 0.
static size_t find_checksum(const char *header, size_t size) {
    static const char lead[] = "\"" CHECKSUM_KEY "\":\"";
    const char *found = memmem(header, size, lead, strlen(lead));
    size_t at = found ? (size_t)(found - header) + strlen(lead) : size;
    return at + CHECKSUM_DIGITS <= size ? PREFIX_BYTES + at : 0;
}

static uint32_t extend_checksum(uint32_t checksum, const void *data, size_t size) {
    return (uint32_t)crc32_z(checksum, data, size);
}

static bool check_seal(const Safetensors *file, const char *header, size_t header_size,
                       Error *error) {
    if (!safetensors_text(file, CHECKSUM_KEY) && !safetensors_text(file, CHECKPOINT_KEY)) {
        return true;
    }
    int64_t at = (int64_t)find_checksum(header, header_size);
    int64_t end = at + CHECKSUM_DIGITS;
    uint32_t checksum = 0;
    if (!input_file_checksum(file->file, 0, at, &checksum, error)) {
        return false;
    }
    checksum = extend_checksum(checksum, BLANK_CHECKSUM, CHECKSUM_DIGITS);
    if (!input_file_checksum(file->file, end, file->file->size - end, &checksum, error)) {
        return false;
    }
    char digits[CHECKSUM_DIGITS + 1];
    snprintf(digits, sizeof digits, "%08" PRIx32, checksum);
    return (at && memcmp(header + at - PREFIX_BYTES, digits, CHECKSUM_DIGITS) == 0) ||
           FAIL(error, "the checkpoint is damaged or was edited: its checksum does not fit");
}

bool safetensors_recognises(const InputFile *input) {
    return input->held > PREFIX_BYTES && input->data[PREFIX_BYTES] == '{';
}

static bool parse_header(Safetensors *file, const char *header, size_t size, Error *error) {
    file->header = json_text_parse(header, size, error);
    if (!file->header) {
        error_context(error, "its header");
        return false;
    }
    file->metadata = json_object_get(file->header, METADATA_KEY);
    return parse_tensors(file, PREFIX_BYTES + (int64_t)size, error) &&
           check_seal(file, header, size, error);
}

static bool parse(Safetensors *file, Error *error) {
    const InputFile *input = file->file;
    if (!safetensors_recognises(input)) {
        return refuse_foreign_format(input, "safetensors", "", error);
    }
    uint64_t header_size;
    memcpy(&header_size, input->data, sizeof header_size);
    if (header_size > MAX_HEADER_BYTES) {
        return FAIL(error, "its header claims %" PRIu64 " bytes, and the limit is %d", header_size,
                    MAX_HEADER_BYTES);
    }
    if ((int64_t)header_size > file->file->size - PREFIX_BYTES) {
        return FAIL(error, "the file is cut short inside its header");
    }
    char *header = malloc(header_size + 1);
    bool parsed = (header || FAIL(error, "out of memory")) &&
                  input_file_read(file->file, PREFIX_BYTES, (int64_t)header_size, header, error) &&
                  parse_header(file, header, header_size, error);
    free(header);
    return parsed;
}

bool safetensors_adopt(Safetensors *file, InputFile *input, Error *error) {
    *file = (Safetensors){.file = input};
    if (!parse(file, error)) {
        safetensors_close(file);
        return false;
    }
    return true;
}

bool safetensors_open(Safetensors *file, const char *path, Error *error) {
    *file = (Safetensors){0};
    InputFile *input = input_file_open(path, error);
    if (!input) {
        return false;
    }
    if (!safetensors_adopt(file, input, error)) {
        error_context(error, "%s", path);
        return false;
    }
    return true;
}

void safetensors_close(Safetensors *file) {
    free(file->tensors);
    json_decref(file->header);
    input_file_close(file->file);
    *file = (Safetensors){0};
}

const StoredTensor *safetensors_find(const Safetensors *file, const char *name) {
    StoredTensor key = {.name = name};
    return bsearch(&key, file->tensors, file->count, sizeof key, stored_tensor_compare);
}

const char *safetensors_text(const Safetensors *file, const char *key) {
    return json_text_at(file->metadata, key);
}

// Returns NULL where memory runs out.
static json_t *begin_header(json_t *more, bool is_sealed) {
    // Hugging Face's loaders ask for this mark, which says that the layouts are PyTorch's.
    json_t *metadata = json_pack("{ss}", "format", "pt");
    if ((is_sealed &&
         json_object_set_new(metadata, CHECKSUM_KEY, json_string(BLANK_CHECKSUM)) != 0) ||
        (more && json_object_update(metadata, more) != 0)) {
        json_decref(metadata);
        return NULL;
    }
    return json_pack("{so}", METADATA_KEY, metadata);
}

// Returns NULL where memory runs out.
static json_t *describe_tensor(Type type, int64_t begin) {
    json_t *shape = json_array();
    for (int axis = 0; axis < type.rank; axis++) {
        if (json_array_append_new(shape, json_integer(type.sizes[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    int64_t end = begin + type_bytes(type);
    return json_pack("{ss so s[II]}", "dtype", stored_type_name((StoredType)type.dtype), "shape",
                     shape, "data_offsets", (json_int_t)begin, (json_int_t)end);
}

// Takes over the header that was begun. The caller frees the text.
static char *make_header(const NamedType *tensors, size_t count, json_t *header, int64_t *bytes,
                         Error *error) {
    for (size_t i = 0; i < count; i++) {
        const char *name = tensors[i].name;
        if (json_object_get(header, name) ||
            json_object_set_new(header, name, describe_tensor(tensors[i].type, *bytes)) != 0) {
            error_set(error, "the name `%s` is taken or not UTF-8, or memory ran out", name);
            json_decref(header);
            return NULL;
        }
        *bytes += type_bytes(tensors[i].type);
    }
    char *text = json_text_print(header, JSON_COMPACT);
    json_decref(header);
    if (!text) {
        error_set(error, "out of memory");
    } else if (strlen(text) > MAX_HEADER_BYTES) {
        error_set(error, "its header would pass the limit of %d bytes", MAX_HEADER_BYTES);
        free(text);
        return NULL;
    }
    return text;
}

static bool begin(SafetensorsWriter *writer, const char *path, const NamedType *tensors,
                  size_t count, json_t *metadata, bool is_sealed, Error *error) {
    *writer = (SafetensorsWriter){0};
    char *header =
        make_header(tensors, count, begin_header(metadata, is_sealed), &writer->bytes_left, error);
    if (!header) {
        error_context(error, "cannot write %s", path);
        return false;
    }
    // Spaces after the header align the data.
    int64_t length = (int64_t)strlen(header);
    int64_t size = round_up(length, PREFIX_BYTES);
    writer->bytes_left += PREFIX_BYTES + size;
    writer->checksum_at = is_sealed ? (long)find_checksum(header, (size_t)length) : 0;
    bool written = output_open(&writer->output, path, error) &&
                   safetensors_write(writer, &size, sizeof size, error) &&
                   safetensors_write(writer, header, (size_t)length, error) &&
                   safetensors_write(writer, "       ", (size_t)(size - length), error);
    free(header);
    return written;
}

bool safetensors_begin(SafetensorsWriter *writer, const char *path, const NamedType *tensors,
                       size_t count, Error *error) {
    return begin(writer, path, tensors, count, NULL, false, error);
}

bool safetensors_begin_noted(SafetensorsWriter *writer, const char *path, const NamedType *tensors,
                             size_t count, json_t *metadata, Error *error) {
    return begin(writer, path, tensors, count, metadata, false, error);
}

bool safetensors_begin_sealed(SafetensorsWriter *writer, const char *path, const NamedType *tensors,
                              size_t count, json_t *metadata, Error *error) {
    return begin(writer, path, tensors, count, metadata, true, error);
}

static bool abandon(SafetensorsWriter *writer, Error *error) {
    error_set(error, "cannot write %s: %s", writer->output.path, strerror(errno));
    safetensors_discard(writer);
    return false;
}

bool safetensors_write(SafetensorsWriter *writer, const void *data, size_t size, Error *error) {
    assert((int64_t)size <= writer->bytes_left);
    writer->bytes_left -= (int64_t)size;
    if (writer->checksum_at) {
        writer->checksum = extend_checksum(writer->checksum, data, size);
    }
    return fwrite(data, 1, size, writer->output.stream) == size || abandon(writer, error);
}

bool safetensors_commit(SafetensorsWriter *writer, Error *error) {
    assert(writer->bytes_left == 0);
    FILE *stream = writer->output.stream;
    if (writer->checksum_at && (fseek(stream, writer->checksum_at, SEEK_SET) != 0 ||
                                fprintf(stream, "%08" PRIx32, writer->checksum) < 0)) {
        return abandon(writer, error);
    }
    return output_commit(&writer->output, error);
}

void safetensors_discard(SafetensorsWriter *writer) {
    output_discard(&writer->output);
}
