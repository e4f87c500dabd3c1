// Branches, barriers, fences, and the instructions through which the lanes of a warp talk.
#include "tests/gpusim/ptx/warp.h"

static void branch(Warp *warp, const Instruction *instruction, Mask mask) {
    if ((instruction->modifiers & WITH(UNI)) && instruction->guard != SLOT_SINK &&
        mask != warp->active) {
        warp_fault(warp, mask, cudaErrorLaunchFailure, "a uniform branch diverges");
    }
    warp_jump(warp, mask, instruction->target);
}

static void branch_indexed(Warp *warp, const Instruction *instruction, Mask mask) {
    require_written(warp, instruction->sources[0], mask, "a branch");
    const int32_t *table = warp->block->launch->entry->jump_tables.items + instruction->target;
    EACH_IN(lane, mask) {
        uint32_t index = (uint32_t)source_of(warp, 0)[lane];
        if (index >= (uint32_t)table[0]) {
            warp_fault(warp, 1U << lane, cudaErrorLaunchFailure, "the index is past the table");
        }
        warp_jump(warp, 1U << lane, table[1 + index]);
    }
}

// Lanes that have stalled may have been waiting for these, and so try again.
static void exit_lanes(Warp *warp, const Instruction *instruction, Mask mask) {
    (void)instruction;
    warp->live &= ~mask;
    warp->active &= ~mask;
    warp->stalled = 0;
    warp->rejoin = 0;
}

static void trap(Warp *warp, const Instruction *instruction, Mask mask) {
    (void)instruction;
    warp_fault(warp, mask, cudaErrorLaunchFailure, "the kernel trapped");
}

// The lanes stay at the present instruction while the others go on.
static void hold(Warp *warp, Mask mask) {
    EACH_IN(lane, mask) {
        warp->places[lane] = warp->next - 1;
    }
    warp->active &= ~mask;
    warp->rejoin = 0;
}

enum {
    BARRIER_SYNC,
    BARRIER_COUNT,
    BARRIER_ALL,
    BARRIER_ANY
};

static void arrive(Warp *warp, const Instruction *instruction, Mask mask) {
    (void)instruction;
    warp->at_barrier |= mask;
    hold(warp, mask);
}

// Returns how many of its threads have the barrier's predicate true.
static int check_arrival(Warp *warp, const Instruction *barrier) {
    const Instruction *code = warp->block->launch->entry->code.items;
    EACH_IN(lane, warp->at_barrier) {
        warp->instruction = &code[warp->places[lane]];
        if (warp->instruction != barrier) {
            warp_fault(warp, 1U << lane, cudaErrorLaunchFailure,
                       "divergent barrier: other threads are at the one on line %d", barrier->line);
        }
    }
    if (warp->live != warp->all) {
        warp_fault(warp, warp->all & ~warp->live, cudaErrorLaunchFailure,
                   "divergent barrier: this thread has exited, but not its whole warp");
    }
    require_written(warp, barrier->sources[1], warp->live, "a barrier's predicate");
    return __builtin_popcount(source_test(warp, 1) & warp->live);
}

void barrier_complete(Block *block) {
    const Instruction *barrier = NULL;
    int present = 0;
    int count = 0;
    for (Warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
        if (warp->at_barrier) {
            int32_t place = warp->places[__builtin_ctz(warp->at_barrier)];
            barrier = barrier ? barrier : &block->launch->entry->code.items[place];
            count += check_arrival(warp, barrier);
            present += __builtin_popcount(warp->live);
        }
    }
    for (Warp *warp = block->warps; barrier && warp < block->warps + block->warp_count; warp++) {
        if (warp->at_barrier && barrier->result_count) {
            const int answers[] = {[BARRIER_COUNT] = count,
                                   [BARRIER_ALL] = count == present,
                                   [BARRIER_ANY] = count > 0};
            Lanes result;
            EACH_LANE(lane) {
                result.at[lane] = (uint64_t)answers[barrier->variant];
            }
            warp_write(warp, 0, &result, warp->live, 0);
        }
        EACH_IN(lane, warp->at_barrier) {
            warp->places[lane]++;
        }
        warp->at_barrier = 0;
    }
}

