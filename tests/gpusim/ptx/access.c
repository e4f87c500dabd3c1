// Loads, stores, atomics and asynchronous copies, with their checks.
#include "tests/gpusim/ptx/warp.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// The generic addresses of shared and local memory, where no host address lies.
#define SHARED_WINDOW (UINT64_C(0x5a) << 56)
#define LOCAL_WINDOW (UINT64_C(0x4c) << 56)

#define SPACES (WITH(GLOBAL) | WITH(CONST) | WITH(SHARED) | WITH(LOCAL))
#define STRONG (WITH(VOLATILE) | WITH(RELAXED) | WITH(ACQUIRE) | WITH(RELEASE) | WITH(ACQ_REL))

static Place locate_variable(Warp *warp, uint32_t lane, bool shared, uint64_t address,
                             uint64_t size) {
    const Block *block = warp->block;
    const Entry *entry = block->launch->entry;
    uint64_t index = address / VARIABLE_SPACING - 1;
    if (index >= (uint64_t)(shared ? entry->shared.count : entry->local.count)) {
        warp_fault(warp, 1U << lane, cudaErrorIllegalAddress,
                   "address 0x%" PRIx64 " is not in %s memory", address,
                   shared ? "shared" : "local");
    }
    const Region *region = shared ? &block->shared[index] : &block->local[index];
    uint64_t extent = shared ? region->size : entry->local.items[index].size;
    uint64_t offset = address - region->address;
    if (offset >= extent || size > extent - offset) {
        warp_fault(warp, 1U << lane, cudaErrorIllegalAddress,
                   "%" PRIu64 " bytes at offset %" PRId64
                   " are out of bounds of a %s variable of %" PRIu64,
                   size, (int64_t)offset, shared ? "shared" : "local", extent);
    }
    return (Place){region, offset + (shared ? 0 : (warp->first_thread + lane) * extent), false};
}

static Place locate_global(Warp *warp, uint32_t lane, uint64_t address, uint64_t size) {
    const Region *region = warp->block->last_global;
    if (!region || !region_holds(region, address, size)) {
        region = warp->block->last_global = memory_find(address);
        if (!region || !region_holds(region, address, size)) {
            warp_fault(warp, 1U << lane, cudaErrorIllegalAddress, "%s",
                       memory_explain(address, size).text);
        }
    }
    return (Place){region, address - region->address, true};
}

static void require_aligned(const Warp *warp, uint32_t lane, uint64_t address, uint64_t size) {
    if (address & (size - 1)) {
        warp_fault(warp, 1U << lane, cudaErrorMisalignedAddress,
                   "address 0x%" PRIx64 " is misaligned for %" PRIu64 " bytes", address, size);
    }
}

Place warp_locate(Warp *warp, uint32_t lane, uint64_t space, uint64_t address, uint64_t size) {
    require_aligned(warp, lane, address, size);
    if (space & (WITH(SHARED) | WITH(LOCAL))) {
        // A 32-bit register and an offset may carry past their width.
        return locate_variable(warp, lane, space & WITH(SHARED), (uint32_t)address, size);
    }
    uint64_t window = address >> 56 << 56;
    if (!(space & SPACES) && (window == SHARED_WINDOW || window == LOCAL_WINDOW)) {
        return locate_variable(warp, lane, window == SHARED_WINDOW, address - window, size);
    }
    return locate_global(warp, lane, address, size);
}

static void check_finding(const Warp *warp, uint32_t lane, Place place, Finding finding) {
    if (finding > ACCESS_UNWRITTEN) {
        warp_fault(warp, 1U << lane, cudaErrorLaunchFailure,
                   "the access at offset %" PRIu64 " of %s memory %s", place.offset,
                   place.global ? "global" : "shared",
                   shadow_explain(&warp->observer, finding).text);
    }
}

static Observer *observer_of(Warp *warp) {
    warp->observer.releases = warp->block->releases.items;
    warp->observer.release_count = warp->block->acquired;
    return &warp->observer;
}

bool warp_note_read(Warp *warp, uint32_t lane, Place place, uint64_t size, Stamp flags) {
    Finding finding = shadow_read(observer_of(warp), warp->first_thread + lane, place.region,
                                  place.offset, size, flags);
    check_finding(warp, lane, place, finding);
    simulator.counters.bytes_loaded += place.global ? (int64_t)size : 0;
    if (warp->block->traffic) {
        request_add(warp->block, lane, place, size, false);
    }
    return finding == ACCESS_UNWRITTEN;
}

