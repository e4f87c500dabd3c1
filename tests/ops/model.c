// Turns cases into a model.
#include "tests/ops/cases.h"

#include "base/text.h"
#include "passes/pipeline.h"

#include <string.h>

// First values are exact, so that every target starts from the same bits. `weighted` gives each
// element a gradient of its own, and of about 1.
static const char prelude[] =
    "fn p(shape) {\n"
    "  param w = uniform(shape) * 4 - 2\n"
    "  return w\n"
    "}\n"
    "fn positive(shape) {\n"
    "  param w = floor(uniform(shape) * 65536) / 32768 + 0.5\n"
    "  return w\n"
    "}\n"
    "fn coarse(shape) {\n"
    "  param w = floor(uniform(shape) * 64) / 16 - 2\n"
    "  return w\n"
    "}\n"
    "fn picks(shape, n) {\n"
    "  state i = cast(uniform(shape) * n, i32)\n"
    "  return i\n"
    "}\n"
    "fn count(y) {\n"
    "  return shape(reshape(y, [-1]))[0]\n"
    "}\n"
    "fn weighted(y) {\n"
    "  return y * reshape(arange(count(y)) * 7 % 23 - 10.5, shape(y)) / 8\n"
    "}\n";

static void print_function(Text *text, const Case *item) {
    const char *last = strrchr(item->body, '\n');
    last = last ? last + 1 : item->body;
    text_print(text, "fn case_%s() {\n%.*sreturn %s\n}\n", item->name, (int)(last - item->body),
               item->body, last);
}

static void print_forward(Text *text, const Group *group) {
    text_print(text, "forward {\n");
    for (int i = 0; i < group->count; i++) {
        const char *name = group->cases[i].name;
        text_print(text, "y = case_%s@%s()\noutput %s_result = y\n", name, name, name);
        if (group->inference) {
            continue;
        }
        // A case on its own keeps its rows in the loss.
        const char *term = group->count == 1 ? "weighted(y) * count(y)" : "sum(weighted(y))";
        text_print(text, "loss = %s%s\n", i ? "loss + " : "", term);
    }
    text_print(text, "}\n");
}

static void print_optimizer(Text *text, const Group *group) {
    text_print(text, "optimizer (p, g, lr) {\nstate gradient = zeros(shape(p))\ngradient <- g\n");
    for (int i = 0; i < group->count; i++) {
        const Case *item = &group->cases[i];
        if (item->update) {
            text_print(text, "if matches(p, \"%s.*\") {\nreturn %s\n}\n", item->name, item->update);
        }
    }
    // Bounded, so that the second window's values are as tame as the first's.
    text_print(text, "return p - lr * g / (1 + abs(g))\n}\n");
}

const char *group_model(Arena *arena, const Group *group) {
    if (group->lowered) {
        return group->lowered;
    }
    Text text = {.arena = arena};
    text_print(&text, "%s%s", prelude, group->top ? group->top : "");
    for (int i = 0; i < group->count; i++) {
        print_function(&text, &group->cases[i]);
    }
    print_forward(&text, group);
    if (!group->inference) {
        print_optimizer(&text, group);
    }
    text_print(&text, "train {\nprecision = %s\n%s%s%s}\n", dtype_name(group->precision),
               group->inference ? "" : "accumulate = 2\nlr = 1 / 32\n",
               group->settings ? group->settings : "", group->treatment ? group->treatment : "");
    return text_string(&text);
}

Program *lower_model(Arena *arena, const char *model, Stage stage, Error *error) {
    SourceSet sources = {0};
    source_add(arena, &sources, "model.ir", model, strlen(model));
    Program *program = pipeline_read(arena, &sources, &(Strings){0}, error);
    return program && pipeline_lower(program, stage, error) ? program : NULL;
}
