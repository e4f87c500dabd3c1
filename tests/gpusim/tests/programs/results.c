// What kernels compute: those of kernels.cu against the host, and single instructions against the
// cases that the ISA singles out.
#include "base/file.h"
#include "base/integer.h"
#include "base/scalar.h"
#include "tests/gpusim/tests/programs/programs.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCKS = 3,
    THREADS = 64,
    COUNT = BLOCKS * THREADS,
    HALF_BUFFER = BUFFER_BYTES / 2
};

// Returns the kernel's output, which starts as zeros.
static const void *run_compiled(const char *name, unsigned blocks, unsigned threads,
                                const void *input, size_t size) {
    char *text;
    size_t length;
    Error error;
    EXPECT(file_read(KERNELS_PTX, 1 << 24, &text, &length, &error));
    cudaKernel_t kernel = load_kernel(text, name);
    free(text);
    char *in = (char *)fixture.device + HALF_BUFFER;
    upload(in, input, size);
    OK(cudaMemsetAsync(fixture.device, 0, HALF_BUFFER, fixture.stream));
    OK(launch(kernel, blocks, threads, fixture.device, in));
    download(fixture.pinned, fixture.device, HALF_BUFFER);
    return fixture.pinned;
}

static void fill_reals(float values[COUNT]) {
    for (int i = 0; i < COUNT; i++) {
        values[i] = ((float)i - 95.3F) / 17;
    }
}

static void functions(const Program *program) {
    float in[COUNT];
    fill_reals(in);
    const double(*out)[12] =
        (const double(*)[12])run_compiled(program->name, BLOCKS, THREADS, in, sizeof in);
    for (int i = 0; i < COUNT; i++) {
        double x = in[i];
        double large = in[i] * 1e9F;
        const double expected[] = {exp(x),     log(fabs(x)),      tanh(x),       erf(x),
                                   sin(large), pow(fabs(x), 1.5), fmod(x, 0.3F), atan(x),
                                   exp(x),     log(fabs(x)),      atan(x * 100), cbrt(x)};
        for (int j = 0; j < COUNT_OF(expected); j++) {
            // NVIDIA promises at most 4 units in the last place for any of these.
            EXPECT(fabs(out[i][j] - expected[j]) <=
                   fabs(expected[j]) * (j < 8 ? 0x1p-21 : 0x1p-50));
        }
    }
}

static void integers(const Program *program) {
    int64_t in[COUNT];
    for (uint64_t i = 0; i < COUNT; i++) {
        in[i] = (int64_t)((i + 1) * UINT64_C(0x9e3779b97f4a7c15)) >> (i % 5 * 12);
    }
    const int64_t(*out)[10] =
        (const int64_t(*)[10])run_compiled(program->name, BLOCKS, THREADS, in, sizeof in);
    for (int i = 0; i < COUNT; i++) {
        int64_t a = in[i];
        int32_t b = (int32_t)in[i ^ 1];
        uint32_t u = (uint32_t)b;
        const int64_t expected[] = {
            a / 1000003,
            (int64_t)((uint64_t)a % 12345),
            a / b,
            b / 7 + b % 9,
            (int64_t)(int8_t)a * (uint16_t)b,
            (a >> (b & 63)) ^ (int64_t)((uint64_t)a << (b >> 8 & 63)),
            __builtin_popcountll((uint64_t)a) + 100 * __builtin_clz(u) + 10000 * __builtin_ffs(b),
            u << 13 | u >> 19,
            max_of(a, b) / 2 - min_of((uint32_t)a, u),
            b >> 5 & 0x3ff,
        };
        EXPECT(memcmp(out[i], expected, sizeof expected) == 0);
    }
}

static double rounded(double value, DType dtype) {
    return scalar_from_double(value, dtype).real;
}

static void halves(const Program *program) {
    float in[COUNT];
    fill_reals(in);
    const float(*out)[6] =
        (const float(*)[6])run_compiled(program->name, BLOCKS, THREADS, in, sizeof in);
    for (int i = 0; i < COUNT; i++) {
        for (ptrdiff_t j = 0; j < 2; j++) {
            DType dtype = j ? DTYPE_BF16 : DTYPE_F16;
            double low = rounded(in[i], dtype);
            double high = rounded(2 * in[i] + 1, dtype);
            EXPECT(out[i][2 * j] == low && out[i][2 * j + 1] == rounded(high * high, dtype));
            EXPECT(j || (out[i][4] == fmax(low, -high) && out[i][5] == (float)(low < high)));
        }
    }
}