void warp_note_write(Warp *warp, uint32_t lane, Place place, uint64_t size, Stamp flags) {
    Finding finding = shadow_write(observer_of(warp), warp->first_thread + lane, place.region,
                                   place.offset, size, flags);
    check_finding(warp, lane, place, finding);
    simulator.counters.bytes_stored += place.global ? (int64_t)size : 0;
    if (warp->block->traffic) {
        request_add(warp->block, lane, place, size, true);
    }
}

// A strong read sees all that was released so far, and a fence after it acquires that.
static void observe(Warp *warp, uint64_t modifiers) {
    Block *block = warp->block;
    block->observed = block->releases.count;
    if ((modifiers & (WITH(ACQUIRE) | WITH(ACQ_REL))) && !(modifiers & WITH(CTA))) {
        block->acquired = block->observed;
    }
}

// A strong write releases what came before the last fence.
static void publish(Warp *warp, Mask mask, uint64_t modifiers) {
    if ((modifiers & (WITH(RELEASE) | WITH(ACQ_REL))) && !(modifiers & WITH(CTA))) {
        warp_fence(warp, mask);
    }
    Release release = warp->fence;
    release.lanes &= mask;
    if (release.lanes && !(modifiers & WITH(SHARED))) {
        PUSH(&warp->block->arena, warp->block->releases, release);
        warp->fence.lanes &= ~mask;
    }
}

static inline uint64_t read_bytes(const uint8_t *data, uint64_t size) {
    uint64_t value = 0;
    if (size == 4) {
        memcpy(&value, data, 4);
    } else if (size == 2) {
        memcpy(&value, data, 2);
    } else if (size == 8) {
        memcpy(&value, data, 8);
    } else {
        value = *data;
    }
    return value;
}

static inline void write_bytes(uint8_t *data, uint64_t size, uint64_t value) {
    if (size == 4) {
        memcpy(data, &value, 4);
    } else if (size == 2) {
        memcpy(data, &value, 2);
    } else if (size == 8) {
        memcpy(data, &value, 8);
    } else {
        *data = (uint8_t)value;
    }
}

static uint64_t address_of(const Warp *warp, int index, uint32_t lane) {
    return source_of(warp, index)[lane] + (uint64_t)warp->instruction->offsets[index];
}

static uint64_t element_size(const Instruction *instruction) {
    return (uint64_t)type_bits(instruction->type) / 8;
}

// Writes the results of a load, which fill registers that may be wider than its type.
static void finish_load(Warp *warp, const uint8_t *const data[WARP_SIZE], const Mask *unwritten,
                        Mask mask) {
    const Instruction *instruction = warp->instruction;
    const uint64_t size = element_size(instruction);
    const Width width = width_of(instruction->type);
    const uint64_t kept = low_bits(instruction->result_bits);
    for (int i = 0; i < instruction->result_count; i++) {
        Lanes result = {0};
        EACH_IN(lane, mask) {
            result.at[lane] =
                extend(read_bytes(data[lane] + (uint64_t)i * size, size), width) & kept;
        }
        warp_write(warp, i, &result, mask, unwritten[i]);
    }
}

static void load_parameter(Warp *warp, const Instruction *instruction, Mask mask) {
    const Launch *launch = warp->block->launch;
    const uint64_t size = element_size(instruction) * instruction->result_count;
    const Mask unwritten[MAX_RESULTS] = {0};
    const uint8_t *data[WARP_SIZE];
    require_written(warp, instruction->sources[0], mask, "the address");
    EACH_IN(lane, mask) {
        uint64_t offset = address_of(warp, 0, lane);
        require_aligned(warp, lane, offset, size);
        if (offset >= launch->entry->parameter_bytes ||
            size > launch->entry->parameter_bytes - offset) {
            warp_fault(warp, 1U << lane, cudaErrorIllegalAddress, "it reads past the parameters");
        }
        data[lane] = launch->parameters + offset;
    }
    finish_load(warp, data, unwritten, mask);
}

