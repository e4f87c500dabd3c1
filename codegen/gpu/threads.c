#include "codegen/gpu/threads.h"

#include "base/integer.h"
#include "codegen/gpu/deal.h"
#include "codegen/instructions.h"
#include "codegen/reduction.h"
#include "codegen/values.h"

#include <inttypes.h>

static LLVMValueRef emit_thread_word(Unit *unit) {
    return unit_intrinsic(unit, "llvm.nvvm.read.ptx.sreg.tid.x", NULL, 0, NULL, 0);
}

LLVMValueRef emit_thread(Emitter *emitter) {
    return LLVMBuildZExtOrBitCast(emitter->unit->builder, emit_thread_word(emitter->unit),
                                  emitter->index_type, "");
}

// A bit for each thread of this one's group. The warp's others may have no work at all.
static LLVMValueRef emit_partners(Unit *unit, int64_t threads) {
    LLVMTypeRef word = register_type(unit, DTYPE_I32, 1);
    if (threads >= WARP_THREADS) {
        return whole_of(word, -1);
    }
    LLVMValueRef first = with_whole(unit, LLVMAnd, emit_thread_word(unit), WARP_THREADS - threads);
    return binary(unit, LLVMShl, whole_of(word, (INT64_C(1) << threads) - 1), first);
}

void threads_meet(Emitter *emitter, int64_t threads) {
    if (threads > WARP_THREADS) {
        unit_barrier(emitter->unit);
    } else if (threads > 1) {
        LLVMValueRef partners = emit_partners(emitter->unit, threads);
        unit_intrinsic(emitter->unit, "llvm.nvvm.bar.warp.sync", NULL, 0, &partners, 1);
    }
}

// The 32 bits that the thread `distance` away in the warp, by exclusive or, holds.
static LLVMValueRef exchange_word(Unit *unit, int64_t threads, LLVMValueRef word,
                                  int64_t distance) {
    LLVMValueRef arguments[] = {emit_partners(unit, threads), word, whole_like(word, distance),
                                whole_like(word, WARP_THREADS - 1)};
    return unit_intrinsic(unit, "llvm.nvvm.shfl.sync.bfly.i32", NULL, 0, arguments, 4);
}

static LLVMValueRef exchange(Unit *unit, int64_t threads, LLVMValueRef value, DType dtype,
                             int64_t distance) {
    LLVMTypeRef type = LLVMTypeOf(value);
    LLVMTypeRef word = register_type(unit, DTYPE_I32, 1);
    if (dtype_size(dtype) < 8) {
        LLVMValueRef bits = LLVMBuildZExtOrBitCast(unit->builder, value, word, "");
        return LLVMBuildTruncOrBitCast(unit->builder, exchange_word(unit, threads, bits, distance),
                                       type, "");
    }
    LLVMValueRef halves = convert(unit, LLVMBitCast, value, LLVMVectorType(word, 2));
    for (int i = 0; i < 2; i++) {
        LLVMValueRef half = LLVMBuildExtractElement(unit->builder, halves, whole_of(word, i), "");
        half = exchange_word(unit, threads, half, distance);
        halves = LLVMBuildInsertElement(unit->builder, halves, half, whole_of(word, i), "");
    }
    return convert(unit, LLVMBitCast, halves, type);
}

LLVMValueRef threads_fold(Emitter *emitter, const Value *reduction, LLVMValueRef total,
                          int64_t nearest, int64_t threads) {
    for (int64_t distance = min_of(threads, WARP_THREADS) / 2; distance >= nearest; distance /= 2) {
        LLVMValueRef other = exchange(emitter->unit, threads, total, reduction->dtype, distance);
        total = reduction_combine(emitter, reduction, total, other);
    }
    return total;
}

Span scratch_span(Emitter *emitter, DType dtype, int64_t count, LLVMValueRef index, int lanes) {
    Unit *unit = emitter->unit;
    int64_t size = dtype_size(dtype);
    const char *name = arena_format(emitter->arena, "scratch_%" PRId64, count * size);
    LLVMTypeRef byte = register_type(unit, DTYPE_U8, 1);
    LLVMValueRef shared = LLVMGetNamedGlobal(unit->module, name);
    if (!shared) {
        shared = unit_add_shared(unit, name, LLVMArrayType2(byte, (uint64_t)(count * size)), 64);
    }
    LLVMValueRef offset = emit_multiply_add(emitter, index, size, NULL);
    return (Span){.address = emit_past(unit, shared, offset),
                  .dtype = dtype,
                  .lanes = lanes,
                  .alignment = size * lanes};
}

void emit_loads(Emitter *emitter, unsigned loops) {
    Ids loads = {0};
    for (ValueId id = 0; id < emitter->kernel->values.count; id++) {
        const Value *value = &emitter->kernel->values.items[id];
        if (value->kind == VALUE_LOAD && (value->depends & loops) == loops) {
            PUSH(emitter->arena, loads, id);
        }
    }
    emit_invariants_of(emitter, loads.items, loads.count);
}

Known known_keep(const Emitter *emitter, unsigned loop) {
    const Kernel *kernel = emitter->kernel;
    Known known = {NEW(emitter->arena, LLVMValueRef, kernel->values.count)};
    for (ValueId id = 0; id < kernel->values.count; id++) {
        if (kernel->values.items[id].depends & loop) {
            known.values[id] = emitter_known(emitter, id);
        }
    }
    return known;
}

void known_restore(Emitter *emitter, Known known) {
    for (ValueId id = 0; known.values && id < emitter->kernel->values.count; id++) {
        if (known.values[id]) {
            emitter_define(emitter, id, known.values[id]);
        }
    }
}
