// Tracks the emitter's point, and which results still hold there. Moving a loop variable costs
// nothing, because each result is dated; leaving a scope undoes the changes made in it.
#include "codegen/emitter.h"

#include "base/integer.h"

#include <assert.h>

// `seen` holds, for each index, the last value that was found to use it.
static void note_index_inputs(Emitter *emitter, ValueId user, IndexId id, ValueId *seen) {
    if (seen[id] == user) {
        return;
    }
    seen[id] = user;
    const Index *index = index_at(&emitter->kernel->indices, id);
    for (int32_t i = 0; i < index->term_count; i++) {
        const Term *term = &index->terms[i];
        if (term->kind == TERM_VALUE) {
            PUSH(emitter->arena, emitter->notes[user].inputs, term->operand);
        } else if (term->kind != TERM_LOOP) {
            note_index_inputs(emitter, user, term->operand, seen);
        }
    }
}

static void take_notes(Emitter *emitter) {
    ValueId *seen = new_id_map(emitter->arena, emitter->kernel->indices.all.count);
    for (ValueId id = 0; id < emitter->kernel->values.count; id++) {
        const Value *value = &emitter->kernel->values.items[id];
        ValueNotes *notes = &emitter->notes[id];
        notes->choice = NONE;
        for (int32_t i = 0; i < value->operand_count; i++) {
            PUSH(emitter->arena, notes->inputs, value->operands[i]);
        }
        if (value->kind == VALUE_INDEX || value->kind == VALUE_LOAD) {
            note_index_inputs(emitter, id, value->index, seen);
        }
        for (int32_t i = 0; i < notes->inputs.count; i++) {
            assert(notes->inputs.items[i] < id);
            int32_t depth = emitter->notes[notes->inputs.items[i]].depth;
            notes->depth = (int32_t)max_of(notes->depth, depth);
        }
        notes->depth += value->kind == VALUE_SERIAL_REDUCE;
    }
}

Emitter *emitter_create(Arena *arena, Unit *unit, const Kernel *kernel) {
    Emitter *emitter = NEW(arena, Emitter, 1);
    *emitter = (Emitter){.arena = arena, .unit = unit, .kernel = kernel, .point.lanes = 1};
    bool is_narrow = unit->is_gpu && !kernel->wide;
    emitter->index_type = register_type(unit, is_narrow ? DTYPE_I32 : DTYPE_I64, 1);
    emitter->slots = NEW(arena, LLVMValueRef, kernel->slots.count);
    emitter->memos = NEW(arena, Memo, (int64_t)kernel->values.count + kernel->indices.all.count);
    emitter->notes = NEW(arena, ValueNotes, kernel->values.count);
    take_notes(emitter);
    return emitter;
}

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

LLVMValueRef emitter_known(const Emitter *emitter, ValueId id) {
    return memo_recall(emitter, id, emitter->kernel->values.items[id].depends);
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
