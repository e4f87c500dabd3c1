#include "runtime/files/weight_source.h"

#include "base/integer.h"
#include "base/json_text.h"
#include "runtime/files/adapter_config.h"
#include "runtime/files/bitsandbytes.h"
#include "runtime/files/names.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MODEL_TENSORS "model.safetensors"
#define MODEL_INDEX MODEL_TENSORS ".index.json"
#define ADAPTER_PICKLE "adapter_model.bin"

enum {
    MAX_JSON_BYTES = 32 << 20
};

// Links are followed, since the folders of Hugging Face's cache hold nothing else.
static bool holds_file(const char *folder, const char *name) {
    struct stat status;
    return stat(path_in(folder, name).text, &status) == 0 && S_ISREG(status.st_mode);
}

static json_t *read_object(const char *folder, const char *name, Error *error) {
    Path path = path_in(folder, name);
    char *text;
    size_t size;
    if (!file_read(path.text, MAX_JSON_BYTES, &text, &size, error)) {
        return NULL;
    }
    json_t *object = json_text_parse(text, size, error);
    free(text);
    if (!object) {
        error_context(error, "%s", path.text);
    } else if (!json_is_object(object)) {
        error_set(error, "%s: it is not a JSON object", path.text);
        json_decref(object);
        return NULL;
    }
    return object;
}

// safetensors' save_model keeps one name of a tied tensor. The others are keys of the metadata.
static const StoredTensor *find_tied(const Safetensors *file, const char *name) {
    const char *kept = safetensors_text(file, name);
    return kept && !safetensors_find(file, name) ? safetensors_find(file, kept) : NULL;
}

static bool open_whole(WeightSource *source, const char *path, Error *error) {
    Safetensors *file = source->files = malloc(sizeof *file);
    if (!file) {
        return FAIL(error, "out of memory");
    }
    if (!safetensors_open(file, path, error)) {
        return false;
    }
    source->file_count = 1;
    source->tensors =
        calloc(file->count + json_object_size(file->metadata) + 1, sizeof *source->tensors);
    if (!source->tensors) {
        return FAIL(error, "out of memory");
    }
    source->count = file->count;
    memcpy(source->tensors, file->tensors, source->count * sizeof *source->tensors);
    const char *name;
    json_t *kept;
    json_object_foreach(source->adapter_config ? NULL : file->metadata, name, kept) {
        const StoredTensor *tied = find_tied(file, name);
        if (tied) {
            source->tensors[source->count] = *tied;
            source->tensors[source->count++].name = name;
        }
    }
    return true;
}

// `opened` gives the place among the source's files of each shard that is open already.
static const Safetensors *open_shard(WeightSource *source, const char *folder, const char *name,
                                     json_t *opened, Error *error) {
    const json_t *place = json_object_get(opened, name);
    if (place) {
        return &source->files[json_integer_value(place)];
    }
    if (strchr(name, '/') || !holds_file(folder, name)) {
        error_set(error, "its shard `%s` is not a file in that folder", name);
        return NULL;
    }
    if (json_object_set_new(opened, name, json_integer((json_int_t)source->file_count)) != 0) {
        error_set(error, "out of memory");
        return NULL;
    }
    Safetensors *shard = &source->files[source->file_count++];
    return safetensors_open(shard, path_in(folder, name).text, error) ? shard : NULL;
}

static bool gather_shards(WeightSource *source, const char *folder, json_t *map, json_t *opened,
                          Error *error) {
    if (!json_object_size(map)) {
        return FAIL(error, "it has no `weight_map` from tensors to shards");
    }
    source->files = calloc(json_object_size(map), sizeof *source->files);
    source->tensors = calloc(json_object_size(map), sizeof *source->tensors);
    if (!source->files || !source->tensors || !opened) {
        return FAIL(error, "out of memory");
    }
    const char *name;
    json_t *value;
    json_object_foreach(map, name, value) {
        const char *shard_name = json_string_value(value);
        if (!shard_name) {
            return FAIL(error, "it names no shard for `%s`", name);
        }
        const Safetensors *shard = open_shard(source, folder, shard_name, opened, error);
        if (!shard) {
            return false;
        }
        const StoredTensor *tensor = safetensors_find(shard, name);
        if (!tensor) {
            return FAIL(error, "it places `%s` in %s, which lacks it", name, shard_name);
        }
        source->tensors[source->count++] = *tensor;
    }
    return true;
}

