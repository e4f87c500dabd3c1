// Config files and imports as they set consts, and what steps and checkpoints remember of those.
#include "tests/cli/harness.h"

CLI_SUITE(configs);

// `gain` shapes the forward pass unseen, `classes` sizes the head, and `drop` is for training
// alone.
static const char model[] = "const batch = 1\n"
                            "const gain = config([\"new.gain\", \"gain\"], 1, missing=5)\n"
                            "const classes = config(\"sizes.1\", 2)\n"
                            "const drop = 0\n"
                            "const spread = 1\n"
                            "const limit = 3\n"
                            "const peak = 0.1\n"
                            "const twice = 2 * gain\n"
                            "const share = 1 / batch\n"
                            "input x : f32[batch]\n"
                            "param w = spread * ones([])\n"
                            "forward {\n"
                            "  y = linear@fc(dropout(x * w, drop)[:, none], classes)\n"
                            "  loss = twice * share * batch + 0 * y\n"
                            "  if limit > 0 { metric over = x > limit }\n"
                            "}\n"
                            "optimizer (p, g, lr) { return p - lr * g }\n"
                            "train { lr = peak }\n";

#define DATA " --data five.safetensors --threads 1"

static void make_folder(void) {
    write_text("model.ir", model);
    run(0, "mkdir folder");
    write_tensors("folder/model.safetensors",
                  "w F32 [] 1;fc.weight F32 [3,1] 1 2 3;fc.bias F32 [3] 0 0 0");
    write_text("folder/config.json", "{\"new\": null, \"gain\": 4.0, \"sizes\": [9, 3]}");
}

static double loss_of(const char *words) {
    return number_at(parse_json(run(0, "ampc eval %s --json" DATA, words).out), "loss");
}

Test(configs, set_consts_unless_a_define_does) {
    make_folder();
    expect_number(loss_of("model.ir --weights folder"), 8);
    expect_number(loss_of("model.ir --weights folder -D gain=3"), 6);
    write_text("folder/config.json", "{\"sizes\": [9, 3]}");
    expect_number(loss_of("model.ir --weights folder/model.safetensors"), 10);
    write_text("folder/config.json", "{\"gain\": \"4\"}");
    write_text("broken.json", "{\"gain\": Infinity}");
    write_text("inside.ir", "forward { output y = config(\"gain\", 1) }");
    EXPECT_REFUSALS(
        {"ampc model.ir --config folder -o a.bin", 1,
         "`gain` in folder/config.json must be a number"},
        {"ampc model.ir --config broken.json -o a.bin", 1, "broken.json|not valid JSON"},
        {"ampc mean.ir --config absent.json -o a.bin", 1, "absent.json"},
        {"ampc inside.ir -o a.bin", 1, "only a 'const'"});
    run(0, "ampc mean.ir --emit ir > a && ampc mean.ir --config broken.json --emit ir | cmp - a");
}

Test(configs, stay_in_the_step) {
    make_folder();
    run(0, "cp folder/config.json c.json && "
           "ampc model.ir --config c.json --target cpu -o step.bin --depfile deps && rm c.json && "
           "grep -q c.json deps && ampc step.bin -o again.bin && cmp step.bin again.bin");
    expect_words(run(0, "ampc inspect step.bin").out, "config.json sets classes: sizes.1 = 3\n");
    expect_number(
        number_at(parse_json(run(0, "ampc inspect step.bin --json").out), "constants/twice"), 8);
    write_text("folder/config.json", "{\"new\": {\"gain\": 4}, \"sizes\": [1, 3]}");
    expect_number(loss_of("step.bin --weights folder"), 8);

    write_text("folder/config.json", "{\"gain\": 4, \"sizes\": [9, 7]}");
    expect_number(loss_of("step.bin --weights folder --fresh 'fc.*'"), 8);
    EXPECT_REFUSALS({"ampc eval step.bin --weights folder --fresh fc.bias" DATA, 1,
                     "`sizes.1` is 7 there and 3 in the step"});

    write_text("folder/config.json", "{\"sizes\": [9, 3]}");
    EXPECT_REFUSALS({"ampc eval step.bin --weights folder -D batch=5" DATA, 1,
                     "folder/config.json|`gain` is 5 there by default and 4.0 in the step"});
    expect_number(loss_of("step.bin --weights folder --config folder"), 10);
    write_text("folder/config.json", "{\"model_type\": \"other\"}");
    expect_number(loss_of("step.bin --weights folder"), 8);
}

#define RESUME "ampc train model.ir --resume run.safetensors --windows 2" DATA

