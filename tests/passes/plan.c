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
            bytes_per_parameter(planned(lowered(&arena, residual, cases[i].define), FOR_GPU)),
            cases[i].bytes, 0.05);
    }
    arena_release(&arena);
}

Test(plan, depth_adds_neither_update_launches_nor_layer_kernels) {
    Arena arena = {0};
    const Plan *shallow = planned(lowered(&arena, residual, "layers=4"), FOR_GPU);
    const Plan *deep = planned(lowered(&arena, residual, "layers=30"), FOR_GPU);
    CHECK_INTEGER(deep->lists[LIST_CLOSE].count, shallow->lists[LIST_CLOSE].count);
    CHECK_INTEGER(deep->kernels.count, shallow->kernels.count);
    arena_release(&arena);
}

Test(plan, a_norm_or_a_cross_entropy_with_its_gradient_is_one_kernel) {
    Arena arena = {0};
    const Plan *plan = planned(lowered(&arena, residual, NULL), FOR_GPU);
    CHECK_INTEGER(count_calls(plan, LIST_NEXT, KERNEL_ROW, 104), 1); // The 100 classes, padded.
    // Two forward, and one backward: the input needs no gradient.
    CHECK_INTEGER(count_calls(plan, LIST_NEXT, KERNEL_ROW, 256), 3);
    arena_release(&arena);
}

