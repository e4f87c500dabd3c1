#include "base/type.h"

#include "base/integer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    int64_t size;
} dtypes[] = {
#define X(id, name, size) {name, size},
    DTYPES(X)
#undef X
};

const char *dtype_name(DType dtype) {
    return dtypes[dtype].name;
}

int64_t dtype_size(DType dtype) {
    return dtypes[dtype].size;
}

bool dtype_is_real(DType dtype) {
    return dtype >= DTYPE_F16;
}

bool dtype_is_narrow(DType dtype) {
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

Type type_scalar(DType dtype) {
    return (Type){.dtype = dtype};
}

Type type_with(Type type, DType dtype) {
    type.dtype = dtype;
    return type;
}

bool type_is_valid(Type type) {
    if (type.rank < 0 || type.rank > MAX_RANK || (unsigned)type.dtype >= DTYPE_COUNT) {
        return false;
    }
    int64_t elements = 1;
    for (int axis = 0; axis < type.rank; axis++) {
        if (type.sizes[axis] < 1 || !checked_multiply(elements, type.sizes[axis], &elements)) {
            return false;
        }
    }
    return elements <= MAX_ELEMENTS;
}

bool type_same_shape(Type a, Type b) {
    return a.rank == b.rank && memcmp(a.sizes, b.sizes, (size_t)a.rank * sizeof *a.sizes) == 0;
}

bool type_equal(Type a, Type b) {
    return a.dtype == b.dtype && type_same_shape(a, b);
}

int64_t type_span(Type type, int first, int last) {
    int64_t product = 1;
    for (int axis = first; axis < last; axis++) {
        product *= type.sizes[axis];
    }
    return product;
}

int64_t type_elements(Type type) {
    return type_span(type, 0, type.rank);
}

int64_t type_bytes(Type type) {
    return type_elements(type) * dtype_size(type.dtype);
}

TypeName type_name(Type type) {
    TypeName name;
    size_t used = (size_t)snprintf(name.text, sizeof name.text, "%s[", dtype_name(type.dtype));
    for (int axis = 0; axis < type.rank; axis++) {
        used += (size_t)snprintf(name.text + used, sizeof name.text - used, "%s%" PRId64,
                                 axis ? "," : "", type.sizes[axis]);
    }
    snprintf(name.text + used, sizeof name.text - used, "]");
    return name;
}
