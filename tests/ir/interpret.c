// The interpreter is what other tests trust, so here it meets values worked out by hand.
#include "ir/interpret.h"

#include "base/integer.h"
#include "tests/ir/sketch.h"

#include <criterion/criterion.h>
#include <string.h>

static const char variables[] = "param @w : f32[2,3] trained\n"
                                "gradient @ampc.gradient.w : f32[2,3] of @w\n"
                                "report @ampc.report.loss : f64[]\n";

// %m is [[0, 1, 2], [3, 4, 5]].
static const char values[] = "%i = iota : i32[6]\n"
                             "%v = cast %i : f32[6]\n"
                             "%m = reshape %v : f32[2,3]\n"
                             "%t = permute %m axes=[1,0] : f32[3,2]\n"
                             "%two = constant 2 : f32[]\n"
                             "%huge = constant 1e38 : f32[]\n"
                             "%yes = constant true : bool[]\n"
                             "%no = not %yes : bool[]\n";

// The elements of the last node.
static const char *outcome(Arena *arena, const char *lines, bool exact) {
    Error error;
    Sketch sketch = {.variables = variables, .micro = arena_format(arena, "%s%s\n", values, lines)};
    const Program *program = read_verified(arena, sketch_text(arena, sketch), &error);
    if (!program) {
        return arena_format(arena, "%s", error.message);
    }
    Interpreter *interpreter = interpreter_create(arena, program, exact);
    interpreter_run(interpreter, REGION_MICRO);
    NodeId last = program->regions[REGION_MICRO].count - 1;
    const Tensor *result = &interpreter->values[REGION_MICRO][last];
    Text text = {.arena = arena};
    for (int64_t at = 0; at < type_elements(result->type); at++) {
        text_print(&text, "%s%.8g", at ? " " : "", tensor_get(result, at));
    }
    return text_string(&text);
}

typedef struct {
    const char *lines, *expected;
} Case;

static void expect_outcomes(bool exact, const Case *cases, int count) {
    Arena arena = {0};
    for (int i = 0; i < count; i++) {
        const char *actual = outcome(&arena, cases[i].lines, exact);
        cr_expect(strcmp(actual, cases[i].expected) == 0, "%s\ngave %s", cases[i].lines, actual);
    }
    arena_release(&arena);
}

Test(interpret, primitives) {
    static const Case cases[] = {
        {"%0 = subtract %two, %t : f32[3,2]", "2 -1 1 -2 0 -3"},
        {"%0 = reshape %v : f32[1,2,3]\n%1 = permute %0 axes=[2,0,1] : f32[3,1,2]", "0 3 1 4 2 5"},
        {"%0 = max %m : f32[2,1]\n%1 = expand %0 : f32[2,2]", "2 2 5 5"},
        {"%0 = min %t : f32[1,2]", "0 3"},
        {"%0 = sum %m : f32[1,3]", "3 5 7"},
        {"%0 = slice %v axis=0 start=1 step=2 : f32[2]", "1 3"},
        {"%0 = pad %t, %two axis=1 start=1 step=2 : f32[3,4]", "2 0 2 3 2 1 2 4 2 2 2 5"},
        {"%0 = sum %m : f32[2,1]\n%1 = concat %0, %m axis=1 : f32[2,4]", "3 0 1 2 12 3 4 5"},
        {"%0 = unfold %t axis=0 step=1 : f32[2,2,2]", "0 1 3 4 1 2 4 5"},
        {"%0 = unfold %v axis=0 step=2 : f32[2,3]", "0 1 2 2 3 4"},
        {"%0 = matmul %m, %t bits=32 : f32[2,2]", "5 14 14 50"},
        {"%0 = reshape %v : f32[2,1,3]\n%1 = reshape %t : f32[2,3,1]\n"
         "%2 = matmul %0, %1 bits=32 : f32[2,1,1]",
         "5 45"},
        {"%0 = constant 300 : f16[1,1]\n%1 = matmul %0, %0 bits=16 : f16[1,1]", "inf"},
        {"%0 = constant 300 : f16[1,1]\n%1 = matmul %0, %0 bits=16 : f32[1,1]", "90000"},
        {"%0 = slice %i axis=0 start=2 step=1 : i32[2]\n%1 = gather %m, %0 axis=1 : f32[2,2]",
         "2 0 5 3"},
        {"%0 = slice %i axis=0 start=0 step=2 : i32[3]\n%1 = scatter_add %m, %0 axis=1 : f32[2,4]",
         "2 0 1 0 8 0 4 0"},
        {"%0 = check_index %i limit=4 : i32[6]", "0 1 2 3 0 0"},
        {"%0 = incoming : f32[2,3]\n%1 = custom %m, %0, %m, %0 : f32[2,3]", "0 1 2 3 4 5"},
        {"%0 = log %m : f32[2,3]\n%1 = floor %0 : f32[2,3]\nobjective @ampc.report.loss, %1, %m\n"
         "%2 = load @ampc.report.loss : f64[]",
         "0.8"},
    };
    expect_outcomes(false, cases, COUNT_OF(cases));
}

