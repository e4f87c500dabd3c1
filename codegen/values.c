// Emits a kernel's values in an order that needs no recursion over them.
#include "codegen/values.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/instructions.h"
#include "codegen/math.h"
#include "codegen/nf4.h"
#include "codegen/reduction.h"

#include <assert.h>
#include <stdlib.h>

enum {
    SHORT_COLUMN = 16,
    LOADS_IN_FLIGHT = 8, // For each thread of a GPU.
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

// ---- Finding what is to be emitted ----

static void add_task(Emitter *emitter, Tasks *tasks, ValueId id) {
    ValueNotes *notes = &emitter->notes[id];
    if (notes->found == emitter->clock || emitter_known(emitter, id)) {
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
        const ValueNotes *input = &emitter->notes[inputs->items[i]];
        waits |= input->found == emitter->clock && input->waits;
    }
    return waits;
}

static bool is_due(const Emitter *emitter, ValueId id) {
    const ValueNotes *notes = &emitter->notes[id];
    return notes->found == emitter->clock && !notes->waits &&
           !is_outside(emitter, value_at(emitter, id), LOOP_SERIAL);
}

// What the roots need that is not known yet and can be. A choice asks for its own sides.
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
    for (int32_t i = 0; i < tasks.count; i++) {
        emitter->notes[tasks.items[i].id].waits = must_wait(emitter, tasks.items[i].id);
    }
    int32_t kept = 0;
    for (int32_t i = 0; i < tasks.count; i++) {
        ValueId id = tasks.items[i].id;
        ValueId choice = emitter->notes[id].choice;
        if (is_due(emitter, id) && (choice == NONE || !is_due(emitter, choice))) {
            tasks.items[kept++] = tasks.items[i];
        }
    }
    tasks.count = kept;
    return tasks;
}

// ---- Values ----

// As words, for LLVM would spread it as bytes and then widen those.
static LLVMValueRef spread_condition(Unit *unit, LLVMValueRef condition, int lanes) {
    LLVMValueRef word = convert(unit, LLVMSExt, condition, register_type(unit, DTYPE_I32, 1));
    return whole_is(unit, emit_splat(unit, word, lanes), LLVMIntSLT, 0);
}

// The x of 1 + exp(x), which every sigmoid has, if the value is that and x is at hand. Else NULL.
static LLVMValueRef find_logistic(const Emitter *emitter, const Value *value) {
    for (int i = 0; i < 2 && value->op == OP_ADD && value->dtype == DTYPE_F32; i++) {
        const Value *one = value_at(emitter, value->operands[i]);
        const Value *power = value_at(emitter, value->operands[!i]);
        if (one->kind == VALUE_CONSTANT && one->constant.real == 1 && power->kind == VALUE_APPLY &&
            power->op == OP_EXP) {
            return emitter_known(emitter, power->operands[0]);
        }
    }
    return NULL;
}

static LLVMValueRef emit_apply(Emitter *emitter, const Value *value) {
    LLVMValueRef exponent = find_logistic(emitter, value);
    if (exponent) {
        return emit_one_plus_exp(emitter->unit, exponent);
    }
    LLVMValueRef bound = emitter->unit->is_gpu ? NULL : emit_uniform_bound(emitter, value);
    if (bound) {
        return bound;
    }
    LLVMValueRef operands[COUNT_OF(value->operands)];
    int lanes = 1;
    for (int32_t i = 0; i < value->operand_count; i++) {
        operands[i] = emit_value(emitter, value->operands[i]);
        lanes = is_vector(operands[i]) ? emitter->point.lanes : lanes;
    }
    if (value->op == OP_WHERE && lanes > 1 && !is_vector(operands[0]) && !emitter->unit->is_gpu) {
        operands[0] = spread_condition(emitter->unit, operands[0], lanes);
    }
    for (int32_t i = 0; i < value->operand_count; i++) {
        operands[i] = emit_splat(emitter->unit, operands[i], lanes);
    }
    DType from = value_at(emitter, value->operands[value->operand_count - 1])->dtype;
    return emit_elementwise(emitter->unit, value->op, operands, from, value->dtype);
}

