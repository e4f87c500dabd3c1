// What the CPU's matrix product prefetches, and how far ahead. lookahead.h emits it.
#pragma once

#include "codegen/cpu/tiling.h"

// How far past what it reads of the right side the code prefetches, as that is walked.
typedef struct {
    int64_t rows, columns;
} Lead;

// How the next slab or block of a factor is prefetched: at each of so many turns, `lines` cache
// lines of each of `rows` rows, as the factor is walked.
typedef struct {
    int64_t turns; // 0 for no prefetching.
    int64_t turns_across, rows, lines;
    ValueId load;
    int64_t line_columns, line_stride; // The second in bytes.
} Supply;

typedef struct {
    int64_t leg_depth; // A tile prefetches before each leg of its way along k.
    Supply left, right;
    int64_t slab_lead, result_lead; // In rows; the second is 0 for no prefetching.
    Lead right_lead;                // Zero for no prefetching.
    bool has_sums; // Whether the sums that wait for the next block of k are prefetched.
} Prefetches;

Prefetches prefetches_choose(const Tiling *tiling, const Kernel *kernel);
