// What fusion and the memory plan achieve, in counts and bytes.
#include "base/integer.h"
#include "tests/passes/lowering.h"

#include <string.h>

static const char residual[] =
    "const batch = 512\nconst layers = 2\nconst width = 256\n"
    "input x : f32[batch, width]\ninput label : i32[batch]\n"
    "fn block(h) {\n  return h + linear@down(gelu(linear@up(layer_norm@norm(h), 4 * width)), "
    "width)\n}\n"
    "forward {\n  h = x\n  for i in 0..layers {\n    h = block@h.{i}(h)\n  }\n"
    "  loss = cross_entropy(linear@head(h, 100), label)\n}\n"
    "optimizer (p, g, lr) {\n  return adamw(p, g, lr)\n}\n"
    "train {\n  accumulate = 2\n  clip = by_norm(1)\n  lr = 0.1\n}\n";

static const PlanOptions for_cpu = {.fuse = true};
static const PlanOptions for_gpu = {.fuse = true, .library_gemms = true};

static int count_calls(const Plan *plan, ListKind list, KernelKind kind, int64_t columns) {
    int count = 0;
    for (int at = 0; at < plan->lists[list].count; at++) {
        const Wave *wave = &plan->lists[list].items[at];
        for (int i = 0; i < wave->calls.count; i++) {
            const Kernel *kernel = plan->kernels.items[wave->calls.items[i].kernel];
            count += kernel->kind == kind && kernel->columns == columns;
        }
    }
    return count;
}

static double bytes_per_parameter(const Plan *plan) {
    int64_t bytes = 0;
    for (int at = 0; at < plan->lists[LIST_CLOSE].count; at++) {
        const Wave *wave = &plan->lists[LIST_CLOSE].items[at];
        for (int i = 0; i < wave->calls.count; i++) {
            bytes += wave->calls.items[i].bytes;
        }
    }
    int64_t parameters = 0;
    for (VariableId id = 0; id < plan->program->variables.count; id++) {
        const Variable *variable = &plan->program->variables.items[id];
        parameters += variable->trained ? type_elements(variable->type) : 0;
    }
    return (double)bytes / (double)parameters;
}

Test(plan, the_update_is_two_sweeps) {
    // The first reads the gradient. The second reads it with the weight and two moments, and writes
    // those three and the 16-bit copy.
    const struct {
        const char *define;
        double bytes;
    } cases[] = {{NULL, 34},
                 {"clip=none", 34},
                 {"clip=by_norm(1, order=inf)", 34},
                 {"clip=by_value(1)", 34},
                 {"ema=0.9", 42},
                 {"master_weights=false", 28},
                 {"precision=f32", 32}};
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CHECK_NEAR(
            bytes_per_parameter(plan_create(lowered(&arena, residual, cases[i].define), for_gpu)),
            cases[i].bytes, 0.05);
    }
    arena_release(&arena);
}

Test(plan, depth_adds_neither_update_launches_nor_layer_kernels) {
    Arena arena = {0};
    const Plan *shallow = plan_create(lowered(&arena, residual, "layers=4"), for_gpu);
    const Plan *deep = plan_create(lowered(&arena, residual, "layers=30"), for_gpu);
    CHECK_INTEGER(deep->lists[LIST_CLOSE].count, shallow->lists[LIST_CLOSE].count);
    CHECK_INTEGER(deep->kernels.count, shallow->kernels.count);
    arena_release(&arena);
}

Test(plan, a_norm_or_a_cross_entropy_with_its_gradient_is_one_kernel) {
    Arena arena = {0};
    const Plan *plan = plan_create(lowered(&arena, residual, NULL), for_gpu);
    CHECK_INTEGER(count_calls(plan, LIST_NEXT, KERNEL_ROW, 104), 1); // The 100 classes, padded.
    // Two forward, and one backward: the input needs no gradient.
    CHECK_INTEGER(count_calls(plan, LIST_NEXT, KERNEL_ROW, 256), 3);
    arena_release(&arena);
}

Test(plan, products_add_weight_gradients_to_their_accumulators) {
    Arena arena = {0};
    const Plan *plan = plan_create(lowered(&arena, residual, NULL), for_gpu);
    for (int list = LIST_FIRST; list <= LIST_NEXT; list++) {
        int direct = 0;
        for (int at = 0; at < plan->lists[list].count; at++) {
            const Wave *wave = &plan->lists[list].items[at];
            for (int i = 0; i < wave->gemms.count; i++) {
                bool is_direct =
                    wave->gemms.items[i].result.buffer < plan->program->variables.count;
                CHECK(wave->gemms.items[i].accumulates == (is_direct && list == LIST_NEXT));
                direct += is_direct;
            }
        }
        CHECK_INTEGER(direct, 5);
    }
    arena_release(&arena);
}

