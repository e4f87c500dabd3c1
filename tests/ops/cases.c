#include "tests/ops/cases.h"

#include "base/integer.h"

// A case leaves out `update` unless it is about one.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// Sizes are odd, so that vectors and blocks have tails.
static const Case elementwise[] = {
    {"arithmetic", "a = p@a([3, 17])\n"
                   "b = positive@b([3, 17])\n"
                   "(a + b) * a - a / b + -b"},
    {"remainder", "p@a([3, 17]) % positive@b([3, 17]) + p@a([3, 17]) // 0.75"},
    {"extremes", "a = p@a([3, 17])\n"
                 "maximum(a, p@b([3, 17])) + minimum(a, 0.25) * abs(a) + sign(a) * floor(a)"},
    {"functions", "a = p@a([129])\n"
                  "exp(a) + tanh(a) * erf(a) + sin(a) * cos(3 * a)"},
    {"roots", "a = positive@a([129])\n"
              "log(a) * sqrt(a) + a ** p@b([129]) + a ** -0.5"},
    {"powers", "a = p@a([129])\n"
               "a ** 2 + a ** 3 + a ** 0 + 2 ** a + positive@b([129]) ** -2"},
    {"choice", "a = p@a([3, 17])\n"
               "b = p@b([3, 17])\n"
               "where(a < b and not a <= -1 or b >= 1.5 or a == b, a * b, where(a != 0, b, 1))"},
    {"detached", "a = p@a([10])\n"
                 "exp(a - detach(max(a))) * exp(detach(max(a)))"},
    {"broadcast", "p@a([3, 1, 10]) * p@b([17, 1]) + p@c([10]) / positive@d([])"},
    {"single", "p@a([1]) * p@b([1, 1]) + p@c([])"},
    {"activations", "a = p@a([129])\n"
                    "relu(a) + gelu(a) * gelu_tanh(a) + silu(a) * sigmoid(4 * a)"},
    {"bounds", "a = p@a([3, 17])\n"
               "stack([leaky_relu(a), softplus(4 * a), clamp(a, -0.5, 1)], 1)"},
    {"noise", "a = p@a([3, 17])\n"
              "dropout(a, 0.25) + a * normal([3, 17]) + uniform([17]) + ones([17]) * arange(17)"},
    {"by_hand", "cube(cube(p@a([10]), p@b([10])) / 8, 2 * ones([10]))"},
};

static const char cube[] = "fn cube(x, k) {\n"
                           "  return k * x * x * x\n"
                           "}\n"
                           "backward cube(x, k, grad) {\n"
                           "  return 3 * k * x * x * grad, grad * x ** 3\n"
                           "}\n";

static const Case layout[] = {
    {"regrouped", "reshape(transpose(reshape(transpose(p@a([6, 10])), [4, -1])), [5, 3, 4])"},
    {"permuted", "permute(p@a([2, 3, 5, 7]), [2, 0, 3, 1])"},
    {"highest_rank", "permute(p@a([2, 1, 2, 3, 2, 1, 2, 3]), [7, 2, 5, 0, 3, 6, 1, 4])"},
    {"symmetric",
     "a = p@a([17, 17])\n"
     "a * transpose(a)",
     "transpose(p) - lr * g"},
    {"expanded", "expand(p@a([3, 1, 5]), [2, 3, 7, 5])"},
    {"sliced", "a = p@a([5, 10, 17])\n"
               "a[1:4, ::3, 2::5] * a[-1, :4, -3:] + a[2, 3, 4]"},
    {"padded", "pad(pad(p@a([3, 10]), 1, 2, 5, value=1.5), 0, 0, 1)[:, 1::2]"},
    {"joined", "a = p@a([3, 10])\n"
               "b = concat([a, p@b([3, 1]), exp(a[:, ::2]), zeros([3, 1])], 1)\n"
               "concat([b, b * b], 0)"},
    {"wide_concat", "a = p@a([2, 5])\npieces = []\n"
                    "for i in 0..25 {\n  pieces = pieces + [a[:, i % 3:] * (i + 1)]\n}\n"
                    "concat(pieces, 1)"},
    {"rolled", "roll(roll(p@a([3, 17]), 5, 1), -1, 0)", "roll(p, 1, 1) - lr * g"},
    {"overlapping", "unfold(unfold(p@a([7, 10]), 0, 3), 1, 4, stride=3)"},
    {"gaps", "unfold(p@a([3, 17]), -1, 2, stride=4)"},
    {"first_axis", "take(p@a([10, 17]), picks@i([3, 5], 10))"},
    {"middle_axis", "take(p@a([3, 10, 5]), picks@i([17], 10), axis=1)"},
    {"within_rows", "gather(p@a([3, 10, 5]), 1, picks@i([3, 2, 5], 10))"},
    {"last_axis", "take(tanh(p@a([3, 10])), picks@i([129], 10), axis=-1)"},
    {"one_index",
     "take(take(p@a([17]), take(picks@i([10], 17), picks@j([3], 10))), picks@k([], 3))"},
};

