#include "tests/runtime/fixtures.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

const char sum_model[] = "const batch = 4\n"
                         "input x : f32[batch]\n"
                         "param w = zeros([])\n"
                         "forward {\n"
                         "  loss = w * x\n"
                         "  metric seen = x\n"
                         "}\n" PLAIN_SGD "train {\n"
                         "  precision = f32\n"
                         "  lr = 1\n"
                         "}\n";

ampc_status train_on(ampc_trainer *trainer, double x) {
    FEED(trainer, "x", x);
    return ampc_train(trainer, 1);
}

const char classifier_model[] = "const batch = 4\n"
                                "const width = 8\n"
                                "input x : f32[batch, width]\n"
                                "input label : i32[batch]\n"
                                "forward {\n"
                                "  h = dropout(relu(linear@fc1(x, width)), 0.25)\n"
                                "  output logits = linear@fc2(h, 3)\n"
                                "  loss = cross_entropy(logits, label)\n"
                                "  metric accuracy = argmax(logits, -1) == label\n"
                                "}\n"
                                "optimizer (p, g, lr) {\n"
                                "  return adam(p, g, lr)\n"
                                "}\n"
                                "train {\n"
                                "  accumulate = 3\n"
                                "  loss_scale = dynamic(init=256)\n"
                                "  clip = by_norm(1.0)\n"
                                "  lr = 0.01\n"
                                "}\n";

// Allocates nothing, for the test that counts allocations.
size_t feed_classifier(ampc_trainer *trainer, int number) {
    ampc_tensor input = find_tensor(trainer, "x", false);
    float x[1 << 16];
    int32_t labels[256];
    size_t batch = (size_t)input.shape[0];
    CHECK(input.bytes <= sizeof x && batch <= COUNT_OF(labels));
    for (size_t i = 0; i < input.bytes / sizeof *x; i++) {
        x[i] = (float)((i * 37 + (size_t)number * 11) % 64) / 32 - 1;
    }
    for (size_t row = 0; row < batch; row++) {
        labels[row] = ((int32_t)row + number) % 3;
    }
    CHECK_OK(ampc_set_input(trainer, "x", x, input.bytes));
    CHECK_OK(ampc_set_input(trainer, "label", labels, batch * sizeof *labels));
    return batch;
}

void train_classifier(ampc_trainer *trainer, int micro_batches) {
    for (int i = 0; i < micro_batches; i++) {
        CHECK_OK(ampc_train(trainer, feed_classifier(trainer, i)));
    }
}

StepFile parse(Step step) {
    StepFile file;
    Error error;
    CHECK(step_parse_frame(&file, step.bytes, step.size, &error) && step_parse_plan(&file, &error));
    return file;
}

void reseal(Step step) {
    StepHeader *header = (StepHeader *)step.bytes;
    size_t start = offsetof(StepHeader, version);
    header->checksum = (uint32_t)crc32_z(0, (Bytef *)step.bytes + start, step.size - start);
}

void enter_folder(void) {
    char path[] = BUILD_DIR "/runtime-test-XXXXXX";
    CHECK(mkdtemp(path) && chdir(path) == 0);
}

static int visit_files(int (*visit)(const char *)) {
    glob_t files = {0};
    glob("*", 0, NULL, &files);
    int count = (int)files.gl_pathc;
    for (int i = 0; visit && i < count; i++) {
        visit(files.gl_pathv[i]);
    }
    globfree(&files);
    return count;
}

void leave_folder(void) {
    char path[4096];
    if (getcwd(path, sizeof path) && strstr(path, "/runtime-test-")) {
        visit_files(unlink);
        rmdir(path);
    }
}

int count_files(void) {
    return visit_files(NULL);
}

void write_raw(const char *path, const char *header, const void *data, size_t size) {
    FILE *stream = fopen(path, "wb");
    CHECK(stream);
    uint64_t length = strlen(header);
    fwrite(&length, sizeof length, 1, stream);
    for (const char *at = header; *at; at++) {
        fputc(*at == '\'' ? '"' : *at, stream);
    }
    fwrite(data, 1, size, stream);
    CHECK(fclose(stream) == 0);
}
