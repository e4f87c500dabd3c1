// Loading and launching, and kernels that break a rule of PTX.
#include "tests/gpusim/tests/programs/programs.h"

#include <stdio.h>
#include <string.h>

// Runs 64 threads in as many blocks as the variant says. The buffer's first 1024 bytes are zero.
// The "?" of the text stands for one of the two parts of `parts`, which "|" divides.
static void run_text(const Program *program) {
    const char *divider = strchr(program->parts, '|');
    const char *part = fixture.wrong ? divider + 1 : program->parts;
    int length = (int)strcspn(part, "|");
    int before = (int)strcspn(program->text, "?");
    char text[4096];
    snprintf(text, sizeof text, "%.*s%.*s%s", before, program->text, length, part,
             program->text + before + 1);
    OK(cudaMemsetAsync(fixture.device, 0, 1024, fixture.stream));
    cudaError_t status = launch(load_kernel(wrap_kernel("", text), "k"), (unsigned)program->variant,
                                64, fixture.device, NULL);
    EXPECT((status || cudaStreamSynchronize(fixture.stream)) == fixture.wrong);
}

typedef enum {
    GRID_HEIGHT,
    EMPTY_GRID,
    BLOCK_SIZE,
    MAXNTID,
    REQNTID,
    NO_OPT_IN,
    OPT_IN_LIMIT,
    ARGUMENT
} Limit;

// The kernel has 1 KiB of static shared memory.
static void launch_limit(const Program *program) {
    const Limit limit = (Limit)program->variant;
    const unsigned extra = fixture.wrong;
    const char *tuning = limit == MAXNTID   ? ".maxntid 1023"
                         : limit == REQNTID ? ".reqntid 1023"
                                            : "";
    cudaKernel_t kernel = load_kernel(wrap_kernel(tuning, ""), "k");
    dim3 grid = {limit == EMPTY_GRID ? 1 - extra : 1, limit == GRID_HEIGHT ? 65535 + extra : 1, 1};
    dim3 block = {limit == BLOCK_SIZE ? 1024 + extra : *tuning ? 1023 + extra : 1, 1, 1};
    void *arguments[] = {limit == ARGUMENT && fixture.wrong ? (void *)fixture.device
                                                            : &fixture.device};
    if (limit == OPT_IN_LIMIT || (limit == NO_OPT_IN && !fixture.wrong)) {
        STATUS(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    98 * 1024 + (int)extra),
               cudaErrorInvalidValue);
    }
    size_t shared = limit == NO_OPT_IN || limit == OPT_IN_LIMIT ? 49153 : 0;
    EXPECT((cudaLaunchKernel(kernel, grid, block, arguments, shared, fixture.stream) != 0) ==
           fixture.wrong);
}

// Keeps 200 loaded values alive at once.
static void register_limit(const Program *program) {
    (void)program;
    enum {
        VALUES = 200
    };
    static char text[VALUES * 96];
    char *end = text;
    for (int i = 0; i < 2 * VALUES; i++) {
        int index = i < VALUES ? i : 2 * VALUES - 1 - i;
        end += sprintf(end,
                       i < VALUES ? "ld.volatile.global.u32 %%r%d, [%%own];"
                                  : "st.volatile.global.u32 [%%own], %%r%d;",
                       index);
    }
    OK(cudaMemsetAsync(fixture.device, 0, BUFFER_BYTES, fixture.stream));
    cudaKernel_t kernel = load_kernel(wrap_kernel("", text), "k");
    STATUS(launch(kernel, 1, fixture.wrong ? 1024 : 256, fixture.device, NULL),
           cudaErrorLaunchOutOfResources);
}

// Bad PTX fails at first use, or with the variant at once, and fills the log.
static void bad_text(const Program *program) {
    char log[256] = "";
    enum cudaJitOption options[] = {cudaJitErrorLogBuffer, cudaJitErrorLogBufferSizeBytes};
    void *values[] = {log, (void *)sizeof log}; // NOLINT(performance-no-int-to-ptr)
    cudaLibrary_t library;
    cudaError_t status =
        cudaLibraryLoadData(&library, wrap_kernel("", fixture.wrong ? "frob.u32 %t;" : ""), options,
                            values, 2, NULL, NULL, 0);
    EXPECT(status == (fixture.wrong && program->variant ? cudaErrorInvalidPtx : cudaSuccess));
    if (status == cudaSuccess) {
        cudaKernel_t kernel;
        struct cudaFuncAttributes attributes;
        OK(cudaLibraryGetKernel(&kernel, library, "k"));
        STATUS(cudaFuncGetAttributes(&attributes, kernel), cudaErrorInvalidPtx);
        OK(cudaLibraryUnload(library));
    }
    EXPECT((strstr(log, "frob.u32") != NULL) == fixture.wrong);
}

