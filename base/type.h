// Element types and static shapes. Elements are in row-major order.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Models cannot name i64 and f64, which serve counters and sums. The order is stored in step.bin.
#define DTYPES(X)      \
    X(BOOL, "bool", 1) \
    X(U8, "u8", 1)     \
    X(I32, "i32", 4)   \
    X(I64, "i64", 8)   \
    X(F16, "f16", 2)   \
    X(BF16, "bf16", 2) \
    X(F32, "f32", 4)   \
    X(F64, "f64", 8)

typedef enum {
#define X(id, name, size) DTYPE_##id,
    DTYPES(X)
#undef X
} DType;

enum {
    DTYPE_COUNT = DTYPE_F64 + 1,
    MAX_RANK = 8
};

// No tensor has more elements, so sums and products of offsets are safe in 64 bits.
#define MAX_ELEMENTS (INT64_C(1) << 40)

const char *dtype_name(DType dtype);
int64_t dtype_size(DType dtype);
bool dtype_is_real(DType dtype);
// f16 or bf16: types that are stored and multiplied as matrices, but have no other arithmetic.
bool dtype_is_narrow(DType dtype);

// Sizes are at least 1, and those past `rank` are 0.
typedef struct {
    DType dtype;
    int32_t rank;
    int64_t sizes[MAX_RANK];
} Type;

// TYPE(DTYPE_F32, rows, columns)
#define TYPE(element, ...) \
    ((Type){element, (int32_t)(sizeof(int64_t[]){__VA_ARGS__} / sizeof(int64_t)), {__VA_ARGS__}})

Type type_scalar(DType dtype);
// The same shape with another element type.
Type type_with(Type type, DType dtype);
// Whether the rank, the sizes and their product are within the limits above.
bool type_is_valid(Type type);
bool type_same_shape(Type a, Type b);
bool type_equal(Type a, Type b);
// The product of the sizes of axes `first` up to, but not including, `last`.
int64_t type_span(Type type, int first, int last);
int64_t type_elements(Type type);
int64_t type_bytes(Type type);

// Returned by value, for printf("%s", type_name(type).text), which gives "f32[256,784]".
typedef struct {
    char text[8 + 21 * MAX_RANK];
} TypeName;

TypeName type_name(Type type);
