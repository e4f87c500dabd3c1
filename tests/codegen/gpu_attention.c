// Attention on a GPU against the CPU, at the sizes where its tiling changes course.
#include "base/arena.h"
#include "base/integer.h"
#include "base/scalar.h"
#include "tests/support/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// After one window, each parameter is its own gradient.
static const char model[] =
    "const count = 1\nconst heads = 1\nconst groups = 1\nconst time = 20\nconst keys = time\n"
    "const width = 16\nconst value_width = width\nconst causal = false\nconst rate = 0\n"
    "const bias = 0\nconst frozen = \"\"\nconst run = 0\nconst kinds = 1000\nconst window = none\n"
    "param q = 2 * normal([count, heads, time, width])\n"
    "param k = normal([count, groups, keys, width])\n"
    "param v = normal([count, groups, keys, value_width])\n"
    "state slope = normal([count, heads, time, value_width])\n"
    "fn unless_frozen(x, name) {\n"
    "  if name == frozen {\n    return detach(x)\n  }\n  return x\n}\n"
    "forward {\n"
    "  i, j = arange(time)[:, none], arange(keys)\n"
    // Some rows are masked whole, some in their first tile, and some are only moved far down.
    "  masked = where(i % 5 == 1 or (i % 5 == 2 and j < 64), -inf, (i + 3 * j) % 7 / 4)\n"
    "  biases = [0, masked, where(i % 2 == 0 or j % 2 == 0, -30000.0, 0.0)]\n"
    "  segments = none\n"
    "  if run > 0 {\n"
    "    segments = reshape(arange(count * time) // run * 7 % kinds - 9, [count, time])\n"
    "  }\n"
    "  output y = attention(q, unless_frozen(k, \"k\"), unless_frozen(v, \"v\"), causal=causal,\n"
    "                       bias=biases[bias], dropout=rate, segments=segments, window=window)\n"
    "  loss = sum(y * slope)\n"
    "}\n"
    "optimizer (p, g, lr) {\n  return g\n}\n"
    "train {\n  precision = f16\n  loss_scale = 1\n  lr = 1\n}\n";

static const char *const results[] = {"y", "q", "k", "v"};

typedef struct {
    double *values[COUNT_OF(results)];
    size_t counts[COUNT_OF(results)];
} Results;

static void take_result(Arena *arena, ampc_trainer *trainer, int which, Results *outcome) {
    ampc_tensor tensor = find_tensor(trainer, results[which], which == 0);
    void *bytes = arena_allocate(arena, tensor.bytes, 1);
    CHECK_OK(
        (which ? ampc_read_tensor : ampc_read_output)(trainer, tensor.name, bytes, tensor.bytes));
    DType dtype = (DType)tensor.type;
    outcome->counts[which] = tensor.bytes / (size_t)dtype_size(dtype);
    outcome->values[which] = NEW(arena, double, outcome->counts[which]);
    for (size_t i = 0; i < outcome->counts[which]; i++) {
        outcome->values[which][i] = scalar_to_double(scalar_read(bytes, (int64_t)i, dtype), dtype);
    }
}

// The bounds that model_open declares are those of the newest target, which an older GPU does not
// run.
static ampc_trainer *open_model(Setup setup) {
    if (setup.capability) {
        return model_open(model, setup);
    }
    Step step = model_compile(model, setup);
    ampc_trainer *trainer = step_open(step, setup);
    free(step.bytes);
    return trainer;
}

static Results run_on(Arena *arena, Setup setup, const char *device) {
    setup.device = device;
    ampc_trainer *trainer = open_model(setup);
    Results outcome;
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    take_result(arena, trainer, 0, &outcome);
    CHECK_OK(ampc_train(trainer, 1));
    CHECK_INTEGER(next_report(trainer).step, 1);
    for (int i = 1; i < COUNT_OF(results); i++) {
        take_result(arena, trainer, i, &outcome);
    }
    ampc_close(trainer);
    return outcome;
}

// The tolerance is a share of the result's largest element. Returns how many products went to
// cuBLASLt.
static int64_t compare(Setup setup, double tolerance) {
    Arena arena = {0};
    Results expected = run_on(&arena, setup, "cpu");
    int64_t matmuls = simulator_counters().matmul_launches;
    Results actual = run_on(&arena, setup, "cuda");
    for (int which = 0; which < COUNT_OF(results); which++) {
        const double *wanted = expected.values[which];
        double largest = 0;
        for (size_t i = 0; i < expected.counts[which]; i++) {
            largest = fmax(largest, fabs(wanted[i]));
        }
        CHECK(largest > 0 && isfinite(largest));
        for (size_t i = 0; i < expected.counts[which]; i++) {
            double got = actual.values[which][i];
            if (!(fabs(got - wanted[i]) <= tolerance * largest)) {
                fail_at(PLACE(got), "%s[%zu] is %g, not %g", results[which], i, got, wanted[i]);
            }
        }
    }
    arena_release(&arena);
    return simulator_counters().matmul_launches - matmuls;
}

// The two devices round scores and weights at different points. These allow 8 roundings.
#define F16 0x1p-8
#define BF16 0x1p-5

#define EXPECT_WHOLE(tolerance, ...) \
    CHECK_INTEGER(compare((Setup){.defines = {__VA_ARGS__}, .capability = 80}, tolerance), 0)
#define EXPECT_PRODUCTS(tolerance, ...) \
    CHECK(compare((Setup){.defines = {__VA_ARGS__}}, tolerance) > 0)

