#include "tests/ops/trace.h"

#include "base/integer.h"
#include "base/random.h"

#include <float.h>
#include <math.h>
#include <string.h>

// The run goes to one of the two.
typedef struct {
    Arena *arena;
    const Program *program;
    Interpreter *interpreter;
    ampc_trainer *trainer;
    bool failed;
    Error *error;
    uint64_t batches; // Fed so far.
    Trace trace;
} Run;

static void check(Run *run, ampc_status status) {
    if (status != AMPC_OK && !run->failed) {
        error_set(run->error, "status %d: %s", status, ampc_last_error());
        run->failed = true;
    }
}

static double input_value(const Variable *input, uint64_t key, int64_t at) {
    static const double reals[] = {0,     -0.0,     1,         -1,  0.5,    -2.5,     3,
                                   -7,    100,      -100,      300, 65519,  65520,    1e-7,
                                   1e-40, INFINITY, -INFINITY, NAN, 0x1p31, -FLT_MAX, 1e20};
    static const double integers[] = {0, 1, -1, 2, -7, 3, 255, 256, 65537, INT32_MAX, INT32_MIN};
    bool is_real = dtype_is_real(input->type.dtype);
    if (strncmp(input->name, "special", strlen("special")) == 0) {
        return is_real ? reals[at % COUNT_OF(reals)] : integers[at % COUNT_OF(integers)];
    }
    double uniform = random_uniform(key, (uint64_t)at);
    return is_real ? uniform * 4 - 2 : floor(uniform * (input->type.dtype == DTYPE_BOOL ? 2 : 256));
}

static void set_input(Run *run, VariableId id, int64_t rows) {
    const Variable *input = &run->program->variables.items[id];
    DType dtype = input->type.dtype;
    int64_t count = type_elements(input->type);
    int64_t row_size = input->role == ROLE_BATCH ? count / input->type.sizes[0] : count;
    int64_t given = input->role == ROLE_BATCH ? rows * row_size : count;
    uint64_t key = random_key(1, (uint64_t)id, input->role == ROLE_BATCH ? run->batches : 0);
    char *bytes = NEW(run->arena, char, type_bytes(input->type));
    for (int64_t at = 0; at < count; at++) {
        double value = input_value(input, key, at < given ? at : at % row_size);
        scalar_write(bytes, at, dtype, scalar_from_double(value, dtype));
        if (run->interpreter) {
            tensor_set(&run->interpreter->variables[id], at, value);
        }
    }
    if (run->trainer) {
        size_t size = (size_t)(given * dtype_size(dtype));
        check(run, ampc_set_input(run->trainer, input->name, bytes, size));
    }
}

static void feed(Run *run, int64_t rows) {
    for (VariableId id = 0; id < run->program->variables.count; id++) {
        Role role = run->program->variables.items[id].role;
        if ((role == ROLE_BATCH || role == ROLE_INPUT) &&
            !strstr(run->program->variables.items[id].name, RESERVED_PREFIX)) {
            set_input(run, id, rows);
        }
    }
    if (run->interpreter) {
        tensor_set(interpreter_variable(run->interpreter, VARIABLE_ROWS), 0, (double)rows);
    }
    run->batches++;
}

static Scalar *add_sample(Run *run, const char *name, Type type, const char *when) {
    Tensor tensor = {type, NEW(run->arena, Scalar, type_elements(type))};
    PUSH(run->arena, run->trace, (Sample){arena_format(run->arena, "%s %s", name, when), tensor});
    return tensor.elements;
}

static void sample_number(Run *run, const char *name, double value, const char *when) {
    add_sample(run, name, type_scalar(DTYPE_F64), when)->real = value;
}

static void sample_variable(Run *run, VariableId id, const char *when) {
    const Variable *variable = &run->program->variables.items[id];
    Scalar *elements = add_sample(run, variable->name, variable->type, when);
    int64_t count = type_elements(variable->type);
    if (run->interpreter) {
        memcpy(elements, run->interpreter->variables[id].elements, (size_t)count * sizeof(Scalar));
        return;
    }
    size_t size = (size_t)type_bytes(variable->type);
    char *bytes = NEW(run->arena, char, size);
    if (variable->role == ROLE_OUTPUT) {
        const char *name = variable->name + strlen(OUTPUT_PREFIX);
        check(run, ampc_read_output(run->trainer, name, bytes, size));
    } else {
        check(run, ampc_read_tensor(run->trainer, variable->name, bytes, size));
    }
    for (int64_t at = 0; at < count; at++) {
        elements[at] = scalar_read(bytes, at, variable->type.dtype);
    }
}

