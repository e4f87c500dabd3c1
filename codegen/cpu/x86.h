// The x86-64 CPUs that code can be made for.
//
// Code uses the instructions of one of two levels, x86-64-v3 (AVX2) or x86-64-v4 (AVX-512). A CPU's
// name chooses the level and tunes the code, but adds no instruction, so `cpuid` is complete.
#pragma once

#include "base/error.h"
#include "runtime/step_format.h"

// The name of a CPU for tests. It gets the vectors, tiles and alignments of x86-64-v4, which LLVM
// splits into the instructions of x86-64-v3.
#define X86_SPLIT_V4 "x86-64-v4-split"

// Its strings are static.
typedef struct {
    int lanes;         // Of f32 in a vector register: 8 or 16.
    int registers;     // Vector registers: 16 or 32.
    int masked_bytes;  // The smallest element that it can load under a mask.
    bool is_split;     // See X86_SPLIT_V4.
    const char *name;  // As LLVM knows it, and never "native".
    const char *level; // "x86-64-v3" or "x86-64-v4"
    uint32_t cpuid[CPUID_WORDS];
} X86;

// `cpu` is LLVM's name for a CPU, or "native", or NULL for x86-64-v3.
bool x86_describe(const char *cpu, X86 *x86, Error *error);
