#include "runtime/layout.h"

#include "base/integer.h"
#include "base/scalar.h"
#include "base/spelling.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MALFORMED(failure, ...) FAIL_AS(failure, AMPC_BAD_FILE, "the file is damaged: " __VA_ARGS__)

Span variable_span(const StepVariable *variable) {
    return (Span){variable->offset, type_bytes(variable->type)};
}

static bool has_own_place(const StepFile *file, const StepVariable *variable) {
    return !variable->packing && !step_is_shared_out(file, variable);
}

static void measure_roles(Layout *layout, const StepFile *file) {
    for (size_t i = 0; i < file->variables.count; i++) {
        if (!has_own_place(file, &file->variables.items[i])) {
            continue;
        }
        Span own = variable_span(&file->variables.items[i]);
        Span *all = &layout->roles[file->variables.items[i].role];
        Span others = all->bytes ? *all : own;
        all->offset = min_of(others.offset, own.offset);
        all->bytes = max_of(others.offset + others.bytes, own.offset + own.bytes) - all->offset;
    }
}

// The name decides the role, or the host would read one span's copy at another's offsets.
static bool fits_role(const StepFile *file, const StepVariable *variable) {
    Role role = (Role)variable->role;
    Type type = variable->type;
    if (step_name_after(file, variable, REPORT_PREFIX)) {
        return role == ROLE_REPORT && type_equal(type, type_scalar(DTYPE_F64));
    }
    if (step_name_after(file, variable, RESULT_PREFIX)) {
        return role == ROLE_RESULT && type_equal(type, type_scalar(DTYPE_F64));
    }
    if (step_name_after(file, variable, LOADED_PREFIX)) {
        return role == ROLE_CONTROL && type_equal(type, type_scalar(DTYPE_BOOL));
    }
    const char *name = step_string(file, variable->name);
    if (strcmp(name, VARIABLE_RANK) == 0 || strcmp(name, VARIABLE_RANKS) == 0) {
        return role == ROLE_CONTROL && type_equal(type, type_scalar(DTYPE_I32));
    }
    if (strcmp(name, VARIABLE_EVAL_MICRO) == 0) {
        return role == ROLE_BATCH && type_equal(type, type_scalar(DTYPE_I64));
    }
    if (role == ROLE_BATCH && !step_name_after(file, variable, RESERVED_PREFIX)) {
        return type.rank > 0 && type.sizes[0] == file->program->batch;
    }
    return true;
}

static bool check_variables(const Layout *layout, const StepFile *file, Failure *failure) {
    // The host overwrites these spans whole.
    static const Role exclusive[] = {ROLE_BATCH, ROLE_RESULT};
    for (size_t i = 0; i < file->variables.count; i++) {
        const StepVariable *variable = &file->variables.items[i];
        Span own = variable_span(variable);
        bool fits = fits_role(file, variable);
        for (int j = 0; j < COUNT_OF(exclusive) && has_own_place(file, variable); j++) {
            Span span = layout->roles[exclusive[j]];
            fits &= variable->role == exclusive[j] || own.offset >= span.offset + span.bytes ||
                    span.offset >= own.offset + own.bytes;
        }
        if (!fits) {
            return MALFORMED(failure, "`%s` has the wrong role, type or place",
                             step_string(file, variable->name));
        }
    }
    return true;
}

static bool find_controls(Layout *layout, const StepFile *file, Failure *failure) {
    const struct {
        const StepVariable **variable;
        const char *name;
        Role role;
        DType dtype;
    } controls[] = {
        {&layout->rows, VARIABLE_ROWS, ROLE_BATCH, DTYPE_I32},
        {&layout->seed, VARIABLE_SEED, ROLE_CONTROL, DTYPE_I64},
        {&layout->total_steps, VARIABLE_TOTAL_STEPS, ROLE_CONTROL, DTYPE_I32},
        {&layout->lr_factor, VARIABLE_LR_FACTOR, ROLE_CONTROL, DTYPE_F32},
    };
    for (int i = 0; i < COUNT_OF(controls); i++) {
        const StepVariable *variable = step_find_variable(file, controls[i].name, "", "");
        if (!variable || variable->role != controls[i].role ||
            !type_equal(variable->type, type_scalar(controls[i].dtype))) {
            return MALFORMED(failure, "`%s` is missing or has the wrong type", controls[i].name);
        }
        *controls[i].variable = variable;
    }
    layout->eval_micro = step_find_variable(file, VARIABLE_EVAL_MICRO, "", "");
    return true;
}