static const Case compositions[] = {
    {"near_zero", "a = p@a([17])\n"
                  "log1p(a / 3) + expm1(a) + erfc(a) + logaddexp(a, p@b([17]))"},
    {"logarithms", "a = positive@a([17])\n"
                   "log2(a) + log10(a) * rsqrt(a) + acosh(a + 1) + hypot(a, p@b([17]))"},
    {"angles", "a = p@a([17]) / 3\n"
               "tan(a) + asin(a) * acos(a) + atan(9 * a) + atan2(a, p@b([2, 17]))"},
    {"hyperbolic", "a = p@a([17])\n"
                   "sinh(a) + cosh(a) + asinh(a) + atanh(a / 3)"},
    {"gates", "a = p@a([18])\n"
              "b = elu(a) + selu(a) + mish(a) + logsigmoid(a) + hardtanh(a) + relu6(4 * a)\n"
              "glu(b + hardswish(2 * a) + hardsigmoid(2 * a))"},
    {"moments", "a = p@a([3, 17])\n"
                "b = var(a, 0) + std(a) + logsumexp(a, 0) + vector_norm(a, 3, 0) + prod(a, 0)\n"
                "b + normalize(a) + standardize(a, 1) + instance_norm(a[none])"},
    {"running", "cumsum(p@a([3, 17]), 1) + cumprod(p@b([3, 17]), 0)"},
    {"turned", "a = p@a([3, 10])\n"
               "tril(flip(a, [0, 1]), 2) + triu(a[:, ::-1]) * tensor([[1], [-2], [0.5]])"},
    {"borders",
     "circular_pad(replication_pad(reflection_pad(p@a([3, 5]), 1, 2, 1), 0, 1, 2), 1, 1, 3)"},
};

static const Case lookups[] = {
    {"along_last", "gather(p@a([3, 4, 10]), -1, picks@i([3, 2, 17], 10))"},
    {"one_of_each", "a = p@a([3, 4, 10])\n"
                    "gather(a, 1, picks@i([3, 1, 10], 4)) + gather(a, -1, picks@j([3, 4, 1], 10))"},
    // On a CPU, several shares of the rows and several blocks of the columns, with short last ones.
    {"wide_table", "take(p@a([101, 531]), picks@i([29], 101))"},
    {"added", "scatter_add(p@a([5, 3]), 0, picks@i([17, 3], 5), p@b([17, 3]))"},
    {"slices_added", "index_add(p@a([3, 5, 10]), 1, picks@i([7], 5), p@b([3, 7, 10]))"},
    {"written", "scatter(p@a([3, 10]), 1, argsort(picks@i([3, 10], 99))[:, :4], p@b([3, 4]))"},
    {"greatest", "scatter_reduce(p@a([3, 5]), 1, picks@i([3, 7], 5), p@b([3, 7]), \"amax\")"},
    {"advanced", "i = [arange(3)[:, none], picks@i([3, 7], 10) - 5]\n"
                 "index_put(p@a([3, 5, 9]), i, index(p@b([3, 5, 9]), i), accumulate=true)"},
    {"largest", "topk(p@a([3, 17]), 3)[0]"},
    {"sampled", "grid_sample(p@a([2, 3, 4, 5]), p@b([2, 3, 2, 2]) * 0.6)"},
    {"resized", "interpolate(p@a([1, 2, 5, 4]), [3, 9], mode=\"bicubic\")"},
    {"pooled_1d", "a = p@a([2, 10])\n"
                  "b = max_pool1d(a, 3, ceil_mode=true) + avg_pool1d(a, 3, 3, 1, false, false)\n"
                  "b + adaptive_avg_pool1d(a, 4) + adaptive_max_pool1d(a, 4)"},
    {"pooled_3d",
     "a = p@a([1, 2, 4, 5])\n"
     "b = max_pool3d(a, 2) + avg_pool3d(a, 2) + adaptive_avg_pool3d(a, 1)\n"
     "b + adaptive_max_pool3d(a, 2) + adaptive_avg_pool2d(a, 2) * adaptive_max_pool2d(a, 1)"},
};

