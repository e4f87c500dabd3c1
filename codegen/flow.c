#include "codegen/flow.h"

#include "codegen/instructions.h"

static bool is_number(LLVMValueRef value, int64_t number) {
    return LLVMIsAConstantInt(value) && LLVMConstIntGetSExtValue(value) == number;
}

LLVMValueRef emit_number(const Emitter *emitter, int64_t number) {
    return whole_of(emitter->index_type, number);
}

// No sum or product promises not to wrap: under a guard that fails, an index may be anything.
LLVMValueRef emit_offset(Emitter *emitter, LLVMValueRef a, int64_t constant) {
    if (!constant) {
        return a;
    }
    return LLVMBuildAdd(emitter->unit->builder, a, emit_number(emitter, constant), "");
}

LLVMValueRef emit_multiply_add(Emitter *emitter, LLVMValueRef a, int64_t factor, LLVMValueRef b) {
    LLVMBuilderRef builder = emitter->unit->builder;
    if (factor != 1) {
        a = LLVMBuildMul(builder, a, emit_number(emitter, factor), "");
    }
    return !b || is_number(b, 0) ? a : LLVMBuildAdd(builder, a, b, "");
}

LLVMValueRef emit_quotient(Emitter *emitter, LLVMValueRef a, int64_t divisor) {
    if (divisor == 1) {
        return a;
    }
    return LLVMBuildUDiv(emitter->unit->builder, a, emit_number(emitter, divisor), "");
}

LLVMValueRef emit_remainder(Emitter *emitter, LLVMValueRef a, int64_t divisor) {
    if (divisor == 1) {
        return emit_number(emitter, 0);
    }
    return LLVMBuildURem(emitter->unit->builder, a, emit_number(emitter, divisor), "");
}

LLVMValueRef emit_digit(Emitter *emitter, LLVMValueRef *number, int64_t base) {
    LLVMValueRef digit = emit_remainder(emitter, *number, base);
    *number = emit_quotient(emitter, *number, base);
    return digit;
}

LLVMValueRef emit_below(Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    return LLVMBuildICmp(emitter->unit->builder, LLVMIntULT, a, b, "");
}

LLVMValueRef emit_equals(Emitter *emitter, LLVMValueRef a, int64_t constant) {
    return LLVMBuildICmp(emitter->unit->builder, LLVMIntEQ, a, emit_number(emitter, constant), "");
}

LLVMBasicBlockRef emit_block(const Emitter *emitter) {
    LLVMValueRef function = LLVMGetBasicBlockParent(LLVMGetInsertBlock(emitter->unit->builder));
    return LLVMAppendBasicBlockInContext(emitter->unit->context, function, "");
}

// Goes on in `block`, which is moved so that the text reads in the order in which it runs.
static void continue_in(const Emitter *emitter, LLVMBasicBlockRef block) {
    LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(emitter->unit->builder));
    LLVMPositionBuilderAtEnd(emitter->unit->builder, block);
}

static LLVMValueRef *copy_carried(const Emitter *emitter, Carried carried) {
    return arena_copy(emitter->arena, carried.values, (size_t)carried.count * sizeof(LLVMValueRef));
}

static LLVMValueRef start_phi(const Emitter *emitter, LLVMValueRef value, LLVMBasicBlockRef from) {
    LLVMValueRef phi = LLVMBuildPhi(emitter->unit->builder, LLVMTypeOf(value), "");
    LLVMAddIncoming(phi, &value, &from, 1);
    return phi;
}

// Where two paths meet: one comes from `from` with the carried values, and one with `others`.
static void join(const Emitter *emitter, Carried carried, LLVMBasicBlockRef from,
                 LLVMValueRef *others, LLVMBasicBlockRef other_from) {
    for (int32_t i = 0; i < carried.count; i++) {
        carried.values[i] = start_phi(emitter, carried.values[i], from);
        LLVMAddIncoming(carried.values[i], &others[i], &other_from, 1);
    }
}

