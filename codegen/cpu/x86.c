// Names x86-64 CPUs and their levels. LLVM's C API cannot check a name, and LLVM ends the process
// on a bad one, so only those listed here reach it.
#include "codegen/cpu/x86.h"

#include "base/integer.h"

#include <cpuid.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <string.h>

typedef enum {
    LEVEL_OLDER,
    LEVEL_V3,
    LEVEL_V4,
} Level;

static const struct {
    const char *name;
    Level level;
} cpus[] = {
    {"x86-64-v3", LEVEL_V3},        {"haswell", LEVEL_V3},        {"core-avx2", LEVEL_V3},
    {"broadwell", LEVEL_V3},        {"skylake", LEVEL_V3},        {"alderlake", LEVEL_V3},
    {"raptorlake", LEVEL_V3},       {"meteorlake", LEVEL_V3},     {"arrowlake", LEVEL_V3},
    {"arrowlake-s", LEVEL_V3},      {"lunarlake", LEVEL_V3},      {"pantherlake", LEVEL_V3},
    {"gracemont", LEVEL_V3},        {"sierraforest", LEVEL_V3},   {"grandridge", LEVEL_V3},
    {"clearwaterforest", LEVEL_V3}, {"bdver4", LEVEL_V3},         {"znver1", LEVEL_V3},
    {"znver2", LEVEL_V3},           {"znver3", LEVEL_V3},         {"x86-64-v4", LEVEL_V4},
    {"skylake-avx512", LEVEL_V4},   {"cascadelake", LEVEL_V4},    {"cooperlake", LEVEL_V4},
    {"cannonlake", LEVEL_V4},       {"icelake-client", LEVEL_V4}, {"icelake-server", LEVEL_V4},
    {"rocketlake", LEVEL_V4},       {"tigerlake", LEVEL_V4},      {"sapphirerapids", LEVEL_V4},
    {"emeraldrapids", LEVEL_V4},    {"graniterapids", LEVEL_V4},  {"graniterapids-d", LEVEL_V4},
    {"znver4", LEVEL_V4},           {"znver5", LEVEL_V4},
};

// The index among `cpus`, or -1.
static int find_cpu(const char *name) {
    for (int i = 0; i < COUNT_OF(cpus); i++) {
        if (!strcmp(cpus[i].name, name)) {
            return i;
        }
    }
    return -1;
}

static X86 describe_level(Level level) {
    X86 x86 = {.lanes = 8, .registers = 16, .masked_bytes = 4, .level = "x86-64-v3"};
    x86.cpuid[CPUID_1_ECX] = bit_SSE3 | bit_SSSE3 | bit_FMA | bit_CMPXCHG16B | bit_SSE4_1 |
                             bit_SSE4_2 | bit_MOVBE | bit_POPCNT | bit_XSAVE | bit_OSXSAVE |
                             bit_AVX | bit_F16C;
    x86.cpuid[CPUID_7_EBX] = bit_BMI | bit_AVX2 | bit_BMI2;
    x86.cpuid[CPUID_80000001_ECX] = bit_LAHF_LM | bit_LZCNT;
    if (level == LEVEL_V4) {
        x86.lanes = 16;
        x86.registers = 32;
        x86.masked_bytes = 1;
        x86.level = "x86-64-v4";
        x86.cpuid[CPUID_7_EBX] |=
            bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL;
    }
    x86.name = x86.level;
    return x86;
}

// `features` is a list such as "+avx,-sse4a".
static bool has_feature(const char *features, const char *name) {
    size_t length = strlen(name);
    for (const char *at = strchr(features, '+'); at; at = strchr(at + 1, '+')) {
        if (strcspn(at + 1, ",") == length && !strncmp(at + 1, name, length)) {
            return true;
        }
    }
    return false;
}

static bool has_features(const char *features, const char *const *names, int count) {
    for (int i = 0; i < count; i++) {
        if (!has_feature(features, names[i])) {
            return false;
        }
    }
    return true;
}

// Goes by features, since a virtual machine may hide some of those that the CPU's name promises.
static Level host_level(void) {
    static const char *const v3[] = {"avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"};
    static const char *const v4[] = {"avx512f", "avx512dq", "avx512cd", "avx512bw", "avx512vl"};
    char *features = LLVMGetHostCPUFeatures();
    Level level = LEVEL_OLDER;
    if (has_features(features, v3, COUNT_OF(v3))) {
        level = has_features(features, v4, COUNT_OF(v4)) ? LEVEL_V4 : LEVEL_V3;
    }
    LLVMDisposeMessage(features);
    return level;
}

static bool describe_host(X86 *x86, Error *error) {
    Level level = host_level();
    if (level == LEVEL_OLDER) {
        return FAIL(error, "this CPU is older than x86-64-v3: it lacks AVX2, FMA, F16C or BMI2");
    }
    *x86 = describe_level(level);
    char *name = LLVMGetHostCPUName();
    int found = find_cpu(name);
    LLVMDisposeMessage(name);
    if (found >= 0 && cpus[found].level == level) {
        x86->name = cpus[found].name;
    }
    return true;
}

static X86 describe_split(void) {
    X86 x86 = describe_level(LEVEL_V4);
    X86 lower = describe_level(LEVEL_V3);
    x86.is_split = true;
    x86.name = x86.level = lower.level;
    memcpy(x86.cpuid, lower.cpuid, sizeof x86.cpuid);
    return x86;
}

bool x86_describe(const char *cpu, X86 *x86, Error *error) {
    if (cpu && !strcmp(cpu, X86_SPLIT_V4)) {
        *x86 = describe_split();
        return true;
    }
    if (cpu && !strcmp(cpu, "native")) {
        return describe_host(x86, error);
    }
    int found = find_cpu(cpu ? cpu : "x86-64-v3");
    if (found < 0) {
        error_set(error, "the CPU '%.100s' is unknown, or older than x86-64-v3; choose from native",
                  cpu);
        for (int i = 0; i < COUNT_OF(cpus); i++) {
            error_append(error, ", %s", cpus[i].name);
        }
        return false;
    }
    *x86 = describe_level(cpus[found].level);
    x86->name = cpus[found].name;
    return true;
}
