// The only file of the runtime that assumes x86-64.
#include "runtime/cpu/processor.h"

#include <cpuid.h>
#include <xmmintrin.h>

enum {
    DEFAULT_MXCSR = 0x1f80,
    // The registers that the operating system saves, as bits of XCR0.
    SAVES_YMM = 0x06,
    SAVES_ZMM = 0xe6,
};

typedef struct {
    uint32_t eax, ebx, ecx, edx;
} Leaf;

// A leaf that the processor lacks reads as zeros.
static Leaf read_leaf(uint32_t number, uint32_t subleaf) {
    Leaf leaf = {0};
    __get_cpuid_count(number, subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
}

static bool system_saves(uint32_t registers) {
    uint32_t low = 0;
    uint32_t high = 0;
    if (read_leaf(1, 0).ecx & bit_OSXSAVE) {
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    }
    return (low & registers) == registers;
}

bool processor_runs(const StepTarget *target) {
    Leaf extended = read_leaf(7, 0);
    const uint32_t offered[CPUID_WORDS] = {
        [CPUID_1_ECX] = read_leaf(1, 0).ecx,
        [CPUID_7_EBX] = extended.ebx,
        [CPUID_7_ECX] = extended.ecx,
        [CPUID_7_EDX] = extended.edx,
        [CPUID_7_1_EAX] = extended.eax >= 1 ? read_leaf(7, 1).eax : 0,
        [CPUID_80000001_ECX] = read_leaf(0x80000001, 0).ecx,
    };
    for (int word = 0; word < CPUID_WORDS; word++) {
        if (target->cpuid[word] & ~offered[word]) {
            return false;
        }
    }
    if (target->cpuid[CPUID_7_EBX] & bit_AVX512F) {
        return system_saves(SAVES_ZMM);
    }
    return !(target->cpuid[CPUID_1_ECX] & bit_AVX) || system_saves(SAVES_YMM);
}

FloatMode float_mode_reset(void) {
    FloatMode mode = _mm_getcsr();
    _mm_setcsr(DEFAULT_MXCSR);
    return mode;
}

void float_mode_restore(FloatMode mode) {
    _mm_setcsr(mode);
}

void processor_pause(void) {
    _mm_pause();
}
