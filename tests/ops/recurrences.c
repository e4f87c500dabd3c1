// Recurrences that are long enough for the planner to join their steps.
#include "base/integer.h"
#include "tests/ops/agreement.h"

#include <criterion/criterion.h>

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// Odd sizes, so that no step lies at an aligned address.
#define LOOP(body)                                                                      \
    "x = p@x([3, 9, 5])\nh = zeros([3, 5])\ng = h\nstates = []\nfor t in 0..9 {\n" body \
    "\nstates = states + [h]\n}\n"

static const Case plain_cases[] = {
    {"lstm", "lstm(p@x([2, 9, 3]), 3)[0]"},
    // Both directions read each slice, and the second layer must wait for all of the first.
    {"turns", LOOP("g = tanh(linear@a(x[:, 8 - t], 5) + linear@b(g, 5))\n"
                   "h = tanh(linear@c(g, 5) + linear@d(h, 5) + x[:, t])") "stack(states, 2)"},
};

static const Case odd_cases[] = {
    // Each step knows its time, as an integer and as a real, and draws its own mask.
    {"timed", "noise = dropout(p@z([9, 3, 5]), 0.25)\n" LOOP(
                  "g = tanh(linear@r(h, 5) + noise[t] + x[:, t // 4 * 2 + t % 2] * (t / 8))\n"
                  "h = where(t < picks@n([3, 1], 9), g, h)") "concat(states + states[:2], 0)"},
    // The gradient of a table, and of slices with gaps.
    {"words", "words = picks([3, 9], 7)\ny = p@y([20, 5])\n" LOOP(
                  "h = tanh(embedding@e(words[:, t], 7, 5) + h * y[2 * t + 1])") "h"},
    // Each step reads the stack of all, and two weights wait for each other.
    {"tangled", LOOP("h = linear@a(where(t < 4, x[:, t], linear@b(x[:, t], 5)), 5)\n"
                     "if t < 4 {\nh = linear@b(h, 5)\n}") "all = stack(states)\nfor t in 0..9 {\n"
                                                          "g = tanh(g + mean(all * g, 0))\n}\ng"},
};

// The weight is packed once each way, into panels of which the last is not full.
static const Case wide_cases[] = {
    {"wide", "x = p@x([9, 5, 37])\nh = x[0]\nfor t in 0..9 {\n"
             "h = tanh(linear@r(h, 37) / 4 + x[t])\n}\nh"},
};

static void check(Group group) {
    Error error;
    group.only_fused = true;
    cr_expect(device_agrees(&group, "cpu", &error), "%s", error.message);
    cr_expect(!HAVE_GPUSIM || device_agrees(&group, "cuda", &error), "%s", error.message);
}

Test(recurrences, agree_with_the_interpreter) {
    check((Group){"plain", plain_cases, COUNT_OF(plain_cases), DTYPE_F32, .tolerance = 2e-5});
}

Test(recurrences, agree_in_16_bits) {
    check((Group){"narrow", plain_cases + 1, 1, DTYPE_F16, .tolerance = 0x1p-7,
                  .settings = "loss_scale = 1\n"});
}

Test(recurrences, agree_where_the_cpu_packs_the_weights) {
    const Group both[] = {
        {"wide", wide_cases, 1, DTYPE_F32, .tolerance = 2e-5, .only_fused = true},
        {"wide", wide_cases, 1, DTYPE_F16, .tolerance = 0x1p-7, .settings = "loss_scale = 1\n",
         .only_fused = true},
    };
    for (int i = 0; i < COUNT_OF(both); i++) {
        Error error;
        cr_expect(device_agrees(&both[i], "cpu", &error), "%s", error.message);
    }
}

Test(recurrences, agree_where_steps_differ) {
    check((Group){"odd", odd_cases, COUNT_OF(odd_cases), DTYPE_F32, .tolerance = 2e-5});
}
