// Recurrences that are long enough for the planner to join their steps.
#include "base/integer.h"
#include "tests/ops/agreement.h"

#include <criterion/criterion.h>

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// Odd sizes, so that no step lies at an aligned address.
#define LOOP(body)                                                                      \
    "x = p@x([3, 9, 5])\nh = zeros([3, 5])\ng = h\nstates = []\nfor t in 0..9 {\n" body \
    "\nstates = states + [h]\n}\n"

static const Case cases[] = {
    // Each step knows its time, as an integer and as a real, and draws its own mask.
    {"timed", "noise = dropout(p@z([9, 3, 5]), 0.25)\n" LOOP(
                  "g = linear@r(h, 5) + noise[t] + x[:, t // 4 * 2 + t % 2] * (t / 8)\n"
                  "h = where(t < picks@n([3, 1], 9), g, h)") "concat(states + states[:2], 0)"},
    // Wide enough for its gates' gradients to be spread.
    {"lstm", "lstm(p@x([2, 9, 3]), 17)[0]"},
    // The weight is packed once each way, into panels of which the last is not full.
    {"wide", "x = p@x([9, 5, 37])\nh = x[0]\nfor t in 0..9 {\n"
             "h = tanh(linear@r(h, 37) / 4 + x[t])\n}\nh"},
    // Both directions read each slice, and the second layer must wait for all of the first.
    {"turns", LOOP("g = linear@a(x[:, 8 - t], 5) + linear@b(g, 5)\n"
                   "h = linear@c(g, 5) + linear@d(h, 5) + x[:, t]") "stack(states, 2)"},
    // The gradient of a table, and of slices with gaps.
    {"words", "words = picks([3, 9], 7)\ny = p@y([20, 5])\n" LOOP(
                  "h = embedding@e(words[:, t], 7, 5) + h * y[2 * t + 1] / 2") "h"},
    // Two weights wait for each other, and then each step reads the stack of all.
    {"tangled", LOOP("if t < 4 {\nh = linear@b(linear@a(x[:, t], 5), 5)\n} else {\n"
                     "h = linear@a(linear@b(x[:, t], 5), 5)\n}") "all = stack(states)\n"
                                                                 "for t in 0..9 {\ng = mean(all * "
                                                                 "(1 + g / 4), 0)\n}\ng"},
    // A row would cross the lines of the first concat, and lies within those of the second.
    {"rows",
     "a = tanh(p@a([2, 32]))\nb = reshape(a, [4, 16])\nc = softmax(a)\n"
     "linear@u(concat([b, b * b], 1), 2) + sum(linear@v(concat([c, a], 1), 2)) + sum(c * a)"},
};

static void check(const char *device, int first, int count, DType precision) {
    Group group = {"steps",
                   cases + first,
                   count,
                   precision,
                   .tolerance = precision == DTYPE_F32 ? 2e-5 : 0x1p-7,
                   .only_fused = true,
                   .settings = precision == DTYPE_F32 ? "" : "loss_scale = 1\n"};
    Error error;
    cr_expect(device_agrees(&group, device, &error), "%s", error.message);
}

Test(recurrences, agree_with_the_interpreter) {
    check("cpu", 0, COUNT_OF(cases), DTYPE_F32);
}

Test(recurrences, agree_where_the_cpu_packs_16_bit_weights) {
    check("cpu", 2, 1, DTYPE_F16);
}

Test(recurrences, agree_on_the_gpu_in_16_bits) {
    if (!HAVE_GPUSIM) {
        cr_skip_test("there is no CUDA toolkit, and so no simulated GPU");
    }
    check("cuda", 0, 2, DTYPE_F16);
}
