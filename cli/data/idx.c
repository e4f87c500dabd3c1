// Reads IDX, the format of MNIST, gzipped or not: two zero bytes, a type code, the rank, a 32-bit
// size for each axis, and the elements. All numbers are big-endian.
#include "cli/data/data_file.h"

#include "base/integer.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

enum {
    GZIP_WINDOW_BITS = 16 + MAX_WBITS,
    // Deflate cannot do better, so a header that claims more is wrong.
    BEST_COMPRESSION = 1032
};

static const struct {
    uint8_t code;
    StoredType type;
} idx_types[] = {
    {0x08, STORED_U8},  {0x09, STORED_I8},  {0x0b, STORED_I16},
    {0x0c, STORED_I32}, {0x0d, STORED_F32}, {0x0e, STORED_F64},
};

typedef struct {
    const uint8_t *next, *end;
    z_stream *inflater; // NULL for a plain file.
    int status;         // The inflater's last.
} Reader;

static bool is_gzip(const void *data, size_t size) {
    return size >= 2 && memcmp(data, "\x1f\x8b", 2) == 0;
}

static bool parse_magic(const uint8_t magic[4], StoredTensor *tensor) {
    for (int i = 0; i < COUNT_OF(idx_types); i++) {
        if (!magic[0] && !magic[1] && magic[2] == idx_types[i].code && magic[3]) {
            *tensor = (StoredTensor){.type = idx_types[i].type, .rank = magic[3]};
            return true;
        }
    }
    return false;
}

bool idx_recognises(const MappedFile *contents) {
    StoredTensor tensor;
    // The third byte tells gzip from a safetensors header of 0x8b1f bytes.
    return contents->size >= 4 &&
           ((is_gzip(contents->data, contents->size) && contents->data[2] == Z_DEFLATED) ||
            parse_magic((const uint8_t *)contents->data, &tensor));
}

// Returns how many bytes there were, up to `size`.
static int64_t read_some(Reader *reader, uint8_t *result, int64_t size) {
    z_stream *stream = reader->inflater;
    if (!stream) {
        size = min_of(size, reader->end - reader->next);
        memcpy(result, reader->next, (size_t)size);
        reader->next += size;
        return size;
    }
    stream->next_out = result;
    while (stream->next_out < result + size) {
        // A gzip file may be several members, one after another.
        if (reader->status == Z_STREAM_END &&
            is_gzip(reader->next, (size_t)(reader->end - reader->next))) {
            reader->status = inflateReset(stream);
        }
        if (reader->status != Z_OK) {
            break;
        }
        stream->next_in = reader->next;
        stream->avail_in = (uInt)min_of(reader->end - reader->next, UINT_MAX);
        stream->avail_out = (uInt)min_of(result + size - stream->next_out, UINT_MAX);
        reader->status = inflate(stream, Z_NO_FLUSH);
        reader->next = stream->next_in;
    }
    size = stream->next_out - result;
    stream->next_out = NULL;
    return size;
}

static bool explain_short_read(const Reader *reader, Error *error) {
    if (reader->status == Z_MEM_ERROR) {
        return FAIL(error, "out of memory");
    }
    if (reader->status == Z_DATA_ERROR) {
        return FAIL(error, "its gzip data is damaged: %s", reader->inflater->msg);
    }
    return FAIL(error, "the file is cut short");
}

static bool read_all(Reader *reader, void *result, int64_t size, Error *error) {
    return read_some(reader, result, size) == size || explain_short_read(reader, error);
}

static bool read_header(Reader *reader, StoredTensor *tensor, Error *error) {
    uint8_t magic[4];
    if (!read_all(reader, magic, sizeof magic, error)) {
        return false;
    }
    if (!parse_magic(magic, tensor)) {
        return FAIL(error, "it is gzipped, but what it holds is not IDX; unpack it first");
    }
    if (tensor->rank > MAX_RANK) {
        return FAIL(error, "it has %d axes, and the limit is %d", tensor->rank, MAX_RANK);
    }
    tensor->elements = 1;
    int64_t bound = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        uint32_t size;
        if (!read_all(reader, &size, sizeof size, error)) {
            return false;
        }
        tensor->sizes[axis] = __builtin_bswap32(size);
        if (!checked_multiply(bound, max_of(tensor->sizes[axis], 1), &bound) ||
            bound > MAX_ELEMENTS) {
            return FAIL(error, "its header claims more than the limit of 2^40 elements");
        }
        tensor->elements *= tensor->sizes[axis];
    }
    return true;
}

static void reverse_bytes(uint8_t *elements, int64_t bytes, int64_t size) {
    for (uint8_t *element = elements; size > 1 && element < elements + bytes; element += size) {
        for (int64_t i = 0; i < size / 2; i++) {
            uint8_t byte = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = byte;
        }
    }
}

static bool read_elements(Reader *reader, DataFile *file, Error *error) {
    StoredTensor *tensor = &file->only_tensor;
    int64_t size = stored_type_size(tensor->type);
    int64_t bytes = tensor->elements * size;
    int64_t most = reader->inflater ? (int64_t)file->contents.size * BEST_COMPRESSION
                                    : reader->end - reader->next;
    if (bytes > most) {
        return FAIL(error, "the file is cut short: %s takes %" PRId64 " bytes",
                    stored_tensor_type_name(tensor).text, bytes);
    }
    if (!reader->inflater && size == 1) {
        tensor->data = reader->next;
        reader->next += bytes;
        return true;
    }
    tensor->data = file->decoded = malloc((size_t)bytes + 1);
    if (!file->decoded) {
        return FAIL(error, "out of memory for its %" PRId64 " bytes", bytes);
    }
    if (!read_all(reader, file->decoded, bytes, error)) {
        return false;
    }
    reverse_bytes(file->decoded, bytes, size);
    return true;
}

// Reading to the end also makes zlib test the checksum.
static bool read_end(Reader *reader, const StoredTensor *tensor, Error *error) {
    uint8_t byte;
    if (read_some(reader, &byte, 1)) {
        return FAIL(error, "it holds more than the %s that its header says",
                    stored_tensor_type_name(tensor).text);
    }
    return !reader->inflater || reader->status == Z_STREAM_END || explain_short_read(reader, error);
}

bool idx_read(DataFile *file, Error *error) {
    const uint8_t *data = (const uint8_t *)file->contents.data;
    Reader reader = {data, data + file->contents.size, NULL, Z_OK};
    z_stream inflater = {0};
    if (is_gzip(data, file->contents.size)) {
        if (inflateInit2(&inflater, GZIP_WINDOW_BITS) != Z_OK) {
            return FAIL(error, "out of memory");
        }
        reader.inflater = &inflater;
    }
    file->format = "IDX";
    file->tensors = &file->only_tensor;
    file->count = 1;
    bool read = read_header(&reader, &file->only_tensor, error) &&
                read_elements(&reader, file, error) && read_end(&reader, file->tensors, error);
    if (reader.inflater) {
        inflateEnd(&inflater);
    }
    return read;
}
