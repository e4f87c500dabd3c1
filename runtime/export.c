#include "runtime/export.h"

#include "base/file.h"
#include "base/integer.h"
#include "base/json_text.h"
#include "runtime/files/adapter_plan.h"
#include "runtime/files/names.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static Type exported_type(Type type) {
    return dtype_is_real(type.dtype) ? type_with(type, DTYPE_F32) : type;
}

// Adapters

// The caller frees the adapter's items, after a failure too.
static bool select_items(const Holdings *all, json_t *plan, Holdings *adapter, Failure *failure) {
    static const int64_t zero = 0;
    static const StoredTensor counter = {COUNTER_NAME, STORED_I64, .elements = 1, .data = &zero};
    json_t *tensors = json_object_get(plan, "tensors");
    *adapter = (Holdings){all->trainer, all->notes,
                          .items = calloc(json_object_size(tensors) + 1, sizeof(Item))};
    if (!adapter->items) {
        return OUT_OF_MEMORY(failure);
    }
    const char *name;
    json_t *weight;
    json_object_foreach(tensors, name, weight) {
        Item item = {{json_string_value(weight), type_scalar(DTYPE_I64)}, .stored = &counter};
        const Item *found = item.named.name ? holdings_find(all, item.named.name) : &item;
        if (!found) {
            return FAIL_AS(failure, AMPC_BAD_FILE,
                           "the adapter needs `%s`, which the checkpoint lacks", item.named.name);
        }
        adapter->items[adapter->count] = *found;
        adapter->items[adapter->count++].named.name = name;
    }
    return (adapter->count && json_is_object(json_object_get(plan, "config"))) ||
           FAIL_AS(failure, AMPC_BAD_FILE, "the checkpoint is damaged: `" KEY_ADAPTER "` is wrong");
}

// The configuration is on its way before the tensors are, so that a failure leaves an older pair.
static bool write_pair(Holdings *adapter, json_t *plan, const char *folder, Failure *failure) {
    Error *error = &failure->error;
    Path config_path = path_in(folder, ADAPTER_CONFIG);
    char *text = json_text_print(json_object_get(plan, "config"), JSON_INDENT(2));
    OutputFile config = {0};
    bool written =
        (text || OUT_OF_MEMORY(failure)) &&
        FILE_CALL(failure, output_open(&config, config_path.text, error)) &&
        FILE_CALL(failure, (fprintf(config.stream, "%s\n", text) >= 0 && !fflush(config.stream)) ||
                               FAIL(error, "cannot write %s: %s", config.path, strerror(errno))) &&
        holdings_write(adapter, path_in(folder, ADAPTER_TENSORS).text, failure) &&
        FILE_CALL(failure, output_commit(&config, error));
    output_discard(&config);
    free(text);
    return written;
}

static bool write_adapter(const Holdings *all, json_t *plan, const char *folder, Failure *failure) {
    Holdings adapter;
    bool is_new = false;
    bool written = select_items(all, plan, &adapter, failure) &&
                   FILE_CALL(failure, folder_make(folder, &is_new, &failure->error)) &&
                   write_pair(&adapter, plan, folder, failure);
    if (!written && is_new) {
        rmdir(folder);
    }
    free(adapter.items);
    return written;
}

// Writes the adapter of the plan or, where that is NULL, all weights. Frees the items, which are
// NULL where memory ran out.
static bool write_holdings(Holdings holdings, json_t *plan, const char *path, Failure *failure) {
    bool written = (holdings.items || OUT_OF_MEMORY(failure)) &&
                   (plan ? write_adapter(&holdings, plan, path, failure)
                         : holdings_write(&holdings, path, failure));
    free(holdings.items);
    return written;
}

// From a trainer

static Holdings trainer_holdings(ampc_trainer *trainer, bool averages) {
    size_t count = trainer->layout.weight_count;
    Holdings holdings = {trainer, trainer->notes, calloc(count + 1, sizeof(Item)), count};
    for (size_t i = 0; holdings.items && i < count; i++) {
        const Tensor *weight = trainer->layout.weights[i];
        holdings.items[i] = (Item){{weight->name, exported_type(weight->variable->type)},
                                   .variable = averages ? weight->average : weight->variable};
    }
    return holdings;
}

bool trainer_export(ampc_trainer *trainer, const char *path, bool averages, Failure *failure) {
    return (!averages || layout_demand_ema(&trainer->layout, failure)) &&
           (trainer->ranks.rank != 0 ||
            write_holdings(trainer_holdings(trainer, averages), NULL, path, failure));
}

