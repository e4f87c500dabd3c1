// Which CPU a test compiles for.
#pragma once

#include "codegen/cpu/x86.h"

#include <stdlib.h>

// Unless the test has a reason to choose.
static inline const char *usual_cpu(void) {
    const char *chosen = getenv("AMPC_TEST_CPU");
    return chosen ? chosen : "x86-64-v3";
}

// One with the vectors and tiles of AVX-512, whose code runs here.
static inline const char *wide_cpu(void) {
    return __builtin_cpu_supports("avx512vl") ? "x86-64-v4" : X86_SPLIT_V4;
}
