// What a kernel does at a point: its writes, and its part in a sweep over the row.
#pragma once

#include "codegen/access.h"
#include "codegen/values.h"

// As emit_invariants_of, for all that the kernel writes.
void emit_invariants(Emitter *emitter);

// The whole of a point of a map or a product: all its values, and then its writes.
void emit_point(Emitter *emitter);
// The writes of a row kernel's row, after its last sweep.
void emit_row_writes(Emitter *emitter);

// The pieces of a scatter's point. A target is an index: that of the current LOOP_SERIAL.
LLVMValueRef scatter_target(Emitter *emitter);
// The point's elements of [outer, target, :] in the output.
Span scatter_span(Emitter *emitter, LLVMValueRef target);
void scatter_zero(Emitter *emitter, LLVMValueRef target);
void scatter_add(Emitter *emitter, LLVMValueRef target);

// One pass over a row's columns.
typedef struct {
    int32_t number;
    Ids reductions; // Those that it gathers.
} Sweep;

Sweep sweep_describe(const Emitter *emitter, int32_t number);
const Value *sweep_reduction(const Emitter *emitter, const Sweep *sweep, int32_t position);
// Emits the current point: adds it to `totals`, one for each reduction, and writes it if this is
// the last sweep. A total that is NULL starts here.
void sweep_point(Emitter *emitter, const Sweep *sweep, LLVMValueRef *totals);
