// The GPU's driver: turns each wave into one launch, beside those of its whole ops. All of them may
// run at once.
//
// A wave of one call passes its slots as parameters. Any other has a table in constant data, in
// which a block looks up its call, and then it switches to that call's kernel. So the launches of
// an update do not grow with the number of tensors. Waves of the same form share their entry.
#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/gpu/kernel.h"
#include "codegen/gpu/library.h"
#include "codegen/gpu/whole.h"
#include "codegen/instructions.h"
#include "codegen/target.h"

#include <stdlib.h>

enum {
    MOST_PARAMETERS = 4096 / sizeof(int64_t),
    TABLE_ALIGNMENT = 256,
};

// A table is of 64-bit words. It has these for each call, and after them all the calls' slots.
enum {
    CALL_FIRST_BLOCK,
    CALL_BODY,
    CALL_ROWS,
    CALL_SLOTS, // Where they begin in the table. A buffer is its offset in the block of memory.
    CALL_WORDS
};

typedef struct {
    KernelId id;
    const Kernel *kernel;
    Deal deal;
    WholeGrid grid; // Of a KERNEL_WHOLE.
} Body;

// All that the code of a launch depends on.
typedef struct {
    Body *bodies;
    int32_t body_count;
    int32_t *call_bodies; // For each call, which body it runs.
    int32_t calls;
    int threads;
    bool has_table;
} Entry;

typedef struct {
    Target *target;
    Unit *unit;
    Table entries; // From a description to the position among the target's kernels.
} Driver;

// ---- Entries ----

static LLVMValueRef emit_block_number(Unit *unit) {
    return unit_intrinsic(unit, "llvm.nvvm.read.ptx.sreg.ctaid.x", NULL, 0, NULL, 0);
}

static void emit_body(Emitter *emitter, const Entry *entry, const Body *body, LLVMValueRef block,
                      LLVMValueRef rows) {
    if (body->kernel->kind == KERNEL_WHOLE) {
        gpu_emit_whole(emitter, block);
    } else {
        gpu_emit_kernel(emitter, body->deal, entry->threads, block, rows);
    }
}

// Takes the slots, and then the number of rows.
static void emit_direct_entry(Driver *driver, const Entry *entry, const char *name) {
    Unit *unit = driver->unit;
    const Body *body = entry->bodies;
    int32_t count = body->kernel->slots.count;
    LLVMTypeRef *types = NEW(driver->target->arena, LLVMTypeRef, count + 1);
    for (int32_t i = 0; i <= count; i++) {
        bool is_buffer = i < count && body->kernel->slots.items[i].is_buffer;
        types[i] = is_buffer ? LLVMPointerTypeInContext(unit->context, GLOBAL_SPACE)
                             : register_type(unit, DTYPE_I64, 1);
    }
    LLVMValueRef function = unit_add_entry(unit, name, types, (unsigned)count + 1, entry->threads);
    Emitter *emitter = emitter_create(driver->target->arena, unit, body->kernel);
    for (int32_t i = 0; i < count; i++) {
        emitter->slots[i] = LLVMGetParam(function, (unsigned)i);
    }
    LLVMValueRef rows = LLVMGetParam(function, (unsigned)count);
    emit_body(emitter, entry, body, emit_block_number(unit), rows);
    LLVMBuildRetVoid(unit->builder);
}

static LLVMValueRef words_after(Unit *unit, LLVMValueRef address, LLVMValueRef count) {
    return LLVMBuildGEP2(unit->builder, LLVMTypeOf(count), address, &count, 1, "");
}

// The last call of the table that begins at or before the block, by binary search.
static LLVMValueRef find_call(Unit *unit, LLVMValueRef table, int32_t calls, LLVMValueRef block) {
    LLVMTypeRef word = LLVMTypeOf(block);
    LLVMValueRef found = table;
    for (int64_t left = calls; left > 1; left -= left / 2) {
        LLVMValueRef probe = words_after(unit, found, whole_of(word, left / 2 * CALL_WORDS));
        LLVMValueRef first = emit_word(unit, word, probe, CALL_FIRST_BLOCK);
        LLVMValueRef has_begun = LLVMBuildICmp(unit->builder, LLVMIntULE, first, block, "");
        found = choose(unit, has_begun, probe, found);
    }
    return found;
}

