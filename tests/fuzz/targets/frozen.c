// A checkpoint's record of the frozen weights that it names instead of holding them.
#include "runtime/files/frozen.h"
#include "base/json_text.h"
#include "tests/fuzz/trainer.h"

#include <stdlib.h>
#include <string.h>

// Makes each path the name of a file in this input's own folder, so that no other is opened.
static void confine_paths(json_t *record) {
    const char *name;
    json_t *entry;
    json_object_foreach(record, name, entry) {
        const char *path = json_string_value(json_object_get(entry, "path"));
        if (path) {
            const char *file = basename(path);
            json_object_set_new(entry, "path",
                                json_sprintf("%s/%s", fuzz_folder(), *file == '.' ? "" : file));
        }
    }
}

static Path write_checkpoint(const json_t *record) {
    char *text = json_text_print(record, JSON_ENCODE_ANY);
    json_t *header = json_pack("{s{ss}}", "__metadata__", KEY_FROZEN, text);
    char *whole = json_text_print(header, JSON_COMPACT);
    uint64_t size = strlen(whole);
    char *file = malloc(sizeof size + size + 1);
    memcpy(file, &size, sizeof size);
    memcpy(file + sizeof size, whole, size + 1);
    Path path = fuzz_write("checkpoint", file, sizeof size + size);
    free(file);
    free(whole);
    json_decref(header);
    free(text);
    return path;
}

static bool read_record(const Safetensors *checkpoint, bool has_substitute, Error *error) {
    const char *folder = fuzz_folder();
    Frozen frozen = {0};
    bool accepted =
        frozen_open(&frozen, checkpoint, (Substitutes){&folder, has_substitute, false}, error);
    for (size_t i = 0; accepted && i < frozen.count; i++) {
        if (frozen_find(&frozen, frozen.tensors[i].name) != &frozen.tensors[i]) {
            abort();
        }
    }
    json_decref(frozen_select(frozen.record, folder));
    frozen_close(&frozen);
    return accepted;
}

FUZZ_TARGET(frozen, 300) {
    json_t *record = json_text_parse((const char *)data, size, error);
    if (!record) {
        return false;
    }
    confine_paths(record);
    Path path = write_checkpoint(record);
    json_decref(record);
    fuzz_write_base("model.safetensors");
    Safetensors checkpoint;
    if (!safetensors_open(&checkpoint, path.text, error)) {
        return false;
    }
    bool accepted = read_record(&checkpoint, size % 2, error);
    safetensors_close(&checkpoint);
    fuzz_merge(path.text, &(Error){0});
    return accepted;
}
