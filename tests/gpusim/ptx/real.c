// Floating-point arithmetic, comparisons and conversions.
//
// Sources are widened to f64, and the result is rounded to its type. For +, -, *, / and sqrt that
// equals rounding once, since f64 has over twice the digits of the others; fma takes care of its
// own. Directed rounding sets the host's mode around the same code.
#include "base/scalar.h"
#include "tests/gpusim/ptx/warp.h"

#include <fenv.h>
#include <math.h>

typedef struct {
    double at[WARP_SIZE];
} Reals;

typedef union {
    double real;
    uint64_t bits;
} DoubleBits;

typedef union {
    float real;
    uint32_t bits;
} FloatBits;

static PtxType element_of(PtxType type) {
    return type == PTX_F16X2    ? PTX_F16
           : type == PTX_BF16X2 ? PTX_BF16
           : type == PTX_F32X2  ? PTX_F32
                                : type;
}

double real_from_bits(uint64_t bits, PtxType type) {
    if (type == PTX_F64) {
        return (DoubleBits){.bits = bits}.real;
    }
    if (type == PTX_F16) {
        return float_from_f16((uint16_t)bits);
    }
    uint32_t single = (uint32_t)(type == PTX_BF16   ? bits << 16
                                 : type == PTX_TF32 ? bits >> 13 << 13
                                                    : bits);
    return (FloatBits){.bits = single}.real;
}

static double power_of_two(int exponent) {
    return (DoubleBits){.bits = (uint64_t)(exponent + 1023) << 52}.real;
}

// The distance between neighbours of a format at a value.
static double spacing(double value, int fraction_bits, int least_exponent) {
    int exponent = (int)((DoubleBits){.real = value}.bits >> 52 & 0x7ff) - 1023;
    return power_of_two((exponent > least_exponent ? exponent : least_exponent) - fraction_bits);
}

// Rounds as the host's mode says. Every NaN becomes the one that GPUs produce.
static uint64_t round_to_half(double value, PtxType type) {
    if (isnan(value)) {
        return 0x7fff;
    }
    bool is_f16 = type == PTX_F16;
    double step = is_f16 ? spacing(value, 10, -14) : spacing(value, 7, -126);
    double rounded = nearbyint(value / step) * step;
    double largest = is_f16 ? 0x1.ffcp15 : 0x1.fep127;
    if (fabs(rounded) > largest && !isinf(value)) {
        // A mode that takes 0.75 down to 0 on this side never overflows to infinity.
        rounded = copysign(nearbyint(copysign(0.75, value)) == 0 ? largest : INFINITY, value);
    }
    return is_f16 ? f16_from_float((float)rounded) : bf16_from_float((float)rounded);
}

uint64_t real_to_bits(double value, PtxType type) {
    if (type == PTX_F64) {
        return (DoubleBits){.real = value}.bits;
    }
    if (type == PTX_F32) {
        return isnan(value) ? 0x7fffffff : (FloatBits){.real = (float)value}.bits;
    }
    return round_to_half(value, type);
}

// Subnormals become zeros of the same sign.
static uint64_t flushed(uint64_t bits, PtxType type) {
    uint64_t exponent = type == PTX_F64   ? UINT64_C(0x7ff) << 52
                        : type == PTX_F32 ? 0x7f800000
                        : type == PTX_F16 ? 0x7c00
                                          : 0x7f80;
    return bits & exponent ? bits : bits & UINT64_C(1) << (type_bits(type) - 1);
}

// Reads one element, the low or the high one of a pair, of a source.
static void widen(const uint64_t *restrict source, PtxType type, int part, bool flushes,
                  Reals *restrict reals) {
    if (type == PTX_F32 && !flushes) {
        EACH_LANE(lane) {
            reals->at[lane] = real_from_bits(source[lane], PTX_F32);
        }
        return;
    }
    PtxType element = element_of(type);
    EACH_LANE(lane) {
        uint64_t bits = source[lane] >> part * type_bits(element);
        reals->at[lane] = real_from_bits(flushes ? flushed(bits, element) : bits, element);
    }
}

