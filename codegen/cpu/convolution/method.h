// One of the CPU's ways to compute a convolution.
#pragma once

#include "codegen/cpu/convolution/sliding.h"
#include "codegen/cpu/needs.h"
#include "codegen/emitter.h"

typedef struct {
    // Whether it applies, and beats a product of windows. The parts have no say in that.
    bool (*takes)(const Sliding *shape);
    // How many parts of the weight's gradient are worth having, at most.
    int64_t (*most_parts)(const Sliding *shape);
    WholeNeeds (*needs)(const Sliding *shape, const X86 *x86);
    void (*emit)(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end, LLVMValueRef scratch);
} Method;
