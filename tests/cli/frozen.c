// Checkpoints that name their frozen weights instead of holding them.
#include "tests/cli/harness.h"

CLI_SUITE(frozen);

#define DATA "--device cpu --threads 1 --data rows.safetensors "
#define TRAIN "ampc train step.bin " DATA
#define EVAL "ampc eval step.bin " DATA
#define WEIGHTS "proj.weight F32 [1,1] 2;proj.bias F32 [1] 1"
#define OTHER_WEIGHTS "proj.weight F32 [1,1] 4;proj.bias F32 [1] 1"

static const char model[] = "const batch = 1\n"
                            "input x : f32[batch, 1]\n"
                            "input unread : f32[batch]\n"
                            "fn adapted(x) {\n"
                            "  return linear(x, 1) + lora(x, 1, 2, 4)\n"
                            "}\n"
                            "forward {\n"
                            "  loss = adapted@proj(x) ** 2\n"
                            "}\n"
                            "optimizer (p, g, lr) {\n"
                            "  return adamw(p, g, lr)\n"
                            "}\n"
                            "train {\n"
                            "  precision = f32\n"
                            "  trainable = [\"*.lora_*\"]\n"
                            "  lr = 0.01\n"
                            "}\n";

static void prepare(void) {
    write_text("model.ir", model);
    write_tensors("rows.safetensors", "x F32 [2,1] 1 2");
    run(0, "ampc model.ir --target cpu -o step.bin && mkdir base");
    write_tensors("base/model.safetensors", WEIGHTS);
    write_text("base/config.json", "{\"model_type\": \"mine\"}");
    run(0, TRAIN "--weights base --windows 2 --save run");
}

static double loss_of(const char *weights) {
    return number_at(parse_json(run(0, EVAL "--json %s", weights).out), "loss");
}

static double format_of(const char *checkpoint) {
    return number_at(parse_json(run(0, "ampc inspect --json %s", checkpoint).out),
                     "checkpoint/format");
}

Test(frozen, a_checkpoint_names_them_and_resumes_exactly) {
    prepare();
    const char *listing = run(0, "ampc inspect run").out;
    expect_words(listing, "proj.lora_A.weight|frozen_weights|/base");
    expect_no_word(listing, "proj.bias");
    expect_number(format_of("run"), 2);
    run(0, TRAIN "--resume run --windows 4 --save again --export resumed");
    run(0, TRAIN "--weights base --windows 4 --export unbroken");
    run(0, "ampc export again -o exported && cmp resumed unbroken && cmp exported unbroken");
    expect_number(format_of("again"), 2);
    expect_number(loss_of("--weights again"), loss_of("--weights unbroken"));
}

Test(frozen, they_may_move_or_be_saved_anew_but_not_change) {
    prepare();
    double loss = loss_of("--weights run");
    run(0, "mv base moved && mkdir other");
    write_tensors("other/model.safetensors", OTHER_WEIGHTS);
    write_tensors("narrow", "proj.weight F16 [1,1] 2;proj.bias BF16 [1] 1");
    EXPECT_REFUSALS(
        {EVAL "--weights run", 1, "frozen weights were in|/base|--weights"},
        {TRAIN "--resume run --windows 3", 1, "frozen weights were in|/base"},
        {"ampc export run -o whole", 1, "frozen weights were in"},
        {EVAL "--weights other --weights run", 1, "other frozen weights|`proj.weight`"},
        {TRAIN "--weights other --resume run --windows 3", 1, "other frozen|--accept-changes"},
        {"ampc export run --weights moved -o moved/model.safetensors", 1, "would overwrite"});
    expect_number(loss_of("--weights moved --weights run"), loss);
    expect_number(loss_of("--weights narrow --weights run"), loss);
    cr_assert_gt(loss_of("--weights other --weights run --accept-changes"), 2 * loss);
    run(0, "ampc export run --adapter tuned");
    expect_number(loss_of("--weights moved --weights tuned"), loss);
    run(0, TRAIN "--weights moved --resume run --windows 3 --save later");
    expect_words(run(0, "ampc inspect later").out, "/moved");
}

Test(frozen, what_cannot_be_read_again_is_held) {
    prepare();
    run(0, TRAIN "--fresh '*' --windows 1 --save random");
    expect_number(format_of("random"), 1);
    run(0, TRAIN "--weights random --windows 1 --save second");
    expect_number(format_of("second"), 1);
    run(0, "cat base/model.safetensors | " TRAIN "--weights /dev/stdin --windows 1 --save piped");
    expect_text(read_tensor("piped", "proj.weight"), "F32[1,1] 2");
}

Test(frozen, merging_adds_the_adapter_to_the_base) {
    prepare();
    write_text("base/tokenizer.json", "{}");
    run(0, "ampc export run --merge -o merged && ampc export run --adapter tuned");
    run(0,
        "ampc export tuned --merge -o also && cmp merged/model.safetensors also/model.safetensors");
    expect_text(run(0, "ls merged").out, "config.json\nmodel.safetensors\ntokenizer.json\n");
    expect_number(loss_of("--weights merged"), loss_of("--weights run"));
    cr_assert_lt(loss_of("--weights merged"), loss_of("--weights base") - 0.01);
    run(0, "mkdir wide && cp base/config.json wide");
    write_tensors("wide/model.safetensors", "proj.weight F32 [1,2] 2 2");
    EXPECT_REFUSALS({"ampc export run --merge -o base", 1, "would overwrite the base"},
                    {"ampc export run --merge -o tuned", 1, "holds an adapter"},
                    {"ampc export run --merge", 2, "--merge takes -o DIR"},
                    {"ampc export tuned --merge -o new --weights wide", 1, "does not fit"},
                    {"ampc export tuned --merge -o new --weights gone", 1, "no config.json"});
}