static void external_function(const Program *program) {
    (void)program;
    char text[256];
    snprintf(text, sizeof text, ".version 7.0 .target sm_75 .address_size 64 %s .entry k() {}",
             fixture.wrong ? ".extern .func expf();" : "");
    STATUS(launch(load_kernel(text, "k"), 1, 1, NULL, NULL), cudaErrorInvalidPtx);
}

static void old_chip(const Program *program) {
    (void)program;
    EXPECT(launch(load_kernel(wrap_kernel("", ""), "k"), 1, 1, NULL, NULL) ==
           cudaErrorNoKernelImageForDevice);
}

// The kernel gets its second tensor as a parameter or, with the variant, from a table in the first.
static void tensor_bounds(const Program *program) {
    const uint64_t offset = 256;
    char *block = allocate_tensors(
        fixture.wrong ? "[0..8] [256..508] [512..768]" : "[0..8] [256..300] [256..512]", 768);
    const char *direct = "st.global.u32 [%own], 0;";
    const char *by_table =
        "ld.global.u64 %d0, [%base]; add.u64 %d1, %own, %d0; st.global.u32 [%d1], 0;";
    upload(block, &offset, sizeof offset);
    cudaKernel_t kernel = load_kernel(wrap_kernel("", program->variant ? by_table : direct), "k");
    OK(launch(kernel, 2, 32, program->variant ? block : block + offset, NULL));
    STATUS(cudaFree(block), cudaErrorIllegalAddress);
}

// The last thread's copy lies past the tensor, and must read nothing.
static void async_copy_bounds(const Program *program) {
    (void)program;
    char *block = allocate_tensors("[0..124] [124..256]", 256);
    const char *text = "setp.lt.u32 %p, %t, %r2; selp.u32 %r1, 4, 0, %p; mad.lo.u32 %r0, %t, 4, %s;"
                       "cp.async.ca.shared.global [%r0], [%own], 4, %r1; cp.async.wait_all;";
    char statements[256];
    snprintf(statements, sizeof statements, "mov.u32 %%r2, %d; %s", 31 + fixture.wrong, text);
    OK(launch(load_kernel(wrap_kernel("", statements), "k"), 1, 32, block, NULL));
    STATUS(cudaFree(block), cudaErrorIllegalAddress);
}

// A copy of nothing still needs an address that exists.
static void empty_copy(const Program *program) {
    (void)program;
    char *block = allocate_tensors("[0..256]", 256);
    const char *text =
        fixture.wrong
            ? "mov.u64 %d0, 0; cp.async.ca.shared.global [tile], [%d0], 4, 0; cp.async.wait_all;"
            : "cp.async.ca.shared.global [tile], [%own], 4, 0; cp.async.wait_all;";
    OK(launch(load_kernel(wrap_kernel("", text), "k"), 1, 1, block, NULL));
    STATUS(cudaFree(block), cudaErrorIllegalAddress);
}

// The stamps last for about a million barriers, and then start again.
static void many_epochs(const Program *program) {
    (void)program;
    const char *text = "mov.u32 %r0, 0; st.global.u32 [%own], 1; again: bar.sync 0; add.u32 %r0, "
                       "%r0, 1; setp.lt.u32 %p, %r0, 1100000; @%p bra again;"
                       "ld.global.u32 %r1, [%base]; bar.sync 0; st.global.u32 [%own], %r1;";
    OK(launch(load_kernel(wrap_kernel("", text), "k"), 1, 2, fixture.device, NULL));
    const char *next = fixture.wrong ? "st.global.u32 [%base], 0;" : "st.global.u32 [%own], 0;";
    OK(launch(load_kernel(wrap_kernel("", next), "k"), 2, 1, fixture.device, NULL));
}

// The first lane of each warp draws a ticket, so the tickets show the order.
static void shuffled_order(const Program *program) {
    enum {
        WARPS = 32
    };
    cudaKernel_t kernel = load_kernel(
        wrap_kernel("", "and.b32 %r0, %t, 31; setp.eq.u32 %p, %r0, 0; @%p atom.global.add.u32 %r1, "
                        "[%base+8192], 1; @%p st.global.u32 [%own], %r1;"),
        "k");
    OK(cudaMemsetAsync(fixture.device, 0, BUFFER_BYTES, fixture.stream));
    OK(launch(kernel, (unsigned)program->variant, WARPS * 32U / (unsigned)program->variant,
              fixture.device, NULL));
    int32_t tickets[WARPS][32];
    download(tickets, fixture.device, sizeof tickets);
    uint32_t seen = 0;
    bool in_order = true;
    for (int i = 0; i < WARPS; i++) {
        seen |= 1U << tickets[i][0];
        in_order &= tickets[i][0] == i;
    }
    EXPECT(seen == UINT32_MAX && !in_order);
}

