// Tracks the emitter's point, and which results still hold there. Moving a loop variable costs
// nothing, because each result is dated; leaving a scope undoes the changes made in it.
#include "codegen/memo.h"

void *memo_recall(const Emitter *emitter, int32_t key, unsigned depends) {
    Memo memo = emitter->memos[key];
    for (int loop = 0; loop < LOOP_COUNT; loop++) {
        if ((depends >> loop & 1) && memo.time < emitter->point.moved[loop]) {
            return NULL;
        }
    }
    return memo.result;
}

void memo_keep(Emitter *emitter, int32_t key, void *result) {
    PUSH(emitter->arena, emitter->changes, (MemoChange){key, emitter->memos[key]});
    emitter->memos[key] = (Memo){result, emitter->clock};
}

static void move(Emitter *emitter, Loop loop, LLVMValueRef to) {
    emitter->point.at[loop] = to;
    emitter->point.moved[loop] = ++emitter->clock;
}

void emitter_set_row(Emitter *emitter, LLVMValueRef row) {
    move(emitter, LOOP_ROW, row);
}

void emitter_set_column(Emitter *emitter, LLVMValueRef column, int lanes, int64_t multiple) {
    move(emitter, LOOP_COLUMN, column);
    emitter->point.lanes = lanes;
    emitter->point.multiple = multiple;
}

void emitter_set_serial(Emitter *emitter, LLVMValueRef serial) {
    move(emitter, LOOP_SERIAL, serial);
}

void emitter_define(Emitter *emitter, ValueId id, LLVMValueRef value) {
    memo_keep(emitter, id, value);
}

Scope emitter_enter(const Emitter *emitter) {
    return (Scope){emitter->point, emitter->changes.count};
}

void emitter_leave(Emitter *emitter, const Scope *scope) {
    while (emitter->changes.count > scope->changes) {
        MemoChange change = emitter->changes.items[--emitter->changes.count];
        emitter->memos[change.key] = change.before;
    }
    emitter->point = scope->point;
}
