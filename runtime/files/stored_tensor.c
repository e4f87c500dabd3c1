// Converts the elements of a file's tensor, and refuses to change an integer.
#include "runtime/files/stored_tensor.h"

#include "base/integer.h"
#include "base/scalar.h"

#include <assert.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define X(id, name, size) static_assert((int)DTYPE_##id == (int)STORED_##id, "orders differ");
DTYPES(X)
#undef X

static const struct {
    const char *name;
    int64_t size;
} stored_types[] = {
#define X(id, size) {#id, size},
    STORED_TYPES(X)
#undef X
};

enum {
    // What is read and what is converted at a time, on the stack.
    BLOCK_BYTES = 1 << 16,
    RUN_ELEMENTS = 512,
    LARGEST_F16 = 65504,
};

const char *stored_type_name(StoredType type) {
    return stored_types[type].name;
}

int64_t stored_type_size(StoredType type) {
    return stored_types[type].size;
}

int stored_tensor_compare(const void *a, const void *b) {
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

TypeName stored_tensor_type_name(const StoredTensor *tensor) {
    Type shape = {.rank = tensor->rank};
    memcpy(shape.sizes, tensor->sizes, sizeof shape.sizes);
    TypeName name;
    snprintf(name.text, sizeof name.text, "%.16s%s",
             tensor->type == STORED_OTHER ? tensor->other_type : stored_type_name(tensor->type),
             strchr(type_name(shape).text, '['));
    return name;
}

int64_t stored_tensor_bytes(const StoredTensor *tensor) {
    return tensor->type == STORED_NF4 ? ceil_divide(tensor->elements, 2)
                                      : tensor->elements * stored_type_size(tensor->type);
}

bool stored_tensor_has_shape(const StoredTensor *tensor, Type type) {
    return tensor->rank == type.rank &&
           memcmp(tensor->sizes, type.sizes, (size_t)type.rank * sizeof *type.sizes) == 0;
}

bool stored_tensor_count_elements(StoredTensor *tensor, Error *error) {
    tensor->elements = 1;
    // Leaves out sizes of 0, so that the product of any of the sizes is safe too.
    int64_t bound = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (!checked_multiply(bound, max_of(tensor->sizes[axis], 1), &bound) ||
            bound > MAX_ELEMENTS) {
            return FAIL(error, "its shape is larger than the limit of 2^40 elements");
        }
        tensor->elements *= tensor->sizes[axis];
    }
    return true;
}

bool stored_type_is_real(StoredType type) {
    return type == STORED_F80 || type == STORED_NF4 ||
           ((int)type < DTYPE_COUNT && dtype_is_real((DType)type));
}

// 64 bits of significand with the leading one, then 15 of exponent and the sign.
static double read_f80(const char *bytes, bool *overflows) {
    uint64_t significand;
    uint16_t top;
    memcpy(&significand, bytes, sizeof significand);
    memcpy(&top, bytes + sizeof significand, sizeof top);
    int exponent = top & 0x7fff;
    bool is_nan = exponent == 0x7fff && significand << 1;
    double magnitude = is_nan ? NAN : ldexp((double)significand, exponent - 16383 - 63);
    *overflows = exponent != 0x7fff && isinf(magnitude);
    return top >> 15 ? -magnitude : magnitude;
}

#define READ_AS(Item, member, Wide)                                    \
    for (int64_t i = 0; i < count; i++) {                              \
        Item item;                                                     \
        memcpy(&item, source + i * (int64_t)sizeof item, sizeof item); \
        values[i].member = (Wide)item;                                 \
    }                                                                  \
    return count
#define READ_INTEGERS(Item) READ_AS(Item, integer, int64_t)

// Returns how many it read: it stops at an F80 that is too large for a double.
// A U64 of 2^63 or more comes out negative.
static int64_t read_elements(const char *source, StoredType type, int64_t count, Scalar *values) {
    switch (type) {
    case STORED_U8:
        READ_INTEGERS(uint8_t);
    case STORED_I8:
        READ_INTEGERS(int8_t);
    case STORED_U16:
        READ_INTEGERS(uint16_t);
    case STORED_I16:
        READ_INTEGERS(int16_t);
    case STORED_U32:
        READ_INTEGERS(uint32_t);
    case STORED_I32:
        READ_INTEGERS(int32_t);
    case STORED_U64:
    case STORED_I64:
        READ_INTEGERS(int64_t);
    case STORED_F32:
        READ_AS(float, real, double);
    case STORED_F64:
        READ_AS(double, real, double);
    case STORED_F80:
        for (int64_t i = 0; i < count; i++) {
            bool overflows;
            values[i].real = read_f80(source + i * stored_type_size(type), &overflows);
            if (overflows) {
                return i;
            }
        }
        break;
    case STORED_BOOL:
    case STORED_F16:
    case STORED_BF16:
        for (int64_t i = 0; i < count; i++) {
            values[i] = scalar_read(source, i, (DType)type);
        }
        break;
    case STORED_OTHER:
    case STORED_NF4:
        return 0;
    }
    return count;
}

