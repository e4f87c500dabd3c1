// Attention at sizes that reach every edge of the CPU's kernels, which are too costly for finite
// differences, and on values that are not finite.
#include "codegen/attention.h"
#include "base/integer.h"
#include "codegen/descriptions.h"
#include "passes/plan/planner.h"
#include "tests/ops/agreement.h"
#include "tests/support/cpu.h"

#include <criterion/criterion.h>

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const Case long_cases[] = {
    // Two blocks of keys, and so two passes for the gradients.
    {"blocks",
     "attention(p@q([1, 1, 197, 2]), p@k([1, 1, 203, 2]), p@v([1, 1, 203, 1]), causal=true)"},
    {"few_queries", "k = p@k([1, 1, 199, 3])\n"
                    "bias = where(arange(199) < 193, -inf, 1)\n"
                    "attention(p@q([1, 2, 7, 3]), k, k, bias=bias, dropout=0.25)"},
    {"unseen_keys", "k = p@k([1, 1, 194, 1])\n"
                    "attention(p@q([1, 2, 9, 1]), k, k, causal=true)"},
    {"strips",
     "kv = p@kv([2, 1, 33, 6])\n"
     "attention(p@q([2, 2, 50, 3]), kv[..., 3:], kv[..., :3], causal=true, dropout=0.25)"},
    {"wide", "x = p@x([1, 7, 4 * 41])\n"
             "x = transpose(reshape(x, [1, 7, 4, 41]), 1, 2)\n"
             "attention(x[:, 2:], x[:, :1], x[:, 1:2])"},
    // Strips and blocks of keys that are out of each other's reach, in two passes and in one.
    {"packed", "x = p@x([1, 1, 230, 2])\n"
               "attention(x, x, x, causal=true, segments=(arange(230) // 67 % 3)[none])"},
    {"banded", "x = p@x([2, 1, 131, 2])\n"
               "s = stack([arange(131) // 55, arange(131) // 101])\n"
               "attention(x, x, x, segments=s, bias=reshape(arange(131) / 99, [1, 1, 1, 131]))"},
    {"sliding", "k = p@k([1, 1, 71, 2])\n"
                "slopes = reshape(arange(2 * 71) / 99, [2, 1, 71])\n"
                "attention(p@q([1, 2, 150, 2]), k, k, causal=true, window=9, bias=slopes)"},
    // One number could not hold this row's log-sum-exp.
    {"far", "bias = where(arange(3)[:, none] == 1, -1e9, 0)\n"
            "attention(zeros([1, 1, 3, 2]), p@k([1, 1, 5, 2]), p@v([1, 1, 5, 2]), bias=bias)"},
};

// Each row has one score that is special, and the third column of v overflows in f16.
static const Case special_cases[] = {
    {"scores", "i = arange(5)\n"
               "special = where(i < 3, (i - 1) * inf, (i - 3.5) * 400)\n"
               "bias = where(arange(11) == 9, special[:, none], 0)\n"
               "attention(p@q([1, 1, 5, 2]), p@k([1, 1, 11, 2]), p@v([1, 1, 11, 2]), bias=bias)"},
    {"values", "v = ones([1, 1, 3, 4]) * where(arange(4) == 2, 70000, 1)\n"
               "attention(p@q([1, 1, 5, 2]), p@k([1, 1, 3, 2]), v)"},
};

#define PROJECTED(heads)                                                    \
    "x = matmul(coarse@x([2, 5, 8]), coarse@w([8, " #heads " * 16]) / 8)\n" \
    "x = transpose(reshape(x, [2, 5, -1, 16]), 1, 2)\n"

// Each gradient is written straight into the projection's, wherever its slice lay.
static const Case joint_cases[] = {
    {"grouped", PROJECTED(4) "attention(x[:, 2:], x[:, 1:2], x[:, :1], causal=true)"},
    {"interleaved", PROJECTED(6) "attention(x[:, 1::3], x[:, 2::3], x[:, 0::3])"},
    {"nested", PROJECTED(6) "kv = x[:, 2:]\nattention(x[:, :2], kv[:, 0::2], kv[:, 1::2])"},
    {"uneven",
     PROJECTED(3) "attention(x[:, :1, 0::2], x[:, :1, 1::2], x[:, 2:, :2]) + sum(x[:, 1])"},
};

static const Group long_group = {"long_attention", long_cases, COUNT_OF(long_cases), DTYPE_F32,
                                 .tolerance = 2e-5};

Test(attention, the_cpu_takes_every_long_case_whole) {
    Arena arena = {0};
    Error error;
    const Program *program =
        lower_model(&arena, group_model(&arena, &long_group), STAGE_SIMPLIFY, &error);
    cr_assert(program, "%s", error.message);
    const Plan *plan = plan_create(program, target_describe(TARGET_CPU, 0, true), &error);
    cr_assert(plan, "%s", error.message);
    unsigned parts = 0;
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        const Kernel *kernel = plan->kernels.items[id];
        cr_expect_neq(kernel->kind, KERNEL_PRODUCT);
        parts |= kernel->kind == KERNEL_WHOLE ? 1U << attention_of(&arena, kernel)->part : 0;
    }
    cr_expect_eq(parts, (2U << ATTENTION_ALL_GRADIENTS) - 1);
    arena_release(&arena);
}

Test(attention, agrees_with_the_interpreter_across_tiles) {
    Error error;
    cr_expect(device_agrees(&long_group, "cpu", &error), "%s", error.message);
}

Test(attention, agrees_with_the_interpreter_on_joint_projections) {
    Group group = {"joint",
                   joint_cases,
                   COUNT_OF(joint_cases),
                   DTYPE_F16,
                   .tolerance = 0x1p-7,
                   .only_fused = true,
                   .settings = "loss_scale = 1\n"};
    Error error;
    cr_expect(device_agrees(&group, "cpu", &error), "%s", error.message);
    cr_expect(!HAVE_GPUSIM || device_agrees(&group, "cuda", &error), "%s", error.message);
}

Test(attention, passes_on_what_is_not_finite) {
    Group group = {"special", special_cases,       COUNT_OF(special_cases),
                   DTYPE_F16, .tolerance = 0x1p-7, .inference = true};
    Error error;
    cr_expect(device_agrees(&group, "cpu", &error), "%s", error.message);
}

Test(attention, agrees_with_the_interpreter_on_avx512) {
    Group group = long_group;
    group.cpu = wide_cpu();
    group.only_fused = true;
    Error error;
    cr_expect(device_agrees(&group, "cpu", &error), "%s", error.message);
}