static const Case reductions[] = {
    {"sum_first", "sum(p@a([3, 10, 17]), 0)"},
    {"sum_middle", "sum(p@a([3, 10, 17]), 1, keep=true)"},
    {"sum_last", "mean(p@a([3, 10, 17]), -1)"},
    {"max_leading", "max(p@a([3, 10, 17]), [0, 1])"},
    {"min_outer", "min(p@a([3, 10, 17]), [0, 2])"},
    {"max_trailing", "max(p@a([3, 10, 17]), [1, 2])"},
    {"min_all", "min(p@a([3, 10, 17]))"},
    {"alternating", "sum(p@a([2, 3, 5, 3]) ** 2, [0, 2]) * sum(p@a([2, 3, 5, 3]), [0, 2, 3])"},
    {"of_one", "sum(p@a([17, 1]), 1) * max(p@b([1, 17]), 0)"},
    {"tied", "max(expand(p@a([3, 1]), [3, 10]), 1)"},
    {"both_ways", "a = p@a([17, 17])\n"
                  "(a - max(a, 0, keep=true)) * mean(a, 1, keep=true) + mean(a, 1)"},
    {"position", "a = p@a([3, 17])\n"
                 "a * argmax(a, 0) / 2 + reshape(argmax(a), [3, 1])"},
    {"softmaxes", "softmax(p@a([3, 129])) * 64 + log_softmax(p@b([3, 129]), axis=0)"},
};

// Past the lengths at which a row leaves the registers, and a reduction takes two stages.
static const Case long_reductions[] = {
    {"long_rows", "softmax(p@a([2, 4099])) * 2048"},
    {"long_even_rows", "x = p@a([2, 1]) * arange(9216) / 9216\n"
                       "log(sum(exp(x), 1)) + mean(x[:, :8192], 1)"},
    {"long_columns", "mean(p@a([4099, 3]) ** 2, 0) * max(p@a([4099, 3]), 0)"},
    {"long_whole", "mean(expand(p@a([131, 1]), [131, 257]) * positive@b([257])) * 8"},
    {"many_indices", "mean(take(p@a([4, 3]), picks@i([2049], 4)), 0) * 8"},
};

static const Case products[] = {
    {"plain", "matmul(p@a([17, 129]), p@b([129, 10])) / 8"},
    {"transposed", "matmul(transpose(p@a([10, 7])), transpose(p@b([33, 10])))"},
    {"vectors", "matmul(p@a([3, 1]), matmul(p@b([1, 17]), p@c([17, 1])))"},
    {"batched", "matmul(p@a([2, 1, 7, 10]), p@b([3, 10, 17]))"},
    {"heads", "a = permute(p@a([2, 7, 3, 8]), [0, 2, 1, 3])\n"
              "matmul(a, transpose(a))"},
    {"sliced", "matmul(p@a([9, 20])[1:8, 3:13], p@b([20, 34])[::2, 1::2])"},
    {"layers", "linear@b(tanh(linear@a(p@x([3, 5, 10]), 17)), 3, bias=false)"},
    {"overridden", "matmul(p@a([3, 10]), p@b([10, 3]), precision=f32)"},
};

// Every sum is exact, so the only rounding is that of `precision`, and all must agree to the bit.
static const Case rounding[] = {
    {"result", "matmul(coarse@a([17, 129]), coarse@b([129, 33]))"},
    {"operands", "matmul(p@a([17, 1]), p@b([1, 10]) * 3)"},
    {"overflow", "matmul(coarse@a([7, 3]) * 256, coarse@b([3, 10]) * 256)"},
    {"underflow", "matmul(coarse@a([7, 3]) / 4096, coarse@b([3, 10]) / 1024)"},
    {"chained", "matmul(matmul(coarse@a([7, 10]), coarse@b([10, 1])), p@c([1, 17]))"},
    {"convolved", "conv(coarse@a([2, 3, 5, 4]), coarse@b([3, 1, 3, 2]), padding=1, groups=3)"},
    {"spread", "conv_transpose(coarse@a([2, 3, 7]), coarse@b([3, 2, 5]), 2)"},
    {"folded", "conv_transpose(coarse@a([2, 9, 7]), coarse@b([9, 1, 5]))"},
    {"other_type", "matmul(coarse@a([7, 10]), coarse@b([10, 17]), precision=bf16)"},
};

