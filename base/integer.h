// Arithmetic on sizes.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

// These two return false where the result does not fit.
static inline bool checked_add(int64_t a, int64_t b, int64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool checked_multiply(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline int64_t min_of(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_of(int64_t a, int64_t b) {
    return a > b ? a : b;
}

// Rounds toward minus infinity, as Python does.
static inline int64_t floor_divide(int64_t a, int64_t b) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline int64_t ceil_divide(int64_t a, int64_t b) {
    return -floor_divide(-a, b);
}

static inline int64_t round_up(int64_t a, int64_t multiple) {
    return ceil_divide(a, multiple) * multiple;
}

// The size of equal parts of `extent`, which is a multiple of `multiple` and about `most` or less.
static inline int64_t even_share(int64_t extent, int64_t most, int64_t multiple) {
    return round_up(ceil_divide(extent, ceil_divide(extent, most)), multiple);
}

static inline int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}
