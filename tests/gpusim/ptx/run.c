// Runs a launch: its blocks one at a time, and their warps from barrier to barrier, both in a
// shuffled order. The lanes of a warp that stand at the earliest instruction run together.
#include "base/integer.h"
#include "tests/gpusim/core/queue.h"
#include "tests/gpusim/core/tensors.h"
#include "tests/gpusim/ptx/warp.h"

#include <string.h>

void warp_fault(const Warp *warp, Mask lanes, cudaError_t status, const char *format, ...) {
    Block *block = warp->block;
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_format_list(&block->arena, format, arguments);
    va_end(arguments);
    device_fault(status, "kernel %s, line %d (%s), block (%u,%u,%u), thread %u: %s",
                 block->launch->entry->name, warp->instruction->line, warp->instruction->name,
                 block->index[0], block->index[1], block->index[2],
                 warp->first_thread + (uint32_t)__builtin_ctz(lanes), message);
    longjmp(block->faulted, 1);
}

void warp_schedule(Warp *warp) {
    EACH_IN(lane, warp->active) {
        warp->places[lane] = warp->next;
    }
    Mask waiting = warp->live & ~warp->at_barrier;
    warp->next = warp->rejoin = INT32_MAX;
    EACH_IN(lane, waiting & ~warp->stalled) {
        warp->next = warp->places[lane] < warp->next ? warp->places[lane] : warp->next;
    }
    warp->active = 0;
    EACH_IN(lane, waiting) {
        int32_t place = warp->places[lane];
        if (place == warp->next) {
            warp->active |= 1U << lane;
        } else if (place > warp->next && place < warp->rejoin) {
            warp->rejoin = place;
        }
    }
    warp->stalled &= ~warp->active;
}

void warp_jump(Warp *warp, Mask mask, int32_t target) {
    if (++warp->branches > simulator.options.branches) {
        warp_fault(warp, mask, cudaErrorLaunchTimeout,
                   "it does not end; does it wait for another block or warp?");
    }
    if (mask == warp->live) {
        warp->next = target;
        return;
    }
    EACH_IN(lane, mask) {
        warp->places[lane] = target;
    }
    warp->active &= ~mask;
    warp->rejoin = 0;
}

static void run_warp(Warp *warp) {
    const Instruction *code = warp->block->launch->entry->code.items;
    const bool counts_traffic = warp->block->traffic;
    int64_t count = 0;
    for (warp_schedule(warp); warp->active; warp_schedule(warp)) {
        while (warp->next < warp->rejoin) {
            const Instruction *instruction = warp->instruction = &code[warp->next++];
            Mask mask = warp->active;
            count += __builtin_popcount(mask);
            if (instruction->guard != SLOT_SINK) {
                require_written(warp, instruction->guard, mask, "the guard");
                mask &= warp_test(warp, instruction->guard, instruction->guard_negated);
            }
            if (mask && warp->origins) {
                origin_check(warp, mask);
                instruction->execute(warp, instruction, mask);
                origin_follow(warp, mask);
            } else if (mask) {
                instruction->execute(warp, instruction, mask);
            }
            if (counts_traffic) {
                requests_serve(warp->block);
            }
        }
    }
    simulator.counters.instructions += count;
    if (counts_traffic) {
        warp->block->traffic->counts.instructions += count;
    }
    if (warp->stalled) {
        warp->instruction = &code[warp->places[__builtin_ctz(warp->stalled)]];
        warp_fault(warp, warp->stalled, cudaErrorLaunchFailure,
                   "it waits for lanes of its warp that never come here");
    }
}

static int32_t local_count(const Block *block) {
    return block->launch->entry->local.count;
}

static int32_t shared_count(const Block *block) {
    return block->launch->entry->shared.count;
}

// When stamps run out, all history goes, which can hide a race but never invent one.
static Stamp next_epoch(Block *block) {
    if (!stamps_remain()) {
        queue_forget_history();
        for (int32_t i = 0; i < shared_count(block) + local_count(block); i++) {
            region_forget_history(&block->shared[i]);
        }
        Stamp start = stamps_next_epoch();
        *block->observer =
            (Observer){start, start, start, start, start, start, .rival = block->observer->rival};
        block->releases.count = block->observed = block->acquired = 0;
        for (int32_t i = 0; i < block->warp_count; i++) {
            block->warps[i].observer = *block->observer;
            block->warps[i].fence.lanes = 0;
        }
    }
    return stamps_next_epoch();
}

void warp_advance(Warp *warp) {
    warp->observer.now = next_epoch(warp->block);
}

static Region create_region(Arena *arena, Variable variable, uint64_t copies) {
    uint64_t size = variable.size * copies;
    return (Region){.address = variable.address,
                    .size = size,
                    .data = NEW(arena, uint8_t, size),
                    .writers = NEW(arena, Stamp, size),
                    .readers = NEW(arena, Stamp, size)};
}

static void create_memories(Block *block) {
    const Entry *entry = block->launch->entry;
    block->shared = NEW(&block->arena, Region, shared_count(block) + local_count(block));
    block->local = block->shared + shared_count(block);
    for (int32_t i = 0; i < shared_count(block); i++) {
        Variable variable = entry->shared.items[i];
        variable.size = i == 0 ? block->launch->dynamic_shared_bytes : variable.size;
        block->shared[i] = create_region(&block->arena, variable, 1);
    }
    for (int32_t i = 0; i < local_count(block); i++) {
        block->local[i] = create_region(&block->arena, entry->local.items[i], block->threads);
    }
}

