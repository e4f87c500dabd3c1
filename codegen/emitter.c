// Emits a kernel's values in an order that needs no recursion over them, and then its writes.
#include "codegen/emitter.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/memo.h"
#include "codegen/reduction.h"

#include <assert.h>
#include <stdlib.h>

enum {
    SHORT_COLUMN = 16,
    LOADS_IN_FLIGHT = 8, // For each thread of a GPU.
};

struct ValueNotes {
    Ids inputs;    // Its operands, and the values inside its index.
    int32_t depth; // The longest chain of serial reductions that leads to it, itself included.
    int64_t found; // The clock at the last search that reached it.
    bool waits;    // In that search: whether it cannot be known at the point.
};

// A value that is to be emitted. Sorted, each comes after its inputs, and serial reductions that
// can share a loop are neighbours.
typedef struct {
    int32_t phase;
    int64_t extent; // Of a serial reduction; else 0.
    ValueId id;
} Task;

typedef ARRAY(Task) Tasks;

static const Value *value_at(const Emitter *emitter, ValueId id) {
    return &emitter->kernel->values.items[id];
}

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
        const Value *value = value_at(emitter, id);
        struct ValueNotes *notes = &emitter->notes[id];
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
    emitter->notes = NEW(arena, struct ValueNotes, kernel->values.count);
    take_notes(emitter);
    return emitter;
}

// ---- Finding what is to be emitted ----

static LLVMValueRef known(const Emitter *emitter, ValueId id) {
    return memo_recall(emitter, id, value_at(emitter, id)->depends);
}

static void add_task(Emitter *emitter, Tasks *tasks, ValueId id) {
    struct ValueNotes *notes = &emitter->notes[id];
    if (notes->found == emitter->clock || known(emitter, id)) {
        return;
    }
    notes->found = emitter->clock;
    const Value *value = value_at(emitter, id);
    bool is_serial = value->kind == VALUE_SERIAL_REDUCE;
    PUSH(emitter->arena, *tasks,
         (Task){2 * notes->depth - is_serial, is_serial ? value->extent : 0, id});
}

static int compare_tasks(const void *left, const void *right) {
    const Task *a = left;
    const Task *b = right;
    if (a->phase != b->phase) {
        return a->phase - b->phase;
    }
    if (a->extent != b->extent) {
        return a->extent < b->extent ? -1 : 1;
    }
    return a->id - b->id;
}

static bool is_outside(const Emitter *emitter, const Value *value, Loop loop) {
    return (value->depends >> loop & 1) && !emitter->point.at[loop];
}

// Whether the value needs a row, a column or a register that the driver has yet to give.
static bool must_wait(const Emitter *emitter, ValueId id) {
    const Value *value = value_at(emitter, id);
    bool waits = value->kind == VALUE_PRODUCT || value->kind == VALUE_ROW_REDUCE ||
                 is_outside(emitter, value, LOOP_ROW) || is_outside(emitter, value, LOOP_COLUMN);
    const Ids *inputs = &emitter->notes[id].inputs;
    for (int32_t i = 0; i < inputs->count; i++) {
        const struct ValueNotes *input = &emitter->notes[inputs->items[i]];
        waits |= input->found == emitter->clock && input->waits;
    }
    return waits;
}

// What the roots need that is not known yet and can be.
static Tasks find_tasks(Emitter *emitter, const ValueId *roots, int32_t count) {
    emitter->clock++;
    Tasks tasks = {0};
    for (int32_t i = 0; i < count; i++) {
        add_task(emitter, &tasks, roots[i]);
    }
    for (int32_t next = 0; next < tasks.count; next++) {
        const Ids *inputs = &emitter->notes[tasks.items[next].id].inputs;
        for (int32_t i = 0; i < inputs->count; i++) {
            add_task(emitter, &tasks, inputs->items[i]);
        }
    }
    if (tasks.count) {
        qsort(tasks.items, (size_t)tasks.count, sizeof *tasks.items, compare_tasks);
    }
    int32_t kept = 0;
    for (int32_t i = 0; i < tasks.count; i++) {
        ValueId id = tasks.items[i].id;
        emitter->notes[id].waits = must_wait(emitter, id);
        if (!emitter->notes[id].waits && !is_outside(emitter, value_at(emitter, id), LOOP_SERIAL)) {
            tasks.items[kept++] = tasks.items[i];
        }
    }
    tasks.count = kept;
    return tasks;
}

// ---- Values ----

static LLVMValueRef emit_apply(Emitter *emitter, const Value *value) {
    LLVMValueRef operands[COUNT_OF(value->operands)];
    int lanes = 1;
    for (int32_t i = 0; i < value->operand_count; i++) {
        operands[i] = known(emitter, value->operands[i]);
        lanes = is_vector(operands[i]) ? emitter->point.lanes : lanes;
    }
    for (int32_t i = 0; i < value->operand_count; i++) {
        operands[i] = emit_splat(emitter->unit, operands[i], lanes);
    }
    DType from = value_at(emitter, value->operands[value->operand_count - 1])->dtype;
    return emit_elementwise(emitter->unit, value->op, operands, from, value->dtype);
}

