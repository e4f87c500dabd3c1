// Runs the table's groups and the random programs through every check.
// AMPC_TEST_SEEDS=FIRST..END tries other random programs than the usual few.
#include "base/text.h"
#include "ir/language/library.h"
#include "passes/pipeline.h"
#include "tests/ops/agreement.h"
#include "tests/ops/random_case.h"

#include <criterion/criterion.h>
#include <criterion/parameterized.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    USUAL_SEEDS = 6
};

// One of the table's groups, or else a random one.
typedef struct {
    bool is_random;
    uint64_t number;
} Choice;

static void free_choices(struct criterion_test_params *parameters) {
    cr_free(parameters->params);
}

static struct criterion_test_params list_choices(bool with_inference) {
    char *range = getenv("AMPC_TEST_SEEDS");
    uint64_t first = range ? strtoull(range, &range, 10) : 0;
    uint64_t end = range ? strtoull(range + strspn(range, "."), NULL, 10) : USUAL_SEEDS;
    size_t seeds = end > first ? end - first : 1;
    Choice *choices = cr_malloc(((size_t)group_count + seeds) * sizeof *choices);
    size_t count = 0;
    for (int i = 0; !range && i < group_count; i++) {
        if (with_inference || !groups[i].inference) {
            choices[count++] = (Choice){false, (uint64_t)i};
        }
    }
    for (size_t i = 0; i < seeds; i++) {
        choices[count++] = (Choice){true, first + i};
    }
    return cr_make_param_array(Choice, choices, count, free_choices);
}

// Checks the gradients where `device` is NULL.
static void check(const Choice *choice, const char *device) {
    Arena arena = {0};
    Group group = choice->is_random ? random_group(&arena, choice->number) : groups[choice->number];
    Error error;
    bool agrees = device ? device_agrees(&group, device, &error) : gradients_agree(&group, &error);
    if (!agrees && choice->is_random) {
        fprintf(stderr, "%s is:\n%s", group.name, group_model(&arena, &group));
    }
    cr_expect(agrees, "%s: %s", group.name, error.message);
    arena_release(&arena);
}

ParameterizedTestParameters(ops, gradients) {
    return list_choices(false);
}

ParameterizedTest(Choice *choice, ops, gradients) {
    check(choice, NULL);
}

ParameterizedTestParameters(ops, cpu) {
    return list_choices(true);
}

ParameterizedTest(Choice *choice, ops, cpu) {
    check(choice, "cpu");
}

ParameterizedTestParameters(ops, cuda) {
    return list_choices(true);
}

ParameterizedTest(Choice *choice, ops, cuda) {
    if (!HAVE_GPUSIM) {
        cr_skip_test("there is no CUDA toolkit, and so no simulated GPU");
    }
    check(choice, "cuda");
}

Test(ops, ptxas_is_there_and_can_refuse) {
    if (!PTXAS[0]) {
        cr_skip_test("no PTX is assembled: ptxas was not found, or this is a sanitized build");
    }
    Error error;
    cr_expect_not(ptxas_accepts(".version 7.0\n.target sm_75\nnonsense\n", &error));
    cr_expect(strstr(error.message, "syntax error"), "%s", error.message);
}

Test(ops, every_primitive_is_in_some_case) {
    bool seen[OP_COUNT] = {false};
    for (int i = 0; i < group_count; i++) {
        Arena arena = {0};
        Error error;
        Program *program =
            lower_model(&arena, group_model(&arena, &groups[i]), STAGE_EXPAND, &error);
        for (int stage = 0; stage < STAGE_COUNT; stage++) {
            cr_assert(program && pipeline_lower(program, (Stage)stage, &error), "%s",
                      error.message);
            for (int region = 0; region < REGION_COUNT; region++) {
                for (NodeId id = 0; id < program->regions[region].count; id++) {
                    seen[program->regions[region].items[id].op] = true;
                }
            }
        }
        arena_release(&arena);
    }
    for (int op = 0; op < OP_COUNT; op++) {
        cr_expect(seen[op], "no case has `%s`", op_info((Op)op)->name);
    }
}

static bool calls(const char *text, const char *name) {
    for (const char *at = strstr(text, name); at; at = strstr(at + 1, name)) {
        char next = at[strlen(name)];
        if ((next == '(' || next == '@') && !isalnum(at[-1]) && !strchr("_@", at[-1])) {
            return true;
        }
    }
    return false;
}

Test(ops, every_library_function_is_in_some_case) {
    Arena arena = {0};
    Text models = {.arena = &arena};
    for (int i = 0; i < group_count; i++) {
        text_print(&models, "\n%s", group_model(&arena, &groups[i]));
    }
    int functions = 0;
    for (const Source *file = library_sources; file->name; file++) {
        for (const char *at = strstr(file->text, "\nfn "); at; at = strstr(at, "\nfn ")) {
            at += strlen("\nfn ");
            const char *name = arena_string(&arena, at, strcspn(at, "("));
            cr_expect(name[0] == '_' || calls(text_string(&models), name), "no case calls `%s`",
                      name);
            functions++;
        }
    }
    cr_expect(functions > 0);
    arena_release(&arena);
}
