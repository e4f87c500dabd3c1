// The launcher's flags, which reach the libraries through the environment.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

// Lines of NAME=VALUE.
#define OPTIONS_VARIABLE "GPUSIM_OPTIONS"
// A file that declares tensors.
#define TENSORS_VARIABLE "GPUSIM_TENSORS"
// A file to which a process adds a line for each kernel and matmul that it runs.
#define TRAFFIC_VARIABLE "GPUSIM_TRAFFIC"
// A file to which a process adds a byte when it breaks a rule.
#define VERDICT_VARIABLE "GPUSIM_VERDICT"

// X(field, flag, first value, choices or NULL for a number, help)
#define OPTIONS(X)                                                                                 \
    X(order, "order", 0, "lazy|eager|random", "when queued work runs")                             \
    X(seed, "seed", 1, NULL, "of the order of work, blocks, warps and sums")                       \
    X(chip, "chip", 1, "sm_75|sm_80|sm_86|sm_90|sm_100|sm_120", "the GPU's limits and features")   \
    X(devices, "devices", 4, NULL, "how many GPUs there are")                                      \
    X(driver, "driver", 0, NULL, "its version, as in 12080; 0 takes the toolkit's")                \
    X(memory, "memory", INT64_C(16) << 30, NULL, "bytes of device memory")                         \
    X(fail_call, "fail-call", 0, NULL, "the Nth call of each process fails")                       \
    X(fault_call, "fault-call", 0, NULL, "from the Nth call on, all give error 700")               \
    X(heuristics, "heuristics", 0, "normal|empty|unsupported|greedy|false", "cuBLASLt's answer")   \
    X(epilogue, "epilogue", 0, NULL, "limits --heuristics to this epilogue; 0 is all")             \
    X(load, "load", 0, "lazy|eager", "whether bad PTX fails at first use or at load")              \
    X(ptxas, "ptxas", 0, "off|chip|all", "modules must pass ptxas for this chip, or all")          \
    X(branches, "branches", INT64_C(1) << 27, NULL, "a warp that takes more has hung")             \
    X(patience, "patience", 120000, NULL, "milliseconds for which a rank may keep others waiting") \
    X(sample, "sample", 0, NULL, "only counts, on about N blocks of each launch; 0 runs all")      \
    X(counters, "counters", 0, "off|on", "each process prints its counters at exit")

// The choices above, in their order.
enum {
    ORDER_LAZY,
    ORDER_EAGER,
    ORDER_RANDOM
};

enum {
    HEURISTICS_NORMAL,
    HEURISTICS_EMPTY,
    HEURISTICS_UNSUPPORTED,
    HEURISTICS_GREEDY,
    HEURISTICS_FALSE
};

enum {
    PTXAS_OFF,
    PTXAS_CHIP,
    PTXAS_ALL
};

enum {
    LOAD_LAZY,
    LOAD_EAGER
};

typedef struct {
#define X(field, flag, first, choices, help) int64_t field;
    OPTIONS(X)
#undef X
} Options;

Options options_default(void);
// Returns false for an unknown name or a bad value.
bool options_set(Options *options, const char *name, const char *value);
// Applies OPTIONS_VARIABLE.
bool options_read_environment(Options *options);
void options_print_help(FILE *stream);
