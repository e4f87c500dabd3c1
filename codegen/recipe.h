// Everything that decides the bytes of a step.bin, which keeps it for recompiling.
#pragma once

#include "ir/source.h"
#include "passes/probe.h"

typedef struct {
    SourceSet sources; // The model or lowered text comes first; compiling adds what it reads.
    Strings defines;   // "NAME=EXPR"; of two with one name, the later counts.
    // Paths of config.json and adapter_config.json files, and of all weights, which may come with
    // them. The last of each kind counts, and `configs` come last. A step.bin ignores `weights`.
    Strings configs, weights;
    Strings implied; // By the data. As `defines`, but only for consts that exist and have no -D.
    bool for_cpu, for_cuda;
    const char *cpu; // LLVM's name for it, or "native"; with NULL, there is code for each level.
    bool no_fuse;
    bool no_lazy_outputs; // Recompiling brings them back.
    Probe *probe;         // If not NULL, the step is this probe instead, and is not to be kept.
    int capability;       // 75 or 80 for one CUDA target; with 0 there are all that gain something.
} Recipe;
