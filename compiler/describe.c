// The JSON of `ampc inspect`. A program is described from its plan alone, and so needs no device.
#include "base/integer.h"
#include "base/json.h"
#include "base/json_text.h"
#include "compiler/cost.h"
#include "compiler/describe_checkpoint.h"
#include "compiler/describe_constants.h"
#include "compiler/open.h"
#include "fit/files/data_file.h"

#include <float.h>

static json_t *shape_to_json(const int64_t *sizes, int rank) {
    json_t *shape = json_array();
    for (int axis = 0; axis < rank; axis++) {
        json_array_append_new(shape, json_integer(sizes[axis]));
    }
    return shape;
}

// Programs

// What the model declared a variable as, or NULL for one of the compiler's own.
static const char *declared_kind(const StepFile *step, const StepVariable *variable) {
    if (role_is_output((Role)variable->role)) {
        return "output";
    }
    if (step_name_after(step, variable, RESERVED_PREFIX)) {
        return NULL;
    }
    if (variable->role == ROLE_BATCH || variable->role == ROLE_INPUT) {
        return "input";
    }
    if (variable->role == ROLE_PARAMETER) {
        return "param";
    }
    return variable->role == ROLE_STATE ? "state" : NULL;
}

static const char *declared_name(const StepFile *step, const StepVariable *variable) {
    const char *output = step_name_after(step, variable, OUTPUT_PREFIX);
    return output ? output : step_string(step, variable->name);
}

static int64_t count_parameters(const StepFile *step, bool only_trained) {
    int64_t count = 0;
    for (size_t i = 0; i < step->variables.count; i++) {
        const StepVariable *variable = &step->variables.items[i];
        if (variable->role == ROLE_PARAMETER && (variable->trained || !only_trained)) {
            count += type_elements(variable->type);
        }
    }
    return count;
}

// The least limit among the checks of indices that come from this input, or with "" from none.
static json_t *limit_to_json(const StepFile *step, const char *input) {
    int64_t limit = INT64_MAX;
    for (size_t i = 0; i < step->sites.count; i++) {
        if (strcmp(step_string(step, step->sites.items[i].input), input) == 0) {
            limit = min_of(limit, step->sites.items[i].limit);
        }
    }
    return limit == INT64_MAX ? NULL : json_integer(limit);
}

static json_t *variables_to_json(const StepFile *step) {
    json_t *tensors = json_array();
    for (size_t i = 0; i < step->variables.count; i++) {
        const StepVariable *variable = &step->variables.items[i];
        const char *kind = declared_kind(step, variable);
        if (kind) {
            Type type = variable->type;
            const char *name = declared_name(step, variable);
            json_t *limit = strcmp(kind, "input") == 0 ? limit_to_json(step, name) : NULL;
            json_array_append_new(
                tensors,
                json_pack("{so ss ss so so*}", "name", text_to_json(name), "kind", kind, "type",
                          variable->packing ? "nf4" : dtype_name(type.dtype), "shape",
                          shape_to_json(type.sizes, type.rank), "index_limit", limit));
        }
    }
    return tensors;
}

// Of several targets of one kind, the newest comes first. It stands for the other, and lists it.
static json_t *targets_to_json(const StepFile *step) {
    json_t *targets = json_object();
    for (const TargetView *target = step->targets; target < step->targets + step->target_count;
         target++) {
        const char *kind = target->header->kind == TARGET_CPU ? "cpu" : "cuda";
        json_t *entry = cost_to_json(target);
        json_object_set_new(entry, "name", text_to_json(step_string(step, target->header->name)));
        json_t *other = json_object_get(targets, kind);
        if (other) {
            json_object_set_new(other, "older", entry);
        } else {
            json_object_set_new(targets, kind, entry);
        }
    }
    return targets;
}

static json_t *defines_to_json(const StepFile *step) {
    json_t *defines = json_array();
    StepSource entry;
    for (size_t cursor = 0; step_next_source(step, &cursor, &entry);) {
        if (entry.kind == SOURCE_DEFINE) {
            json_array_append_new(defines, text_to_json(entry.text));
        }
    }
    return defines;
}

