// Writes each group out as a kernel, a library product or a collective, and binds it to buffers.
#include "base/integer.h"
#include "passes/dot/dot.h"
#include "passes/plan/scalarise.h"
#include "passes/plan/whole_attention.h"

#include <stdlib.h>

enum {
    // LLVM takes about 12 KiB for each, and aborts when memory runs out.
    MAX_KERNEL_VALUES = 100000,
    FUNCTION_VALUES = 32 // What a function such as tanh counts for, since it becomes a polynomial.
};

// One list being written into the plan.
typedef struct {
    Plan *plan;
    ListKind list;
    const int64_t *starts; // By variable: the element of its buffer at which it begins.
    LaunchList waves;
    Fusion fusion;
    Groups groups;
    BufferId *buffers; // By node.
} Planner;

static BufferId buffer_of(Planner *planner, Home home) {
    Plan *plan = planner->plan;
    NodeId id = home - plan->program->variables.count;
    if (id < 0) {
        return home;
    }
    if (planner->fusion.stackings[id].is_stacked) {
        id = planner->fusion.stackings[id].stack;
    }
    if (planner->buffers[id] == NONE) {
        planner->buffers[id] = plan->buffers.count;
        Buffer buffer = {.bytes = type_bytes(planner->fusion.graph.items[id].type)};
        PUSH(plan->program->arena, plan->buffers, buffer);
    }
    return planner->buffers[id];
}

// The element of its buffer at which a value begins.
static int64_t start_of(const Planner *planner, Home home) {
    NodeId id = home - planner->plan->program->variables.count;
    if (id < 0) {
        return planner->starts[home];
    }
    return planner->fusion.stackings[id].is_stacked ? planner->fusion.stackings[id].position : 0;
}

static BufferId buffer_to_read(Planner *planner, Home home) {
    if (home < planner->plan->program->variables.count) {
        planner->plan->readers[home] |= 1U << planner->list;
    }
    return buffer_of(planner, home);
}

static int32_t written_slot(Scalariser *s, Home home, Type type) {
    int32_t slot = scalariser_slot(s, home, type);
    s->kernel->slots.items[slot].written = true;
    return slot;
}

static void add_write(Scalariser *s, Home home, Type type, ValueId value, ValueId condition) {
    Kernel *kernel = s->kernel;
    Write write = {.slot = written_slot(s, home, type), .value = value, .condition = condition};
    write.per_row = kernel->kind == KERNEL_ROW && type_elements(type) == s->extents[LOOP_ROW];
    write.index = scalariser_place(s, type);
    PUSH(s->arena, kernel->writes, write);
    int64_t waits = max_of(kernel->values.items[value].sweeps,
                           condition == NONE ? 0 : kernel->values.items[condition].sweeps);
    kernel->sweeps = (int32_t)max_of(kernel->sweeps, waits + !write.per_row);
}

static void add_member(const Planner *planner, Scalariser *s, NodeId id) {
    const Node *node = &planner->fusion.graph.items[id];
    Home home = home_of(&planner->fusion, id);
    if (node->op == OP_STORE) {
        Type type = planner->fusion.graph.items[node->operands[0]].type;
        ValueId value = scalarise(s, node->operands[0], scalariser_place(s, type));
        IndexId first = index_constant(&s->kernel->indices, 0);
        ValueId condition =
            node->operand_count == 2 ? scalarise(s, node->operands[1], first) : NONE;
        add_write(s, node->variable, type, value, condition);
        return;
    }
    ValueId value = scalarise_member(s, id);
    if (node->op == OP_SCATTER_ADD) {
        VariableId variable = planner->fusion.goes_into[id];
        s->kernel->scatter.slot = written_slot(s, variable == NONE ? home : variable, node->type);
        s->kernel->scatter.accumulates = planner->fusion.accumulates[id];
    } else if (planner->groups.escapes[id] && !op_is_attention(node->op)) {
        NodeId overwritten = planner->groups.overwrites[id];
        home = overwritten == NONE ? home : home_of(&planner->fusion, overwritten);
        add_write(s, home, node->type, value, NONE);
    }
}