// clang-format off
#define TEXT(name, blocks, text, parts, complaint) {name, run_text, complaint, blocks, NULL, text, parts, 0}
// clang-format on

// %r1 is the address of this thread's word of the tile, and %r2 that of its neighbour's.
#define TILE "mad.lo.u32 %r1, %t, 4, %s; xor.b32 %r2, %r1, 4;"
#define STORE_AND_READ TILE "st.shared.u32 [%r1], %t; ? ld.shared.u32 %r3, [%r2];"
#define LOW_LANES "setp.lt.u32 %p, %t, 16;"
#define MMA                                                                                \
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%r0,%r1,%r2,%r3}, {%t,%t,%t,%t}, " \
    "{%t,%t}, {%t,%t,%t,%t};"
#define COPY TILE "cp.async.ca.shared.global [%r1], [%own], 4; cp.async.commit_group;"
// The last of two blocks to finish reads the word that the other wrote.
#define LAST_BLOCK(release, acquire)                                                   \
    "setp.ne.u32 %p, %t, 0; @%p exit; st.global.u32 [%own], 1;" release                \
    "atom.global.inc.u32 %r0, [%base+4], 1; setp.eq.u32 %p, %r0, 0; @%p exit;" acquire \
    "ld.volatile.global.u32 %r1, [%base]; ld.volatile.global.u32 %r1, [%base+256];"