bool warp_gather(Warp *warp, Mask mask, int members_source) {
    Mask needed = ALL_LANES;
    if (members_source >= 0) {
        require_written(warp, warp->instruction->sources[members_source], mask, "the member mask");
        const uint64_t *members = source_of(warp, members_source);
        needed = 0;
        EACH_IN(lane, mask) {
            needed |= (Mask)members[lane];
            if (!(members[lane] >> lane & 1)) {
                warp_fault(warp, 1U << lane, cudaErrorLaunchFailure,
                           "it is not in its member mask");
            }
        }
    }
    if (needed & warp->live & ~mask) {
        warp->stalled |= mask;
        hold(warp, mask);
        return false;
    }
    return true;
}

static void synchronise_warp(Warp *warp, const Instruction *instruction, Mask mask) {
    (void)instruction;
    if (warp_gather(warp, mask, 0)) {
        warp_advance(warp);
        warp->observer.warp = warp->observer.now;
    }
}

void warp_fence(Warp *warp, Mask mask) {
    warp_advance(warp);
    const Observer *observer = &warp->observer;
    warp->fence = (Release){observer->block, observer->phase,
                            observer->now + warp->first_thread * STAMP_THREAD, mask};
    warp->block->acquired = warp->block->observed;
}

// A fence of the block alone is accepted, and orders nothing that is checked.
static void fence(Warp *warp, const Instruction *instruction, Mask mask) {
    if (!(instruction->modifiers & WITH(CTA))) {
        warp_fence(warp, mask);
    }
}

enum {
    SHUFFLE_UP,
    SHUFFLE_DOWN,
    SHUFFLE_BUTTERFLY,
    SHUFFLE_INDEX
};

// The lane to read from, or -1 where that is out of range.
static int shuffle_source(int mode, int lane, uint64_t b, uint64_t c) {
    int step = (int)(b & 31);
    int segment = (int)(c >> 8 & 31);
    int first = lane & segment;
    int last = first | ((int)(c & 31) & ~segment);
    if (mode == SHUFFLE_UP) {
        return lane - step >= last ? lane - step : -1;
    }
    int source = mode == SHUFFLE_DOWN        ? lane + step
                 : mode == SHUFFLE_BUTTERFLY ? lane ^ step
                                             : first | (step & ~segment);
    return source <= last ? source : -1;
}

static void shuffle(Warp *warp, const Instruction *instruction, Mask mask) {
    if (!warp_gather(warp, mask, 3)) {
        return;
    }
    require_written(warp, instruction->sources[1], mask, "the source lane");
    Lanes result = {0};
    Lanes in_range = {0};
    Mask unwritten = 0;
    EACH_IN(lane, mask) {
        int source = shuffle_source(instruction->variant, (int)lane, source_of(warp, 1)[lane],
                                    source_of(warp, 2)[lane]);
        in_range.at[lane] = source >= 0;
        source = source >= 0 ? source : (int)lane;
        if (!((mask & source_of(warp, 3)[lane]) >> source & 1)) {
            warp_fault(warp, 1U << lane, cudaErrorLaunchFailure,
                       "it reads lane %d, which takes no part in the shuffle", source);
        }
        result.at[lane] = (uint32_t)source_of(warp, 0)[source];
        unwritten |= (warp_unwritten(warp, instruction->sources[0]) >> source & 1) << lane;
    }
    warp_write(warp, 0, &result, mask, unwritten);
    if (instruction->result_count > 1) {
        warp_write(warp, 1, &in_range, mask, 0);
    }
}

// Defines an instruction whose result is an expression of `members`, the lanes that a lane works
// with, and `votes`, those of them in which the first source is true.
#define VOTE(name, expression)                                                \
    static void name(Warp *warp, const Instruction *instruction, Mask mask) { \
        if (!warp_gather(warp, mask, 1)) {                                    \
            return;                                                           \
        }                                                                     \
        require_written(warp, instruction->sources[0], mask, "a vote");       \
        Mask all_votes = source_test(warp, 0);                                \
        Lanes result;                                                         \
        EACH_LANE(lane) {                                                     \
            Mask members = (Mask)source_of(warp, 1)[lane] & mask;             \
            Mask votes = all_votes & members;                                 \
            result.at[lane] = (expression);                                   \
        }                                                                     \
        warp_write(warp, 0, &result, mask, 0);                                \
    }

VOTE(vote_all, votes == members)
VOTE(vote_any, votes != 0)
VOTE(vote_uniform, votes == 0 || votes == members)
VOTE(vote_ballot, votes)

