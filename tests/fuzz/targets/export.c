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
    ampc_exports exports = {sizeof exports, path.text, .averages = "/dev/null",
                            .adapter = fuzz_folder()};
    return fuzz_succeeded(ampc_export_checkpoint(&exports), error) && is_described;
}
