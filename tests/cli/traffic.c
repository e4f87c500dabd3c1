// Holds what `ampc inspect` says of a GPU's traffic against what the simulator counts.
#include "tests/cli/harness.h"

CLI_SUITE(traffic);

static const char model[] = "const batch = 32\n"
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

Test(traffic, the_planned_bytes_are_those_that_move) {
    if (!HAVE_GPUSIM) {
        cr_skip_test("no CUDA toolkit was found");
    }
    write_text("model.ir", model);
    run(0, "ampc model.ir -o a.bin --target cuda");
    run(0, "head -c 16384 /dev/zero >x && head -c 256 /dev/zero >label");
    run(0, "env -u CUDA_VISIBLE_DEVICES gpusim --traffic lines ampc train a.bin --device cuda "
           "--data x=x:f32 --data label=label:i32");
    json_t *lines = parse_json(run(0, "echo \"[$(paste -sd, lines)]\"").out);
    json_t *target = json_at(parse_json(run(0, "ampc inspect a.bin --json").out), "targets/cuda");
    size_t update = expect_list(target, "update", lines, json_array_size(lines));
    expect_list(target, "micro", lines, update);
}
