#include "passes/plan/kernel/sharing.h"

#include "base/integer.h"

#include <string.h>

void pass_offsets(Scalariser *s) {
    Kernel *kernel = s->kernel;
    if (is_whole(kernel->kind)) {
        return;
    }
    int64_t *firsts = NEW(s->arena, int64_t, kernel->slots.count);
    for (int32_t i = 0; i < kernel->slots.count; i++) {
        firsts[i] = kernel->slots.items[i].written ? 0 : INT64_MAX;
    }
    Value *end = kernel->values.items + kernel->values.count;
    for (const Value *value = kernel->values.items; value < end; value++) {
        if (value->kind == VALUE_LOAD) {
            int64_t first = max_of(index_at(&kernel->indices, value->index)->min, 0);
            firsts[value->slot] = min_of(firsts[value->slot], first);
        }
    }
    for (Value *value = kernel->values.items; value < end; value++) {
        if (value->kind == VALUE_LOAD && firsts[value->slot]) {
            Slot *slot = &kernel->slots.items[value->slot];
            int64_t bytes = firsts[value->slot] * dtype_size(slot->dtype);
            value->index = index_offset(&kernel->indices, value->index, -firsts[value->slot]);
            slot->alignment = common_divisor(slot->alignment, bytes);
            s->bindings.items[value->slot].number = bytes;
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
