// What eval, inspect and bench print.
#include "tests/cli/harness.h"

CLI_SUITE(results);

static const char classifier[] = "const batch = 4\n"
                                 "input image : u8[batch, 6]\n"
                                 "input word : i32[batch]\n"
                                 "input label : i32[batch]\n"
                                 "forward {\n"
                                 "  h = linear@fc(image / 255, 3) + embedding@words(word, 50, 3)\n"
                                 "  loss = cross_entropy(h, label)\n"
                                 "}\n"
                                 "optimizer (p, g, lr) {\n"
                                 "  return adam(p, g, lr)\n"
                                 "}\n"
                                 "train {\n"
                                 "  accumulate = 2\n"
                                 "  trainable = [\"fc.*\"]\n"
                                 "  lr = 1e-3 * warmup_cosine(step, 5, total_steps)\n"
                                 "}\n";

Test(results, eval_counts_each_row_once) {
    write_tensors("w", "w F32 [1] 2");
    run(0, "ampc mean.ir -o a.bin --target cpu");
    const char *eval = "ampc eval a.bin --data five.safetensors";
    expect_text(run(0, "%s --weights w --json", eval).out,
                "{\"loss\":6,\"rows\":5,\"metrics\":{\"seen\":3}}\n");
    expect_text(run(0, "%s --weights w", eval).out, "rows      5\nloss      6\nseen      3\n");
    expect_words(run(0, "%s", eval).err, "warning: no --weights");
    expect_words(run(1, "%s --outputs y", eval).err, "no `output`");
}

Test(results, outputs_need_no_labels) {
    write_text("model.ir", "const batch = 2\ninput x : f32[batch]\ninput goal : f32[batch]\n"
                           "param w = ones([1]) * 3\n"
                           "forward {\n output y = w * x\n output gain = w\n"
                           " loss = w * x - goal\n}\n"
                           "optimizer (p, g, lr) {\n return p - g\n}\ntrain {\n lr = 1\n}\n");
    run(0, "ampc model.ir -o a.bin --target cpu");
    const char *eval = "ampc eval a.bin --data five.safetensors --json";
    expect_words(run(1, "%s", eval).err, "no data for `goal`");
    expect_text(run(0, "%s --outputs out", eval).out,
                "{\"loss\":null,\"rows\":5,\"metrics\":{}}\n");
    expect_text(read_tensor("out", "y"), "F32[5] 3 6 9 12 15");
    expect_text(read_tensor("out", "gain"), "F32[3,1] 3 3 3");
    Printed printed = run(0, "%s --outputs out --data goal=five.safetensors", eval);
    expect_number(number_at(parse_json(printed.out), "loss"), 6);
}

Test(results, an_inference_program_only_evaluates) {
    write_text("twice.ir",
               "const batch = 2\ninput x : f32[batch]\nforward {\n output y = 2 * x\n}\n");
    EXPECT_REFUSALS({"ampc train twice.ir --data five.safetensors", 1, "no optimizer"},
                    {"ampc bench twice.ir", 1, "no optimizer"},
                    {"ampc eval twice.ir --data five.safetensors", 2, "no loss|--outputs"});
}

Test(results, inspect_a_program) {
    write_text("model.ir", classifier);
    run(0, "ampc model.ir -o a.bin -D batch=8");
    json_t *fused = parse_json(run(0, "ampc inspect a.bin --json").out);
    json_t *unfused = parse_json(run(0, "ampc inspect model.ir -D batch=8 --no-fuse --json").out);
    expect_number(number_at(fused, "parameters"), 171);
    expect_number(number_at(fused, "trainable"), 21);
    expect_number(number_at(fused, "batch"), 8);
    const char *targets[] = {"targets/cpu", "targets/cuda"};
    const char *costs[] = {"launches/micro", "launches/update", "bytes_moved/micro",
                           "bytes_moved/update"};
    for (int i = 0; i < COUNT_OF(targets); i++) {
        cr_expect_gt(number_at(json_at(fused, targets[i]), "memory_bytes"), 171 * 2);
        for (int j = 0; j < COUNT_OF(costs); j++) {
            double cost = number_at(json_at(fused, targets[i]), costs[j]);
            cr_expect(cost > 0 && cost < number_at(json_at(unfused, targets[i]), costs[j]), "%s/%s",
                      targets[i], costs[j]);
        }
    }
    const char *text = run(0, "ampc inspect a.bin").out;
    expect_words(text, "training in f16, fused|171 parameters, 21 trainable|-D batch=8|u8[8,6]|"
                       "fc.weight|x86-64-v4|x86-64-v3|sm_|launches");
    expect_no_word(text, "ampc.");
}