static const char awkward[] = "input special : f32[21]\n"
                              "input special_whole : i32[11]\n"
                              "input special_narrow : f16[21]\n"
                              "input bytes : u8[21]\n"
                              "input flags : bool[21]\n"
                              "fn column(x) {\n"
                              "  return reshape(x, [-1, 1])\n"
                              "}\n";

static const Case exact[] = {
    {"whole_sums", "i = special_whole\n"
                   "concat([column(i) + i, column(i) - i, column(i) * i, column(abs(i))], 1)"},
    {"whole_division", "i = special_whole\n"
                       "concat([column(i) // i, column(i) % i], 1)"},
    {"constant_divisors", "i = special_whole\n"
                          "concat([i // 0, i // -1, i // 4, i % 4, i % -3, i ** 2], 0)"},
    {"whole_order",
     "i = special_whole\n"
     "where(column(i) < i, maximum(column(i), 1), minimum(i, 2)) + (column(i) == i)"},
    {"whole_reductions", "a = column(special_whole) * special_whole\n"
                         "concat([sum(a, 0), max(a, 1), min(a, 0)], 0)"},
    {"real_sums", "x = special\n"
                  "concat([column(x) + x, column(x) - x, column(x) * x, column(x) / x], 1)"},
    {"no_shortcuts", "x = special\n"
                     "concat([x * 0, x - x, x / x, 0 / x, x / 3, x + 0, x * 1], 0)"},
    {"real_order", "x = special\n"
                   "concat([maximum(column(x), x), minimum(column(x), x)], 1)"},
    {"comparisons", "x = special\n"
                    "concat([column(x) < x, column(x) >= x, column(x) == x, column(x) != x], 1)"},
    {"real_reductions", "a = unfold(special, 0, 3)\n"
                        "concat([max(a, 1), min(a, 1), max(a, 0), min(a, 0)], 0)"},
    {"steps", "concat([floor(special), abs(special), sqrt(special), sign(special)], 0)"},
    {"to_whole", "cast(special, i32)"},
    {"to_bytes", "concat([cast(special, u8), cast(special_whole, u8), bytes], 0)"},
    {"to_flags", "concat([cast(special, bool), cast(special_whole, bool), not flags], 0)"},
    {"to_f16", "concat([cast(special, f16), cast(special_whole, f16), special_narrow], 0)"},
    {"to_bf16", "concat([cast(special, bf16), cast(special_narrow, bf16), cast(bytes, bf16)], 0)"},
    {"widened", "concat([special_narrow * 1, bytes / 255, flags / 1, special_whole / 1], 0)"},
    {"round_trips", "x = special * 1.001\n"
                    "y = concat([cast(x, f16) / 1, cast(x, bf16) / 1, cast(x, i32) / 1], 0)\n"
                    "concat([y, cast(cast(special_whole, f32), i32) % 7 / 1], 0)"},
    {"moved_bytes", "take(pad(transpose(reshape(bytes, [3, 7])), 1, 1, 2), picks@i([10], 7))"},
    {"bits", "i, j = column(special_whole), special_whole\n"
             "a = [bitwise_and(i, j), bitwise_or(i, j), bitwise_xor(i, bitwise_not(j))]\n"
             "concat(a + [bitwise_left_shift(i, j % 40), bitwise_right_shift(i, j % 40)], 0)"},
    {"whole_parts",
     "x = special\n"
     "concat([round(x), ceil(x), trunc(x), frac(x), fmod(x, 2), copysign(2, x)], 0)"},
    {"kinds", "a = stack([isnan(special), isinf(special), isfinite(special)])\n"
              "concat([any(a[:2], 0), all(a, 1), argmin(special)[none]], 0)"},
    {"sorted", "sort(take(special, picks@i([2, 70], 21)))[1]"},
    {"random_bits", "uniform([3, 129])"},
};

