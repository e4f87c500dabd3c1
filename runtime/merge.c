// The base's tensors keep their types. One that an adapter is added to becomes f32, since rounding
// to 16 bits would lose much of a small change.
#include "runtime/merge.h"

#include "base/config.h"
#include "base/file.h"
#include "base/spelling.h"
#include "runtime/export.h"
#include "runtime/files/adapter_config.h"
#include "runtime/files/names.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The models in which transformers keeps a projection as [in, out].
#define TRANSPOSING_MODELS "gpt2|openai-gpt|imagegpt|decision_transformer|clvp"
// The files beside the weights that describe the model, its tokenizer and its licence.
#define COPIED_ENDINGS ".json|.txt|.model|.jinja|.tiktoken|.spm|.codes|.py"

enum {
    MOST_COPIED_BYTES = 256 << 20
};

typedef struct {
    const ampc_exports *exports;
    Failure *failure;
    WeightSource inputs[SOURCES_OF_A_PATH], bases[SOURCES_OF_A_PATH];
    size_t input_count, base_count;
    Frozen frozen;
    json_t *plan, *origin;
    json_t *adapter_config; // Borrowed; NULL where nothing is to be added.
    json_t *config;
    Holdings trained, all;
    char *names; // Of the base's tensors, each after the trunk's.
} Merger;

// What was trained

static bool read_adapter(Merger *merger, const WeightSource *adapter) {
    merger->adapter_config = adapter->adapter_config;
    merger->trained.items = calloc(adapter->count + 1, sizeof(Item));
    for (size_t i = 0; merger->trained.items && i < adapter->count; i++) {
        const StoredTensor *stored = &adapter->tensors[i];
        merger->trained.items[merger->trained.count++] = item_of(stored->name, stored, false);
    }
    return !merger->exports->adapter_of_averages ||
           REFUSE(merger->failure, "an adapter holds no moving averages");
}

static bool read_checkpoint(Merger *merger, const Safetensors *file) {
    const ampc_exports *exports = merger->exports;
    Failure *failure = merger->failure;
    Error *error = &failure->error;
    const char *origin = safetensors_text(file, KEY_ORIGIN);
    bool has_factors = checkpoint_has_factors(file);
    bool is_read = FILE_CALL(
        failure,
        checkpoint_check_contents(file, exports->adapter_of_averages, error) &&
            frozen_open(&merger->frozen, file, exports_substitutes(exports), error) &&
            (!origin || (merger->origin = json_text_parse(origin, strlen(origin), error))));
    merger->plan = is_read && has_factors ? checkpoint_plan(exports, file, failure) : NULL;
    if (!is_read || (has_factors && !merger->plan)) {
        return false;
    }
    merger->adapter_config = json_object_get(merger->plan, "config");
    merger->trained = checkpoint_holdings(file, &merger->frozen, exports->adapter_of_averages);
    for (size_t i = 0; merger->trained.items && i < merger->frozen.count; i++) {
        const StoredTensor *stored = &merger->frozen.tensors[i];
        Item *item = holdings_find(&merger->trained, stored->name);
        *item = item_of(stored->name, stored, item->is_transposed);
    }
    return !merger->adapter_config ||
           FILE_CALL(failure, adapter_config_check(merger->adapter_config, error));
}

static bool read_input(Merger *merger) {
    const char *path = merger->exports->checkpoint;
    Failure *failure = merger->failure;
    if (!FILE_CALL(failure, weight_sources_open(merger->inputs, &merger->input_count, path,
                                                &failure->error))) {
        return false;
    }
    const WeightSource *input = &merger->inputs[merger->input_count - 1];
    if (!(input->adapter_config ? read_adapter(merger, input)
                                : read_checkpoint(merger, input->files))) {
        error_context(&failure->error, "%s", path);
        return false;
    }
    return merger->trained.items || OUT_OF_MEMORY(failure);
}

// The base

static const char *find_base(const Merger *merger) {
    const char *places[] = {merger->exports->base,
                            merger->input_count > 1 ? merger->exports->checkpoint : NULL,
                            json_text_at(merger->origin, "path"),
                            json_text_at(merger->adapter_config, "base_model_name_or_path")};
    for (int i = 0; i < COUNT_OF(places); i++) {
        if (places[i]) {
            return places[i];
        }
    }
    return NULL;
}

static bool read_base(Merger *merger) {
    Failure *failure = merger->failure;
    Error *error = &failure->error;
    const char *folder = find_base(merger);
    Path path = path_in(folder ? folder : "", config_name(CONFIG_OF_MODEL));
    if (!folder || access(path.text, F_OK) != 0) {
        return FAIL_AS(failure, AMPC_BAD_FILE,
                       "--merge needs the base model's folder, and %s %s; give it with --weights",
                       folder ? folder : merger->exports->checkpoint,
                       folder ? "has no config.json" : "names none");
    }
    char *text = NULL;
    size_t size;
    bool is_read =
        FILE_CALL(failure, weight_sources_open(merger->bases, &merger->base_count, folder, error) &&
                               file_read(path.text, MAX_CONFIG_BYTES, &text, &size, error) &&
                               (merger->config = config_parse(text, size, path.text, error)));
    free(text);
    return is_read;
}

