// Each function reduces its argument to a short range, and evaluates a polynomial there. Both
// targets run the same correctly rounded operations, and so give the same bits.
//
// Coefficients are listed from the constant term up. They minimise the greatest error of the final
// result over the range that their comment gives: Lawson's reweighted least squares on 600
// Chebyshev points, rounding one coefficient at a time from the lowest, and fitting the rest anew.
#include "codegen/math.h"

#include "base/integer.h"
#include "codegen/instructions.h"

#include <math.h>

enum {
    FRACTION_BITS = 23,
    EXPONENT_BIAS = 127,
};

// Adding this to an f32 below 2^22 rounds it to a whole number, which then is in the sum's low
// bits. Unlike a conversion, that is defined for NaN.
#define ROUNDER 0x1.8p23

#define POLYNOMIAL(unit, x, coefficients) polynomial(unit, x, coefficients, COUNT_OF(coefficients))

static LLVMValueRef polynomial(Unit *unit, LLVMValueRef x, const double *coefficients, int count) {
    LLVMValueRef sum = real_like(x, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) {
        sum = fused(unit, sum, x, real_like(x, coefficients[i]));
    }
    return sum;
}

static LLVMValueRef square(Unit *unit, LLVMValueRef x) {
    return binary(unit, LLVMFMul, x, x);
}

// Negates `x` where the i32 `flags` has its top bit set.
static LLVMValueRef flip_sign(Unit *unit, LLVMValueRef x, LLVMValueRef flags) {
    LLVMValueRef sign = with_whole(unit, LLVMAnd, flags, INT32_MIN);
    return single_of_bits(unit, binary(unit, LLVMXor, bits_of_single(unit, x), sign));
}

// ---- Exponentials ----

// The number fraction * 2^exponent.
typedef struct {
    LLVMValueRef fraction; // An f32 from sqrt(1/2) to sqrt(2).
    LLVMValueRef exponent; // An i32. That of an exponential has a bias, and counts modulo 1024.
} Scaled;

// e^r * 2^n, where |r| <= ln(2) / 2 and `rounded` is n + bias + ROUNDER.
static Scaled reduced_exp(Unit *unit, LLVMValueRef r, LLVMValueRef rounded) {
    // e^r for |r| <= 0.347
    static const double terms[] = {
        1, 1, 0.49999994, 0.166665211, 0.041668281, 0.0083686905, 0.00138195127};
    return (Scaled){POLYNOMIAL(unit, r, terms), bits_of_single(unit, rounded)};
}

static Scaled scaled_exp(Unit *unit, LLVMValueRef x, int bias) {
    LLVMValueRef rounded = fused(unit, x, real_like(x, M_LOG2E), real_like(x, ROUNDER + bias));
    LLVMValueRef n = with_real(unit, LLVMFSub, rounded, ROUNDER + bias);
    // ln(2) in two parts, since x - n ln(2) cancels its leading digits.
    LLVMValueRef r = fused(unit, n, real_like(x, -0x1.62e43p-1), x);
    r = fused(unit, n, real_like(x, 0x1.05c61p-29), r);
    return reduced_exp(unit, r, rounded);
}

// For exponents from -126 to 127, with EXPONENT_BIAS.
static LLVMValueRef multiply_out(Unit *unit, Scaled number) {
    LLVMValueRef factor = with_whole(unit, LLVMShl, number.exponent, FRACTION_BITS);
    return binary(unit, LLVMFMul, number.fraction, single_of_bits(unit, factor));
}

// For exponents of twice that range and bias. It rounds once, to a subnormal or an infinity if need
// be.
static LLVMValueRef multiply_out_far(Unit *unit, Scaled number) {
    LLVMValueRef half = with_whole(unit, LLVMLShr, number.exponent, 1);
    LLVMValueRef rest = binary(unit, LLVMSub, number.exponent, half);
    return multiply_out(unit, (Scaled){multiply_out(unit, (Scaled){number.fraction, half}), rest});
}

LLVMValueRef emit_softmax_exp(Unit *unit, LLVMValueRef x) {
    LLVMValueRef vanishes = real_is(unit, x, LLVMRealOLT, -64);
    return choose(unit, vanishes, real_like(x, 0),
                  multiply_out(unit, scaled_exp(unit, x, EXPONENT_BIAS)));
}

