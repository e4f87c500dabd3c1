// Writes each group out as a kernel, with any collectives after it, and binds it to buffers.
#include "passes/plan/launch/launch.h"

#include "base/integer.h"
#include "passes/plan/kernel/sharing.h"
#include "passes/plan/kernel/spread.h"

#include <stdlib.h>

enum {
    // LLVM takes about 12 KiB for each, and aborts when memory runs out.
    MAX_KERNEL_VALUES = 100000,
    FUNCTION_VALUES = 32, // What a function such as tanh counts for, since it becomes a polynomial.
    MOST_VARIANTS = 2,    // Of a kernel, that have constants of their own.
};

// One list being written into the plan.
typedef struct {
    Plan *plan;
    ListKind kind; // As its reads count.
    LaunchList *list;
    const int64_t *starts; // By variable: the element of its buffer at which it begins.
    const Storage *storage;
    const Groups *groups;
    BufferId *buffers; // By node.
} Writer;

// Notes that the list's last wave uses the buffer.
static Argument bind(Writer *writer, Home home, DType dtype) {
    Plan *plan = writer->plan;
    NodeId id = node_at_home(writer->storage, home);
    Place place = id < 0 ? (Place){.home = home} : writer->storage->places[id];
    id = node_at_home(writer->storage, place.home);
    if (id >= 0 && writer->buffers[id] == NONE) {
        writer->buffers[id] = plan->buffers.count;
        PUSH(plan->program->arena, plan->buffers,
             (Buffer){.bytes = type_bytes(writer->storage->graph.items[id].type),
                      .first_wave = writer->list->count - 1});
    }
    BufferId buffer = id < 0 ? place.home : writer->buffers[id];
    plan->buffers.items[buffer].last_wave = writer->list->count - 1;
    return (Argument){buffer, (id < 0 ? writer->starts[buffer] : place.start) * dtype_size(dtype)};
}

static void push_write(Scalariser *s, Write write) {
    Kernel *kernel = s->kernel;
    PUSH(s->arena, kernel->writes, write);
    int64_t waits =
        max_of(kernel->values.items[write.value].sweeps,
               write.condition == NONE ? 0 : kernel->values.items[write.condition].sweeps);
    kernel->sweeps = (int32_t)max_of(kernel->sweeps, waits + !write.per_row);
}

static void add_write(Scalariser *s, Home home, Type type, ValueId value, ValueId condition) {
    Write write = {.slot = scalariser_write(s, home, type, type_elements(type)),
                   .value = value,
                   .condition = condition};
    write.per_row = s->kernel->kind == KERNEL_ROW && type_elements(type) == s->extents[LOOP_ROW];
    write.index = scalariser_place(s, type);
    push_write(s, write);
}

static void add_spread(Scalariser *s, NodeId id) {
    const Node *node = &s->storage->graph.items[id];
    int32_t slot =
        scalariser_write(s, home_of(s->storage, id), node->type, type_elements(node->type));
    for (int i = 0; i < node->operand_count; i++) {
        Write write = spread_part(s, id, i);
        write.slot = slot;
        push_write(s, write);
    }
}

static void add_member(const Writer *writer, Scalariser *s, NodeId id) {
    const Node *node = &writer->storage->graph.items[id];
    Home home = home_of(writer->storage, id);
    if (node->op == OP_STORE) {
        Type type = writer->storage->graph.items[node->operands[0]].type;
        ValueId value = scalarise(s, node->operands[0], scalariser_place(s, type));
        IndexId first = index_constant(&s->kernel->indices, 0);
        ValueId condition =
            node->operand_count == 2 ? scalarise(s, node->operands[1], first) : NONE;
        add_write(s, node->variable, type, value, condition);
        return;
    }
    if (spread_line(writer->storage, id)) {
        add_spread(s, id);
        return;
    }
    ValueId value = scalarise_member(s, id);
    if (value != NONE && writer->groups->escapes[id]) {
        NodeId overwritten = writer->groups->overwrites[id];
        home = overwritten == NONE ? home : home_of(writer->storage, overwritten);
        add_write(s, home, node->type, value, NONE);
    }
}

