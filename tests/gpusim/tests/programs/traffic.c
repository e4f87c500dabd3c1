// Kernels whose counts are known.
#include "base/integer.h"
#include "tests/gpusim/gpusim.h"
#include "tests/gpusim/tests/programs/programs.h"

#include <stdio.h>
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

// The counts are requests, sectors, those read and written, bytes, wide bytes, wavefronts, bank
// conflicts and used bytes.
static const struct {
    const char *text;
    Counts counts;
} cases[] = {
    {GLOBAL(4) LOAD, {1, 4, 4, 0, 128, 0, 0, 0, .used_bytes = 128}},
    {GLOBAL(4) LOAD LOAD, {2, 8, 4, 0, 256, 0, 0, 0, .used_bytes = 256}},
    {GLOBAL(0) LOAD, {1, 1, 1, 0, 128, 0, 0, 0, .used_bytes = 32}},
    {GLOBAL(128) LOAD, {1, 32, 32, 0, 128, 0, 0, 0, .used_bytes = 128}},
    {GLOBAL(4) "st.global.u32 [%d0+4], %t;", {1, 5, 0, 5, 128, 0, 0, 0, .used_bytes = 128}},
    {GLOBAL(16) "ld.global.v4.u32 " FOUR ", [%d0];",
     {1, 16, 16, 0, 512, 512, 0, 0, .used_bytes = 512}},
    {GLOBAL(4) "setp.lt.u32 %p, %t, 9; @%p " LOAD, {1, 2, 2, 0, 36, 0, 0, 0, .used_bytes = 36}},
    {GLOBAL(4) "red.global.add.u32 [%d0], 1;", {1, 4, 4, 4, 256, 0, 0, 0, .used_bytes = 128}},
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
    {GLOBAL(16) SHARED(16) COPY, {1, 16, 16, 0, 512, 512, 4, 0, .used_bytes = 512}},
    {GLOBAL(16) SHARED(32) COPY, {1, 16, 16, 0, 512, 512, 8, 4, .used_bytes = 512}},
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
        counted.issues = 0;
        expect_at(memcmp(&counted, &cases[i].counts, sizeof counted) == 0, cases[i].text, __LINE__);
    }
}

typedef struct {
    char text[1024];
} Line;

static void keep_line(void *context, const char *text) {
    Line *line = context;
    snprintf(line->text, sizeof line->text, "%s", text);
}

static Line watch_launch(cudaKernel_t kernel, unsigned blocks, unsigned threads) {
    void (*watch)(GpusimWatcher *, void *) = find_symbol("gpusim_watch");
    Line line = {""};
    watch(keep_line, &line);
    OK(launch(kernel, blocks, threads, fixture.device, NULL));
    OK(cudaStreamSynchronize(fixture.stream));
    watch(NULL, NULL);
    return line;
}

#define EXPECT_FIELDS(line, fields) expect_at(strstr((line).text, fields), (line).text, __LINE__)

// With the 7 instructions of the wrapping and its `ret`, a warp issues 10. Of the stores, only that
// of a block's first thread alone takes effect.
static void sampled_counts(const Program *program) {
    (void)program;
    cudaKernel_t kernel =
        load_kernel(wrap_kernel("", "setp.eq.u32 %p, %t, %b; st.global.u32 [%own], 5;"), "k");
    Line line = watch_launch(kernel, 200, 64);
    EXPECT_FIELDS(line, "\"blocks\":200,\"blocks_run\":9,\"threads\":64,\"instructions\":128000,"
                        "\"requests\":400,\"sectors\":1600,");
    EXPECT_FIELDS(line, "\"used_bytes\":51200,\"issues\":4000}");
    kernel =
        load_kernel(wrap_kernel("", "setp.eq.u32 %p, %t, %b; @%p st.global.u32 [%own+4], 7;"), "k");
    EXPECT_FIELDS(watch_launch(kernel, 200, 64), "\"blocks_run\":10,");
    int32_t words[3];
    download(words, fixture.device, sizeof words);
    EXPECT(words[0] == 0 && words[1] == 7 && words[2] == 0);
}

// Loads 100 values before it stores any.
static const char *crowded_kernel(const char *tuning) {
    static char text[1 << 14];
    int length = 0;
    for (int i = 0; i < 200; i++) {
        length += sprintf(text + length,
                          i < 100 ? "ld.volatile.global.u32 %%r%d, [%%own];"
                                  : "st.volatile.global.u32 [%%own], %%r%d;",
                          i % 100);
    }
    return wrap_kernel(tuning, text);
}

static void assembled_counts(const Program *program) {
    (void)program;
    OK(cudaMemsetAsync(fixture.device, 0, BUFFER_BYTES, fixture.stream));
    // 32 warps of 64 registers fit, and so 10 blocks of 3 warps.
    Line line = watch_launch(load_kernel(crowded_kernel(".maxnreg 64"), "k"), 1, 96);
    EXPECT_FIELDS(line, "\"registers\":64,");
    EXPECT_FIELDS(line, "\"occupancy\":0.46875,");
    EXPECT(!strstr(line.text, "\"spilled_bytes\":0,"));
    // No more than 32 blocks fit.
    line = watch_launch(load_kernel(wrap_kernel("", ""), "k"), 1, 32);
    EXPECT_FIELDS(line, "\"spilled_bytes\":0,\"occupancy\":0.5,");
}

const Program traffic_programs[] = {
    {"traffic", known_traffic, .options = "--traffic=/dev/null"},
    {"sample", sampled_counts, .options = "--sample=8"},
    {"occupancy", assembled_counts, .options = "--ptxas=chip"},
    {0},
};
