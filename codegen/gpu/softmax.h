// The part of a softmax that needs no sweep of its own: each thread keeps its sum of powers
// relative to the largest element that it has met. The powers come from the hardware's exponential,
// whose error is 2 ulp and one more for each unit that an element lies below the largest.
#pragma once

#include "codegen/emitter.h"

// largest = max(x), power = exp(x - largest) and sum = sum(power), where both reductions may leave
// out the same columns. All are NONE if there is no such thing.
typedef struct {
    ValueId largest, power, sum;
} Softmax;

// A thread's state is two scalars.
enum {
    SOFTMAX_LARGEST,
    SOFTMAX_SUM,
    SOFTMAX_STATE
};

// One whose largest element that sweep would gather.
Softmax softmax_find(const Kernel *kernel, int32_t sweep);
void softmax_begin(Emitter *emitter, LLVMValueRef *state);
// Takes in the current point's elements. `softmax_rebase` must follow before `softmax_add`.
void softmax_see(Emitter *emitter, Softmax softmax, LLVMValueRef *state);
// Brings the sum up to date with the largest element, which was `old`. It is final as the row's.
void softmax_rebase(Emitter *emitter, LLVMValueRef *state, LLVMValueRef old, bool is_final);
void softmax_add(Emitter *emitter, Softmax softmax, LLVMValueRef *state);
// Defines at the current point every exp(x - max(x)) that this sweep can know.
void softmax_define_powers(Emitter *emitter, int32_t sweep);
