// Converts the elements of a file's tensor, and refuses to change an integer.
#include "runtime/files/stored_tensor.h"

#include "base/integer.h"
#include "base/scalar.h"

#include <assert.h>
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
    // What is converted at a time, on the stack.
    RUN_ELEMENTS = 512,
    WIDEST_ELEMENT = 16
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
    snprintf(name.text, sizeof name.text, "%s%s", stored_type_name(tensor->type),
             strchr(type_name(shape).text, '['));
    return name;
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
    return type == STORED_F80 || ((int)type < DTYPE_COUNT && dtype_is_real((DType)type));
}

// 64 bits of significand with the leading one, then 15 of exponent and the sign.
static double read_f80(const char *bytes) {
    uint64_t significand;
    uint16_t top;
    memcpy(&significand, bytes, sizeof significand);
    memcpy(&top, bytes + sizeof significand, sizeof top);
    int exponent = top & 0x7fff;
    bool is_nan = exponent == 0x7fff && significand << 1;
    double magnitude = is_nan ? NAN : ldexp((double)significand, exponent - 16383 - 63);
    return top >> 15 ? -magnitude : magnitude;
}

#define READ_INTEGERS(Item)                                            \
    for (int64_t i = 0; i < count; i++) {                              \
        Item item;                                                     \
        memcpy(&item, source + i * (int64_t)sizeof item, sizeof item); \
        values[i].integer = (int64_t)item;                             \
    }                                                                  \
    return

// A U64 of 2^63 or more comes out negative.
static void read_elements(const char *source, StoredType type, int64_t count, Scalar *values) {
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
    case STORED_F80:
        for (int64_t i = 0; i < count; i++) {
            values[i].real = read_f80(source + i * stored_type_size(type));
        }
        return;
    case STORED_BOOL:
    case STORED_F16:
    case STORED_BF16:
    case STORED_F32:
    case STORED_F64:
        for (int64_t i = 0; i < count; i++) {
            values[i] = scalar_read(source, i, (DType)type);
        }
    }
}

static bool is_same_number(double real, int64_t integer) {
    return real >= -0x1p63 && real < 0x1p63 && (int64_t)real == integer && (double)integer == real;
}

static bool convert_element(const StoredTensor *tensor, int64_t at, Scalar value, DType dtype,
                            Scalar *result, Error *error) {
    char shown[32];
    if (stored_type_is_real(tensor->type)) {
        *result = scalar_cast(value, DTYPE_F64, dtype);
        if (dtype_is_real(dtype) || is_same_number(value.real, result->integer)) {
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
    return FAIL(error, "element %" PRId64 " of `%s` is %s, which %s cannot hold", at, tensor->name,
                shown, dtype_name(dtype));
}

// Most published weights are 16-bit, and there are billions of them.
static void widen(const char *source, int64_t count, float (*convert)(uint16_t), char *result) {
    for (int64_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, source + i * (int64_t)sizeof bits, sizeof bits);
        float value = convert(bits);
        memcpy(result + i * (int64_t)sizeof value, &value, sizeof value);
    }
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

// `source` holds the elements from `first` on, in order and little-endian.
static bool convert_run(const StoredTensor *tensor, int64_t first, const char *source,
                        int64_t count, DType dtype, char *result, Error *error) {
    StoredType type = tensor->type;
    // A file's bool may be any byte, while a program's is 0 or 1.
    if (result && (int)type == (int)dtype && dtype != DTYPE_BOOL) {
        memcpy(result, source, (size_t)(count * dtype_size(dtype)));
        return true;
    }
    if (result && dtype == DTYPE_F32 && (type == STORED_F16 || type == STORED_BF16)) {
        widen(source, count, type == STORED_F16 ? float_from_f16 : float_from_bf16, result);
        return true;
    }
    Scalar values[RUN_ELEMENTS];
    read_elements(source, type, count, values);
    if (!stored_type_is_real(type) && convert_small_integers(values, count, dtype, result)) {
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

// Returns the elements in order and little-endian: in the file if they lie so, or else in `spare`.
static const char *line_up(const StoredTensor *tensor, int64_t first, int64_t count, char *spare) {
    const char *data = tensor->data;
    int64_t size = stored_type_size(tensor->type);
    bool reverses = tensor->is_big_endian && size > 1;
    if (!reverses && !tensor->is_column_major) {
        return data + first * size;
    }
    for (int64_t i = 0; i < count; i++) {
        const char *element = data + place_in_file(tensor, first + i) * size;
        for (int64_t byte = 0; byte < size; byte++) {
            spare[i * size + byte] = element[reverses ? size - 1 - byte : byte];
        }
    }
    return spare;
}

// Checking such a file would read all of it for nothing.
static bool always_fits(StoredType type, DType dtype) {
    bool is_short = !stored_type_is_real(type) && stored_type_size(type) <= 2;
    return (int)type == (int)dtype || type == STORED_BOOL ||
           (stored_type_is_real(type) && dtype_is_real(dtype)) ||
           (is_short && dtype_size(dtype) >= 4);
}

bool stored_tensor_convert(const StoredTensor *tensor, int64_t first, int64_t count, DType dtype,
                           void *result, Error *error) {
    assert(first >= 0 && count >= 0 && first + count <= tensor->elements);
    if (!result && always_fits(tensor->type, dtype)) {
        return true;
    }
    char spare[RUN_ELEMENTS * WIDEST_ELEMENT];
    for (int64_t done = 0; done < count; done += RUN_ELEMENTS) {
        int64_t run = min_of(count - done, RUN_ELEMENTS);
        if (!convert_run(tensor, first + done, line_up(tensor, first + done, run, spare), run,
                         dtype, result ? (char *)result + done * dtype_size(dtype) : NULL, error)) {
            return false;
        }
    }
    return true;
}