static FaultVariables find_fault(const StepFile *file, const char *prefix) {
    return (FaultVariables){
        .site = step_find_variable(file, prefix, FAULT_SITE, ""),
        .position = step_find_variable(file, prefix, FAULT_POSITION, ""),
        .value = step_find_variable(file, prefix, FAULT_VALUE, ""),
        .micro = step_find_variable(file, prefix, FAULT_MICRO, ""),
    };
}

static MeanVariables find_mean(const StepFile *file, const char *prefix, const char *name) {
    return (MeanVariables){step_find_variable(file, prefix, name, SUM_SUFFIX),
                           step_find_variable(file, prefix, name, WEIGHT_SUFFIX)};
}

static bool find_readings(Layout *layout, const StepFile *file, Failure *failure) {
    layout->report.window = step_find_variable(file, REPORT_WINDOW, "", "");
    layout->report.step = step_find_variable(file, REPORT_STEP, "", "");
    layout->report.outcome = step_find_variable(file, REPORT_OUTCOME, "", "");
    layout->report.loss = step_find_variable(file, REPORT_LOSS, "", "");
    layout->report.grad_norm = step_find_variable(file, REPORT_GRAD_NORM, "", "");
    layout->report.lr = step_find_variable(file, REPORT_LR, "", "");
    layout->report.lr_factor = step_find_variable(file, REPORT_LR_FACTOR, "", "");
    layout->report.loss_scale = step_find_variable(file, REPORT_LOSS_SCALE, "", "");
    layout->report.divergence = step_find_variable(file, REPORT_DIVERGENCE, "", "");
    layout->report.culprit = step_find_variable(file, REPORT_CULPRIT, "", "");
    layout->report.fault = find_fault(file, REPORT_PREFIX);
    layout->result.fault = find_fault(file, RESULT_PREFIX);
    layout->result.loss = find_mean(file, RESULT_PREFIX, "loss");
    for (size_t i = 0; i < file->variables.count; i++) {
        const char *name = step_name_after(file, &file->variables.items[i], REPORT_METRIC_PREFIX);
        if (name) {
            size_t metric = layout->metric_count++;
            layout->metric_names[metric] = name;
            layout->report.metrics[metric] = &file->variables.items[i];
            layout->result.metrics[metric] = find_mean(file, RESULT_PREFIX "metric.", name);
        }
    }
    return !file->program->trains || layout->report.outcome ||
           MALFORMED(failure, "it trains, but has no report");
}

// The name under which the API lists a variable as that kind, or NULL.
static const char *listed_name(const StepFile *file, const StepVariable *variable, ampc_kind kind) {
    const char *name = step_string(file, variable->name);
    const char *users_name = step_name_after(file, variable, RESERVED_PREFIX) ? NULL : name;
    switch (kind) {
    case AMPC_INPUT:
        return variable->role == ROLE_BATCH || variable->role == ROLE_INPUT ? users_name : NULL;
    case AMPC_OUTPUT:
        return role_is_output((Role)variable->role) ? step_name_after(file, variable, OUTPUT_PREFIX)
                                                    : NULL;
    case AMPC_PARAM:
        return variable->role == ROLE_PARAMETER ? users_name : NULL;
    case AMPC_STATE:
        return variable->role == ROLE_STATE ? users_name : NULL;
    case AMPC_EMA:
        return variable->role == ROLE_EMA ? name : NULL;
    case AMPC_OPTIMIZER_STATE:
        break;
    }
    return variable->role == ROLE_OPTIMIZER ? name : NULL;
}

static void list_tensors(Layout *layout, const StepFile *file) {
    for (int kind = AMPC_INPUT; kind <= AMPC_EMA; kind++) {
        for (size_t i = 0; i < file->variables.count; i++) {
            const StepVariable *variable = &file->variables.items[i];
            const char *name = listed_name(file, variable, (ampc_kind)kind);
            if (name) {
                layout->tensors[layout->tensor_count++] =
                    (Tensor){name, (ampc_kind)kind, variable, variable};
                layout->input_count += kind == AMPC_INPUT;
            }
        }
    }
}

static int compare_tensors(const void *a, const void *b) {
    return strcmp((*(const Tensor *const *)a)->name, (*(const Tensor *const *)b)->name);
}

static void sort_weights(Layout *layout) {
    for (size_t i = 0; i < layout->tensor_count; i++) {
        if (tensor_is_weight(&layout->tensors[i])) {
            layout->weights[layout->weight_count++] = &layout->tensors[i];
        }
    }
    qsort(layout->weights, layout->weight_count, sizeof *layout->weights, compare_tensors);
}

