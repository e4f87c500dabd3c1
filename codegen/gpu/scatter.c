// A warp tests 32 indices at a time, and lists its own in shared memory. Then it adds their values
// in order, several loads at a time. So the sums are those that one thread would make.
#include "codegen/gpu/scatter.h"

#include "base/integer.h"
#include "codegen/gpu/threads.h"
#include "codegen/instructions.h"
#include "codegen/points.h"

enum {
    LIST_TURNS = 8,
    LIST_LENGTH = LIST_TURNS * WARP_THREADS,
    ADDED_TURNS = 4,
};

// A frequent target's sum stays in registers, so that its additions do not wait for memory.
enum {
    LAST_TARGET,
    LAST_SUM,
    LAST_COUNT
};

static LLVMValueRef scatter_part(Emitter *emitter) {
    return emit_remainder(emitter, emitter->point.at[LOOP_ROW], emitter->kernel->scatter.parts);
}

static LLVMValueRef scatter_owns(Emitter *emitter, LLVMValueRef target) {
    LLVMValueRef owner = emit_remainder(emitter, target, emitter->kernel->scatter.parts);
    return LLVMBuildICmp(emitter->unit->builder, LLVMIntEQ, owner, scatter_part(emitter), "");
}

static void scatter_clear(Emitter *emitter) {
    const Scatter *scatter = &emitter->kernel->scatter;
    if (!scatter->accumulates) {
        CountedLoop clearing =
            loop_begin(emitter, scatter_part(emitter), emit_number(emitter, scatter->size),
                       scatter->parts, NOTHING_CARRIED);
        scatter_zero(emitter, clearing.counter);
        loop_end(emitter, &clearing);
    }
}

void gpu_emit_scatter_point(Emitter *emitter) {
    scatter_clear(emitter);
    emit_invariants(emitter);
    CountedLoop adding =
        loop_begin(emitter, emit_number(emitter, 0),
                   emit_number(emitter, emitter->kernel->scatter.count), 1, NOTHING_CARRIED);
    emitter_set_serial(emitter, adding.counter);
    LLVMValueRef target = scatter_target(emitter);
    Branch owned = branch_begin(emitter, scatter_owns(emitter, target), NOTHING_CARRIED);
    scatter_add(emitter, target);
    branch_end(emitter, &owned);
    loop_end(emitter, &adding);
}

// ---- By warps ----

static LLVMValueRef as_index(Emitter *emitter, LLVMValueRef word) {
    return LLVMBuildZExtOrBitCast(emitter->unit->builder, word, emitter->index_type, "");
}

static LLVMValueRef lesser(Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    return choose(emitter->unit, emit_below(emitter, a, b), a, b);
}

// An entry is an index's place among the LIST_LENGTH that were tested.
static Span list_entry(Emitter *emitter, LLVMValueRef position) {
    LLVMValueRef warp = emit_quotient(emitter, emit_thread(emitter), WARP_THREADS);
    return scratch_span(emitter, DTYPE_I32, (int64_t)BLOCK_THREADS * LIST_TURNS,
                        emit_multiply_add(emitter, warp, LIST_LENGTH, position), 1);
}

static LLVMValueRef count_bits(Emitter *emitter, LLVMValueRef word) {
    return as_index(emitter, overloaded(emitter->unit, "llvm.ctpop", &word, 1));
}

static LLVMValueRef is_own(Emitter *emitter, LLVMValueRef serial) {
    const Scatter *scatter = &emitter->kernel->scatter;
    LLVMValueRef exists = emit_below(emitter, serial, emit_number(emitter, scatter->count));
    if (scatter->count % LIST_LENGTH == 0) {
        exists = whole_like(exists, 1);
    }
    emitter_set_serial(emitter, choose(emitter->unit, exists, serial, emit_number(emitter, 0)));
    return binary(emitter->unit, LLVMAnd, exists, scatter_owns(emitter, scatter_target(emitter)));
}