// The test is at the bottom, so what the body does first can be hoisted without speculation.
CountedLoop loop_begin(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end, int64_t step,
                       Carried carried) {
    LLVMBuilderRef builder = emitter->unit->builder;
    CountedLoop loop = {.counter = begin, .end = end, .step = step, .carried = carried};
    loop.scope = emitter_enter(emitter);
    loop.may_skip = true;
    if (LLVMIsAConstantInt(begin) && LLVMIsAConstantInt(end)) {
        int64_t span = LLVMConstIntGetSExtValue(end) - LLVMConstIntGetSExtValue(begin);
        if (span > 0 && span <= step) {
            return loop;
        }
        loop.may_skip = span <= 0;
    }
    loop.number = ++emitter->loops;
    loop.before = LLVMGetInsertBlock(builder);
    loop.body = emit_block(emitter);
    loop.after = emit_block(emitter);
    if (loop.may_skip) {
        LLVMBuildCondBr(builder, emit_below(emitter, begin, end), loop.body, loop.after);
    } else {
        LLVMBuildBr(builder, loop.body);
    }
    continue_in(emitter, loop.body);
    loop.counter = start_phi(emitter, begin, loop.before);
    loop.initial = copy_carried(emitter, carried);
    for (int32_t i = 0; i < carried.count; i++) {
        carried.values[i] = start_phi(emitter, carried.values[i], loop.before);
    }
    loop.phis = copy_carried(emitter, carried);
    return loop;
}

// LLVM reduces the strength of innermost loops only, but spends a third of its time there on how
// their addresses move with the outer ones. So an outer counter is passed through `expect`, which
// LLVM cannot see through and compiles to nothing.
static void hide_counter(Emitter *emitter, const CountedLoop *loop) {
    LLVMBuilderRef builder = emitter->unit->builder;
    LLVMBasicBlockRef last = LLVMGetInsertBlock(builder);
    LLVMValueRef first = loop->counter;
    while (LLVMIsAPHINode(first)) {
        first = LLVMGetNextInstruction(first);
    }
    LLVMPositionBuilderBefore(builder, first);
    LLVMValueRef zero = emit_number(emitter, 0);
    LLVMValueRef hidden = unit_intrinsic(emitter->unit, "llvm.expect", &emitter->index_type, 1,
                                         (LLVMValueRef[]){zero, zero}, 2);
    LLVMReplaceAllUsesWith(loop->counter, hidden);
    LLVMSetOperand(hidden, 0, loop->counter);
    LLVMPositionBuilderAtEnd(builder, last);
}

void loop_end(Emitter *emitter, CountedLoop *loop) {
    emitter_leave(emitter, &loop->scope);
    if (!loop->body) {
        return;
    }
    if (loop->number < emitter->loops && !emitter->unit->is_gpu) {
        hide_counter(emitter, loop);
    }
    LLVMBuilderRef builder = emitter->unit->builder;
    LLVMBasicBlockRef last = LLVMGetInsertBlock(builder);
    LLVMValueRef next = emit_offset(emitter, loop->counter, loop->step);
    LLVMAddIncoming(loop->counter, &next, &last, 1);
    for (int32_t i = 0; i < loop->carried.count; i++) {
        LLVMAddIncoming(loop->phis[i], &loop->carried.values[i], &last, 1);
    }
    LLVMValueRef back =
        LLVMBuildCondBr(builder, emit_below(emitter, next, loop->end), loop->body, loop->after);
    if (loop->is_unrolled) {
        unit_forbid_unrolling(emitter->unit, back);
    }
    continue_in(emitter, loop->after);
    if (loop->may_skip) {
        join(emitter, loop->carried, last, loop->initial, loop->before);
    }
}

Branch branch_begin(Emitter *emitter, LLVMValueRef condition, Carried carried) {
    LLVMBuilderRef builder = emitter->unit->builder;
    Branch branch = {.carried = carried, .scope = emitter_enter(emitter)};
    branch.other = copy_carried(emitter, carried);
    branch.other_end = LLVMGetInsertBlock(builder);
    LLVMBasicBlockRef then = emit_block(emitter);
    branch.after = emit_block(emitter);
    LLVMBuildCondBr(builder, condition, then, branch.after);
    continue_in(emitter, then);
    return branch;
}

void branch_else(Emitter *emitter, Branch *branch) {
    LLVMBuilderRef builder = emitter->unit->builder;
    emitter_leave(emitter, &branch->scope);
    for (int32_t i = 0; i < branch->carried.count; i++) {
        LLVMValueRef outcome = branch->carried.values[i];
        branch->carried.values[i] = branch->other[i];
        branch->other[i] = outcome;
    }
    LLVMBasicBlockRef otherwise = branch->after;
    branch->other_end = LLVMGetInsertBlock(builder);
    branch->after = emit_block(emitter);
    LLVMBuildBr(builder, branch->after);
    continue_in(emitter, otherwise);
}

void branch_end(Emitter *emitter, Branch *branch) {
    LLVMBuilderRef builder = emitter->unit->builder;
    emitter_leave(emitter, &branch->scope);
    LLVMBasicBlockRef last = LLVMGetInsertBlock(builder);
    LLVMBuildBr(builder, branch->after);
    continue_in(emitter, branch->after);
    join(emitter, branch->carried, last, branch->other, branch->other_end);
}
