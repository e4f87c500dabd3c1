// A thread takes a vector of its row in each turn. It keeps a short row in registers from sweep to
// sweep, and reads a long one again, several turns at a time. Totals are combined in a fixed order.
#include "codegen/gpu/rows.h"

#include "base/integer.h"
#include "codegen/gpu/softmax.h"
#include "codegen/gpu/threads.h"
#include "codegen/instructions.h"
#include "codegen/points.h"
#include "codegen/reduction.h"

enum {
    BLOCK_WARPS = BLOCK_THREADS / WARP_THREADS,
    // How many reductions can pass through shared memory between two barriers.
    SHARED_REDUCTIONS = 16,
    // The most that a thread keeps of a row.
    KEPT_TURNS = 8,
    KEPT_REGISTERS = 96,
    // Of a long row, a thread takes so many turns at once, or as many as make so many loads.
    ROUND_TURNS = 4,
    ROUND_LOADS = 8,
};

typedef struct {
    Emitter *emitter;
    Deal deal;
    LLVMValueRef first; // This thread's first column.
    int64_t step;       // The columns of a turn.
    int64_t turns;
    Known *kept;     // For each turn; NULL unless the row stays in registers.
    bool has_shared; // Whether totals have gone through shared memory.
} Row;

// A sweep, and the totals of this thread's columns.
typedef struct {
    Sweep sweep;
    Softmax softmax;     // Its reductions are not the sweep's.
    Carried totals;      // For each reduction, and then the softmax's state.
    LLVMValueRef *state; // NULL without a softmax.
} Pass;

// ---- Combining the totals of a row's threads ----

// The place of the warps' totals for the reduction at `position`, from warp `first` on.
static Span warp_totals(Emitter *emitter, const Value *reduction, int32_t position,
                        LLVMValueRef first, int count) {
    int64_t room = BLOCK_WARPS * (int64_t)sizeof(int64_t) / dtype_size(reduction->dtype);
    return scratch_span(emitter, reduction->dtype, room * SHARED_REDUCTIONS,
                        emit_offset(emitter, first, room * position), count);
}

// Turns the totals of a row's warps into the row's.
static void fold_warps(Row *row, const ValueId *ids, LLVMValueRef *totals, int32_t count) {
    Emitter *emitter = row->emitter;
    const Value *values = emitter->kernel->values.items;
    if (row->has_shared) {
        unit_barrier(emitter->unit); // Slower warps may still be reading the totals before these.
    }
    row->has_shared = true;
    LLVMValueRef thread = emit_thread(emitter);
    LLVMValueRef leads = emit_equals(emitter, emit_remainder(emitter, thread, WARP_THREADS), 0);
    Branch leader = branch_begin(emitter, leads, NOTHING_CARRIED);
    LLVMValueRef warp = emit_quotient(emitter, thread, WARP_THREADS);
    for (int32_t i = 0; i < count; i++) {
        span_store(emitter, warp_totals(emitter, &values[ids[i]], i, warp, 1), totals[i]);
    }
    branch_end(emitter, &leader);
    unit_barrier(emitter->unit);
    int warps = (int)(row->deal.row_threads / WARP_THREADS);
    LLVMValueRef first = emit_multiply_add(
        emitter, emit_quotient(emitter, thread, row->deal.row_threads), warps, NULL);
    for (int32_t i = 0; i < count; i++) {
        Span all = warp_totals(emitter, &values[ids[i]], i, first, warps);
        totals[i] = reduction_fold(emitter, &values[ids[i]], span_load(emitter, all));
    }
}

// Turns each thread's totals into the row's, and defines the reductions as those.
static void finish(Row *row, const ValueId *ids, LLVMValueRef *totals, int32_t count) {
    Emitter *emitter = row->emitter;
    for (int32_t i = 0; i < count; i++) {
        const Value *reduction = &emitter->kernel->values.items[ids[i]];
        totals[i] = reduction_fold(emitter, reduction, totals[i]);
        totals[i] = threads_fold(emitter, reduction, totals[i], 1, row->deal.row_threads);
    }
    for (int32_t i = 0; row->deal.row_threads > WARP_THREADS && i < count; i += SHARED_REDUCTIONS) {
        fold_warps(row, ids + i, totals + i, (int32_t)min_of(SHARED_REDUCTIONS, count - i));
    }
    for (int32_t i = 0; i < count; i++) {
        emitter_define(emitter, ids[i], totals[i]);
    }
}

// ---- Turns ----

