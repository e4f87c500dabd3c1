#include "codegen/cpu/whole.h"

#include "codegen/convolution.h"
#include "codegen/cpu/attention.h"
#include "codegen/cpu/convolution.h"

WholeNeeds cpu_whole_needs(Arena *arena, const Kernel *kernel, const X86 *x86) {
    if (is_whole_convolution(kernel)) {
        return cpu_convolution_needs(kernel, x86);
    }
    const Attention *attention = attention_of(arena, kernel);
    return (WholeNeeds){cpu_attention_units(attention), cpu_attention_scratch(attention, x86),
                        attention_depth(attention)};
}

void cpu_whole_emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end, LLVMValueRef scratch) {
    bool convolves = is_whole_convolution(emitter->kernel);
    (convolves ? cpu_convolution_emit : cpu_attention_emit)(emitter, begin, end, scratch);
}