Test(interpret, variables_and_protocol) {
    static const Case cases[] = {
        {"%0 = load @w : f32[2,3]\nstore @w, %m\n%1 = detach %0 : f32[2,3]", "0 0 0 0 0 0"},
        {"store @w, %m if %yes\n%0 = load @w : f32[2,3]", "0 1 2 3 4 5"},
        {"store @w, %m if %no\n%0 = load @w : f32[2,3]", "0 0 0 0 0 0"},
        {"accumulate @ampc.gradient.w, %m\nclear @ampc.gradient.w\n"
         "accumulate @ampc.gradient.w, %m\naccumulate @ampc.gradient.w, %m\n"
         "%0 = load @ampc.gradient.w : f32[2,3]",
         "0 2 4 6 8 10"},
        {"%0 = seed %v : f32[6]\n%1 = scale %0, %two : f32[6]", "0 2 4 6 8 10"},
        {"%0 = constant 4 : f64[]\n%1 = constant 1 : f64[]\n"
         "%2 = unscale_factor %two, %0, %1 : f32[]\n%3 = unscale %v, %2 : f32[6]",
         "0 0.125 0.25 0.375 0.5 0.625"},
        {"%0 = test_finite %m, %two : bool[]", "1"},
        {"%0 = test_finite %m, %huge : bool[]", "0"},
        {"%0 = constant -3 : f32[]\n%1 = norm %m, %0 order=2 : f64[]", "8"},
        {"%0 = constant -7 : f32[]\n%1 = norm %m, %0 order=0 : f64[]", "7"},
        {"%0 = clip %v, %v : f32[6]", "0 1 4 9 16 25"},
        {"%0 = multiply %v, %two : f32[6]\n%1 = constant 5 : f32[]\n%2 = subtract %0, %1 : f32[6]\n"
         "%3 = clip_value %2, %two : f32[6]",
         "-2 -2 -1 1 2 2"},
        {"%0 = verdict %yes, %yes : bool[]", "1"},
        {"%0 = verdict %yes, %no, %yes : bool[]", "0"},
    };
    expect_outcomes(false, cases, COUNT_OF(cases));
}

Test(interpret, exact_mode_rounds_no_real) {
    static const Case cases[] = {
        {"%0 = multiply %huge, %huge : f32[]\n%1 = divide %0, %0 : f32[]", "1"},
        {"%0 = sqrt %two : f32[]\n%1 = cast %0 : bf16[]", "1.4142136"},
        {"%0 = sqrt %two : f32[]\n%1 = cast %0 : i32[]", "1"},
        {"%0 = constant 300 : f16[1,1]\n%1 = matmul %0, %0 bits=16 : f16[1,1]", "90000"},
    };
    expect_outcomes(true, cases, COUNT_OF(cases));
}
