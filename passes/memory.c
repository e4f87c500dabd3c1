// The memory plan. Variables lie first, sorted by role, so that the host moves a micro-batch or a
// report in one copy and the update sweeps flat runs of memory. After them, the temporaries of each
// list share one area, in which a buffer lives from the wave that writes it to the last that reads
// it.
#include "base/integer.h"
#include "passes/planning.h"

#include <string.h>

enum {
    LARGEST_ALIGNMENT = 256
}; // What cuBLASLt would like.

int64_t buffer_alignment(int64_t bytes) {
    int64_t alignment = 1;
    while (alignment < bytes && alignment < LARGEST_ALIGNMENT) {
        alignment *= 2;
    }
    return alignment;
}

void place_variables(Plan *plan) {
    const Program *program = plan->program;
    for (VariableId id = 0; id < program->variables.count; id++) {
        PUSH(program->arena, plan->buffers,
             (Buffer){.bytes = type_bytes(program->variables.items[id].type)});
    }
    for (int role = 0; role < ROLE_COUNT; role++) {
        for (VariableId id = 0; id < program->variables.count; id++) {
            Buffer *buffer = &plan->buffers.items[id];
            if (program->variables.items[id].role == (Role)role) {
                buffer->offset = round_up(plan->memory_bytes, buffer_alignment(buffer->bytes));
                plan->memory_bytes = buffer->offset + buffer->bytes;
            }
        }
        plan->memory_bytes = round_up(plan->memory_bytes, LARGEST_ALIGNMENT);
    }
}

static Ids wave_buffers(const Plan *plan, const Wave *wave) {
    Arena *arena = plan->program->arena;
    Ids buffers = {0};
    for (int i = 0; i < wave->calls.count; i++) {
        const Call *call = &wave->calls.items[i];
        for (int slot = 0; slot < plan->kernels.items[call->kernel]->slots.count; slot++) {
            if (call->arguments[slot].buffer != NONE) {
                PUSH(arena, buffers, call->arguments[slot].buffer);
            }
        }
    }
    for (int i = 0; i < wave->gemms.count; i++) {
        PUSH(arena, buffers, wave->gemms.items[i].left.buffer);
        PUSH(arena, buffers, wave->gemms.items[i].right.buffer);
        PUSH(arena, buffers, wave->gemms.items[i].result.buffer);
    }
    return buffers;
}

// Puts the buffer in the tightest gap among the live ones, which are sorted by offset.
static void place(Plan *plan, Ids *live, BufferId id, int64_t base) {
    Buffer *buffer = &plan->buffers.items[id];
    int best = NONE;
    int64_t least_slack = INT64_MAX;
    int64_t end = base;
    for (int i = 0; i <= live->count; i++) {
        int64_t offset = round_up(end, buffer_alignment(buffer->bytes));
        Buffer next =
            i < live->count ? plan->buffers.items[live->items[i]] : (Buffer){INT64_MAX, 0};
        int64_t slack = next.offset - offset - buffer->bytes;
        if (slack >= 0 && slack < least_slack) {
            least_slack = slack;
            best = i;
            buffer->offset = offset;
        }
        end = next.offset + next.bytes;
    }
    PUSH(plan->program->arena, *live, id);
    memmove(&live->items[best + 1], &live->items[best],
            (size_t)(live->count - 1 - best) * sizeof id);
    live->items[best] = id;
    plan->memory_bytes =
        max_of(plan->memory_bytes, round_up(buffer->offset + buffer->bytes, LARGEST_ALIGNMENT));
}

void place_temporaries(Plan *plan, const LaunchList *list, BufferId first, int64_t base) {
    Arena *arena = plan->program->arena;
    Ids *used = NEW(arena, Ids, list->count);
    int32_t *last_wave = NEW(arena, int32_t, plan->buffers.count);
    for (int wave = 0; wave < list->count; wave++) {
        used[wave] = wave_buffers(plan, &list->items[wave]);
        for (int i = 0; i < used[wave].count; i++) {
            last_wave[used[wave].items[i]] = wave;
        }
    }
    bool *placed = NEW(arena, bool, plan->buffers.count);
    Ids live = {0};
    for (int wave = 0; wave < list->count; wave++) {
        for (int i = 0; i < used[wave].count; i++) {
            BufferId id = used[wave].items[i];
            if (id >= first && !placed[id]) {
                place(plan, &live, id, base);
                placed[id] = true;
            }
        }
        int32_t kept = 0;
        for (int i = 0; i < live.count; i++) {
            live.items[kept] = live.items[i];
            kept += last_wave[live.items[i]] > wave;
        }
        live.count = kept;
    }
}
