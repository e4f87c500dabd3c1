// A tensor as a file holds it, and its conversion to the types that a program has.
#pragma once

#include "base/error.h"
#include "base/nf4.h"
#include "runtime/files/input_file.h"

// The first eight are the DTypes, in the same order. The names are those of safetensors, but for
// F80, the long double of x86-64; OTHER, a type such as F8_E4M3, whose elements are not read; and
// NF4, which a file holds as several tensors.
#define STORED_TYPES(X) \
    X(BOOL, 1)          \
    X(U8, 1)            \
    X(I32, 4)           \
    X(I64, 8)           \
    X(F16, 2)           \
    X(BF16, 2)          \
    X(F32, 4)           \
    X(F64, 8)           \
    X(I8, 1)            \
    X(I16, 2)           \
    X(U16, 2)           \
    X(U32, 4)           \
    X(U64, 8)           \
    X(F80, 16)          \
    X(OTHER, 0)         \
    X(NF4, 0)

typedef enum {
#define X(id, size) STORED_##id,
    STORED_TYPES(X)
#undef X
} StoredType;

const char *stored_type_name(StoredType type);
int64_t stored_type_size(StoredType type);
bool stored_type_is_real(StoredType type);

typedef struct {
    const char *name;
    StoredType type;
    int32_t rank;
    int64_t sizes[MAX_RANK]; // A size may be 0.
    int64_t elements;
    // The elements lie at `data`, at any alignment; or, where that is NULL, in the file.
    const void *data;
    const InputFile *file;
    int64_t offset;
    bool is_big_endian, is_column_major; // Never so in safetensors.
    const char *other_type;              // The file's name for STORED_OTHER.
    const struct StoredScales *scales;   // Of STORED_NF4, whose codes are its bytes.
} StoredTensor;

// A block's scale is its element of `absmax`. Or, with a `group`, it is
// map[absmax[block]] * factors[block / group] + offset.
typedef struct StoredScales {
    int64_t block; // A multiple of NF4_BLOCK.
    int64_t group;
    StoredTensor absmax, map, factors;
    float offset;
} StoredScales;

int64_t stored_tensor_bytes(const StoredTensor *tensor);
bool stored_tensor_has_shape(const StoredTensor *tensor, Type type);
// Sets `elements` from the sizes, unless they pass the limit.
bool stored_tensor_count_elements(StoredTensor *tensor, Error *error);

// Orders by name, for qsort and bsearch.
int stored_tensor_compare(const void *a, const void *b);
// As in "F32[256,784]".
TypeName stored_tensor_type_name(const StoredTensor *tensor);

// Converts `count` elements from `first` on, counting in row-major order; with a NULL `result` it
// only checks them.
// A real is rounded to a narrower real, but not to infinity. Any other value that would change is
// an error, which names the tensor, the element and the value. An error in reading names the file.
// Several threads may convert at once.
bool stored_tensor_convert(const StoredTensor *tensor, int64_t first, int64_t count, DType dtype,
                           void *result, Error *error);
// Copies elements of an NF4 tensor. `first` is a multiple of NF4_BLOCK.
bool stored_tensor_read_nf4(const StoredTensor *tensor, int64_t first, int64_t count, Nf4 result,
                            Error *error);
// Extends a CRC-32 by the bytes that a file holds of the tensor.
bool stored_tensor_checksum(const StoredTensor *tensor, uint32_t *checksum, Error *error);