static bool find_averages(Layout *layout, const StepFile *file, Failure *failure) {
    layout->has_ema = step_find_variable(file, REPORT_EMA_DECAY, "", "") != NULL;
    for (size_t i = 0; i < layout->tensor_count; i++) {
        layout->tensors[i].average = layout->tensors[i].variable;
    }
    for (size_t i = 0; i < file->variables.count; i++) {
        const StepVariable *average = &file->variables.items[i];
        const char *name = step_name_after(file, average, EMA_PREFIX);
        const Tensor *tensor = name ? layout_find_weight(layout, name, "") : NULL;
        if (!tensor) {
            continue;
        }
        if (!type_same_shape(average->type, tensor->variable->type)) {
            return MALFORMED(failure, "the average of `%s` has the wrong shape", name);
        }
        layout->tensors[tensor - layout->tensors].average = average;
    }
    return true;
}

bool layout_create(Layout *layout, const StepFile *file, Failure *failure) {
    size_t most = file->variables.count + 1;
    *layout = (Layout){
        .report.metrics = calloc(most, sizeof *layout->report.metrics),
        .result.metrics = calloc(most, sizeof *layout->result.metrics),
        .metric_names = calloc(most, sizeof *layout->metric_names),
        .tensors = calloc(most, sizeof *layout->tensors),
        .weights = calloc(most, sizeof *layout->weights),
    };
    if (!layout->report.metrics || !layout->result.metrics || !layout->metric_names ||
        !layout->tensors || !layout->weights) {
        return OUT_OF_MEMORY(failure);
    }
    measure_roles(layout, file);
    list_tensors(layout, file);
    sort_weights(layout);
    return check_variables(layout, file, failure) && find_controls(layout, file, failure) &&
           find_readings(layout, file, failure) && find_averages(layout, file, failure);
}

void layout_destroy(Layout *layout) {
    free(layout->report.metrics);
    free(layout->result.metrics);
    free(layout->metric_names);
    free(layout->tensors);
    free(layout->weights);
}

double layout_read(const Layout *layout, const void *copy, const StepVariable *variable) {
    if (!variable) {
        return NAN;
    }
    const char *bytes =
        (const char *)copy + (variable->offset - layout->roles[variable->role].offset);
    return scalar_read(bytes, 0, DTYPE_F64).real;
}

int64_t layout_read_integer(const Layout *layout, const void *copy, const StepVariable *variable) {
    return scalar_from_double(layout_read(layout, copy, variable), DTYPE_I64).integer;
}

const Tensor *layout_find(const Layout *layout, const char *name, unsigned kinds, const char *noun,
                          Failure *failure) {
    const Tensor *end = layout->tensors + layout->tensor_count;
    for (const Tensor *tensor = layout->tensors; tensor < end; tensor++) {
        if (kinds >> tensor->kind & 1 && strcmp(tensor->name, name) == 0) {
            return tensor;
        }
    }
    Spelling spelling = {.wanted = name};
    for (const Tensor *tensor = layout->tensors; tensor < end; tensor++) {
        if (kinds >> tensor->kind & 1) {
            spelling_consider(&spelling, tensor->name);
        }
    }
    (void)REFUSE(failure, "the model has no %s named `%s`", noun, name);
    if (spelling.nearest) {
        error_append(&failure->error, "; did you mean `%s`?", spelling.nearest);
    }
    return NULL;
}

bool layout_demand_ema(const Layout *layout, Failure *failure) {
    return layout->has_ema ||
           REFUSE(failure,
                  "the step keeps no moving averages; set `ema` in the model's train block");
}

static int compare_parts(const void *key, const void *item) {
    const char *const *parts = key;
    const char *name = (*(const Tensor *const *)item)->name;
    size_t length = strlen(parts[0]);
    int order = strncmp(parts[0], name, length);
    return order ? order : strcmp(parts[1], name + length);
}

const Tensor *layout_find_weight(const Layout *layout, const char *start, const char *end) {
    const Tensor *const *found = bsearch((const char *[]){start, end}, layout->weights,
                                         layout->weight_count, sizeof *found, compare_parts);
    return found ? *found : NULL;
}

bool tensor_is_weight(const Tensor *tensor) {
    return tensor->kind == AMPC_PARAM || tensor->kind == AMPC_STATE;
}

bool tensor_takes_bytes(const Tensor *tensor, size_t bytes, Failure *failure) {
    Type type = tensor->variable->type;
    return bytes == (size_t)type_bytes(type) ||
           REFUSE(failure, "`%s` is %s, which has %zu bytes, not %zu", tensor->name,
                  type_name(type).text, (size_t)type_bytes(type), bytes);
}