static const Case functions[] = {
    {"exp", "exp(special)"},
    {"log", "log(special)"},
    {"tanh", "tanh(special)"},
    {"erf", "erf(special)"},
    {"waves", "concat([sin(special), cos(special)], 0)"},
    {"power", "column(special) ** special"},
    {"remainder", "column(special) % special"},
    {"sums", "sum(unfold(special, 0, 2), 1)"},
    {"products", "matmul(column(special), reshape(special, [1, -1]))"},
};

static const Case layers[] = {
    {"layer_norm", "layer_norm(p@x([3, 129]))"},
    {"rms_norm", "rms_norm(p@x([3, 10]))"},
    {"embedding", "embedding(picks@i([3, 5], 17), 17, 10)"},
    {"classes", "cross_entropy(p@x([3, 5, 10]), picks@i([3, 5], 10), smoothing=0.1)"},
    {"binary", "binary_cross_entropy_with_logits(p@x([3, 17]), positive@t([3, 17]) / 3)"},
    {"distribution", "cross_entropy(p@x([3, 17]), softmax(p@y([3, 17])))"},
    {"masked", "values, weights = masked_cross_entropy(p@x([17, 3]), picks@i([17], 4) - 1, -1)\n"
               "values * weights"},
};

// Each way in which a target lowers the three ops: patches, phases, folding and sums of taps.
static const Case convolutions[] = {
    {"conv", "conv(p@x([2, 4, 9]), p@k([6, 2, 3]), stride=2, dilation=2, groups=2)"},
    {"conv1d", "conv1d(p@x([1, 2, 10]), 3, 1, bias=false)"},
    {"conv2d", "conv2d(p@x([2, 2, 5, 6]), 3, [3, 2], padding=1)"},
    {"conv3d", "conv3d(p@x([2, 4, 4, 3, 5]), 2, [3, 2, 2], [2, 1, 3], [1, 0, 2], groups=2)"},
    {"phases", "conv2d(p@x([1, 4, 7, 6]), 4, [5, 3], [3, 2], [4, 0], groups=2)"},
    {"dilated", "conv2d(p@x([1, 2, 6, 5]), 2, [2, 3], 1, [3, 1], [2, 1])"},
    {"gaps", "conv2d(p@x([1, 2, 7, 6]), 3, [1, 2], [2, 3], [0, 1])"},
    {"depthwise", "conv2d(p@x([2, 3, 5, 4]), 3, 3, stride=2, padding=1, groups=3)"},
    {"long_depthwise", "conv1d(p@x([1, 2, 21]), 2, 3, padding=1, dilation=9, groups=2)"},
    {"full_width", "conv2d(p@x([1, 1, 4, 19]), 2, [2, 19])"},
    {"few_windows", "conv2d(p@x([1, 2, 6, 8]), 2, 5, [1, 2])"},
    {"many_windows", "conv2d(p@x([1, 2, 35, 3]), 1, [18, 2], padding=[0, 1])"},
    {"large_weight", "conv1d(p@x([1, 2, 4]), 33, 3, bias=false)"},
    {"one_out", "conv1d(p@x([1, 16, 37]), 1, 3, 2, 1)"},
    {"idle_taps", "conv2d(p@x([2, 2, 1, 4]), 2, [3, 5], [1, 2], [1, 6], [1, 3])"},
    {"multiplied", "conv1d(p@x([1, 2, 7]), 4, 3, groups=2)"},
    {"transposed", "conv_transpose(p@x([2, 4, 3]), tanh(p@k([4, 3, 2])), 1, 0, 1, 2, dilation=2)"},
    {"transposed1d", "conv_transpose1d(p@x([1, 3, 4]), 3, 4, 2, 1, groups=3)"},
    {"transposed3d", "conv_transpose3d(p@x([1, 2, 2, 3, 2]), 2, [2, 3, 1], 2, [0, 1, 0], 1)"},
};