// Takes the block of memory, and the table.
static void emit_table_entry(Driver *driver, const Entry *entry, const char *name) {
    Unit *unit = driver->unit;
    LLVMTypeRef pointer = LLVMPointerTypeInContext(unit->context, GLOBAL_SPACE);
    LLVMTypeRef word = register_type(unit, DTYPE_I64, 1);
    LLVMValueRef function =
        unit_add_entry(unit, name, (LLVMTypeRef[]){pointer, pointer}, 2, entry->threads);
    LLVMValueRef table = LLVMGetParam(function, 1);
    LLVMValueRef block = convert(unit, LLVMZExt, emit_block_number(unit), word);
    LLVMValueRef call = find_call(unit, table, entry->calls, block);
    block = binary(unit, LLVMSub, block, emit_word(unit, word, call, CALL_FIRST_BLOCK));
    block = convert(unit, LLVMTrunc, block, register_type(unit, DTYPE_I32, 1));
    LLVMValueRef rows = emit_word(unit, word, call, CALL_ROWS);
    LLVMValueRef slots = words_after(unit, table, emit_word(unit, word, call, CALL_SLOTS));
    LLVMValueRef which = emit_word(unit, word, call, CALL_BODY);

    LLVMValueRef choice = NULL;
    for (int32_t i = 0; i < entry->body_count; i++) {
        const Body *body = &entry->bodies[i];
        Emitter *emitter = emitter_create(driver->target->arena, unit, body->kernel);
        LLVMBasicBlockRef start = emit_block(emitter);
        if (choice) {
            LLVMAddCase(choice, whole_of(word, i), start);
        } else {
            choice = LLVMBuildSwitch(unit->builder, which, start, (unsigned)entry->body_count);
        }
        LLVMPositionBuilderAtEnd(unit->builder, start);
        emitter->slot_table = slots;
        emitter->memory = LLVMGetParam(function, 0);
        emit_body(emitter, entry, body, block, rows);
        LLVMBuildRetVoid(unit->builder);
    }
}

static uint32_t find_entry(Driver *driver, const Entry *entry) {
    Target *target = driver->target;
    Text key = {.arena = target->arena};
    text_print(&key, "%d %d", entry->calls, entry->threads);
    for (int32_t i = 0; i < entry->body_count; i++) {
        Deal deal = entry->bodies[i].deal;
        text_print(&key, " %d:%d,%d,%d,%d", entry->bodies[i].id, deal.lanes, (int)deal.row_threads,
                   deal.splits, deal.rows);
    }
    int32_t known = table_get(&driver->entries, key.data, key.length);
    if (known != NONE) {
        return (uint32_t)known;
    }
    const char *form = entry->body_count > 1 ? "wave" : kernel_form(entry->bodies->kernel);
    uint32_t position = target_add_kernel(target, form);
    table_set(target->arena, &driver->entries, key.data, key.length, (int32_t)position);
    if (entry->has_table) {
        emit_table_entry(driver, entry, target->kernel_names.items[position]);
    } else {
        emit_direct_entry(driver, entry, target->kernel_names.items[position]);
    }
    return position;
}

// ---- Launches ----

static int64_t count_points(const Plan *plan, const Call *call) {
    return call->rows * plan->kernels.items[call->kernel]->columns;
}

static int64_t count_threads(const Entry *entry, const Wave *wave, int32_t call) {
    return deal_threads(entry->bodies[entry->call_bodies[call]].deal, wave->calls.items[call].rows);
}

static int64_t count_blocks(const Entry *entry, const Wave *wave, int32_t call) {
    const Body *body = &entry->bodies[entry->call_bodies[call]];
    if (body->kernel->kind == KERNEL_WHOLE) {
        return body->grid.blocks;
    }
    return ceil_divide(count_threads(entry, wave, call), entry->threads);
}

