// Converts the elements of a file's tensor, and refuses to change an integer.
#include "runtime/stored_tensor.h"

#include "base/scalar.h"

#include <assert.h>
#include <inttypes.h>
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

const char *stored_type_name(StoredType type) {
    return stored_types[type].name;
}

int64_t stored_type_size(StoredType type) {
    return stored_types[type].size;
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

static bool is_real(StoredType type) {
    return (int)type < DTYPE_COUNT && dtype_is_real((DType)type);
}

// A U64 of 2^63 or more comes out negative.
static Scalar read_element(const StoredTensor *tensor, int64_t at) {
    if ((int)tensor->type < DTYPE_COUNT) {
        return scalar_read(tensor->data, at, (DType)tensor->type);
    }
    int64_t size = stored_type_size(tensor->type);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)tensor->data + at * size, (size_t)size);
    bool is_signed = tensor->type == STORED_I8 || tensor->type == STORED_I16;
    uint64_t sign = is_signed ? UINT64_C(1) << (8 * size - 1) : 0;
    return (Scalar){.integer = (int64_t)((bits ^ sign) - sign)};
}

static bool is_same_number(double real, int64_t integer) {
    return real >= -0x1p63 && real < 0x1p63 && (int64_t)real == integer && (double)integer == real;
}

static bool convert_element(const StoredTensor *tensor, int64_t at, DType dtype, Scalar *result,
                            Error *error) {
    Scalar value = read_element(tensor, at);
    char shown[32];
    if (is_real(tensor->type)) {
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

bool stored_tensor_convert(const StoredTensor *tensor, int64_t first, int64_t count, DType dtype,
                           void *result, Error *error) {
    assert(first >= 0 && count >= 0 && first + count <= tensor->elements);
    StoredType type = tensor->type;
    bool same = (int)type == (int)dtype;
    if (count == 0 || (!result && (same || (is_real(type) && dtype_is_real(dtype))))) {
        return true;
    }
    const char *source = (const char *)tensor->data + first * stored_type_size(type);
    // A file's bool may be any byte, while a program's is 0 or 1.
    if (same && dtype != DTYPE_BOOL) {
        memcpy(result, source, (size_t)(count * dtype_size(dtype)));
        return true;
    }
    if (result && dtype == DTYPE_F32 && (type == STORED_F16 || type == STORED_BF16)) {
        widen(source, count, type == STORED_F16 ? float_from_f16 : float_from_bf16, result);
        return true;
    }
    for (int64_t i = 0; i < count; i++) {
        Scalar value;
        if (!convert_element(tensor, first + i, dtype, &value, error)) {
            return false;
        }
        if (result) {
            scalar_write(result, i, dtype, value);
        }
    }
    return true;
}
