// Each of a point's threads takes every `splits`th element of its columns. Their totals meet within
// a warp, and then in shared memory, in a fixed order. The first thread does the rest of the point.
#include "codegen/gpu/columns.h"

#include "base/integer.h"
#include "codegen/gpu/threads.h"
#include "codegen/instructions.h"
#include "codegen/points.h"
#include "codegen/reduction.h"

enum {
    LOADS_IN_FLIGHT = 8, // For each thread.
    KEPT_LOADS = 16,
    MOST_LANES = 8
};

typedef struct {
    Emitter *emitter;
    int64_t splits, across;
    LLVMValueRef split, place; // This thread's group, and its place there.
    bool has_shared;           // Whether totals have gone through shared memory.
} Team;

static const Value *value_at(const Team *team, ValueId id) {
    return &team->emitter->kernel->values.items[id];
}

// The first that is not known yet, of those that wait for no other, and all that can share its
// loop.
static Ids next_reductions(const Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    Ids ids = {0};
    for (ValueId id = 0; id < kernel->values.count; id++) {
        if (kernel->values.items[id].kind != VALUE_SERIAL_REDUCE || emitter_known(emitter, id)) {
            continue;
        }
        int32_t depth = emitter->notes[id].depth;
        ids.count = ids.count && depth < emitter->notes[*ids.items].depth ? 0 : ids.count;
        if (!ids.count ||
            (depth == emitter->notes[*ids.items].depth &&
             kernel->values.items[id].extent == kernel->values.items[*ids.items].extent)) {
            PUSH(emitter->arena, ids, id);
        }
    }
    return ids;
}

static int32_t longest_chain(const Emitter *emitter) {
    int64_t deepest = 0;
    for (ValueId id = 0; id < emitter->kernel->values.count; id++) {
        deepest = max_of(deepest, emitter->notes[id].depth);
    }
    return (int32_t)deepest;
}

static void gather_turns(const Team *team, Ids ids, LLVMValueRef *totals, LLVMValueRef first,
                         int64_t turns) {
    Emitter *emitter = team->emitter;
    Scope scope = emitter_enter(emitter);
    for (int64_t turn = 0; turn < turns; turn++) {
        emitter_set_serial(emitter, emit_offset(emitter, first, turn * team->splits));
        for (int32_t i = 0; i < ids.count; i++) {
            totals[i] = reduction_gather(emitter, value_at(team, ids.items[i]), totals[i]);
        }
    }
    emitter_leave(emitter, &scope);
}

// Gives the totals of this thread's elements.
static LLVMValueRef *walk(const Team *team, Ids ids) {
    Emitter *emitter = team->emitter;
    Carried totals = {NEW(emitter->arena, LLVMValueRef, ids.count), ids.count};
    for (int32_t i = 0; i < ids.count; i++) {
        const Value *value = value_at(team, ids.items[i]);
        emit_invariants_of(emitter, value->operands, 1);
        int lanes = value->depends & ON_COLUMN ? emitter->point.lanes : 1;
        totals.values[i] = reduction_identity(emitter, value, lanes);
    }
    int64_t extent = value_at(team, *ids.items)->extent;
    int64_t turns = extent / team->splits;
    int64_t round = ceil_divide(LOADS_IN_FLIGHT,
                                max_of(count_loads(emitter->kernel, ON_SERIAL | ON_COLUMN), 1));
    int64_t covered = turns / round * round * team->splits;
    if (covered) {
        CountedLoop loop = loop_begin(emitter, emit_number(emitter, 0),
                                      emit_number(emitter, covered), round * team->splits, totals);
        loop.is_unrolled = true;
        gather_turns(team, ids, totals.values,
                     emit_multiply_add(emitter, team->split, 1, loop.counter), round);
        loop_end(emitter, &loop);
    }
    gather_turns(team, ids, totals.values, emit_offset(emitter, team->split, covered),
                 turns % round);
    if (extent % team->splits) {
        LLVMValueRef last = emit_offset(emitter, team->split, turns * team->splits);
        Branch ragged =
            branch_begin(emitter, emit_below(emitter, last, emit_number(emitter, extent)), totals);
        gather_turns(team, ids, totals.values, last, 1);
        branch_end(emitter, &ragged);
    }
    return totals.values;
}

// Each lane has a word for each thread, so no access has a conflict of banks.
static Span lane_span(const Team *team, const Value *reduction, int lane, LLVMValueRef thread) {
    LLVMValueRef index = emit_offset(team->emitter, thread, (int64_t)lane * BLOCK_THREADS);
    return scratch_span(team->emitter, reduction->dtype, (int64_t)MOST_LANES * BLOCK_THREADS, index,
                        1);
}