static void load(Warp *warp, const Instruction *instruction, Mask mask) {
    const uint64_t modifiers = instruction->modifiers;
    const uint64_t element = element_size(instruction);
    const uint64_t size = element * instruction->result_count;
    const Stamp flags = modifiers & STRONG     ? STAMP_STRONG
                        : modifiers & WITH(NC) ? STAMP_NONCOHERENT
                                               : 0;
    Mask unwritten[MAX_RESULTS] = {0};
    const uint8_t *data[WARP_SIZE];
    require_written(warp, instruction->sources[0], mask, "the address");
    EACH_IN(lane, mask) {
        Place place = warp_locate(warp, lane, modifiers, address_of(warp, 0, lane), size);
        data[lane] = simulator.options.sample ? sample_read(warp, mask, place, size)
                                              : place.region->data + place.offset;
        if (warp_note_read(warp, lane, place, size, flags)) {
            for (uint64_t byte = 0; byte < size; byte++) {
                unwritten[byte / element] |=
                    (Mask)(place.region->writers[place.offset + byte] == STAMP_UNWRITTEN) << lane;
            }
        }
    }
    if (modifiers & STRONG) {
        observe(warp, modifiers);
    }
    finish_load(warp, data, unwritten, mask);
}

// An unwritten value may rest in shared or local memory, which then counts as unwritten.
static void store_unwritten(const Warp *warp, uint32_t lane, Place place, uint64_t element) {
    if (place.global) {
        warp_fault(warp, 1U << lane, cudaErrorLaunchFailure,
                   "what it stores at offset %" PRIu64 " depends on an unwritten value",
                   place.offset);
    }
    for (int i = 1; i < warp->instruction->source_count; i++, place.offset += element) {
        if (warp_unwritten(warp, warp->instruction->sources[i]) >> lane & 1) {
            stamps_fill(place.region->writers + place.offset, element, STAMP_UNWRITTEN);
        }
    }
}

static void store(Warp *warp, const Instruction *instruction, Mask mask) {
    const uint64_t modifiers = instruction->modifiers;
    const uint64_t element = element_size(instruction);
    const int count = instruction->source_count - 1;
    const uint64_t size = element * (uint64_t)count;
    const Mask unwritten = unwritten_sources(warp);
    require_written(warp, instruction->sources[0], mask, "the address");
    if (modifiers & STRONG) {
        publish(warp, mask, modifiers);
    }
    EACH_IN(lane, mask) {
        Place place = warp_locate(warp, lane, modifiers, address_of(warp, 0, lane), size);
        warp_note_write(warp, lane, place, size, modifiers & STRONG ? STAMP_STRONG : 0);
        bool is_kept = !simulator.options.sample || sample_keeps(warp, mask, place, size);
        for (int i = 0; is_kept && i < count; i++) {
            write_bytes(place.region->data + place.offset + (uint64_t)i * element, element,
                        source_of(warp, 1 + i)[lane]);
        }
        if (unwritten >> lane & 1) {
            store_unwritten(warp, lane, place, element);
        }
    }
}

typedef enum {
    ATOMIC_ADD,
    ATOMIC_MIN,
    ATOMIC_MAX,
    ATOMIC_AND,
    ATOMIC_OR,
    ATOMIC_XOR,
    ATOMIC_INCREMENT,
    ATOMIC_DECREMENT,
    ATOMIC_EXCHANGE,
    ATOMIC_COMPARE,
} Atomic;

static double unless_tiny(double value, bool flushes) {
    return flushes && fabs(value) < 0x1p-126 ? copysign(0, value) : value;
}

// On global memory, an f32 sum flushes subnormal sources and results.
static uint64_t add_reals(uint64_t a, uint64_t b, PtxType type, bool global) {
    if (type == PTX_F16X2 || type == PTX_BF16X2) {
        PtxType element = type == PTX_F16X2 ? PTX_F16 : PTX_BF16;
        return add_reals(a, b, element, global) | add_reals(a >> 16, b >> 16, element, global)
                                                      << 16;
    }
    bool flushes = global && type == PTX_F32;
    double sum = unless_tiny(real_from_bits(a, type), flushes) +
                 unless_tiny(real_from_bits(b, type), flushes);
    return real_to_bits(unless_tiny(sum, flushes), type);
}

