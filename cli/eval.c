// ampc eval: the loss and the metrics over all rows, and with --outputs the outputs for each.
#include "base/integer.h"
#include "cli/commands.h"
#include "cli/data/dataset.h"
#include "cli/json.h"
#include "cli/message.h"
#include "cli/scratch_file.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// An output, gathered over the micro-batches.
typedef struct {
    ampc_tensor tensor;
    bool has_rows;
    MappedFile memory;
    size_t filled;
} Gathered;

typedef struct {
    Arena *arena;
    const Options *options;
    Runner runner;
    Dataset dataset;
    unsigned wanted; // AMPC_EVAL_* bits
    int64_t micro_batches;
    ARRAY(Gathered) outputs;
    ARRAY(NamedType) output_types;
} Evaluation;

static const Shuffle in_order = {0};

static bool has_tensor(const Runner *runner, ampc_kind kind) {
    for (size_t i = 0; i < runner->info.tensor_count; i++) {
        if (runner_tensor(runner, i).kind == kind) {
            return true;
        }
    }
    return false;
}

static bool has_loss(const Runner *runner) {
    return step_find_variable(&runner->step, RESULT_PREFIX, "loss", SUM_SUFFIX) != NULL;
}

// With --outputs, data without labels gives the outputs alone.
static ExitStatus choose_results(Evaluation *evaluation, Error *error) {
    const Options *options = evaluation->options;
    bool with_loss = has_loss(&evaluation->runner);
    if (options->outputs && !has_tensor(&evaluation->runner, AMPC_OUTPUT)) {
        error_set(error, "--outputs has nothing to write: %s declares no `output`", options->path);
        return STATUS_FAILED;
    }
    if (!options->outputs && !with_loss) {
        error_set(error, "%s has no loss; give --outputs FILE for its outputs", options->path);
        return STATUS_USAGE;
    }
    if (with_loss && options->outputs &&
        dataset_is_complete(&evaluation->dataset, AMPC_NEEDED_FOR_OUTPUTS) &&
        !dataset_is_complete(&evaluation->dataset, AMPC_NEEDED_FOR_LOSS)) {
        say("the data lacks an input that the loss needs, so only the outputs are computed");
        with_loss = false;
    }
    evaluation->wanted = (with_loss ? AMPC_EVAL_LOSS : 0) |
                         (options->outputs ? AMPC_EVAL_OUTPUTS : 0) |
                         (options->ema ? AMPC_EVAL_EMA : 0);
    uint32_t needs =
        (with_loss ? AMPC_NEEDED_FOR_LOSS : 0) | (options->outputs ? AMPC_NEEDED_FOR_OUTPUTS : 0);
    return dataset_select(&evaluation->dataset, needs, error) ? STATUS_OK
                                                              : status_without_data(options);
}

// An output whose first size is the batch has rows. Any other gains an axis of micro-batches.
static bool plan_output(Evaluation *evaluation, ampc_tensor tensor, Error *error) {
    const Dataset *dataset = &evaluation->dataset;
    Type type = tensor_type(&tensor);
    bool has_rows = dataset->rows && type.rank && type.sizes[0] == evaluation->runner.info.batch;
    if (has_rows) {
        type.sizes[0] = dataset->used_rows;
    } else if (dataset->rows && type.rank++ < MAX_RANK) {
        memmove(type.sizes + 1, type.sizes, (size_t)tensor.rank * sizeof *type.sizes);
        type.sizes[0] = evaluation->micro_batches;
    }
    if (!type_is_valid(type)) {
        return FAIL(error, "the output `%s` is too large to gather over this data", tensor.name);
    }
    MappedFile memory;
    if (!scratch_file_map(&memory, type_bytes(type), error)) {
        error_context(error, "cannot write %s", evaluation->options->outputs);
        return false;
    }
    PUSH(evaluation->arena, evaluation->outputs, (Gathered){tensor, has_rows, memory, 0});
    PUSH(evaluation->arena, evaluation->output_types, (NamedType){tensor.name, type});
    return true;
}

static bool plan_outputs(Evaluation *evaluation, Error *error) {
    const Runner *runner = &evaluation->runner;
    for (size_t i = 0; evaluation->options->outputs && i < runner->info.tensor_count; i++) {
        ampc_tensor tensor = runner_tensor(runner, i);
        if (tensor.kind == AMPC_OUTPUT && !plan_output(evaluation, tensor, error)) {
            return false;
        }
    }
    return true;
}

static ampc_status gather_outputs(Evaluation *evaluation, int64_t rows) {
    for (int i = 0; i < evaluation->outputs.count; i++) {
        Gathered *output = &evaluation->outputs.items[i];
        size_t bytes = output->tensor.bytes;
        if (output->has_rows) {
            bytes = bytes / (size_t)evaluation->runner.info.batch * (size_t)rows;
        }
        ampc_status status = ampc_read_output(evaluation->runner.handle, output->tensor.name,
                                              output->memory.data + output->filled, bytes);
        if (status != AMPC_OK) {
            return status;
        }
        output->filled += bytes;
    }
    return AMPC_OK;
}

static bool write_outputs(const Evaluation *evaluation, Error *error) {
    if (!evaluation->options->outputs) {
        return true;
    }
    SafetensorsWriter writer;
    bool written =
        safetensors_begin(&writer, evaluation->options->outputs, evaluation->output_types.items,
                          (size_t)evaluation->output_types.count, error);
    for (int i = 0; written && i < evaluation->outputs.count; i++) {
        const Gathered *output = &evaluation->outputs.items[i];
        written = safetensors_write(&writer, output->memory.data, output->filled, error);
    }
    return written && safetensors_commit(&writer, error);
}