// With a margin, since the emitter adds terms in any order and rounds grids up.
static bool needs_wide_indices(const Scalariser *s) {
    // An attention numbers its points only for a bias or dropout, whose indices are met below.
    bool numbers_points = s->kernel->kind != KERNEL_ATTENTION;
    int64_t largest = s->extents[LOOP_ROW] * (numbers_points ? s->extents[LOOP_COLUMN] : 1);
    for (int i = 0; i < s->bindings.count; i++) {
        largest = max_of(largest, s->bindings.items[i].elements);
    }
    for (IndexId id = 0; id < s->kernel->indices.all.count; id++) {
        const Index *index = index_at(&s->kernel->indices, id);
        largest = max_of(largest, max_of(llabs(index->min), index->max));
    }
    return largest > INT32_MAX / 2;
}

static Scalariser write_kernel(const Planner *planner, Arena *arena, const Group *group) {
    Scalariser s = scalariser_begin(arena, &planner->fusion, group->kind,
                                    group->points / group->columns, group->columns);
    for (int i = 0; i < group->members.count; i++) {
        add_member(planner, &s, group->members.items[i]);
    }
    s.kernel->wide = needs_wide_indices(&s);
    s.kernel->origin = planner->fusion.graph.items[group->members.items[0]].origin;
    return s;
}

static bool is_function(const Value *value) {
    return value->kind == VALUE_APPLY && op_info(value->op)->form == FORM_FUNCTION;
}

static int64_t count_values(const Kernel *kernel) {
    int64_t count = 0;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        count += is_function(&kernel->values.items[id]) ? FUNCTION_VALUES : 1;
    }
    return count;
}

// Most kernels have been met before, so one is written in scratch memory first and kept only if
// new.
static KernelId intern_kernel(const Planner *planner, const Scalariser *draft, const Group *group) {
    Plan *plan = planner->plan;
    Arena *arena = plan->program->arena;
    Text text = {.arena = draft->arena};
    kernel_print(draft->kernel, &text);
    KernelId id = table_get(&plan->kernel_texts, text.data, text.length);
    if (id == NONE) {
        id = plan->kernels.count;
        plan->kernel_values += count_values(draft->kernel);
        PUSH(arena, plan->kernels, write_kernel(planner, arena, group).kernel);
        table_set(arena, &plan->kernel_texts, text.data, text.length, id);
    }
    return id;
}

static int64_t estimate_work(const Scalariser *s) {
    const Kernel *kernel = s->kernel;
    int64_t each = kernel->kind == KERNEL_PRODUCT ? kernel->product.k : 0;
    each += kernel->kind == KERNEL_ATTENTION ? attention_depth(&kernel->attention) : 0;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        int64_t cost = is_function(value) ? FUNCTION_COST : 1;
        if (value->depends & ON_SERIAL) {
            each += cost * s->extents[LOOP_SERIAL];
        } else if (value->depends & ON_COLUMN) {
            each += cost;
        }
    }
    int64_t work;
    int64_t points = s->extents[LOOP_ROW] * s->extents[LOOP_COLUMN];
    return checked_multiply(points, each + kernel->writes.count, &work) ? min_of(work, MAX_ELEMENTS)
                                                                        : MAX_ELEMENTS;
}

static int64_t count_moved(const Scalariser *s, int32_t slot) {
    Binding binding = s->bindings.items[slot];
    const Scatter *scatter = &s->kernel->scatter;
    if (scatter->accumulates && scatter->slot == slot) {
        return 2 * binding.elements / scatter->size * min_of(scatter->count, scatter->size);
    }
    return min_of(binding.reads, binding.elements) +
           s->kernel->slots.items[slot].written * binding.elements;
}

static Call make_call(Planner *planner, const Group *group) {
    Arena *arena = planner->plan->program->arena;
    Arena scratch = {.exhausted = arena->exhausted};
    Scalariser s = write_kernel(planner, &scratch, group);
    Call call = {
        .kernel = intern_kernel(planner, &s, group),
        .rows = s.extents[LOOP_ROW],
        .arguments = NEW(arena, Argument, s.bindings.count),
        .work = estimate_work(&s),
        .origin = s.kernel->origin,
    };
    for (int i = 0; i < s.bindings.count; i++) {
        Binding binding = s.bindings.items[i];
        Slot slot = s.kernel->slots.items[i];
        call.arguments[i] = (Argument){NONE, binding.number};
        if (slot.is_buffer) {
            call.arguments[i].buffer = binding.reads ? buffer_to_read(planner, binding.home)
                                                     : buffer_of(planner, binding.home);
            call.arguments[i].number = start_of(planner, binding.home) * dtype_size(slot.dtype);
            call.bytes += count_moved(&s, i) * dtype_size(slot.dtype);
        }
    }
    for (int i = 0; i < group->members.count; i++) {
        NodeId member = group->members.items[i];
        if (planner->groups.overwrites[member] != NONE) {
            planner->buffers[member] = planner->buffers[planner->groups.overwrites[member]];
        }
    }
    arena_release(&scratch);
    return call;
}