Test(plan, products_add_weight_gradients_to_their_accumulators) {
    Arena arena = {0};
    const Plan *plan = planned(lowered(&arena, residual, NULL), FOR_GPU);
    for (int list = LIST_FIRST; list <= LIST_NEXT; list++) {
        int direct = 0;
        for (int at = 0; at < plan->lists[list].count; at++) {
            const Wave *wave = &plan->lists[list].items[at];
            for (const Call *call = wave->calls.items; call < wave->calls.items + wave->calls.count;
                 call++) {
                const WholeResult *result = plan->kernels.items[call->kernel]->whole.results.items;
                bool is_direct = result && call->arguments[result->tensor.slot].buffer <
                                               plan->program->variables.count;
                CHECK(!result || result->accumulates == (is_direct && list == LIST_NEXT));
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
    const Plan *plan = planned(lowered(&arena, model, NULL), FOR_CPU);
    // Channels first, the norm would reduce rows of 36 pixels, and the pool rows of 4.
    CHECK_INTEGER(count_calls(plan, LIST_FIRST, KERNEL_ROW, 36), 0);
    CHECK_INTEGER(count_calls(plan, LIST_FIRST, KERNEL_ROW, 4), 0);
    CHECK(count_calls(plan, LIST_FIRST, KERNEL_MAP, 16) > 0);
    // The depthwise one is no product.
    CHECK_INTEGER(count_calls(plan, LIST_FIRST, KERNEL_PRODUCT, 1), 0);
    arena_release(&arena);
}

// The loads of a list's maps and rows that take each lane from a place of its own.
static int count_gathers(const Plan *plan, ListKind list, int64_t least_points) {
    int count = 0;
    for (int at = 0; at < plan->lists[list].count; at++) {
        const Wave *wave = &plan->lists[list].items[at];
        for (int i = 0; i < wave->calls.count; i++) {
            const Kernel *kernel = plan->kernels.items[wave->calls.items[i].kernel];
            if ((kernel->kind != KERNEL_MAP && kernel->kind != KERNEL_ROW) ||
                wave->calls.items[i].rows * kernel->columns < least_points) {
                continue;
            }
            for (ValueId id = 0; id < kernel->values.count; id++) {
                const Value *value = &kernel->values.items[id];
                int64_t stride;
                count += value->kind == VALUE_LOAD &&
                         !(index_stride(&kernel->indices, value->index, LOOP_COLUMN, &stride) &&
                           stride <= 1);
            }
        }
    }
    return count;
}

Test(plan, large_maps_load_whole_vectors) {
    static const char *const losses[] = {
        // A layer that works channels-last between two convolutions.
        "conv2d@c(permute(linear@l(permute(p, [0, 2, 3, 1]), 16), [0, 3, 1, 2]) + p, 1, 1)",
        // What a U-Net has between them.
        "conv2d@c(upsample(group_norm(p, 2), 2), 1, 1)",
        "conv2d@c(interpolate(p, [20, 24], mode=\"bilinear\"), 1, 1)",
        // Rotary angles, which come out of a product transposed.
        "matmul(h * cos(transpose(matmul(t[:, :1], t[:1]), 0, 1)), h)",
        // Scores of attention, with a bias from a table and the gradient of transposed keys.
        "matmul(softmax(matmul(h, transpose(h * h, 2, 3)) + transpose(t, 0, 1)), h)",
    };
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(losses); i++) {
        const char *model = arena_format(
            &arena,
            "input x : f32[4, 1, 16, 16]\ninput t : f32[16, 16]\nparam h = ones([4, 16, 16, 16])\n"
            "forward {\n  p = conv2d@a(x, 16, 1)\n  loss = %s\n}\n"
            "optimizer (p, g, lr) {\n  return p - g\n}\ntrain {\n  lr = 1\n}\n",
            losses[i]);
        const Plan *plan = planned(lowered(&arena, model, "precision=f32"), FOR_CPU);
        check_integer(PLACE(losses[i]), count_gathers(plan, LIST_FIRST, INT64_C(4) * 16 * 16 * 16),
                      0);
    }
    arena_release(&arena);
}

static int count_exponentials(const Plan *plan, ListKind list) {
    int count = 0;
    for (int at = 0; at < plan->lists[list].count; at++) {
        const Wave *wave = &plan->lists[list].items[at];
        for (int i = 0; i < wave->calls.count; i++) {
            const Kernel *kernel = plan->kernels.items[wave->calls.items[i].kernel];
            for (ValueId id = 0; kernel->columns == 1024 && id < kernel->values.count; id++) {
                count += kernel->values.items[id].op == OP_EXP;
            }
        }
    }
    return count;
}

Test(plan, a_gelu_shares_its_exponential_with_its_gradient_where_that_takes_no_memory) {
    Arena arena = {0};
    const Plan *single = planned(lowered(&arena, residual, "precision=f32"), FOR_CPU);
    CHECK_INTEGER(count_exponentials(single, LIST_FIRST), 2); // One for each layer.
    // In 16 bits the slope would be larger than the product.
    CHECK(count_exponentials(planned(lowered(&arena, residual, NULL), FOR_CPU), LIST_FIRST) >= 4);
    arena_release(&arena);
}

Test(plan, a_batch_norm_and_a_max_pool_pass_four_times_over_a_16_bit_tensor) {
    const char *model =
        "const batch = 8\ninput x : f32[batch, 64, 64, 1]\nforward {\n"
        "  h = permute(linear(x, 64, bias=false), [0, 3, 1, 2])\n"
        "  loss = linear@o(mean(max_pool2d(relu(batch_norm@n(h)), 3, 2, 1), [2, 3]), 1)\n}\n"
        "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\ntrain {\n  lr = 1\n}\n";
    Arena arena = {0};
    const Plan *plan = planned(lowered(&arena, model, NULL), FOR_GPU);
    double bytes = 0;
    for (int at = 0; at < plan->lists[LIST_FIRST].count; at++) {
        const Wave *wave = &plan->lists[LIST_FIRST].items[at];
        for (int i = 0; i < wave->calls.count; i++) {
            const Call *call = &wave->calls.items[i];
            bytes += is_whole(plan->kernels.items[call->kernel]->kind) ? 0 : (double)call->bytes;
        }
    }
    // Four reads of h, and its gradient. The pool has a quarter of its elements: the result is
    // written and read in f32, and the places are written once and read twice as bytes.
    CHECK_NEAR(bytes / (8 * 64 * 64 * 64), 4 * 2 + 2 + (2 * 4 + 3) / 4.0, 0.6);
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
        const Plan *plan = planned(lowered(&arena, model, options[i]), FOR_CPU);
        for (BufferId id = 0; id < plan->buffers.count; id++) {
            CHECK(plan->buffers.items[id].bytes < 3 * x_bytes);
        }
    }
    arena_release(&arena);
}

static const char one_convolution[] =
    "const options = [12, 24, 3, 2, 1, 1]\nconst batch = 1\ninput unused : f32[]\nforward {\n"
    "  side, outs, kernel, stride, padding, dilation = options\n"
    "  param x = ones([1, 16, side, side])\n"
    "  loss = sum(conv2d(x, outs, kernel, stride, padding, dilation, bias=false) ** 2)\n}\n"
    "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\ntrain {\n  lr = 1\n}\n";

Test(plan, a_convolution_and_its_gradients_multiply_few_zeros) {
    const struct {
        const char *options;
        int64_t places, taps;
    } cases[] = {
        // Those that a stride would insert.
        {"options=[12, 24, 1, 2, 0, 1]", 36, 1},
        {"options=[12, 24, 3, 2, 1, 1]", 36, 9},
        {"options=[12, 24, 5, 2, 2, 1]", 36, 25},
        // Those around a small result.
        {"options=[20, 24, 20, 1, 0, 1]", 1, 400},
        {"options=[8, 24, 5, 1, 0, 1]", 16, 25},
        // Those that the outer taps meet.
        {"options=[12, 24, 3, 1, 12, 12]", 144, 1},
    };
    Arena arena = {0};
    for (int at = 0; at < COUNT_OF(cases); at++) {
        const Plan *plan = planned(lowered(&arena, one_convolution, cases[at].options), FOR_CPU);
        const LaunchList *list = &plan->lists[LIST_FIRST];
        int64_t multiplications = 0;
        for (const Wave *wave = list->items; wave < list->items + list->count; wave++) {
            for (int32_t i = 0; i < wave->calls.count; i++) {
                Product product = plan->kernels.items[wave->calls.items[i].kernel]->product;
                multiplications += product.batch * product.m * product.n * product.k;
            }
        }
        CHECK_INTEGER(multiplications, 3 * cases[at].places * cases[at].taps * 16 * 24);
    }
    arena_release(&arena);
}

Test(plan, a_convolution_of_few_places_does_not_copy_its_weight) {
    Arena arena = {0};
    const char *options = "options=[7, 256, 7, 1, 0, 1]";
    const Plan *plan = planned(lowered(&arena, one_convolution, options), FOR_CPU);
    const LaunchList *list = &plan->lists[LIST_FIRST];
    int64_t bytes = 0;
    for (const Wave *wave = list->items; wave < list->items + list->count; wave++) {
        for (int32_t i = 0; i < wave->calls.count; i++) {
            bytes += wave->calls.items[i].bytes;
        }
    }
    // It is read twice in 16 bits, and its gradient is written in 32.
    CHECK(bytes < INT64_C(9) * 256 * 16 * 7 * 7);
    arena_release(&arena);
}

Test(plan, a_long_sum_with_a_small_result_is_split_on_the_cpu) {
    Arena arena = {0};
    const Plan *plan = planned(lowered(&arena, residual, "batch=4096"), FOR_CPU);
    int split = 0;
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        Product product = plan->kernels.items[id]->product;
        split += product.batch > 1;
        CHECK(product.batch <= 1 || (product.m == 100 && product.batch * product.k == 4096));
    }
    CHECK_INTEGER(split, 1); // The gradient of the head's weight.
    arena_release(&arena);
}

