// The CPU's driver. Each kernel becomes one CpuKernel, whose loops run over units and then over
// columns, a vector at a time. What is left of a row is one narrower vector, so no access passes
// the end of a tensor.
#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/cpu/lanes.h"
#include "codegen/cpu/product.h"
#include "codegen/cpu/whole.h"
#include "codegen/points.h"
#include "codegen/reduction.h"
#include "codegen/target.h"

#include <assert.h>
#include <string.h>

enum {
    // A map's unit: small enough for threads to share a long row, and large enough to hide the
    // cost of finding it.
    BLOCK_COLUMNS = 4096,
    // Chains of additions that a core needs to have under way to be busy.
    MOST_CHAINS = 4,
    // A loop with about this many operations keeps a core busy however they depend on each other.
    BUSY_OPERATIONS = 40,
    // A loop with fewer turns overlaps with what comes next, and is not worth more code.
    FEWEST_TURNS = 8,
    // See is_long_bookkeeping.
    MOST_OPTIMISED_SCALARS = 400,
};

// How a kernel other than a product cuts its rows into units, and those into points.
typedef struct {
    int lanes;
    int64_t block_columns, blocks;
} Cut;

static bool has_serial_loop(const Kernel *kernel) {
    for (ValueId id = 0; id < kernel->values.count; id++) {
        if (kernel->values.items[id].kind == VALUE_SERIAL_REDUCE) {
            return true;
        }
    }
    return kernel->kind == KERNEL_SCATTER;
}

static Cut cut_rows(const Kernel *kernel, const X86 *x86) {
    Cut cut = {.lanes = cpu_point_lanes(kernel, x86), .block_columns = BLOCK_COLUMNS};
    if (kernel->kind == KERNEL_ROW) {
        cut.block_columns = kernel->columns;
    } else if (has_serial_loop(kernel)) {
        // Several vectors at once make several chains, and use whole cache lines of each row.
        cut.lanes = x86->lanes * MOST_CHAINS;
        cut.block_columns = cut.lanes;
    }
    cut.blocks = ceil_divide(kernel->columns, cut.block_columns);
    return cut;
}

// Moves to the columns that are left after the row's whole vectors, if there are any.
static bool move_to_tail(Emitter *emitter, int lanes) {
    int64_t columns = emitter->kernel->columns;
    int left = (int)(columns % lanes);
    if (left) {
        emitter_set_column(emitter, emit_number(emitter, columns - left), left, lanes);
    }
    return left;
}

// ---- Maps and scatters ----

static void emit_block_of_points(Emitter *emitter, Cut cut, LLVMValueRef block) {
    int64_t columns = emitter->kernel->columns;
    int64_t whole = columns - columns % cut.lanes;
    if (whole) {
        LLVMValueRef begin = emit_multiply_add(emitter, block, cut.block_columns, NULL);
        LLVMValueRef end = emit_number(emitter, whole);
        if (cut.blocks > 1) {
            LLVMValueRef next = emit_offset(emitter, begin, cut.block_columns);
            LLVMValueRef is_full = emit_below(emitter, next, end);
            end = LLVMBuildSelect(emitter->unit->builder, is_full, next, end, "");
        }
        CountedLoop loop = loop_begin(emitter, begin, end, cut.lanes, NOTHING_CARRIED);
        emitter_set_column(emitter, loop.counter, cut.lanes, cut.lanes);
        emit_point(emitter);
        loop_end(emitter, &loop);
    }
    if (move_to_tail(emitter, cut.lanes)) {
        LLVMValueRef is_last = emit_equals(emitter, block, cut.blocks - 1);
        Branch last = branch_begin(emitter, is_last, NOTHING_CARRIED);
        emit_point(emitter);
        branch_end(emitter, &last);
    }
}