static LLVMValueRef emit_from_inputs(Emitter *emitter, const Value *value) {
    const ValueId *operands = value->operands;
    switch (value->kind) {
    case VALUE_CONSTANT:
        return emit_constant(emitter->unit, value->dtype, value->constant, 1);
    case VALUE_ARGUMENT:
        return emit_slot(emitter, value->slot);
    case VALUE_INDEX:
        return emit_index_value(emitter, value);
    case VALUE_LOAD:
        return emit_load(emitter, value);
    case VALUE_APPLY:
        return emit_apply(emitter, value);
    case VALUE_RANDOM:
        return emit_random(emitter->unit, known(emitter, operands[0]), known(emitter, operands[1]),
                           known(emitter, operands[2]), known(emitter, operands[3]));
    case VALUE_ROW_REDUCE:
    case VALUE_SERIAL_REDUCE:
    case VALUE_PRODUCT:
        break;
    }
    assert(!"these come from a loop");
    return NULL;
}

// How many turns of a long column a GPU's thread takes at once, so that their loads overlap. Left
// to itself, ptxas takes so many that one block fills a processor's registers. 0 leaves it to do
// so.
static int64_t count_unrolled(const Emitter *emitter, int64_t extent) {
    if (!emitter->unit->is_gpu || extent <= SHORT_COLUMN) {
        return 0;
    }
    int64_t loads = 0;
    for (ValueId id = 0; id < emitter->kernel->values.count; id++) {
        const Value *value = value_at(emitter, id);
        loads += value->kind == VALUE_LOAD && (value->depends & ON_SERIAL);
    }
    return ceil_divide(LOADS_IN_FLIGHT, max_of(loads, 1));
}

static void gather_turns(Emitter *emitter, const Task *tasks, Carried totals, LLVMValueRef first,
                         int64_t turns) {
    for (int64_t turn = 0; turn < turns; turn++) {
        emitter_set_serial(emitter, emit_offset(emitter, first, turn));
        for (int32_t i = 0; i < totals.count; i++) {
            totals.values[i] =
                reduction_gather(emitter, value_at(emitter, tasks[i].id), totals.values[i]);
        }
    }
}

// Reductions of one extent share a loop, and so their loads.
static void emit_serial_loop(Emitter *emitter, const Task *tasks, int32_t count) {
    LLVMValueRef *totals = NEW(emitter->arena, LLVMValueRef, count);
    for (int32_t i = 0; i < count; i++) {
        const Value *value = value_at(emitter, tasks[i].id);
        int lanes = value->depends & ON_COLUMN ? emitter->point.lanes : 1;
        totals[i] = reduction_identity(emitter, value, lanes);
    }
    Carried carried = {totals, count};
    int64_t unrolled = count_unrolled(emitter, tasks->extent);
    int64_t step = max_of(unrolled, 1);
    LLVMValueRef end = emit_number(emitter, tasks->extent / step * step);
    CountedLoop loop = loop_begin(emitter, emit_number(emitter, 0), end, step, carried);
    loop.is_unrolled = unrolled;
    gather_turns(emitter, tasks, carried, loop.counter, step);
    loop_end(emitter, &loop);
    Scope rest = emitter_enter(emitter);
    gather_turns(emitter, tasks, carried, end, tasks->extent % step);
    emitter_leave(emitter, &rest);
    for (int32_t i = 0; i < count; i++) {
        emitter_define(emitter, tasks[i].id, totals[i]);
    }
}

void emit_invariants_of(Emitter *emitter, const ValueId *ids, int32_t count) {
    Tasks tasks = find_tasks(emitter, ids, count);
    for (int32_t at = 0, run = 1; at < tasks.count; at += run, run = 1) {
        const Task *task = &tasks.items[at];
        if (!task->extent) {
            memo_keep(emitter, task->id, emit_from_inputs(emitter, value_at(emitter, task->id)));
            continue;
        }
        while (at + run < tasks.count && task[run].phase == task->phase &&
               task[run].extent == task->extent) {
            run++;
        }
        emit_serial_loop(emitter, task, run);
    }
}

LLVMValueRef emit_value(Emitter *emitter, ValueId id) {
    if (!known(emitter, id)) {
        emit_invariants_of(emitter, &id, 1);
    }
    LLVMValueRef value = known(emitter, id);
    assert(value);
    return value;
}

LLVMValueRef emit_lanes(Emitter *emitter, ValueId id) {
    return emit_splat(emitter->unit, emit_value(emitter, id), emitter->point.lanes);
}