static Gemm make_gemm(Planner *planner, NodeId product) {
    Gemm gemm = describe_gemm(&planner->fusion, product);
    gemm.left.start += start_of(planner, gemm.left.buffer);
    gemm.right.start += start_of(planner, gemm.right.buffer);
    gemm.result.start += start_of(planner, gemm.result.buffer);
    gemm.left.buffer = buffer_to_read(planner, gemm.left.buffer);
    gemm.right.buffer = buffer_to_read(planner, gemm.right.buffer);
    gemm.result.buffer = buffer_of(planner, gemm.result.buffer);
    gemm.bias = gemm.bias == NONE ? NONE : buffer_to_read(planner, gemm.bias);
    return gemm;
}

static Collective make_collective(Planner *planner, NodeId id) {
    const Node *node = &planner->fusion.graph.items[id];
    Home home = home_of(&planner->fusion, id);
    return (Collective){.kind = node->op == OP_SUM_RANKS ? COLLECTIVE_SUM : COLLECTIVE_MAX,
                        .dtype = node->type.dtype,
                        .buffer = buffer_of(planner, home),
                        .start = start_of(planner, home) * dtype_size(node->type.dtype),
                        .count = type_elements(node->type)};
}

static void add_to_list(Planner *planner, const Group *group, bool starts_wave) {
    Plan *plan = planner->plan;
    Arena *arena = plan->program->arena;
    LaunchList *list = &planner->waves;
    if (!list->count || starts_wave || !plan->options.fuse) {
        PUSH(arena, *list, (Wave){0});
    }
    Wave *wave = &list->items[list->count - 1];
    KernelId kernel = NONE;
    if (group->kind == KERNEL_PRODUCT && plan->options.library_gemms) {
        PUSH(arena, wave->gemms, make_gemm(planner, group->members.items[0]));
    } else {
        PUSH(arena, wave->calls, make_call(planner, group));
        kernel = wave->calls.items[wave->calls.count - 1].kernel;
    }
    if (plan->options.drawing) {
        draw_launch(plan->options.drawing, planner->list, &planner->fusion, group, kernel);
    }
    for (int i = 0; i < group->members.count; i++) {
        if (op_is_collective(planner->fusion.graph.items[group->members.items[i]].op)) {
            PUSH(arena, wave->collectives, make_collective(planner, group->members.items[i]));
        }
    }
}

// By level, and else in the program's order.
static int compare_groups(const void *left, const void *right) {
    const Group *a = left;
    const Group *b = right;
    return a->level != b->level ? a->level - b->level : a->members.items[0] - b->members.items[0];
}

static bool is_within_limit(const Plan *plan) {
    return plan->kernel_values <= MAX_KERNEL_VALUES;
}

LaunchList write_launches(Plan *plan, const Fusion *fusion, Groups groups, ListKind list,
                          const int64_t *starts) {
    Planner planner = {.plan = plan,
                       .list = list,
                       .starts = starts,
                       .fusion = *fusion,
                       .groups = groups,
                       .buffers = new_id_map(fusion->program->arena, fusion->graph.count)};
    qsort(groups.all, (size_t)groups.count, sizeof *groups.all, compare_groups);
    int32_t level = NONE;
    for (int i = 0; i < groups.count && is_within_limit(plan); i++) {
        if (!is_stack(fusion, groups.all[i].members.items[0])) {
            add_to_list(&planner, &groups.all[i], groups.all[i].level != level);
            level = groups.all[i].level;
        }
    }
    return planner.waves;
}

bool plan_check_size(const Plan *plan, Error *error) {
    return is_within_limit(plan) ||
           FAIL(error,
                "the program's distinct kernels pass the limit of %d operations in all; layers of "
                "the same shapes share their kernels",
                MAX_KERNEL_VALUES);
}
