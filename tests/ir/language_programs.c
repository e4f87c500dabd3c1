// The programs that the expander leaves: their variables, settings, regions and warnings.
#include "base/file.h"
#include "base/integer.h"
#include "base/text.h"
#include "ir/lowered.h"
#include "tests/ir/language_support.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static Arena arena;

static void release(void) {
    arena_release(&arena);
}

TestSuite(expansion, .fini = release);

// The lowered text, and then the warnings.
static const char *program_text(const Program *program) {
    Text text = {.arena = &arena};
    lowered_print(program, &text);
    for (int32_t i = 0; i < program->warnings.count; i++) {
        text_print(&text, "%s\n", program->warnings.items[i]);
    }
    return text_string(&text);
}

static int count_ops(const Program *program, Region region, Op op) {
    int count = 0;
    for (NodeId id = 0; id < program->regions[region].count; id++) {
        count += program->regions[region].items[id].op == op;
    }
    return count;
}

static void expect_variable(const Interpreter *interpreter, const char *name, const char *text) {
    expect_text(tensor_text(&arena, interpreter_variable(interpreter, name)), text, name);
}

#define SMALL "const batch = 2\ninput x : f32[batch, 3]\n"
#define LINEAR SMALL "forward { loss = linear@fc(x, 1) }"