// Rounds, and adds the element to `result`. It applies .sat, .relu and .ftz.
static void narrow(Reals *restrict reals, PtxType type, int part, uint64_t modifiers,
                   Lanes *restrict result) {
    for (int lane = 0; (modifiers & (WITH(SAT) | WITH(RELU))) && lane < WARP_SIZE; lane++) {
        double value = reals->at[lane];
        reals->at[lane] = modifiers & WITH(RELU) ? (value <= 0 ? 0 : value)
                          : value > 1            ? 1
                          : value > 0            ? value
                                                 : 0;
    }
    if (type == PTX_F32 && !(modifiers & WITH(FTZ))) {
        EACH_LANE(lane) {
            uint32_t bits = (FloatBits){.real = (float)reals->at[lane]}.bits;
            result->at[lane] = (bits & 0x7fffffff) > 0x7f800000 ? 0x7fffffff : bits;
        }
        return;
    }
    PtxType element = element_of(type);
    EACH_LANE(lane) {
        uint64_t bits = real_to_bits(reals->at[lane], element);
        bits = modifiers & WITH(FTZ) ? flushed(bits, element) : bits;
        result->at[lane] = part ? result->at[lane] | bits << type_bits(element) : bits;
    }
}

// Computes the result, and is called through a pointer so that nothing moves across a mode change.
typedef void Compute(const Warp *warp, const Instruction *instruction, Lanes *result);

static void run_rounded(Warp *warp, Mask mask, Compute *volatile compute) {
    uint64_t modifiers = warp->instruction->modifiers;
    int mode = modifiers & (WITH(RZ) | WITH(RZI))   ? FE_TOWARDZERO
               : modifiers & (WITH(RM) | WITH(RMI)) ? FE_DOWNWARD
               : modifiers & (WITH(RP) | WITH(RPI)) ? FE_UPWARD
                                                    : FE_TONEAREST;
    Lanes result;
    if (mode != FE_TONEAREST) {
        fesetround(mode);
    }
    compute(warp, warp->instruction, &result);
    if (mode != FE_TONEAREST) {
        fesetround(FE_TONEAREST);
    }
    warp_write(warp, 0, &result, mask, unwritten_sources(warp));
}

// With two types, as in add.f32.f16, all sources but the last have the second.
static void widen_sources(const Warp *warp, int count, int part, Reals *sources) {
    const Instruction *instruction = warp->instruction;
    for (int i = 0; i < count; i++) {
        PtxType type = i + 1 < count ? instruction->from : instruction->type;
        widen(source_of(warp, i), type, part, instruction->modifiers & WITH(FTZ), &sources[i]);
    }
}

#define EXECUTE(name, compute)                                                \
    static void name(Warp *warp, const Instruction *instruction, Mask mask) { \
        (void)instruction;                                                    \
        run_rounded(warp, mask, compute);                                     \
    }