// If the value tests for padding, as column < constant: the first column at which it fails. Else 0.
static int64_t bound_of(const Kernel *kernel, const Value *value) {
    if (value->kind != VALUE_APPLY || (value->op != OP_LESS && value->op != OP_LESS_EQUAL)) {
        return 0;
    }
    const Value *left = &kernel->values.items[value->operands[0]];
    const Value *right = &kernel->values.items[value->operands[1]];
    if (left->kind != VALUE_INDEX || left->depends != ON_COLUMN || right->kind != VALUE_CONSTANT) {
        return 0;
    }
    const Index *index = index_at(&kernel->indices, left->index);
    bool is_column = index->term_count == 1 && index->terms->kind == TERM_LOOP &&
                     index->terms->coefficient == 1 && index->constant == 0;
    return is_column ? min_of(right->constant.integer, kernel->columns) + (value->op != OP_LESS)
                     : 0;
}

// Moves to a turn in which no thread's columns reach `end`.
static void enter_turn(const Row *row, LLVMValueRef column, int64_t end, Known known) {
    Emitter *emitter = row->emitter;
    const Kernel *kernel = emitter->kernel;
    emitter_set_column(emitter, column, row->deal.lanes, row->deal.lanes);
    known_restore(emitter, known);
    for (ValueId id = 0; id < kernel->values.count; id++) {
        if (bound_of(kernel, &kernel->values.items[id]) >= end) {
            emitter_define(emitter, id, whole_of(register_type(emitter->unit, DTYPE_BOOL, 1), 1));
        }
    }
}

static void take_point(const Row *row, Pass *pass) {
    softmax_define_powers(row->emitter, pass->sweep.number);
    sweep_point(row->emitter, &pass->sweep, pass->totals.values);
    if (pass->state) {
        softmax_add(row->emitter, pass->softmax, pass->state);
    }
}

// ---- Rows in one thread ----

// With no loop, what one sweep computes is still in registers for the next.
static void sweep_alone(const Row *row, Pass *pass) {
    Emitter *emitter = row->emitter;
    int lanes = row->deal.lanes;
    for (int64_t column = 0; column < emitter->kernel->columns; column += lanes) {
        emitter_set_column(emitter, emit_number(emitter, column), lanes, lanes);
        sweep_point(emitter, &pass->sweep, pass->totals.values);
    }
}

// ---- Rows that stay in registers ----

// The sweeps in which a value is first and last needed.
typedef struct {
    int32_t first, last;
} Life;

static void need_in(Life *life, int32_t sweep) {
    *life = (Life){(int32_t)min_of(life->first, sweep), (int32_t)max_of(life->last, sweep)};
}

static Life *find_lives(const Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    Life *lives = NEW(emitter->arena, Life, kernel->values.count);
    for (ValueId id = 0; id < kernel->values.count; id++) {
        lives[id] = (Life){kernel->sweeps - 1, 0};
    }
    for (int32_t i = 0; i < kernel->writes.count; i++) {
        need_in(&lives[kernel->writes.items[i].value], kernel->sweeps - 1);
    }
    for (ValueId id = kernel->values.count - 1; id >= 0; id--) {
        const Value *value = &kernel->values.items[id];
        int32_t sweep = value->kind == VALUE_ROW_REDUCE ? value->sweeps - 1 : lives[id].first;
        const Ids *inputs = &emitter->notes[id].inputs;
        for (int32_t i = 0; i < inputs->count; i++) {
            need_in(&lives[inputs->items[i]], sweep);
        }
    }
    return lives;
}

// The most bytes that a column holds at the start of a sweep. The tensors are loaded before the
// first.
static int64_t count_kept_bytes(const Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    const Life *lives = find_lives(emitter);
    int64_t most = 0;
    for (int32_t sweep = 0; sweep < kernel->sweeps; sweep++) {
        int64_t bytes = 0;
        for (ValueId id = 0; id < kernel->values.count; id++) {
            const Value *value = &kernel->values.items[id];
            bool is_early = value->kind == VALUE_LOAD && (value->depends & ON_ROW);
            if ((value->depends & ON_COLUMN) && (is_early || lives[id].first < sweep) &&
                lives[id].last >= sweep) {
                bytes += dtype_size(value->dtype);
            }
        }
        most = max_of(most, bytes);
    }
    return most;
}

static bool fits_in_registers(const Row *row) {
    return row->emitter->kernel->sweeps > 1 && row->turns <= KEPT_TURNS &&
           row->turns * row->deal.lanes * count_kept_bytes(row->emitter) <=
               KEPT_REGISTERS * (int64_t)sizeof(int32_t);
}

