// The CPU's driver. Each kernel becomes one CpuKernel, which does a range of its units.
#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/cpu/choices.h"
#include "codegen/cpu/map.h"
#include "codegen/cpu/product.h"
#include "codegen/cpu/scatter.h"
#include "codegen/cpu/whole.h"
#include "codegen/target.h"

#include <assert.h>
#include <string.h>

enum {
    MOST_OPTIMISED_SCALARS = 400 // See is_long_bookkeeping.
};

// The update's scalars are one point, with a few values for each tensor. That runs in microseconds
// however it is compiled, but LLVM's scheduler would take quadratic time over its comparisons.
static bool is_long_bookkeeping(const Kernel *kernel) {
    unsigned depends = 0;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        depends |= kernel->values.items[id].depends;
    }
    return !depends && kernel->columns == 1 && kernel->values.count > MOST_OPTIMISED_SCALARS;
}

static void emit_function(Arena *arena, Unit *unit, const Kernel *kernel, const char *name,
                          CallRows rows) {
    LLVMTypeRef pointer = LLVMPointerTypeInContext(unit->context, 0);
    LLVMTypeRef number = register_type(unit, DTYPE_I64, 1);
    LLVMTypeRef parameters[] = {pointer, number, number, pointer};
    LLVMValueRef function = unit_add_entry(unit, name, parameters, COUNT_OF(parameters), 0);
    if (is_long_bookkeeping(kernel)) {
        unit_skip_optimising(unit, function);
    }
    Emitter *emitter = emitter_create(arena, unit, kernel);
    note_choices(emitter);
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
    } else if (kernel->kind == KERNEL_SCATTER) {
        cpu_scatter_emit(emitter, begin, end);
    } else {
        cpu_map_emit(emitter, rows, begin, end, LLVMGetParam(function, 3));
    }
    LLVMBuildRetVoid(unit->builder);
}

static int64_t count_units(Arena *arena, const Kernel *kernel, const Call *call, const X86 *x86) {
    if (kernel->kind == KERNEL_WHOLE) {
        return cpu_whole_needs(arena, kernel, x86).units;
    }
    if (kernel->kind == KERNEL_SCATTER) {
        return cpu_scatter_units(kernel, call->rows);
    }
    return kernel->kind == KERNEL_PRODUCT ? cpu_product_units(kernel, x86)
                                          : cpu_map_units(kernel, call->rows, x86);
}

static int64_t count_scratch(Arena *arena, const Kernel *kernel, const X86 *x86) {
    if (kernel->kind == KERNEL_WHOLE) {
        return cpu_whole_needs(arena, kernel, x86).scratch;
    }
    return kernel->kind == KERNEL_PRODUCT ? cpu_product_scratch(kernel, x86)
                                          : cpu_map_scratch(kernel);
}

// A rough count of scalar operations, by which the runtime shares a wave among threads.
static int64_t count_work(Arena *arena, const Kernel *kernel, const Call *call, const X86 *x86) {
    int64_t turns = kernel->scatter.count;
    int64_t in_turn = 0;
    int64_t each = kernel->writes.count + kernel->product.k + kernel->scatter.size;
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
            .parts = (uint32_t)wave->parts,
            .with_previous = i > 0,
            .units = count_units(target->arena, kernel, call, x86),
            .work = count_work(target->arena, kernel, call, x86),
            .cost = target_call_cost(target, call, 1),
        };
        assert(!launch.parts || launch.units % launch.parts == 0);
        target_add_arguments(target, call);
        target_add_launch(target, launch);
    }
}

// By kernel.
static const CallRows *survey_rows(Arena *arena, const Plan *plan) {
    CallRows *rows = NEW(arena, CallRows, plan->kernels.count);
    for (const LaunchList *list = plan->lists; list < plan->lists + plan->list_count; list++) {
        for (int32_t at = 0; at < list->count; at++) {
            for (int32_t i = 0; i < list->items[at].calls.count; i++) {
                const Call *call = &list->items[at].calls.items[i];
                CallRows *seen = &rows[call->kernel];
                seen->fewest = seen->fewest ? min_of(seen->fewest, call->rows) : call->rows;
                seen->multiple = common_divisor(seen->multiple, call->rows);
            }
        }
    }
    return rows;
}

void cpu_lower(Target *target, Unit *units, int count, const Plan *plan) {
    const X86 *x86 = &units->x86;
    *target = target_begin(plan, TARGET_CPU, x86->level);
    memcpy(target->header.cpuid, x86->cpuid, sizeof x86->cpuid);
    const CallRows *rows = survey_rows(target->arena, plan);
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        const Kernel *kernel = plan->kernels.items[id];
        target_add_kernel(target, kernel_form(kernel));
        emit_function(target->arena, &units[id % count], kernel, target->kernel_names.items[id],
                      rows[id]);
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
