// A running block and its warps, as the instructions see them.
//
// A register has, beside its lanes, a mask of those that hold an unwritten value: one that comes
// from a register or from memory that nothing wrote. Such values spread through arithmetic, and are
// a fault only where they decide a branch or an address, or reach global memory.
#pragma once

#include "tests/gpusim/ptx/module.h"

#define ALL_LANES UINT32_MAX
#define EACH_LANE(lane) \
    for (int lane = 0; (lane) < WARP_SIZE; (lane)++) // NOLINT(bugprone-macro-parentheses)
#define EACH_IN(lane, mask)                                                            \
    for (Mask rest = (mask), lane; rest && ((lane) = (Mask)__builtin_ctz(rest), true); \
         rest &= rest - 1) // NOLINT(bugprone-macro-parentheses)

#define BIT_TYPES (OF(B16) | OF(B32) | OF(B64))
#define INTEGER_TYPES (OF(U16) | OF(U32) | OF(U64) | OF(S16) | OF(S32) | OF(S64))
#define ANY_INTEGER (INTEGER_TYPES | OF(U8) | OF(S8))
#define LONG_BITS (OF(B32) | OF(B64))
#define LONG_INTEGERS (OF(U32) | OF(S32) | OF(U64) | OF(S64))
#define PAIR_TYPES (OF(F16X2) | OF(BF16X2) | OF(F32X2))
#define REGISTER_TYPES (BIT_TYPES | INTEGER_TYPES | OF(F32) | OF(F64))

// The bytes of a cp.async, on their way to shared memory.
typedef struct {
    const Region *region;
    uint64_t offset, size;
    uint32_t lane, group;
    bool unwritten;
    uint8_t data[16];
} Transfer;

// The accesses that one instruction of a warp makes to one space.
typedef struct {
    Mask lanes;
    Span spans[WARP_SIZE];
} Request;

typedef struct Block Block;

struct Warp {
    Block *block;
    Lanes *registers;
    Mask *unwritten;   // For each register.
    uint64_t *origins; // For each register, as origin.c explains; NULL without declared tensors.
    const Lanes *constants;
    uint32_t first_thread;
    const Instruction *instruction; // The one being executed.

    // The `active` lanes go on at `next`, until `rejoin`, where others stand. Those keep their
    // places in `places`.
    Mask all, live, active;
    Mask stalled;    // At an instruction that needs other lanes of the warp.
    Mask at_barrier; // At one that needs the whole block.
    int32_t next, rejoin;
    int32_t places[WARP_SIZE];
    int64_t branches;

    Observer observer;
    Release fence; // The last one, which a strong write will publish.
    ARRAY(Transfer) transfers;
    uint32_t groups[WARP_SIZE]; // How many each lane has committed.
};

struct Block {
    const Launch *launch;
    Observer *observer;
    Arena arena;
    jmp_buf faulted;
    uint32_t index[3];
    uint32_t threads;
    int32_t warp_count;
    Warp *warps;
    Region *shared, *local; // One for each of the entry's variables. Local ones hold all threads.
    const Region *last_global;
    ARRAY(Release) releases; // Of the whole launch.
    int32_t observed;        // How many there were at this block's last strong read,
    int32_t acquired;        // and at the last one that a fence followed.
    Traffic *traffic;        // Of the whole launch; NULL unless it is counted.
    Request global_request, shared_request;
    int64_t kept_stores; // Under --sample.
};

// Runs the block of that number.
void block_run(Block *block, int64_t number);
// Visits 0..count in steps of a stride that shares no factor with it.
typedef struct {
    uint64_t count, stride, at;
} Shuffle;

// Takes the first such stride from `stride` on.
Shuffle shuffle_from(uint64_t count, uint64_t stride, uint64_t at);
uint64_t shuffle_next(Shuffle *shuffle);
// Leaves in the block's traffic the counts of all `blocks`, and returns how many of them ran.
int64_t sample_run(Block *block, int64_t blocks);
// Gives out the launch's counts.
void launch_report(const Launch *launch, Traffic *traffic, int64_t blocks, int64_t blocks_run);

// Reports a device fault at the present instruction of a lane, and abandons the launch.
__attribute__((noreturn, format(printf, 4, 5))) void
warp_fault(const Warp *warp, Mask lanes, cudaError_t status, const char *format, ...);
// Moves the lanes of the mask, which are active, to another instruction.
void warp_jump(Warp *warp, Mask mask, int32_t target);
// Chooses the lanes that go on, after some have stopped or moved.
void warp_schedule(Warp *warp);
// Starts an epoch for one warp.
void warp_advance(Warp *warp);
// Completes the barrier at which all threads of a block stand.
void barrier_complete(Block *block);
// Before and after the present instruction, where the warp has origins.
void origin_check(const Warp *warp, Mask mask);
void origin_follow(Warp *warp, Mask mask);
// What membar.gl does.
void warp_fence(Warp *warp, Mask mask);

static inline const Lanes *warp_read(const Warp *warp, Slot slot) {
    return slot < 0 ? &warp->constants[~slot] : &warp->registers[slot];
}

