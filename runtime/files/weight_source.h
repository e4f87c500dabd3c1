// The tensors behind one path of ampc_weights: a safetensors file, or a Hugging Face folder that
// holds a model, in one file or in shards, or a peft adapter.
#pragma once

#include "runtime/files/safetensors.h"

#define ADAPTER_TENSORS "adapter_model.safetensors"
#define ADAPTER_CONFIG "adapter_config.json"
// What peft puts before the path of a layer.
#define ADAPTER_PREFIX "base_model.model."

typedef struct {
    StoredTensor *tensors; // Sorted by name. An adapter's names are without ADAPTER_PREFIX.
    size_t count;
    bool is_folder;
    struct json_t *adapter_config; // NULL unless it is an adapter.
    Safetensors *files;
    size_t file_count;
} WeightSource;

// Call weight_source_close after a failure too.
bool weight_source_open(WeightSource *source, const char *path, Error *error);
// A zeroed WeightSource is allowed.
void weight_source_close(WeightSource *source);