// How far the temporaries of a list reach past the variables that it has.
static int64_t activation_bytes(const Plan *plan, ListKind list) {
    int64_t end = 0;
    for (int at = 0; at < plan->lists[list].count; at++) {
        const Wave *wave = &plan->lists[list].items[at];
        for (const Call *call = wave->calls.items; call < wave->calls.items + wave->calls.count;
             call++) {
            for (int i = 0; i < plan->kernels.items[call->kernel]->slots.count; i++) {
                BufferId id = call->arguments[i].buffer;
                end = id == NONE ? end
                                 : max_of(end, plan->buffers.items[id].offset +
                                                   plan->buffers.items[id].bytes);
            }
        }
    }
    return end - plan->lazy_offset;
}

Test(plan, recomputing_at_least_halves_the_activations_of_gpt2) {
    const char *model = "import \"" SOURCE_DIR "/models/gpt2.ir\"\n";
    const int64_t logits = INT64_C(2) * 1024 * 50257;
    Arena arena = {0};
    int64_t kept = activation_bytes(planned(lowered(&arena, model, NULL), FOR_GPU), LIST_FIRST);
    int64_t rebuilt = activation_bytes(
        planned(lowered(&arena, model, "recompute=[\"*.h.*\"]"), FOR_GPU), LIST_FIRST);
    CHECK(2 * (rebuilt - logits) <= kept - logits);
    arena_release(&arena);
}

