// Indices, loads and stores at the emitter's point.
//
// Indices are worked out as scalars. How one moves from lane to lane decides whether a load is one
// scalar, one vector, or a scalar for each lane.
#pragma once

#include "codegen/flow.h"

// These two take a VALUE_INDEX and a VALUE_LOAD. The values that they use are emitted already.
LLVMValueRef emit_index_value(Emitter *emitter, const Value *value);
LLVMValueRef emit_load(Emitter *emitter, const Value *value);
// As a scalar, a comparison of an index with a constant that comes out alike in all lanes, as one
// that guards a concat mostly does. NULL for any other value.
LLVMValueRef emit_uniform_bound(Emitter *emitter, const Value *value);

// The address that is so many bytes further, and need not exist.
LLVMValueRef emit_past(const Unit *unit, LLVMValueRef address, LLVMValueRef bytes);
// Its address, or its number.
LLVMValueRef emit_slot(Emitter *emitter, int32_t slot);

// Adjacent elements in memory.
typedef struct {
    LLVMValueRef address;
    DType dtype;
    int lanes;
    int64_t alignment; // In bytes.
    bool is_constant;  // Whether nothing writes them while the kernel runs.
} Span;

// `multiple` is a number that divides `index`, or 0 if that is 0.
Span slot_span(Emitter *emitter, int32_t slot, LLVMValueRef index, int64_t multiple, int lanes);
// The elements that a write at this index covers.
Span write_span(Emitter *emitter, int32_t slot, IndexId index, int lanes);
LLVMValueRef span_load(Emitter *emitter, Span span);
// A scalar goes to every element.
void span_store(Emitter *emitter, Span span, LLVMValueRef value);

// Item `position` of an array of 64-bit `type`, which nothing writes while the kernel runs.
LLVMValueRef emit_word(Unit *unit, LLVMTypeRef type, LLVMValueRef array, int64_t position);

bool is_vector(LLVMValueRef value);
int count_lanes(LLVMValueRef value);
LLVMValueRef emit_lane(Emitter *emitter, LLVMValueRef value, int lane);
