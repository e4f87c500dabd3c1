// Reductions in registers, and the part of a row kernel's sweep that both targets share.
// The order of every combination is fixed, so results repeat bit for bit.
#pragma once

#include "codegen/emitter.h"

// Each takes the VALUE_ROW_REDUCE or VALUE_SERIAL_REDUCE that it serves.
LLVMValueRef reduction_identity(const Emitter *emitter, const Value *reduction, int lanes);
// `element` may have fewer lanes than `total`, and then leaves the others as they are.
LLVMValueRef reduction_combine(Emitter *emitter, const Value *reduction, LLVMValueRef total,
                               LLVMValueRef element);
// Combines the reduction's operand at the current point into `total`, which may be NULL at first.
// A scalar total takes a scalar operand, once.
LLVMValueRef reduction_gather(Emitter *emitter, const Value *reduction, LLVMValueRef total);
// Combines all the lanes into a scalar.
LLVMValueRef reduction_fold(Emitter *emitter, const Value *reduction, LLVMValueRef vector);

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