static void divergence(const Program *program) {
    uint32_t in[COUNT];
    uint32_t steps[COUNT] = {0};
    uint32_t long_ones[BLOCKS] = {0};
    for (uint32_t i = 0; i < COUNT; i++) {
        for (uint32_t n = in[i] = i + 1; n != 1; steps[i]++) {
            n = n % 2 ? 3 * n + 1 : n / 2;
        }
        long_ones[i / THREADS] += steps[i] > 20;
    }
    const uint32_t(*out)[4] =
        (const uint32_t(*)[4])run_compiled(program->name, BLOCKS, THREADS, in, sizeof in);
    for (int i = 0; i < COUNT; i++) {
        uint32_t expected[4] = {0, 0, steps[i - i % 8 + 3] + 1000 * steps[i % 16 < 14 ? i + 2 : i],
                                0};
        for (int lane = 0; lane < 32; lane++) {
            uint32_t other = steps[i - i % 32 + lane];
            expected[0] += lane <= i % 32 ? other : 0;
            expected[1] |= other % 2 << lane;
            expected[3] = (uint32_t)max_of(expected[3], other + 1000 * long_ones[i / THREADS]);
        }
        EXPECT(memcmp(out[i], expected, sizeof expected) == 0);
    }
}

static void total(const Program *program) {
    uint32_t in[4 * COUNT];
    for (uint32_t i = 0; i < 4 * COUNT; i++) {
        in[i] = i + 1;
    }
    const uint32_t *out = run_compiled(program->name, BLOCKS, THREADS, in, sizeof in);
    EXPECT(out[0] == 2 * COUNT * (4 * COUNT + 1) && out[1] == 0);
}

static float small_number(int index) {
    return (float)((index * index + index / 7) % 23 - 11);
}

static void tile_product(const Program *program) {
    uint16_t in[384];
    for (int i = 0; i < COUNT_OF(in); i++) {
        in[i] = f16_from_float(small_number(i));
    }
    const float *out = run_compiled(program->name, 1, 32, in, sizeof in);
    for (int i = 0; i < 256; i++) {
        float sum = 0;
        for (int k = 0; k < 16; k++) {
            sum += small_number(i / 8 % 16 * 16 + k) *
                   small_number(256 + (i < 128 ? i % 8 * 16 + k : k * 8 + i % 8));
        }
        EXPECT(out[i] == sum);
    }
}

static void tf32_product(const Program *program) {
    float in[192];
    for (int i = 0; i < COUNT_OF(in); i++) {
        in[i] = small_number(i) * (1 + 0x1p-12F); // Below what tf32 holds.
    }
    const float *out = run_compiled(program->name, 1, 32, in, sizeof in);
    for (int i = 0; i < 128; i++) {
        float sum = 0;
        for (int k = 0; k < 8; k++) {
            sum += small_number(i / 8 * 8 + k) * small_number(128 + k * 8 + i % 8);
        }
        EXPECT(out[i] == sum);
    }
}

