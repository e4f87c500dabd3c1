// Collects a target's kernels, launches and code.
#include "codegen/target.h"

#include "base/integer.h"
#include "codegen/attention.h"
#include "codegen/convolution.h"
#include "codegen/cpu/relocate.h"

#include <inttypes.h>

static StepString add_label(Target *target, const char *text) {
    PUSH(target->arena, target->labels, text);
    return (StepString)target->labels.count - 1;
}

Target target_begin(const Plan *plan, TargetKind kind, const char *name) {
    Arena *arena = plan->program->arena;
    Target target = {
        .arena = arena,
        .plan = plan,
        .name = name,
        .header = {.kind = kind,
                   .memory_bytes = plan->memory_bytes,
                   .tables_offset = plan->memory_bytes},
        .lists = NEW(arena, StepList, plan->list_count),
        .code.arena = arena,
        .tables.arena = arena,
    };
    add_label(&target, "");
    return target;
}

const char *kernel_form(const Kernel *kernel) {
    if (kernel->kind != KERNEL_WHOLE) {
        return kernel_kind_name(kernel->kind);
    }
    return is_whole_convolution(kernel) ? "convolution" : "attention";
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

static int64_t product_flops(Product product) {
    int64_t flops;
    bool fits = checked_multiply(product.batch * product.m * product.n, 2 * product.k, &flops);
    return fits ? flops : INT64_MAX;
}

Product product_of(const Kernel *kernel) {
    if (is_whole_convolution(kernel)) {
        WholeConvolution whole = whole_convolution_of(kernel);
        return convolution_product(&whole.shape);
    }
    if (!is_whole(kernel->kind) || kernel->whole.results.items->node.op != OP_MATMUL) {
        return kernel->product;
    }
    Type left = kernel->whole.operands.items->strided.type;
    return (Product){.batch = type_span(left, 0, left.rank - 2),
                     .m = left.sizes[left.rank - 2],
                     .n = kernel->columns,
                     .k = left.sizes[left.rank - 1]};
}

static int64_t kernel_flops(Arena *arena, const Kernel *kernel) {
    if (kernel->kind != KERNEL_WHOLE || is_whole_convolution(kernel)) {
        return product_flops(product_of(kernel));
    }
    const Attention *attention = attention_of(arena, kernel);
    return product_flops((Product){.batch = attention->count * attention->heads,
                                   .m = attention->time,
                                   .n = attention->keys,
                                   .k = attention_depth(attention)});
}

static const char *product_shape(Arena *arena, Product product) {
    const char *batch =
        product.batch > 1 ? arena_format(arena, "%" PRId64 " of ", product.batch) : "";
    return arena_format(arena, "%s%" PRId64 " x %" PRId64 " x %" PRId64, batch, product.m,
                        product.n, product.k);
}

StepCost target_call_cost(Target *target, const Call *calls, int32_t count) {
    const Kernel *const *kernels = target->plan->kernels.items;
    StepCost cost = {0};
    const Call *largest = calls;
    for (const Call *call = calls; call < calls + count; call++) {
        cost.bytes += call->bytes;
        cost.flops +=
            min_of(kernel_flops(target->arena, kernels[call->kernel]), INT64_MAX - cost.flops);
        largest = call->bytes > largest->bytes ? call : largest;
    }
    const Kernel *kernel = kernels[largest->kernel];
    Arena *arena = target->arena;
    const char *shape = product_of(kernel).k ? product_shape(arena, product_of(kernel))
                                             : arena_format(arena, "%" PRId64 " x %" PRId64,
                                                            largest->rows, kernel->columns);
    if (count > 1) {
        shape = arena_format(arena, "%s and %d more", shape, count - 1);
    }
    cost.shape = add_label(target, shape);
    cost.location = add_label(target, origin_location(arena, largest->origin));
    return cost;
}

void target_add_launch(Target *target, StepLaunch launch) {
    launch.argument_count = (uint32_t)target->arguments.count - launch.first_argument;
    PUSH(target->arena, target->launches, launch);
}

void target_add_collectives(Target *target, const Wave *wave) {
    for (int32_t i = 0; i < wave->collectives.count; i++) {
        const Collective *next = &wave->collectives.items[i];
        target_add_launch(
            target, (StepLaunch){.kind = LAUNCH_COLLECTIVE,
                                 .index = (uint32_t)target->collectives.count,
                                 .first_argument = (uint32_t)target->arguments.count,
                                 .with_previous = i > 0 && next[-1].is_bucket == next->is_bucket});
        int64_t offset = target->plan->buffers.items[next->buffer].offset + next->start;
        PUSH(target->arena, target->collectives,
             (StepCollective){next->kind, next->dtype, (uint32_t)next->root, next->is_bucket,
                              offset, next->count});
    }
}

void target_end_list(Target *target, int32_t list) {
    StepList *range = &target->lists[list];
    if (list >= LIST_COUNT && !list_differs_by_rank((ListKind)(list % LIST_COUNT))) {
        *range = target->lists[list % LIST_COUNT];
        return;
    }
    range->first = target->listed;
    target->listed = (uint32_t)target->launches.count;
    range->count = target->listed - range->first;
    const LaunchList *waves = &target->plan->lists[list];
    for (int32_t i = 0; i < waves->count; i++) {
        const Wave *wave = &waves->items[i];
        for (int32_t j = 0; j < wave->calls.count; j++) {
            range->bytes_moved += wave->calls.items[j].bytes;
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