LLVMValueRef emit_exp(Unit *unit, LLVMValueRef x) {
    // A masked score is far below this. It is kept from underflowing, which many CPUs do slowly.
    LLVMValueRef vanishes = real_is(unit, x, LLVMRealOLT, -104);
    LLVMValueRef zero = real_like(x, 0);
    LLVMValueRef bounded = choose(unit, vanishes, zero, at_most(unit, x, 89));
    return choose(unit, vanishes, zero,
                  multiply_out_far(unit, scaled_exp(unit, bounded, 2 * EXPONENT_BIAS)));
}

LLVMValueRef emit_one_plus_exp(Unit *unit, LLVMValueRef x) {
    // Half of the power is finite wherever the result is, and doubling is exact.
    LLVMValueRef bounded = at_least(unit, at_most(unit, x, 89), -64);
    LLVMValueRef half = multiply_out(unit, scaled_exp(unit, bounded, EXPONENT_BIAS - 1));
    return fused(unit, half, real_like(x, 2), real_like(x, 1));
}

LLVMValueRef emit_tanh(Unit *unit, LLVMValueRef x) {
    // (tanh(x) / x - 1) / x^2 in x^2, for |x| <= 0.625
    static const double terms[] = {-0.333332807, 0.133314058, -0.0537365153, 0.0206281673,
                                   -0.0056922962};
    LLVMValueRef size = at_most(unit, magnitude(unit, x), 10);
    LLVMValueRef squared = square(unit, size);
    LLVMValueRef excess = binary(unit, LLVMFMul, POLYNOMIAL(unit, squared, terms), squared);
    LLVMValueRef near = fused(unit, excess, size, size);

    // 1 - 2 / (e^2x + 1)
    LLVMValueRef grown =
        multiply_out(unit, scaled_exp(unit, binary(unit, LLVMFAdd, size, size), EXPONENT_BIAS));
    LLVMValueRef gap = binary(unit, LLVMFDiv, real_like(x, 2), with_real(unit, LLVMFAdd, grown, 1));
    LLVMValueRef far = binary(unit, LLVMFSub, real_like(x, 1), gap);
    return with_sign_of(unit, choose(unit, real_is(unit, size, LLVMRealOLT, 0.625), near, far), x);
}

LLVMValueRef emit_erf(Unit *unit, LLVMValueRef x) {
    // erf(x) / x - 1 in x^2, for |x| <= 1
    static const double near_terms[] = {0.128379166,  -0.37612626,    0.112835787,   -0.0268533472,
                                        0.0051871622, -0.00079978531, 7.80690316e-05};
    // log(1 - erf(x)) in x - 1, for x from 1 to 4
    static const double far_terms[] = {-1.84960556,   -2.63896275,    -0.843172371,  -0.0412621647,
                                       0.00945243984, -0.00148067914, 8.99247971e-05};
    LLVMValueRef size = at_most(unit, magnitude(unit, x), 4);
    LLVMValueRef near = fused(unit, POLYNOMIAL(unit, square(unit, size), near_terms), size, size);

    LLVMValueRef logarithm = POLYNOMIAL(unit, with_real(unit, LLVMFSub, size, 1), far_terms);
    LLVMValueRef gap = multiply_out(unit, scaled_exp(unit, logarithm, EXPONENT_BIAS));
    LLVMValueRef far = binary(unit, LLVMFSub, real_like(x, 1), gap);
    return with_sign_of(unit, choose(unit, real_is(unit, size, LLVMRealOLT, 1), near, far), x);
}

// ---- Logarithms and powers ----

// For a finite x above 0.
static Scaled take_apart(Unit *unit, LLVMValueRef x) {
    LLVMValueRef is_subnormal = real_is(unit, x, LLVMRealOLT, 0x1p-126);
    LLVMValueRef normal = choose(unit, is_subnormal, with_real(unit, LLVMFMul, x, 0x1p23), x);
    LLVMValueRef bits = bits_of_single(unit, normal);
    // Counting from sqrt(1/2) makes the exponent step there instead of at 1.
    LLVMValueRef origin = bits_of_single(unit, real_like(x, M_SQRT1_2));
    LLVMValueRef distance = binary(unit, LLVMSub, bits, origin);
    LLVMValueRef low = with_whole(unit, LLVMAnd, distance, (1 << FRACTION_BITS) - 1);
    LLVMValueRef exponent = with_whole(unit, LLVMAShr, distance, FRACTION_BITS);
    exponent = choose(unit, is_subnormal, with_whole(unit, LLVMSub, exponent, 23), exponent);
    return (Scaled){single_of_bits(unit, binary(unit, LLVMAdd, low, origin)), exponent};
}