TestSuite(gpu_attention, .init = require_simulator);

Test(gpu_attention, causal_over_several_blocks) {
    EXPECT_WHOLE(F16, "time=150", "width=64", "causal=true");
}

Test(gpu_attention, a_long_scan_in_few_blocks) {
    EXPECT_WHOLE(F16, "time=70", "keys=260", "rate=0.25");
}

Test(gpu_attention, whole_tiles) {
    EXPECT_WHOLE(BF16, "time=128", "width=32", "precision=bf16");
}

Test(gpu_attention, grouped_and_wide) {
    EXPECT_WHOLE(BF16, "time=37", "keys=70", "width=128", "heads=2", "precision=bf16");
}

Test(gpu_attention, more_keys_than_a_causal_mask_shows) {
    EXPECT_WHOLE(F16, "time=9", "keys=67", "count=2", "heads=4", "groups=2", "width=8",
                 "value_width=24", "causal=true");
}

Test(gpu_attention, more_queries_than_keys) {
    EXPECT_WHOLE(F16, "time=70", "keys=3", "width=104", "value_width=40", "causal=true",
                 "frozen=\"k\"");
}

Test(gpu_attention, masks_and_dropout) {
    EXPECT_WHOLE(F16, "time=21", "keys=75", "heads=2", "bias=1", "rate=0.25");
}

Test(gpu_attention, a_huge_bias) {
    EXPECT_WHOLE(F16, "time=19", "bias=2", "causal=true", "frozen=\"v\"");
}

Test(gpu_attention, segments_that_come_back) {
    EXPECT_WHOLE(F16, "time=200", "count=2", "width=8", "run=45", "kinds=4");
}

Test(gpu_attention, segments_with_every_option) {
    EXPECT_WHOLE(F16, "time=170", "heads=2", "width=8", "run=75", "causal=true", "window=30",
                 "rate=0.25");
}

// Some of k waits in shared memory.
Test(gpu_attention, wide_with_every_option) {
    EXPECT_WHOLE(F16, "time=70", "heads=2", "width=128", "run=45", "causal=true", "window=30",
                 "rate=0.25");
    EXPECT_WHOLE(BF16, "time=40", "width=120", "run=25", "precision=bf16");
}

typedef struct {
    double instructions[3]; // Of the forward kernel, and of the two for the gradients.
    int count;
} Kernels;

static void note_launch(void *context, const char *line) {
    Kernels *kernels = context;
    const char *field = "\"instructions\":";
    if (strstr(line, "\"attention_") && kernels->count < COUNT_OF(kernels->instructions)) {
        kernels->instructions[kernels->count++] = strtod(strstr(line, field) + strlen(field), NULL);
    }
}

static Kernels count_kernels(Setup setup) {
    setup.device = "cuda";
    setup.capability = 80;
    ampc_trainer *trainer = open_model(setup);
    Kernels kernels = {0};
    simulator_watch(note_launch, &kernels);
    CHECK_OK(ampc_train(trainer, 1));
    next_report(trainer);
    simulator_watch(NULL, NULL);
    ampc_close(trainer);
    CHECK_INTEGER(kernels.count, COUNT_OF(kernels.instructions));
    return kernels;
}

#define KERNELS(...) count_kernels((Setup){.defines = {__VA_ARGS__}})

static void check_each_below(Kernels kernels, double factor, Kernels others) {
    for (int i = 0; i < kernels.count; i++) {
        CHECK(kernels.instructions[i] < factor * others.instructions[i]);
    }
}

Test(gpu_attention, masked_tiles_are_skipped) {
    Kernels whole = KERNELS("time=512", "causal=true", "run=512");
    check_each_below(KERNELS("time=512", "causal=true", "run=50"), 0.5, whole);
    check_each_below(KERNELS("time=512", "causal=true", "window=30"), 0.5, whole);
}

Test(gpu_attention, dropout_adds_few_instructions) {
    Kernels plain = KERNELS("time=256", "width=64", "causal=true");
    check_each_below(KERNELS("time=256", "width=64", "causal=true", "rate=0.1"), 1.7, plain);
}

Test(gpu_attention, bits_repeat_and_a_nan_keeps_to_its_row) {
    Setup setup = {"cuda", .defines = {"time=70", "heads=2", "width=8"}, .capability = 80};
    Step step = model_compile(model, setup);
    const char *seeds[] = {"1", "7"}; // Of the order of blocks and warps.
    uint32_t checksums[COUNT_OF(seeds)];
    for (int i = 0; i < COUNT_OF(seeds); i++) {
        simulator_set("seed", seeds[i]);
        ampc_trainer *trainer = step_open(step, setup);
        CHECK_OK(ampc_train(trainer, 1));
        checksums[i] = checksum_tensors(trainer);
        const double q[2 * 70 * 8] = {NAN};
        write_values(trainer, "q", q, COUNT_OF(q));
        CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
        CHECK(isnan(read_output(trainer, "y", 7)) && isfinite(read_output(trainer, "y", 8)));
        ampc_close(trainer);
    }
    CHECK_INTEGER(checksums[0], checksums[1]);
    free(step.bytes);
}

Test(gpu_attention, f32_is_made_of_products) {
    EXPECT_PRODUCTS(1e-5, "precision=f32", "causal=true");
}

Test(gpu_attention, an_older_gpu_finds_a_target_of_products) {
    simulator_set("chip", "sm_75");
    EXPECT_PRODUCTS(F16, "heads=2", "causal=true");
}