// With a margin, since the emitter adds terms in any order and rounds grids up.
static bool needs_wide_indices(const Scalariser *s) {
    // A whole op numbers its points only for computed operands, whose indices are met below.
    bool numbers_points = !is_whole(s->kernel->kind);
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

static Scalariser write_kernel(const Writer *writer, Arena *arena, const Group *group) {
    Scalariser s =
        scalariser_begin(arena, writer->storage, group->domain.kind,
                         group->domain.points / group->domain.columns, group->domain.columns);
    for (int i = 0; i < group->members.count; i++) {
        add_member(writer, &s, group->members.items[i]);
    }
    s.kernel->wide = needs_wide_indices(&s);
    pass_offsets(&s);
    return s;
}

// Of a new kernel: the first that differs from it only in constants, if there are too many such.
// Else NULL, and the next kernel of the plan is noted as one of them.
static const Kernel *find_variant(Plan *plan, const Scalariser *draft) {
    Text text = {.arena = draft->arena};
    print_without_constants(draft, &text);
    KernelId first = NONE;
    for (int i = 0; i < MOST_VARIANTS && !is_whole(draft->kernel->kind); i++) {
        text_print(&text, "'");
        KernelId id = table_get(&plan->kernel_texts, text.data, text.length);
        if (id == NONE) {
            table_set(plan->program->arena, &plan->kernel_texts, text.data, text.length,
                      plan->kernels.count);
            return NULL;
        }
        first = i ? first : id;
    }
    return first == NONE ? NULL : plan->kernels.items[first];
}

static KernelId find_kernel(const Plan *plan, const Scalariser *draft, Text *text) {
    *text = (Text){.arena = draft->arena};
    kernel_print(draft->kernel, text);
    return table_get(&plan->kernel_texts, text->data, text->length);
}

static KernelId keep_kernel(Plan *plan, const Kernel *kernel, const Text *text) {
    for (ValueId at = 0; at < kernel->values.count; at++) {
        Op op = kernel->values.items[at].op;
        plan->kernel_values += op_info(op)->form == FORM_FUNCTION ? FUNCTION_VALUES : 1;
    }
    KernelId id = plan->kernels.count;
    PUSH(plan->program->arena, plan->kernels, kernel);
    table_set(plan->program->arena, &plan->kernel_texts, text->data, text->length, id);
    return id;
}

// Most kernels have been met before, so one is written in scratch memory first and kept only if
// new. The draft may gain slots.
static KernelId intern_kernel(const Writer *writer, Scalariser *draft, const Group *group) {
    Plan *plan = writer->plan;
    Text text;
    KernelId id = find_kernel(plan, draft, &text);
    const Kernel *variant = id == NONE ? find_variant(plan, draft) : NULL;
    if (variant) {
        pass_constants(draft, variant);
        id = find_kernel(plan, draft, &text);
    }
    if (id != NONE) {
        return id;
    }
    Scalariser kept = write_kernel(writer, plan->program->arena, group);
    if (variant) {
        pass_constants(&kept, variant);
    }
    return keep_kernel(plan, kept.kernel, &text);
}

static Call make_call(Writer *writer, const Group *group) {
    Arena *arena = writer->plan->program->arena;
    Arena scratch = {.exhausted = arena->exhausted};
    Scalariser s = write_kernel(writer, &scratch, group);
    KernelId kernel = intern_kernel(writer, &s, group);
    Call call = {
        .kernel = kernel,
        .node = group->members.items[0],
        .rows = s.extents[LOOP_ROW],
        .arguments = NEW(arena, Argument, s.bindings.count),
        .origin = writer->storage->graph.items[group->members.items[0]].origin,
    };
    for (int i = 0; i < s.bindings.count; i++) {
        Binding binding = s.bindings.items[i];
        Slot slot = s.kernel->slots.items[i];
        call.arguments[i] = (Argument){NONE, binding.number};
        if (slot.is_buffer) {
            call.arguments[i] = bind(writer, binding.home, slot.dtype);
            call.arguments[i].number += binding.number;
            call.bytes +=
                (min_of(binding.reads, binding.elements) + binding.writes) * dtype_size(slot.dtype);
        }
        if (binding.reads && node_at_home(writer->storage, binding.home) < 0) {
            writer->plan->readers[binding.home] |= 1U << writer->kind;
        }
    }
    for (int i = 0; i < group->members.count; i++) {
        NodeId member = group->members.items[i];
        if (writer->groups->overwrites[member] != NONE) {
            writer->buffers[member] = writer->buffers[writer->groups->overwrites[member]];
        }
    }
    arena_release(&scratch);
    return call;
}

static void add_group(Writer *writer, Wave *wave, const Group *group) {
    Arena *arena = writer->plan->program->arena;
    PUSH(arena, wave->calls, make_call(writer, group));
    for (int i = 0; i < group->members.count; i++) {
        NodeId id = group->members.items[i];
        const Node *node = &writer->storage->graph.items[id];
        if (op_is_collective(node->op)) {
            Argument at = bind(writer, home_of(writer->storage, id), node->type.dtype);
            PUSH(arena, wave->collectives,
                 (Collective){node->op == OP_SUM_RANKS ? COLLECTIVE_SUM : COLLECTIVE_MAX,
                              node->type.dtype, .buffer = at.buffer, .start = at.number,
                              .count = type_elements(node->type)});
        }
    }
}

// By wave, and else in the program's order.
static int compare_groups(const void *left, const void *right) {
    const Group *a = left;
    const Group *b = right;
    return a->wave != b->wave ? a->wave - b->wave : a->members.items[0] - b->members.items[0];
}

bool write_launches(Plan *plan, Groups *groups, int32_t at, const int64_t *starts, Error *error) {
    const Storage *storage = groups->storage;
    Writer writer = {plan,
                     at == LIST_GATHER ? LIST_CLOSE : (ListKind)(at % LIST_COUNT),
                     &plan->lists[at],
                     starts,
                     storage,
                     groups,
                     .buffers = new_id_map(storage->program->arena, storage->graph.count)};
    for (VariableId id = 0; id < plan->program->variables.count; id++) {
        plan->buffers.items[id].last_wave = 0;
    }
    qsort(groups->all, (size_t)groups->count, sizeof *groups->all, compare_groups);
    Wave *wave = NULL;
    for (const Group *group = groups->all; group < groups->all + groups->count; group++) {
        wave = wave && group->wave == group[-1].wave ? wave : plan_add_wave(plan, writer.list);
        add_group(&writer, wave, group);
        if (plan->kernel_values > MAX_KERNEL_VALUES) {
            return FAIL(
                error,
                "the program's distinct kernels pass the limit of %d operations in all; layers of "
                "the same shapes share their kernels",
                MAX_KERNEL_VALUES);
        }
    }
    return true;
}
