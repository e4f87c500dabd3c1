// Turns a kernel's values into LLVM IR, for either target. A driver supplies the loops or threads:
// it moves the emitter from point to point, and asks for values and writes there.
//
// A point covers `lanes` adjacent columns. A value that is the same in all of them stays a scalar,
// and any other is a vector. Each is emitted once, and remembered until a loop variable that it
// depends on moves or the loop or branch that holds it ends.
#pragma once

#include "codegen/arithmetic.h"
#include "passes/plan/kernel.h"

enum {
    LOOP_COUNT = LOOP_SERIAL + 1
};

typedef struct {
    LLVMValueRef at[LOOP_COUNT]; // Scalars of the index type; NULL outside that loop.
    int64_t moved[LOOP_COUNT];   // When each was set, by the emitter's clock.
    int lanes;
    int64_t multiple; // A number that divides the first lane's column.
} Point;

// What was emitted for a value or an index.
typedef struct {
    void *result; // NULL if nothing.
    int64_t time;
} Memo;

typedef struct {
    int32_t key;
    Memo before;
} MemoChange;

typedef struct {
    Arena *arena;
    Unit *unit;
    const Kernel *kernel;
    LLVMTypeRef index_type; // i32 on the GPU unless the kernel is wide; else i64.
    // The driver sets each of `slots` to a pointer, or to an i64 for a number. Or it gives their
    // words in a table, where a buffer is an offset from `memory`.
    LLVMValueRef *slots;
    LLVMValueRef slot_table, memory;
    Point point;

    // The rest is the emitter's own.
    int64_t clock;
    int32_t loops;
    Memo *memos; // For each value, and then for each index.
    ARRAY(MemoChange) changes;
    struct ValueNotes *notes;
} Emitter;

// The unit's builder is inside the function that will hold the kernel.
Emitter *emitter_create(Arena *arena, Unit *unit, const Kernel *kernel);

// ---- Moving about ----

void emitter_set_row(Emitter *emitter, LLVMValueRef row);
// `multiple` is a number that divides the column: 1 if none is known. Any count of lanes will do.
void emitter_set_column(Emitter *emitter, LLVMValueRef column, int lanes, int64_t multiple);
void emitter_set_serial(Emitter *emitter, LLVMValueRef serial);
// Gives the register of a VALUE_PRODUCT or a VALUE_ROW_REDUCE at the current point.
void emitter_define(Emitter *emitter, ValueId id, LLVMValueRef value);

// Leaving a scope goes back to the point at which it was entered, and forgets what was emitted in
// it. Loops and branches are scopes already.
typedef struct {
    Point point;
    int32_t changes;
} Scope;

Scope emitter_enter(const Emitter *emitter);
void emitter_leave(Emitter *emitter, const Scope *scope);

// ---- Values and writes ----

// A scalar where all lanes are alike.
LLVMValueRef emit_value(Emitter *emitter, ValueId id);
// With all the point's lanes.
LLVMValueRef emit_lanes(Emitter *emitter, ValueId id);
// Emits what of these values can be known here, so that the loops that follow do not repeat it.
void emit_invariants_of(Emitter *emitter, const ValueId *ids, int32_t count);
// The same for all that the kernel writes.
void emit_invariants(Emitter *emitter);

// The whole of a point of a map, a scatter or a product: all its values, and then its writes.
void emit_point(Emitter *emitter);
// The writes of a row kernel's row, after its last sweep.
void emit_row_writes(Emitter *emitter);

// ---- Control flow ----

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

// ---- Arithmetic on scalars of the index type, which division and comparison take without sign
// ----

LLVMValueRef emit_number(const Emitter *emitter, int64_t number);
LLVMValueRef emit_offset(Emitter *emitter, LLVMValueRef a, int64_t constant);
// a * factor + b, where b may be NULL for 0.
LLVMValueRef emit_multiply_add(Emitter *emitter, LLVMValueRef a, int64_t factor, LLVMValueRef b);
LLVMValueRef emit_quotient(Emitter *emitter, LLVMValueRef a, int64_t divisor);
LLVMValueRef emit_remainder(Emitter *emitter, LLVMValueRef a, int64_t divisor);
LLVMValueRef emit_below(Emitter *emitter, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef emit_equals(Emitter *emitter, LLVMValueRef a, int64_t constant);
