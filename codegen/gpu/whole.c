#include "codegen/gpu/whole.h"

#include "codegen/gpu/attention.h"
#include "codegen/gpu/convolution_implicit.h"
#include "codegen/gpu/depthwise.h"
#include "codegen/gpu/mma.h"

static bool is_depthwise(const Kernel *kernel) {
    if (!is_whole_convolution(kernel)) {
        return false;
    }
    WholeConvolution whole = whole_convolution_of(kernel);
    return convolution_is_depthwise(&whole.shape);
}

bool uses_tensor_cores(const Kernel *kernel) {
    return kernel->kind == KERNEL_WHOLE && !is_depthwise(kernel);
}

WholeGrid gpu_whole_grid(Arena *arena, const Kernel *kernel) {
    if (!is_whole_convolution(kernel)) {
        AttentionGrid grid = gpu_attention_grid(attention_of(arena, kernel));
        return (WholeGrid){grid.blocks, grid.threads};
    }
    WholeConvolution whole = whole_convolution_of(kernel);
    return is_depthwise(kernel) ? (WholeGrid){depthwise_blocks(&whole), DEPTHWISE_THREADS}
                                : (WholeGrid){implicit_blocks(&whole), MMA_THREADS};
}

void gpu_emit_whole(Emitter *emitter, LLVMValueRef block) {
    if (!is_whole_convolution(emitter->kernel)) {
        gpu_emit_attention(emitter, block);
        return;
    }
    Unit *unit = emitter->unit;
    LLVMValueRef thread = unit_intrinsic(unit, "llvm.nvvm.read.ptx.sreg.tid.x", NULL, 0, NULL, 0);
    thread = LLVMBuildZExtOrBitCast(unit->builder, thread, emitter->index_type, "");
    block = LLVMBuildZExtOrBitCast(unit->builder, block, emitter->index_type, "");
    (is_depthwise(emitter->kernel) ? emit_depthwise : emit_implicit)(emitter, block, thread);
}