static uint64_t apply_atomic(const Instruction *instruction, uint64_t old, uint64_t b, uint64_t c,
                             bool global) {
    const Width width = width_of(instruction->type);
    b &= width.bits;
    bool less = (old ^ width.sign) < (b ^ width.sign);
    switch ((Atomic)instruction->variant) {
    case ATOMIC_ADD:
        return instruction->type >= PTX_F16 ? add_reals(old, b, instruction->type, global)
                                            : old + b;
    case ATOMIC_MIN:
        return less ? old : b;
    case ATOMIC_MAX:
        return less ? b : old;
    case ATOMIC_AND:
        return old & b;
    case ATOMIC_OR:
        return old | b;
    case ATOMIC_XOR:
        return old ^ b;
    case ATOMIC_INCREMENT:
        return old >= b ? 0 : old + 1;
    case ATOMIC_DECREMENT:
        return old == 0 || old > b ? b : old - 1;
    case ATOMIC_COMPARE:
        return old == b ? c : old;
    case ATOMIC_EXCHANGE:
        break;
    }
    return b;
}

static void atomic(Warp *warp, const Instruction *instruction, Mask mask) {
    const uint64_t size = element_size(instruction);
    for (int i = 0; i < instruction->source_count; i++) {
        require_written(warp, instruction->sources[i], mask, "an atomic");
    }
    publish(warp, mask, instruction->modifiers);
    Lanes result = {0};
    Mask unwritten = 0;
    EACH_IN(lane, mask) {
        Place place =
            warp_locate(warp, lane, instruction->modifiers, address_of(warp, 0, lane), size);
        unwritten |= (Mask)warp_note_read(warp, lane, place, size, STAMP_STRONG) << lane;
        if (unwritten && instruction->variant != ATOMIC_EXCHANGE) {
            warp_fault(warp, unwritten, cudaErrorLaunchFailure, "it updates an unwritten value");
        }
        warp_note_write(warp, lane, place, size, STAMP_STRONG);
        uint8_t *data = place.region->data + place.offset;
        result.at[lane] = read_bytes(data, size);
        write_bytes(data, size,
                    apply_atomic(instruction, result.at[lane], source_of(warp, 1)[lane],
                                 source_of(warp, 2)[lane], place.global));
    }
    if (instruction->result_count) {
        observe(warp, instruction->modifiers);
        warp_write(warp, 0, &result, mask, unwritten);
    }
}

// The variant is 1 toward a generic address, and -1 from one.
static void convert_address(Warp *warp, const Instruction *instruction, Mask mask) {
    uint64_t modifiers = instruction->modifiers;
    uint64_t window = modifiers & WITH(SHARED)  ? SHARED_WINDOW
                      : modifiers & WITH(LOCAL) ? LOCAL_WINDOW
                                                : 0;
    const uint64_t *source = source_of(warp, 0);
    Lanes result;
    EACH_LANE(lane) {
        result.at[lane] = source[lane] + window * (uint64_t)instruction->variant;
    }
    warp_write(warp, 0, &result, mask, unwritten_sources(warp));
}

// The source is read now, and the destination is out of reach until the wait.
static void copy_async(Warp *warp, const Instruction *instruction, Mask mask) {
    for (int i = 0; i < instruction->source_count; i++) {
        require_written(warp, instruction->sources[i], mask, "a copy");
    }
    EACH_IN(lane, mask) {
        uint64_t size = source_of(warp, 2)[lane];
        uint64_t taken = instruction->source_count > 3 ? (uint32_t)source_of(warp, 3)[lane] : size;
        if (taken > size ||
            (size != 16 && ((instruction->modifiers & WITH(CG)) || (size != 4 && size != 8)))) {
            warp_fault(warp, 1U << lane, cudaErrorLaunchFailure,
                       "the size of the copy is not allowed");
        }
        Place to = warp_locate(warp, lane, WITH(SHARED), address_of(warp, 0, lane), size);
        Transfer transfer = {to.region, to.offset, size, lane, warp->groups[lane], false, {0}};
        require_aligned(warp, lane, address_of(warp, 1, lane), size);
        // The ISA does not promise that a copy of nothing ignores its address.
        Place from = locate_global(warp, lane, address_of(warp, 1, lane), taken ? taken : 1);
        if (taken) {
            transfer.unwritten = warp_note_read(warp, lane, from, taken, 0);
            memcpy(transfer.data, from.region->data + from.offset, taken);
        }
        warp_note_write(warp, lane, to, size, 0);
        stamps_fill(to.region->writers + to.offset, size, STAMP_IN_FLIGHT);
        PUSH(&warp->block->arena, warp->transfers, transfer);
    }
}

