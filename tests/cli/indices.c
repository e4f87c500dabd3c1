// Indices that are out of range outside the forward pass: in the update, and in initial values.
#include "tests/cli/harness.h"

#include <stdio.h>

CLI_SUITE(indices);

#define TRAIN "ampc train model.ir --data five.safetensors --no-shuffle --epochs 2 --log log "

// The gradients are 1.5, 3.5 and 5. Line 4 holds the declarations, 10 the rule and 15 the settings.
static void write_model(const char *declarations, const char *rule, const char *settings) {
    char text[1024];
    snprintf(text, sizeof text,
             "const batch = 2\ninput x : f32[batch]\nstate seen = zeros([])\n%s\n"
             "forward {\n  loss = w * x\n  if training { seen <- seen + 1 }\n}\n"
             "optimizer (p, g, lr) {\n  return %s\n}\n"
             "train {\n  precision = f32\n  lr = 1\n  %s\n}\n",
             declarations, rule, settings);
    write_text("model.ir", text);
}

Test(indices, a_bad_one_in_the_update_skips_it_and_the_run_is_saved) {
    static const struct {
        const char *rule, *settings, *options, *words;
    } cases[] = {
        {"p - lr * g", "", "-D 'lr=take(ones([2]), step)'", "index 2 is|from 0 to 1"},
        {"p - lr * g", "ema = take(zeros([2]), step)", "", "index 2 is|model.ir:15"},
        {"p - g * take(ones([4]), cast(g, i32))", "clip = by_value(9)", "",
         "index 5 is|from 0 to 3|model.ir:10"},
        // The update sees the state as its own window leaves it.
        {"p - g * take(ones([3]), cast(seen, i32))", "", "", "index 3 is"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_model("param w = zeros([1])", cases[i].rule, cases[i].settings);
        const char *err = run(1, TRAIN "--save s --overwrite %s", cases[i].options).err;
        expect_words(err, "window 3 was skipped: in its update: |and saved");
        expect_words(err, cases[i].words);
        expect_text(read_tensor("s", "w"), "F32[1] -5");
        expect_text(read_tensor("s", "seen"), "F32[] 2");
    }
}

Test(indices, one_that_comes_from_an_overflow_is_no_error) {
    write_model("param w = zeros([1])", "p - g * take(ones([8]), cast(g, i32))",
                "loss_scale = 1e38");
    expect_no_word(run(0, TRAIN).err, "out of range");
    expect_words(log_column("log", "outcome"), "applied|overflow");
}

Test(indices, a_bad_one_in_an_initial_value_is_an_error) {
    write_model("param w = take(ones([2]), arange(1) + 2)", "p - g", "");
    EXPECT_REFUSALS({TRAIN, 1, "in an initial value: index 2 is out of range|model.ir:4"});

    write_model("state pick = cast(zeros([1]), i32)\nparam w = take(ones([2]), pick)", "p - g", "");
    write_tensors("good", "pick I32 [1] 1;seen F32 [] 0");
    write_tensors("bad", "pick I32 [1] -7;seen F32 [] 0");
    EXPECT_REFUSALS({TRAIN "--weights bad", 1, "in an initial value: index -7 is out of range"});
    run(0, TRAIN "--weights good");

    write_text("infer.ir", "param w = take(ones([2]), arange(3))\nforward {\n  output y = w\n}\n");
    EXPECT_REFUSALS({"ampc eval infer.ir --outputs y", 1, "in an initial value: index 2"});
}

Test(indices, lowered_text_may_not_write_before_it_checks) {
    write_model("param w = zeros([1])", "p - g * take(ones([4]), step)", "");
    run(0,
        "ampc model.ir --emit ir --after expand | "
        "sed 's/.*= check_index.*/  %%old = load @w : f32[1]\\n  store @w, %%old\\n&/' >early.ir");
    EXPECT_REFUSALS(
        {"ampc early.ir -o step.bin", 1, "a bad index would not prevent this write to @w"});
}
