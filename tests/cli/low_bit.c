// What saves memory in fine-tuning a language model: weights in 4 bits, and no whole logits.
#include "tests/cli/harness.h"

CLI_SUITE(low_bit);

#define SIZES " -D time=5 -D width=8 -D layers=1 -D heads=2 -D accumulate=1"
#define LLAMA SOURCE_DIR "/models/llama.ir -D hidden=12" SIZES
#define DATA " --data text.safetensors --threads 1"

Test(low_bit, a_config_chooses_the_weights) {
    write_text("config.json", "{\"quantization_config\": {\"load_in_4bit\": true, "
                              "\"bnb_4bit_quant_type\": \"nf4\", "
                              "\"llm_int8_skip_modules\": [\"mlp\", \"o_proj\", \"absent\"]}}");
    const char *list = "ampc inspect " LLAMA " -D vocab=6 --target cpu %s | grep ' nf4\\[' | "
                       "sed 's/.weight//; s/.*[ .]//' | xargs";
    expect_text(run(0, list, "-D quantize=nf4").out,
                "q_proj k_proj v_proj o_proj gate_proj up_proj down_proj\n");
    expect_text(run(0, list, "--config config.json").out,
                "q_proj k_proj v_proj gate_proj up_proj down_proj lm_head\n");
    EXPECT_REFUSALS({"ampc inspect " LLAMA " -D 'quantize=\"fp4\"'", 1, "none or nf4"},
                    {"ampc inspect " LLAMA " -D quantize=nf4 -D lora=false", 1, "freeze some"});
}

Test(low_bit, resumes_exactly_and_exports_what_it_ran_with) {
    write_tensors("text.safetensors", "tokens I32 [1,5] 1 2 3 4 5;labels I32 [1,5] 1 2 3 4 5");
    run(0, "ampc " LLAMA " -D vocab=6 -D quantize=nf4 -D precision=bf16 --target cpu "
           "--cpu x86-64-v3 -D lr=0.01 -o step.bin");
    run(0, "ampc train step.bin --fresh '*' --windows 1 --export base" DATA);
    const char *train = "ampc train step.bin" DATA;
    run(0, "%s --weights base --epochs 4 --export whole", train);
    run(0, "%s --weights base --epochs 2 --save run", train);
    run(0, "%s --resume run --epochs 4 --export resumed && cmp whole resumed", train);
    const char *name = "model.layers.0.mlp.up_proj.weight";
    expect_text(read_tensor("whole", name), read_tensor("base", name));
}

Test(low_bit, training_gives_lazy_logits_no_memory) {
    write_text("wide.ir", "const batch = 1\ninput x : f32[batch]\nparam w = 1\n"
                          "forward {\n  loss = x * w\n"
                          "  lazy output wide = x[:, none] * w * ones([1, 2 ** 20])\n}\n"
                          "optimizer (p, g, lr) { return p - lr * g }\ntrain { lr = 1 }\n");
    run(0,
        "ampc train wide.ir --data five.safetensors --val five.safetensors --fit 1M --threads 1");
    EXPECT_REFUSALS({"ampc inspect wide.ir --fit 1M", 1, "nothing fits"});
}
