// What the CPU's convolution kernels share: their scratch memory, which holds f32, and their way to
// the operands and the result. That goes through the emitter, so any map may come before and after.
// passes/plan/kernel/convolve.h says what each tensor's rows and columns are.
#pragma once

#include "codegen/cpu/cache.h"
#include "codegen/cpu/convolution/sliding.h"
#include "codegen/cpu/walk.h"

typedef struct {
    Emitter *emitter;
    Unit *unit;
    Sliding shape;
    ValueId values[3]; // By ConvolutionPart. The result's is the sum that the map begins with.
    LLVMValueRef scratch;
} Convolver;

// Adjacent columns of a row. `multiple` is a number that divides the first.
typedef struct {
    LLVMValueRef row, column;
    int count;
    int64_t multiple;
} Run;

Convolver convolver_begin(Emitter *emitter, LLVMValueRef scratch);

// ---- Scratch memory ----

LLVMValueRef scratch_at(const Convolver *self, int64_t start);
// The address that is `count` strides further.
LLVMValueRef scratch_step(const Convolver *self, LLVMValueRef address, LLVMValueRef count,
                          int64_t stride);
LLVMValueRef scratch_load(const Convolver *self, LLVMValueRef address, int64_t offset, int lanes);
void scratch_store(const Convolver *self, LLVMValueRef address, int64_t offset, LLVMValueRef value);

// ---- Tensors ----

// In f32, and padded with zeros to `lanes`.
LLVMValueRef convolver_read(const Convolver *self, ConvolutionPart operand, Run run, int lanes);
// Runs the kernel's map over sums that lie at `address`.
void convolver_write(const Convolver *self, Run run, LLVMValueRef address);
// The same for some taps of one filter's gradient, which lie `stride` apart.
void convolver_write_taps(const Convolver *self, Run taps, LLVMValueRef address, int64_t stride);
// Asks for the lines that reading or writing would touch, if they are adjacent. The run may go on
// into further rows, and need not exist. Large writes are left out: see cache_is_large_write.
void convolver_prefetch(const Convolver *self, ConvolutionPart part, Run run);

// ---- Loops ----

// See Axis.
LLVMValueRef axis_reach(const Convolver *self, const Axis *axis, LLVMValueRef place,
                        LLVMValueRef tap);
// Fills `sums` with vectors of zeros, for a loop to carry.
Carried zero_sums(const Convolver *self, LLVMValueRef *sums, int64_t count, int lanes);
CountedLoop count_to(const Convolver *self, int64_t count, Carried carried);
// What one part of the weight's gradient sums, out of `count` things.
Range share_of_part(const Convolver *self, LLVMValueRef part, int64_t count);
// Whether a loop is in its first turn, or else `digit` is 0.
LLVMValueRef starts_anew(const Convolver *self, Range range, LLVMValueRef counter,
                         LLVMValueRef digit);