static const Case blocks[] = {
    {"batch_norm", "batch_norm(sum_ranks(p@x([5, 3, 7])))"},
    {"channels_last",
     "x = silu(conv2d@a(p@x([2, 2, 5, 6]), 3, 2))\n"
     "x = concat([x[:, 1:, ::2], avg_pool2d(x, 3, 1, 1)[:, :, 1:3] * p@y([2, 3, 2, 5])], 1)\n"
     "conv2d@b(x - mean(x, [0, 3], keep=true), 2, 1) + sum(x, 1)[:, none]"},
    {"regrouped",
     "x = standardize_groups(conv2d@a(p@x([2, 1, 3, 2]), 6, 1), 3)\n"
     "x = reshape(transpose(reshape(x, [2, 2, 3, 3, 2]), 1, 2), [2, 6, 1, 6])\n"
     "interpolate(upsample(x, [2, 1]), [3, 4], mode=\"bilinear\") * p@y([2, 6, 3, 4])"},
    {"enlarge", "x = p@x([1, 2, 3, 2])\n"
                "group_norm@a(upsample(x, 2), 2) + conv_transpose2d@b(x, 2, 3, 2, 1, 1)"},
    {"recurrent", "lstm@b(gru@a(p@x([2, 2, 3]), 3)[0], 2)[0]"},
    {"pools", "x = p@x([1, 3, 7, 6])\n"
              "max_pool2d(x, 3, stride=2, padding=1) * avg_pool2d(x, 3, stride=2, padding=1)"},
    {"wide_pool", "max_pool2d(p@x([1, 2, 6, 9]), [5, 7], [1, 2], [2, 3], ceil_mode=true)"},
    {"attention", "k = p@k([1, 2, 5, 6])\n"
                  "attention(rope(p@q([1, 4, 5, 6])), k, k, causal=true, bias=p@b([5, 5]))"},
    {"lora", "lora(p@x([3, 10]), 7, 2, 4)"},
};

// But for the last, which trains its bias, a target may take these whole.
static const Case attentions[] = {
    {"projected", "x = p@x([2, 19, 48]) + p@b([48]) / 4\n"
                  "x = permute(reshape(x, [2, 19, 3, 2, 8]), [2, 0, 3, 1, 4])\n"
                  "attention(x[0], x[1], x[2], causal=true)"},
    {"grouped", "k = p@k([1, 2, 37, 5])\n"
                "attention(p@q([1, 4, 21, 5]), k, p@v([1, 2, 37, 19]), dropout=0.25)"},
    {"masked", "mask = where(arange(9)[:, none] % 4 + arange(7) % 2 > 1, arange(7) / 4, -inf)\n"
               "k = detach(p@k([3, 1, 7, 16]))\n"
               "attention(p@q([3, 1, 9, 16]), k, p@v([3, 1, 7, 16]), causal=true, bias=mask)"},
    {"packed", "s = reshape(arange(22) // 4 % 2, [2, 11])\n"
               "x = rope(p@x([2, 1, 11, 8]), positions=segment_positions(s))\n"
               "attention(x, x, x, segments=s)"},
    {"biased", "k = p@k([1, 1, 6, 4])\n"
               "attention(p@q([1, 2, 3, 4]), k, k, bias=p@b([2, 1, 6]), dropout=0.5)"},
};

static const Case optimizers[] = {
    {"sgd", "p@a([3, 17]) ** 2", "sgd(p, g, lr * warmup_linear(step + 1, 2, 9))"},
    {"nesterov", "p@a([10]) ** 2", "sgd(p, g, lr, momentum=0.9, nesterov=true, weight_decay=0.1)"},
    {"adam", "p@a([129]) * p@b([])", "adam(p, g, lr, weight_decay=0.1)"},
    {"adamw", "p@a([3, 17]) * p@b([17])", "adamw(p, g, lr * warmup_cosine(step + 1, 1, 9))"},
    {"lion", "p@a([10]) ** 2", "lion(p, g, lr, weight_decay=0.1)"},
    {"lamb", "p@a([3, 17]) ** 2", "lamb(p, g, lr)"},
    {"rmsprop", "p@a([10]) ** 2", "rmsprop(p, g, lr, momentum=0.5, centered=true)"},
    {"adagrad", "p@a([10]) ** 2", "adagrad(p, g, lr, lr_decay=0.1)"},
    {"noisy", "p@a([10]) ** 2", "p - lr * (g + uniform(shape(p)))"},
    {"orthogonal", "p@a([3, 10]) ** 2", "p - lr * matmul(matmul(g, transpose(g)), g) / sum(g * g)"},
};

static const Case clipped[] = {
    {"tensors", "p@a([3, 17]) * p@b([17]) * p@c([]) + p@d([2, 3, 1]) / 64"},
};

// The update is exact, so that its random rounding is the same everywhere.
static const Case narrow[] = {
    {"rounded", "p@a([3, 43])", "p - 1 / 1024"},
};

