// NF4, as bitsandbytes defines it. A weight's elements, in the order of [out, in], are cut into
// blocks, of which the last may be short. Each block keeps its largest magnitude as its scale, and
// each element 4 bits: the number of the level that is nearest to its share of the scale. Of the
// two codes in a byte, the first is in the high bits.
#pragma once

#include "base/integer.h"
#include "base/type.h"

enum {
    NF4_BLOCK = 64,
    NF4_LEVELS = 16,
};

// A block is encoded as if its scale were at least this, so that zeros stay zeros.
#define NF4_LEAST_SCALE 1e-38F

extern const float nf4_levels[NF4_LEVELS];

// What lies above this has a higher code than `code`.
float nf4_threshold(int code);

static inline Type nf4_codes_type(int64_t elements) {
    return TYPE(DTYPE_U8, ceil_divide(elements, 2));
}

static inline Type nf4_scales_type(int64_t elements) {
    return TYPE(DTYPE_F32, ceil_divide(elements, NF4_BLOCK));
}

static inline float nf4_level_in(uint8_t byte, int64_t position) {
    return nf4_levels[position % 2 ? byte % NF4_LEVELS : byte / NF4_LEVELS];
}

// Elements from the start of a block on.
typedef struct {
    uint8_t *codes;
    float *scales;
} Nf4;

// A value that is not finite makes its whole block so.
void nf4_encode(const float *values, int64_t count, Nf4 result);

static inline float nf4_decode(Nf4 packed, int64_t position) {
    return nf4_level_in(packed.codes[position / 2], position) * packed.scales[position / NF4_BLOCK];
}
