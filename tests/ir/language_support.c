// Expands models from strings, and compares what comes of them as text.
#include "tests/ir/language_support.h"

#include "base/text.h"
#include "ir/verify.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

Program *try_expand(Arena *arena, const char *text, const char *define, Error *error) {
    SourceSet sources = {.sealed = true};
    source_add(arena, &sources, "model.ir", text, strlen(text));
    Strings defines = {.items = &define, .count = define != NULL};
    Program *program = expand_model(arena, &sources, &defines, error);
    cr_assert(!program || verify_program(program, error), "%.2000s\n%s", text, error->message);
    return program;
}

Program *must_expand(Arena *arena, const char *text, const char *define) {
    Error error;
    Program *program = try_expand(arena, text, define, &error);
    cr_assert(program, "%.2000s\n%s", text, error.message);
    return program;
}

Interpreter *start_program(const Program *program) {
    Interpreter *interpreter = interpreter_create(program->arena, program, false);
    tensor_set(interpreter_variable(interpreter, VARIABLE_ROWS), 0,
               (double)program->settings.batch);
    tensor_set(interpreter_variable(interpreter, VARIABLE_LR_FACTOR), 0, 1);
    interpreter_run(interpreter, REGION_INIT);
    return interpreter;
}

const char *tensor_text(Arena *arena, const Tensor *tensor) {
    Text text = {.arena = arena};
    text_print(&text, "%s", type_name(tensor->type).text);
    for (int64_t at = 0; at < type_elements(tensor->type); at++) {
        double value = tensor_get(tensor, at);
        // Adding 0 turns -0 into 0.
        text_print(&text, dtype_is_real(tensor->type.dtype) ? " %g" : " %.0f",
                   isnan(value) ? (double)NAN : value + 0);
    }
    return text_string(&text);
}

void expect_text(const char *actual, const char *expected, const char *context) {
    cr_expect(strcmp(actual, expected) == 0, "%.2000s\ngave\n%s\ninstead of\n%s", context, actual,
              expected);
}

void expect_part(const char *actual, const char *part, const char *context) {
    cr_expect(strstr(actual, part), "%.2000s\ngave\n%s\nwhich lacks\n%s", context, actual, part);
}

void expect_refusal(const char *text, const char *define, const char *part) {
    Arena arena = {0};
    Error error;
    expect_part(try_expand(&arena, text, define, &error) ? "no error" : error.message, part, text);
    arena_release(&arena);
}