// ---- Writes ----

static void list_written(const Emitter *emitter, bool per_row, Ids *ids) {
    for (int32_t i = 0; i < emitter->kernel->writes.count; i++) {
        const Write *write = &emitter->kernel->writes.items[i];
        if (write->per_row != per_row) {
            continue;
        }
        PUSH(emitter->arena, *ids, write->value);
        if (write->condition != NONE) {
            PUSH(emitter->arena, *ids, write->condition);
        }
    }
}

void emit_invariants(Emitter *emitter) {
    Ids ids = {0};
    list_written(emitter, false, &ids);
    list_written(emitter, true, &ids);
    if (emitter->kernel->kind == KERNEL_SCATTER) {
        PUSH(emitter->arena, ids, emitter->kernel->scatter.target);
        PUSH(emitter->arena, ids, emitter->kernel->scatter.value);
    }
    emit_invariants_of(emitter, ids.items, ids.count);
}

// Neighbours with one condition share a branch.
static void emit_writes(Emitter *emitter, bool per_row) {
    Ids ids = {0};
    list_written(emitter, per_row, &ids);
    emit_invariants_of(emitter, ids.items, ids.count);
    int lanes = per_row ? 1 : emitter->point.lanes;
    ValueId condition = NONE;
    Branch branch = {0};
    for (int32_t i = 0; i < emitter->kernel->writes.count; i++) {
        const Write *write = &emitter->kernel->writes.items[i];
        if (write->per_row != per_row) {
            continue;
        }
        if (write->condition != condition && condition != NONE) {
            branch_end(emitter, &branch);
        }
        if (write->condition != condition && write->condition != NONE) {
            branch = branch_begin(emitter, emit_value(emitter, write->condition), NOTHING_CARRIED);
        }
        condition = write->condition;
        Span span = write_span(emitter, write->slot, write->index, lanes);
        span_store(emitter, span, emit_value(emitter, write->value));
    }
    if (condition != NONE) {
        branch_end(emitter, &branch);
    }
}

// The point's elements of [outer, target, :] in a scatter's output.
static Span scatter_span(Emitter *emitter, LLVMValueRef outer, LLVMValueRef target) {
    const Kernel *kernel = emitter->kernel;
    const Point *point = &emitter->point;
    LLVMValueRef row = emit_multiply_add(emitter, outer, kernel->scatter.size, target);
    LLVMValueRef index = emit_multiply_add(emitter, row, kernel->columns, point->at[LOOP_COLUMN]);
    int64_t multiple = common_divisor(kernel->columns, point->multiple);
    return slot_span(emitter, kernel->scatter.slot, index, multiple, point->lanes);
}

static void emit_scatter(Emitter *emitter) {
    const Scatter *scatter = &emitter->kernel->scatter;
    LLVMBuilderRef builder = emitter->unit->builder;
    LLVMValueRef outer = emit_quotient(emitter, emitter->point.at[LOOP_ROW], scatter->parts);
    LLVMValueRef part = emit_remainder(emitter, emitter->point.at[LOOP_ROW], scatter->parts);
    if (!scatter->accumulates) {
        CountedLoop clearing = loop_begin(emitter, part, emit_number(emitter, scatter->size),
                                          scatter->parts, NOTHING_CARRIED);
        LLVMValueRef zero = LLVMConstNull(register_type(emitter->unit, DTYPE_F32, 1));
        span_store(emitter, scatter_span(emitter, outer, clearing.counter), zero);
        loop_end(emitter, &clearing);
    }

    emit_invariants(emitter);
    CountedLoop adding = loop_begin(emitter, emit_number(emitter, 0),
                                    emit_number(emitter, scatter->count), 1, NOTHING_CARRIED);
    emitter_set_serial(emitter, adding.counter);
    LLVMValueRef target = emit_value(emitter, scatter->target);
    target = LLVMBuildZExtOrBitCast(builder, target, emitter->index_type, "");
    LLVMValueRef owner = emit_remainder(emitter, target, scatter->parts);
    Branch owned =
        branch_begin(emitter, LLVMBuildICmp(builder, LLVMIntEQ, owner, part, ""), NOTHING_CARRIED);
    LLVMValueRef value = emit_lanes(emitter, scatter->value);
    Span span = scatter_span(emitter, outer, target);
    span_store(emitter, span, LLVMBuildFAdd(builder, span_load(emitter, span), value, ""));
    branch_end(emitter, &owned);
    loop_end(emitter, &adding);
}

void emit_point(Emitter *emitter) {
    if (emitter->kernel->kind == KERNEL_SCATTER) {
        emit_scatter(emitter);
    } else {
        emit_writes(emitter, false);
    }
}

void emit_row_writes(Emitter *emitter) {
    emit_writes(emitter, true);
}
