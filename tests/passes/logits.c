// A wide head runs in pieces. The reference is unfused, which never cuts it, and slices its input.
#include "base/integer.h"
#include "codegen/descriptions.h"
#include "passes/pipeline.h"
#include "passes/plan/planner.h"
#include "tests/support/model.h"

#include <string.h>

// The pieces are unequal, and begin inside an example.
static const char model[] =
    "const batch = 3\nconst time = 177\nconst vocab = 8195\nconst is_coupled = false\n"
    "const slices_first = false\n"
    "input text : i32[batch, time + 1]\n"
    "param table = 0.5 * normal([vocab, 4])\nparam bias = normal([vocab])\n"
    "forward {\n"
    "  h, tokens = take(table, text), text[:, 1:]\n"
    "  if slices_first { h = h[:, :-1] }\n"
    "  logits = matmul(h, transpose(table)) + bias + linear@up(linear@down(h, 2), vocab, false)\n"
    "  if not slices_first { logits = logits[:, :-1] }\n"
    "  labels = where(tokens % 5 == 0, -100, tokens * 3 % vocab)\n"
    "  values, weights = masked_cross_entropy(logits, labels, smoothing=0.1)\n"
    "  values = values + gather(logits, 2, tokens[..., none])[..., 0] / 8\n"
    "  if is_coupled { values = values * mean(values, 1, keep=true) }\n"
    "  loss = values, weights\n"
    "  metric top = argmax(logits)\n"
    "}\n"
    "optimizer (p, g, lr) { return p - lr * g }\n"
    "train {\n  precision = f32\n  lr = 100\n}\n";

enum {
    BATCH = 3,
    ROWS = BATCH * 178,
    VOCAB = 8195
};

static ampc_trainer *train_once(Setup setup, double *results) {
    ampc_trainer *trainer = model_open(model, setup);
    double tokens[ROWS];
    for (int i = 0; i < ROWS; i++) {
        tokens[i] = i * i % VOCAB;
    }
    feed(trainer, "text", tokens, ROWS);
    CHECK_OK(ampc_train(trainer, BATCH));
    ampc_report report = next_report(trainer);
    CHECK_INTEGER(report.outcome, AMPC_OUTCOME_APPLIED);
    results[0] = report.loss;
    results[1] = report.metrics[0];
    return trainer;
}

Test(logits, in_pieces_train_as_whole_ones_do) {
    double results[2][2];
    ampc_trainer *cut = train_once((Setup){.device = "cpu"}, results[0]);
    ampc_trainer *whole =
        train_once((Setup){"cpu", {"slices_first=true"}, .no_fuse = true}, results[1]);
    CHECK_NEAR(results[0][0], results[1][0], 1e-5);
    CHECK_NEAR(results[0][1], results[1][1], 1e-5);
    const char *const names[] = {"table", "bias", "up.weight", "down.weight"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        static double values[2][4 * VOCAB];
        size_t count = find_tensor(cut, names[i], false).bytes / sizeof(float);
        read_values(cut, names[i], values[0], count);
        read_values(whole, names[i], values[1], count);
        for (size_t at = 0; at < count; at++) {
            CHECK_NEAR(values[0][at], values[1][at], 1e-4);
        }
    }
    ampc_close(cut);
    ampc_close(whole);
}

static int64_t planned_bytes(TargetKind kind, const char *define) {
    Arena arena = {0};
    SourceSet sources = {0};
    source_add(&arena, &sources, "model.ir", model, strlen(model));
    Strings defines = {0};
    PUSH(&arena, defines, "time=4096");
    PUSH(&arena, defines, define);
    Error error;
    Program *program = pipeline_read(&arena, &sources, &defines, &error);
    CHECK(program && pipeline_lower(program, STAGE_SIMPLIFY, &error));
    const Plan *plan = plan_create(program, target_describe(kind, 0, true), &error);
    CHECK(plan);
    int64_t bytes = plan->memory_bytes;
    arena_release(&arena);
    return bytes;
}

Test(logits, are_whole_only_where_a_gradient_needs_other_rows) {
    int64_t whole = INT64_C(4096) * BATCH * VOCAB * (int64_t)sizeof(float);
    CHECK(planned_bytes(TARGET_CPU, "is_coupled=false") < whole / 4);
    CHECK(planned_bytes(TARGET_CUDA, "is_coupled=false") < whole / 4);
    CHECK(planned_bytes(TARGET_CUDA, "is_coupled=true") > whole);
}
