#include "codegen/cpu/whole.h"

#include "codegen/cpu/attention.h"

WholeNeeds cpu_whole_needs(Arena *arena, const Kernel *kernel, const X86 *x86) {
    const Attention *attention = attention_of(arena, kernel);
    return (WholeNeeds){cpu_attention_units(attention), cpu_attention_scratch(attention, x86),
                        attention_depth(attention)};
}

void cpu_whole_emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end, LLVMValueRef scratch) {
    cpu_attention_emit(emitter, begin, end, scratch);
}