Test(results, inspect_data) {
    write_tensors("odd", "a\\\"\\u001b[2J I64 [2,0]");
    write_bytes("idx", "\0\0\x08\2\0\0\0\1\0\0\0\2\1\2", 14);
    expect_text(run(0, "ampc inspect odd --json").out,
                "{\"format\":\"safetensors\",\"tensors\":"
                "[{\"name\":\"a\\\"\\u001B[2J\",\"type\":\"I64\",\"shape\":[2,0]}]}\n");
    expect_words(run(0, "ampc inspect odd").out, "I64[2,0]|a\"?[2J");
    expect_text(run(0, "gzip idx && ampc inspect idx.gz").out, "IDX, 1 tensor\n\nU8[1,2]\n");
}

Test(results, bench_times_applied_windows) {
    write_text("model.ir", classifier);
    run(0, "ampc model.ir -o a.bin --target cpu --no-fuse && rm model.ir");
    json_t *result = parse_json(run(0, "ampc bench a.bin --json --threads 1").out);
    expect_text(json_string_value(json_at(result, "device")), "cpu");
    const char *sides[] = {"fused", "unfused"};
    for (int i = 0; i < COUNT_OF(sides); i++) {
        json_t *side = json_at(result, sides[i]);
        cr_expect_gt(number_at(side, "ms_per_window"), 0);
        // A dynamic scale probes upward now and then.
        cr_expect_leq(number_at(side, "skipped"), number_at(side, "windows") / 100);
    }
    cr_expect_lt(number_at(result, "fused/launches/micro"),
                 number_at(result, "unfused/launches/micro"));
}

Test(results, a_profile_counts_the_work_of_each_line) {
    write_text("model.ir", "const batch = 8\ninput x : f32[batch, 32]\nforward {\n"
                           " y = linear@fc(x, 16)\n loss = mean(y * y)\n}\n"
                           "optimizer (p, g, lr) {\n return p - lr * g\n}\n"
                           "train {\n lr = 0.01\n accumulate = 3\n}\n");
    json_t *result = parse_json(run(0, "ampc bench model.ir --profile --json --device cpu").out);
    cr_expect_gt(number_at(result, "ceilings/gflops"), 0);
    cr_expect_gt(number_at(result, "ceilings/gbytes_per_second"), 0);
    double flops = 0;
    double before = number_at(result, "ms_per_window");
    json_t *kernels = json_at(result, "kernels");
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        json_t *kernel = json_array_get(kernels, i);
        cr_expect_leq(number_at(kernel, "ms"), before);
        before = number_at(kernel, "ms");
        flops += number_at(kernel, "flops");
        if (number_at(kernel, "flops") > 0) {
            expect_text(json_string_value(json_at(kernel, "location")), "model.ir:4");
        }
    }
    // The layer and the gradient of its weight, in each micro-batch.
    expect_number(flops, 3 * 2 * (2 * 8 * 16 * 32));
}

Test(results, bench_owns_up_to_skipped_windows) {
    write_text("empty.ir", "const batch = 2\ninput x : f32[batch]\nparam w = zeros([1])\n"
                           "forward {\n loss = w * x, x > 2\n}\n"
                           "optimizer (p, g, lr) {\n return p - g\n}\ntrain {\n lr = 1\n}\n");
    Printed printed = run(0, "ampc bench empty.ir --threads 1");
    expect_words(printed.err, " fused windows were skipped| unfused windows were skipped");
    expect_words(printed.out, "\nfused |\nunfused | ms|launch|times as fast");
}
