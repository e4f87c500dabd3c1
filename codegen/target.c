// Collects a target's kernels, launches and code.
#include "codegen/target.h"

#include "codegen/relocate.h"

PlanOptions target_plan_options(TargetKind kind, bool fuse) {
    return (PlanOptions){.fuse = fuse, .library_gemms = kind == TARGET_CUDA};
}

Target target_begin(const Plan *plan, TargetKind kind, const char *name) {
    Arena *arena = plan->program->arena;
    return (Target){
        .arena = arena,
        .plan = plan,
        .name = name,
        .header = {.kind = kind,
                   .memory_bytes = plan->memory_bytes,
                   .tables_offset = plan->memory_bytes},
        .code.arena = arena,
        .tables.arena = arena,
    };
}

const char *kernel_form(const Kernel *kernel) {
    static const char *const forms[] = {
        [KERNEL_MAP] = "map",
        [KERNEL_ROW] = "row",
        [KERNEL_SCATTER] = "scatter",
        [KERNEL_PRODUCT] = "product",
        [KERNEL_ATTENTION] = "attention",
    };
    return forms[kernel->kind];
}

uint32_t target_add_kernel(Target *target, const char *form) {
    int32_t position = target->kernel_names.count;
    PUSH(target->arena, target->kernel_names, arena_format(target->arena, "%s_%d", form, position));
    return (uint32_t)position;
}

StepArgument target_argument(const Target *target, Argument argument) {
    if (argument.buffer == NONE) {
        return (StepArgument){.value = argument.number};
    }
    return (StepArgument){true,
                          target->plan->buffers.items[argument.buffer].offset + argument.number};
}

void target_add_arguments(Target *target, const Call *call) {
    for (int32_t i = 0; i < target->plan->kernels.items[call->kernel]->slots.count; i++) {
        PUSH(target->arena, target->arguments, target_argument(target, call->arguments[i]));
    }
}

void target_add_launch(Target *target, StepLaunch launch) {
    launch.argument_count = (uint32_t)target->arguments.count - launch.first_argument;
    PUSH(target->arena, target->launches, launch);
}

void target_end_list(Target *target, ListKind list) {
    StepList *range = &target->header.lists[list];
    range->first = list ? range[-1].first + range[-1].count : 0;
    range->count = (uint32_t)target->launches.count - range->first;
    const LaunchList *waves = &target->plan->lists[list];
    for (int32_t i = 0; i < waves->count; i++) {
        const Wave *wave = &waves->items[i];
        for (int32_t j = 0; j < wave->calls.count; j++) {
            range->bytes_moved += wave->calls.items[j].bytes;
        }
        for (int32_t j = 0; j < wave->gemms.count; j++) {
            range->bytes_moved += wave->gemms.items[j].bytes;
        }
    }
}

bool target_link(Target *target, const Text *objects, int count, Error *error) {
    int32_t kernels = target->kernel_names.count;
    target->code_offsets = NEW(target->arena, uint32_t, kernels);
    uint32_t *offsets = NEW(target->arena, uint32_t, kernels);
    for (int unit = 0; unit < count; unit++) {
        Strings names = {0};
        for (KernelId id = unit; id < kernels; id += count) {
            PUSH(target->arena, names, target->kernel_names.items[id]);
        }
        if (!relocate_object(&objects[unit], &names, &target->code, offsets, error)) {
            return false;
        }
        for (int32_t i = 0; i < names.count; i++) {
            target->code_offsets[unit + i * count] = offsets[i];
        }
    }
    return true;
}