// Lets what a branch knew outlive it, for the threads that took it.
static void end_with_known(Emitter *emitter, Branch *branch, Known known) {
    LLVMBasicBlockRef from[] = {LLVMGetInsertBlock(emitter->unit->builder), branch->other_end};
    branch_end(emitter, branch);
    for (ValueId id = 0; id < emitter->kernel->values.count; id++) {
        if (known.values[id] && !LLVMIsConstant(known.values[id])) {
            LLVMTypeRef type = LLVMTypeOf(known.values[id]);
            LLVMValueRef outcomes[] = {known.values[id], LLVMConstNull(type)};
            known.values[id] = LLVMBuildPhi(emitter->unit->builder, type, "");
            LLVMAddIncoming(known.values[id], outcomes, from, 2);
        }
    }
}

// With no pass, it loads the tensors.
static void take_kept_turns(Row *row, Pass *pass) {
    Emitter *emitter = row->emitter;
    int64_t columns = emitter->kernel->columns;
    for (int64_t turn = 0; turn < row->turns; turn++) {
        LLVMValueRef column = emit_offset(emitter, row->first, turn * row->step);
        int64_t end = (turn + 1) * row->step;
        Branch ragged = {0};
        if (end > columns) {
            LLVMValueRef exists = emit_below(emitter, column, emit_number(emitter, columns));
            ragged = branch_begin(emitter, exists, pass ? pass->totals : NOTHING_CARRIED);
        }
        enter_turn(row, column, min_of(end, columns), row->kept[turn]);
        if (pass) {
            take_point(row, pass);
        } else {
            emit_loads(emitter, ON_ROW | ON_COLUMN);
        }
        row->kept[turn] = known_keep(emitter, ON_COLUMN);
        if (end > columns) {
            end_with_known(emitter, &ragged, row->kept[turn]);
        }
    }
}

// ---- Rows that are read again ----

// Takes some turns from `column` on, all their loads first.
static void take_round(const Row *row, Pass *pass, LLVMValueRef column, int64_t turns,
                       int64_t end) {
    Emitter *emitter = row->emitter;
    Known known[ROUND_TURNS] = {0};
    LLVMValueRef old = pass->state ? pass->state[SOFTMAX_LARGEST] : NULL;
    for (int64_t turn = 0; turn < turns && (turns > 1 || old); turn++) {
        enter_turn(row, emit_offset(emitter, column, turn * row->step), end, (Known){0});
        emit_loads(emitter, ON_COLUMN);
        if (old) {
            softmax_see(emitter, pass->softmax, pass->state);
        }
        known[turn] = known_keep(emitter, ON_COLUMN);
    }
    if (old) {
        softmax_rebase(emitter, pass->state, old, false);
    }
    for (int64_t turn = 0; turn < turns; turn++) {
        enter_turn(row, emit_offset(emitter, column, turn * row->step), end, known[turn]);
        take_point(row, pass);
    }
}

// Returns the columns that the rounds cover. They stop short of the row's padding.
static int64_t take_rounds(const Row *row, Pass *pass) {
    Emitter *emitter = row->emitter;
    const Kernel *kernel = emitter->kernel;
    int64_t columns = kernel->columns;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        int64_t bound = bound_of(kernel, &kernel->values.items[id]);
        columns = bound > kernel->columns - row->step ? min_of(columns, bound) : columns;
    }
    int64_t turns = ceil_divide(ROUND_LOADS, max_of(count_loads(kernel, ON_COLUMN), 1));
    turns = min_of(turns, ROUND_TURNS);
    int64_t covered = columns / (turns * row->step) * turns * row->step;
    CountedLoop loop = loop_begin(emitter, emit_number(emitter, 0), emit_number(emitter, covered),
                                  turns * row->step, pass->totals);
    loop.is_unrolled = true;
    take_round(row, pass, emit_multiply_add(emitter, row->first, 1, loop.counter), turns, covered);
    loop_end(emitter, &loop);
    return covered;
}

static void sweep_in_loops(const Row *row, Pass *pass) {
    Emitter *emitter = row->emitter;
    int64_t columns = emitter->kernel->columns;
    bool is_long = row->deal.row_threads == BLOCK_THREADS &&
                   row->turns > (emitter->kernel->sweeps > 1 ? ROUND_TURNS : 2 * ROUND_TURNS - 1);
    int64_t covered = is_long ? take_rounds(row, pass) : 0;
    if (covered == columns) {
        return;
    }
    // Where all threads take as many turns, a count that ptxas can see lets it unroll a few.
    bool is_even = columns % row->step == 0;
    LLVMValueRef begin =
        is_even ? emit_number(emitter, covered) : emit_offset(emitter, row->first, covered);
    CountedLoop loop =
        loop_begin(emitter, begin, emit_number(emitter, columns), row->step, pass->totals);
    loop.is_unrolled = is_long;
    LLVMValueRef column =
        is_even ? emit_multiply_add(emitter, row->first, 1, loop.counter) : loop.counter;
    take_round(row, pass, column, 1, columns);
    loop_end(emitter, &loop);
}