static bool has_bad_index(const Evaluation *evaluation, int64_t rows) {
    ampc_trainer *handle = evaluation->runner.handle;
    ampc_evaluation result = AMPC_EVALUATION_INIT;
    return ampc_eval(handle, (size_t)rows, evaluation->wanted) == AMPC_OK &&
           ampc_finish_eval(handle, &result) == AMPC_BAD_INDEX;
}

// The library names only a row of some micro-batch, so this goes through them again, and then
// through that one's rows. In the first micro-batch the library's row is the data's already.
static int64_t find_bad_row(const Evaluation *evaluation) {
    const Dataset *dataset = &evaluation->dataset;
    int64_t batch = evaluation->runner.info.batch;
    Error lesser;
    ampc_evaluation spoiled = AMPC_EVALUATION_INIT;
    ampc_finish_eval(evaluation->runner.handle, &spoiled);
    int64_t first = 0;
    while (first < dataset->used_rows && dataset_feed(dataset, &in_order, first, &lesser) &&
           !has_bad_index(evaluation, dataset_rows_from(dataset, first))) {
        first += batch;
    }
    for (int64_t row = first; first && row < min_of(first + batch, dataset->used_rows); row++) {
        if (dataset_feed_copies(dataset, row, &lesser) && has_bad_index(evaluation, batch)) {
            return row;
        }
    }
    return -1;
}

static bool evaluate_all(Evaluation *evaluation, ampc_evaluation *result, Error *error) {
    ampc_trainer *handle = evaluation->runner.handle;
    ampc_status status = AMPC_OK;
    for (int64_t number = 0; status == AMPC_OK && number < evaluation->micro_batches; number++) {
        int64_t position = number * evaluation->runner.info.batch;
        int64_t rows = dataset_rows_from(&evaluation->dataset, position);
        if (!dataset_feed(&evaluation->dataset, &in_order, position, error)) {
            return false;
        }
        status = ampc_eval(handle, (size_t)rows, evaluation->wanted);
        status = status == AMPC_OK ? gather_outputs(evaluation, rows) : status;
    }
    status = status == AMPC_OK ? ampc_finish_eval(handle, result) : status;
    if (!succeeded(status, error) && status == AMPC_BAD_INDEX) {
        dataset_name_row(find_bad_row(evaluation), error);
    }
    return status == AMPC_OK;
}

static void print_result(const Evaluation *evaluation, const ampc_evaluation *result) {
    bool with_loss = evaluation->wanted & AMPC_EVAL_LOSS;
    const char *const *names = evaluation->runner.info.metric_names;
    size_t metric_count = with_loss ? result->metric_count : 0;
    int64_t rows = evaluation->dataset.used_rows;
    if (evaluation->options->json) {
        print_json(stdout,
                   json_pack("{so sI so}", "loss", number_to_json(with_loss ? result->loss : NAN),
                             "rows", (json_int_t)rows, "metrics",
                             metrics_to_json(names, result->metrics, metric_count)));
        return;
    }
    printf("%-9s %" PRId64 "\n", "rows", rows);
    if (with_loss) {
        printf("%-9s %.6g\n", "loss", result->loss);
    }
    for (size_t i = 0; i < metric_count; i++) {
        print_word(stdout, names[i]);
        printf("%*s %.6g\n", (int)max_of(9 - (int64_t)strlen(names[i]), 0), "", result->metrics[i]);
    }
}

static ExitStatus evaluate(Evaluation *evaluation, Error *error) {
    const Options *options = evaluation->options;
    const Runner *runner = &evaluation->runner;
    dataset_start(&evaluation->dataset, evaluation->arena, runner);
    if (!runner_has_ema(runner, options, error) ||
        !dataset_read(&evaluation->dataset, options, error)) {
        return STATUS_FAILED;
    }
    ExitStatus status = choose_results(evaluation, error);
    if (status != STATUS_OK) {
        return status;
    }
    if (!options->weights.count && has_tensor(runner, AMPC_PARAM)) {
        say_warning("no --weights were given, so this evaluates the untrained model");
    }
    evaluation->micro_batches =
        max_of(ceil_divide(evaluation->dataset.used_rows, runner->info.batch), 1);
    ampc_evaluation result = AMPC_EVALUATION_INIT;
    if (!runner_load_weights(runner, options, error) || !plan_outputs(evaluation, error) ||
        !evaluate_all(evaluation, &result, error) || !write_outputs(evaluation, error)) {
        return STATUS_FAILED;
    }
    print_result(evaluation, &result);
    return STATUS_OK;
}

ExitStatus run_eval(Program *program, Error *error) {
    Evaluation evaluation = {.arena = program->arena, .options = program->options};
    if (!runner_open(&evaluation.runner, program, program->recipe, NULL, error)) {
        return STATUS_FAILED;
    }
    ExitStatus status = evaluate(&evaluation, error);
    for (int i = 0; i < evaluation.outputs.count; i++) {
        mapped_file_close(&evaluation.outputs.items[i].memory);
    }
    dataset_close(&evaluation.dataset);
    runner_close(&evaluation.runner);
    return status;
}