// Mends a logarithm of x where x is not finite and above 0.
static LLVMValueRef logarithm_limits(Unit *unit, LLVMValueRef x, LLVMValueRef y) {
    y = choose(unit, real_is(unit, x, LLVMRealOEQ, INFINITY), real_like(y, INFINITY), y);
    y = choose(unit, real_is(unit, x, LLVMRealOEQ, 0), real_like(y, -INFINITY), y);
    return choose(unit, real_is(unit, x, LLVMRealULT, 0), real_like(y, NAN), y);
}

LLVMValueRef emit_log(Unit *unit, LLVMValueRef x) {
    // (log(1 + f) - f) / f^2, for 1 + f from sqrt(1/2) to sqrt(2)
    static const double terms[] = {-0.499999881, 0.333333254,  -0.250016093,
                                   0.200020134,  -0.166084304, 0.141805962,
                                   -0.132475004, 0.129147291,  -0.0762317032};
    Scaled parts = take_apart(unit, x);
    LLVMValueRef f = with_real(unit, LLVMFSub, parts.fraction, 1);
    LLVMValueRef excess = binary(unit, LLVMFMul, POLYNOMIAL(unit, f, terms), f);
    LLVMValueRef y = fused(unit, excess, f, f);
    LLVMValueRef exponent = convert(unit, LLVMSIToFP, parts.exponent, LLVMTypeOf(x));
    return logarithm_limits(unit, x, fused(unit, exponent, real_like(x, M_LN2), y));
}

// An f64, because a power magnifies the error of its logarithm up to 150 times.
static LLVMValueRef precise_log2(Unit *unit, LLVMValueRef x) {
    // log2((1 + s) / (1 - s)) / s in s^2, for |s| <= 0.1716
    static const double terms[] = {2.8853900817900842, 0.96179667334362662, 0.57708358462342946,
                                   0.41167273989231346, 0.34072970923998019};
    Scaled parts = take_apart(unit, x);
    LLVMValueRef fraction = to_double(unit, parts.fraction);
    LLVMValueRef above = with_real(unit, LLVMFSub, fraction, 1);
    LLVMValueRef s = binary(unit, LLVMFDiv, above, with_real(unit, LLVMFAdd, fraction, 1));
    LLVMValueRef exponent = convert(unit, LLVMSIToFP, parts.exponent, singles_like(unit, x));
    exponent = to_double(unit, logarithm_limits(unit, x, exponent));
    return fused(unit, POLYNOMIAL(unit, square(unit, s), terms), s, exponent);
}

static LLVMValueRef is_whole(Unit *unit, LLVMValueRef x) {
    return LLVMBuildFCmp(unit->builder, LLVMRealOEQ, nearest_whole(unit, x), x, "");
}

// For a base that is not negative.
static LLVMValueRef positive_power(Unit *unit, LLVMValueRef x, LLVMValueRef y) {
    LLVMValueRef logarithm = precise_log2(unit, x);
    LLVMValueRef t = binary(unit, LLVMFMul, logarithm, to_double(unit, y));
    t = at_least(unit, at_most(unit, t, 200), -200);
    LLVMValueRef n = nearest_whole(unit, t);
    LLVMValueRef r = with_real(unit, LLVMFMul, binary(unit, LLVMFSub, t, n), M_LN2);
    LLVMValueRef rounded =
        with_real(unit, LLVMFAdd, to_single(unit, n), ROUNDER + 2 * EXPONENT_BIAS);
    LLVMValueRef power = multiply_out_far(unit, reduced_exp(unit, to_single(unit, r), rounded));

    // These hold even if the other operand is infinite or NaN.
    LLVMValueRef is_one = real_is(unit, x, LLVMRealOEQ, 1);
    is_one = binary(unit, LLVMOr, is_one, real_is(unit, y, LLVMRealOEQ, 0));
    return choose(unit, is_one, real_like(x, 1), power);
}

LLVMValueRef emit_power(Unit *unit, LLVMValueRef x, LLVMValueRef y) {
    LLVMValueRef power = positive_power(unit, magnitude(unit, x), y);
    LLVMValueRef whole = is_whole(unit, y);
    LLVMValueRef even = is_whole(unit, with_real(unit, LLVMFMul, y, 0.5));
    LLVMValueRef whole_power = choose(unit, even, power, with_sign_of(unit, power, x));

    LLVMValueRef is_complex = real_is(unit, x, LLVMRealOLT, 0);
    is_complex = binary(unit, LLVMAnd, is_complex, real_is(unit, x, LLVMRealOGT, -INFINITY));
    return choose(unit, whole, whole_power, choose(unit, is_complex, real_like(x, NAN), power));
}