static bool open_sharded(WeightSource *source, const char *folder, Error *error) {
    json_t *index = read_object(folder, MODEL_INDEX, error);
    if (!index) {
        return false;
    }
    json_t *opened = json_object();
    bool found = gather_shards(source, folder, json_object_get(index, "weight_map"), opened, error);
    if (!found) {
        error_context(error, "%s", path_in(folder, MODEL_INDEX).text);
    }
    json_decref(opened);
    json_decref(index);
    return found;
}

static bool is_part(const char *rest, const char *part) {
    return name_begins_with(rest, part) && rest[strlen(part)] == '.';
}

// peft wraps a layer as `base_layer`, and the trained copy of a module as `modules_to_save`. Unless
// save_pretrained wrote the file, the adapter's own name follows that, and each factor's.
// Returns the end of the plain name.
static char *unwrap_name(const char *name, char *plain) {
    const char *rest = name + (name_begins_with(name, ADAPTER_PREFIX) ? strlen(ADAPTER_PREFIX) : 0);
    bool is_adapters_name = false;
    for (const char *dot; (dot = strchr(rest, '.')); rest = dot + 1) {
        bool is_copy = is_part(rest, "modules_to_save");
        if (!is_adapters_name && !is_copy && !is_part(rest, "base_layer")) {
            plain = mempcpy(plain, rest, (size_t)(dot + 1 - rest));
        }
        is_adapters_name = is_copy || is_part(rest, "lora_A") || is_part(rest, "lora_B");
    }
    return stpcpy(plain, rest);
}

// An `original_module` is the base's own, beside its trained copy. And with `bias` set, peft
// writes the bias of such a copy under two names.
static bool is_redundant(const Safetensors *file, const char *name, const char *plain) {
    Path saved;
    snprintf(saved.text, sizeof saved.text, ADAPTER_PREFIX "%s", plain);
    return strstr(name, ".original_module.") ||
           (strstr(name, ".modules_to_save.") && safetensors_find(file, saved.text));
}

static bool unwrap_names(WeightSource *source, Error *error) {
    size_t bytes = 1;
    for (size_t i = 0; i < source->count; i++) {
        bytes += strlen(source->tensors[i].name) + 1;
    }
    char *next = source->adapter_names = malloc(bytes);
    if (!next) {
        return FAIL(error, "out of memory");
    }
    size_t kept = 0;
    for (size_t i = 0; i < source->count; i++) {
        StoredTensor tensor = source->tensors[i];
        char *end = unwrap_name(tensor.name, next);
        if (!is_redundant(source->files, tensor.name, next)) {
            tensor.name = next;
            source->tensors[kept++] = tensor;
            next = end + 1;
        }
    }
    source->count = kept;
    return true;
}

static bool refuse_pickle(const char *folder, const char *name, Error *error) {
    return FAIL(error,
                "%s has its weights only as Python pickles (%s); load the model in Python, and "
                "write it as safetensors with save_pretrained()",
                folder, name);
}

static bool open_adapter(WeightSource *source, const char *folder, Error *error) {
    if (!holds_file(folder, ADAPTER_TENSORS)) {
        return holds_file(folder, ADAPTER_PICKLE)
                   ? refuse_pickle(folder, ADAPTER_PICKLE, error)
                   : FAIL(error, "%s has an " ADAPTER_CONFIG ", but no " ADAPTER_TENSORS, folder);
    }
    if (!holds_file(folder, ADAPTER_CONFIG)) {
        return FAIL(error, "%s has an " ADAPTER_TENSORS ", but no " ADAPTER_CONFIG, folder);
    }
    source->adapter_config = read_object(folder, ADAPTER_CONFIG, error);
    if (!source->adapter_config) {
        return false;
    }
    if (!adapter_config_check(source->adapter_config, error)) {
        error_context(error, "%s", path_in(folder, ADAPTER_CONFIG).text);
        return false;
    }
    return open_whole(source, path_in(folder, ADAPTER_TENSORS).text, error) &&
           unwrap_names(source, error);
}

