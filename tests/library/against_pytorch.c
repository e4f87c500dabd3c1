// Compares the library's values, gradients, names and shapes with PyTorch's.
//
// A case of expected.txt is part of a model, a line "=", and a line for each tensor: its name, its
// type, the sum of element i times cos(i), and the sum of the magnitudes. An empty line ends it.
#include "passes/pipeline.h"
#include "tests/ir/language_support.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Relative to the sum of the magnitudes. The reference is computed in f64.
#define TOLERANCE 2e-6

// The loss is a mean, so the factor `count` makes it a sum.
static const char harness[] = "forward {\n"
                              "  y = model()\n"
                              "  output y = y\n"
                              "  output steps = steps\n"
                              "  count = shape(reshape(y, [-1]))[0]\n"
                              "  loss = reshape(y, [-1]) * cos(arange(count)) * count\n"
                              "}\n"
                              "optimizer (p, g, lr) { return rule(p, g, lr) }\n"
                              "train { lr = 0.1 }\n";

static void fill_parameters(Interpreter *interpreter) {
    for (VariableId id = 0; id < interpreter->program->variables.count; id++) {
        const Variable *variable = &interpreter->program->variables.items[id];
        double phase = 0;
        for (const char *letter = variable->name; *letter; letter++) {
            phase += *letter;
        }
        for (int at = 0; variable->role == ROLE_PARAMETER && at < type_elements(variable->type);
             at++) {
            tensor_set(&interpreter->variables[id], at, sin(0.7 * at * at + phase));
        }
    }
}

static Interpreter *train(Arena *arena, const char *model) {
    Error error;
    Program *program =
        must_expand(arena, arena_format(arena, "%s\n%s", model, harness), "precision=f32");
    cr_assert(pipeline_lower(program, STAGE_AUTODIFF, &error), "%s\n%s", model, error.message);
    Interpreter *interpreter = start_program(program);
    fill_parameters(interpreter);
    interpreter_run(interpreter, REGION_EVAL);
    int steps = (int)tensor_get(interpreter_variable(interpreter, OUTPUT_PREFIX "steps"), 0);
    for (int step = 0; step < steps; step++) {
        tensor_set(interpreter_variable(interpreter, VARIABLE_STEP), 0, step);
        interpreter_run(interpreter, REGION_MICRO);
        interpreter_run(interpreter, REGION_CLOSE);
    }
    return interpreter;
}

static void check_tensor(const Interpreter *interpreter, char *line, const char *model) {
    const char *name = strsep(&line, " ");
    cr_assert_neq(program_find(interpreter->program, name), NONE, "%s\nlacks %s", model, name);
    const Tensor *tensor = interpreter_variable(interpreter, name);
    expect_text(type_name(tensor->type).text, strsep(&line, " "), model);
    double expected_sum = strtod(line, &line);
    double expected_size = strtod(line, NULL);
    double sum = 0;
    double size = 0;
    for (int at = 0; at < type_elements(tensor->type); at++) {
        sum += tensor_get(tensor, at) * cos(at);
        size += fabs(tensor_get(tensor, at));
    }
    double slack = TOLERANCE * expected_size;
    cr_expect(fabs(sum - expected_sum) <= slack && fabs(size - expected_size) <= slack,
              "%s\n%s gives %.9g and %.9g instead of %.9g and %.9g", model, name, sum, size,
              expected_sum, expected_size);
}

// Ends the text at the separator, and returns what follows that.
static char *cut_at(char *text, const char *separator) {
    char *found = strstr(text, separator);
    cr_assert(found, "expected.txt is cut short");
    *found = '\0';
    return found + strlen(separator);
}

Test(library, agrees_with_pytorch) {
    Arena arena = {0};
    Error error;
    const Source *file =
        source_read(&arena, &(SourceSet){0}, SOURCE_DIR "/tests/library/expected.txt", "", &error);
    cr_assert(file && file->size, "%s", file ? "expected.txt is empty" : error.message);
    for (char *rest = arena_string(&arena, file->text, file->size); *rest;) {
        const char *model = rest;
        char *lines = cut_at(rest, "\n=\n");
        rest = cut_at(lines, "\n\n");
        const Interpreter *interpreter = train(&arena, model);
        while (lines) {
            check_tensor(interpreter, strsep(&lines, "\n"), model);
        }
    }
    arena_release(&arena);
}
