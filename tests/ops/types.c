// Lowered text can use an op on types that the language never would. Each pairing that the verifier
// allows must compile, and do what the interpreter does.
#include "base/integer.h"
#include "tests/ir/sketch.h"
#include "tests/ops/agreement.h"

#include <criterion/criterion.h>
#include <string.h>

// T stands for the type under test, and U for each type in turn. %x and %y hold awkward values, %z
// ordinary ones, and %i some indices that are out of range.
static const char *const forms[] = {
    "add %x, %y : T[3,7]",
    "subtract %x, %y : T[3,7]",
    "multiply %x, %y : T[3,7]",
    "divide %x, %y : T[3,7]",
    "remainder %x, %y : T[3,7]",
    "maximum %x, %y : T[3,7]",
    "minimum %x, %one : T[3,7]",
    "abs %x : T[3,7]",
    "sqrt %x : T[3,7]",
    "less %x, %y : bool[3,7]",
    "less_equal %x, %y : bool[3,7]",
    "equal %x, %y : bool[3,7]",
    "where %flags, %x, %one : T[3,7]",
    "cast %x : U[3,7]",
    "pad %x, %one axis=1 start=1 step=2 : T[3,16]",
    "gather %x, %i axis=1 : T[3,11]",
    "sum %z : T[3,1]",
    "sum %z : T[1,7]",
    "max %x : T[3,1]",
    "min %x : T[1,7]",
    "matmul %z, %t bits=0 : U[3,3]",
};

// Each name gets the type's name after it, so that all types can share a region.
static const char operands[] = "%x = load @special.T : T[3,7]\n"
                               "%z = load @plain.T : T[3,7]\n"
                               "%t = permute %z axes=[1,0] : T[7,3]\n"
                               "%turned = permute %x axes=[1,0] : T[7,3]\n"
                               "%y = reshape %turned : T[3,7]\n"
                               "%true = constant true : bool[]\n"
                               "%one = cast %true : T[]\n"
                               "%flags = cast %y : bool[3,7]\n"
                               "%i = load @special_index.T : i32[11]\n";

static const char inputs[] = "input @special.T : T[3,7]\n"
                             "input @plain.T : T[3,7]\n"
                             "input @special_index.T : i32[11]\n";

static const char *filled(Arena *arena, const char *form, DType t, DType u) {
    Text text = {.arena = arena};
    for (const char *at = form; *at; at++) {
        if (*at == '%') {
            text_print(&text, "%%%s.", dtype_name(t));
        } else if (*at == 'T' || *at == 'U') {
            text_print(&text, "%s", dtype_name(*at == 'T' ? t : u));
        } else {
            text_append(&text, at, 1);
        }
    }
    return text_string(&text);
}

static const char *inference_text(Arena *arena, const char *variables, const char *eval) {
    return sketch_text(arena,
                       (Sketch){.variables = variables, .micro = "", .close = "", .eval = eval});
}

// Returns how many forms the verifier allows.
static int add_type(Text *variables, Text *eval, DType t) {
    Arena *arena = eval->arena;
    const char *declared = filled(arena, inputs, t, t);
    const char *defined = filled(arena, operands, t, t);
    text_print(variables, "%s", declared);
    text_print(eval, "%s", defined);
    int allowed = 0;
    for (int i = 0; i < COUNT_OF(forms); i++) {
        for (int u = 0; u < (strchr(forms[i], 'U') ? DTYPE_COUNT : 1); u++) {
            const char *node = filled(arena, forms[i], t, (DType)u);
            const char *trial = arena_format(arena, "%s%%0 = %s\n", defined, node);
            Error error;
            if (read_verified(arena, inference_text(arena, declared, trial), &error)) {
                const char *name = arena_format(arena, "@\"" OUTPUT_PREFIX "%s\"", node);
                size_t id = eval->length;
                text_print(variables, "output %s %s\n", name, strchr(node, ':'));
                text_print(eval, "%%%zu = %s\nstore %s, %%%zu\n", id, node, name, id);
                allowed++;
            }
        }
    }
    return allowed;
}

static void check_types(const char *device) {
    Arena arena = {0};
    Text variables = {.arena = &arena};
    Text eval = {.arena = &arena};
    for (int t = 0; t < DTYPE_COUNT; t++) {
        cr_expect(add_type(&variables, &eval, (DType)t) > DTYPE_COUNT);
    }
    Group group = {.tolerance = 2e-5,
                   .inference = true,
                   .lowered = inference_text(&arena, variables.data, eval.data)};
    Error error;
    cr_expect(device_agrees(&group, device, &error), "%s", error.message);
    arena_release(&arena);
}

Test(ops, every_allowed_type_on_cpu) {
    check_types("cpu");
}

Test(ops, every_allowed_type_on_cuda) {
    if (!HAVE_GPUSIM) {
        cr_skip_test("there is no CUDA toolkit, and so no simulated GPU");
    }
    check_types("cuda");
}
