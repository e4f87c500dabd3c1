// --sample: counts a launch from a few of its blocks, so that a model of real size takes seconds.
//
// Tensors are not stored, and read as bytes of 1: true, or a tiny number. Only scalars are stored,
// since they steer the step: a flag decides whether an update writes. Their work is in a launch's
// first blocks, so those run for as long as they are short and store any. The others are drawn
// evenly from the rest. When a kernel is launched again on as many blocks, only the first ones run,
// and its counts are repeated.
#include "base/integer.h"
#include "tests/gpusim/ptx/warp.h"

#include <math.h>

#define ONES UINT64_C(0x0101010101010101)

enum {
    SHORT_BLOCK = 8192, // In issues. A sample of longer blocks ends early.
    LEAST_BLOCKS = 4,
    STAMP_SCALAR = STAMP_OLD + 1 // What the host has written is STAMP_OLD.
};

bool sample_keeps(Warp *warp, Mask mask, Place place, uint64_t size) {
    bool is_scalar = place.global && warp->first_thread == 0 && mask == 1;
    if (is_scalar) {
        warp->block->kept_stores++;
        stamps_fill(place.region->writers + place.offset, size, STAMP_SCALAR);
    }
    return is_scalar || !place.global;
}

// A tensor may have the place of an earlier scalar, whose bytes it must not find there. And a
// vector may hold scalars from blocks that did not run.
const uint8_t *sample_read(const Warp *warp, Mask mask, Place place, uint64_t size) {
    static const uint64_t ones[MAX_RESULTS] = {ONES, ONES, ONES, ONES, ONES, ONES, ONES, ONES};
    const uint64_t *addresses = source_of(warp, 0);
    bool is_scalar =
        addresses[__builtin_ctz(mask)] == addresses[WARP_SIZE - 1 - __builtin_clz(mask)];
    Stamp writer = place.global ? place.region->writers[place.offset] : STAMP_OLD;
    bool is_stored = writer == STAMP_OLD || (writer == STAMP_SCALAR && is_scalar);
    for (uint64_t byte = 1; is_stored && place.global && byte < size; byte++) {
        is_stored = place.region->writers[place.offset + byte] == writer;
    }
    return is_stored ? place.region->data + place.offset : (const uint8_t *)ones;
}

// Returns whether the block was one that steers.
static bool run_early(Block *block, int64_t number) {
    int64_t stores = block->kept_stores;
    int64_t issues = block->traffic->counts.issues;
    block_run(block, number);
    return block->kept_stores > stores && block->traffic->counts.issues - issues < SHORT_BLOCK;
}

// Steps of the golden ratio cover a range evenly, wherever they stop.
static int64_t run_spread(Block *block, int64_t first, int64_t blocks) {
    const Counts *counts = &block->traffic->counts;
    int64_t most = simulator.options.sample;
    int64_t limit = counts->issues + most * SHORT_BLOCK;
    double stride = (double)blocks * (sqrt(5) - 1) / 2;
    Shuffle shuffle = shuffle_from((uint64_t)blocks, (uint64_t)stride, 0);
    int64_t count = 0;
    while (count < blocks && count < most && (count < LEAST_BLOCKS || counts->issues < limit)) {
        block_run(block, first + (int64_t)shuffle_next(&shuffle));
        count++;
    }
    return count;
}

static Sample take_sample(Block *block, int64_t blocks) {
    int64_t most = min_of(blocks, simulator.options.sample);
    int64_t steering = 0;
    while (steering < most && run_early(block, steering)) {
        steering++;
    }
    int64_t first = min_of(steering + 1, most);
    Sample sample = {blocks, first, steering, block->traffic->counts};
    if (first < blocks) {
        int64_t spread = run_spread(block, first, blocks - first);
        double weight = (double)(blocks - first) / (double)spread;
        const Counts *all = &block->traffic->counts;
#define X(name) sample.counts.name += llround(weight * (double)(all->name - sample.counts.name));
        X(instructions)
        GPUSIM_TRAFFIC(X)
#undef X
        sample.blocks_run += spread;
    }
    return sample;
}

int64_t sample_run(Block *block, int64_t blocks) {
    KernelFacts *facts = block->launch->facts;
    int32_t at = 0;
    while (at < facts->samples.count && facts->samples.items[at].blocks != blocks) {
        at++;
    }
    if (at == facts->samples.count) {
        Sample taken = take_sample(block, blocks);
        PUSH(&simulator.arena, facts->samples, taken);
    } else {
        for (int64_t number = 0; number < facts->samples.items[at].steering; number++) {
            block_run(block, number);
        }
    }
    Sample sample = facts->samples.items[at];
    block->traffic->counts = sample.counts;
    return sample.blocks_run;
}
