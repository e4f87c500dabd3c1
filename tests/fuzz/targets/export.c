// A checkpoint with an adapter, as `ampc inspect` and `ampc export` read it without its model.
#include "compiler/describe_checkpoint.h"
#include "tests/fuzz/trainer.h"

#include <jansson.h>

FUZZ_TARGET(export, 100) {
    Path path = fuzz_write_checkpoint(data, size);
    Safetensors file;
    if (!safetensors_open(&file, path.text, error)) {
        return false;
    }
    json_t *description;
    bool is_described = describe_checkpoint(&file, path.text, &description, error);
    json_decref(description);
    safetensors_close(&file);
    Path adapter = path_in(fuzz_folder(), "adapter");
    ampc_exports exports = {sizeof exports, path.text, .averages = "/dev/null",
                            .adapter = adapter.text};
    bool is_exported = fuzz_succeeded(ampc_export_checkpoint(&exports), error);
    return fuzz_merge(path.text, error) && is_exported && is_described;
}
