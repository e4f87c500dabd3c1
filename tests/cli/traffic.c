// What the simulator counts of a GPU's traffic, and what `ampc inspect` says of it.
#include "tests/cli/harness.h"

#include <stdlib.h>
#include <string.h>

CLI_SUITE(traffic);

static const char classifier[] = "const batch = 32\n"
                                 "input x : f32[batch, 64]\n"
                                 "input label : i32[batch]\n"
                                 "forward {\n"
                                 "  h = gelu(linear@up(layer_norm@norm(x), 128))\n"
                                 "  loss = cross_entropy(linear@down(h, 16), label)\n"
                                 "}\n"
                                 "optimizer (p, g, lr) {\n"
                                 "  return adamw(p, g, lr)\n"
                                 "}\n"
                                 "train {\n"
                                 "  precision = bf16\n"
                                 "  accumulate = 2\n"
                                 "  clip = by_norm(1.0)\n"
                                 "  lr = 1e-3\n"
                                 "}\n";

// Compares a list's planned bytes with the distinct sectors of its launches, which end before line
// `end`, and returns the line at which they begin.
static size_t expect_list(json_t *target, const char *list, json_t *lines, size_t end) {
    size_t first = end - (size_t)number_at(json_at(target, "launches"), list);
    double counted = 0;
    for (size_t i = first; i < end; i++) {
        json_t *line = json_array_get(lines, i);
        counted += 32 * (number_at(line, "sectors_read") + number_at(line, "sectors_written"));
    }
    // The plan leaves out the tables of arguments and the rest of a scalar's sector, and counts
    // twice what two kernels of one launch both read.
    double planned = number_at(json_at(target, "bytes_moved"), list);
    cr_expect(counted >= 0.98 * planned && counted <= 1.02 * planned,
              "%s: %g bytes are planned, and %g counted", list, planned, counted);
    return first;
}

static void need_simulator(void) {
    if (!HAVE_GPUSIM) {
        cr_skip_test("no CUDA toolkit was found");
    }
}

// Trains a.bin for one window, and returns the simulator's lines.
static json_t *count_traffic(const char *data) {
    need_simulator();
    run(0, "env -u CUDA_VISIBLE_DEVICES gpusim --traffic lines ampc train a.bin --device cuda %s",
        data);
    return parse_json(run(0, "echo \"[$(paste -sd, lines)]\"").out);
}

Test(traffic, the_planned_bytes_are_those_that_move) {
    write_text("model.ir", classifier);
    run(0, "ampc model.ir -o a.bin --target cuda");
    run(0, "head -c 16384 /dev/zero >x && head -c 256 /dev/zero >label");
    json_t *lines = count_traffic("--data x=x:f32 --data label=label:i32");
    json_t *target = json_at(parse_json(run(0, "ampc inspect a.bin --json").out), "targets/cuda");
    size_t update = expect_list(target, "update", lines, json_array_size(lines));
    expect_list(target, "micro", lines, update);
}

// Rows of 8, 4 and 2 adjacent chunks are each copied in a pattern of their own.
static const char attentions[] = "const batch = 1\n"
                                 "input x : f32[batch]\n"
                                 "param a = normal([3, 1, 1, 64, 64])\n"
                                 "param b = normal([1, 1, 64, 32])\n"
                                 "param c = normal([1, 1, 64, 16])\n"
                                 "forward {\n"
                                 "  y = attention(a[0], a[1], a[2], causal=true)\n"
                                 "  loss = x * (mean(y) + mean(attention(b, b, c)))\n"
                                 "}\n"
                                 "optimizer (p, g, lr) {\n"
                                 "  return p - lr * g\n"
                                 "}\n"
                                 "train {\n"
                                 "  precision = bf16\n"
                                 "  lr = 1\n"
                                 "}\n";

Test(traffic, attention_has_wide_accesses_and_no_bank_conflicts) {
    write_text("model.ir", attentions);
    run(0, "ampc model.ir -o a.bin --target cuda && head -c 4 /dev/zero >x");
    json_t *lines = count_traffic("--data x=x:f32");
    int launches = 0;
    for (size_t i = 0; i < json_array_size(lines); i++) {
        json_t *line = json_array_get(lines, i);
        const char *name = json_string_value(json_object_get(line, "kernel"));
        if (name && strstr(name, "attention")) {
            launches++;
            double bytes = number_at(line, "bytes");
            cr_expect(number_at(line, "wavefronts") > 0 && number_at(line, "bank_conflicts") == 0,
                      "%s", name);
            // The rest is each query's norm and delta.
            cr_expect(number_at(line, "wide_bytes") >= bytes - 64 * 4 * 12, "%s", name);
            cr_expect(32 * number_at(line, "sectors") <= bytes, "%s", name);
        }
    }
    cr_expect_eq(launches, 6);
}

// An activation, its gradient, a cross-entropy over an odd count of classes and an update, each
// large enough to keep a GPU busy with whole vectors.
static const char wide_layers[] = "const batch = 256\n"
                                  "input x : f32[batch, 256]\n"
                                  "input label : i32[batch]\n"
                                  "forward {\n"
                                  "  h = linear@down(x, 16)\n"
                                  "  h = linear@back(gelu_tanh(linear@up(h, 1024)), 16)\n"
                                  "  loss = cross_entropy(linear@head(h, 1019), label)\n"
                                  "}\n"
                                  "optimizer (p, g, lr) {\n"
                                  "  return adamw(p, g, lr)\n"
                                  "}\n"
                                  "train {\n"
                                  "  precision = bf16\n"
                                  "  lr = 1e-3\n"
                                  "}\n";