static bool is_same_number(double real, int64_t integer) {
    return real >= -0x1p63 && real < 0x1p63 && (int64_t)real == integer && (double)integer == real;
}

static bool refuse_element(const StoredTensor *tensor, int64_t at, const char *value, DType dtype,
                           Error *error) {
    return FAIL(error, "element %" PRId64 " of `%s` is %s, which %s cannot hold", at, tensor->name,
                value, dtype_name(dtype));
}

static bool convert_element(const StoredTensor *tensor, int64_t at, Scalar value, DType dtype,
                            Scalar *result, Error *error) {
    char shown[32];
    if (stored_type_is_real(tensor->type)) {
        *result = scalar_cast(value, DTYPE_F64, dtype);
        if (dtype_is_real(dtype) ? !isinf(result->real) || isinf(value.real)
                                 : is_same_number(value.real, result->integer)) {
            return true;
        }
        snprintf(shown, sizeof shown, "%.9g", value.real);
    } else if (tensor->type == STORED_U64 && value.integer < 0) {
        snprintf(shown, sizeof shown, "%" PRIu64, (uint64_t)value.integer);
    } else {
        *result = scalar_cast(value, DTYPE_I64, dtype);
        if (dtype_is_real(dtype) ? is_same_number(result->real, value.integer)
                                 : result->integer == value.integer) {
            return true;
        }
        snprintf(shown, sizeof shown, "%" PRId64, value.integer);
    }
    return refuse_element(tensor, at, shown, dtype, error);
}

// Most published weights are 16-bit, and there are billions of them.
static void widen(const char *source, int64_t count, StoredType type, char *result) {
    for (int64_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, source + i * (int64_t)sizeof bits, sizeof bits);
        uint32_t wide = (uint32_t)bits << 16;
        uint32_t magnitude = bits & 0x7fffU;
        if (type == STORED_F16 && magnitude - 0x400 < 0x7c00 - 0x400) {
            wide = (wide & 0x80000000U) | ((magnitude << 13) + ((127 - 15) << 23));
        } else if (type == STORED_F16) {
            float rare = float_from_f16(bits);
            memcpy(&wide, &rare, sizeof wide);
        }
        memcpy(result + i * (int64_t)sizeof wide, &wide, sizeof wide);
    }
}

// They are mostly rounded again, to the model's 16 bits. Returns false unless all are small enough
// to be sure of.
static bool narrow_modest(const char *source, int64_t count, StoredType type, DType dtype,
                          char *result) {
    float values[RUN_ELEMENTS];
    if (type == STORED_F32) {
        memcpy(values, source, (size_t)count * sizeof *values);
    } else {
        widen(source, count, type, (char *)values);
    }
    bool is_modest = true;
    for (int64_t i = 0; i < count; i++) {
        is_modest &= fabsf(values[i]) <= LARGEST_F16;
    }
    for (int64_t i = 0; is_modest && result && i < count; i++) {
        uint16_t bits = dtype == DTYPE_F16 ? f16_from_float(values[i]) : bf16_from_float(values[i]);
        memcpy(result + i * (int64_t)sizeof bits, &bits, sizeof bits);
    }
    return is_modest;
}

// Token ids and pixels, of which there are billions too. Returns false unless all are small enough
// to be sure of.
static bool convert_small_integers(const Scalar *values, int64_t count, DType dtype, char *result) {
    uint64_t bits = 0;
    for (int64_t i = 0; i < count; i++) {
        bits |= (uint64_t)values[i].integer;
    }
    if ((dtype != DTYPE_I32 && dtype != DTYPE_F32) || bits >> 24) {
        return false;
    }
    for (int64_t i = 0; result && i < count; i++) {
        int32_t integer = (int32_t)values[i].integer;
        float real = (float)integer;
        memcpy(result + i * (int64_t)sizeof real, dtype == DTYPE_I32 ? (void *)&integer : &real,
               sizeof real);
    }
    return true;
}

// The same for NumPy's doubles.
static bool convert_modest_reals(const Scalar *values, int64_t count, DType dtype, char *result) {
    if (result ? dtype != DTYPE_F32 : !dtype_is_real(dtype)) {
        return false;
    }
    double largest = dtype_size(dtype) < 4 ? LARGEST_F16 : FLT_MAX;
    bool is_modest = true;
    for (int64_t i = 0; i < count; i++) {
        is_modest &= fabs(values[i].real) <= largest;
    }
    for (int64_t i = 0; is_modest && result && i < count; i++) {
        float real = (float)values[i].real;
        memcpy(result + i * (int64_t)sizeof real, &real, sizeof real);
    }
    return is_modest;
}

