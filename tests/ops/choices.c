// Concats, pads and windows that are wide enough for the CPU to branch past one side of a `where`.
#include "base/integer.h"
#include "tests/ops/agreement.h"

#include <criterion/criterion.h>

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define PARTS(first, second) \
    "concat([tanh(p@a([3, " #first "]) * 2 + 1), silu(p@b([3, " #second "]))], 1)"

static const Case cases[] = {
    {"on_the_edge", PARTS(32, 32) " * p@c([3, 64])"},
    {"just_before", PARTS(31, 33) " * p@c([3, 64])"},
    {"just_after", PARTS(33, 31) " * p@c([3, 64])"},
    {"half_a_vector", PARTS(8, 56) " * p@c([3, 64])"},
    {"shifted", PARTS(32, 40) "[:, 3:67] * p@c([3, 64])"},
    {"reversed", "flip(" PARTS(16, 48) ", 1) * p@c([3, 64])"},
    {"in_rows", "softmax(" PARTS(16, 35) ")"},
    {"in_columns", "x = p@x([12, 32])\nmean(pad(exp(x) * x + 1, 0, 1, 2, 3) * p@c([15, 32]), 0)"},
    {"shared", "x = sigmoid(p@x([2, 32]))\n"
               "concat([x * x + exp(x), x], 0) + concat([x, x * 3 - 1], 0)"},
    {"pooled", "x = permute(p@x([2, 5, 6, 16]), [0, 3, 1, 2])\n"
               "x = concat([tanh(x), conv2d(x, 16, 1)], 1)\n"
               "conv2d@last(max_pool2d(silu(batch_norm@n(x)), 3, 2, 1), 16, 1)"},
};

Test(choices, agree_with_the_interpreter) {
    Error error;
    cr_expect(fused_cpus_agree(cases, COUNT_OF(cases), &error), "%s", error.message);
}
