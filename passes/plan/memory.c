// The memory plan. Variables lie first, sorted by role, so that the host moves a micro-batch or a
// report in one copy and the update sweeps flat runs of memory. After them, the temporaries of each
// list share one area, in which a buffer lives from the wave that writes it to the last that reads
// it.
#include "base/padding.h"
#include "passes/plan/planning.h"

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

// Each rank packs its shares of the optimizer's states into one area, which is the buffer of them
// all.
static void place_shares(Plan *plan) {
    const Program *program = plan->program;
    int64_t *ends = NEW(program->arena, int64_t, program_shards(program));
    Buffer area = {.offset = plan->memory_bytes};
    for (VariableId id = 0; id < program->variables.count; id++) {
        const Variable *variable = &program->variables.items[id];
        for (int32_t rank = 0; rank < program_shards(program) && variable->role == ROLE_OPTIMIZER;
             rank++) {
            Share share = {id, rank, .elements = share_of(plan->sharding, id, rank)};
            int64_t bytes = share.elements.count * dtype_size(variable->type.dtype);
            if (bytes) {
                share.start = round_up(ends[rank], buffer_alignment(bytes));
                ends[rank] = share.start + bytes;
                area.bytes = max_of(area.bytes, ends[rank]);
                PUSH(program->arena, plan->shares, share);
            }
        }
    }
    for (int i = 0; i < plan->shares.count; i++) {
        plan->buffers.items[plan->shares.items[i].variable] = area;
    }
    plan->memory_bytes += area.bytes;
}

static void place_role(Plan *plan, Role role) {
    const Program *program = plan->program;
    for (VariableId id = 0; id < program->variables.count; id++) {
        Buffer *buffer = &plan->buffers.items[id];
        if (program->variables.items[id].role == role) {
            buffer->offset = round_up(plan->memory_bytes, buffer_alignment(buffer->bytes));
            plan->memory_bytes = buffer->offset + buffer->bytes;
        }
    }
}

void place_variables(Plan *plan) {
    const Program *program = plan->program;
    for (VariableId id = 0; id < program->variables.count; id++) {
        const Variable *variable = &program->variables.items[id];
        PUSH(program->arena, plan->buffers,
             (Buffer){.bytes = type_bytes(variable_room(variable->role, variable->type))});
    }
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (role == ROLE_OPTIMIZER && plan->sharding) {
            place_shares(plan);
        } else {
            place_role(plan, (Role)role);
        }
        plan->memory_bytes = round_up(plan->memory_bytes, LARGEST_ALIGNMENT);
    }
}

static Ids wave_buffers(Arena *arena, const Plan *plan, const Wave *wave) {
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
        if (wave->gemms.items[i].bias != NONE) {
            PUSH(arena, buffers, wave->gemms.items[i].bias);
        }
    }
    return buffers;
}

typedef struct {
    int64_t begin, end;
} Gap;

// The free memory, sorted by offset. Live buffers mostly touch, so there are far fewer gaps than
// buffers. The last gap has no end.
typedef struct {
    Arena *arena;
    ARRAY(Gap) gaps;
} FreeList;

// Replaces `count` gaps with one, or with none if that is empty.
static void replace_gaps(FreeList *list, int at, int count, Gap gap) {
    int added = gap.begin < gap.end;
    int following = list->gaps.count - at - count;
    PUSH(list->arena, list->gaps, gap);
    Gap *gaps = list->gaps.items;
    memmove(gaps + at + added, gaps + at + count, (size_t)following * sizeof gap);
    if (added) {
        gaps[at] = gap;
    }
    list->gaps.count = at + added + following;
}

// Puts the buffer in the tightest gap.
static void place(FreeList *list, Buffer *buffer) {
    int64_t alignment = buffer_alignment(buffer->bytes);
    int best = list->gaps.count - 1;
    int64_t least_slack = INT64_MAX;
    for (int i = 0; i < list->gaps.count && least_slack; i++) {
        Gap gap = list->gaps.items[i];
        int64_t offset = (gap.begin + alignment - 1) & -alignment;
        int64_t slack = gap.end - offset - buffer->bytes;
        if (slack >= 0 && slack < least_slack) {
            least_slack = slack;
            best = i;
            buffer->offset = offset;
        }
    }
    Gap gap = list->gaps.items[best];
    replace_gaps(list, best, 1, (Gap){buffer->offset + buffer->bytes, gap.end});
    replace_gaps(list, best, 0, (Gap){gap.begin, buffer->offset});
}

static void give_back(FreeList *list, Buffer buffer) {
    const Gap *gaps = list->gaps.items;
    Gap gap = {buffer.offset, buffer.offset + buffer.bytes};
    int end = list->gaps.count - 1;
    while (end > 0 && gaps[end - 1].begin > gap.begin) {
        end--;
    }
    int first = end;
    if (first > 0 && gaps[first - 1].end == gap.begin) {
        gap.begin = gaps[--first].begin;
    }
    if (gaps[end].begin == gap.end) {
        gap.end = gaps[end++].end;
    }
    replace_gaps(list, first, end - first, gap);
}

int32_t *find_last_waves(Arena *arena, const Plan *plan, const LaunchList *list) {
    int32_t *last_waves = NEW(arena, int32_t, plan->buffers.count);
    for (int wave = 0; wave < list->count; wave++) {
        Ids used = wave_buffers(arena, plan, &list->items[wave]);
        for (int i = 0; i < used.count; i++) {
            last_waves[used.items[i]] = wave;
        }
    }
    return last_waves;
}

void place_temporaries(Plan *plan, const LaunchList *list, BufferId first, int64_t base) {
    Arena *arena = arena_child(plan->program->arena);
    const int32_t *last_wave = find_last_waves(arena, plan, list);
    bool *is_live = NEW(arena, bool, plan->buffers.count);
    FreeList unused = {.arena = arena};
    PUSH(arena, unused.gaps, (Gap){base, INT64_MAX});
    for (int wave = 0; wave < list->count; wave++) {
        Ids used = wave_buffers(arena, plan, &list->items[wave]);
        for (int i = 0; i < used.count; i++) {
            BufferId id = used.items[i];
            Buffer *buffer = &plan->buffers.items[id];
            if (id >= first && !is_live[id]) {
                place(&unused, buffer);
                is_live[id] = true;
                plan->memory_bytes =
                    max_of(plan->memory_bytes,
                           round_up(buffer->offset + buffer->bytes, LARGEST_ALIGNMENT));
            }
        }
        for (int i = 0; i < used.count; i++) {
            BufferId id = used.items[i];
            if (is_live[id] && last_wave[id] == wave) {
                give_back(&unused, plan->buffers.items[id]);
                is_live[id] = false;
            }
        }
    }
    arena_release(arena);
}