// A file's bool may be any byte, while a program's is 0 or 1.
static bool is_same_type(StoredType type, DType dtype) {
    return (int)type == (int)dtype && dtype != DTYPE_BOOL;
}

// `source` holds the elements from `first` on, in order and little-endian.
static bool convert_run(const StoredTensor *tensor, int64_t first, const char *source,
                        int64_t count, DType dtype, char *result, Error *error) {
    StoredType type = tensor->type;
    if (result && is_same_type(type, dtype)) {
        memcpy(result, source, (size_t)(count * dtype_size(dtype)));
        return true;
    }
    if (result && dtype == DTYPE_F32 && (type == STORED_F16 || type == STORED_BF16)) {
        widen(source, count, type, result);
        return true;
    }
    if (dtype_is_narrow(dtype) && type >= STORED_F16 && type <= STORED_F32 &&
        narrow_modest(source, count, type, dtype, result)) {
        return true;
    }
    Scalar values[RUN_ELEMENTS];
    int64_t read = read_elements(source, type, count, values);
    if (read < count) {
        return refuse_element(tensor, first + read, "beyond 1e308", dtype, error);
    }
    if (stored_type_is_real(type) ? convert_modest_reals(values, count, dtype, result)
                                  : convert_small_integers(values, count, dtype, result)) {
        return true;
    }
    for (int64_t i = 0; i < count; i++) {
        Scalar value;
        if (!convert_element(tensor, first + i, values[i], dtype, &value, error)) {
            return false;
        }
        if (result) {
            scalar_write(result, i, dtype, value);
        }
    }
    return true;
}

static int64_t place_in_file(const StoredTensor *tensor, int64_t at) {
    if (!tensor->is_column_major) {
        return at;
    }
    int64_t place = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        place = place * tensor->sizes[axis] + at % tensor->sizes[axis];
        at /= tensor->sizes[axis];
    }
    return place;
}

// Counts in the order of the file.
static bool copy_elements(const StoredTensor *tensor, int64_t first, int64_t count, char *result,
                          Error *error) {
    int64_t size = stored_type_size(tensor->type);
    if (tensor->data) {
        memcpy(result, (const char *)tensor->data + first * size, (size_t)(count * size));
        return true;
    }
    return input_file_read(tensor->file, tensor->offset + first * size, count * size, result,
                           error);
}

static void reverse_bytes(char *element, int64_t size) {
    for (int64_t low = 0, high = size - 1; low < high; low++, high--) {
        char byte = element[low];
        element[low] = element[high];
        element[high] = byte;
    }
}

static bool is_lined_up(const StoredTensor *tensor) {
    return !tensor->is_column_major &&
           (!tensor->is_big_endian || stored_type_size(tensor->type) == 1);
}

// Returns the elements in order and little-endian: where they are, if they lie so in memory, or
// else in `spare`. Returns NULL on failure.
static const char *line_up(const StoredTensor *tensor, int64_t first, int64_t count, char *spare,
                           Error *error) {
    int64_t size = stored_type_size(tensor->type);
    if (tensor->data && is_lined_up(tensor)) {
        return (const char *)tensor->data + first * size;
    }
    int64_t together = tensor->is_column_major ? 1 : count;
    for (int64_t i = 0; i < count; i += together) {
        if (!copy_elements(tensor, place_in_file(tensor, first + i), together, spare + i * size,
                           error)) {
            return NULL;
        }
    }
    for (int64_t i = 0; tensor->is_big_endian && size > 1 && i < count; i++) {
        reverse_bytes(spare + i * size, size);
    }
    return spare;
}

// Checking such a file would read all of it for nothing.
static bool always_fits(StoredType type, DType dtype) {
    int64_t size = stored_type_size(type == STORED_NF4 ? STORED_F32 : type);
    return (int)type == (int)dtype || (type == STORED_NF4 && dtype == DTYPE_F32) ||
           type == STORED_BOOL ||
           (stored_type_is_real(type)
                ? dtype_is_real(dtype) && (type == STORED_F16 || size < dtype_size(dtype))
                : size <= 2 && dtype_size(dtype) >= 4);
}

// ---- NF4 ----

enum {
    RUN_BLOCKS = 512
};