// ---- Periodic functions ----

// x / (2 pi) less a whole number, as an f64, for any x that is not negative.
static LLVMValueRef turns_of(Unit *unit, LLVMValueRef x) {
    // 1 / (2 pi) in pieces of 29 bits, so that an f32 times each is exact, and then the rest.
    static const double pieces[] = {0x1.45f306dp-3, 0x1.9391054p-32, 0x1.4fe13abp-61,
                                    0x1.d1f534dp-90, 0x1.b81b6c5p-119};
    LLVMValueRef wide = to_double(unit, x);
    LLVMValueRef turns = NULL;
    for (int i = 0; i < COUNT_OF(pieces); i++) {
        LLVMValueRef part = with_real(unit, LLVMFMul, wide, pieces[i]);
        part = binary(unit, LLVMFSub, part, nearest_whole(unit, part));
        turns = turns ? binary(unit, LLVMFAdd, turns, part) : part;
    }
    return fused(unit, wide, real_like(wide, 0x1.5993c439041fep-150), turns);
}

// sin(|x| + quarters * pi / 2)
static LLVMValueRef shifted_sine(Unit *unit, LLVMValueRef x, int quarters) {
    // (sin(r) / r - 1) / r^2 and cos(r), in r^2, for |r| <= pi / 4
    static const double sine_terms[] = {-0.166666552, 0.00833218824, -0.000195180997};
    static const double cosine_terms[] = {1, -0.5, 0.0416666456, -0.00138873106, 2.44325529e-05};
    LLVMValueRef t = with_real(unit, LLVMFMul, turns_of(unit, magnitude(unit, x)), 4);
    LLVMValueRef n = nearest_whole(unit, t);
    LLVMValueRef r = with_real(unit, LLVMFMul, binary(unit, LLVMFSub, t, n), M_PI_2);
    r = to_single(unit, r);

    LLVMValueRef squared = square(unit, r);
    LLVMValueRef excess = binary(unit, LLVMFMul, POLYNOMIAL(unit, squared, sine_terms), squared);
    LLVMValueRef sine = fused(unit, excess, r, r);
    LLVMValueRef cosine = POLYNOMIAL(unit, squared, cosine_terms);

    LLVMValueRef rounded = with_real(unit, LLVMFAdd, to_single(unit, n), ROUNDER + quarters);
    LLVMValueRef quadrant = bits_of_single(unit, rounded);
    LLVMValueRef odd = whole_is(unit, with_whole(unit, LLVMAnd, quadrant, 1), LLVMIntNE, 0);
    LLVMValueRef y = choose(unit, odd, cosine, sine);
    return flip_sign(unit, y, with_whole(unit, LLVMShl, quadrant, 30));
}

LLVMValueRef emit_sin(Unit *unit, LLVMValueRef x) {
    LLVMValueRef y = shifted_sine(unit, x, 0);
    return flip_sign(unit, y, bits_of_single(unit, x));
}

LLVMValueRef emit_cos(Unit *unit, LLVMValueRef x) {
    return shifted_sine(unit, x, 1);
}

LLVMValueRef emit_modulo(Unit *unit, LLVMValueRef x, LLVMValueRef y) {
    // Long division in f64, where each step is exact. A quotient of f32s has under 288 bits, and a
    // step takes 48. An infinite divisor acts as a finite one that is above every f32.
    LLVMValueRef divisor = to_double(unit, y);
    LLVMValueRef size = at_most(unit, magnitude(unit, divisor), 0x1p200);
    LLVMValueRef inverse = binary(unit, LLVMFDiv, real_like(size, 1), size);
    LLVMValueRef rest = to_double(unit, x);
    for (int shift = 240; shift >= 0; shift -= 48) {
        LLVMValueRef scale = with_real(unit, LLVMFMul, inverse, ldexp(1, -shift));
        LLVMValueRef digit = nearest_whole(unit, binary(unit, LLVMFMul, rest, scale));
        rest = fused(unit, digit, with_real(unit, LLVMFMul, size, -ldexp(1, shift)), rest);
    }
    LLVMValueRef opposed = real_is(unit, binary(unit, LLVMFMul, rest, divisor), LLVMRealOLT, 0);
    rest = choose(unit, opposed, binary(unit, LLVMFAdd, rest, divisor), rest);
    return with_sign_of(unit, to_single(unit, rest), y);
}