static int64_t largest_temporary(const Plan *plan) {
    int64_t bytes = 0;
    for (BufferId id = plan->program->variables.count; id < plan->buffers.count; id++) {
        bytes = max_of(bytes, plan->buffers.items[id].bytes);
    }
    return bytes;
}

Test(plan, whole_attention_stores_no_scores) {
    const char *model = "import \"" SOURCE_DIR "/bench/gpt.ir\"\n";
    const int64_t scores = INT64_C(8) * 6 * 2048 * 2048;
    Arena arena = {0};
    const Program *program = lowered(&arena, model, "time=2048");
    CHECK(largest_temporary(planned(program, target_describe(TARGET_CUDA, 75, true))) >= scores);
    const TargetDescription targets[] = {FOR_CPU, FOR_GPU};
    for (int i = 0; i < COUNT_OF(targets); i++) {
        const Plan *plan = planned(program, targets[i]);
        CHECK(largest_temporary(plan) < scores);
        // A GPU takes two passes over the gradients of each of the 4 layers.
        CHECK_INTEGER(count_calls(plan, LIST_NEXT, KERNEL_WHOLE, 2048), (2 + i) * 4);
    }
    arena_release(&arena);
}

Test(plan, masks_store_no_scores_either) {
    const char *model =
        "const batch = 2\ninput s : i32[batch, 8192]\n"
        "param x = normal([1, 1, 8192, 8])\n"
        "forward {\n  h = expand(x, [batch, 1, 8192, 8])\n"
        "  loss = attention(h, h, h, causal=true, window=99, segments=s, dropout=0.1)\n}\n"
        "optimizer (p, g, lr) {\n  return g\n}\ntrain {\n  lr = 1\n}\n";
    Arena arena = {0};
    const Program *program = lowered(&arena, model, "precision=f16");
    CHECK(largest_temporary(planned(program, FOR_CPU)) <= 8192 * 8192 / 4);
    CHECK(largest_temporary(planned(program, FOR_GPU)) <= 8192 * 8192 / 4);
    arena_release(&arena);
}