static bool open_model(WeightSource *source, const char *folder, Error *error) {
    if (holds_file(folder, MODEL_TENSORS)) {
        return open_whole(source, path_in(folder, MODEL_TENSORS).text, error);
    }
    if (holds_file(folder, MODEL_INDEX)) {
        return open_sharded(source, folder, error);
    }
    static const char *const pickles[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
    for (int i = 0; i < COUNT_OF(pickles); i++) {
        if (holds_file(folder, pickles[i])) {
            return refuse_pickle(folder, pickles[i], error);
        }
    }
    return FAIL(error,
                "the folder %s has no " MODEL_TENSORS ", " MODEL_INDEX " or " ADAPTER_TENSORS,
                folder);
}

// An adapter's tensors mean what the configuration beside them says.
static bool open_file(WeightSource *source, const char *path, Error *error) {
    Path folder;
    snprintf(folder.text, sizeof folder.text, "%.*s.", (int)(basename(path) - path), path);
    source->is_folder =
        strcmp(basename(path), ADAPTER_TENSORS) == 0 && holds_file(folder.text, ADAPTER_CONFIG);
    return source->is_folder ? open_adapter(source, folder.text, error)
                             : open_whole(source, path, error);
}

typedef bool Opener(WeightSource *source, const char *path, Error *error);

static bool open_source(WeightSource *source, Opener *opener, const char *path, Error *error) {
    *source = (WeightSource){.path = path, .is_folder = true};
    if (!opener(source, path, error)) {
        return false;
    }
    qsort(source->tensors, source->count, sizeof *source->tensors, stored_tensor_compare);
    if (!bitsandbytes_fold(source->tensors, &source->count, &source->scales, error)) {
        error_context(error, "%s", path);
        return false;
    }
    return true;
}

bool weight_sources_open(WeightSource *sources, size_t *count, const char *path, Error *error) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) {
        return open_source(&sources[(*count)++], open_file, path, error);
    }
    bool has_model = holds_file(path, MODEL_TENSORS) || holds_file(path, MODEL_INDEX);
    bool has_adapter = holds_file(path, ADAPTER_CONFIG) || holds_file(path, ADAPTER_TENSORS) ||
                       holds_file(path, ADAPTER_PICKLE);
    bool opened = true;
    if (has_model || !has_adapter) {
        opened = open_source(&sources[(*count)++], open_model, path, error);
    }
    if (opened && has_adapter) {
        opened = open_source(&sources[(*count)++], open_adapter, path, error);
    }
    return opened;
}

bool weight_source_extend(WeightSource *source, const StoredTensor *tensors, size_t count,
                          Error *error) {
    if (!count) {
        return true;
    }
    StoredTensor *all = reallocarray(source->tensors, source->count + count, sizeof *all);
    if (!all) {
        return FAIL(error, "out of memory");
    }
    memcpy(all + source->count, tensors, count * sizeof *all);
    source->tensors = all;
    source->count += count;
    qsort(all, source->count, sizeof *all, stored_tensor_compare);
    return true;
}

const StoredTensor *weight_source_find(const WeightSource *source, const char *name) {
    StoredTensor key = {.name = name};
    return bsearch(&key, source->tensors, source->count, sizeof key, stored_tensor_compare);
}

const StoredTensor *weight_source_original(const WeightSource *source, const StoredTensor *tensor) {
    const StoredTensor *tied = find_tied(source->files, tensor->name);
    const StoredTensor *original = tied ? weight_source_find(source, tied->name) : NULL;
    return original ? original : tensor;
}

void weight_source_close(WeightSource *source) {
    for (size_t i = 0; i < source->file_count; i++) {
        safetensors_close(&source->files[i]);
    }
    free(source->files);
    free(source->tensors);
    free(source->adapter_names);
    free(source->scales);
    json_decref(source->adapter_config);
    *source = (WeightSource){0};
}