// The name of the weight that a trained tensor replaces or, for a factor, is added to.
static OfferedName name_target(const Merger *merger, const char *name) {
    OfferedName target;
    int layer = (int)strlen(name) - (int)strlen(DOWN_NAME);
    bool is_factor = is_factor_name(name) && layer > 0;
    snprintf(target.text, sizeof target.text, "%.*s%s", is_factor ? layer : (int)strlen(name), name,
             is_factor ? WEIGHT_NAME : "");
    const char *renamed = json_text_at(json_object_get(merger->origin, "names"), target.text);
    if (renamed) {
        snprintf(target.text, sizeof target.text, "%s", renamed);
    }
    return target;
}

// A base may be saved without the name of its trunk, such as `transformer.`, which a head needs.
static OfferedName find_trunk(const Merger *merger) {
    for (size_t i = 0; i < merger->trained.count; i++) {
        OfferedName name = name_target(merger, merger->trained.items[i].named.name);
        char *dot = strchr(name.text, '.');
        if (dot && !weight_source_find(merger->bases, name.text) &&
            weight_source_find(merger->bases, dot + 1)) {
            dot[1] = '\0';
            return name;
        }
    }
    return (OfferedName){0};
}

static bool transposes(const Merger *merger, const char *name) {
    const char *type = json_text_at(merger->config, "model_type");
    return type && is_one_of(type, TRANSPOSING_MODELS) &&
           !ends_with_part(name, HEAD_LAYER WEIGHT_NAME);
}

static bool list_base(Merger *merger) {
    const WeightSource *base = merger->bases;
    OfferedName trunk = find_trunk(merger);
    size_t bytes = 1;
    for (size_t i = 0; i < base->count; i++) {
        bytes += strlen(trunk.text) + strlen(base->tensors[i].name) + 1;
    }
    char *name = merger->names = malloc(bytes);
    merger->all.items = calloc(base->count + merger->trained.count + 1, sizeof(Item));
    if (!name || !merger->all.items) {
        return OUT_OF_MEMORY(merger->failure);
    }
    for (const StoredTensor *each = base->tensors; each < base->tensors + base->count; each++) {
        char *end = stpcpy(stpcpy(name, trunk.text), each->name);
        merger->all.items[merger->all.count++] =
            item_of(name, each, each->type == STORED_NF4 && transposes(merger, name));
        name = end + 1;
    }
    return true;
}

// Putting them together

static bool refuse_misfit(const Merger *merger, const char *name) {
    return FAIL_AS(merger->failure, AMPC_BAD_FILE, "`%s` of %s does not fit the model in %s", name,
                   merger->exports->checkpoint, merger->bases->path);
}

// Only a head that was tied may be new, and it is then tied no longer.
static bool replace_weights(Merger *merger) {
    Holdings *all = &merger->all;
    const Item *head = NULL;
    for (size_t i = 0; i < merger->trained.count; i++) {
        const Item *item = &merger->trained.items[i];
        const char *name = item->named.name;
        Item *old = holdings_find(all, name_target(merger, name).text);
        if (is_factor_name(name)) {
            continue;
        }
        if (!old && strcmp(name, HEAD_LAYER WEIGHT_NAME) == 0) {
            head = item;
        } else if (!old || !type_same_shape(old->named.type, item->named.type)) {
            return refuse_misfit(merger, name);
        } else {
            name = old->named.name;
            *old = *item;
            old->named.name = name;
        }
    }
    if (head) {
        all->items[all->count++] = *head;
        qsort(all->items, all->count, sizeof(Item), item_compare);
    }
    return !head || !json_object_set_new(merger->config, "tie_word_embeddings", json_false()) ||
           OUT_OF_MEMORY(merger->failure);
}

static bool add_factors(Merger *merger, const Item *down) {
    const char *name = down->named.name;
    OfferedName partner;
    snprintf(partner.text, sizeof partner.text, "%.*s" UP_NAME,
             (int)(strlen(name) - strlen(DOWN_NAME)), name);
    OfferedName layer = name_target(merger, name);
    const Item *up = holdings_find(&merger->trained, partner.text);
    Item *weight = holdings_find(&merger->all, layer.text);
    Type a = down->named.type;
    if (!up || !weight || !ends_with_part(layer.text, "weight") || a.rank != 2 ||
        up->named.type.rank != 2 || up->named.type.sizes[1] != a.sizes[0]) {
        return refuse_misfit(merger, name);
    }
    int64_t outs = up->named.type.sizes[0];
    bool is_transposed = transposes(merger, layer.text);
    if (!type_same_shape(weight->named.type, is_transposed ? TYPE(a.dtype, a.sizes[1], outs)
                                                           : TYPE(a.dtype, outs, a.sizes[1]))) {
        return refuse_misfit(merger, name);
    }
    *strrchr(layer.text, '.') = '\0';
    LayerSettings settings;
    if (!FILE_CALL(merger->failure, adapter_config_layer(merger->adapter_config, layer.text,
                                                         &settings, &merger->failure->error))) {
        return false;
    }
    double alpha = lora_plain_alpha(settings.alpha, settings.rank, settings.rslora);
    weight->named.type.dtype = DTYPE_F32;
    weight->addend =
        (LowRank){down->stored, up->stored, alpha / (double)settings.rank, is_transposed};
    return (settings.is_targeted && settings.rank == a.sizes[0]) || refuse_misfit(merger, name);
}