static json_t *step_to_json(const StepFile *step) {
    const StepProgram *program = step->program;
    const char *why_full = step_string(step, program->needs_full_rows);
    json_t *description =
        json_pack("{sI sI ss sI sI sb sb sI sI so so so* so so}", "parameters",
                  (json_int_t)count_parameters(step, false), "trainable",
                  (json_int_t)count_parameters(step, true), "precision",
                  dtype_name((DType)program->precision), "batch", (json_int_t)program->batch,
                  "accumulate", (json_int_t)program->accumulate, "trains", program->trains != 0,
                  "fused", program->fused != 0, "ranks", (json_int_t)program->ranks, "bytes_sent",
                  (json_int_t)bytes_sent_per_window(step), "defines", defines_to_json(step),
                  "needs_full_rows", text_to_json(*why_full ? why_full : NULL), "index_limit",
                  limit_to_json(step, ""), "tensors", variables_to_json(step), "targets",
                  targets_to_json(step));
    describe_constants(step, description);
    return description;
}

// Frees the description.
static bool hand_out(json_t *description, char **json, Failure *failure) {
    *json = json_text_print(description, JSON_COMPACT | JSON_REAL_PRECISION(DBL_DIG));
    json_decref(description);
    return *json || OUT_OF_MEMORY(failure);
}

ampc_status ampc_program_describe(ampc_program *program, char **json) {
    if (!program || !json) {
        return REFUSE_CALL("ampc_program_describe: an argument is NULL");
    }
    *json = NULL;
    Failure failure;
    return to_status((program->step.program || program_make_step(program, NULL, &failure)) &&
                         hand_out(step_to_json(&program->step), json, &failure),
                     &failure);
}

// Data files

static json_t *entry_to_json(const DataEntry *entry) {
    const StoredTensor *tensor = &entry->tensor;
    if (entry->fault) {
        return json_pack("{so sn sn so}", "name", text_to_json(tensor->name), "type", "shape",
                         "unreadable", text_to_json(entry->fault));
    }
    return json_pack("{so ss so}", "name", text_to_json(tensor->name), "type",
                     stored_type_name(tensor->type), "shape",
                     shape_to_json(tensor->sizes, tensor->rank));
}

static json_t *data_to_json(const DataFile *file) {
    json_t *tensors = json_array();
    for (int i = 0; i < file->entries.count; i++) {
        json_array_append_new(tensors, entry_to_json(&file->entries.items[i]));
    }
    return json_pack("{ss so}", "format", file->format, "tensors", tensors);
}

typedef struct {
    Arena arena;
    const char *word;
    ampc_compile_options options;
    DataFile file;
    char **json;
} Inspection;

static bool inspect_data(Inspection *inspection, DataSource source, InputFile *input,
                         Failure *failure) {
    DataFile *file = &inspection->file;
    Error *error = &failure->error;
    if (options_change_program(&inspection->options)) {
        input_file_close(input);
        return FAIL_AS(failure, AMPC_MISSING_OPTION,
                       "%s is not a program, so compile options do not apply", inspection->word);
    }
    json_t *checkpoint = NULL;
    if (!FILE_CALL(failure,
                   data_file_adopt(file, &inspection->arena, source, input, error) &&
                       describe_checkpoint(&file->safetensors, file->path, &checkpoint, error))) {
        return false;
    }
    json_t *description = data_to_json(file);
    json_object_set_new(description, "checkpoint", checkpoint);
    return hand_out(description, inspection->json, failure);
}

static bool inspect(void *context, Failure *failure) {
    Inspection *inspection = context;
    DataSource source;
    InputFile *input = NULL;
    bool is_open =
        FILE_CALL(failure, data_source_parse(&inspection->arena, inspection->word, &source,
                                             &failure->error) &&
                               (input = program_file_open(source.path, &failure->error)));
    if (!is_open) {
        return false;
    }
    if (source.is_raw || !may_be_program(input)) {
        return inspect_data(inspection, source, input, failure);
    }
    ampc_program *program;
    bool is_described =
        passed(program_adopt(source.path, input, &inspection->options, &program), failure) &&
        passed(ampc_program_describe(program, inspection->json), failure);
    ampc_program_close(program);
    return is_described;
}

ampc_status ampc_inspect(const char *path, const ampc_compile_options *options, char **json) {
    if (!path || !json || (options && !has_valid_size(options))) {
        return REFUSE_CALL("ampc_inspect: an argument is NULL, or `options` has no valid size");
    }
    *json = NULL;
    Inspection inspection = {.word = path, .options = AMPC_COMPILE_OPTIONS_INIT, .json = json};
    if (options) {
        copy_members(&inspection.options, options);
    }
    Failure failure;
    bool done = within_memory(&inspection.arena, inspect, &inspection, &failure);
    data_file_close(&inspection.file);
    arena_release(&inspection.arena);
    return to_status(done, &failure);
}