static LLVMValueRef emit_choice(Emitter *emitter, const Value *value) {
    LLVMValueRef condition = emitter_known(emitter, value->operands[0]);
    if (is_vector(condition)) {
        return emit_apply(emitter, value);
    }
    int lanes = value->depends & ON_COLUMN ? emitter->point.lanes : 1;
    LLVMValueRef chosen = LLVMGetPoison(register_type(emitter->unit, value->dtype, lanes));
    Branch branch = branch_begin(emitter, condition, (Carried){&chosen, 1});
    emitter_define(emitter, value->operands[0], whole_like(condition, 1));
    chosen = emit_splat(emitter->unit, emit_value(emitter, value->operands[1]), lanes);
    branch_else(emitter, &branch);
    chosen = emit_splat(emitter->unit, emit_value(emitter, value->operands[2]), lanes);
    branch_end(emitter, &branch);
    return chosen;
}

// A 32-bit number comes in the low half of its word.
static LLVMValueRef emit_argument(Emitter *emitter, const Value *value) {
    Unit *unit = emitter->unit;
    LLVMValueRef word = emit_slot(emitter, value->slot);
    if (value->dtype == DTYPE_I64) {
        return word;
    }
    LLVMValueRef half = convert(unit, LLVMTrunc, word, register_type(unit, DTYPE_I32, 1));
    return value->dtype == DTYPE_F32 ? single_of_bits(unit, half) : half;
}

static LLVMValueRef emit_from_inputs(Emitter *emitter, const Value *value) {
    const ValueId *operands = value->operands;
    switch (value->kind) {
    case VALUE_CONSTANT:
        return emit_constant(emitter->unit, value->dtype, value->constant, 1);
    case VALUE_ARGUMENT:
        return emit_argument(emitter, value);
    case VALUE_INDEX:
        return emit_index_value(emitter, value);
    case VALUE_LOAD:
        return emit_load(emitter, value);
    case VALUE_APPLY:
        return emit_apply(emitter, value);
    case VALUE_NF4:
        return emit_nf4(emitter, value);
    case VALUE_RANDOM:
        return emit_random(emitter->unit, emitter_known(emitter, operands[0]),
                           emitter_known(emitter, operands[1]), emitter_known(emitter, operands[2]),
                           emitter_known(emitter, operands[3]));
    case VALUE_ROW_REDUCE:
    case VALUE_SERIAL_REDUCE:
    case VALUE_PRODUCT:
        break;
    }
    assert(!"these come from a loop");
    return NULL;
}

static bool is_widened_single(const Kernel *kernel, ValueId id) {
    const Value *value = &kernel->values.items[id];
    return value->kind == VALUE_APPLY && value->op == OP_CAST && value->dtype == DTYPE_F64 &&
           kernel->values.items[value->operands[0]].dtype == DTYPE_F32;
}

// A product of two f32 is exact in f64, so a fused multiply-add gives the same bits. That saves a
// third of a norm's f64 operations, which most GPUs do slowly.
static bool sums_exact_products(const Kernel *kernel, const Value *reduction) {
    const Value *element = &kernel->values.items[reduction->operands[0]];
    return reduction->op == OP_ADD && element->kind == VALUE_APPLY && element->op == OP_MULTIPLY &&
           is_widened_single(kernel, element->operands[0]) &&
           is_widened_single(kernel, element->operands[1]);
}

LLVMValueRef reduction_gather(Emitter *emitter, const Value *reduction, LLVMValueRef total) {
    const Kernel *kernel = emitter->kernel;
    int lanes = total && !is_vector(total) ? 1 : emitter->point.lanes;
    if (total && count_lanes(total) == lanes && sums_exact_products(kernel, reduction)) {
        const ValueId *factors = kernel->values.items[reduction->operands[0]].operands;
        LLVMValueRef left = emit_splat(emitter->unit, emit_value(emitter, factors[0]), lanes);
        LLVMValueRef right = emit_splat(emitter->unit, emit_value(emitter, factors[1]), lanes);
        return fused(emitter->unit, left, right, total);
    }
    LLVMValueRef element =
        emit_splat(emitter->unit, emit_value(emitter, reduction->operands[0]), lanes);
    return total ? reduction_combine(emitter, reduction, total, element) : element;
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
            const Value *value = value_at(emitter, task->id);
            bool branches = emitter->notes[task->id].branches;
            memo_keep(emitter, task->id,
                      (branches ? emit_choice : emit_from_inputs)(emitter, value));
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
    if (!emitter_known(emitter, id)) {
        emit_invariants_of(emitter, &id, 1);
    }
    LLVMValueRef value = emitter_known(emitter, id);
    assert(value);
    return value;
}

LLVMValueRef emit_lanes(Emitter *emitter, ValueId id) {
    return emit_splat(emitter->unit, emit_value(emitter, id), emitter->point.lanes);
}
