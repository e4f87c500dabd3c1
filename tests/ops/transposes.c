// Tensors that the CPU's kernels read across their memory, or in runs of an odd length.
#include "base/integer.h"
#include "tests/ops/agreement.h"

#include <criterion/criterion.h>

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const Case cases[] = {
    {"map", "transpose(p@a([19, 35])) * p@b([35, 19])"},
    {"rows", "softmax(transpose(p@a([3, 21, 18])) + p@b([3, 18, 21]))"},
    {"sliced", "transpose(p@a([2, 9, 40]))[:, 3:20] * p@b([2, 17, 9])"},
    {"two", "transpose(p@a([16, 32])) * transpose(p@b([16, 32])) + p@c([32, 16])"},
    {"narrow", "transpose(cast(coarse@a([2, 10, 17]), f16)) * p@b([2, 17, 10])"},
    {"runs", "reshape(permute(p@a([3, 2, 35]), [1, 0, 2]), [2, 105]) * p@b([2, 105])"},
    {"factor", "matmul(reshape(transpose(p@a([2, 5, 37])), [74, 5]), p@b([5, 9]))"},
};

Test(transposes, agree_with_the_interpreter) {
    Error error;
    cr_expect(fused_cpus_agree(cases, COUNT_OF(cases), &error), "%s", error.message);
}