// ---- Rows ----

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
static int64_t sweep_vectors(Emitter *emitter, const Sweep *sweep, int64_t begin, int lanes,
                             int chains, LLVMValueRef *totals) {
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
        sweep_point(emitter, sweep, &totals[chain * count]);
    }
    loop_end(emitter, &loop);
    for (int32_t i = chains * count - 1; i >= count; i--) {
        const Value *reduction = sweep_reduction(emitter, sweep, i % count);
        totals[i - count] = reduction_combine(emitter, reduction, totals[i - count], totals[i]);
    }
    return end;
}

static void emit_sweep(Emitter *emitter, int32_t number, int lanes) {
    Sweep sweep = sweep_describe(emitter, number);
    int32_t count = sweep.reductions.count;
    int chains = count_chains(emitter, &sweep, lanes);
    LLVMValueRef *totals = NEW(emitter->arena, LLVMValueRef, chains * count);
    int64_t done = sweep_vectors(emitter, &sweep, 0, lanes, chains, totals);
    sweep_vectors(emitter, &sweep, done, lanes, 1, totals);
    Scope row = emitter_enter(emitter);
    if (move_to_tail(emitter, lanes)) {
        sweep_point(emitter, &sweep, totals);
    }
    emitter_leave(emitter, &row);
    for (int32_t i = 0; i < count; i++) {
        const Value *reduction = sweep_reduction(emitter, &sweep, i);
        emitter_define(emitter, sweep.reductions.items[i],
                       reduction_fold(emitter, reduction, totals[i]));
    }
}

static void emit_row(Emitter *emitter, int lanes) {
    for (int32_t number = 0; number < emitter->kernel->sweeps; number++) {
        emit_sweep(emitter, number, lanes);
        emit_invariants(emitter);
    }
    emit_row_writes(emitter);
}

// ---- Functions and launches ----

static void emit_units(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end) {
    Cut cut = cut_rows(emitter->kernel, &emitter->unit->x86);
    emit_invariants(emitter);
    CountedLoop units = loop_begin(emitter, begin, end, 1, NOTHING_CARRIED);
    emitter_set_row(emitter, emit_quotient(emitter, units.counter, cut.blocks));
    emit_invariants(emitter);
    if (emitter->kernel->kind == KERNEL_ROW) {
        emit_row(emitter, cut.lanes);
    } else {
        emit_block_of_points(emitter, cut, emit_remainder(emitter, units.counter, cut.blocks));
    }
    loop_end(emitter, &units);
}

// The update's scalars are one point, with a few values for each tensor. That runs in microseconds
// however it is compiled, but LLVM's scheduler would take quadratic time over its comparisons.
static bool is_long_bookkeeping(const Kernel *kernel) {
    unsigned depends = 0;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        depends |= kernel->values.items[id].depends;
    }
    return !depends && kernel->columns == 1 && kernel->values.count > MOST_OPTIMISED_SCALARS;
}

static void emit_function(Arena *arena, Unit *unit, const Kernel *kernel, const char *name) {
    LLVMTypeRef pointer = LLVMPointerTypeInContext(unit->context, 0);
    LLVMTypeRef number = register_type(unit, DTYPE_I64, 1);
    LLVMTypeRef parameters[] = {pointer, number, number, pointer};
    LLVMValueRef function = unit_add_entry(unit, name, parameters, COUNT_OF(parameters), 0);
    if (is_long_bookkeeping(kernel)) {
        unit_skip_optimising(unit, function);
    }
    Emitter *emitter = emitter_create(arena, unit, kernel);
    for (int32_t i = 0; i < kernel->slots.count; i++) {
        LLVMTypeRef type = kernel->slots.items[i].is_buffer ? pointer : number;
        emitter->slots[i] = emit_word(unit, type, LLVMGetParam(function, 0), i);
    }
    LLVMValueRef begin = LLVMGetParam(function, 1);
    LLVMValueRef end = LLVMGetParam(function, 2);
    if (kernel->kind == KERNEL_PRODUCT) {
        cpu_product_emit(emitter, &unit->x86, begin, end, LLVMGetParam(function, 3));
    } else if (kernel->kind == KERNEL_WHOLE) {
        cpu_whole_emit(emitter, begin, end, LLVMGetParam(function, 3));
    } else {
        emit_units(emitter, begin, end);
    }
    LLVMBuildRetVoid(unit->builder);
}