// ---- Sweeps ----

// Leaves out the reductions that a softmax gives, now or in the sweep before.
static Pass begin_pass(const Row *row, int32_t number) {
    Emitter *emitter = row->emitter;
    Pass pass = {.sweep = {.number = number}, .softmax = {NONE, NONE, NONE}};
    if (!row->kept && row->deal.row_threads > 1) {
        pass.softmax = softmax_find(emitter->kernel, number);
    }
    Ids all = sweep_describe(emitter, number).reductions;
    pass.totals.values = NEW(emitter->arena, LLVMValueRef, all.count + SOFTMAX_STATE);
    // Where all threads have a first turn outside any loop, the totals start from that.
    int64_t columns = emitter->kernel->columns;
    bool starts_bare =
        row->deal.row_threads == 1 || (row->kept ? columns >= row->step : columns == row->step);
    for (const ValueId *id = all.items; id < all.items + all.count; id++) {
        if (*id != pass.softmax.largest && !emitter_known(emitter, *id)) {
            const Value *reduction = &emitter->kernel->values.items[*id];
            PUSH(emitter->arena, pass.sweep.reductions, *id);
            pass.totals.values[pass.totals.count++] =
                starts_bare ? NULL : reduction_identity(emitter, reduction, row->deal.lanes);
        }
    }
    if (pass.softmax.sum != NONE) {
        pass.state = pass.totals.values + pass.totals.count;
        pass.totals.count += SOFTMAX_STATE;
        softmax_begin(emitter, pass.state);
    }
    return pass;
}

static void end_pass(Row *row, Pass *pass) {
    Ids *reductions = &pass->sweep.reductions;
    LLVMValueRef own = pass->state ? pass->state[SOFTMAX_LARGEST] : NULL;
    if (own) {
        PUSH(row->emitter->arena, *reductions, pass->softmax.largest);
    }
    finish(row, reductions->items, pass->totals.values, reductions->count);
    if (own) {
        softmax_rebase(row->emitter, pass->state, own, true);
        finish(row, &pass->softmax.sum, &pass->state[SOFTMAX_SUM], 1);
    }
}

static bool writes_points(const Kernel *kernel) {
    bool writes = false;
    for (int32_t i = 0; i < kernel->writes.count; i++) {
        writes |= !kernel->writes.items[i].per_row;
    }
    return writes;
}

static void emit_sweep(Row *row, int32_t number) {
    Emitter *emitter = row->emitter;
    Pass pass = begin_pass(row, number);
    if (!pass.totals.count &&
        !(number == emitter->kernel->sweeps - 1 && writes_points(emitter->kernel))) {
        return;
    }
    emit_invariants(emitter);
    Scope scope = emitter_enter(emitter);
    if (row->deal.row_threads == 1) {
        sweep_alone(row, &pass);
    } else if (!row->kept) {
        sweep_in_loops(row, &pass);
    } else {
        if (number == 0) {
            take_kept_turns(row, NULL);
        }
        take_kept_turns(row, &pass);
    }
    emitter_leave(emitter, &scope);
    end_pass(row, &pass);
}

static bool updates_rows_in_place(const Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    bool *is_read = NEW(emitter->arena, bool, kernel->slots.count);
    for (ValueId id = 0; id < kernel->values.count; id++) {
        if (kernel->values.items[id].kind == VALUE_LOAD) {
            is_read[kernel->values.items[id].slot] = true;
        }
    }
    bool updates = false;
    for (int32_t i = 0; i < kernel->writes.count; i++) {
        updates |= kernel->writes.items[i].per_row && is_read[kernel->writes.items[i].slot];
    }
    return updates;
}

void gpu_emit_row(Emitter *emitter, Deal deal, LLVMValueRef thread) {
    Row row = {emitter, deal, emit_multiply_add(emitter, thread, deal.lanes, NULL),
               .step = deal.row_threads * deal.lanes};
    row.turns = ceil_divide(emitter->kernel->columns, row.step);
    if (deal.row_threads > 1 && fits_in_registers(&row)) {
        row.kept = NEW(emitter->arena, Known, row.turns);
    }
    for (int32_t number = 0; number < emitter->kernel->sweeps; number++) {
        emit_sweep(&row, number);
    }
    // Every thread must have read the old values before one of them writes the new.
    if (updates_rows_in_place(emitter)) {
        threads_meet(emitter, deal.row_threads);
    }
    Branch leader = branch_begin(emitter, emit_equals(emitter, thread, 0), NOTHING_CARRIED);
    emit_row_writes(emitter);
    branch_end(emitter, &leader);
}
