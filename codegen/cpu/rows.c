// Only a row's first sweep waits for memory, so the second fetches the rows to come. A costly value
// that two sweeps need, such as a softmax's exponential, waits in scratch memory between them.
#include "codegen/cpu/rows.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/cpu/cache.h"
#include "codegen/points.h"
#include "codegen/reduction.h"

enum {
    // Chains of additions that a core needs to have under way to be busy.
    MOST_CHAINS = 4,
    // A loop with about this many operations keeps a core busy however they depend on each other.
    BUSY_OPERATIONS = 40,
    // A loop with fewer turns overlaps with what comes next, and is not worth more code.
    FEWEST_TURNS = 8,
    MOST_KEPT = 2,
    PREFETCH_BYTES = 1024, // Of each tensor, that are on their way.
};

typedef struct {
    ValueId id;
    int32_t sweep; // That computes it.
} Kept;

typedef struct {
    Emitter *emitter;
    LLVMValueRef scratch;
    Kept kept[MOST_KEPT];
    int kept_count;
} Row;

// ---- Kept values ----

static bool is_costly(const Value *value) {
    return (value->depends & ON_COLUMN) &&
           (value->kind == VALUE_RANDOM ||
            (value->kind == VALUE_APPLY && op_info(value->op)->cost == COST_SERIES));
}

static int64_t kept_bytes(const Kernel *kernel) {
    return round_up(kernel->columns * (int64_t)sizeof(float), CACHE_LINE_BYTES);
}

int64_t rows_scratch(const Kernel *kernel) {
    int64_t count = 0;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        count += is_costly(&kernel->values.items[id]);
    }
    return kernel->sweeps > 1 ? min_of(count, MOST_KEPT) * kept_bytes(kernel) : 0;
}

// Goes from users to their inputs, with the first and the last sweep that computes each value.
static void choose_kept(Row *row) {
    const Emitter *emitter = row->emitter;
    const Kernel *kernel = emitter->kernel;
    int32_t *first = NEW(emitter->arena, int32_t, kernel->values.count);
    int32_t *last = new_id_map(emitter->arena, kernel->values.count);
    for (int32_t i = 0; i < kernel->writes.count; i++) {
        ValueId id = kernel->writes.items[i].value;
        first[id] = last[id] = kernel->sweeps - 1;
    }
    for (ValueId id = kernel->values.count - 1; id >= 0; id--) {
        const Value *value = &kernel->values.items[id];
        if (value->kind == VALUE_ROW_REDUCE) {
            first[id] = last[id] = value->sweeps - 1;
        } else if (is_costly(value) && first[id] < last[id] && row->kept_count < MOST_KEPT) {
            row->kept[row->kept_count++] = (Kept){id, first[id]};
            last[id] = first[id];
        }
        Ids inputs = emitter->notes[id].inputs;
        for (int32_t i = 0; last[id] != NONE && i < inputs.count; i++) {
            ValueId input = inputs.items[i];
            first[input] =
                last[input] == NONE ? first[id] : (int32_t)min_of(first[input], first[id]);
            last[input] = (int32_t)max_of(last[input], last[id]);
        }
    }
}

static Span kept_span(const Row *row, int position) {
    Emitter *emitter = row->emitter;
    LLVMValueRef start = emit_number(emitter, position * kept_bytes(emitter->kernel));
    LLVMValueRef offset =
        emit_multiply_add(emitter, emitter->point.at[LOOP_COLUMN], sizeof(float), start);
    LLVMValueRef address = emit_past(emitter->unit, row->scratch, offset);
    return (Span){address, DTYPE_F32, emitter->point.lanes, .alignment = sizeof(float)};
}

// ---- Sweeps ----

static void prefetch_rows(Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        if (value->kind == VALUE_LOAD && value->depends == (ON_ROW | ON_COLUMN) && !value->sweeps) {
            int64_t rows = ceil_divide(PREFETCH_BYTES, kernel->columns * dtype_size(value->dtype));
            cache_prefetch(emitter, value->slot, value->index, rows, 0);
        }
    }
}

static void visit_point(const Row *row, const Sweep *sweep, LLVMValueRef *totals) {
    Emitter *emitter = row->emitter;
    // The later ones are first in `kept`, and may need the earlier.
    for (int i = row->kept_count - 1; i >= 0; i--) {
        Kept kept = row->kept[i];
        if (kept.sweep < sweep->number) {
            emitter_define(emitter, kept.id, span_load(emitter, kept_span(row, i)));
        } else if (kept.sweep == sweep->number) {
            span_store(emitter, kept_span(row, i), emit_value(emitter, kept.id));
        }
    }
    sweep_point(emitter, sweep, totals);
    if (sweep->number == 1) {
        prefetch_rows(emitter);
    }
}