const Program kernel_programs[] = {
    TEXT("global_bounds", 1, "st.global.u32 [%own+?], 0;", "65280|65284",
         "at offset 65536 are out of bounds"),
    TEXT("global_underrun", 1, "ld.global.u32 %r0, [%own+?];", "0|-4",
         "at offset -4 are out of bounds"),
    TEXT("vector_alignment", 1, "ld.global.v4.b32 {%r0,%r1,%r2,%r3}, [%base+?];", "16|8",
         "misaligned for 16 bytes"),
    TEXT("shared_bounds", 1, "ld.shared.u32 %r0, [tile+?];", "1020|1024",
         "out of bounds of a shared variable"),
    TEXT("dynamic_bounds", 1, "ld.shared.u32 %r0, [?];", "tile|dynamic", "a shared variable of 0"),
    TEXT("local_bounds", 1, ".local .align 4 .b8 own[8]; st.local.u32 [own+?], 0;", "4|8",
         "out of bounds of a local variable"),
    TEXT("unwritten_global", 1,
         "ld.global.u32 %r0, [%own+?]; add.u32 %r0, %r0, 1; st.global.u32 [%own], %r0;", "768|772",
         "depends on an unwritten value"),
    TEXT("unwritten_shared", 1, TILE "? ld.shared.u32 %r0, [%r1]; st.global.u32 [%own], %r0;",
         "st.shared.u32 [%r1], 0;|", "depends on an unwritten value"),
    TEXT("unwritten_branch", 1, "setp.eq.u32 %p, ?, 0; @%p exit;", "%t|%r0",
         "the guard depends on an unwritten"),
    TEXT("unwritten_address", 1, "ld.global.u32 %r0, [?];", "%own|%d0",
         "the address depends on an unwritten"),
    TEXT("unwritten_selected", 1,
         "setp.lt.u32 %p, %t, ?; selp.b32 %r0, %t, %r1, %p; st.global.u32 [%own], %r0;", "64|63",
         "thread 63: what it stores"),
    TEXT("shared_race", 1, STORE_AND_READ, "bar.sync 0;|", "this block, with no barrier"),
    TEXT("warp_lockstep", 1, STORE_AND_READ,
         "bar.warp.sync -1;|shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", "with no barrier"),
    TEXT("other_warp", 1,
         "mad.lo.u32 %r1, %t, 4, %s; st.shared.u32 [%r1], %t; ? ld.shared.u32 %r3, [tile];",
         "bar.sync 0;|bar.warp.sync -1;", "with no barrier"),
    TEXT("overwritten_early", 1,
         "ld.shared.u32 %r3, [tile]; ? setp.eq.u32 %p, %t, 0; @%p st.shared.u32 [tile], 0;",
         "bar.sync 0;|", "with no barrier"),
    TEXT("block_race", 2, "mad.wide.u32 %d0, %t, 4, %base; st.global.u32 [?], 0;", "%own|%d0",
         "of another block"),
    TEXT("plain_beside_atomic", 2, "? red.global.add.u32 [%base], 1;",
         "|ld.global.u32 %r0, [%base];", "races with a read"),
    TEXT("no_release", 2, LAST_BLOCK("?", "membar.gl;"), "membar.gl;|", "with no fences"),
    TEXT("no_acquire", 2, LAST_BLOCK("fence.acq_rel.gpu;", "?"), "membar.gl;|membar.cta;",
         "with no fences"),
    TEXT("noncoherent_after", 1, "st.global.u32 [%own], 1; ld.global?.u32 %r0, [%own];", "|.nc",
         "ld.global.nc"),
    TEXT("noncoherent_before", 1, "ld.global?.u32 %r0, [%own]; st.global.u32 [%own], 1;", "|.nc",
         "both writes and reads"),
    TEXT("two_barriers", 1,
         "setp.lt.u32 %p, %t, ?; @%p bra other; bar.sync 0; exit; other: bar.sync 0;", "64|32",
         "divergent barrier: other threads"),
    TEXT("skipped_barrier", 1, "setp.lt.u32 %p, %t, ?; @%p bar.sync 0;", "64|48",
         "this thread has exited"),
    TEXT("shuffle_member", 1, "shfl.sync.idx.b32 %r0, %t, 0, 31, ?;", "-1|0x7fffffff",
         "not in its member mask"),
    TEXT("shuffle_exited", 1, LOW_LANES "@!%p exit; shfl.sync.bfly.b32 %r0, %t, ?, 31, -1;", "8|16",
         "reads lane 16"),
    TEXT("shuffle_alone", 1, LOW_LANES "@%p shfl.sync.idx.b32 %r0, %t, 0, 31, ?; bar.sync 0;",
         "0xffff|-1", "never come here"),
    TEXT("partial_mma", 1, "setp.lt.u32 %p, %t, ?; @!%p exit;" MMA, "32|31", "all 32 lanes"),
    TEXT("matrix_alignment", 1, "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile+?];", "16|8",
         "misaligned for 16"),
    TEXT("copy_unwaited", 1, COPY "cp.async.wait_group ?; ld.shared.u32 %r0, [%r1];", "0|1",
         "before the wait for it"),
    TEXT("copy_no_barrier", 1, COPY "cp.async.wait_all; ? ld.shared.u32 %r0, [%r2];",
         "bar.sync 0;|", "with no barrier"),
    TEXT("unknown_instruction", 1, "add.? %r0, %t, %t;", "u32|cc.u32",
         "line 10: unknown instruction add.cc.u32"),
    {"spin", run_text, "does not end", 1, "--branches=1000",
     "again: ld.volatile.global.u32 %r0, [%base]; setp.eq.u32 %p, %r0, ?; @%p bra again;", "1|0",
     0},
    {"ptxas_refuses", run_text, "ptxas fails for sm_80", 1, "--ptxas=all",
     "mov.b16 %h1, 0; add.? %h0, %h1, %h1;", "f16|bf16", 0},
    {"grid_height", launch_limit, "outside the limits", .variant = GRID_HEIGHT},
    {"empty_grid", launch_limit, "outside the limits", .variant = EMPTY_GRID},
    {"block_size", launch_limit, "outside the limits", .variant = BLOCK_SIZE},
    {"maxntid", launch_limit, "exceeds .maxntid", .variant = MAXNTID},
    {"reqntid", launch_limit, "not .reqntid", .variant = REQNTID},
    {"no_opt_in", launch_limit, "has opted in to 48128", .variant = NO_OPT_IN},
    {"opt_in_limit", launch_limit, "only 101376 bytes", OPT_IN_LIMIT, .options = "--chip=sm_86"},
    {"argument", launch_limit, "argument 0 does not point", .variant = ARGUMENT},
    {"register_limit", register_limit, "too many threads", .options = "--ptxas=chip"},
    {"bad_text_late", bad_text, .complaint = "cudaFuncGetAttributes: bad PTX"},
    {"bad_text_early", bad_text, "cudaLibraryLoadData: bad PTX", true, .options = "--load=eager"},
    {"external_function", external_function, .complaint = "cannot be resolved"},
    {"tensor_bounds", tensor_bounds, .complaint = "offset 252 are out of bounds of a tensor"},
    {"table_bounds", tensor_bounds, "tensor of 252, which starts at 256", .variant = true},
    {"async_copy_bounds", async_copy_bounds,
     .complaint = "offset 124 are out of bounds of a tensor"},
    {"empty_copy", empty_copy, .complaint = "address 0x0 is in no allocation"},
    {"many_epochs", many_epochs, .complaint = "of another block"},
    {"old_chip", old_chip, .options = "--chip=sm_75"},
    {"shuffled_warps", shuffled_order, .variant = 1},
    {"shuffled_blocks", shuffled_order, .variant = 32},
    {0},
};