bool trainer_export_adapter(ampc_trainer *trainer, const char *folder, Failure *failure) {
    json_t *plan = adapter_plan(&trainer->file, &trainer->layout, &trainer->adapter_base, failure);
    bool written =
        plan && (!folder || trainer->ranks.rank != 0 ||
                 write_holdings(trainer_holdings(trainer, false), plan, folder, failure));
    json_decref(plan);
    return written;
}

// From a checkpoint

static Item exported_item(const char *name, const StoredTensor *stored, bool is_transposed) {
    Item item = item_of(name, stored, is_transposed);
    item.named.type = exported_type(item.named.type);
    return item;
}

Holdings checkpoint_holdings(const Safetensors *file, const Frozen *frozen, bool averages) {
    Holdings holdings = {.notes = file->metadata,
                         .items = calloc(file->count + frozen->count + 1, sizeof(Item))};
    if (!holdings.items) {
        return holdings;
    }
    for (const StoredTensor *weight = file->tensors; weight < file->tensors + file->count;
         weight++) {
        OfferedName name;
        snprintf(name.text, sizeof name.text, EMA_PREFIX "%s", weight->name);
        // A weight that training never changed has no average.
        const StoredTensor *average = averages ? safetensors_find(file, name.text) : NULL;
        if (!name_begins_with(weight->name, RESERVED_PREFIX)) {
            holdings.items[holdings.count++] =
                exported_item(weight->name, average ? average : weight, false);
        }
    }
    for (size_t i = 0; i < frozen->count; i++) {
        const StoredTensor *weight = &frozen->tensors[i];
        WeightForm form = frozen_form(frozen, weight->name);
        Item *item = &holdings.items[holdings.count++];
        *item = exported_item(weight->name, weight,
                              weight->type == STORED_NF4 && form.packing == PACKED_NF4_TRANSPOSED);
        item->named.type.dtype = exported_type(type_scalar(form.dtype)).dtype;
        item->rounding = dtype_is_real(form.dtype) ? form.dtype : item->named.type.dtype;
    }
    qsort(holdings.items, holdings.count, sizeof(Item), item_compare);
    return holdings;
}

bool checkpoint_check_contents(const Safetensors *file, bool needs_averages, Error *error) {
    Summary summary;
    if (!checkpoint_summarise(file, &summary, error)) {
        return false;
    }
    bool has_averages = false;
    for (size_t i = 0; i < file->count; i++) {
        has_averages |= name_begins_with(file->tensors[i].name, EMA_PREFIX);
        if ((int)file->tensors[i].type >= DTYPE_COUNT) {
            return FAIL(error, "the checkpoint is damaged: `%s` is %s", file->tensors[i].name,
                        stored_tensor_type_name(&file->tensors[i]).text);
        }
    }
    return has_averages || !needs_averages ||
           FAIL(error, "it holds no moving averages, which a model keeps only if it sets `ema`");
}

// Its weights must be the checkpoint's, or its plan would leave something out.
static bool check_step_fits(const Layout *layout, const Safetensors *file, Failure *failure) {
    size_t stored_count = 0;
    for (size_t i = 0; i < file->count; i++) {
        const StoredTensor *stored = &file->tensors[i];
        if (name_begins_with(stored->name, RESERVED_PREFIX)) {
            continue;
        }
        const Tensor *weight = layout_find_weight(layout, stored->name, "");
        if (!weight || !stored_tensor_has_shape(stored, weight->variable->type)) {
            return FAIL_AS(failure, AMPC_BAD_FILE, "it is of another model: `%s` does not fit",
                           stored->name);
        }
        stored_count++;
    }
    return stored_count == layout->weight_count ||
           FAIL_AS(failure, AMPC_BAD_FILE, "it is of another model, with fewer weights");
}

static json_t *plan_from_step(const ampc_exports *exports, const Safetensors *file,
                              Failure *failure) {
    Error *error = &failure->error;
    char *bytes = malloc(exports->step_bytes + 1);
    StepFile step = {0};
    Layout layout = {0};
    bool fits =
        (bytes || OUT_OF_MEMORY(failure)) &&
        FILE_CALL(failure,
                  step_parse_frame(&step, memcpy(bytes, exports->step, exports->step_bytes),
                                   exports->step_bytes, error)) &&
        (step.version == STEP_VERSION ||
         FAIL_AS(failure, AMPC_OTHER_VERSION, "its step is of another release; recompile it")) &&
        FILE_CALL(failure, step_parse_plan(&step, error)) &&
        layout_create(&layout, &step, failure) && check_step_fits(&layout, file, failure);
    json_t *plan = fits ? adapter_plan(&step, &layout, &(AdapterBase){0}, failure) : NULL;
    layout_destroy(&layout);
    free(bytes);
    return plan;
}