static void share_total(Team *team, const Value *reduction, LLVMValueRef total) {
    Emitter *emitter = team->emitter;
    if (team->has_shared) {
        unit_barrier(emitter->unit); // Slower warps may still be reading the total before this.
    }
    team->has_shared = true;
    for (int lane = 0; lane < count_lanes(total); lane++) {
        LLVMValueRef own = threads_fold(emitter, reduction, emit_lane(emitter, total, lane),
                                        team->across, WARP_THREADS);
        span_store(emitter, lane_span(team, reduction, lane, emit_thread(emitter)), own);
    }
    unit_barrier(emitter->unit);
}

// `total` gives only its type.
static LLVMValueRef collect_total(const Team *team, const Value *reduction, LLVMValueRef total) {
    Emitter *emitter = team->emitter;
    for (int lane = 0; lane < count_lanes(total); lane++) {
        LLVMValueRef sum = NULL;
        for (int64_t at = 0; at < team->splits * team->across;
             at += max_of(team->across, WARP_THREADS)) {
            LLVMValueRef thread = emit_offset(emitter, team->place, at);
            LLVMValueRef part = span_load(emitter, lane_span(team, reduction, lane, thread));
            sum = sum ? reduction_combine(emitter, reduction, sum, part) : part;
        }
        LLVMValueRef at = emit_number(emitter, lane);
        total = is_vector(total)
                    ? LLVMBuildInsertElement(emitter->unit->builder, total, sum, at, "")
                    : sum;
    }
    return total;
}

// Only the first thread gets totals on which no other reduction waits.
static void reduce(Team *team, Ids ids, int32_t deepest) {
    Emitter *emitter = team->emitter;
    LLVMValueRef *totals = walk(team, ids);
    for (int32_t i = 0; i < ids.count; i++) {
        const Value *reduction = value_at(team, ids.items[i]);
        share_total(team, reduction, totals[i]);
        LLVMValueRef collects = emit_below(
            emitter, team->split,
            emit_number(emitter, emitter->notes[ids.items[i]].depth < deepest ? team->splits : 1));
        Branch branch = branch_begin(emitter, collects, (Carried){&totals[i], 1});
        totals[i] = collect_total(team, reduction, totals[i]);
        branch_end(emitter, &branch);
        emitter_define(emitter, ids.items[i], totals[i]);
    }
}

// The others have read all that they need by the last barrier, so the first may write in place.
void gpu_emit_columns(Emitter *emitter, Deal deal, int64_t across, LLVMValueRef is_real) {
    LLVMValueRef thread = emit_thread(emitter);
    Team team = {emitter, deal.splits, across, emit_quotient(emitter, thread, across),
                 .place = emit_remainder(emitter, thread, across)};
    int32_t deepest = longest_chain(emitter);
    for (Ids ids = next_reductions(emitter); ids.count; ids = next_reductions(emitter)) {
        reduce(&team, ids, deepest);
    }
    LLVMValueRef leads =
        binary(emitter->unit, LLVMAnd, is_real, emit_equals(emitter, team.split, 0));
    Branch leader = branch_begin(emitter, leads, NOTHING_CARRIED);
    emit_point(emitter);
    branch_end(emitter, &leader);
}

// With no reductions, it loads the elements.
static void take_kept_turns(Emitter *emitter, Ids ids, int64_t turns, Known *kept) {
    LLVMValueRef *totals = NEW(emitter->arena, LLVMValueRef, ids.count);
    Scope scope = emitter_enter(emitter);
    for (int64_t turn = 0; turn < turns; turn++) {
        emitter_set_serial(emitter, emit_number(emitter, turn));
        known_restore(emitter, kept[turn]);
        emit_loads(emitter, ON_SERIAL);
        for (int32_t i = 0; i < ids.count; i++) {
            const Value *reduction = &emitter->kernel->values.items[ids.items[i]];
            int lanes = reduction->depends & ON_COLUMN ? emitter->point.lanes : 1;
            totals[i] = turn ? totals[i] : reduction_identity(emitter, reduction, lanes);
            totals[i] = reduction_gather(emitter, reduction, totals[i]);
        }
        kept[turn] = known_keep(emitter, ON_SERIAL);
    }
    emitter_leave(emitter, &scope);
    for (int32_t i = 0; i < ids.count; i++) {
        emitter_define(emitter, ids.items[i], totals[i]);
    }
}

void gpu_keep_columns(Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    int64_t turns = longest_column(kernel);
    bool fits = turns * max_of(count_loads(kernel, ON_SERIAL), 1) <= KEPT_LOADS;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        fits &= value->kind != VALUE_SERIAL_REDUCE || value->extent == turns;
    }
    if (!fits || longest_chain(emitter) < 2) {
        return;
    }
    Known *kept = NEW(emitter->arena, Known, turns);
    take_kept_turns(emitter, (Ids){0}, turns, kept);
    for (Ids ids = next_reductions(emitter); ids.count; ids = next_reductions(emitter)) {
        take_kept_turns(emitter, ids, turns, kept);
    }
}