static const char projected[] =
    "const batch = 4\nconst way = 0\ninput x : f32[batch, 24, 64]\n"
    "fn heads(y) {\n  return transpose(reshape(y, [batch, 24, -1, 16]), 1, 2)\n}\n"
    "fn cut(y) {\n"
    "  if way == 0 {\n    y = permute(reshape(y, [batch, 24, 3, 4, 16]), [2, 0, 3, 1, 4])\n"
    "    return [y[0], y[1], y[2]]\n  }\n"
    "  if way == 1 {\n    return [heads(y[..., :64]), heads(y[..., 64:128]), heads(y[..., "
    "128:])]\n  }\n"
    "  if way == 2 {\n    y = heads(y)\n    return [y[:, 8:], y[:, :4], y[:, 4:8]]\n  }\n"
    "  if way == 3 {\n    y = heads(y)\n    return [y[:, 0::3], y[:, 1::3], y[:, 2::3]]\n  }\n"
    "  if way == 4 {\n    y = transpose(reshape(y, [batch, 24, 4, 48]), 1, 2)\n"
    "    return [y[..., :16], y[..., 16:32], y[..., 32:]]\n  }\n"
    "  if way == 5 {\n    return [heads(y)[:, :8], heads(y)[:, 8:10], heads(y)[:, 10:]]\n  }\n"
    "  if way == 6 {\n    y = reshape(y, [batch, 24, 4, 3, 16])\n"
    "    return [heads(y[:, :, :, 0]), heads(y[:, :, :, 1]), heads(y[:, :, :, 2])]\n  }\n"
    "  kv = heads(y[..., 64:])\n  return [heads(y[..., :64]), kv[:, 0::2], kv[:, 1::2]]\n}\n"
    "forward {\n  q, k, v = cut(linear@qkv(linear@in(x, 64), 192))\n"
    "  loss = linear@out(reshape(transpose(attention(q, k, v), 1, 2), [batch, 24, -1]), 8) ** "
    "2\n}\n"
    "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\ntrain {\n  lr = 1\n}\n";

// All of q, k and v lie in one buffer, and each gradient lies in another as its tensor does there.
static int count_gradients_in_place(const Plan *plan, const Call *call) {
    const Whole *whole = &plan->kernels.items[call->kernel]->whole;
    int count = 0;
    for (int i = 0; i < whole->results.count; i++) {
        const WholeResult *result = &whole->results.items[i];
        if (result->node.op == OP_ATTENTION_GRADIENT) {
            const WholeTensor *read = &whole->operands.items[result->node.attributes[ATTRIBUTE_OF]];
            count += read->slot == whole->operands.items->slot &&
                     read->strided.start == result->tensor.strided.start &&
                     !memcmp(read->strided.strides, result->tensor.strided.strides,
                             sizeof read->strided.strides);
        }
    }
    return count;
}

Test(plan, a_joint_projection_is_never_copied_however_it_is_cut) {
    const TargetDescription targets[] = {FOR_CPU, FOR_GPU};
    for (int way = 0; way < 8; way++) {
        Arena arena = {0};
        const Program *program = lowered(&arena, projected, arena_format(&arena, "way=%d", way));
        for (int i = 0; i < COUNT_OF(targets); i++) {
            const Plan *plan = planned(program, targets[i]);
            const LaunchList *list = &plan->lists[LIST_FIRST];
            int in_place = 0;
            for (const Wave *wave = list->items; wave < list->items + list->count; wave++) {
                for (int j = 0; j < wave->calls.count; j++) {
                    in_place += count_gradients_in_place(plan, &wave->calls.items[j]);
                }
            }
            cr_expect_eq(in_place, 3, "way %d on %s: %d", way, targets[i].name, in_place);
        }
        arena_release(&arena);
    }
}

static const char packed[] =
    "const batch = 8\nconst way = 0\nconst width = 512\ninput x : f32[batch, width]\n"
    "fn decoded() {\n"
    "  state bytes = cast(255 * uniform([width, width // (1 + way // 2)]), u8)\n"
    "  if way == 0 {\n    return (cast(bytes, f32) - 128) / 4096\n  }\n"
    "  state table = normal([256]) / 32\n"
    "  codes = cast(bytes, i32)\n"
    "  if way == 1 {\n    return take(table, codes)\n  }\n"
    "  values = take(table, stack([codes % 16, codes // 16], -1))\n"
    "  state scales = cast(255 * uniform([width * width // 64, 1]), u8)\n"
    "  return reshape(reshape(values, [-1, 64]) * exp(cast(scales, f32) / -64), [width, "
    "width])\n}\n"
    "forward {\n  h = linear@first(x, width)\n"
    "  for i in 0..48 {\n    h = tanh(matmul(h, transpose(decoded@h.{i}())))\n  }\n"
    "  loss = h ** 2\n}\n"
    "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\ntrain {\n  lr = 1\n}\n";