// Without barriers each warp ends before the next begins, so one set of registers serves all.
static void create_warps(Block *block) {
    const Entry *entry = block->launch->entry;
    block->warps = NEW(&block->arena, Warp, block->warp_count);
    for (int32_t i = 0; i < block->warp_count; i++) {
        Warp *warp = &block->warps[i];
        if (i == 0 || entry->has_barrier) {
            warp->registers = NEW(&block->arena, Lanes, entry->register_count);
            warp->unwritten = NEW(&block->arena, Mask, entry->register_count);
            warp->origins =
                tensors_are_known() ? NEW(&block->arena, uint64_t, entry->register_count) : NULL;
        } else {
            *warp = block->warps[0];
        }
        warp->block = block;
        warp->constants = entry->constants.items;
        warp->first_thread = (uint32_t)i * WARP_SIZE;
        warp->all = (Mask)low_bits((int)(block->threads - warp->first_thread));
    }
}

static void start_warp(Warp *warp) {
    const Launch *launch = warp->block->launch;
    const uint32_t *extents = launch->block;
    Lanes *registers = warp->registers;
    memset(warp->unwritten, 0xff, (size_t)launch->entry->register_count * sizeof(Mask));
    memset(warp->unwritten, 0, SPECIAL_SLOTS * sizeof(Mask));
    uint32_t first = warp->first_thread;
    uint32_t thread[3] = {first % extents[0], first / extents[0] % extents[1],
                          first / extents[0] / extents[1]};
    EACH_LANE(lane) {
        for (int axis = 0; axis < 3; axis++) {
            registers[SLOT_TID + axis].at[lane] = thread[axis];
            registers[SLOT_NTID + axis].at[lane] = extents[axis];
            registers[SLOT_CTAID + axis].at[lane] = warp->block->index[axis];
            registers[SLOT_NCTAID + axis].at[lane] = launch->grid[axis];
        }
        registers[SLOT_LANEID].at[lane] = (uint64_t)lane;
        registers[SLOT_DYNAMIC_SHARED_SIZE].at[lane] = launch->dynamic_shared_bytes;
        for (int axis = 0; axis < 3 && ++thread[axis] == extents[axis]; axis++) {
            thread[axis] = 0;
        }
        warp->groups[lane] = 0;
    }
    warp->live = warp->active = warp->all;
    warp->stalled = warp->at_barrier = warp->fence.lanes = 0;
    warp->next = warp->transfers.count = 0;
    warp->branches = 0;
}

Shuffle shuffle_from(uint64_t count, uint64_t stride, uint64_t at) {
    while (common_divisor((int64_t)stride, (int64_t)count) != 1) {
        stride++;
    }
    return (Shuffle){count, stride, at};
}

static Shuffle shuffle_start(uint64_t count) {
    uint64_t stride = simulator_random() % count;
    return shuffle_from(count, stride, simulator_random() % count);
}

uint64_t shuffle_next(Shuffle *shuffle) {
    return shuffle->at = (shuffle->at + shuffle->stride) % shuffle->count;
}

// Runs every warp up to its next barrier, and returns whether any stopped at one.
static bool run_phase(Block *block, bool first) {
    Stamp start = next_epoch(block);
    Observer *observer = block->observer;
    observer->block = first ? start : observer->block;
    observer->phase = observer->warp = observer->now = start;
    bool waiting = false;
    Shuffle shuffle = shuffle_start((uint64_t)block->warp_count);
    for (int32_t i = 0; i < block->warp_count; i++) {
        Warp *warp = &block->warps[shuffle_next(&shuffle)];
        if (first) {
            start_warp(warp);
        }
        warp->observer = *observer;
        run_warp(warp);
        waiting |= warp->at_barrier != 0;
    }
    return waiting;
}

void block_run(Block *block, int64_t number) {
    for (int axis = 0; axis < 3; axis++) {
        block->index[axis] = (uint32_t)(number % block->launch->grid[axis]);
        number /= block->launch->grid[axis];
    }
    for (int32_t i = 0; i < shared_count(block) + local_count(block); i++) {
        const Region *region = &block->shared[i];
        memset(region->data, POISON, region->size);
        memset(region->writers, STAMP_UNWRITTEN, region->size * sizeof(Stamp));
        memset(region->readers, STAMP_UNWRITTEN, region->size * sizeof(Stamp));
    }
    block->observed = block->acquired = 0;
    for (bool first = true; run_phase(block, first); first = false) {
        barrier_complete(block);
    }
}

// Returns how many ran, or 0 after a fault.
static int64_t run_blocks(Block *block, int64_t blocks) {
    if (setjmp(block->faulted)) {
        return 0;
    }
    if (simulator.options.sample) {
        return sample_run(block, blocks);
    }
    Shuffle shuffle = shuffle_start((uint64_t)blocks);
    for (int64_t i = 0; i < blocks; i++) {
        block_run(block, (int64_t)shuffle_next(&shuffle));
    }
    return blocks;
}

void launch_run(const Launch *launch, Observer *observer) {
    uint32_t threads = launch->block[0] * launch->block[1] * launch->block[2];
    int64_t blocks = (int64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    Traffic traffic = {0};
    Block block = {.launch = launch,
                   .traffic = traffic_is_wanted() ? &traffic : NULL,
                   .observer = observer,
                   .threads = threads,
                   .warp_count = (int32_t)ceil_divide(threads, WARP_SIZE)};
    create_memories(&block);
    create_warps(&block);
    int64_t blocks_run = run_blocks(&block, blocks);
    arena_release(&block.arena);
    simulator.counters.kernels_run++;
    if (block.traffic) {
        launch_report(launch, &traffic, blocks, blocks_run);
    }
}
