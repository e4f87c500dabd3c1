#include "passes/plan/kernel/sharing.h"

#include "base/integer.h"

#include <string.h>

// By slot: the first element that the kernel reads, or 0 if it may not move.
static int64_t *find_firsts(const Scalariser *s) {
    const Kernel *kernel = s->kernel;
    int64_t *firsts = NEW(s->arena, int64_t, kernel->slots.count);
    for (int32_t i = 0; i < kernel->slots.count; i++) {
        firsts[i] = s->bindings.items[i].reads && !kernel->slots.items[i].written ? INT64_MAX : 0;
    }
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        if (value->kind == VALUE_LOAD) {
            int64_t first = max_of(index_at(&kernel->indices, value->index)->min, 0);
            firsts[value->slot] = min_of(firsts[value->slot], first);
        }
    }
    for (int32_t i = 0; i < kernel->whole.operands.count; i++) {
        const WholeTensor *tensor = &kernel->whole.operands.items[i];
        if (tensor->slot != NONE) {
            firsts[tensor->slot] = min_of(firsts[tensor->slot], tensor->strided.start);
        }
    }
    // A whole op was taken for how it is aligned.
    for (int32_t i = 0; is_whole(kernel->kind) && i < kernel->slots.count; i++) {
        firsts[i] -= firsts[i] % (LARGEST_ALIGNMENT / dtype_size(kernel->slots.items[i].dtype));
    }
    return firsts;
}

// The most alignment that any load of the slot could use. Promising more would only set the kernel
// apart from those whose offsets happen to have less.
static int64_t useful_alignment(const Kernel *kernel, int32_t id) {
    Slot slot = kernel->slots.items[id];
    int64_t most = is_whole(kernel->kind) ? slot.alignment : 1;
    for (ValueId at = 0; at < kernel->values.count; at++) {
        const Value *value = &kernel->values.items[at];
        if (value->kind == VALUE_LOAD && value->slot == id) {
            int64_t multiple = index_alignment(&kernel->indices, value->index, slot.alignment);
            most = max_of(most, common_divisor(slot.alignment, multiple * dtype_size(slot.dtype)));
        }
    }
    return most;
}

void pass_offsets(Scalariser *s) {
    Kernel *kernel = s->kernel;
    const int64_t *firsts = find_firsts(s);
    for (ValueId id = 0; id < kernel->values.count; id++) {
        Value *value = &kernel->values.items[id];
        if (value->kind == VALUE_LOAD && firsts[value->slot]) {
            value->index = index_offset(&kernel->indices, value->index, -firsts[value->slot]);
        }
    }
    for (int32_t i = 0; i < kernel->whole.operands.count; i++) {
        WholeTensor *tensor = &kernel->whole.operands.items[i];
        tensor->strided.start -= tensor->slot == NONE ? 0 : firsts[tensor->slot];
    }
    for (int32_t i = 0; i < kernel->slots.count; i++) {
        Slot *slot = &kernel->slots.items[i];
        if (firsts[i]) {
            s->bindings.items[i].number = firsts[i] * dtype_size(slot->dtype);
            slot->alignment =
                common_divisor(useful_alignment(kernel, i), s->bindings.items[i].number);
        }
    }
}

static bool can_pass(const Value *value) {
    return value->kind == VALUE_CONSTANT &&
           (value->dtype == DTYPE_I32 || value->dtype == DTYPE_I64 || value->dtype == DTYPE_F32);
}

void print_without_constants(const Scalariser *s, Text *text) {
    Kernel bare = *s->kernel;
    bare.values.items =
        arena_copy(s->arena, bare.values.items, (size_t)bare.values.count * sizeof(Value));
    for (ValueId id = 0; id < bare.values.count; id++) {
        if (can_pass(&bare.values.items[id])) {
            bare.values.items[id].constant = (Scalar){0};
        }
    }
    kernel_print(&bare, text);
}

static int64_t bits_of(const Value *constant) {
    if (constant->dtype != DTYPE_F32) {
        return constant->constant.integer;
    }
    float real = (float)constant->constant.real;
    uint32_t bits;
    memcpy(&bits, &real, sizeof bits);
    return bits;
}

void pass_constants(Scalariser *s, const Kernel *other) {
    for (ValueId id = 0; id < s->kernel->values.count; id++) {
        Value *value = &s->kernel->values.items[id];
        if (can_pass(value) && bits_of(value) != bits_of(&other->values.items[id])) {
            int32_t slot = scalariser_number(s, bits_of(value));
            *value = (Value){.kind = VALUE_ARGUMENT, .dtype = value->dtype, .slot = slot};
        }
    }
}
