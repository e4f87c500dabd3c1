#include "codegen/gpu/whole.h"

#include "codegen/gpu/attention.h"

WholeGrid gpu_whole_grid(Arena *arena, const Kernel *kernel) {
    AttentionGrid grid = gpu_attention_grid(attention_of(arena, kernel));
    return (WholeGrid){grid.blocks, grid.threads};
}

void gpu_emit_whole(Emitter *emitter, LLVMValueRef block) {
    gpu_emit_attention(emitter, block);
}