static inline Mask warp_unwritten(const Warp *warp, Slot slot) {
    return slot < 0 ? 0 : warp->unwritten[slot];
}

static inline const uint64_t *source_of(const Warp *warp, int index) {
    return warp_read(warp, warp->instruction->sources[index])->at;
}

// The lanes in which any source of the present instruction is unwritten.
static inline Mask unwritten_sources(const Warp *warp) {
    Mask unwritten = 0;
    for (int i = 0; i < warp->instruction->source_count; i++) {
        unwritten |= warp_unwritten(warp, warp->instruction->sources[i]);
    }
    return unwritten;
}

static inline void require_written(const Warp *warp, Slot slot, Mask mask, const char *use) {
    Mask unwritten = warp_unwritten(warp, slot) & mask;
    if (unwritten) {
        warp_fault(warp, unwritten, cudaErrorLaunchFailure, "%s depends on an unwritten value",
                   use);
    }
}

// The lanes in which a predicate holds.
static inline Mask warp_test(const Warp *warp, Slot slot, bool negated) {
    const Lanes *lanes = warp_read(warp, slot);
    uint64_t mask = 0;
    for (uint64_t lane = 0; lane < WARP_SIZE; lane++) {
        mask |= (lanes->at[lane] & 1) << lane;
    }
    return (Mask)(negated ? ~mask : mask);
}

static inline Mask source_test(const Warp *warp, int index) {
    return warp_test(warp, warp->instruction->sources[index],
                     warp->instruction->negated >> index & 1);
}

// Sets a result of the present instruction.
static inline void warp_write(Warp *warp, int index, const Lanes *value, Mask mask,
                              Mask unwritten) {
    Slot slot = warp->instruction->results[index];
    Lanes *target = &warp->registers[slot];
    if (mask == warp->live) { // Nothing reads the other lanes again.
        *target = *value;
    } else {
        EACH_IN(lane, mask) {
            target->at[lane] = value->at[lane];
        }
    }
    warp->unwritten[slot] = (warp->unwritten[slot] & ~mask) | (unwritten & mask);
}

static inline uint64_t low_bits(int count) {
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

// How to read a type's bits as a 64-bit number, without a branch.
typedef struct {
    uint64_t bits, sign;
} Width;

static inline Width width_of(PtxType type) {
    return (Width){low_bits(type_bits(type)), (uint64_t)type_is_signed(type)
                                                  << (type_bits(type) - 1)};
}

static inline uint64_t extend(uint64_t value, Width width) {
    return ((value & width.bits) ^ width.sign) - width.sign;
}

// The outcomes of a comparison. The variant of a setp is the set of those that make it true.
enum {
    LESS = 1,
    EQUAL = 2,
    GREATER = 4,
    UNORDERED = 8
};

// clang-format off
#define COMPARISON_FORMS(name, execute, types, modifiers, outcomes)                           \
    {"setp." name, execute, "=sss =|ss =ssss =|sss", types,                                   \
     (modifiers) | WITH(AND) | WITH(OR) | WITH(XOR), outcomes, 0},                            \
    {"set." name, execute, "=sss =ssss", OF(U32) | OF(S32) | OF(F32),                         \
     (modifiers) | WITH(AND) | WITH(OR) | WITH(XOR), outcomes, (types) & ~PAIR_TYPES}
// clang-format on

// Writes the results of a setp or set, given which outcome each lane had.
void finish_comparison(Warp *warp, const Lanes *outcomes, Mask mask);
// Whether all lanes that `members` names and that still live are here. If not, the lanes that are
// here wait, and the instruction runs again later.
bool warp_gather(Warp *warp, Mask mask, int members_source);

// Exact, for f16, bf16, tf32, f32 and f64.
double real_from_bits(uint64_t bits, PtxType type);
// Rounds to nearest even.
uint64_t real_to_bits(double value, PtxType type);

// Where a lane's access lies, after checks of bounds and alignment.
typedef struct {
    const Region *region;
    uint64_t offset;
    bool global;
} Place;

// `space` holds the modifier of a state space, or none for a generic address.
Place warp_locate(Warp *warp, uint32_t lane, uint64_t space, uint64_t address, uint64_t size);
// Checks and records an access. Reading returns whether any byte is unwritten.
bool warp_note_read(Warp *warp, uint32_t lane, Place place, uint64_t size, Stamp flags);
void warp_note_write(Warp *warp, uint32_t lane, Place place, uint64_t size, Stamp flags);
// Under --sample: whether a lane's part in a store of these lanes takes effect, and what its part
// in a load finds.
bool sample_keeps(Warp *warp, Mask mask, Place place, uint64_t size);
const uint8_t *sample_read(const Warp *warp, Mask mask, Place place, uint64_t size);
// Where traffic is counted: a lane's access in the present instruction, and the instruction's end.
void request_add(Block *block, uint32_t lane, Place place, uint64_t size, bool writes);
void requests_serve(Block *block);