static void sample_role(Run *run, Role role, const char *when) {
    for (VariableId id = 0; id < run->program->variables.count; id++) {
        // The interpreter has only the codes of an NF4 parameter, which the results depend on.
        const Variable *variable = &run->program->variables.items[id];
        if (variable->role == role && !variable->packing) {
            sample_variable(run, id, when);
        }
    }
}

static double interpreted(const Run *run, const char *name) {
    return tensor_get(interpreter_variable(run->interpreter, name), 0);
}

static void evaluate(Run *run, const char *when) {
    int64_t rows = run->program->settings.batch;
    feed(run, rows);
    if (run->interpreter) {
        interpreter_run(run->interpreter, REGION_EVAL);
        if (program_find(run->program, VARIABLE_EVAL_MICRO) != NONE) {
            tensor_set(interpreter_variable(run->interpreter, VARIABLE_EVAL_MICRO), 0,
                       interpreted(run, VARIABLE_EVAL_MICRO) + 1);
        }
    } else {
        unsigned wanted = AMPC_EVAL_OUTPUTS | (program_trains(run->program) ? AMPC_EVAL_LOSS : 0);
        check(run, ampc_eval(run->trainer, (size_t)rows, wanted));
    }
    sample_role(run, ROLE_OUTPUT, when);
}

static void sample_evaluated_loss(Run *run) {
    ampc_evaluation evaluation = AMPC_EVALUATION_INIT;
    if (run->interpreter) {
        evaluation.loss = interpreted(run, RESULT_PREFIX "loss" SUM_SUFFIX) /
                          interpreted(run, RESULT_PREFIX "loss" WEIGHT_SUFFIX);
    } else {
        check(run, ampc_finish_eval(run->trainer, &evaluation));
    }
    sample_number(run, "loss", evaluation.loss, "in evaluation");
}

static void train(Run *run, int64_t rows) {
    feed(run, rows);
    if (run->interpreter) {
        interpreter_run(run->interpreter, REGION_MICRO);
    } else {
        check(run, ampc_train(run->trainer, (size_t)rows));
    }
}

static void close_window(Run *run, const char *when) {
    ampc_report report = AMPC_REPORT_INIT;
    if (run->interpreter) {
        interpreter_run(run->interpreter, REGION_CLOSE);
        report.step = (int64_t)interpreted(run, REPORT_STEP);
        report.loss = interpreted(run, REPORT_LOSS);
        report.grad_norm = interpreted(run, REPORT_GRAD_NORM);
        report.loss_scale = interpreted(run, REPORT_LOSS_SCALE);
    } else {
        check(run, ampc_flush(run->trainer));
        check(run, ampc_wait(run->trainer));
        check(run, ampc_next_report(run->trainer, &report));
    }
    sample_role(run, ROLE_OPTIMIZER, when);
    sample_role(run, ROLE_STATE, when);
    sample_role(run, ROLE_PARAMETER, when);
    sample_number(run, "loss", report.loss, when);
    sample_number(run, "grad_norm", report.grad_norm, when);
    sample_number(run, "loss_scale", report.loss_scale, when);
    sample_number(run, "step", (double)report.step, when);
}

static void follow_script(Run *run) {
    const Settings *settings = &run->program->settings;
    evaluate(run, "at first");
    if (!program_trains(run->program)) {
        return;
    }
    for (int64_t i = 0; i < settings->accumulate; i++) {
        train(run, settings->batch);
    }
    close_window(run, "after window 1");
    train(run, run->program->needs_full_rows ? settings->batch : (settings->batch + 1) / 2);
    close_window(run, "after window 2");
    evaluate(run, "at last");
    sample_evaluated_loss(run);
}

Interpreter *start_interpreter(Arena *arena, const Program *program, bool exact) {
    Interpreter *interpreter = interpreter_create(arena, program, exact);
    tensor_set(interpreter_variable(interpreter, VARIABLE_LR_FACTOR), 0, 1);
    interpreter_run(interpreter, REGION_INIT);
    Run run = {.arena = arena, .program = program, .interpreter = interpreter};
    feed(&run, program->settings.batch);
    return interpreter;
}

Trace trace_interpreter(Arena *arena, const Program *program) {
    Run run = {.arena = arena, .program = program};
    run.interpreter = start_interpreter(arena, program, false);
    follow_script(&run);
    return run.trace;
}

bool trace_trainer(Arena *arena, const Program *program, ampc_trainer *trainer, Trace *trace,
                   Error *error) {
    Run run = {.arena = arena, .program = program, .trainer = trainer, .error = error};
    follow_script(&run);
    *trace = run.trace;
    return !run.failed;
}
