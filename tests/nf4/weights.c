// Frozen weights in 4 bits, against what make_expected.py has recorded of bitsandbytes.
#include "base/nf4.h"
#include "runtime/files/safetensors.h"
#include "tests/support/model.h"

#include <math.h>
#include <stdlib.h>
#include <zlib.h>

// `odd` is [out, in] and ends inside a byte. `turned` is [in, out]. Their blocks cross rows.
static const char model[] =
    "const batch = 20\n"
    "input x : f32[batch, 7]\n"
    "fn pattern(height, width) {\n"
    "  i = reshape(arange(height * width), [height, width])\n"
    "  return where(i // 64 == 1, 0, ((i * i + 7 * i) % 1021 - 510) * (1 + i // 100 % 7) / 16384)\n"
    "}\n"
    "param gain = ones([7])\n"
    "param odd = pattern(33, 7)\n"
    "param turned = pattern(33, 512)\n"
    "param also.table = pattern(512, 512)\n"
    "param also.head = pattern(512, 2)\n"
    "forward {\n"
    "  h = matmul(tanh(matmul(x * gain, transpose(odd))), turned)\n"
    "  loss = matmul(matmul(h, also.table) + also.table[0], also.head) ** 2\n"
    "}\n"
    "optimizer (p, g, lr) { return p - lr * g }\n"
    "train {\n  quantize = nf4\n  trainable = [\"gain\"]\n  loss_scale = 1\n  lr = 1\n}\n";

static const char *const quantized[] = {"odd", "turned"};

enum {
    BATCH = 20,
    WIDTH = 7,
    MOST_ELEMENTS = 512 * 512
};

static float values[MOST_ELEMENTS];

static size_t read_singles(ampc_trainer *trainer, const char *name) {
    ampc_tensor tensor = find_tensor(trainer, name, false);
    size_t bytes = (size_t)(tensor.shape[0] * tensor.shape[1]) * sizeof *values;
    CHECK_OK(ampc_read_tensor(trainer, name, values, bytes));
    return bytes;
}

static Path recorded(const char *file) {
    return path_in(SOURCE_DIR "/tests/nf4", file);
}

static void check_decoded(ampc_trainer *trainer, const char *file) {
    Safetensors expected;
    Error error;
    CHECK(safetensors_open(&expected, recorded(file).text, &error));
    for (int i = 0; i < COUNT_OF(quantized); i++) {
        char key[32];
        snprintf(key, sizeof key, "crc.%s", quantized[i]);
        size_t bytes = read_singles(trainer, quantized[i]);
        CHECK_INTEGER(crc32_z(0, (const Bytef *)values, bytes),
                      strtoll(safetensors_text(&expected, key), NULL, 10));
    }
    safetensors_close(&expected);
}

static ampc_status load(ampc_trainer *trainer, const char *file) {
    Path path = recorded(file);
    ampc_weights weights = AMPC_WEIGHTS_INIT;
    weights.paths = (const char *[]){path.text};
    weights.path_count = 1;
    weights.fresh = (const char *[]){"gain", "also.*"};
    weights.fresh_count = 2;
    return ampc_load_weights(trainer, &weights);
}

static void copy_quantized(ampc_trainer *from, ampc_trainer *to) {
    for (int i = 0; i < COUNT_OF(quantized); i++) {
        size_t bytes = read_singles(from, quantized[i]);
        CHECK_OK(ampc_write_tensor(to, quantized[i], values, bytes));
    }
}

TEST_ON_DEVICES(nf4, has_the_values_of_bitsandbytes) {
    ampc_trainer *trainer = model_open(model, (Setup){.device = device});
    check_decoded(trainer, "plain.safetensors");
    const char *const files[] = {"block256.safetensors", "plain.safetensors", "double.safetensors"};
    for (int i = 0; i < COUNT_OF(files); i++) {
        CHECK_OK(load(trainer, files[i]));
        check_decoded(trainer, files[i]);
    }
    copy_quantized(trainer, trainer);
    check_decoded(trainer, "double.safetensors");

    ampc_trainer *wide =
        model_open(model, (Setup){"cpu", .defines = {"quantize=none", "precision=f32"}});
    copy_quantized(wide, trainer);
    check_decoded(trainer, "plain.safetensors");
    CHECK_FAILS(load(wide, "plain.safetensors"), AMPC_BAD_FILE, "-D quantize=nf4");
    CHECK_FAILS(load(trainer, "fp4.safetensors"), AMPC_BAD_FILE, "`odd`: its quant_type is fp4");
    CHECK_FAILS(load(trainer, "block32.safetensors"), AMPC_BAD_FILE, "its blocksize is 32");
    ampc_close(wide);
    ampc_close(trainer);
}

static double train_once(ampc_trainer *trainer) {
    double x[BATCH * WIDTH];
    for (int i = 0; i < COUNT_OF(x); i++) {
        x[i] = sin(i * i);
    }
    feed(trainer, "x", x, COUNT_OF(x));
    CHECK_OK(ampc_train(trainer, BATCH));
    ampc_report report = next_report(trainer);
    CHECK_INTEGER(report.outcome, AMPC_OUTCOME_APPLIED);
    return report.loss;
}

TEST_ON_DEVICES(nf4, trains_as_its_decoded_values_do) {
    ampc_trainer *packed = model_open(model, (Setup){device, .defines = {"precision=bf16"}});
    ampc_trainer *plain =
        model_open(model, (Setup){device, .defines = {"precision=bf16", "quantize=none"}});
    copy_quantized(packed, plain);
    CHECK_NEAR(train_once(packed), train_once(plain), 0);
    for (size_t i = 0; i < WIDTH; i++) {
        CHECK(read_value(packed, "gain", i) != 1);
        CHECK_NEAR(read_value(packed, "gain", i), read_value(plain, "gain", i), 0);
    }
    ampc_close(packed);
    ampc_close(plain);
}

Test(nf4, a_value_on_a_threshold_takes_the_lower_code) {
    for (int code = 0; code + 1 < NF4_LEVELS; code++) {
        float block[] = {nf4_threshold(code), nextafterf(nf4_threshold(code), 1), 1};
        uint8_t codes[2];
        float scale;
        nf4_encode(block, COUNT_OF(block), (Nf4){codes, &scale});
        CHECK_INTEGER(codes[0], code * NF4_LEVELS + code + 1);
        CHECK_INTEGER(codes[1], 0xf7);
    }
}
