// Kernels of one warp, whose memory traffic is known.
#include "base/integer.h"
#include "tests/gpusim/gpusim.h"
#include "tests/gpusim/tests/programs/programs.h"

#include <string.h>

typedef struct {
#define X(name) int64_t name;
    GPUSIM_TRAFFIC(X)
#undef X
} Counts;

// These put the address of the lane's place in %d0 and in %r0.
#define GLOBAL(stride) "mad.wide.u32 %d0, %t, " #stride ", %base;"
#define SHARED(stride) "mad.lo.u32 %r0, %t, " #stride ", %s;"
#define ROWS(stride) "and.b32 %r0, %t, 7; mad.lo.u32 %r0, %r0, " #stride ", %s;"
#define LOAD "ld.global.u32 %r1, [%d0];"
#define LOAD_SHARED "ld.shared.u32 %r1, [%r0];"
#define FOUR "{%r1, %r2, %r3, %r4}"
#define LOAD_MATRICES "ldmatrix.sync.aligned.m8n8.x4.shared.b16 " FOUR ", [%r0];"
#define COPY "cp.async.cg.shared.global [%r0], [%d0], 16; cp.async.wait_all;"

// The counts are requests, sectors, those read and written, bytes, wide bytes, wavefronts and bank
// conflicts.
static const struct {
    const char *text;
    Counts counts;
} cases[] = {
    {GLOBAL(4) LOAD, {1, 4, 4, 0, 128, 0, 0, 0}},
    {GLOBAL(4) LOAD LOAD, {2, 8, 4, 0, 256, 0, 0, 0}},
    {GLOBAL(0) LOAD, {1, 1, 1, 0, 128, 0, 0, 0}},
    {GLOBAL(128) LOAD, {1, 32, 32, 0, 128, 0, 0, 0}},
    {GLOBAL(4) "st.global.u32 [%d0+4], %t;", {1, 5, 0, 5, 128, 0, 0, 0}},
    {GLOBAL(16) "ld.global.v4.u32 " FOUR ", [%d0];", {1, 16, 16, 0, 512, 512, 0, 0}},
    {GLOBAL(4) "setp.lt.u32 %p, %t, 9; @%p " LOAD, {1, 2, 2, 0, 36, 0, 0, 0}},
    {GLOBAL(4) "red.global.add.u32 [%d0], 1;", {1, 4, 4, 4, 256, 0, 0, 0}},
    {SHARED(4) LOAD_SHARED, {.wavefronts = 1}},
    {SHARED(0) LOAD_SHARED, {.wavefronts = 1}},
    {SHARED(12) LOAD_SHARED, {.wavefronts = 1}},
    {SHARED(2) "st.shared.u16 [%r0], 1;", {.wavefronts = 1}},
    {SHARED(32) LOAD_SHARED, {.wavefronts = 8, .bank_conflicts = 7}},
    {SHARED(8) "ld.shared.u64 %d1, [%r0];", {.wavefronts = 2}},
    {SHARED(16) "ld.shared.u64 %d1, [%r0];", {.wavefronts = 4, .bank_conflicts = 2}},
    {SHARED(16) "ld.shared.v4.u32 " FOUR ", [%r0];", {.wavefronts = 4}},
    {ROWS(128) LOAD_MATRICES, {.wavefronts = 32, .bank_conflicts = 28}},
    {ROWS(144) LOAD_MATRICES, {.wavefronts = 4}},
    {GLOBAL(16) SHARED(16) COPY, {1, 16, 16, 0, 512, 512, 4, 0}},
    {GLOBAL(16) SHARED(32) COPY, {1, 16, 16, 0, 512, 512, 8, 4}},
};

static void known_traffic(const Program *program) {
    (void)program;
    GpusimCounters (*counters)(void) = find_symbol("gpusim_counters");
    OK(cudaMemsetAsync(fixture.device, 0, BUFFER_BYTES, fixture.stream));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        GpusimCounters before = counters();
        OK(launch(load_kernel(wrap_kernel("", cases[i].text), "k"), 1, 32, fixture.device, NULL));
        OK(cudaStreamSynchronize(fixture.stream));
        GpusimCounters after = counters();
#define X(name) .name = after.name - before.name,
        Counts counted = {GPUSIM_TRAFFIC(X)};
#undef X
        expect_at(memcmp(&counted, &cases[i].counts, sizeof counted) == 0, cases[i].text, __LINE__);
    }
}

const Program traffic_programs[] = {
    {"traffic", known_traffic, .options = "--traffic=/dev/null"},
    {0},
};