// The largest blocks that a call fills, unless smaller ones would reach every multiprocessor.
static void choose_threads(Entry *entry, const Wave *wave) {
    int64_t least = WARP_THREADS;
    for (int32_t i = 0; i < entry->body_count; i++) {
        least = max_of(least, deal_least_threads(entry->bodies[i].kernel, entry->bodies[i].deal));
    }
    int64_t threads = 0;
    entry->threads = WARP_THREADS;
    for (int32_t i = 0; i < entry->calls; i++) {
        threads += count_threads(entry, wave, i);
        while (entry->threads < min_of(count_threads(entry, wave, i), BLOCK_THREADS)) {
            entry->threads *= 2;
        }
    }
    int64_t spread = threads / MULTIPROCESSORS;
    while (spread >= max_of(least, 2 * (int64_t)WARP_THREADS) && entry->threads > spread) {
        entry->threads /= 2;
    }
}

static Entry describe_entry(const Target *target, const Wave *wave) {
    const Plan *plan = target->plan;
    Entry entry = {.calls = wave->calls.count};
    entry.bodies = NEW(target->arena, Body, entry.calls);
    entry.call_bodies = NEW(target->arena, int32_t, entry.calls);
    Share *shares = NEW(target->arena, Share, entry.calls);
    int64_t points = 0;
    Table bodies = {0};
    for (int32_t i = 0; i < entry.calls; i++) {
        const Call *call = &wave->calls.items[i];
        KernelId id = call->kernel;
        if (table_get(&bodies, &id, sizeof id) == NONE) {
            table_set(target->arena, &bodies, &id, sizeof id, entry.body_count);
            entry.bodies[entry.body_count++] = (Body){id, .kernel = plan->kernels.items[id]};
        }
        entry.call_bodies[i] = table_get(&bodies, &id, sizeof id);
        Share *share = &shares[entry.call_bodies[i]];
        share->rows += call->rows;
        share->row_multiple = common_divisor(share->row_multiple, call->rows);
        points += count_points(plan, call);
    }
    if (entry.bodies->kernel->kind == KERNEL_WHOLE) {
        entry.bodies->grid = gpu_whole_grid(target->arena, entry.bodies->kernel);
        entry.threads = entry.bodies->grid.threads;
    } else {
        for (int32_t i = 0; i < entry.body_count; i++) {
            shares[i].launch_points = points;
            entry.bodies[i].deal = gpu_deal(entry.bodies[i].kernel, shares[i]);
        }
        choose_threads(&entry, wave);
    }
    entry.has_table = entry.calls > 1 || entry.bodies->kernel->slots.count >= MOST_PARAMETERS;
    return entry;
}

// Returns its offset in the block of memory.
static int64_t add_table(Target *target, const Entry *entry, const Wave *wave) {
    int64_t offset = target->header.tables_offset + (int64_t)target->tables.length;
    int64_t words[CALL_WORDS] = {[CALL_SLOTS] = (int64_t)entry->calls * CALL_WORDS};
    for (int32_t i = 0; i < entry->calls; i++) {
        words[CALL_BODY] = entry->call_bodies[i];
        words[CALL_ROWS] = wave->calls.items[i].rows;
        text_append(&target->tables, words, sizeof words);
        words[CALL_FIRST_BLOCK] += count_blocks(entry, wave, i);
        words[CALL_SLOTS] += entry->bodies[entry->call_bodies[i]].kernel->slots.count;
    }
    for (int32_t i = 0; i < entry->calls; i++) {
        const Call *call = &wave->calls.items[i];
        for (int32_t j = 0; j < target->plan->kernels.items[call->kernel]->slots.count; j++) {
            int64_t value = target_argument(target, call->arguments[j]).value;
            text_append(&target->tables, &value, sizeof value);
        }
    }
    return offset;
}