// How many vectors a turn of the sweep's loop takes, each with totals of its own.
static int count_chains(const Emitter *emitter, const Sweep *sweep, int lanes) {
    const Kernel *kernel = emitter->kernel;
    const X86 *x86 = &emitter->unit->x86;
    int64_t operations = 0;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        operations += (value->depends & ON_COLUMN) && value->sweeps <= sweep->number;
    }
    int64_t total_bytes = 0;
    for (int32_t i = 0; i < sweep->reductions.count; i++) {
        total_bytes += dtype_size(sweep_reduction(emitter, sweep, i)->dtype);
    }
    int64_t registers = ceil_divide(total_bytes, dtype_size(DTYPE_F32)) * (lanes / x86->lanes);
    int chains = registers ? MOST_CHAINS : 1;
    while (chains > 1 &&
           (chains * operations > BUSY_OPERATIONS || chains * registers > x86->registers / 2 ||
            (int64_t)chains * lanes * FEWEST_TURNS > kernel->columns)) {
        chains /= 2;
    }
    return chains;
}

// Sweeps from column `begin` for as many turns as fit the row, and returns where they end.
// `totals` holds the first chain's, and has room for all; the others are merged into it.
static int64_t sweep_vectors(const Row *row, const Sweep *sweep, int64_t begin, int lanes,
                             int chains, LLVMValueRef *totals) {
    Emitter *emitter = row->emitter;
    int64_t step = (int64_t)chains * lanes;
    int64_t turns = (emitter->kernel->columns - begin) / step;
    if (!turns) {
        return begin;
    }
    int32_t count = sweep->reductions.count;
    for (int32_t i = 0; turns > 1 && i < chains * count; i++) {
        const Value *reduction = sweep_reduction(emitter, sweep, i % count);
        totals[i] = totals[i] ? totals[i] : reduction_identity(emitter, reduction, lanes);
    }
    int64_t end = begin + turns * step;
    CountedLoop loop = loop_begin(emitter, emit_number(emitter, begin), emit_number(emitter, end),
                                  step, (Carried){totals, chains * count});
    for (int64_t chain = 0; chain < chains; chain++) {
        emitter_set_column(emitter, emit_offset(emitter, loop.counter, chain * lanes), lanes,
                           lanes);
        visit_point(row, sweep, &totals[chain * count]);
    }
    loop_end(emitter, &loop);
    for (int32_t i = chains * count - 1; i >= count; i--) {
        const Value *reduction = sweep_reduction(emitter, sweep, i % count);
        totals[i - count] = reduction_combine(emitter, reduction, totals[i - count], totals[i]);
    }
    return end;
}

static void emit_sweep(const Row *row, int32_t number, int lanes) {
    Emitter *emitter = row->emitter;
    Sweep sweep = sweep_describe(emitter, number);
    int32_t count = sweep.reductions.count;
    int chains = count_chains(emitter, &sweep, lanes);
    LLVMValueRef *totals = NEW(emitter->arena, LLVMValueRef, chains * count);
    int64_t done = sweep_vectors(row, &sweep, 0, lanes, chains, totals);
    sweep_vectors(row, &sweep, done, lanes, 1, totals);
    Scope scope = emitter_enter(emitter);
    int64_t columns = emitter->kernel->columns;
    int left = (int)(columns % lanes);
    if (left) {
        emitter_set_column(emitter, emit_number(emitter, columns - left), left, lanes);
        visit_point(row, &sweep, totals);
    }
    emitter_leave(emitter, &scope);
    for (int32_t i = 0; i < count; i++) {
        const Value *reduction = sweep_reduction(emitter, &sweep, i);
        emitter_define(emitter, sweep.reductions.items[i],
                       reduction_fold(emitter, reduction, totals[i]));
    }
}

void rows_emit(Emitter *emitter, int lanes, LLVMValueRef scratch) {
    Row row = {emitter, scratch, .kept_count = 0};
    choose_kept(&row);
    for (int32_t number = 0; number < emitter->kernel->sweeps; number++) {
        emit_sweep(&row, number, lanes);
        emit_invariants(emitter);
    }
    emit_row_writes(emitter);
}
