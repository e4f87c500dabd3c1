// The emitter's loops and branches, and the arithmetic that counts them.
#pragma once

#include "codegen/emitter.h"

// Registers that a loop or a branch changes. The body reads and assigns `values` as if they were
// variables, and afterwards they hold the outcome. The array must live until then.
typedef struct {
    LLVMValueRef *values;
    int32_t count;
} Carried;

#define NOTHING_CARRIED ((Carried){0})

typedef struct {
    LLVMValueRef counter;
    bool is_unrolled; // The caller sets this to keep ptxas from unrolling it any further.

    LLVMValueRef end;
    int64_t step;
    Carried carried;
    LLVMValueRef *initial, *phis;
    LLVMBasicBlockRef before, body, after; // All NULL where the body runs exactly once.
    int32_t number;                        // Among the kernel's loops, counting from 1.
    bool may_skip;
    Scope scope;
} CountedLoop;

// for (counter = begin; counter < end; counter += step), without sign. It does not move the point.
CountedLoop loop_begin(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end, int64_t step,
                       Carried carried);
void loop_end(Emitter *emitter, CountedLoop *loop);

typedef struct {
    Carried carried;
    LLVMValueRef *other;         // The carried values of the path that is not being emitted...
    LLVMBasicBlockRef other_end; // ...and the block at which it ends.
    LLVMBasicBlockRef after;
    Scope scope;
} Branch;

// The condition is a scalar i1. `branch_else` may be left out.
Branch branch_begin(Emitter *emitter, LLVMValueRef condition, Carried carried);
void branch_else(Emitter *emitter, Branch *branch);
void branch_end(Emitter *emitter, Branch *branch);
LLVMBasicBlockRef emit_block(const Emitter *emitter);

// Arithmetic on scalars of the index type, which division and comparison take without sign.

LLVMValueRef emit_number(const Emitter *emitter, int64_t number);
LLVMValueRef emit_offset(Emitter *emitter, LLVMValueRef a, int64_t constant);
// a * factor + b, where b may be NULL for 0.
LLVMValueRef emit_multiply_add(Emitter *emitter, LLVMValueRef a, int64_t factor, LLVMValueRef b);
LLVMValueRef emit_quotient(Emitter *emitter, LLVMValueRef a, int64_t divisor);
LLVMValueRef emit_remainder(Emitter *emitter, LLVMValueRef a, int64_t divisor);
// Gives the remainder, and leaves the quotient in `number`.
LLVMValueRef emit_digit(Emitter *emitter, LLVMValueRef *number, int64_t base);
LLVMValueRef emit_below(Emitter *emitter, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef emit_equals(Emitter *emitter, LLVMValueRef a, int64_t constant);
