// Turns the accesses that a warp's lanes make in one instruction into what hardware would serve:
// sectors of global memory, and wavefronts of shared memory.
#include "base/integer.h"
#include "tests/gpusim/ptx/warp.h"

enum {
    BANKS = 32,
    BANK_BYTES = 4,
    WIDE_BYTES = 16
};

void request_add(Block *block, uint32_t lane, Place place, uint64_t size, bool writes) {
    Span span = {place.region->address + place.offset, size};
    if (place.global) {
        traffic_note(block->traffic, span, writes);
        block->traffic->counts.wide_bytes += size >= WIDE_BYTES ? (int64_t)size : 0;
    } else if (place.region >= block->local) {
        return;
    }
    Request *request = place.global ? &block->global_request : &block->shared_request;
    request->lanes |= 1U << lane;
    request->spans[lane] = span;
}

// Lists the distinct units of memory in which the lanes' accesses begin, and returns their count.
static int list_units(const Request *request, Mask lanes, uint64_t unit_bytes, uint64_t *units) {
    int count = 0;
    EACH_IN(lane, lanes) {
        units[count] = request->spans[lane].address / unit_bytes;
        int first = 0;
        while (units[first] != units[count]) {
            first++;
        }
        count += first == count;
    }
    return count;
}

// A wavefront carries one word from each bank, to any number of lanes. So 8-byte accesses are
// served a half-warp at a time, and 16-byte ones, ldmatrix's rows among them, a quarter. Wide
// accesses are aligned, so they conflict exactly where their first words do.
static void serve_shared(Counts *counts, const Request *request) {
    int64_t size = max_of((int64_t)request->spans[__builtin_ctz(request->lanes)].size, BANK_BYTES);
    int together = (int)((int64_t)BANKS * BANK_BYTES / size);
    for (int first = 0; first < WARP_SIZE; first += together) {
        uint64_t words[WARP_SIZE];
        Mask lanes = request->lanes & (Mask)(low_bits(together) << first);
        int count = list_units(request, lanes, BANK_BYTES, words);
        int64_t in_bank[BANKS] = {0};
        int64_t wavefronts = 0;
        for (int i = 0; i < count; i++) {
            wavefronts = max_of(wavefronts, ++in_bank[words[i] % BANKS]);
        }
        counts->wavefronts += wavefronts;
        counts->bank_conflicts += wavefronts - (count > 0);
    }
}

// Bytes that go to several lanes count for each, but never for more than the request's sectors
// hold.
static void serve_global(Counts *counts, const Request *request) {
    uint64_t units[WARP_SIZE];
    int64_t sectors = list_units(request, request->lanes, SECTOR_BYTES, units);
    int64_t bytes = 0;
    EACH_IN(lane, request->lanes) {
        bytes += (int64_t)request->spans[lane].size;
    }
    counts->requests++;
    counts->sectors += sectors;
    counts->used_bytes += min_of(bytes, sectors * SECTOR_BYTES);
}

void requests_serve(Block *block) {
    Counts *counts = &block->traffic->counts;
    counts->issues++;
    if (block->global_request.lanes) {
        serve_global(counts, &block->global_request);
    }
    if (block->shared_request.lanes) {
        serve_shared(counts, &block->shared_request);
    }
    block->global_request.lanes = block->shared_request.lanes = 0;
}