Test(plan, convolutions_stay_channels_last) {
    const char *model =
        "const batch = 2\ninput x : f32[batch, 16, 6, 6]\nforward {\n"
        "  h = max_pool2d(silu(batch_norm(conv2d@a(x, 16, 3, padding=1))), 2)\n"
        "  loss = conv2d@c(h + conv2d@b(h, 16, 3, padding=1, groups=16), 16, 3)\n}\n"
        "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\ntrain {\n  lr = 1\n}\n";
    Arena arena = {0};
    const Plan *plan = plan_create(lowered(&arena, model, NULL), for_cpu);
    // Channels first, the norm would reduce rows of 36 pixels, and the pool rows of 4.
    CHECK_INTEGER(count_calls(plan, LIST_FIRST, KERNEL_ROW, 36), 0);
    CHECK_INTEGER(count_calls(plan, LIST_FIRST, KERNEL_ROW, 4), 0);
    CHECK(count_calls(plan, LIST_FIRST, KERNEL_MAP, 16) > 0);
    // The depthwise one is no product.
    CHECK_INTEGER(count_calls(plan, LIST_FIRST, KERNEL_PRODUCT, 1), 0);
    arena_release(&arena);
}

Test(plan, no_product_of_a_convolution_stores_its_patches_on_the_cpu) {
    const char *model =
        "const batch = 2\nconst options = [3, 1, 1, 1]\ninput x : f32[batch, 16, 48, 48]\n"
        "forward {\n  kernel, stride, dilation, groups = options\n"
        "  loss = conv2d@b(conv2d@a(x, 16, 1), 16, kernel, stride, 1, dilation, groups) ** 2\n}\n"
        "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\ntrain {\n  lr = 1\n}\n";
    const char *options[] = {NULL, "options=[5, 2, 1, 1]", "options=[3, 1, 2, 1]",
                             "options=[5, 2, 2, 1]", "options=[3, 1, 1, 2]"};
    // The patches take at least 5 times as much as x does in 16 bits; x in f32 takes twice.
    const int64_t x_bytes = INT64_C(2) * 16 * 48 * 48 * 2;
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(options); i++) {
        const Plan *plan = plan_create(lowered(&arena, model, options[i]), for_cpu);
        for (BufferId id = 0; id < plan->buffers.count; id++) {
            CHECK(plan->buffers.items[id].bytes < 3 * x_bytes);
        }
    }
    arena_release(&arena);
}

Test(plan, a_long_sum_with_a_small_result_is_split_on_the_cpu) {
    Arena arena = {0};
    const Plan *plan = plan_create(lowered(&arena, residual, "batch=4096"), for_cpu);
    int split = 0;
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        Product product = plan->kernels.items[id]->product;
        split += product.batch > 1;
        CHECK(product.batch <= 1 || (product.m == 100 && product.batch * product.k == 4096));
    }
    CHECK_INTEGER(split, 1); // The gradient of the head's weight.
    arena_release(&arena);
}

static int64_t activation_bytes(const Plan *plan) {
    int64_t end = 0;
    for (VariableId id = 0; id < plan->program->variables.count; id++) {
        end = max_of(end, plan->buffers.items[id].offset + plan->buffers.items[id].bytes);
    }
    return plan->memory_bytes - end;
}

Test(plan, recomputing_at_least_halves_the_activations_of_gpt2) {
    const char *model = "import \"" SOURCE_DIR "/models/gpt2.ir\"\n";
    const int64_t logits = INT64_C(2) * 1024 * 50257;
    Arena arena = {0};
    int64_t kept = activation_bytes(plan_create(lowered(&arena, model, NULL), for_gpu));
    int64_t rebuilt =
        activation_bytes(plan_create(lowered(&arena, model, "recompute=[\"*.h.*\"]"), for_gpu));
    CHECK(2 * (rebuilt - logits) <= kept - logits);
    arena_release(&arena);
}

static bool takes_any(const Attention *attention) {
    (void)attention;
    return true;
}

static int64_t largest_temporary(const Plan *plan) {
    int64_t bytes = 0;
    for (BufferId id = plan->program->variables.count; id < plan->buffers.count; id++) {
        bytes = max_of(bytes, plan->buffers.items[id].bytes);
    }
    return bytes;
}

