#include "tests/fuzz/trainer.h"

#include "base/config.h"
#include "passes/pipeline.h"
#include "runtime/checkpoint.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#define TENSOR(name, shape, offsets) \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define ADAPTED "base_model.model.layers.0.up."

ampc_trainer *fuzz_trainer(const char *model) {
    static ampc_trainer *trainer;
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = 1;
    if (!trainer && ampc_open(path_in(BUILT_SEEDS "/step", model).text, &options, &trainer)) {
        fprintf(stderr, "%s\n", ampc_last_error());
        abort();
    }
    return trainer;
}

bool fuzz_succeeded(ampc_status status, Error *error) {
    return status == AMPC_OK || FAIL(error, "%s", ampc_last_error());
}

static void seal(char *data, size_t size) {
    static const char lead[] = "\"" CHECKSUM_KEY "\":\"";
    char digits[] = "00000000";
    char *at = memmem(data, size, lead, strlen(lead));
    if (at && strlen(lead) + strlen(digits) <= size - (size_t)(at - data)) {
        memcpy(at + strlen(lead), digits, sizeof digits - 1);
        snprintf(digits, sizeof digits, "%08x", (unsigned)crc32_z(0, (Bytef *)data, size));
        memcpy(at + strlen(lead), digits, sizeof digits - 1);
    }
}

Path fuzz_write_checkpoint(const uint8_t *data, size_t size) {
    char *checkpoint = fuzz_copy(data, size, false);
    seal(checkpoint, size);
    Path path = fuzz_write("checkpoint", checkpoint, size);
    free(checkpoint);
    return path;
}

static void write_zeros(const char *name, const char *header, size_t bytes) {
    struct {
        uint64_t size;
        char rest[512];
    } file = {.size = strlen(header)};
    memcpy(file.rest, header, file.size);
    fuzz_write(name, &file, sizeof file.size + file.size + bytes);
}

void fuzz_write_base(const char *name) {
    write_zeros(name, "{" TENSOR("layers.0.up.weight", "2,1", "0,8") "}", 8);
}

void fuzz_write_adapter(const char *name) {
    static const char header[] = "{" TENSOR(ADAPTED "lora_A.weight", "1,1", "0,4") "," //
        TENSOR(ADAPTED "lora_B.weight", "2,1", "4,12") "}";
    write_zeros(name, header, 12);
}

bool fuzz_merge(const char *checkpoint, Error *error) {
    fuzz_write_base("model.safetensors");
    fuzz_write("config.json", "{}", 2);
    Path merged = path_in(fuzz_folder(), "merged");
    ampc_exports exports = {sizeof exports, checkpoint, .base = fuzz_folder(),
                            .merged = merged.text};
    return fuzz_succeeded(ampc_export_checkpoint(&exports), error);
}

bool fuzz_load_folder(Error *error) {
    const char *folder = fuzz_folder();
    // What the folder lacks keeps its first values.
    bool has_adapter = access(path_in(folder, "adapter_config.json").text, F_OK) == 0;
    ampc_weights weights = AMPC_WEIGHTS_INIT;
    weights.paths = &folder;
    weights.path_count = 1;
    weights.fresh = (const char *[]){has_adapter ? "*.up.weight" : "*.lora_*"};
    weights.fresh_count = 1;
    return fuzz_succeeded(ampc_load_weights(fuzz_trainer("adapted"), &weights), error);
}

bool fuzz_configure(const char *name, const uint8_t *data, size_t size, Error *error) {
    // Most inputs are not JSON, and compiling would take long to find that out.
    json_t *json = config_parse((const char *)data, size, name, error);
    if (!json) {
        return false;
    }
    json_decref(json);
    fuzz_write(name, data, size);
    const char *folder = fuzz_folder();
    Arena arena = {0};
    SourceSet sources = {0};
    PUSH(&arena, sources.weights, folder);
    bool compiled =
        source_read(&arena, &sources, SOURCE_DIR "/tests/fuzz/seeds/language/adapted.ir",
                    "adapted.ir", error) &&
        pipeline_read(&arena, &sources, &(Strings){0}, error);
    arena_release(&arena);
    return fuzz_load_folder(error) && compiled;
}
