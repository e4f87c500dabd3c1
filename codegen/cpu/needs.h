// What the driver must know of a kernel that has code of its own.
#pragma once

#include <stdint.h>

typedef struct {
    int64_t units;
    int64_t scratch; // In bytes, for each thread.
    int64_t depth;   // About as many multiplications take as long as one of the kernel's points.
} WholeNeeds;