static bool add_calls(Driver *driver, const Wave *wave, Error *error) {
    Target *target = driver->target;
    Entry entry = describe_entry(target, wave);
    StepLaunch launch = {.kind = LAUNCH_KERNEL, .threads = (uint32_t)entry.threads};
    for (int32_t i = 0; i < entry.calls; i++) {
        launch.units += count_blocks(&entry, wave, i);
        if (launch.units > INT32_MAX) {
            return FAIL_AT(error, wave->calls.items[i].origin,
                           "this needs more than the %d blocks of a CUDA launch; make its tensors "
                           "smaller, or compile with --target cpu",
                           INT32_MAX);
        }
    }
    launch.cost = target_call_cost(target, wave->calls.items, wave->calls.count);
    launch.index = find_entry(driver, &entry);
    launch.first_argument = (uint32_t)target->arguments.count;
    if (entry.has_table) {
        PUSH(target->arena, target->arguments, (StepArgument){true, 0});
        PUSH(target->arena, target->arguments,
             (StepArgument){true, add_table(target, &entry, wave)});
    } else {
        target_add_arguments(target, wave->calls.items);
        PUSH(target->arena, target->arguments, (StepArgument){false, wave->calls.items->rows});
    }
    target_add_launch(target, launch);
    return true;
}

typedef struct {
    int64_t points;
    const Call *call;
} SizedCall;

static int compare_sizes(const void *left, const void *right) {
    const SizedCall *a = left;
    const SizedCall *b = right;
    return a->points != b->points ? (a->points > b->points) - (a->points < b->points)
                                  : (a->call > b->call) - (a->call < b->call);
}

// A small call has too few blocks to hide their waiting. So it goes first, and large ones run
// beside it.
static Wave smallest_first(const Target *target, const Wave *wave) {
    int32_t count = wave->calls.count;
    SizedCall *sized = NEW(target->arena, SizedCall, count);
    for (int32_t i = 0; i < count; i++) {
        const Call *call = &wave->calls.items[i];
        sized[i] = (SizedCall){count_points(target->plan, call), call};
    }
    qsort(sized, (size_t)count, sizeof *sized, compare_sizes);
    Wave sorted = {.calls = {.items = NEW(target->arena, Call, count), .count = count}};
    for (int32_t i = 0; i < count; i++) {
        sorted.calls.items[i] = *sized[i].call;
    }
    return sorted;
}

// A whole op is launched alone, since all blocks of a launch would get its registers.
static bool add_wave(Driver *driver, const Wave *wave, Error *error) {
    Target *target = driver->target;
    const Kernel *const *kernels = target->plan->kernels.items;
    Wave fused = {0};
    for (Call *call = wave->calls.items; call < wave->calls.items + wave->calls.count; call++) {
        if (!is_whole(kernels[call->kernel]->kind)) {
            PUSH(target->arena, fused.calls, *call);
        } else if (kernels[call->kernel]->kind == KERNEL_LIBRARY) {
            gpu_add_library_call(target, driver->unit, call);
        } else if (!add_calls(driver, &(Wave){.calls = {.items = call, .count = 1}}, error)) {
            return false;
        }
    }
    if (!fused.calls.count) {
        return true;
    }
    fused = smallest_first(target, &fused);
    return add_calls(driver, &fused, error);
}

bool gpu_lower(Target *target, Unit *unit, const Plan *plan, int capability, Error *error) {
    const char *name = arena_format(plan->program->arena, "sm_%d", capability);
    *target = target_begin(plan, TARGET_CUDA, name);
    target->header.compute_capability = (uint32_t)capability;
    target->header.tables_offset = round_up(plan->memory_bytes, TABLE_ALIGNMENT);
    Driver driver = {.target = target, .unit = unit};
    for (int32_t list = 0; list < plan->list_count; list++) {
        for (int32_t i = 0; i < plan->lists[list].count; i++) {
            const Wave *wave = &plan->lists[list].items[i];
            int32_t first = target->launches.count;
            if (!add_wave(&driver, wave, error)) {
                return false;
            }
            for (int32_t later = first + 1; later < target->launches.count; later++) {
                target->launches.items[later].with_previous = true;
            }
            target_add_collectives(target, wave);
        }
        target_end_list(target, list);
    }
    target->header.memory_bytes = target->header.tables_offset + (int64_t)target->tables.length;
    return true;
}
