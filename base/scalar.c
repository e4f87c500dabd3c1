#include "base/scalar.h"

#include "base/integer.h"

#include <math.h>
#include <string.h>

typedef union {
    float real;
    uint32_t bits;
} FloatBits;

// Drops the low `count` bits, rounding to nearest even.
static uint32_t shift_and_round(uint32_t bits, uint32_t count) {
    return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

uint16_t f16_from_float(float value) {
    uint32_t bits = (FloatBits){.real = value}.bits;
    uint32_t sign = (bits >> 16) & 0x8000;
    uint32_t magnitude = bits & 0x7fffffff;
    int exponent = (int)(magnitude >> 23) - 127;
    if (magnitude > 0x7f800000) {
        return (uint16_t)(sign | 0x7e00);
    }
    if (exponent > 15) {
        return (uint16_t)(sign | 0x7c00);
    }
    if (exponent >= -14) {
        return (uint16_t)(sign | shift_and_round(magnitude - ((127U - 15) << 23), 13));
    }
    if (exponent < -25) {
        return (uint16_t)sign;
    }
    uint32_t significand = (magnitude & 0x7fffff) | 0x800000;
    return (uint16_t)(sign | shift_and_round(significand, (uint32_t)(-1 - exponent)));
}

uint16_t bf16_from_float(float value) {
    uint32_t bits = (FloatBits){.real = value}.bits;
    bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return (uint16_t)(is_nan ? (bits >> 16) | 0x40 : shift_and_round(bits, 16));
}

float float_from_f16(uint16_t bits) {
    uint32_t exponent = (bits >> 10) & 0x1f;
    uint32_t fraction = bits & 0x3ff;
    FloatBits wide = {.real = (float)fraction * 0x1p-24F};
    if (exponent) {
        wide.bits = (exponent == 0x1f ? 0xff : exponent + 127 - 15) << 23 | fraction << 13;
    }
    wide.bits |= (uint32_t)(bits & 0x8000) << 16;
    return wide.real;
}

float float_from_bf16(uint16_t bits) {
    return (FloatBits){.bits = (uint32_t)bits << 16}.real;
}

static int64_t truncate_real(double value) {
    if (isnan(value)) {
        return 0;
    }
    if (fabs(value) >= 0x1p63) {
        return value < 0 ? INT64_MIN : INT64_MAX;
    }
    return (int64_t)value;
}

Scalar scalar_cast(Scalar value, DType from, DType to) {
    double real = scalar_to_double(value, from);
    float single = dtype_is_real(from) ? (float)value.real : (float)value.integer;
    int64_t whole = dtype_is_real(from) ? truncate_real(value.real) : value.integer;
    switch (to) {
    case DTYPE_BOOL:
        return (Scalar){.integer = real != 0};
    case DTYPE_U8:
        return (Scalar){.integer = max_of(0, min_of(whole, UINT8_MAX))};
    case DTYPE_I32:
        return (Scalar){.integer = max_of(INT32_MIN, min_of(whole, INT32_MAX))};
    case DTYPE_I64:
        return (Scalar){.integer = whole};
    case DTYPE_F16:
        return (Scalar){.real = float_from_f16(f16_from_float(single))};
    case DTYPE_BF16:
        return (Scalar){.real = float_from_bf16(bf16_from_float(single))};
    case DTYPE_F32:
        return (Scalar){.real = single};
    case DTYPE_F64:
        break;
    }
    return (Scalar){.real = real};
}

Scalar scalar_from_double(double value, DType dtype) {
    return scalar_cast((Scalar){.real = value}, DTYPE_F64, dtype);
}

double scalar_to_double(Scalar value, DType dtype) {
    return dtype_is_real(dtype) ? value.real : (double)value.integer;
}

typedef union {
    uint8_t u8;
    uint16_t narrow;
    int32_t i32;
    float f32;
    Scalar wide;
} Element;

Scalar scalar_read(const void *array, int64_t at, DType dtype) {
    Element element = {.wide = {0}};
    memcpy(&element, (const char *)array + at * dtype_size(dtype), (size_t)dtype_size(dtype));
    switch (dtype) {
    case DTYPE_BOOL:
        return (Scalar){.integer = element.u8 != 0};
    case DTYPE_U8:
        return (Scalar){.integer = element.u8};
    case DTYPE_I32:
        return (Scalar){.integer = element.i32};
    case DTYPE_F16:
        return (Scalar){.real = float_from_f16(element.narrow)};
    case DTYPE_BF16:
        return (Scalar){.real = float_from_bf16(element.narrow)};
    case DTYPE_F32:
        return (Scalar){.real = element.f32};
    case DTYPE_I64:
    case DTYPE_F64:
        break;
    }
    return element.wide;
}

void scalar_write(void *array, int64_t at, DType dtype, Scalar value) {
    Element element = {.wide = value};
    switch (dtype) {
    case DTYPE_BOOL:
    case DTYPE_U8:
        element.u8 = (uint8_t)value.integer;
        break;
    case DTYPE_I32:
        element.i32 = (int32_t)value.integer;
        break;
    case DTYPE_F16:
        element.narrow = f16_from_float((float)value.real);
        break;
    case DTYPE_BF16:
        element.narrow = bf16_from_float((float)value.real);
        break;
    case DTYPE_F32:
        element.f32 = (float)value.real;
        break;
    case DTYPE_I64:
    case DTYPE_F64:
        break;
    }
    memcpy((char *)array + at * dtype_size(dtype), &element, (size_t)dtype_size(dtype));
}
