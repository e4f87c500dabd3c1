// Threads go through a chain without meeting. So if one of its kernels needed another thread's
// rows, the bits would depend on the count of threads. The unfused step has no chains.
#include "base/random.h"
#include "base/text.h"
#include "tests/runtime/fixtures.h"

#include <math.h>
#include <stdlib.h>

enum {
    BATCH = 64,
    WIDTH = 64,
    LAYERS = 2,
    WINDOWS = 3,
};

// Each is followed by a linear layer. The shape is square, so that axes can be confused.
static const char *const layers[] = {
    // These keep to their rows.
    "relu(h)",
    "softmax(h)",
    "layer_norm@norm{i}(h)",
    "dropout(h, 0.2)",
    "flip(h, 1)",
    "h + linear@down{i}(relu(linear@up{i}(h, 64)), 64)",
    "concat([tanh(h[:, 32:]), h[:, :32]], 1)",
    "reshape(softmax(reshape(h, [batch * 4, 16])), [batch, 64])",
    "gru@steps{i}(reshape(concat([h, h * h], 1), [batch, 16, 8]), 64)[1]",
    // These do not.
    "flip(h, 0)",
    "softmax(transpose(h))",
    "concat([softmax(h[32:]), softmax(h[:32])], 0)",
    "softmax(stacked(h)[32:96])",
    "softmax(h, 0)",
    "pad(h[1:], 0, 0, 1)",
    "matmul(h, transpose(h)) / 64",
    "matmul(h, h) / 64",
    "h - h[1]",
    "take(h, arange(batch) * 7 % batch)",
    "reshape(permute(reshape(h, [2, 32, 64]), [1, 0, 2]), [batch, 64])",
};

static const char *write_model(Arena *arena, const int *picks) {
    Text model = {.arena = arena};
    text_print(&model, "const batch = %d\ninput x : f32[batch, %d]\n", BATCH, WIDTH);
    text_print(&model, "fn stacked(h) {\n  parts = []\n  for k in 1..9 {\n"
                       "    parts = parts + [softmax(h * k)]\n  }\n  return concat(parts, 0)\n}\n");
    text_print(&model, "forward {\n  h = linear@first(x, 64)\n");
    for (int i = 0; i < LAYERS; i++) {
        text_print(&model, "  i = %d\n  h = linear@next{i}(%s, 64)\n", i, layers[picks[i]]);
    }
    text_print(&model, "  loss = sum(softmax(h) * x, 1)\n}\n" PLAIN_SGD);
    text_print(&model, "train {\n  lr = 1\n  precision = f32\n}\n");
    return model.data;
}

static int count_chained(Step step) {
    StepFile file = parse(step);
    int count = 0;
    for (size_t i = 0; i < file.targets->launches.count; i++) {
        count += file.targets->launches.items[i].parts > 0;
    }
    return count;
}

typedef struct {
    uint32_t checksum;
    double norm; // Of the last gradient.
} Result;

static Result train_with(Step step, int64_t threads) {
    ampc_trainer *trainer = step_open(step, (Setup){"cpu", .threads = threads});
    ampc_report report;
    for (uint64_t window = 0; window < WINDOWS; window++) {
        float x[BATCH * WIDTH];
        for (uint64_t i = 0; i < COUNT_OF(x); i++) {
            x[i] = random_uniform(mix64(window), i) - 0.5F;
        }
        CHECK_OK(ampc_set_input(trainer, "x", x, sizeof x));
        CHECK_OK(ampc_train(trainer, BATCH));
        report = next_report(trainer);
        CHECK_INTEGER(report.outcome, AMPC_OUTCOME_APPLIED);
    }
    Result result = {checksum_tensors(trainer), report.grad_norm};
    ampc_close(trainer);
    return result;
}

static void check_model(const char *model) {
    Step fused = model_compile(model, (Setup){.device = "cpu"});
    Step unfused = model_compile(model, (Setup){.device = "cpu", .no_fuse = true});
    cr_expect(count_chained(fused) > 0 && count_chained(unfused) == 0, "%s", model);
    Result alone = train_with(fused, 1);
    cr_expect(fabs(alone.norm / train_with(unfused, 1).norm - 1) < 1e-4, "%s", model);
    for (int64_t threads = 2; threads <= 8; threads += 3) {
        cr_expect(train_with(fused, threads).checksum == alone.checksum, "on %ld threads:\n%s",
                  threads, model);
    }
    free(fused.bytes);
    free(unfused.bytes);
}

Test(chains, any_layers_give_the_unfused_gradient_and_the_same_bits_on_any_thread_count) {
    Arena arena = {0};
    for (int first = 0; first < COUNT_OF(layers); first++) {
        int picks[LAYERS] = {first};
        for (int i = 1; i < LAYERS; i++) {
            picks[i] = (int)(mix64((uint64_t)first * LAYERS + (uint64_t)i) % COUNT_OF(layers));
        }
        check_model(write_model(&arena, picks));
    }
    arena_release(&arena);
}
