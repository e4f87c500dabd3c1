// Bounds of tensors inside an allocation. A pointer may reach only the tensor that it came from.
//
// Each register has an origin: what it would hold if every index were zero. A parameter that is an
// address is its own origin, and so is a 64-bit word that a whole warp loads, such as an offset
// from a table. Sums add origins, in whatever order a compiler has put their terms. Where an origin
// is not the start of a declared tensor, nothing is checked.
#include "base/integer.h"
#include "tests/gpusim/core/tensors.h"
#include "tests/gpusim/ptx/warp.h"

#include <inttypes.h>
#include <string.h>

#define UNKNOWN UINT64_MAX

Lineage lineage_of(const char *name) {
    static const struct {
        const char *start;
        Lineage lineage;
    } kinds[] = {
        {"mov.", LINEAGE_SUM},        {"cvta.", LINEAGE_SUM},      {"add.", LINEAGE_SUM},
        {"sub.", LINEAGE_DIFFERENCE}, {"mad.", LINEAGE_ADDEND},    {"selp.", LINEAGE_CHOICE},
        {"shl.", LINEAGE_INDEX},      {"mul.", LINEAGE_INDEX},     {"ld.param.", LINEAGE_PARAMETER},
        {"ld.", LINEAGE_LOAD},        {"st.", LINEAGE_STORE},      {"atom.", LINEAGE_ATOMIC},
        {"red.", LINEAGE_ATOMIC},     {"cp.async.", LINEAGE_COPY},
    };
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        if (strncmp(name, kinds[i].start, strlen(kinds[i].start)) == 0) {
            return kinds[i].lineage;
        }
    }
    return LINEAGE_OTHER;
}

static uint64_t source_origin(const Warp *warp, int index) {
    Slot slot = warp->instruction->sources[index];
    return slot < 0 ? 0 : warp->origins[slot];
}

// The last operand of a copy is the number of bytes that it reads.
static uint64_t access_bytes(const Warp *warp, uint32_t lane) {
    const Instruction *instruction = warp->instruction;
    const Lineage lineage = instruction->lineage;
    if (lineage == LINEAGE_COPY) {
        return (uint32_t)source_of(warp, instruction->source_count - 1)[lane];
    }
    int count = lineage == LINEAGE_LOAD    ? instruction->result_count
                : lineage == LINEAGE_STORE ? instruction->source_count - 1
                                           : 1;
    return (uint64_t)(count * type_bits(instruction->type) / 8);
}

void origin_check(const Warp *warp, Mask mask) {
    const Instruction *instruction = warp->instruction;
    const int pointer = instruction->lineage == LINEAGE_COPY;
    const Span *tensor = instruction->lineage >= LINEAGE_LOAD
                             ? tensor_starting_at(source_origin(warp, pointer))
                             : NULL;
    EACH_IN(lane, tensor ? mask : 0) {
        Span access = {source_of(warp, pointer)[lane] + (uint64_t)instruction->offsets[pointer],
                       access_bytes(warp, lane)};
        if (access.size && !span_holds(*tensor, access)) {
            warp_fault(warp, 1U << lane, cudaErrorIllegalAddress,
                       "%" PRIu64 " bytes at offset %" PRId64
                       " are out of bounds of a tensor of %" PRIu64 ", which starts at %" PRIu64,
                       access.size, (int64_t)(access.address - tensor->address), tensor->size,
                       tensor->address - memory_find(tensor->address)->address);
        }
    }
}

static uint64_t common_value(const Lanes *lanes, Mask mask) {
    uint64_t value = lanes->at[__builtin_ctz(mask)];
    EACH_IN(lane, mask) {
        value = lanes->at[lane] == value ? value : UNKNOWN;
    }
    return value;
}

static uint64_t result_origin(const Warp *warp, const Lanes *result, Mask mask) {
    uint64_t a = source_origin(warp, 0);
    uint64_t b = source_origin(warp, 1);
    switch (warp->instruction->lineage) {
    case LINEAGE_SUM:
        return a == UNKNOWN || b == UNKNOWN ? UNKNOWN : a + b;
    case LINEAGE_DIFFERENCE:
        return a == UNKNOWN || b == UNKNOWN ? UNKNOWN : a - b;
    case LINEAGE_ADDEND:
        return source_origin(warp, 2);
    case LINEAGE_CHOICE:
        return a == b ? a : UNKNOWN;
    case LINEAGE_INDEX:
        return 0;
    case LINEAGE_PARAMETER:
        return memory_find(common_value(result, mask)) ? common_value(result, mask) : 0;
    case LINEAGE_LOAD:
        return type_bits(warp->instruction->type) == 64 ? common_value(result, mask) : 0;
    case LINEAGE_OTHER:
    case LINEAGE_STORE:
    case LINEAGE_ATOMIC:
    case LINEAGE_COPY:
        break;
    }
    return a || b ? UNKNOWN : 0;
}

void origin_follow(Warp *warp, Mask mask) {
    const Instruction *instruction = warp->instruction;
    for (int i = 0; i < instruction->result_count; i++) {
        Slot slot = instruction->results[i];
        uint64_t origin =
            instruction->result_bits == 64 ? result_origin(warp, &warp->registers[slot], mask) : 0;
        bool others_hold_it = warp->live & ~mask & ~warp->unwritten[slot];
        warp->origins[slot] = others_hold_it && warp->origins[slot] != origin ? UNKNOWN : origin;
    }
}