// Rows of whole blocks, either way round, and rows that end inside a byte.
static const Case quantized[] = {
    {"blocks", "matmul(matmul(p@a([18, 128]), transpose(p@nf4.b([24, 128]))), p@nf4.c([24, 16]))"},
    {"odd", "matmul(p@nf4.b([5, 67]), p@a([67, 3]))"},
    {"one_row", "matmul(p@a([1, 192]), transpose(p@nf4.b([5, 192])))"},
};

static const char examples[] = "const batch = 5\n"
                               "input image : u8[batch, 3, 7]\n"
                               "input label : i32[batch]\n"
                               "input gain : f32[17]\n";

static const Case classifier[] = {
    {"rows", "h = gelu(linear@a(reshape(image, [batch, -1]) / 255, 17) * gain)\n"
             "state seen = zeros([17])\n"
             "seen <- 0.5 * seen + h[0] * rows\n"
             "cross_entropy(linear@b(dropout(h, 0.25), 10), label % 10) / 4"},
};

// A GPU's own kernels, through a short micro-batch: on folded phases, depthwise, and with a stride.
static const Case pictures[] = {
    {"rows", "x = tanh(batch_norm@n(conv2d@a(image / 255, 8, 5, 2, 2, bias=false)))\n"
             "x = conv2d@c(conv2d@b(x, 8, 3, 1, 1, groups=8), 5, 3, 2, 1)\n"
             "mean(x * x, [1, 2, 3])"},
};

#define CASES(array) .cases = (array), .count = COUNT_OF(array)
// Sums differ in their order, and functions in their last bits.
#define IN_F32 .precision = DTYPE_F32, .tolerance = 2e-5
// Those differences may tip a rounding, by one step of the type.
#define IN_F16 .precision = DTYPE_F16, .tolerance = 0x1p-9
#define IN_BF16 .precision = DTYPE_BF16, .tolerance = 0x1p-6

const Group groups[] = {
    {"elementwise", CASES(elementwise), IN_F32, .top = cube},
    {"layout", CASES(layout), IN_F32},
    {"compositions", CASES(compositions), IN_F32, .only_fused = true},
    {"lookups", CASES(lookups), IN_F32, .only_fused = true},
    {"reductions", CASES(reductions), IN_F32},
    {"long_reductions", CASES(long_reductions), IN_F32},
    {"products_f32", CASES(products), IN_F32},
    {"products_f16", CASES(products), IN_F16, .settings = "loss_scale = 8\n"},
    {"products_bf16", CASES(products), IN_BF16},
    {"rounding", CASES(rounding), .precision = DTYPE_F16, .inference = true},
    {"exact", CASES(exact), .precision = DTYPE_F32, .inference = true, .top = awkward},
    {"functions", CASES(functions), IN_F32, .inference = true, .top = awkward},
    {"layers", CASES(layers), IN_F32, .settings = "recompute = [\"*\"]\n"},
    {"convolutions", CASES(convolutions), IN_F32},
    {"pictures", CASES(pictures), IN_F16, .only_fused = true, .settings = "loss_scale = 8\n",
     .top = "const batch = 3\ninput image : u8[batch, 3, 9, 7]\n"},
    {"blocks", CASES(blocks), IN_F32},
    // A target may round the scores, the weights and their gradients, and the interpreter does not.
    {"attention", CASES(attentions), .precision = DTYPE_F16, .tolerance = 0x1p-7,
     .settings = "loss_scale = 8\nrecompute = [\"*\"]\n"},
    {"optimizers", CASES(optimizers), IN_F32},
    {"by_max_norm", CASES(clipped), IN_F32, .treatment = "clip = by_norm(1, order=inf)\n"},
    {"by_value", CASES(clipped), IN_F32, .treatment = "clip = by_value(1)\n"},
    {"no_masters", CASES(narrow), .precision = DTYPE_BF16, .tolerance = 2e-5,
     .treatment = "master_weights = false\n"},
    {"quantized", CASES(quantized), IN_F32,
     .treatment = "quantize = nf4\nunquantized = []\ntrainable = [\"*.a.w\"]\n"},
    {"by_ratio", CASES(clipped), IN_F32, .treatment = "clip = by_ratio(0.5)\n"},
    {"classifier", CASES(classifier), IN_F16, .top = examples,
     .settings = "loss_scale = dynamic(init=64, interval=1)\nrecompute = [\"rows\"]\n",
     .treatment = "clip = by_norm(0.5)\nema = 0.75\n"},
};

const int group_count = COUNT_OF(groups);