// Lists the warp's own among the indices from `first` on, and returns their count.
static LLVMValueRef list_own(Emitter *emitter, LLVMValueRef first) {
    Unit *unit = emitter->unit;
    LLVMTypeRef word = register_type(unit, DTYPE_I32, 1);
    LLVMValueRef lane = emit_remainder(emitter, emit_thread(emitter), WARP_THREADS);
    int64_t turns = min_of(ceil_divide(emitter->kernel->scatter.count, WARP_THREADS), LIST_TURNS);
    LLVMValueRef places[LIST_TURNS];
    LLVMValueRef owns[LIST_TURNS];
    for (int64_t turn = 0; turn < turns; turn++) {
        places[turn] = emit_offset(emitter, lane, turn * WARP_THREADS);
        owns[turn] = is_own(emitter, emit_multiply_add(emitter, first, 1, places[turn]));
    }
    LLVMValueRef earlier = binary(unit, LLVMShl, whole_of(word, 1),
                                  LLVMBuildTruncOrBitCast(unit->builder, lane, word, ""));
    earlier = with_whole(unit, LLVMSub, earlier, 1);
    LLVMValueRef count = emit_number(emitter, 0);
    for (int64_t turn = 0; turn < turns; turn++) {
        LLVMValueRef votes = unit_intrinsic(unit, "llvm.nvvm.vote.ballot.sync", NULL, 0,
                                            (LLVMValueRef[]){whole_of(word, -1), owns[turn]}, 2);
        Branch owner = branch_begin(emitter, owns[turn], NOTHING_CARRIED);
        LLVMValueRef before = count_bits(emitter, binary(unit, LLVMAnd, votes, earlier));
        span_store(emitter, list_entry(emitter, emit_multiply_add(emitter, before, 1, count)),
                   LLVMBuildTruncOrBitCast(unit->builder, places[turn], word, ""));
        branch_end(emitter, &owner);
        count = emit_multiply_add(emitter, count_bits(emitter, votes), 1, count);
    }
    return count;
}

static void add_value(Emitter *emitter, LLVMValueRef target, LLVMValueRef value,
                      LLVMValueRef *last) {
    Unit *unit = emitter->unit;
    Span span = scatter_span(emitter, target);
    LLVMValueRef is_new = LLVMBuildICmp(unit->builder, LLVMIntNE, target, last[LAST_TARGET], "");
    Branch change = branch_begin(emitter, is_new, (Carried){&last[LAST_SUM], 1});
    last[LAST_SUM] = span_load(emitter, span);
    branch_end(emitter, &change);
    last[LAST_TARGET] = target;
    last[LAST_SUM] = binary(unit, LLVMFAdd, last[LAST_SUM], value);
    span_store(emitter, span, last[LAST_SUM]);
}

static void add_listed(Emitter *emitter, LLVMValueRef first, LLVMValueRef count, Carried last) {
    CountedLoop loop = loop_begin(emitter, emit_number(emitter, 0), count, ADDED_TURNS, last);
    loop.is_unrolled = true;
    LLVMValueRef targets[ADDED_TURNS];
    LLVMValueRef values[ADDED_TURNS];
    for (int turn = 0; turn < ADDED_TURNS; turn++) {
        LLVMValueRef position = lesser(emitter, emit_offset(emitter, loop.counter, turn),
                                       emit_offset(emitter, count, -1));
        LLVMValueRef place = as_index(emitter, span_load(emitter, list_entry(emitter, position)));
        emitter_set_serial(emitter, emit_multiply_add(emitter, first, 1, place));
        targets[turn] = scatter_target(emitter);
        values[turn] = emit_lanes(emitter, emitter->kernel->scatter.value);
    }
    for (int turn = 0; turn < ADDED_TURNS; turn++) {
        LLVMValueRef exists = emit_below(emitter, emit_offset(emitter, loop.counter, turn), count);
        Branch listed = branch_begin(emitter, exists, last);
        add_value(emitter, targets[turn], values[turn], last.values);
        branch_end(emitter, &listed);
    }
    loop_end(emitter, &loop);
}

// Threads past the last column only help to test.
void gpu_emit_scatter(Emitter *emitter, Deal deal, LLVMValueRef thread) {
    const Kernel *kernel = emitter->kernel;
    LLVMValueRef column = emit_multiply_add(emitter, thread, deal.lanes, NULL);
    LLVMValueRef adds = emit_below(emitter, column, emit_number(emitter, kernel->columns));
    emitter_set_column(emitter, choose(emitter->unit, adds, column, emit_number(emitter, 0)),
                       deal.lanes, deal.lanes);
    Branch adder = branch_begin(emitter, adds, NOTHING_CARRIED);
    scatter_clear(emitter);
    branch_end(emitter, &adder);

    emit_invariants(emitter);
    LLVMValueRef nothing[LAST_COUNT] = {
        [LAST_TARGET] = emit_number(emitter, -1),
        [LAST_SUM] = LLVMConstNull(register_type(emitter->unit, DTYPE_F32, deal.lanes))};
    Carried last = {nothing, LAST_COUNT};
    CountedLoop loop = loop_begin(emitter, emit_number(emitter, 0),
                                  emit_number(emitter, kernel->scatter.count), LIST_LENGTH, last);
    loop.is_unrolled = true;
    LLVMValueRef count = list_own(emitter, loop.counter);
    threads_meet(emitter, WARP_THREADS);
    adder = branch_begin(emitter, adds, last);
    add_listed(emitter, loop.counter, count, last);
    branch_end(emitter, &adder);
    threads_meet(emitter, WARP_THREADS);
    loop_end(emitter, &loop);
}