static int64_t count_units(Arena *arena, const Kernel *kernel, const Call *call, const X86 *x86) {
    if (kernel->kind == KERNEL_WHOLE) {
        return cpu_whole_needs(arena, kernel, x86).units;
    }
    return kernel->kind == KERNEL_PRODUCT ? cpu_product_units(kernel, x86)
                                          : call->rows * cut_rows(kernel, x86).blocks;
}

static int64_t count_scratch(Arena *arena, const Kernel *kernel, const X86 *x86) {
    if (kernel->kind == KERNEL_WHOLE) {
        return cpu_whole_needs(arena, kernel, x86).scratch;
    }
    return kernel->kind == KERNEL_PRODUCT ? cpu_product_scratch(kernel, x86) : 0;
}

// A rough count of scalar operations, by which the runtime shares a wave among threads.
static int64_t count_work(Arena *arena, const Kernel *kernel, const Call *call, const X86 *x86) {
    int64_t turns = kernel->scatter.count;
    int64_t in_turn = 0;
    int64_t each = kernel->writes.count + kernel->product.k;
    each += kernel->kind == KERNEL_WHOLE ? cpu_whole_needs(arena, kernel, x86).depth : 0;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        bool is_function = value->kind == VALUE_APPLY && op_info(value->op)->form == FORM_FUNCTION;
        int64_t cost = is_function ? COST_SERIES : COST_STEP;
        turns = value->kind == VALUE_SERIAL_REDUCE ? value->extent : turns;
        in_turn += value->depends & ON_SERIAL ? cost : 0;
        each += (value->depends & (ON_SERIAL | ON_COLUMN)) == ON_COLUMN ? cost : 0;
    }
    int64_t work;
    bool fits = checked_multiply(call->rows * kernel->columns, each + turns * in_turn, &work);
    return fits ? min_of(work, MAX_ELEMENTS) : MAX_ELEMENTS;
}

static void add_wave(Target *target, const X86 *x86, const Wave *wave) {
    for (int32_t i = 0; i < wave->calls.count; i++) {
        const Call *call = &wave->calls.items[i];
        const Kernel *kernel = target->plan->kernels.items[call->kernel];
        assert(kernel->kind != KERNEL_LIBRARY);
        StepLaunch launch = {
            .kind = LAUNCH_KERNEL,
            .index = (uint32_t)call->kernel,
            .first_argument = (uint32_t)target->arguments.count,
            .with_previous = i > 0,
            .units = count_units(target->arena, kernel, call, x86),
            .work = count_work(target->arena, kernel, call, x86),
            .cost = target_call_cost(target, call, 1),
        };
        target_add_arguments(target, call);
        target_add_launch(target, launch);
    }
}

void cpu_lower(Target *target, Unit *units, int count, const Plan *plan) {
    const X86 *x86 = &units->x86;
    *target = target_begin(plan, TARGET_CPU, x86->level);
    memcpy(target->header.cpuid, x86->cpuid, sizeof x86->cpuid);
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        const Kernel *kernel = plan->kernels.items[id];
        target_add_kernel(target, kernel_form(kernel));
        emit_function(target->arena, &units[id % count], kernel, target->kernel_names.items[id]);
        target->header.scratch_bytes = (uint32_t)max_of(target->header.scratch_bytes,
                                                        count_scratch(target->arena, kernel, x86));
    }
    for (int32_t list = 0; list < plan->list_count; list++) {
        for (int32_t i = 0; i < plan->lists[list].count; i++) {
            add_wave(target, x86, &plan->lists[list].items[i]);
            target_add_collectives(target, &plan->lists[list].items[i]);
        }
        target_end_list(target, list);
    }
}