// Each leaves its result in %h0, %r0, %d0 or %p.
static const struct {
    const char *statements;
    uint64_t expected;
} instructions[] = {
    {"shl.b32 %r0, 1, 32;", 0},
    {"shr.s32 %r0, -8, 40;", 0xffffffff},
    {"shr.u16 %h0, 0x8000, 15;", 1},
    {"mul.hi.s64 %d0, -1, 2;", UINT64_MAX},
    {"mul.hi.u32 %r0, -1, -1;", 0xfffffffe},
    {"mad.wide.s32 %d0, -2, 3, 0x100000000;", 0xfffffffa},
    {"rem.s32 %r0, -7, 2;", 0xffffffff},
    {"min.u64 %d0, -1, 5;", 5},
    {"bfe.s32 %r0, 0x80000000, 28, 8;", 0xfffffff8},
    {"bfe.s32 %r0, 0xb0, 4, 4;", 0xfffffffb},
    {"bfi.b32 %r0, 0xab, 0xffffffff, 28, 8;", 0xbfffffff},
    {"prmt.b32 %r0, 0x03028100, 0x07060504, 0x4937;", 0x04ff0307},
    {"shf.r.clamp.b32 %r0, 1, 2, 40;", 2},
    {"shf.l.wrap.b32 %r0, 0x80000000, 2, 33;", 5},
    {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1e;", 0x1e},
    {"szext.wrap.s32 %r0, 0x1a, 36;", 0xfffffffa},
    {"bmsk.clamp.b32 %r0, 28, 40;", 0xf0000000},
    {"add.s16x2 %r0, 0x1ffff, 0x10002;", 0x20001},
    {"max.s16x2 %r0, 0xffff0005, 0x10002;", 0x10005},
    {"min.u16x2 %r0, 0xffff0001, 0x10002;", 0x10001},
    {"brev.b32 %r0, 6;", 0x60000000},
    {"bfind.s32 %r0, -1;", 0xffffffff},
    {"cvt.s32.s8 %r0, 0x180;", 0xffffff80},
    {"cvt.sat.s8.s32 %r0, -300;", 0xffffff80},
    {"cvt.sat.u16.s32 %h0, -1;", 0},
    {"cvt.sat.s32.u64 %r0, -1;", 0x7fffffff},
    {"set.lt.f32.s32 %r0, -1, 0;", 0x3f800000},
    {"setp.lt.u32 %q|%p, -1, 0;", 1},
    {"mov.pred %q, 0; setp.eq.and.s32 %p, 1, 1, !%q;", 1},
    {"st.shared.u8 [tile], 0x80; ld.shared.s8 %h0, [tile];", 0xff80},
    {"cvta.shared.u64 %d1, tile; st.u32 [%d1+4], 9; ld.shared.u32 %r0, [tile+4];", 9},
    {"st.shared.u32 [tile], -5; atom.shared.max.s32 %r1, [tile], 3; atom.shared.cas.b32 %r1, "
     "[tile], 3, 8; ld.shared.u32 %r0, [tile];",
     8},
    {"st.global.u32 [%base], 1; red.global.add.f32 [%base], 0f00000001; ld.global.u32 %r0, "
     "[%base];",
     0},
    {"st.global.u32 [%base], -1; cp.async.ca.shared.global [tile], [%base], 4, 1; "
     "cp.async.wait_all; ld.shared.u32 %r0, [tile];",
     0xff},
    {"list: .branchtargets one, two; mov.u32 %r0, 1; brx.idx %r0, list; one: mov.u32 %r0, 7; two:",
     1},
    {"add.rn.f32 %r0, 0f3f800000, 0f33800000;", 0x3f800000},
    {"add.rp.f32 %r0, 0f3f800000, 0f00000001;", 0x3f800001},
    {"add.rm.f32 %r0, 0f3f800000, 0fbf800000;", 0x80000000},
    {"mul.rz.f32 %r0, 0f7f000000, 0f7f000000;", 0x7f7fffff},
    {"mul.ftz.f32 %r0, 0f80800000, 0f3f000000;", 0x80000000},
    {"sub.f32 %r0, 0f7f800000, 0f7f800000;", 0x7fffffff},
    {"add.sat.f32 %r0, 0f7fc00000, 1.0;", 0},
    {"fma.rn.f32 %r0, 0f3f800001, 0f3f7ffffe, 0fbf800000;", 0xa8800000},
    {"div.rp.f64 %d0, 1.0, 3.0;", 0x3fd5555555555556},
    {"div.approx.f32 %r0, 0f7f000000, 0f7f000000;", 0},
    {"max.f32 %r0, 0f7fc00000, -1.0;", 0xbf800000},
    {"max.NaN.f32 %r0, 0f7fc00000, -1.0;", 0x7fffffff},
    {"min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000},
    {"copysign.f32 %r0, -1.0, 2.0;", 0xc0000000},
    {"setp.ne.f32 %p, 0f7fc00000, 1.0;", 0},
    {"setp.ltu.f32 %p, 0f7fc00000, 1.0;", 1},
    {"testp.subnormal.f32 %p, 0f00000001;", 1},
    {"cvt.rni.s32.f32 %r0, 2.5;", 2},
    {"cvt.rmi.f32.f32 %r0, -0.5;", 0xbf800000},
    {"cvt.rzi.s32.f32 %r0, 0f7fc00000;", 0},
    {"cvt.rzi.s64.f32 %d0, 0f7fc00000;", UINT64_C(1) << 63},
    {"cvt.rzi.s32.f32 %r0, 0f7f800000;", 0x7fffffff},
    {"cvt.rzi.u8.f32 %h0, 300.0;", 255},
    {"cvt.rzi.u32.f32 %r0, -3.0;", 0},
    {"cvt.rn.f32.s64 %r0, 0x4000004000000001;", 0x5e800001},
    {"cvt.rz.f32.u32 %r0, -1;", 0x4f7fffff},
    {"cvt.rn.f16.f32 %h0, 65520.0;", 0x7c00},
    {"cvt.rz.f16.f32 %h0, 70000.0;", 0x7bff},
    {"cvt.rp.f16.f32 %h0, -70000.0;", 0xfbff},
    {"cvt.rn.f16.f32 %h0, 0f33000000;", 0},
    {"cvt.rn.f16.f32 %h0, 0f33000001;", 1},
    {"cvt.rn.f16.f64 %h0, 0d3ff0020000000001;", 0x3c01},
    {"cvt.rn.bf16.f32 %h0, 0f3f818000;", 0x3f82},
    {"cvt.rn.bf16x2.f32 %r0, 1.0, -2.0;", 0x3f80c000},
    {"cvt.rn.relu.f16x2.f32 %r0, 1.0, -2.0;", 0x3c000000},
    {"cvt.rna.tf32.f32 %r0, 0f3f801000;", 0x3f802000},
    {"mov.b16 %h1, 0x3f88; mov.b16 %h2, 0x0080; fma.rn.bf16 %h0, %h1, %h1, %h2;", 0x3f91},
    {"mov.b32 %r1, 0x3c00c000; neg.f16x2 %r0, %r1;", 0xbc004000},
    {"mov.b32 %r1, 0x3c00c000; mov.b32 %r2, 0; setp.gt.f16x2 %q|%p, %r1, %r2;", 1},
    {"mov.b64 %d1, {0x3f800000, 0x40000000}; add.rn.f32x2 %d0, %d1, %d1;", 0x4080000040000000},
    {"mov.b16 %h1, 0x3c00; add.rn.f32.f16 %r0, %h1, 1.0;", 0x40000000},
};

static void single_instructions(const Program *program) {
    (void)program;
    for (int i = 0; i < COUNT_OF(instructions); i++) {
        const char *statements = instructions[i].statements;
        const char *widening = strstr(statements, "%d0")   ? ""
                               : strstr(statements, "%h0") ? "cvt.u64.u16 %d0, %h0;"
                               : strstr(statements, "%r0") ? "cvt.u64.u32 %d0, %r0;"
                                                           : "selp.u64 %d0, 1, 0, %p;";
        char text[512];
        snprintf(text, sizeof text, "%s %s st.global.u64 [%%base], %%d0;", statements, widening);
        OK(launch(load_kernel(wrap_kernel("", text), "k"), 1, 1, fixture.device, NULL));
        uint64_t result;
        download(&result, fixture.device, sizeof result);
        snprintf(text, sizeof text, "%s gives 0x%" PRIx64, statements, result);
        expect_at(result == instructions[i].expected, text, __LINE__);
    }
}

// The error must stay within the ISA's bound, and use a good part of it.
static void approximation(const Program *program) {
    const bool is_tanh = program->variant;
    char text[256];
    snprintf(text, sizeof text,
             "ld.global.f32 %%r0, [%%own]; %s.approx.f32 %%r0, %%r0; st.global.f32 [%%own], %%r0;",
             is_tanh ? "tanh" : "ex2");
    float in[COUNT];
    float out[COUNT];
    fill_reals(in);
    upload(fixture.device, in, sizeof in);
    OK(launch(load_kernel(wrap_kernel("", text), "k"), BLOCKS, THREADS, fixture.device, NULL));
    download(out, fixture.device, sizeof out);
    double worst = 0;
    for (int i = 0; i < COUNT; i++) {
        double x = in[i];
        double exact = is_tanh ? tanh(x) : exp2(x);
        worst = fmax(worst, fabs(out[i] - exact) /
                                (is_tanh ? fabs(exact) * 0x1p-11 : ldexp(2, ilogb(exact) - 23)));
    }
    EXPECT(worst > 0.5 && worst <= 1);
}

const Program result_programs[] = {
    {"functions", .run = functions},
    {"integers", .run = integers},
    {"halves", .run = halves},
    {"divergence", .run = divergence},
    {"total", .run = total},
    {"tile_product", .run = tile_product},
    {"tf32_product", .run = tf32_product},
    {"single_instructions", .run = single_instructions},
    {"approximate_power", .run = approximation},
    {"approximate_tanh", approximation, .variant = true},
    {0},
};