// Gives those of the file's blocks from `first` on.
static bool read_scales(const StoredScales *stored, int64_t first, int64_t count, float *scales,
                        Error *error) {
    if (!stored->group) {
        return copy_elements(&stored->absmax, first, count, (char *)scales, error);
    }
    uint8_t indices[RUN_BLOCKS];
    float map[UINT8_MAX + 1];
    float factors[RUN_BLOCKS];
    int64_t first_group = first / stored->group;
    int64_t groups = (first + count - 1) / stored->group + 1 - first_group;
    if (!copy_elements(&stored->absmax, first, count, (char *)indices, error) ||
        !copy_elements(&stored->map, 0, COUNT_OF(map), (char *)map, error) ||
        !copy_elements(&stored->factors, first_group, groups, (char *)factors, error)) {
        return false;
    }
    for (int64_t i = 0; i < count; i++) {
        float centred = map[indices[i]] * factors[(first + i) / stored->group - first_group];
        scales[i] = centred + stored->offset;
    }
    return true;
}

bool stored_tensor_read_nf4(const StoredTensor *tensor, int64_t first, int64_t count, Nf4 result,
                            Error *error) {
    int64_t joined = tensor->scales->block / NF4_BLOCK; // Of our blocks in each of the file's.
    int64_t begin = first / NF4_BLOCK;
    int64_t end = begin + ceil_divide(count, NF4_BLOCK);
    for (int64_t at = begin; at < end; at += RUN_BLOCKS) {
        int64_t last = min_of(at + RUN_BLOCKS, end) - 1;
        float scales[RUN_BLOCKS] = {0};
        if (!read_scales(tensor->scales, at / joined, last / joined + 1 - at / joined, scales,
                         error)) {
            return false;
        }
        for (int64_t block = at; block <= last; block++) {
            result.scales[block - begin] = scales[block / joined - at / joined];
        }
    }
    return input_file_read(tensor->file, tensor->offset + first / 2, ceil_divide(count, 2),
                           result.codes, error);
}

static bool convert_nf4(const StoredTensor *tensor, int64_t first, int64_t count, DType dtype,
                        char *result, Error *error) {
    uint8_t codes[RUN_BLOCKS * NF4_BLOCK / 2];
    float scales[RUN_BLOCKS];
    Nf4 held = {codes, scales};
    StoredTensor decoded = {tensor->name, STORED_F32, .rank = 0};
    for (int64_t at = first, end = first + count; at < end;) {
        int64_t start = at - at % NF4_BLOCK;
        int64_t stop = min_of(start + (int64_t)RUN_BLOCKS * NF4_BLOCK, end);
        if (!stored_tensor_read_nf4(tensor, start, stop - start, held, error)) {
            return false;
        }
        for (int64_t run; at < stop; at += run) {
            float values[RUN_ELEMENTS];
            run = min_of(stop - at, RUN_ELEMENTS);
            for (int64_t i = 0; i < run; i++) {
                values[i] = nf4_decode(held, at + i - start);
            }
            if (!convert_run(&decoded, at, (const char *)values, run, dtype,
                             result ? result + (at - first) * dtype_size(dtype) : NULL, error)) {
                return false;
            }
        }
    }
    return true;
}

// ---- Any type ----

static bool extend_checksum(const StoredTensor *tensor, uint32_t *checksum, Error *error) {
    return !tensor->file || input_file_checksum(tensor->file, tensor->offset,
                                                stored_tensor_bytes(tensor), checksum, error);
}

bool stored_tensor_checksum(const StoredTensor *tensor, uint32_t *checksum, Error *error) {
    const StoredScales *scales = tensor->scales;
    return extend_checksum(tensor, checksum, error) &&
           (!scales || (extend_checksum(&scales->absmax, checksum, error) &&
                        extend_checksum(&scales->map, checksum, error) &&
                        extend_checksum(&scales->factors, checksum, error)));
}

bool stored_tensor_convert(const StoredTensor *tensor, int64_t first, int64_t count, DType dtype,
                           void *result, Error *error) {
    assert(first >= 0 && count >= 0 && first + count <= tensor->elements);
    if (tensor->type == STORED_OTHER) {
        return FAIL(error, "tensor `%s`: its dtype %s is not supported", tensor->name,
                    tensor->other_type);
    }
    if (!count || (!result && always_fits(tensor->type, dtype))) {
        return true;
    }
    if (tensor->type == STORED_NF4) {
        return convert_nf4(tensor, first, count, dtype, result, error);
    }
    if (result && is_same_type(tensor->type, dtype) && is_lined_up(tensor)) {
        return copy_elements(tensor, first, count, result, error);
    }
    char spare[BLOCK_BYTES];
    int64_t size = stored_type_size(tensor->type);
    int64_t block = BLOCK_BYTES / size;
    const char *source = NULL;
    for (int64_t done = 0; done < count; done += RUN_ELEMENTS) {
        source = done % block
                     ? source + RUN_ELEMENTS * size
                     : line_up(tensor, first + done, min_of(count - done, block), spare, error);
        if (!source ||
            !convert_run(tensor, first + done, source, min_of(count - done, RUN_ELEMENTS), dtype,
                         result ? (char *)result + done * dtype_size(dtype) : NULL, error)) {
            return false;
        }
    }
    return true;
}