#define REDUCE(name, expression)                                                       \
    static void name(Warp *warp, const Instruction *instruction, Mask mask) {          \
        if (!warp_gather(warp, mask, 1)) {                                             \
            return;                                                                    \
        }                                                                              \
        Width width = width_of(instruction->type);                                     \
        Lanes result = {0};                                                            \
        for (int lane = 0; lane < WARP_SIZE; lane++) {                                 \
            int64_t a = (int64_t)extend(source_of(warp, 0)[lane], width);              \
            EACH_IN(other, (Mask)source_of(warp, 1)[lane] & mask & ~(1U << lane)) {    \
                int64_t b = (int64_t)extend(source_of(warp, 0)[other], width);         \
                a = (expression);                                                      \
            }                                                                          \
            result.at[lane] = (uint32_t)a;                                             \
        }                                                                              \
        warp_write(warp, 0, &result, mask, unwritten_sources(warp) & mask ? mask : 0); \
    }

REDUCE(reduce_add, a + b)
REDUCE(reduce_min, a < b ? a : b)
REDUCE(reduce_max, a > b ? a : b)
REDUCE(reduce_and, (a & b))
REDUCE(reduce_or, a | b)
REDUCE(reduce_xor, a ^ b)

static void active_mask(Warp *warp, const Instruction *instruction, Mask mask) {
    (void)instruction;
    Lanes result;
    EACH_LANE(lane) {
        result.at[lane] = mask;
    }
    warp_write(warp, 0, &result, mask, 0);
}

#define BARRIER (WITH(CTA) | WITH(ALIGNED))
#define WORDS (OF(U32) | OF(S32))

const Form control_forms[] = {
    {"bra", branch, "l", .modifiers = WITH(UNI)},
    {"brx.idx", branch_indexed, "sl", .modifiers = WITH(UNI)},
    {"ret", exit_lanes, "", .modifiers = WITH(UNI)},
    {"exit", exit_lanes, .operands = ""},
    {"trap", trap, .operands = ""},
    {"bar.sync", arrive, "s", .modifiers = BARRIER},
    {"barrier.sync", arrive, "s", .modifiers = BARRIER},
    {"bar.red.popc", arrive, "=sss", OF(U32), BARRIER, .variant = BARRIER_COUNT},
    {"bar.red.and", arrive, "=sss", OF(PRED), BARRIER, .variant = BARRIER_ALL},
    {"bar.red.or", arrive, "=sss", OF(PRED), BARRIER, .variant = BARRIER_ANY},
    {"bar.warp.sync", synchronise_warp, .operands = "s"},
    {"membar", fence, "", .modifiers = WITH(CTA) | WITH(GL) | WITH(SYS)},
    {"fence", fence, "", .modifiers = WITH(CTA) | WITH(GPU) | WITH(SYS) | WITH(SC) | WITH(ACQ_REL)},
    {"shfl.sync.up", shuffle, "=sssss =|ssss", OF(B32), .variant = SHUFFLE_UP},
    {"shfl.sync.down", shuffle, "=sssss =|ssss", OF(B32), .variant = SHUFFLE_DOWN},
    {"shfl.sync.bfly", shuffle, "=sssss =|ssss", OF(B32), .variant = SHUFFLE_BUTTERFLY},
    {"shfl.sync.idx", shuffle, "=sssss =|ssss", OF(B32), .variant = SHUFFLE_INDEX},
    {"vote.sync.all", vote_all, "=sss", .types = OF(PRED)},
    {"vote.sync.any", vote_any, "=sss", .types = OF(PRED)},
    {"vote.sync.uni", vote_uniform, "=sss", .types = OF(PRED)},
    {"vote.sync.ballot", vote_ballot, "=sss", .types = OF(B32)},
    {"redux.sync.add", reduce_add, "=sss", .types = WORDS},
    {"redux.sync.min", reduce_min, "=sss", .types = WORDS},
    {"redux.sync.max", reduce_max, "=sss", .types = WORDS},
    {"redux.sync.and", reduce_and, "=sss", .types = OF(B32)},
    {"redux.sync.or", reduce_or, "=sss", .types = OF(B32)},
    {"redux.sync.xor", reduce_xor, "=sss", .types = OF(B32)},
    {"activemask", active_mask, "=s", .types = OF(B32)},
    {0},
};
