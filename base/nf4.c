#include "base/nf4.h"

#include <math.h>
#include <string.h>

const float nf4_levels[NF4_LEVELS] = {
    -1.0F,
    -0.6961928009986877F,
    -0.5250730514526367F,
    -0.39491748809814453F,
    -0.28444138169288635F,
    -0.18477343022823334F,
    -0.09105003625154495F,
    0.0F,
    0.07958029955625534F,
    0.16093020141124725F,
    0.24611230194568634F,
    0.33791524171829224F,
    0.44070982933044434F,
    0.5626170039176941F,
    0.7229568362236023F,
    1.0F,
};

float nf4_threshold(int code) {
    return code + 1 < NF4_LEVELS ? (nf4_levels[code] + nf4_levels[code + 1]) / 2 : INFINITY;
}

// There are billions of weights, so a share is rounded to a grid and not searched for. At most one
// threshold lies within a step of each point of the grid.
enum {
    GRID_STEPS = 32 // From 0 to 1.
};

typedef struct {
    float threshold;
    int32_t code; // Up to the threshold.
} GridPoint;

static void lay_grid(GridPoint *grid) {
    for (int point = 0, code = 0; point <= 2 * GRID_STEPS; point++) {
        code += nf4_threshold(code) < (float)(point - 1 - GRID_STEPS) / GRID_STEPS;
        grid[point] = (GridPoint){nf4_threshold(code), code};
    }
}

static inline int32_t code_of(const GridPoint *grid, float share) {
    GridPoint point = grid[(int32_t)(share * GRID_STEPS + (GRID_STEPS + 0.5F))];
    return point.code + (share > point.threshold);
}

// Magnitudes are in the order of their bits, and a NaN is the largest.
static float find_scale(const float *block) {
    int32_t largest = 0;
    for (int i = 0; i < NF4_BLOCK; i++) {
        int32_t bits;
        memcpy(&bits, &block[i], sizeof bits);
        bits &= INT32_MAX;
        largest = bits > largest ? bits : largest;
    }
    float scale;
    memcpy(&scale, &largest, sizeof scale);
    return scale;
}

static float encode_block(const GridPoint *grid, const float *block, uint8_t *codes) {
    float scale = find_scale(block);
    if (!isfinite(scale)) {
        memset(codes, UINT8_MAX, NF4_BLOCK / 2);
        return scale;
    }
    float factor = 1 / (scale > NF4_LEAST_SCALE ? scale : NF4_LEAST_SCALE);
    for (int i = 0; i < NF4_BLOCK; i += 2) {
        codes[i / 2] = (uint8_t)(code_of(grid, block[i] * factor) * NF4_LEVELS +
                                 code_of(grid, block[i + 1] * factor));
    }
    return scale;
}

void nf4_encode(const float *values, int64_t count, Nf4 result) {
    GridPoint grid[2 * GRID_STEPS + 1];
    lay_grid(grid);
    int64_t whole = count - count % NF4_BLOCK;
    for (int64_t at = 0; at < whole; at += NF4_BLOCK) {
        result.scales[at / NF4_BLOCK] = encode_block(grid, values + at, result.codes + at / 2);
    }
    if (whole < count) {
        float block[NF4_BLOCK] = {0};
        uint8_t codes[NF4_BLOCK / 2];
        memcpy(block, values + whole, (size_t)(count - whole) * sizeof *values);
        result.scales[whole / NF4_BLOCK] = encode_block(grid, block, codes);
        memcpy(result.codes + whole / 2, codes, (size_t)ceil_divide(count - whole, 2));
    }
}