static bool add_adapter(Merger *merger) {
    size_t unpaired = 0;
    for (size_t i = 0; i < merger->trained.count; i++) {
        const Item *item = &merger->trained.items[i];
        bool is_down = ends_with_part(item->named.name, &DOWN_NAME[1]);
        if (is_down && strlen(item->named.name) > strlen(DOWN_NAME)) {
            unpaired--;
            if (!add_factors(merger, item)) {
                return false;
            }
        } else {
            unpaired += is_factor_name(item->named.name);
        }
    }
    return !unpaired ||
           FAIL_AS(merger->failure, AMPC_BAD_FILE, "%s has a LoRA factor without its partner",
                   merger->exports->checkpoint);
}

static bool check_types(const Merger *merger) {
    for (const Item *item = merger->all.items; item < merger->all.items + merger->all.count;
         item++) {
        if ((int)item->named.type.dtype >= DTYPE_COUNT) {
            return FAIL_AS(merger->failure, AMPC_BAD_FILE, "`%s` is %s, which ampc cannot write",
                           item->named.name, stored_tensor_type_name(item->stored).text);
        }
    }
    return true;
}

// Writing

// Over the base it would lose that, and beside an adapter transformers would add that again.
static bool check_folder(const Merger *merger) {
    const char *folder = merger->exports->merged;
    if (is_same_entry(folder, merger->bases->path, S_IFDIR)) {
        return REFUSE(merger->failure, "%s would overwrite the base; choose another name", folder);
    }
    return access(path_in(folder, ADAPTER_CONFIG).text, F_OK) != 0 ||
           REFUSE(merger->failure, "%s holds an adapter; choose another name", folder);
}

static bool is_copied(const char *folder, const char *name) {
    const char *ending = strrchr(name, '.');
    struct stat status;
    return (ending ? is_one_of(ending, COPIED_ENDINGS) : is_one_of(name, "LICENSE|NOTICE")) &&
           !ends_with_part(name, "index.json") && !is_one_of(name, "config.json|" ADAPTER_CONFIG) &&
           stat(path_in(folder, name).text, &status) == 0 && S_ISREG(status.st_mode);
}

static bool copy_files(const char *from, const char *to, Error *error) {
    DIR *folder = opendir(from);
    bool copied = folder || FAIL(error, "cannot read %s: %s", from, strerror(errno));
    for (const struct dirent *entry; folder && copied && (entry = readdir(folder));) {
        char *data = NULL;
        size_t size;
        copied =
            !is_copied(from, entry->d_name) ||
            (file_read(path_in(from, entry->d_name).text, MOST_COPIED_BYTES, &data, &size, error) &&
             file_write(path_in(to, entry->d_name).text, data, size, error));
        free(data);
    }
    if (folder) {
        closedir(folder);
    }
    return copied;
}

// The config comes last, so that a new folder that is not whole is no model either.
static bool write_folder(Merger *merger) {
    const char *folder = merger->exports->merged;
    Failure *failure = merger->failure;
    Error *error = &failure->error;
    json_object_del(merger->config, "quantization_config");
    char *text = json_text_print(merger->config, JSON_INDENT(2));
    bool is_new = false;
    bool written =
        (text || OUT_OF_MEMORY(failure)) &&
        FILE_CALL(failure, folder_make(folder, &is_new, error)) &&
        holdings_write(&merger->all, path_in(folder, "model.safetensors").text, failure) &&
        FILE_CALL(failure, copy_files(merger->bases->path, folder, error) &&
                               file_write(path_in(folder, config_name(CONFIG_OF_MODEL)).text, text,
                                          strlen(text), error));
    if (!written && is_new) {
        rmdir(folder);
    }
    free(text);
    return written;
}

bool merge_export(const ampc_exports *exports, Failure *failure) {
    if (exports->weights || exports->averages || exports->adapter) {
        return REFUSE(failure, "ampc_exports.merged takes no other path");
    }
    Merger merger = {exports, .failure = failure};
    bool written = read_input(&merger) && read_base(&merger) && check_folder(&merger) &&
                   list_base(&merger) && replace_weights(&merger) && add_adapter(&merger) &&
                   check_types(&merger) && write_folder(&merger);
    for (size_t i = 0; i < SOURCES_OF_A_PATH; i++) {
        weight_source_close(&merger.inputs[i]);
        weight_source_close(&merger.bases[i]);
    }
    frozen_close(&merger.frozen);
    json_decref(merger.plan);
    json_decref(merger.origin);
    json_decref(merger.config);
    free(merger.trained.items);
    free(merger.all.items);
    free(merger.names);
    return written;
}
