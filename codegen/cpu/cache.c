// Emits prefetches, and marks stores as non-temporal.
#include "codegen/cpu/cache.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/instructions.h"

#include <string.h>

enum {
    // A result of this size would be out of the last cache before it is read.
    UNCACHED_BYTES = 16 << 20,
};

// The arguments of llvm.prefetch.
enum {
    PREFETCH_FOR_READING = 0,
    PREFETCH_TO_SECOND_LEVEL = 2,
    PREFETCH_DATA = 1,
};

int64_t odd_lines(int64_t count) {
    return (ceil_divide(count, LINE_SINGLES) | 1) * LINE_SINGLES;
}

void cache_prefetch_past(Emitter *emitter, LLVMValueRef address, int64_t bytes) {
    Unit *unit = emitter->unit;
    LLVMTypeRef word = register_type(unit, DTYPE_I32, 1);
    LLVMValueRef arguments[] = {
        emit_past(unit, address, emit_number(emitter, bytes)),
        whole_of(word, PREFETCH_FOR_READING),
        whole_of(word, PREFETCH_TO_SECOND_LEVEL),
        whole_of(word, PREFETCH_DATA),
    };
    overloaded(unit, "llvm.prefetch", arguments, COUNT_OF(arguments));
}

void cache_prefetch(Emitter *emitter, int32_t slot, IndexId index, int64_t rows, int64_t columns) {
    const Indices *indices = &emitter->kernel->indices;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
    if (!index_stride(indices, index, LOOP_ROW, &row_stride) ||
        !index_stride(indices, index, LOOP_COLUMN, &column_stride) || column_stride != 1) {
        return;
    }
    Span span = write_span(emitter, slot, index, 1);
    cache_prefetch_past(emitter, span.address,
                        (rows * row_stride + columns) * dtype_size(span.dtype));
}

bool cache_can_bypass(const Kernel *kernel, int32_t slot) {
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        if (value->kind == VALUE_LOAD && value->slot == slot) {
            return false;
        }
    }
    const Slot *about = &kernel->slots.items[slot];
    // A vector of single bytes is too short for such a store.
    return dtype_size(about->dtype) > 1 && about->alignment % CACHE_LINE_BYTES == 0 &&
           kernel->columns * dtype_size(about->dtype) % CACHE_LINE_BYTES == 0;
}

static void mark_stores(Unit *unit, LLVMValueRef address) {
    const char *name = "nontemporal";
    unsigned kind = LLVMGetMDKindIDInContext(unit->context, name, (unsigned)strlen(name));
    LLVMMetadataRef one = LLVMValueAsMetadata(whole_of(register_type(unit, DTYPE_I32, 1), 1));
    LLVMMetadataRef mark = LLVMMDNodeInContext2(unit->context, &one, 1);
    for (LLVMUseRef use = LLVMGetFirstUse(address); use; use = LLVMGetNextUse(use)) {
        LLVMValueRef user = LLVMGetUser(use);
        if (LLVMIsAGetElementPtrInst(user)) {
            mark_stores(unit, user);
        } else if (LLVMIsAStoreInst(user)) {
            LLVMSetMetadata(user, kind, LLVMMetadataAsValue(unit->context, mark));
        }
    }
}

void cache_bypass(Emitter *emitter, int32_t slot) {
    mark_stores(emitter->unit, emitter->slots[slot]);
    // Without the fence, another thread could see that the kernel is done before it sees the
    // stores.
    unit_intrinsic(emitter->unit, "llvm.x86.sse.sfence", NULL, 0, NULL, 0);
}

bool cache_is_large_write(const Kernel *kernel, const Write *write, int64_t rows) {
    int64_t size = dtype_size(kernel->slots.items[write->slot].dtype);
    return !write->per_row && rows * kernel->columns >= UNCACHED_BYTES / size &&
           cache_can_bypass(kernel, write->slot);
}

void cache_bypass_large_writes(Emitter *emitter, int64_t rows) {
    const Kernel *kernel = emitter->kernel;
    for (int32_t i = 0; i < kernel->writes.count; i++) {
        if (cache_is_large_write(kernel, &kernel->writes.items[i], rows)) {
            cache_bypass(emitter, kernel->writes.items[i].slot);
        }
    }
}
