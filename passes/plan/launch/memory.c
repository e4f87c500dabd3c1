// The memory plan. Variables lie first, sorted by role, so that the host moves a micro-batch or a
// report in one copy and the update sweeps flat runs of memory. After them, the temporaries of each
// list share one area, in which a buffer lives from the wave that writes it to the last that reads
// it.
#include "passes/plan/launch/launch.h"

#include "base/padding.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    // So many temporaries share memory, and the next lie above them. It keeps the time linear.
    MOST_SHARING = 1 << 14
};

int64_t pack_shares(const Sharding *sharding, int32_t rank, int64_t *starts) {
    int64_t end = 0;
    for (VariableId id = 0; id < sharding->program->variables.count; id++) {
        const Variable *variable = &sharding->program->variables.items[id];
        int64_t size = dtype_size(variable->type.dtype);
        if (variable->role == ROLE_OPTIMIZER) {
            int64_t bytes = share_of(sharding, id, rank).count * size;
            starts[id] = round_up(end, buffer_alignment(bytes)) / size;
            end = bytes ? starts[id] * size + bytes : end;
        }
    }
    return end;
}

const int64_t *find_starts(const Plan *plan, const Draft *draft) {
    int64_t *starts = NEW(draft->program->arena, int64_t, plan->program->variables.count);
    if (plan->sharding && list_differs_by_rank(draft->list)) {
        for (VariableId id = 0; id < plan->program->variables.count; id++) {
            starts[id] =
                draft->list == LIST_CLOSE ? share_of(plan->sharding, id, draft->rank).start : 0;
        }
        pack_shares(plan->sharding, draft->rank, starts);
    }
    return starts;
}

void place_variables(Plan *plan) {
    const Program *program = plan->program;
    int64_t *starts = NEW(program->arena, int64_t, program->variables.count);
    int64_t shared_bytes = 0;
    for (int32_t rank = 0; plan->sharding && rank < program_shards(program); rank++) {
        shared_bytes = max_of(shared_bytes, pack_shares(plan->sharding, rank, starts));
    }
    for (VariableId id = 0; id < program->variables.count; id++) {
        const Variable *variable = &program->variables.items[id];
        int64_t bytes = type_bytes(variable_room(variable->role, variable->type));
        PUSH(program->arena, plan->buffers, (Buffer){.bytes = variable->packing ? 0 : bytes});
    }
    for (int role = 0; role < ROLE_COUNT; role++) {
        bool is_shared = role == ROLE_OPTIMIZER && plan->sharding;
        int64_t begin = plan->variable_bytes = round_up(plan->variable_bytes, LARGEST_ALIGNMENT);
        plan->lazy_offset = role == ROLE_LAZY ? begin : plan->lazy_offset;
        for (VariableId id = 0; id < program->variables.count; id++) {
            Buffer *buffer = &plan->buffers.items[id];
            if (program->variables.items[id].role == (Role)role) {
                buffer->bytes = is_shared ? shared_bytes : buffer->bytes;
                buffer->offset = round_up(is_shared ? begin : plan->variable_bytes,
                                          buffer_alignment(buffer->bytes));
                plan->variable_bytes = buffer->offset + buffer->bytes;
            }
        }
    }
    plan->memory_bytes = plan->variable_bytes = round_up(plan->variable_bytes, LARGEST_ALIGNMENT);
}

static double bulk_of(const Buffer *buffer) {
    return (double)buffer->bytes * sqrt(1 + buffer->last_wave - buffer->first_wave);
}

// Large and lasting ones first, since the others can fill the gaps.
static int compare_bulks(const void *left, const void *right) {
    const Buffer *a = *(Buffer *const *)left;
    const Buffer *b = *(Buffer *const *)right;
    return bulk_of(a) == bulk_of(b) ? (int)(a - b) : bulk_of(a) < bulk_of(b) ? 1 : -1;
}

// Puts it as low as it fits among those that are live with it. They are sorted by offset, and so it
// joins them.
static void place(Buffer **placed, int32_t count, Buffer *buffer, int64_t floor) {
    int64_t alignment = buffer_alignment(buffer->bytes);
    buffer->offset = floor;
    int32_t at = 0;
    for (; at < count && placed[at]->offset < buffer->offset + buffer->bytes; at++) {
        const Buffer *other = placed[at];
        if (other->first_wave <= buffer->last_wave && buffer->first_wave <= other->last_wave) {
            buffer->offset =
                max_of(buffer->offset, (other->offset + other->bytes + alignment - 1) & -alignment);
        }
    }
    while (at > 0 && placed[at - 1]->offset > buffer->offset) {
        at--;
    }
    memmove((void *)&placed[at + 1], (void *)&placed[at], (size_t)(count - at) * sizeof(Buffer *));
    placed[at] = buffer;
}

void place_temporaries(Plan *plan, Arena *scratch, BufferId first, int64_t base) {
    int32_t count = plan->buffers.count - first;
    Buffer **all = NEW(scratch, Buffer *, count);
    for (int32_t i = 0; i < count; i++) {
        all[i] = &plan->buffers.items[first + i];
    }
    qsort((void *)all, (size_t)count, sizeof(Buffer *), compare_bulks);
    int64_t floor = 0;
    int64_t top = base;
    for (int32_t i = 0; i < count; i++) {
        Buffer *buffer = all[i];
        floor = i % MOST_SHARING ? floor : top;
        place(&all[i - i % MOST_SHARING], i % MOST_SHARING, buffer, floor);
        top = max_of(top, round_up(buffer->offset + buffer->bytes, LARGEST_ALIGNMENT));
    }
    plan->memory_bytes = max_of(plan->memory_bytes, top);
}
