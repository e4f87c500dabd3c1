// The points are 0, +-5/8, +-3/2 and infinity, in that order. They round less than the usual 0, +-1
// and +-2 do, and opposite points share most of their arithmetic.
#include "codegen/cpu/convolution/transform.h"

#include "codegen/instructions.h"

#include <math.h>

static const double pairs[] = {0.625, 1.5};

static double square(int pair) {
    return pairs[pair] * pairs[pair];
}

// a * factor + b, where b may be NULL for 0.
static LLVMValueRef scale_add(Unit *unit, LLVMValueRef a, double factor, LLVMValueRef b) {
    return b ? fused(unit, a, real_like(a, factor), b) : with_real(unit, LLVMFMul, a, factor);
}

// The entries of G or of A. Only G has the divisors of Lagrange's polynomials.
static double entry_at_zero(int count) {
    return count == TAPS ? 1 / (square(0) * square(1)) : 1;
}

static double entry_at_pair(int count, int pair, int power) {
    double divisor = count == TAPS ? 2 * square(pair) * (square(pair) - square(!pair)) : 1;
    return pow(pairs[pair], power) / divisor;
}

static void transform_window(Unit *unit, LLVMValueRef *values) {
    LLVMValueRef points[POINTS];
    for (int64_t i = 0; i < 2; i++) {
        LLVMValueRef end = scale_add(unit, values[i + 2], -square(0) - square(1), values[i + 4]);
        points[i * (POINTS - 1)] = scale_add(unit, values[i], square(0) * square(1), end);
        LLVMValueRef even = scale_add(unit, values[2], -square(!i), values[4]);
        LLVMValueRef odd = scale_add(unit, values[1], -square(!i), values[3]);
        points[1 + 2 * i] = scale_add(unit, odd, pairs[i], even);
        points[2 + 2 * i] = scale_add(unit, odd, -pairs[i], even);
    }
    for (int i = 0; i < POINTS; i++) {
        values[i] = points[i];
    }
}

void transform_to_points(Unit *unit, LLVMValueRef *values, int count) {
    if (count == POINTS) {
        transform_window(unit, values);
        return;
    }
    LLVMValueRef halves[2][2] = {0}; // For each pair, the sums of the even and the odd powers.
    for (int pair = 0; pair < 2; pair++) {
        for (int power = 0; power < count; power++) {
            LLVMValueRef *half = &halves[pair][power % 2];
            *half = scale_add(unit, values[power], entry_at_pair(count, pair, power), *half);
        }
    }
    values[POINTS - 1] = values[count - 1];
    values[0] = scale_add(unit, values[0], entry_at_zero(count), NULL);
    for (int pair = 0; pair < 2; pair++) {
        values[1 + 2 * pair] = binary(unit, LLVMFAdd, halves[pair][0], halves[pair][1]);
        values[2 + 2 * pair] = binary(unit, LLVMFSub, halves[pair][0], halves[pair][1]);
    }
}

void transform_from_points(Unit *unit, LLVMValueRef *values, int count) {
    LLVMValueRef sums[RESULTS] = {scale_add(unit, values[0], entry_at_zero(count), NULL)};
    sums[count - 1] = values[POINTS - 1];
    for (int pair = 0; pair < 2; pair++) {
        const LLVMValueRef *both = &values[1 + 2 * pair];
        LLVMValueRef halves[2] = {binary(unit, LLVMFAdd, both[0], both[1])};
        halves[1] = binary(unit, LLVMFSub, both[0], both[1]);
        for (int power = 0; power < count; power++) {
            sums[power] =
                scale_add(unit, halves[power % 2], entry_at_pair(count, pair, power), sums[power]);
        }
    }
    for (int i = 0; i < count; i++) {
        values[i] = sums[i];
    }
}
