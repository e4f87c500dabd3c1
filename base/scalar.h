// Single elements of any type, and the conversions between types.
#pragma once

#include "base/type.h"

// `real` for a real type and `integer` for the others; whoever holds a Scalar knows its type.
typedef union {
    double real;
    int64_t integer;
} Scalar;

// Narrowing rounds to nearest even, overflows to infinity and keeps a NaN a NaN.
uint16_t f16_from_float(float value);
uint16_t bf16_from_float(float value);
float float_from_f16(uint16_t bits);
float float_from_bf16(uint16_t bits);

// Defines the `cast` op. To bool: whether it is not 0. To an integer: truncates and saturates, and
// NaN gives 0. To a 16-bit real: rounds to f32 first.
Scalar scalar_cast(Scalar value, DType from, DType to);
Scalar scalar_from_double(double value, DType dtype);
double scalar_to_double(Scalar value, DType dtype);

// Element `at` of an array, which need not be aligned. The value to write is of that type already.
Scalar scalar_read(const void *array, int64_t at, DType dtype);
void scalar_write(void *array, int64_t at, DType dtype, Scalar value);
