// What a user learns when values are not finite, and --fit and the EMA from the command line.
#include "tests/cli/harness.h"

#include <stdio.h>

CLI_SUITE(diagnosis);

// Line 5 holds the expression, inside the scope `part`.
static void write_model(const char *expression, const char *settings) {
    char text[1024];
    snprintf(text, sizeof text,
             "const batch = 2\ninput x : f32[batch, 1]\nfn part(x) {\n  param w = ones([1, 1])\n"
             "  return %s\n}\nforward {\n  loss = part@first(x)\n}\n"
             "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\n"
             "train {\n  lr = 0.001\n  max_skips = 2\n  accumulate = 2\n  loss_scale = 8\n%s}\n",
             expression, settings);
    write_text("model.ir", text);
}

Test(diagnosis, names_the_first_op_or_the_row) {
    static const struct {
        const char *expression, *data;
        int status;
        const char *words;
    } cases[] = {
        {"matmul(x, 300 * w) + 1", "1 1 300 1", 3,
         "window 1 ended in nonfinite_loss|model.ir:5:10: warning|`matmul` to f16[2,1] "
         "here|part@first|bf16"},
        {"exp(log(x * w - 2))", "3 3 3 1", 3, "model.ir:5:14|`log`|above 0"},
        {"x * w", "1 2 3 4 5 6 7 nan", 0, "window 2 ended|the input `x` holds|row 7 of the data"},
        {"matmul(where(x * w > 0, sqrt(x * w), 0), w)", "1 1 -1 1", 3,
         "window 2 ended in overflow|model.ir:5:34|`sqrt`|does not protect|gradient of `first.w`"},
        {"sqrt(x * w)", "1 0 1 1", 3, "model.ir:5:10|in the gradient of this"},
        // The mask's -inf comes earlier, and does no harm.
        {"exp(where(x > 1, -inf, w)) / (x - 2)", "1 2 3 4", 3, "model.ir:5:37|`divide`"},
        // Nor does it in an attention, whose two queries' gradients overflow when they are added.
        {"attention(ones([2, 1, 2, 1]), w[none, none] * x[:, none, none], w[none, none] * "
         "x[:, none, none], bias=where(x[:, none, none] > 1, -inf, 0)) * 50000",
         "1 2 1 2", 3, "model.ir:5:10|`attention_gradient` to f16"},
        {"matmul(x, w), where(x == x, 1.0, 0.0)", "1 2 3 4 5 6 7 nan", 0,
         "window 2 ended in overflow|the input `x` holds|row 7 of the data"},
        {"x * w, x", "1 2 3 -4", 3, "a weight of the loss is negative"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char data[128];
        snprintf(data, sizeof data, "x F32 [%d,1] %s", cases[i].status ? 4 : 8, cases[i].data);
        write_tensors("x.safetensors", data);
        write_model(cases[i].expression, "");
        Printed printed = run(cases[i].status,
                              "ampc train model.ir --data x.safetensors --no-shuffle --epochs 2");
        expect_words(printed.err, cases[i].words);
    }
}

Test(diagnosis, works_with_moving_averages_and_optimizer_state) {
    write_model("x * w", "  ema = 0.5\n");
    run(0, "sed -i s/sgd/adam/ model.ir");
    write_tensors("x.safetensors", "x F32 [8,1] 1 2 3 4 5 6 7 nan");
    expect_words(run(0, "ampc train model.ir --data x.safetensors --no-shuffle").err,
                 "the input `x` holds|row 7 of the data");
}

Test(diagnosis, names_the_op_that_spoiled_a_parameter) {
    write_text("model.ir", "const batch = 1\ninput x : f32[batch]\nparam w = ones([1])\n"
                           "forward {\n  loss = x * w\n}\n"
                           "optimizer (p, g, lr) {\n  return p - lr * log(p) - g\n}\n"
                           "train {\n  lr = 0.01\n  precision = f32\n}\n");
    write_tensors("x.safetensors", "x F32 [4] 0.4 0.4 0.4 0.4");
    expect_words(
        run(3, "ampc train model.ir --data x.safetensors --epochs 5").err,
        "window 4 ended in a spoiled parameter|model.ir:8:19: warning|`log`|diverged in window 4");
}

Test(diagnosis, fitting_keeps_the_run) {
    write_model("sum(tanh(matmul(x, w * ones([1, 65536]))), 1) / 65536", "  precision = f32\n");
    write_tensors("x.safetensors", "x F32 [13,1] 1 2 3 4 5 6 7 8 9 1 2 3 4");
    const char *train = "ampc train model.ir --data x.safetensors --epochs 2 -D batch=6 -D lr=1";
    run(0, "%s --log whole.jsonl", train);
    Printed fitted = run(0, "%s --log fitted.jsonl --fit 1.5MiB", train);
    expect_words(fitted.err, "--fit chose batch = 3 and accumulate = 4");
    expect_no_word(fitted.err, "warning");
    expect_text(log_column("fitted.jsonl", "loss"), log_column("whole.jsonl", "loss"));

    run(0, "ampc model.ir -o a.bin -D batch=6 --fit 900K");
    cr_assert(number_at(parse_json(run(0, "ampc inspect a.bin --json").out),
                        "targets/cuda/memory_bytes") <= 900 << 10);
    expect_words(run(0, "ampc a.bin -o b.bin --fit 1G").err, "keeps batch = 1 and accumulate = 12");
    EXPECT_REFUSALS(
        {"ampc model.ir -o c.bin --fit 1K", 1, "nothing fits in 1.0 KiB|batch = 1|recompute"},
        {"ampc model.ir -o c.bin --fit lots", 2, "takes a size"});
    write_model("sum(batch_norm(matmul(x, w * ones([1, 65536]))), 1)", "");
    EXPECT_REFUSALS({"ampc model.ir -o c.bin -D batch=64 --fit 8M", 1,
                     "batch = 64|would change what is trained|rows interact"});
}

Test(diagnosis, fitting_recomputes_where_the_batch_must_stay) {
    write_text("deep.ir", "const batch = 16\ninput x : f32[batch, 1]\n"
                          "fn block(h) {\n"
                          "  return h + linear@down(tanh(linear@up(dropout(h, 0.5), 4096)), 1)\n}\n"
                          "fn trunk(h) {\n  for i in 0..8 { h = block@h.{i}(h) }\n  return h\n}\n"
                          "forward { loss = trunk@trunk(x) ** 2 }\n"
                          "optimizer (p, g, lr) { return p - lr * g }\n"
                          "train {\n  lr = 0.001\n  precision = f32\n}\n");
    write_tensors("x.safetensors", "x F32 [4,1] 1 2 3 4");
    const char *train = "ampc train deep.ir --data x.safetensors --epochs 2 --threads 1";
    run(0, "%s --log whole.jsonl", train);
    expect_words(run(0, "%s --log fitted.jsonl --fit 2M", train).err,
                 "chose batch = 16, recompute = [\"*[0-9]\"] and accumulate = 1");
    expect_text(log_column("fitted.jsonl", "loss"), log_column("whole.jsonl", "loss"));
}

Test(diagnosis, running_out_of_memory_names_the_size_and_the_flag) {
    if (*run(0, "cat /proc/sys/vm/overcommit_memory").out == '1') {
        cr_skip_test("this system never refuses memory");
    }
    write_model("matmul(tanh(x * w * ones([1, 65536])), w * ones([65536, 1]))", "");
    write_tensors("x.safetensors", "x F32 [1,1] 1");
    EXPECT_REFUSALS({"ampc train model.ir --data x.safetensors -D batch=10000000", 1,
                     "The step needs |MiB|--fit SIZE"});
}

Test(diagnosis, averages_are_exported) {
    write_model("x * w", "  ema = 0.75\n");
    write_tensors("x.safetensors", "x F32 [4,1] 1 1 1 1");
    run(0, "ampc train model.ir --data x.safetensors -D lr=1 --export w --export-ema average");
    expect_text(read_tensor("w", "first.w"), "F32[1,1] 0");
    expect_text(read_tensor("average", "first.w"), "F32[1,1] 0.75");
    EXPECT_REFUSALS(
        {"ampc train mean.ir --data five.safetensors --export-ema e", 1, "no moving averages"},
        {"ampc eval mean.ir --data five.safetensors --ema", 1, "no moving averages"});
}