bool checkpoint_has_factors(const Safetensors *file) {
    bool has_factors = false;
    for (size_t i = 0; i < file->count; i++) {
        has_factors |= is_factor_name(file->tensors[i].name);
    }
    return has_factors;
}

json_t *checkpoint_plan(const ampc_exports *exports, const Safetensors *file, Failure *failure) {
    const char *text = safetensors_text(file, KEY_ADAPTER);
    if (!text && exports->step) {
        return plan_from_step(exports, file, failure);
    }
    if (!text) {
        bool has_factors = checkpoint_has_factors(file);
        (void)REFUSE(failure, has_factors ? "it does not record the alphas of its `lora` layers; "
                                            "give its model too, with --model (ampc_exports.step)"
                                          : "its model calls no `lora`, so it has no adapter");
        return NULL;
    }
    json_t *plan;
    (void)FILE_CALL(failure, (plan = json_text_parse(text, strlen(text), &failure->error)));
    const char *refusal = json_text_at(plan, "refusal");
    if (refusal) {
        (void)REFUSE(failure, "%s", refusal);
        json_decref(plan);
        return NULL;
    }
    return plan;
}

static bool are_one_file(const char *first, const char *second) {
    return access(first, F_OK) == 0 ? is_same_entry(first, second, S_IFREG)
                                    : strcmp(first, second) == 0;
}

static bool check_paths(const ampc_exports *exports, Failure *failure) {
    Path tensors = path_in(exports->adapter ? exports->adapter : "", ADAPTER_TENSORS);
    Path config = path_in(exports->adapter ? exports->adapter : "", ADAPTER_CONFIG);
    const char *paths[] = {exports->checkpoint, exports->weights, exports->averages,
                           exports->adapter ? tensors.text : NULL,
                           exports->adapter ? config.text : NULL};
    for (int i = 1; i < COUNT_OF(paths); i++) {
        for (int j = 0; paths[i] && j < i; j++) {
            if (paths[j] && are_one_file(paths[i], paths[j])) {
                return REFUSE(failure, "%s would overwrite the %s %s; choose another name",
                              paths[i], j ? "other output" : "input", paths[j]);
            }
        }
    }
    return exports->weights || exports->averages || exports->adapter ||
           REFUSE(failure, "ampc_exports names nothing to write");
}

// An adapter seldom holds a frozen weight, and can then do without their files.
static bool needs_frozen(const ampc_exports *exports, const Safetensors *file, json_t *plan) {
    bool needs = exports->weights || exports->averages;
    const char *name;
    json_t *weight;
    json_object_foreach(json_object_get(plan, "tensors"), name, weight) {
        needs |= json_is_string(weight) && !safetensors_find(file, json_string_value(weight));
    }
    return needs;
}

static bool spare_frozen(const Frozen *frozen, const char *path, Failure *failure) {
    for (size_t i = 0; path && i < frozen->count; i++) {
        if (are_one_file(path, frozen->tensors[i].file->path)) {
            return REFUSE(failure, "%s would overwrite its frozen weights; choose another name",
                          path);
        }
    }
    return true;
}

bool checkpoint_export(const ampc_exports *exports, Failure *failure) {
    Error *error = &failure->error;
    Safetensors file;
    if (!check_paths(exports, failure) ||
        !FILE_CALL(failure, safetensors_open(&file, exports->checkpoint, error))) {
        return false;
    }
    json_t *plan = NULL;
    Frozen frozen = {0};
    bool of_averages = exports->adapter && exports->adapter_of_averages;
    bool written =
        FILE_CALL(failure,
                  checkpoint_check_contents(&file, exports->averages || of_averages, error)) &&
        (!exports->adapter || (plan = checkpoint_plan(exports, &file, failure))) &&
        (!needs_frozen(exports, &file, plan) ||
         FILE_CALL(failure, frozen_open(&frozen, &file, exports_substitutes(exports), error))) &&
        spare_frozen(&frozen, exports->weights, failure) &&
        spare_frozen(&frozen, exports->averages, failure);
    if (!written) {
        error_context(error, "%s", exports->checkpoint);
    }
    const struct {
        const char *path;
        bool averages;
        json_t *plan;
    } outputs[] = {{exports->weights, false, NULL},
                   {exports->averages, true, NULL},
                   {exports->adapter, of_averages, plan}};
    for (int i = 0; written && i < COUNT_OF(outputs); i++) {
        written = !outputs[i].path ||
                  write_holdings(checkpoint_holdings(&file, &frozen, outputs[i].averages),
                                 outputs[i].plan, outputs[i].path, failure);
    }
    json_decref(plan);
    frozen_close(&frozen);
    safetensors_close(&file);
    return written;
}