// Defines an instruction whose result is an expression of its `count` sources A, B and C.
#define REAL(name, count, expression)                                                           \
    static void name##_lanes(const Warp *warp, const Instruction *instruction, Lanes *result) { \
        const PtxType type = element_of(instruction->type);                                     \
        for (int part = 0; part <= (type != instruction->type); part++) {                       \
            Reals sources[count];                                                               \
            Reals reals;                                                                        \
            widen_sources(warp, count, part, sources);                                          \
            EACH_LANE(lane) {                                                                   \
                reals.at[lane] = (expression);                                                  \
            }                                                                                   \
            narrow(&reals, instruction->type, part, instruction->modifiers, result);            \
        }                                                                                       \
    }                                                                                           \
    EXECUTE(name, name##_lanes)
#define A (sources[0].at[lane])
#define B (sources[1].at[lane])
#define C (sources[2].at[lane])

// The product of 16-bit values is exact. An inexact sum is made odd, so that it cannot look like a
// tie when it is rounded again.
static double fused_for_half(double a, double b, double c) {
    double product = a * b;
    DoubleBits sum = {.real = product + c};
    double from_c = sum.real - product;
    double error = (product - (sum.real - from_c)) + (c - from_c);
    if (isfinite(sum.real) && error != 0 && !(sum.bits & 1)) {
        return nextafter(sum.real, copysign(INFINITY, error));
    }
    return sum.real;
}

// A NaN loses unless .NaN is given, and -0 is less than +0.
static inline double extreme(double a, double b, bool greatest, uint64_t modifiers) {
    if (isnan(a) || isnan(b)) {
        return modifiers & WITH(NAN) ? NAN : isnan(a) ? b : a;
    }
    bool a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == greatest ? b : a;
}

// An approximate result, off by up to `error`. The same input always gives the same result, as on
// a GPU, and zeros, infinities and powers of two stay exact.
static double perturbed(double exact, double error) {
    uint64_t bits = (DoubleBits){.real = exact}.bits;
    if (!isfinite(exact) || bits << 12 == 0) {
        return exact;
    }
    return exact + error * ((double)(hash_bits(bits) >> 11) * 0x1p-52 - 1);
}

// Rounding adds half a unit, which the bound includes.
static double within_units(double exact, double units) {
    return perturbed(exact, (units - 0.5) * spacing(exact, 23, -126));
}

static double within_ratio(double exact, double ratio) {
    return perturbed(exact, fabs(exact) * (ratio - 0x1p-24));
}

static double approximate_log2(double a) {
    return a > 0.5 && a < 2 ? perturbed(log2(a), 0x1.8p-23) : within_ratio(log2(a), 0x1p-22);
}

static double approximate_tanh(double a) {
    double result = within_ratio(tanh(a), 0x1p-11);
    return fabs(result) > 1 ? copysign(1, a) : result;
}

REAL(add, 2, A + B)
REAL(subtract, 2, A - B)
REAL(multiply, 2, (A * B))
REAL(divide, 2, A / B)
REAL(fuse_single, 3, fmaf((float)A, (float)B, (float)C))
REAL(fuse_double, 3, fma(A, B, C))
REAL(fuse_half, 3, fused_for_half(A, B, C))
REAL(reciprocal, 1, 1 / A)
REAL(square_root, 1, sqrt(A))
REAL(minimum, 2, extreme(A, B, false, instruction->modifiers))
REAL(maximum, 2, extreme(A, B, true, instruction->modifiers))
REAL(rough_divide, 2, within_units(A / (fabs(B) > 0x1p126 ? copysign(INFINITY, B) : B), 2))
REAL(full_divide, 2, within_units(A / B, 2))
REAL(rough_reciprocal, 1, within_units(1 / A, 1))
REAL(rough_square_root, 1, within_ratio(sqrt(A), 0x1p-23))
REAL(rough_inverse_root, 1, within_ratio(1 / sqrt(A), 0x1.12p-23))
REAL(rough_power, 1, within_units(exp2(A), 2))
REAL(rough_logarithm, 1, approximate_log2(A))
REAL(rough_sine, 1, perturbed(sin(A), 0x1p-21))
REAL(rough_cosine, 1, perturbed(cos(A), 0x1p-21))
REAL(rough_tanh, 1, approximate_tanh(A))

enum {
    SIGN_CLEAR,
    SIGN_FLIP,
    SIGN_COPY
};

// abs, neg and copysign, which takes the sign of its first source and the rest of its second.
static void change_sign(Warp *warp, const Instruction *instruction, Mask mask) {
    const PtxType element = element_of(instruction->type);
    const int bits = type_bits(instruction->type);
    const uint64_t signs = UINT64_C(1) << (bits - 1) | UINT64_C(1) << (type_bits(element) - 1);
    const uint64_t *a = source_of(warp, 0);
    const uint64_t *rest = source_of(warp, instruction->variant == SIGN_COPY);
    const uint64_t flip = instruction->variant == SIGN_FLIP ? signs : 0;
    const uint64_t taken = instruction->variant == SIGN_CLEAR ? 0 : signs;
    Lanes result;
    EACH_LANE(lane) {
        result.at[lane] = (((a[lane] ^ flip) & taken) | (rest[lane] & ~signs)) & low_bits(bits);
    }
    for (int lane = 0; (instruction->modifiers & WITH(FTZ)) && lane < WARP_SIZE; lane++) {
        result.at[lane] = flushed(result.at[lane], element);
    }
    warp_write(warp, 0, &result, mask, unwritten_sources(warp));
}

static void compare_part(const Warp *warp, int part, Lanes *outcomes) {
    const Instruction *instruction = warp->instruction;
    Reals sources[2];
    for (int i = 0; i < 2; i++) {
        widen(source_of(warp, i), instruction->from, part, instruction->modifiers & WITH(FTZ),
              &sources[i]);
    }
    EACH_LANE(lane) {
        outcomes->at[lane] = A < B ? LESS : A > B ? GREATER : A == B ? EQUAL : UNORDERED;
    }
}

static void compare(Warp *warp, const Instruction *instruction, Mask mask) {
    Lanes outcomes;
    compare_part(warp, 0, &outcomes);
    finish_comparison(warp, &outcomes, mask);
    // On pairs, the second predicate is for the high elements.
    if (element_of(instruction->from) != instruction->from && instruction->result_count > 1) {
        Instruction high = *instruction;
        high.results[0] = instruction->results[1];
        high.result_count = 1;
        warp->instruction = &high;
        compare_part(warp, 1, &outcomes);
        finish_comparison(warp, &outcomes, mask);
        warp->instruction = instruction;
    }
}

// The variant is a set of the classes that fpclassify gives.
static void test_class(Warp *warp, const Instruction *instruction, Mask mask) {
    Lanes result;
    EACH_LANE(lane) {
        double value = real_from_bits(source_of(warp, 0)[lane], instruction->type);
        int class = instruction->type == PTX_F32 ? fpclassify((float)value) : fpclassify(value);
        result.at[lane] = (uint64_t)instruction->variant >> class & 1;
    }
    warp_write(warp, 0, &result, mask, unwritten_sources(warp));
}

#define TO_INTEGER (WITH(RNI) | WITH(RZI) | WITH(RMI) | WITH(RPI))

// In a conversion, .ftz concerns only the side that is f32.
static uint64_t modifiers_for(const Instruction *instruction, PtxType side) {
    return instruction->modifiers & ~(side == PTX_F32 ? 0 : WITH(FTZ));
}

// With two sources, the first goes to the high half.
static void real_to_real(const Warp *warp, const Instruction *instruction, Lanes *result) {
    bool flushes = modifiers_for(instruction, instruction->from) & WITH(FTZ);
    for (int part = 0; part < instruction->source_count; part++) {
        Reals reals;
        widen(source_of(warp, instruction->source_count - 1 - part), instruction->from, 0, flushes,
              &reals);
        for (int lane = 0; (instruction->modifiers & TO_INTEGER) && lane < WARP_SIZE; lane++) {
            reals.at[lane] = nearbyint(reals.at[lane]);
        }
        narrow(&reals, instruction->type, part, modifiers_for(instruction, instruction->type),
               result);
    }
}

// Ties go away from zero.
static void real_to_tf32(const Warp *warp, const Instruction *instruction, Lanes *result) {
    (void)instruction;
    EACH_LANE(lane) {
        uint32_t bits = (uint32_t)source_of(warp, 0)[lane];
        result->at[lane] =
            ((bits & 0x7fffffff) > 0x7f800000 ? 0x7fffffff : bits + 0x1000) >> 13 << 13;
    }
}

// Always saturates. NaN gives 0, but the top bit alone if either type has 64 bits.
static void real_to_integer(const Warp *warp, const Instruction *instruction, Lanes *result) {
    const Width to = width_of(instruction->type);
    const int bits = type_bits(instruction->type);
    const uint64_t for_nan =
        bits == 64 || instruction->from == PTX_F64 ? UINT64_C(1) << (bits - 1) : 0;
    const double limit = power_of_two(bits - (to.sign != 0));
    Reals reals;
    widen(source_of(warp, 0), instruction->from, 0, instruction->modifiers & WITH(FTZ), &reals);
    EACH_LANE(lane) {
        double value = nearbyint(reals.at[lane]);
        uint64_t whole = isnan(value)                      ? for_nan
                         : value >= limit                  ? to.bits - to.sign
                         : value <= (to.sign ? -limit : 0) ? -to.sign
                         : value < 0                       ? (uint64_t)(int64_t)value
                                                           : (uint64_t)value;
        result->at[lane] = extend(whole, to) & low_bits(instruction->result_bits);
    }
}

static void integer_to_real(const Warp *warp, const Instruction *instruction, Lanes *result) {
    const Width from = width_of(instruction->from);
    const uint64_t *source = source_of(warp, 0);
    Reals reals;
    EACH_LANE(lane) {
        uint64_t value = extend(source[lane], from);
        uint64_t magnitude = from.sign && (int64_t)value < 0 ? -value : value;
        // Bits that f64 cannot hold are folded into one that it can, so as to round only once.
        if (magnitude >> 53 && instruction->type != PTX_F64 && (value & 0x7ff)) {
            value = (value & ~UINT64_C(0x7ff)) | 0x800;
        }
        reals.at[lane] = value == 0 ? 0 : from.sign ? (double)(int64_t)value : (double)value;
    }
    narrow(&reals, instruction->type, 0, instruction->modifiers & WITH(SAT), result);
}

EXECUTE(convert_real, real_to_real)
EXECUTE(convert_to_tf32, real_to_tf32)
EXECUTE(convert_to_integer, real_to_integer)
EXECUTE(convert_from_integer, integer_to_real)

#define HALVES (OF(F16) | OF(BF16))
#define HALF_PAIRS (OF(F16X2) | OF(BF16X2))
#define WIDE (OF(F32) | OF(F64))
#define SCALARS (HALVES | WIDE)
#define REALS (SCALARS | PAIR_TYPES)
#define ROUNDED (WITH(RN) | WITH(RZ) | WITH(RM) | WITH(RP) | WITH(FTZ))
#define CLAMPED (ROUNDED | WITH(SAT))
#define COMPARISON(name, outcomes) \
    COMPARISON_FORMS(name, compare, SCALARS | HALF_PAIRS, WITH(FTZ), outcomes)
#define FINITE (1 << FP_ZERO | 1 << FP_SUBNORMAL | 1 << FP_NORMAL)

const Form real_forms[] = {
    {"add", add, "=sss", REALS, .modifiers = CLAMPED},
    {"sub", subtract, "=sss", REALS, .modifiers = CLAMPED},
    {"add", add, "=sss", OF(F32), CLAMPED, .from = HALVES},
    {"sub", subtract, "=sss", OF(F32), CLAMPED, .from = HALVES},
    {"mul", multiply, "=sss", REALS, .modifiers = CLAMPED},
    {"fma", fuse_single, "=ssss", OF(F32) | OF(F32X2), .modifiers = CLAMPED},
    {"fma", fuse_single, "=ssss", OF(F32), CLAMPED, .from = HALVES},
    {"fma", fuse_double, "=ssss", OF(F64), .modifiers = ROUNDED},
    {"fma.rn", fuse_half, "=ssss", HALVES | HALF_PAIRS,
     .modifiers = WITH(FTZ) | WITH(SAT) | WITH(RELU)},
    {"mad", fuse_single, "=ssss", OF(F32), .modifiers = CLAMPED},
    {"mad", fuse_double, "=ssss", OF(F64), .modifiers = ROUNDED},
    {"div", divide, "=sss", WIDE, .modifiers = ROUNDED},
    {"rcp", reciprocal, "=ss", WIDE, .modifiers = ROUNDED},
    {"sqrt", square_root, "=ss", WIDE, .modifiers = ROUNDED},
    {"min", minimum, "=sss", REALS, .modifiers = WITH(FTZ) | WITH(NAN)},
    {"max", maximum, "=sss", REALS, .modifiers = WITH(FTZ) | WITH(NAN)},
    {"abs", change_sign, "=ss", SCALARS, WITH(FTZ), .variant = SIGN_CLEAR},
    {"neg", change_sign, "=ss", SCALARS, WITH(FTZ), .variant = SIGN_FLIP},
    {"abs", change_sign, "=ss", HALF_PAIRS, .variant = SIGN_CLEAR},
    {"neg", change_sign, "=ss", HALF_PAIRS, .variant = SIGN_FLIP},
    {"copysign", change_sign, "=sss", WIDE, .variant = SIGN_COPY},
    {"div.approx", rough_divide, "=sss", OF(F32), .modifiers = WITH(FTZ)},
    {"div.full", full_divide, "=sss", OF(F32), .modifiers = WITH(FTZ)},
    {"rcp.approx", rough_reciprocal, "=ss", WIDE, .modifiers = WITH(FTZ)},
    {"sqrt.approx", rough_square_root, "=ss", OF(F32), .modifiers = WITH(FTZ)},
    {"rsqrt.approx", rough_inverse_root, "=ss", WIDE, .modifiers = WITH(FTZ)},
    {"ex2.approx", rough_power, "=ss", OF(F32) | HALVES | HALF_PAIRS, .modifiers = WITH(FTZ)},
    {"lg2.approx", rough_logarithm, "=ss", OF(F32), .modifiers = WITH(FTZ)},
    {"sin.approx", rough_sine, "=ss", OF(F32), .modifiers = WITH(FTZ)},
    {"cos.approx", rough_cosine, "=ss", OF(F32), .modifiers = WITH(FTZ)},
    {"tanh.approx", rough_tanh, "=ss", .types = OF(F32) | HALVES | HALF_PAIRS},
    {"cvt", convert_real, "=ss", SCALARS, CLAMPED | TO_INTEGER | WITH(RELU), .from = SCALARS},
    {"cvt", convert_real, "=sss", HALF_PAIRS, WITH(RN) | WITH(RZ) | WITH(RELU), .from = OF(F32)},
    {"cvt.rna", convert_to_tf32, "=ss", OF(TF32), .from = OF(F32)},
    {"cvt", convert_to_integer, "=ss", ANY_INTEGER, TO_INTEGER | WITH(FTZ) | WITH(SAT),
     .from = SCALARS},
    {"cvt", convert_from_integer, "=ss", SCALARS, CLAMPED, .from = ANY_INTEGER},
    {"testp.finite", test_class, "=ss", WIDE, .variant = FINITE},
    {"testp.infinite", test_class, "=ss", WIDE, .variant = 1 << FP_INFINITE},
    {"testp.number", test_class, "=ss", WIDE, .variant = FINITE | 1 << FP_INFINITE},
    {"testp.notanumber", test_class, "=ss", WIDE, .variant = 1 << FP_NAN},
    {"testp.normal", test_class, "=ss", WIDE, .variant = 1 << FP_NORMAL | 1 << FP_ZERO},
    {"testp.subnormal", test_class, "=ss", WIDE, .variant = 1 << FP_SUBNORMAL},
    COMPARISON("eq", EQUAL),
    COMPARISON("ne", LESS | GREATER),
    COMPARISON("lt", LESS),
    COMPARISON("le", LESS | EQUAL),
    COMPARISON("gt", GREATER),
    COMPARISON("ge", GREATER | EQUAL),
    COMPARISON("num", LESS | EQUAL | GREATER),
    COMPARISON("equ", UNORDERED | EQUAL),
    COMPARISON("neu", UNORDERED | LESS | GREATER),
    COMPARISON("ltu", UNORDERED | LESS),
    COMPARISON("leu", UNORDERED | LESS | EQUAL),
    COMPARISON("gtu", UNORDERED | GREATER),
    COMPARISON("geu", UNORDERED | GREATER | EQUAL),
    COMPARISON("nan", UNORDERED),
    {0},
};