Test(configs, of_the_forward_pass_stay_in_a_checkpoint) {
    make_folder();
    run(0, "ampc train model.ir --windows 1 --save run.safetensors" DATA);
    run(0, RESUME " -D batch=2 -D peak=1 -D spread=2 -D limit=0 -D precision=f32 -D gain=1.0");
    EXPECT_REFUSALS({RESUME " -D gain=2", 1, "consts: `gain` was 1 and is 2\n|--accept-changes"},
                    {RESUME " -D drop=0.5", 1, "`drop` was 0 and is 0.5"},
                    {RESUME " -D classes=3", 1, "of another shape"},
                    {"ampc eval model.ir --weights run.safetensors -D twice=3" DATA, 1,
                     "run.safetensors|`twice` was 2 and is 3|--accept-changes"});
    run(0, RESUME " -D gain=2 --accept-changes");
    expect_number(loss_of("model.ir --weights run.safetensors -D gain=2 --accept-changes"), 4);
    expect_number(
        loss_of("model.ir --weights run.safetensors -D drop=0.5 -D classes=4 --fresh 'fc.*'"), 2);
}

#define GPT2                                                                             \
    "models/gpt2.ir -D vocab=6 -D time=5 -D width=4 -D layers=1 -D heads=2 --threads 1 " \
    "--data tokens=text.safetensors --data labels=text.safetensors"

Test(configs, let_an_adapter_start_from_a_checkpoint_and_configure_the_model) {
    write_tensors("text.safetensors", "tokens I32 [1,5] 1 2 3 4 5;labels I32 [1,5] 1 2 3 4 5");
    run(0, "ln -s " SOURCE_DIR "/models && ampc train " GPT2 " --windows 1 --save run.safetensors");
    run(0, "ampc train " GPT2 " --windows 1 --weights run.safetensors --export-adapter adapter "
           "-D lora=true -D rank=3 -D use_rslora=true -D 'targets=[\"c_fc\"]'");
    run(0, "ampc eval " GPT2 " --weights run.safetensors --weights adapter");
    EXPECT_REFUSALS({"ampc eval " GPT2 " --weights run.safetensors --weights adapter -D heads=1", 1,
                     "consts: `heads` was 2 and is 1\n"});
}

Test(configs, with_keys_that_a_ready_model_lacks_are_refused_by_name) {
    static const char *const cases[][3] = {
        {"llama", "\"model_type\": \"gemma\"", "model_type \"gemma\""},
        {"llama", "\"hidden_act\": \"gelu\"", "hidden_act \"gelu\""},
        {"llama", "\"rope_scaling\": {\"type\": \"dynamic\"}", "rope_scaling|\"dynamic\""},
        {"llama", "\"rope_parameters\": {\"rope_type\": \"longrope\"}", "\"longrope\""},
        {"llama", "\"partial_rotary_factor\": 0.5", "partial_rotary_factor"},
        {"llama", "\"quantization_config\": {\"quant_method\": \"gptq\"}",
         "quantization_config is for gptq"},
        {"llama", "\"quantization_config\": {\"load_in_4bit\": true}", "is for fp4 weights"},
        {"gpt2", "\"model_type\": \"llama\"", "model_type \"llama\""},
        {"gpt2", "\"activation_function\": \"mish\"", "activation_function \"mish\""},
        {"gpt2", "\"add_cross_attention\": true", "add_cross_attention"},
        {"resnet18", "\"architecture\": \"resnet18d\"", "architecture \"resnet18d\""},
        {"resnet18", "\"pretrained_cfg\": {\"input_size\": [1, 8, 8]}", "input_size"},
        {"resnet18", "\"pretrained_cfg\": {\"crop_mode\": \"squash\"}", "crop_mode"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Printed printed = run(
            1, "echo '{%s}' > c.json; ampc " SOURCE_DIR "/models/%s.ir --config c.json --emit ir",
            cases[i][1], cases[i][0]);
        expect_words(printed.err, cases[i][2]);
    }
}

Test(configs, an_importer_replaces_consts_settings_and_the_optimizer) {
    write_text("own.ir", "optimizer (p, g, lr) { return lion(p, g, lr) }\n"
                         "import \"models/resnet18.ir\"\n"
                         "import \"parts/vision.ir\"\n"
                         "const width = 2\n"
                         "train { precision = bf16 }\n");
    run(0, "ampc own.ir --emit ir --after expand -o own.txt --depfile deps && "
           "grep -q 'precision=bf16' own.txt && grep -q 'fc.weight.exp_avg.*\\[1000,16\\]' own.txt "
           "&& ! grep -q parts deps");
    run(0, "cp " SOURCE_DIR "/models/llama.ir . && ampc llama.ir -D layers=1 --emit ir -o a");
    write_text("a.ir", "const n = 1");
    write_text("b.ir", "const n = 2");
    write_text("both.ir", "import \"a.ir\"\nimport \"b.ir\"");
    write_text("far.ir", "import \"far/parts/common.ir\"");
    EXPECT_REFUSALS({"ampc both.ir --emit ir", 1, "'n' is declared twice"},
                    {"ampc far.ir --emit ir", 1, "cannot read far/parts/common.ir"});
}