static void commit_group(Warp *warp, const Instruction *instruction, Mask mask) {
    (void)instruction;
    EACH_IN(lane, mask) {
        warp->groups[lane]++;
    }
}

// Without an operand it is wait_all, which commits first.
static void wait_group(Warp *warp, const Instruction *instruction, Mask mask) {
    if (instruction->source_count == 0) {
        commit_group(warp, instruction, mask);
    }
    int32_t kept = 0;
    for (int32_t i = 0; i < warp->transfers.count; i++) {
        Transfer transfer = warp->transfers.items[i];
        uint32_t lane = transfer.lane;
        if (!(mask >> lane & 1) ||
            transfer.group + source_of(warp, 0)[lane] >= warp->groups[lane]) {
            warp->transfers.items[kept++] = transfer;
            continue;
        }
        Stamp own = warp->observer.now + (warp->first_thread + lane) * STAMP_THREAD;
        memcpy(transfer.region->data + transfer.offset, transfer.data, transfer.size);
        stamps_fill(transfer.region->writers + transfer.offset, transfer.size,
                    transfer.unwritten ? STAMP_UNWRITTEN : own);
    }
    warp->transfers.count = kept;
}

#define MEMORY_TYPES (REGISTER_TYPES | OF(B8) | OF(U8) | OF(S8))
#define VECTORS (WITH(V2) | WITH(V4) | WITH(V8))
#define ORDERED (STRONG | WITH(CTA) | WITH(GPU) | WITH(SYS))
#define CACHED \
    (WITH(CA) | WITH(CG) | WITH(CS) | WITH(LU) | WITH(CV) | WITH(WB) | WITH(WT) | WITH(HINT))
#define ATOMIC (WITH(GLOBAL) | WITH(SHARED) | ORDERED | WITH(NOFTZ))
#define SUMMED (LONG_INTEGERS | OF(F32) | OF(F64) | OF(F16) | OF(BF16) | OF(F16X2) | OF(BF16X2))
// clang-format off
#define ATOMIC_FORMS(name, types, operation)                     \
    {"atom." name, atomic, "=sas", types, ATOMIC, operation, 0}, \
    {"red." name, atomic, "as", types, ATOMIC, operation, 0}
// clang-format on

const Form access_forms[] = {
    {"ld.param", load_parameter, "=va", MEMORY_TYPES, .modifiers = VECTORS},
    {"ld", load, "=va", MEMORY_TYPES, .modifiers = SPACES | VECTORS | ORDERED | CACHED | WITH(NC)},
    {"st", store, "av", MEMORY_TYPES,
     .modifiers = (SPACES & ~WITH(CONST)) | VECTORS | ORDERED | CACHED},
    ATOMIC_FORMS("add", SUMMED, ATOMIC_ADD),
    ATOMIC_FORMS("min", LONG_INTEGERS, ATOMIC_MIN),
    ATOMIC_FORMS("max", LONG_INTEGERS, ATOMIC_MAX),
    ATOMIC_FORMS("and", LONG_BITS, ATOMIC_AND),
    ATOMIC_FORMS("or", LONG_BITS, ATOMIC_OR),
    ATOMIC_FORMS("xor", LONG_BITS, ATOMIC_XOR),
    ATOMIC_FORMS("inc", OF(U32), ATOMIC_INCREMENT),
    ATOMIC_FORMS("dec", OF(U32), ATOMIC_DECREMENT),
    {"atom.exch", atomic, "=sas", LONG_BITS, ATOMIC, .variant = ATOMIC_EXCHANGE},
    {"atom.cas", atomic, "=sass", BIT_TYPES, ATOMIC, .variant = ATOMIC_COMPARE},
    {"cvta", convert_address, "=ss", OF(U64), SPACES, .variant = 1},
    {"cvta.to", convert_address, "=ss", OF(U64), SPACES, .variant = -1},
    {"cp.async.shared.global", copy_async, "aas aass",
     .modifiers = WITH(CA) | WITH(CG) | WITH(HINT)},
    {"cp.async.commit_group", commit_group, .operands = ""},
    {"cp.async.wait_group", wait_group, .operands = "s"},
    {"cp.async.wait_all", wait_group, .operands = ""},
    {0},
};
