// The maps that the CPU's convolution kernels compute before and after their sums.
#include "base/integer.h"
#include "tests/ops/agreement.h"

#include <criterion/criterion.h>

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const Case cases[] = {
    {"block", "x = p@x([2, 19, 5, 4])\n"
              "x + dropout(conv2d(silu(batch_norm@n(x)), 19, 3, padding=1, groups=19), 0.25)"},
    {"views", "x = concat([p@a([2, 2, 9]), pad(p@b([2, 1, 6]), 2, 1, 2)], 1)\n"
              "w = tanh(p@w([6, 1, 3]))\n"
              "concat([conv(x, w, 2, groups=3), conv(x[:, :, 2:6], w * 2, 1, 1, groups=3)], 1)"},
    {"constants", "conv(ones([1, 3, 5]), ones([3, 1, 2]), groups=3) * p@x([1, 3, 4])"},
    {"stem", "relu(conv2d(p@x([1, 2, 5, 6]) / 3, 17, 3, 2, 1))"},
};

Test(fused_convolution, agrees_with_the_interpreter) {
    Error error;
    cr_expect(fused_cpus_agree(cases, COUNT_OF(cases), &error), "%s", error.message);
}
