// Decides how a kernel's points are dealt out to a GPU's threads.
#pragma once

#include "passes/plan/kernel/kernel.h"

enum {
    BLOCK_THREADS = 256,
    WARP_THREADS = 32,
    MULTIPROCESSORS = 132, // Of a large GPU.
};

typedef struct {
    int lanes;           // The adjacent columns that a thread takes at once.
    int64_t row_threads; // The threads that share a row's columns.
    int splits;          // The threads that share each point's column reductions.
    int rows;            // The adjacent rows that a thread takes.
    bool groups;         // Whether a scatter's warps gather their indices before they add.
} Deal;

// What a launch holds of one kernel.
typedef struct {
    int64_t rows;          // Of all its calls.
    int64_t row_multiple;  // Divides those of each call.
    int64_t launch_points; // With those of other kernels.
} Share;

Deal gpu_deal(const Kernel *kernel, Share share);
int64_t deal_threads(Deal deal, int64_t rows);
// The smallest block that suits it.
int64_t deal_least_threads(const Kernel *kernel, Deal deal);
// The turns of its longest column reduction; 1 if it has none.
int64_t longest_column(const Kernel *kernel);
// How many of its loads vary with all of these loops.
int64_t count_loads(const Kernel *kernel, unsigned loops);