Test(plan, whole_attention_stores_no_scores_and_copies_no_heads) {
    const char *model = "import \"" SOURCE_DIR "/bench/gpt.ir\"\n";
    const int64_t scores = INT64_C(8) * 6 * 2048 * 2048;
    Arena arena = {0};
    const Program *program = lowered(&arena, model, "time=2048");
    PlanOptions options[] = {for_cpu, for_gpu};
    for (int i = 0; i < COUNT_OF(options); i++) {
        CHECK(largest_temporary(plan_create(program, options[i])) >= scores);
        options[i].takes_attention = takes_any;
        const Plan *plan = plan_create(program, options[i]);
        CHECK(largest_temporary(plan) < scores);
        CHECK_INTEGER(count_calls(plan, LIST_NEXT, KERNEL_ATTENTION, 2048), 2 * 4);
        for (KernelId id = 0; id < plan->kernels.count; id++) {
            const Kernel *kernel = plan->kernels.items[id];
            if (kernel->kind == KERNEL_ATTENTION) {
                Attention attention = kernel->attention;
                CHECK_INTEGER(attention.v.slot, attention.q.slot);
                bool is_forward = attention.part == ATTENTION_FORWARD;
                CHECK(is_forward ||
                      attention.v_gradient.position_stride == attention.v.position_stride);
            }
        }
    }
    arena_release(&arena);
}

typedef struct {
    int first, last; // Waves; `last` is 0 for a buffer that the list does not use.
} Life;

static void note_use(Life *lives, BufferId id, int wave) {
    if (id != NONE) {
        lives[id] = (Life){lives[id].last ? lives[id].first : wave + 1, wave + 1};
    }
}

static void check_no_overlap(Arena *arena, const Plan *plan, const LaunchList *list) {
    Life *lives = NEW(arena, Life, plan->buffers.count);
    for (int at = 0; at < list->count; at++) {
        const Wave *wave = &list->items[at];
        for (int i = 0; i < wave->calls.count; i++) {
            const Call *call = &wave->calls.items[i];
            for (int slot = 0; slot < plan->kernels.items[call->kernel]->slots.count; slot++) {
                note_use(lives, call->arguments[slot].buffer, at);
            }
        }
        for (int i = 0; i < wave->gemms.count; i++) {
            note_use(lives, wave->gemms.items[i].left.buffer, at);
            note_use(lives, wave->gemms.items[i].right.buffer, at);
            note_use(lives, wave->gemms.items[i].result.buffer, at);
            note_use(lives, wave->gemms.items[i].bias, at);
        }
    }
    for (VariableId id = 0; id < plan->program->variables.count; id++) {
        lives[id] = (Life){1, list->count + 1};
    }
    for (BufferId a = 0; a < plan->buffers.count; a++) {
        Buffer one = plan->buffers.items[a];
        CHECK(one.offset + one.bytes <= plan->memory_bytes);
        for (BufferId b = 0; b < a && lives[a].last; b++) {
            Buffer other = plan->buffers.items[b];
            bool at_once = lives[b].last >= lives[a].first && lives[a].last >= lives[b].first;
            CHECK(!at_once || one.offset >= other.offset + other.bytes ||
                  other.offset >= one.offset + one.bytes);
        }
    }
}

Test(plan, live_buffers_never_overlap) {
    Arena arena = {0};
    const Program *program = lowered(&arena, residual, "recompute=[\"h.1\"]");
    const PlanOptions options[] = {for_cpu, for_gpu, {0}, {.library_gemms = true}};
    for (int i = 0; i < COUNT_OF(options); i++) {
        const Plan *plan = plan_create(program, options[i]);
        for (int list = 0; list < LIST_COUNT; list++) {
            check_no_overlap(&arena, plan, &plan->lists[list]);
        }
    }
    arena_release(&arena);
}

Test(plan, no_kernel_tries_all_the_operands_of_a_wide_concat) {
    Arena arena = {0};
    const Program *program =
        lowered(&arena,
                "input x : f32[4, 8]\nforward {\n  states = []\n  h = x\n  for t in 0..150 {\n"
                "    h = tanh(linear@step(h, 8))\n    states = states + [h]\n  }\n"
                "  output all = stack(states, 1)\n}\n",
                NULL);
    const Plan *plan = plan_create(program, for_cpu);
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        CHECK(plan->kernels.items[id]->slots.count <= 20);
    }
    arena_release(&arena);
}