Test(traffic, large_kernels_move_their_tensors_in_whole_vectors) {
    write_text("model.ir", wide_layers);
    run(0, "ampc model.ir -o a.bin --target cuda");
    run(0, "head -c 262144 /dev/zero >x && head -c 1024 /dev/zero >label");
    json_t *lines = count_traffic("--data x=x:f32 --data label=label:i32");
    json_t *target = json_at(parse_json(run(0, "ampc inspect a.bin --json").out), "targets/cuda");
    size_t launches =
        (size_t)(number_at(target, "launches/micro") + number_at(target, "launches/update"));
    int large = 0;
    for (size_t i = json_array_size(lines) - launches; i < json_array_size(lines); i++) {
        json_t *line = json_array_get(lines, i);
        const char *name = json_string_value(json_object_get(line, "kernel"));
        double moved = 32 * (number_at(line, "sectors_read") + number_at(line, "sectors_written"));
        if (!name || moved < 1 << 20) {
            continue;
        }
        large++;
        // The rest is small tensors, and the 16-bit copy that the update writes in half vectors.
        cr_expect(number_at(line, "wide_bytes") >= 0.9 * moved, "%s", name);
        cr_expect(32 * number_at(line, "sectors") <= number_at(line, "bytes"), "%s", name);
        cr_expect(number_at(line, "bank_conflicts") == 0, "%s", name);
    }
    cr_expect_eq(large, 4, "%d launches are large", large);
}

static Printed profile_sample(const char *model) {
    need_simulator();
    write_text("model.ir", model);
    return run(0, "env -u CUDA_VISIBLE_DEVICES gpusim --sample 8 ampc bench model.ir --profile "
                  "--json --device cuda");
}

// As in a language model: an embedding, and a loss over classes that are padded.
static const char bigram[] = "const batch = 4096\n"
                             "input token : i32[batch]\n"
                             "input label : i32[batch]\n"
                             "param table = zeros([50257, 256])\n"
                             "forward {\n"
                             "  logits = matmul(take(table, token), transpose(table))\n"
                             "  loss = cross_entropy(logits, label)\n"
                             "}\n"
                             "optimizer (p, g, lr) {\n"
                             "  return p - lr * g\n"
                             "}\n"
                             "train {\n"
                             "  precision = bf16\n"
                             "  lr = 1\n"
                             "}\n";

Test(traffic, a_loss_reads_its_logits_twice_and_a_scatter_fills_the_gpu) {
    json_t *kernels = json_at(parse_json(profile_sample(bigram).out), "kernels");
    double logits = 0;
    double instructions = 0;
    double bytes = 0;
    double scatter_blocks = 0;
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        json_t *kernel = json_array_get(kernels, i);
        const char *shape = json_string_value(json_at(kernel, "shape"));
        if (!json_is_object(json_at(kernel, "counters"))) {
            continue;
        }
        if (strstr(shape, " x 50264")) {
            logits += number_at(kernel, "calls") * strtod(shape, NULL) * 50257;
            instructions += number_at(kernel, "counters/instructions");
            bytes += number_at(kernel, "counters/used_bytes");
        } else if (strstr(shape, "512 x 256") == shape) {
            scatter_blocks = number_at(kernel, "counters/blocks");
        }
    }
    cr_expect(logits == 4096.0 * 50257 && instructions <= 30 * logits && bytes <= 6.1 * logits,
              "%g logits take %g instructions and %g bytes", logits, instructions, bytes);
    cr_expect_geq(scatter_blocks, 128);
}

static const char large_table[] = "const batch = 2\n"
                                  "input x : f32[batch]\n"
                                  "param w = normal([16384, 4096])\n"
                                  "forward {\n"
                                  "  loss = x * mean(w * w)\n"
                                  "}\n"
                                  "optimizer (p, g, lr) {\n"
                                  "  return p - lr * g\n"
                                  "}\n"
                                  "train {\n"
                                  "  accumulate = 3\n"
                                  "  lr = 1\n"
                                  "}\n";

Test(traffic, a_sampled_profile_counts_a_large_step_and_says_so) {
    Printed printed = profile_sample(large_table);
    expect_words(printed.err, "estimates|from a sample of");
    cr_expect_null(strstr(printed.err, "skipped"));
    json_t *kernels = json_at(parse_json(printed.out), "kernels");
    int large = 0;
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        json_t *kernel = json_array_get(kernels, i);
        double bytes = number_at(kernel, "bytes");
        if (bytes >= 1 << 28) {
            large++;
            // Beside the tensors, each warp reads a few scalars.
            double counted = number_at(kernel, "counters/used_bytes");
            cr_expect(counted >= bytes && counted < 1.5 * bytes, "%g of %g", counted, bytes);
            cr_expect_geq(number_at(kernel, "ms"), 0.999 * bytes / 3.35e9);
        }
    }
    cr_expect_geq(large, 4);
}

// The update reads its tensors' flags as vectors, and a sample writes only some of them.
Test(traffic, a_sample_of_many_tensors_skips_no_window) {
    need_simulator();
    Printed printed = run(0, "env -u CUDA_VISIBLE_DEVICES gpusim --sample 8 ampc bench " SOURCE_DIR
                             "/models/gpt2.ir -D layers=1 -D batch=2 -D accumulate=1 --profile "
                             "--device cuda");
    cr_expect_null(strstr(printed.err, "skipped"), "%s", printed.err);
}
