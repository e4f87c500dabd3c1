#include "base/scalar.h"

#include "base/integer.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

typedef struct {
    uint16_t (*narrow)(float);
    float (*widen)(uint16_t);
    int fraction_bits, bias;
} Format;

static const Format formats[] = {
    {f16_from_float, float_from_f16, 10, 15},
    {bf16_from_float, float_from_bf16, 7, 127},
};

static unsigned infinity_bits(const Format *format) {
    return (unsigned)(2 * format->bias + 1) << format->fraction_bits;
}

// By the definition of the format, as though it had no infinity.
static double magnitude_of(const Format *format, unsigned bits) {
    int exponent = (int)(bits >> format->fraction_bits);
    unsigned hidden = 1U << format->fraction_bits;
    return ldexp((bits & (hidden - 1)) + (exponent ? hidden : 0),
                 (int)max_of(exponent, 1) - format->bias - format->fraction_bits);
}

static bool narrows_to(const Format *format, float magnitude, unsigned bits) {
    return format->narrow(magnitude) == bits && format->narrow(-magnitude) == (bits | 0x8000);
}

Test(scalar, every_16_bit_value_widens_exactly_and_rounds_to_nearest_even) {
    for (int i = 0; i < COUNT_OF(formats); i++) {
        const Format *format = &formats[i];
        unsigned wrong = 0;
        for (unsigned bits = 0; bits < infinity_bits(format); bits++) {
            float value = (float)magnitude_of(format, bits);
            float middle = (float)((value + magnitude_of(format, bits + 1)) / 2);
            wrong += format->widen((uint16_t)bits) != value;
            wrong += format->widen((uint16_t)(bits | 0x8000)) != -value;
            wrong += !narrows_to(format, value, bits);
            wrong += !narrows_to(format, nextafterf(middle, 0), bits);
            wrong += !narrows_to(format, middle, bits + bits % 2);
            wrong += !narrows_to(format, nextafterf(middle, INFINITY), bits + 1);
        }
        wrong += !narrows_to(format, 0x1p-149F, 0);
        wrong += !narrows_to(format, 0x1.fffffep127F, infinity_bits(format));
        wrong += !narrows_to(format, INFINITY, infinity_bits(format));
        wrong += format->widen((uint16_t)infinity_bits(format)) != INFINITY;
        wrong += !signbit(format->widen(0x8000));
        cr_expect(wrong == 0, "format %d: %u conversions are wrong", i, wrong);
    }
}

Test(scalar, every_nan_stays_a_nan) {
    for (int i = 0; i < COUNT_OF(formats); i++) {
        const Format *format = &formats[i];
        unsigned lost = 0;
        for (uint32_t payload = 1; payload < 1U << 23; payload++) {
            uint32_t bits = payload << 31 | 0x7f800000 | payload;
            float value;
            memcpy(&value, &bits, sizeof value);
            lost += (format->narrow(value) & 0x7fffU) <= infinity_bits(format);
        }
        for (unsigned bits = infinity_bits(format) + 1; bits < 0x8000; bits++) {
            lost += !isnan(format->widen((uint16_t)bits));
        }
        cr_expect(lost == 0, "format %d: %u NaNs are lost", i, lost);
    }
}

Test(scalar, casts_truncate_and_saturate_and_survive_memory) {
    static const struct {
        double value;
        DType from, to;
        double expected;
    } cases[] = {
        {-1.9, DTYPE_F64, DTYPE_I32, -1},
        {1e30, DTYPE_F32, DTYPE_I32, INT32_MAX},
        {-INFINITY, DTYPE_F32, DTYPE_I32, INT32_MIN},
        {-1e30, DTYPE_F32, DTYPE_I64, -0x1p63},
        {NAN, DTYPE_F32, DTYPE_I32, 0},
        {NAN, DTYPE_F32, DTYPE_BOOL, 1},
        {0.25, DTYPE_F16, DTYPE_BOOL, 1},
        {-0.0, DTYPE_F32, DTYPE_BOOL, 0},
        {300, DTYPE_I32, DTYPE_U8, 255},
        {-1, DTYPE_I32, DTYPE_U8, 0},
        {0x1p40, DTYPE_I64, DTYPE_I32, INT32_MAX},
        {16777217, DTYPE_I32, DTYPE_F32, 16777216},
        {16777217, DTYPE_I32, DTYPE_F64, 16777217},
        {70000, DTYPE_I32, DTYPE_F16, INFINITY},
        {257, DTYPE_I32, DTYPE_BF16, 256},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        DType to = cases[i].to;
        Scalar value = scalar_from_double(cases[i].value, cases[i].from);
        char unaligned[1 + 3 * sizeof(Scalar)] = {0};
        scalar_write(unaligned + 1, 2, to, scalar_cast(value, cases[i].from, to));
        double actual = scalar_to_double(scalar_read(unaligned + 1, 2, to), to);
        cr_expect(actual == cases[i].expected, "case %d gave %g", i, actual);
    }
}