Test(expansion, declares_variables_and_settings) {
    static const struct {
        const char *text, *define, *part;
    } cases[] = {
        {LINEAR TRAINS, NULL, "precision=f16 batch=2 accumulate=1 max_skips=50\n"},
        {LINEAR TRAINS, NULL,
         "dynamic init=65536 growth=2 backoff=0.5 interval=2000 hysteresis=1 "
         "min=6.103515625e-05 max=4294967296\nclip none"},
        {LINEAR TRAINS, "allow_tf32=true", "clip none\nallow_tf32\n"},
        {LINEAR TRAINS, "batch=2*8", "batch @x : f32[16,3]"},
        {LINEAR TRAINS, "accumulate=batch*4", "accumulate=8"},
        {LINEAR TRAINS "const accumulate = 3", "accumulate=8", "accumulate=1"},
        {LINEAR TRAINS "const accumulate = 3", "train.accumulate=8", "accumulate=8"},
        {LINEAR TRAINS "fn dynamic() { }", NULL, "loss_scale dynamic"},
        {LINEAR TRAINS "train {\nema = none\nmaster_weights = true\nrecompute = []\n"
                       "optimizer_shards = 1\nmax_skips = 7\n}",
         NULL, "max_skips=7"},
        {LINEAR TRAINS, "trainable=[\"*.b?as\"]",
         "weight : f32[1,3]\nparam @fc.bias : f32[1] trained"},
        {LINEAR TRAINS "input z : u8[2]", NULL, "input @z : u8[2]"},
        {"const batch = 2\ninput z : f16[]\nforward { output z = z }", NULL, "batch=1"},
        {"input z : f16[]\nforward { output z = z }", NULL, "output @ampc.output.z : f16[]"},
        {SMALL "fn f(h) { return linear@mlp.fc(h, 1) }\n"
               "forward { loss = f@h.{1 + 1}(linear@first(x, 2)) }" TRAINS,
         NULL, "param @first.bias : f32[2] trained\nparam @h.2.mlp.fc.weight : f32[1,2] trained"},
        {SMALL "forward {\nloss = linear(x, 1)\nmetric top = x > 0, x\n}" TRAINS, NULL,
         "report @ampc.report.metric.top : f64[]"},
        {LINEAR "\noptimizer (p, g, lr) { return adam@a(p, g, lr) }", "lr=1",
         "optimizer @ampc.optimizer.fc.bias.a.exp_avg_sq : f32[1] of @fc.bias"},
        {LINEAR TRAINS "param spare = 1", NULL,
         "model.ir:6:1: warning: the loss does not depend on 'spare', so it is not trained"},
        {SMALL "forward {\nloss = linear@a(x, 1)\nif not training { output y = linear@b(x, 1) "
               "}\n}" TRAINS,
         NULL, "store @b.bias"},
        {LINEAR "\noptimizer (p, g, lr) { return where(matches(p, \"*.bais\"), p, p - g) }", "lr=1",
         "4:37: warning: the glob \"*.bais\" fits no parameter"},
        {SMALL "forward {\nrelu(x)\noutput y = x\n}", NULL,
         "4:1: warning: the result of this call is not used"},
        {"fn f() { param w = 1 }\nforward {\nfor i in 0..500 { f@{i}() }\nloss = linear(ones([1]), "
         "1)\n}" TRAINS,
         NULL, "warning: there are more warnings than these 100\n"},
        // These have no rows, and so may gain axes.
        {SMALL "forward { output y = x - mean(x, 0) + x[0] + arange(2)[:, none] * "
               "matmul(transpose(x), x)[0] }",
         NULL, "ampc.output.y : f32[2,3]"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Program *program = must_expand(&arena, cases[i].text, cases[i].define);
        expect_part(program_text(program), cases[i].part, cases[i].text);
    }
}

Test(expansion, reads_scale_and_clip) {
    LossScale scale = must_expand(&arena, LINEAR TRAINS, "precision=bf16")->settings.loss_scale;
    cr_expect(!scale.dynamic && scale.init == 1);
    scale = must_expand(&arena, LINEAR TRAINS, "loss_scale=128")->settings.loss_scale;
    cr_expect(!scale.dynamic && scale.init == 128);
    static const struct {
        const char *define;
        Clip clip;
    } cases[] = {
        {"clip=by_norm(2)", {CLIP_BY_NORM, 2, 0}},
        {"clip=by_norm(2, inf)", {CLIP_BY_MAX_NORM, 2, 0}},
        {"clip=by_value(0.5)", {CLIP_BY_VALUE, 0.5, 0}},
        {"clip=by_ratio(0.5)", {CLIP_BY_RATIO, 0.5, 1e-3}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Clip clip = must_expand(&arena, LINEAR TRAINS, cases[i].define)->settings.clip;
        Clip wanted = cases[i].clip;
        cr_expect(clip.kind == wanted.kind && clip.limit == wanted.limit && clip.eps == wanted.eps,
                  "%s", cases[i].define);
    }
}

Test(expansion, warns_once_and_not_of_frozen_parameters) {
    const char *text = SMALL "param spare = 1\nforward {\nfor i in 0..3 { relu(x) }\n"
                             "loss = linear@fc(x, 1)\n}" TRAINS;
    cr_expect_eq(must_expand(&arena, text, "trainable=[\"fc.*\"]")->warnings.count, 1);
}

Test(expansion, stores_state_once_and_only_in_training) {
    const Program *program =
        must_expand(&arena,
                    "param w = 2\nparam v = 1\nstate s = 1.0\n"
                    "forward {\ns <- s * w\ns <- s + 1\nloss = s * v, 3\n}" TRAINS,
                    NULL);
    cr_expect_eq(count_ops(program, REGION_MICRO, OP_STORE), 1);
    cr_expect_eq(count_ops(program, REGION_EVAL, OP_STORE), 0);
    cr_expect_not(program->variables.items[program_find(program, "w")].trained);
    Interpreter *interpreter = start_program(program);
    interpreter_run(interpreter, REGION_MICRO);
    interpreter_run(interpreter, REGION_EVAL);
    expect_variable(interpreter, "s", "f32[] 3");
    expect_variable(interpreter, REPORT_LOSS, "f64[] 7");
}

Test(expansion, every_rule_sees_the_old_parameters) {
    Interpreter *interpreter = start_program(
        must_expand(&arena,
                    "param a = 1\nparam b = 10\nforward { loss = a * b }\ntrain { lr = 2 + step }\n"
                    "optimizer (p, g, lr) {\nstate first = p\nreturn a + b + lr * first\n}",
                    NULL));
    tensor_set(interpreter_variable(interpreter, VARIABLE_LR_FACTOR), 0, 0.25);
    interpreter_run(interpreter, REGION_CLOSE);
    expect_variable(interpreter, REPORT_LR, "f64[] 0.5");
    expect_variable(interpreter, "a", "f32[] 11.5");
    expect_variable(interpreter, "b", "f32[] 16");
}

Test(expansion, a_metric_of_evaluation_alone_is_undefined_in_training) {
    Interpreter *interpreter = start_program(must_expand(
        &arena, "param w = 1\nforward {\nloss = w\nif not training { metric m = 1 }\n}" TRAINS,
        NULL));
    interpreter_run(interpreter, REGION_CLOSE);
    expect_variable(interpreter, REPORT_METRIC_PREFIX "m", "f64[] nan");
}

Test(expansion, a_derived_first_value_yields_to_a_loaded_one) {
    const Program *program =
        must_expand(&arena, "param a = 2\nparam b = 3 * a\nforward { output y = b }", NULL);
    cr_expect_eq(program_find(program, LOADED_PREFIX "a"), NONE);
    Interpreter *interpreter = start_program(program);
    expect_variable(interpreter, "b", "f32[] 6");
    tensor_set(interpreter_variable(interpreter, "b"), 0, 5);
    tensor_set(interpreter_variable(interpreter, LOADED_PREFIX "b"), 0, 1);
    interpreter_run(interpreter, REGION_INIT);
    expect_variable(interpreter, "b", "f32[] 5");
}

Test(expansion, a_backward_is_expanded_only_for_training) {
    const Program *program =
        must_expand(&arena,
                    "param a = ones([2])\nparam b = 1\nfn f(h, n, k, i) { return h * k }\n"
                    "backward f(h, n, k, i, grad) { return n * f(grad, 0, k, i), none, none }\n"
                    "forward { loss = f(a, 3, b, arange(2)) }" TRAINS,
                    NULL);
    cr_expect_eq(count_ops(program, REGION_MICRO, OP_CUSTOM), 1);
    cr_expect_eq(count_ops(program, REGION_EVAL, OP_CUSTOM), 0);
    cr_expect(program->variables.items[program_find(program, "a")].trained);
    cr_expect_not(program->variables.items[program_find(program, "b")].trained);
}

Test(expansion, each_activation_has_its_own_caller) {
    const Program *program =
        must_expand(&arena,
                    "fn f(h) { return h + rows }\n"
                    "forward {\nh = rows\nfor i in 0..2 { h = f(h) }\noutput y = h\n}",
                    NULL);
    // load, load, add, load, add, store
    const Node *nodes = program->regions[REGION_EVAL].items;
    cr_assert_eq(program->regions[REGION_EVAL].count, 6);
    cr_expect_null(nodes[0].origin->caller);
    cr_expect_eq(nodes[1].origin->caller, nodes[2].origin->caller);
    cr_expect_eq(nodes[3].origin->caller, nodes[4].origin->caller);
    cr_expect_neq(nodes[1].origin->caller, nodes[3].origin->caller);
}

static const char *first_value(const char *text, const char *name) {
    Interpreter *interpreter = start_program(must_expand(&arena, text, NULL));
    return tensor_text(&arena, interpreter_variable(interpreter, name));
}

Test(expansion, a_new_layer_leaves_the_first_values_of_the_others) {
    const char *one = SMALL "forward { output y = linear@b(x, 3) }";
    const char *two = SMALL "forward { output y = linear@b(linear@a(x, 3), 3) }";
    expect_text(first_value(two, "b.weight"), first_value(one, "b.weight"), two);
    cr_expect_str_neq(first_value(two, "a.weight"), first_value(two, "b.weight"));
}

Test(expansion, random_values_have_their_distributions) {
    static const struct {
        const char *expression, *name;
        double mean, deviation, largest;
    } cases[] = {
        {"embedding(0, 100, 200)", "weight", 0, 1, INFINITY},
        {"linear(ones([100]), 200)", "weight", 0, 0.057735, 0.1},
        {"linear(ones([4]), 20000)", "bias", 0, 0.288675, 0.5},
        {"conv2d(ones([1, 8, 5, 5]), 200, 5, groups=2)", "weight", 0, 0.057735, 0.1},
        {"lora(ones([100]), 1, 200, 1)", "lora_A.weight", 0, 0.057735, 0.1},
        {"lora(ones([2]), 2, 2, 1)", "lora_B.weight", 0, 0, 0},
        {"draw(uniform([20000]) - uniform([20000]))", "kept", 0, 0.408248, 1},
        {"draw(dropout(ones([20000]), 0.2))", "kept", 1, 0.5, 1.25},
        {"draw(dropout(ones([20000]), 1))", "kept", 0, 0, 0},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *text = arena_format(
            &arena,
            "param w = 1\nfn draw(h) {\nstate kept = zeros(shape(h))\nkept <- h\nreturn h\n}\n"
            "forward { loss = w * %s }" TRAINS,
            cases[i].expression);
        Interpreter *interpreter = start_program(must_expand(&arena, text, NULL));
        interpreter_run(interpreter, REGION_MICRO);
        const Tensor *tensor = interpreter_variable(interpreter, cases[i].name);
        int64_t count = type_elements(tensor->type);
        double mean = 0;
        double variance = 0;
        double largest = 0;
        for (int64_t at = 0; at < count; at++) {
            double value = tensor_get(tensor, at);
            mean += value / (double)count;
            variance += pow(value - cases[i].mean, 2) / (double)count;
            largest = fmax(largest, fabs(value));
        }
        // About four standard errors.
        double slack = 0.03 * cases[i].deviation;
        cr_expect(fabs(mean - cases[i].mean) <= slack &&
                      fabs(sqrt(variance) - cases[i].deviation) <= slack &&
                      largest <= (float)cases[i].largest,
                  "%s: mean %g, deviation %g, largest %g", cases[i].expression, mean,
                  sqrt(variance), largest);
    }
}

Test(expansion, batch_norm_counts_real_rows_only) {
    // The real rows hold 1 3 and 5 7, in three layouts, and the last row is padding.
    static const char *const layouts[] = {"x[:, none]", "reshape(x, [-1, 1])",
                                          "reshape(transpose(x), [-1, 1])"};
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        const char *text = arena_format(&arena,
                                        "const batch = 3\ninput x : f32[batch, 2]\n"
                                        "forward { loss = batch_norm(%s, momentum=1) }" TRAINS,
                                        layouts[i]);
        Interpreter *interpreter = start_program(must_expand(&arena, text, NULL));
        for (int at = 0; at < 6; at++) {
            tensor_set(interpreter_variable(interpreter, "x"), at, 2 * at + 1);
        }
        tensor_set(interpreter_variable(interpreter, VARIABLE_ROWS), 0, 2);
        interpreter_run(interpreter, REGION_MICRO);
        expect_variable(interpreter, "running_mean", "f32[1] 4");
        expect_variable(interpreter, "running_var", "f32[1] 6.66667");
    }
}

static const char *const files[][2] = {
    {"model.ir",
     "import \"parts/a.ir\"\nimport \"./parts/../parts/b.ir\"\nforward { output y = a }"},
    {"parts/a.ir", "import \"b.ir\"\nconst a = b + 1"},
    {"parts/b.ir", "import \"../model.ir\"\nimport \"b.ir\"\nconst b = 2"},
    {"missing.ir", "\nimport \"parts/c.ir\""},
    {"folder.ir", "import \"parts\""},
    {"faulty.ir", "import \"parts/a.ir\"\nparam b = 3"},
};

static Program *expand_file(const char *folder, const char *name, SourceSet *sources,
                            Error *error) {
    const char *path = arena_format(&arena, "%s/%s", folder, name);
    return source_read(&arena, sources, path, name, error)
               ? expand_model(&arena, sources, NULL, error)
               : NULL;
}

Test(expansion, imports_each_file_once) {
    char folder[] = BUILD_DIR "/imports-XXXXXX";
    cr_assert(mkdtemp(folder));
    const char *parts = arena_format(&arena, "%s/parts", folder);
    cr_assert_eq(mkdir(parts, 0700), 0);
    Error error;
    for (int i = 0; i < COUNT_OF(files); i++) {
        const char *path = arena_format(&arena, "%s/%s", folder, files[i][0]);
        cr_assert(file_write(path, files[i][1], strlen(files[i][1]), &error));
    }
    static const char *const refusals[][2] = {
        {"missing.ir", "missing.ir:2:1: error: cannot read"},
        {"folder.ir", "parts: it is not a regular file"},
        {"faulty.ir", "/parts/b.ir:3\n"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        cr_expect_null(expand_file(folder, refusals[i][0], &(SourceSet){0}, &error));
        expect_part(error.message, refusals[i][1], refusals[i][0]);
    }
    SourceSet sources = {0};
    const Program *program = expand_file(folder, "model.ir", &sources, &error);
    for (int i = 0; i < COUNT_OF(files); i++) {
        unlink(arena_format(&arena, "%s/%s", folder, files[i][0]));
    }
    rmdir(parts);
    rmdir(folder);
    cr_assert(program, "%s", error.message);
    cr_assert_eq(sources.files.count, 3);
    expect_text(sources.files.items[2]->name, "parts/b.ir", "the last import");

    // The set alone gives the same program, now that the files are gone.
    sources.sealed = true;
    const Program *again = expand_model(&arena, &sources, NULL, &error);
    cr_assert(again, "%s", error.message);
    expect_text(program_text(again), program_text(program), "the sealed sources");
}

static const char *read_case(const char *name) {
    Error error;
    const char *path =
        arena_format(&arena, SOURCE_DIR "/tests/conformance/cases/%s/model.ir", name);
    const Source *source = source_read(&arena, &(SourceSet){0}, path, name, &error);
    cr_assert(source, "%s", error.message);
    return source->text;
}

// Whatever is left of a model that is cut short or lacks a byte expands, or is refused.
Test(expansion, damaged_models_are_refused_or_verify) {
    const char *text = read_case("custom_rules");
    int refused = 0;
    for (int at = 0; text[at]; at++) {
        for (int cut = 0; cut < 2; cut++) {
            Arena scratch = {0};
            Error error;
            const char *damaged =
                arena_format(&scratch, "%.*s%s", at, text, cut ? "" : text + at + 1);
            if (!try_expand(&scratch, damaged, NULL, &error)) {
                expect_part(error.message, "model.ir", damaged);
                refused++;
            }
            arena_release(&scratch);
        }
    }
    cr_expect_gt(refused, (int)strlen(text));
}
