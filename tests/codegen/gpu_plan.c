// The CUDA plans of full-size models, in counts and bytes. They are only planned, never run.
#include "base/padding.h"
#include "codegen/gpu/plans.h"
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

static bool is_aligned(const Plan *plan, Matrix matrix, int64_t rows, int64_t columns) {
    int64_t start =
        plan->buffers.items[matrix.buffer].offset / dtype_size(matrix.dtype) + matrix.start;
    int64_t length = matrix.transposed ? rows : columns;
    return (start | matrix.leading | matrix.batch_stride | length) % PRODUCT_MULTIPLE == 0;
}

static void tally_product(const Plan *plan, const Gemm *gemm, Tally *tally) {
    tally->products++;
    tally->bytes += gemm->bytes;
    tally->misaligned += !dtype_is_narrow(gemm->left.dtype) ||
                         !is_aligned(plan, gemm->left, gemm->m, gemm->k) ||
                         !is_aligned(plan, gemm->right, gemm->k, gemm->n) ||
                         !is_aligned(plan, gemm->result, gemm->m, gemm->n);
    tally->biased += gemm->bias != NONE;
    tally->accumulated += gemm->accumulates;
}

static Tally tally_list(const Plan *plan, ListKind list) {
    Tally tally = {0};
    for (int at = 0; at < plan->lists[list].count; at++) {
        const Wave *wave = &plan->lists[list].items[at];
        int attentions = 0;
        for (int i = 0; i < wave->calls.count; i++) {
            attentions +=
                plan->kernels.items[wave->calls.items[i].kernel]->kind == KERNEL_ATTENTION;
            tally.bytes += wave->calls.items[i].bytes;
        }
        tally.launches += attentions + (wave->calls.count > attentions) + wave->gemms.count;
        for (int i = 0; i < wave->gemms.count; i++) {
            tally_product(plan, &wave->gemms.items[i], &tally);
        }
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
    CHECK(plan->memory_bytes <= INT64_C(5600) << 20);

    // Four linear layers in each block, and the tied embedding.
    CHECK_INTEGER(micro.products, 3 * (4 * 12 + 1));
    CHECK_INTEGER(micro.misaligned, 0);
    CHECK_INTEGER(micro.biased, 4 * 12);
    CHECK_INTEGER(micro.accumulated, 4 * 12 + 1);

    // `first`, `next` and `evaluate` each have the logits, and no list has a second buffer for
    // their gradient, an f32 copy of them, or a copy of the embedding's gradient or of its 16 bits.
    const int64_t logits = INT64_C(8) * 1024 * 50264;
    CHECK_INTEGER(count_temporaries(plan, 2 * logits), 3);
    CHECK_INTEGER(count_temporaries(plan, 4 * logits), 0);
    for (int64_t size = 2; size <= 4; size += 2) {
        CHECK_INTEGER(count_temporaries(plan, size * 50257 * 768), 0);
        CHECK_INTEGER(count_temporaries(plan, size * 50264 * 768), 0);
    }
}

Test(gpu_plan, every_product_of_a_convolution_suits_tensor_cores) {
    // Three for each layer, but the images need no gradient.
    const struct {
        const char *path;
        int products;
    } models[] = {{"bench/convnet.ir", 3 * 3 - 1}, {"models/resnet18.ir", 3 * 21 - 1}};
    for (int i = 0; i < COUNT_OF(models); i++) {
        const Plan *plan = plan_model(models[i].path, (const char *[]){NULL}, 1).plans[0];
        Tally tally = tally_list(plan, LIST_FIRST);
        CHECK_INTEGER(tally.products, models[i].products);
        CHECK_INTEGER(tally.misaligned, 0);
    }
}
