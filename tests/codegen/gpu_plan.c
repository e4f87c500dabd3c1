// The CUDA plans of full-size models, in counts and bytes. They are only planned, never run.
#include "base/padding.h"
#include "codegen/gpu/library.h"
#include "codegen/gpu/plans.h"
#include "codegen/gpu/whole.h"
#include "passes/pipeline.h"
#include "tests/support/check.h"

#include <string.h>

static Arena arena;

static void release(void) {
    arena_release(&arena);
}

TestSuite(gpu_plan, .fini = release);

// The defines end with NULL.
static GpuPlans plan_model(const char *path, const char *const *defines, int most) {
    Recipe recipe = {.for_cuda = true};
    for (; *defines; defines++) {
        PUSH(&arena, recipe.defines, *defines);
    }
    Error error;
    CHECK(source_read(&arena, &recipe.sources, arena_format(&arena, SOURCE_DIR "/%s", path), path,
                      &error));
    Program *program = pipeline_read(&arena, &recipe.sources, &recipe.defines, &error);
    GpuPlans gpus = {0};
    CHECK(program && pipeline_lower(program, STAGE_COUNT - 1, &error) &&
          gpu_make_plans(program, &recipe, most, &gpus, &error));
    return gpus;
}

typedef struct {
    int64_t launches, bytes;
    int64_t products, misaligned, biased, accumulated;
} Tally;

static bool is_aligned(StepMatrix matrix, int64_t rows, int64_t columns) {
    int64_t start = matrix.offset / dtype_size((DType)matrix.dtype);
    int64_t length = matrix.transposed ? rows : columns;
    return (start | matrix.leading | matrix.batch_stride | length) % PRODUCT_MULTIPLE == 0;
}

static void tally_product(StepGemm gemm, Tally *tally) {
    tally->products++;
    tally->misaligned +=
        !dtype_is_narrow((DType)gemm.left.dtype) || !is_aligned(gemm.left, gemm.m, gemm.k) ||
        !is_aligned(gemm.right, gemm.k, gemm.n) || !is_aligned(gemm.result, gemm.m, gemm.n);
    tally->biased += gemm.bias != NO_BIAS;
    tally->accumulated += gemm.accumulates;
}

static Tally tally_list(const Plan *plan, ListKind list) {
    Tally tally = {0};
    for (int at = 0; at < plan->lists[list].count; at++) {
        const Wave *wave = &plan->lists[list].items[at];
        bool has_fused = false;
        for (const Call *call = wave->calls.items; call < wave->calls.items + wave->calls.count;
             call++) {
            KernelKind kind = plan->kernels.items[call->kernel]->kind;
            has_fused |= !is_whole(kind);
            tally.launches += is_whole(kind);
            tally.bytes += call->bytes;
            if (kind == KERNEL_LIBRARY) {
                tally_product(gpu_describe_gemm(plan, call), &tally);
            }
        }
        tally.launches += has_fused;
    }
    return tally;
}

static int64_t count_parameters(const Program *program) {
    int64_t count = 0;
    for (VariableId id = 0; id < program->variables.count; id++) {
        count += program->variables.items[id].trained
                     ? type_elements(program->variables.items[id].type)
                     : 0;
    }
    return count;
}

// Of all lists together.
static int count_temporaries(const Plan *plan, int64_t bytes) {
    int count = 0;
    for (BufferId id = plan->program->variables.count; id < plan->buffers.count; id++) {
        count += plan->buffers.items[id].bytes == bytes;
    }
    return count;
}

Test(gpu_plan, of_gpt2_124m) {
    const char *sizes[] = {"vocab=50257", "width=768", "heads=12", "layers=12", "time=1024", NULL};
    const Plan *plan = plan_model("bench/gpt.ir", sizes, 1).plans[0];
    Tally micro = tally_list(plan, LIST_NEXT);
    Tally update = tally_list(plan, LIST_CLOSE);
    // The targets are 500 launches, 6, 38.5 bytes and 7 GiB.
    CHECK(micro.launches <= 280 && tally_list(plan, LIST_FIRST).launches <= 280);
    CHECK_INTEGER(update.launches, 6);
    CHECK_NEAR((double)update.bytes / (double)count_parameters(plan->program), 34, 0.05);
    CHECK(plan->memory_bytes <= INT64_C(5600) << 20 && micro.bytes <= INT64_C(25400) * 1000 * 1000);

    // Four linear layers in each block, and the tied embedding.
    CHECK_INTEGER(micro.products, 3 * (4 * 12 + 1));
    CHECK_INTEGER(micro.misaligned, 0);
    CHECK_INTEGER(micro.biased, 4 * 12);
    CHECK_INTEGER(micro.accumulated, 4 * 12 + 1);

    // `first` and `next` each have the logits, and `evaluate` only pieces. No list has a buffer for
    // their gradient, an f32 copy of them, or a copy of the embedding's gradient or of its 16 bits.
    const int64_t logits = INT64_C(8) * 1024 * 50264;
    CHECK_INTEGER(count_temporaries(plan, 2 * logits), 2);
    CHECK_INTEGER(count_temporaries(plan, 4 * logits), 0);
    for (int64_t size = 2; size <= 4; size += 2) {
        CHECK_INTEGER(count_temporaries(plan, size * 50257 * 768), 0);
        CHECK_INTEGER(count_temporaries(plan, size * 50264 * 768), 0);
    }
}

static int64_t count_scratch(const char *layers, const char *quantize) {
    const char *defines[] = {layers, quantize, NULL};
    const Plan *plan = plan_model("models/llama.ir", defines, 1).plans[0];
    return plan->memory_bytes - plan->lazy_offset;
}

// The two that read one input are decoded side by side.
Test(gpu_plan, nf4_weights_take_turns_in_one_scratch) {
    const int64_t matrix = INT64_C(2) * 4096 * 11008;
    int64_t added =
        count_scratch("layers=4", "quantize=nf4") - count_scratch("layers=4", "quantize=none");
    CHECK(added > 0 && added <= 2 * matrix);
}

static void check_resnet18(const Plan *plan) {
    Tally tally = tally_list(plan, LIST_FIRST);
    // The targets are 6.5 GB and 1.3 GiB.
    CHECK(tally.bytes <= INT64_C(5800) * 1000 * 1000 && plan->memory_bytes <= INT64_C(900) << 20);
    CHECK_INTEGER(tally.products, 3 * 4); // Of the head, and of the three layers of 1 x 1.
    CHECK_INTEGER(tally.misaligned, 0);
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        const Kernel *kernel = plan->kernels.items[id];
        CHECK(kernel->kind != KERNEL_WHOLE || gpu_whole_grid(&arena, kernel).blocks >= 132);
    }
}

Test(gpu_plan, of_resnet18) {
    GpuPlans gpus = plan_model("models/resnet18.ir", (const char *[]){NULL}, 2);
    CHECK_INTEGER(gpus.capabilities[1], 75);
    check_resnet18(gpus.plans[0]);
    check_resnet18(gpus.plans[1]);
}