Test(plan, packed_weights_are_decoded_one_at_a_time_in_both_passes) {
    const TargetDescription targets[] = {FOR_CPU, FOR_GPU};
    const int64_t activations = INT64_C(48) * 8 * 512 * 4;
    for (int way = 0; way < 3; way++) {
        Arena arena = {0};
        const Program *program = lowered(&arena, packed, arena_format(&arena, "way=%d", way));
        int64_t weights = INT64_C(48) * 512 * 512 / (1 + way / 2);
        for (int i = 0; i < COUNT_OF(targets); i++) {
            const Plan *plan = planned(program, targets[i]);
            int64_t bytes = plan->memory_bytes - plan->variable_bytes;
            cr_expect_leq(bytes, activations + weights * 3 / 10, "way %d on %s: %ld", way,
                          targets[i].name, bytes);
        }
        arena_release(&arena);
    }
}

Test(plan, branches_take_turns_where_that_saves_memory) {
    const char *model =
        "input x : f32[4096, 8]\nforward {\n  total = 0\n  for i in 0..16 {\n"
        "    total = total + linear@down.{i}(tanh(linear@up.{i}(x, 1024)), 8)\n  }\n"
        "  output y = total\n}\n";
    Arena arena = {0};
    const TargetDescription targets[] = {FOR_CPU, FOR_GPU};
    for (int i = 0; i < COUNT_OF(targets); i++) {
        const Plan *plan = planned(lowered(&arena, model, NULL), targets[i]);
        CHECK(activation_bytes(plan, LIST_EVALUATE) < 3 * largest_temporary(plan));
    }
    arena_release(&arena);
}

static bool takes_any(const Graph *graph, const Node *node) {
    return graph && node;
}

static bool reaches_none(const Graph *graph, const Node *node, int position,
                         const Strided *tensor) {
    (void)position;
    return !graph && !node && !tensor;
}

Test(plan, a_target_may_take_convolutions_whole) {
    const char *model = "input x : f32[2, 16, 8, 8]\nforward {\n"
                        "  loss = conv2d@b(relu(conv2d@a(x, 16, 3)), 24, 3, stride=2) ** 2\n}\n"
                        "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\ntrain {\n  lr = 1\n}\n";
    Arena arena = {0};
    TargetDescription target = FOR_CPU;
    target.convolution = &(Taker){.is_library = true, takes_any, reaches_none};
    const Plan *plan = planned(lowered(&arena, model, NULL), target);
    Text text = {.arena = &arena};
    plan_print(plan, false, &text);
    CHECK(!strstr(text.data, "product"));
    CHECK_CONTAINS(text.data, "convolution bits=16 stride=[2,2]");
    CHECK_CONTAINS(text.data, "convolution_transpose ");
    CHECK_CONTAINS(text.data, "convolution_weight ");
    arena_release(&arena);
}

Test(plan, a_faulty_stage_is_caught_and_named) {
    Arena arena = {0};
    Program *program = lowered(&arena, residual, "layers=1");
    Graph *micro = &program->regions[REGION_MICRO];
    micro->items[graph_find(micro, OP_MATMUL)].attributes[ATTRIBUTE_BITS] = 8;
    Error error;
    CHECK(!plan_create(program, FOR_CPU, &error));
    CHECK_CONTAINS(error.message, "found after the planner's stage specialise");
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
    const TargetDescription options[] = {FOR_CPU, FOR_GPU, target_describe(TARGET_CPU, 0, false),
                                         target_describe(TARGET_CUDA, 0, false)};
    for (int i = 0; i < COUNT_OF(options); i++) {
        const Plan *plan = planned(program, options[i]);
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
    const Plan *plan = planned(program, FOR_CPU);
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        CHECK(plan->kernels.items[id]->slots.count <= 20);
    }
    arena_release(&arena);
}
