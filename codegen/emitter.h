// Turns a kernel's values into LLVM IR, for either target. A driver supplies the loops or threads:
// it moves the emitter from point to point, and asks for values and writes there. This file keeps
// the point and what is known at it. On it build, in this order: flow, access, reduction, values
// and points.
//
// A point covers `lanes` adjacent columns. A value that is the same in all of them stays a scalar,
// and any other is a vector. Each is emitted once, and remembered until a loop variable that it
// depends on moves or the loop or branch that holds it ends.
#pragma once

#include "codegen/arithmetic.h"
#include "passes/plan/kernel/kernel.h"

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
    Ids inputs;        // Its operands, and the values inside its index.
    int32_t depth;     // The longest chain of serial reductions that leads to it, itself included.
    bool branches;     // Whether it is a `where` that computes only the side that it needs.
    ValueId choice;    // NONE, or the innermost such `where` of which one side alone needs it.
    LLVMValueRef copy; // Of a load: NULL, or where the driver has put all of its row.
    int64_t found;     // The clock at the last search that reached it.
    bool waits;        // In that search: whether it cannot be known at the point.
} ValueNotes;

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
    ValueNotes *notes;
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

// ---- What has been emitted ----

// A key is a ValueId, or the count of values plus an IndexId. Gives NULL unless something was kept
// since any of the loops in `depends` last moved.
void *memo_recall(const Emitter *emitter, int32_t key, unsigned depends);
void memo_keep(Emitter *emitter, int32_t key, void *result);
// The value's register, or NULL if it is not known at this point.
LLVMValueRef emitter_known(const Emitter *emitter, ValueId id);
