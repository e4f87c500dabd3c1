// What the planner makes of a recurrence, in counts.
#include "base/integer.h"
#include "tests/passes/lowering.h"

#include <string.h>

#define MODEL(body)                                                                \
    "const batch = 4\nconst time = 8\ninput x : f32[batch, time, 16]\n"            \
    "input length : i32[batch, 1]\nforward {\ny = linear@first(x, 16)\n" body "\n" \
    "loss = y * y\n}\noptimizer (p, g, lr) {\nreturn sgd(p, g, lr)\n}\ntrain {\nlr = 1\n}\n"

// Each has two layers.
static const char *const models[] = {
    MODEL("y = lstm@b(lstm@a(y, 16)[0], 16)[0]"),
    MODEL("y = gru@b(flip(gru@a(y, 16)[0], 1), 16)[0]"),
    MODEL("g = zeros([batch, 16])\nh = g\nstates = []\nfor t in 0..time {\n"
          "g = tanh(linear@a(y[:, t], 16) + linear@b(g, 16))\n"
          "h = where(t < length, tanh(linear@c(g, 16) + linear@d(h, 16)), h)\n"
          "states = states + [h]\n}\ny = stack(states, 1)"),
};

static int count_products(const Plan *plan) {
    int count = 0;
    for (int at = 0; at < plan->lists[LIST_FIRST].count; at++) {
        const Wave *wave = &plan->lists[LIST_FIRST].items[at];
        for (int i = 0; i < wave->calls.count; i++) {
            KernelKind kind = plan->kernels.items[wave->calls.items[i].kernel]->kind;
            count += kind == KERNEL_PRODUCT || kind == KERNEL_LIBRARY;
        }
    }
    return count;
}

// cuBLASLt's calls have no code.
static int count_compiled(const Plan *plan) {
    int count = 0;
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        count += plan->kernels.items[id]->kind != KERNEL_LIBRARY;
    }
    return count;
}

Test(recurrences, a_step_adds_one_product_each_way_and_no_code) {
    Arena arena = {0};
    for (int i = 0; i < 4 * COUNT_OF(models); i++) {
        const char *model = models[i / 4];
        model =
            i & 2 ? model
                  : arena_format(&arena, "%.*sprecision = f32\n}\n", (int)strlen(model) - 2, model);
        const Plan *brief = planned(lowered(&arena, model, "time=12"), i & 1 ? FOR_GPU : FOR_CPU);
        const Plan *lengthy = planned(lowered(&arena, model, "time=20"), i & 1 ? FOR_GPU : FOR_CPU);
        cr_expect_eq(count_products(lengthy) - count_products(brief), 8 * 2 * 2, "case %d", i);
        cr_expect_leq(count_compiled(lengthy), count_compiled(brief) + 2, "case %d", i);
    }
    arena_release(&arena);
}

Test(recurrences, a_step_of_an_lstm_is_two_kernels_forward_and_one_backward) {
    Arena arena = {0};
    const Plan *brief = planned(lowered(&arena, models[0], "time=12"), FOR_CPU);
    const Plan *lengthy = planned(lowered(&arena, models[0], "time=20"), FOR_CPU);
    CHECK_INTEGER(lengthy->lists[LIST_FIRST].count - brief->lists[LIST_FIRST].count, 8 * 2 * 3);
    arena_release(&arena);
}

Test(recurrences, the_steps_read_their_weight_from_panels) {
    Arena arena = {0};
    const char *model = MODEL("y = lstm@a(y, 40)[0]");
    const Plan *plan = planned(lowered(&arena, model, "time=12"), FOR_CPU);
    int count = 0;
    for (int at = 0; at < plan->lists[LIST_FIRST].count; at++) {
        const Wave *wave = &plan->lists[LIST_FIRST].items[at];
        for (int i = 0; i < wave->calls.count; i++) {
            const Kernel *kernel = plan->kernels.items[wave->calls.items[i].kernel];
            if (kernel->kind == KERNEL_PRODUCT && kernel->product.m == 4) {
                const Value *right = &kernel->values.items[kernel->product.right.value];
                CHECK_INTEGER(index_column_period(&kernel->indices, right->index), 32);
                count++;
            }
        }
    }
    cr_expect_geq(count, 2 * 11);
    arena_release(&arena);
}
