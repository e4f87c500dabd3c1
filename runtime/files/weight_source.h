// The tensors behind one path of ampc_weights: a safetensors file, or a Hugging Face folder that
// holds a model, in one file or in shards, a peft adapter, or both.
#pragma once

#include "runtime/files/safetensors.h"

#define ADAPTER_TENSORS "adapter_model.safetensors"
#define ADAPTER_CONFIG "adapter_config.json"
// What peft puts before the path of a layer.
#define ADAPTER_PREFIX "base_model.model."

enum {
    SOURCES_OF_A_PATH = 2
};

// A model or an adapter.
typedef struct {
    const char *path;
    // Sorted by name. A tied tensor is here under each of its names. An adapter's names are without
    // what peft's wrappers add to them.
    StoredTensor *tensors;
    size_t count;
    bool is_folder;
    struct json_t *adapter_config; // NULL unless it is an adapter.
    char *adapter_names;
    StoredScales *scales; // NULL unless some of its tensors are NF4.
    Safetensors *files;
    size_t file_count;
} WeightSource;

// Appends up to SOURCES_OF_A_PATH sources, an adapter last. They keep `path`, and each must be
// closed after a failure too.
bool weight_sources_open(WeightSource *sources, size_t *count, const char *path, Error *error);
// Adds tensors that belong to another source, which must outlive it.
bool weight_source_extend(WeightSource *source, const StoredTensor *tensors, size_t count,
                          Error *error);
void weight_source_close(WeightSource *source);
// Returns NULL where it has no such tensor.
const StoredTensor *weight_source_find(const WeightSource *source, const char *name);
// The tensor under the name that its file keeps it by, which differs only for a tied one.
const StoredTensor *weight_source_original(const WeightSource *source, const StoredTensor *tensor);
