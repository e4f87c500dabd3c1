// The GPU's convolution kernels against the interpreter, on seeded random shapes and on those that
// reach each tiling. Small whole numbers make every sum exact in any order, so all bits must agree.
#include "base/integer.h"
#include "base/random.h"
#include "codegen/convolution.h"
#include "codegen/descriptions.h"
#include "passes/plan/planner.h"
#include "tests/ops/cases.h"
#include "tests/ops/trace.h"
#include "tests/support/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// The gradient of `c` is y itself, and the optimizer puts each gradient in its parameter's place.
static const char prelude[] =
    "fn whole(shape) {\n  param w = floor(uniform(shape) * 5) - 2\n  return w\n}\n"
    "fn meet(y) {\n  return sum(y * whole@c(shape(y)))\n}\n"
    "fn convolved(x, w, stride=1, padding=0, dilation=1) {\n"
    "  groups = x[1] // w[1]\n"
    "  return meet(conv(whole@x(x), whole@w(w), stride, padding, dilation, groups))\n"
    "}\n"
    "fn mapped(x, w, stride, padding) {\n"
    "  h = conv(whole@x(x), whole@u([w[0], x[1]] + [1] * (len(x) - 2)))\n"
    "  h = h * whole@b([w[0]] + [1] * (len(x) - 2)) + 1\n"
    "  return meet(conv(h, whole@w(w), stride, padding, groups=w[0]))\n"
    "}\n"
    "optimizer (p, g, lr) {\n  return g\n}\n";

typedef struct {
    DType precision;
    int capability;
    const char *const *terms; // Of the loss.
    int count;
    int maps; // The calls that should compute their x.
} Trial;

static const char *write_model(Arena *arena, Trial trial) {
    Text text = {.arena = arena};
    text_print(&text, "%s", prelude);
    for (int i = 0; i < trial.count; i++) {
        text_print(&text, "fn term%d() {\n  %s\n}\n", i, trial.terms[i]);
    }
    text_print(&text, "forward {\n  loss = 0");
    for (int i = 0; i < trial.count; i++) {
        text_print(&text, " + term%d@t%d()", i, i);
    }
    text_print(&text, "\n}\ntrain {\n  precision = %s\n  loss_scale = 1\n  lr = 1\n}\n",
               dtype_name(trial.precision));
    return text_string(&text);
}

static int count_convolution_calls(const Program *program, Trial trial) {
    Error error;
    const Plan *plan =
        plan_create(program, target_describe(TARGET_CUDA, trial.capability, true), &error);
    cr_assert(plan, "%s", error.message);
    int count = 0;
    int maps = 0;
    const LaunchList *list = &plan->lists[LIST_FIRST];
    for (const Wave *wave = list->items; wave < list->items + list->count; wave++) {
        for (int i = 0; i < wave->calls.count; i++) {
            const Kernel *kernel = plan->kernels.items[wave->calls.items[i].kernel];
            count += is_whole_convolution(kernel);
            maps += is_whole_convolution(kernel) && kernel->whole.operands.items->slot == NONE;
        }
    }
    CHECK_INTEGER(maps, trial.maps);
    return count;
}

static void compare_parameter(Arena *arena, ampc_trainer *trainer, const char *name,
                              const Tensor *expected, const char *model) {
    int64_t count = type_elements(expected->type);
    double *values = NEW(arena, double, count);
    read_values(trainer, name, values, (size_t)count);
    int64_t at = 0;
    while (at < count && values[at] == tensor_get(expected, at)) {
        at++;
    }
    cr_assert(at == count, "%s[%" PRId64 "] is %g, not %g, in\n%s", name, at, values[at],
              tensor_get(expected, at), model + strlen(prelude));
}

// A watcher of the simulator's launches.
static void note_conflicts(void *found, const char *line) {
    *(bool *)found |= strstr(line, "\"convolution_") && !strstr(line, "\"bank_conflicts\":0,");
}

// Returns how many calls of a micro-batch went to a convolution's kernel.
static int run(Trial trial) {
    Arena arena = {0};
    Error error;
    const char *model = write_model(&arena, trial);
    const Program *program = lower_model(&arena, model, STAGE_SIMPLIFY, &error);
    cr_assert(program, "%s", error.message);
    Interpreter *interpreter = start_interpreter(&arena, program, false);
    interpreter_run(interpreter, REGION_MICRO);
    interpreter_run(interpreter, REGION_CLOSE);

    bool has_conflicts = false;
    ampc_trainer *trainer = model_open(model, (Setup){"cuda", .capability = trial.capability});
    simulator_watch(note_conflicts, &has_conflicts);
    CHECK_OK(ampc_train(trainer, 1));
    CHECK_INTEGER(next_report(trainer).step, 1);
    simulator_watch(NULL, NULL);
    CHECK(!has_conflicts);
    for (VariableId id = 0; id < program->variables.count; id++) {
        const Variable *variable = &program->variables.items[id];
        if (variable->role == ROLE_PARAMETER) {
            compare_parameter(&arena, trainer, variable->name, &interpreter->variables[id], model);
        }
    }
    ampc_close(trainer);
    int calls = count_convolution_calls(program, trial);
    arena_release(&arena);
    return calls;
}

#define RUN(precision, capability, ...)                               \
    run((Trial){precision, capability, (const char *[]){__VA_ARGS__}, \
                .count = (int)(sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))})

// ---- Random shapes ----

static int draw(uint64_t *state, int least, int most) {
    return least + (int)(mix64(++*state) % (uint64_t)(most - least + 1));
}

typedef struct {
    int groups, ins, outs;
} Channels;

// One that all three kernels take: some windows overlap, and only depthwise ones have both a stride
// and a dilation.
static const char *draw_term(Arena *arena, uint64_t *state, Channels channels) {
    enum {
        SIZES,
        KERNEL,
        STRIDE,
        PADDING,
        DILATION,
        LISTS
    };
    const char *lists[LISTS] = {"", "", "", "", ""};
    int rank = draw(state, 1, MAX_SPATIAL);
    int overlapping = draw(state, 0, rank - 1);
    bool is_depthwise = channels.groups > 1 && channels.ins == 1;
    for (int axis = 0; axis < rank; axis++) {
        int drawn[LISTS] = {[STRIDE] = draw(state, 1, rank == MAX_SPATIAL ? 2 : 3)};
        drawn[KERNEL] = draw(state, 1, 6 - rank - rank / MAX_SPATIAL) +
                        (axis == overlapping ? drawn[STRIDE] : 0);
        drawn[PADDING] = draw(state, 0, 4 - rank);
        drawn[DILATION] = drawn[STRIDE] == 1 || is_depthwise ? draw(state, 1, 2) : 1;
        int span = (drawn[KERNEL] - 1) * drawn[DILATION] + 1;
        drawn[SIZES] =
            (int)max_of(span - 2 * drawn[PADDING], 1) + draw(state, 0, 40 / (rank * rank));
        for (int i = 0; i < LISTS; i++) {
            lists[i] = arena_format(arena, "%s%s%d", lists[i], axis ? ", " : "", drawn[i]);
        }
    }
    return arena_format(arena, "return convolved([%d, %d, %s], [%d, %d, %s], [%s], [%s], [%s])",
                        draw(state, 1, 2), channels.groups * channels.ins, lists[SIZES],
                        channels.groups * channels.outs, channels.ins, lists[KERNEL], lists[STRIDE],
                        lists[PADDING], lists[DILATION]);
}

static void run_random(uint64_t seed, Trial trial, const Channels *channels) {
    Arena arena = {0};
    uint64_t state = mix64(seed);
    const char **terms = NEW(&arena, const char *, trial.count);
    for (int i = 0; i < trial.count; i++) {
        terms[i] = draw_term(&arena, &state, channels[i]);
    }
    trial.terms = terms;
    CHECK_INTEGER(run(trial), 3 * (int64_t)trial.count);
    arena_release(&arena);
}

TestSuite(gpu_convolution, .init = require_simulator);

Test(gpu_convolution, random_products) {
    static const Channels channels[] = {{1, 3, 8}, {1, 32, 5}, {2, 8, 12}, {1, 1, 32}, {3, 4, 8}};
    run_random(1, (Trial){DTYPE_F16, 80, .count = COUNT_OF(channels)}, channels);
    run_random(4, (Trial){DTYPE_F16, 75, .count = 2}, channels);
}

Test(gpu_convolution, random_depthwise_ones) {
    static const Channels channels[] = {{8, 1, 1}, {3, 1, 1}, {20, 1, 1}};
    run_random(2, (Trial){DTYPE_F16, 75, .count = COUNT_OF(channels)}, channels);
    run_random(3, (Trial){DTYPE_F32, 75, .count = COUNT_OF(channels)}, channels);
}

// ---- Chosen shapes ----

static void run_every_tiling(DType precision, int capability) {
    CHECK_INTEGER(RUN(precision, capability, "return convolved([1, 104, 101], [112, 104, 2])",
                      "return convolved([1, 56, 171], [40, 56, 3])",
                      "return convolved([1, 136, 37], [136, 136, 2], 2)",
                      "return convolved([1, 40, 103], [24, 40, 3])"),
                  12);
}

Test(gpu_convolution, every_tiling) {
    run_every_tiling(DTYPE_BF16, 80);
}

Test(gpu_convolution, every_tiling_on_an_older_gpu) {
    simulator_set("chip", "sm_75");
    run_every_tiling(DTYPE_F16, 75);
}

Test(gpu_convolution, weight_gradients_in_parts) {
    CHECK_INTEGER(RUN(DTYPE_F16, 80, "return convolved([3, 8, 27, 29], [8, 8, 2, 2])",
                      "return convolved([2, 40, 19, 14], [40, 1, 3, 3], 1, 1)",
                      "return convolved([1, 8, 3, 21], [8, 1, 2, 13], 1, [0, 6])"),
                  9);
}

// Slices of channels are read, and the parts of a concat written, where they lie.
Test(gpu_convolution, views_and_shared_weights) {
    CHECK_INTEGER(RUN(DTYPE_F16, 80,
                      "x = conv(whole@x([1, 8, 9]), whole@w([24, 8, 2]))\n"
                      "  w = whole@v([8, 8, 2])\n"
                      "  return meet(concat([conv(x[:, 8:16], w), conv(x[:, 3:11], w)], 1))"),
                  9);
}

// As a layer of its own, the transpose rounds its result.
Test(gpu_convolution, transposed_layers) {
    CHECK_INTEGER(
        RUN(DTYPE_F16, 80,
            "return meet(conv_transpose(whole@x([2, 8, 5, 4]), whole@w([8, 40, 3, 1]), 2, [1, 0], "
            "1))",
            "return meet(conv_transpose(whole@x([1, 8, 9]), whole@w([8, 1, 5]), 4, groups=8))"),
        6);
}

// Four as one; all as one, whose stride is then folded; and a count that leaves chunks to be
// padded.
Test(gpu_convolution, thin_groups_are_joined) {
    CHECK_INTEGER(RUN(DTYPE_F16, 80, "return convolved([2, 64, 4, 5], [64, 8, 3, 2], 1, 1)",
                      "return convolved([1, 3, 11], [6, 1, 5], 2, 1)",
                      "return convolved([1, 36, 7], [54, 2, 3])"),
                  9);
}

// A map is computed in the kernels of y and of the weight, with zeros for padding after it. It is
// stored if they would take it too often, if it is costly, or if it reads across the channels.
Test(gpu_convolution, depthwise_ones_compute_a_cheap_map) {
    static const char *const terms[] = {
        "return mapped([2, 8, 9, 7], [24, 1, 3, 3], 2, 1)",
        "return mapped([1, 8, 23], [6, 1, 3], 1, 2)",
        "return mapped([1, 8, 6, 6], [8, 1, 5, 5], 1, 2)",
        "return meet(conv(whole@x([1, 8, 9]) + 1, whole@w([8, 1, 3]), 2, 1, groups=8))",
        ("x = detach(conv(whole@x([1, 8, 9]), whole@u([8, 8, 1])))\n"
         "  return meet(conv(floor(exp(tanh(x))), whole@w([8, 1, 3]), 1, 1, groups=8))")};
    CHECK_INTEGER(run((Trial){DTYPE_F16, 80, terms, COUNT_OF(terms), .maps = 4}), 14);
    CHECK_INTEGER(run((Trial){DTYPE_F32, 75, terms, 1, .maps = 2}), 3);
}

Test(gpu_convolution, the_rest_is_lowered) {
    CHECK_INTEGER(RUN(DTYPE_F16, 80, "return convolved([1, 8, 5], [8, 8, 1])",
                      "return convolved([1, 3, 8], [8, 3, 4], 4)",
                      "return convolved([1, 37, 7], [74, 1, 3])"),
                  0);
    CHECK_INTEGER(RUN(DTYPE_F16, 80, "return convolved([1, 8, 11], [8, 8, 3], 2, 0, 2)"), 2);
}

// ---- Real sizes, of which the simulator counts a sample ----

static double read_counter(const char *line, const char *name) {
    const char *field = strstr(line, name);
    return field ? strtod(field + strlen(name) + strlen("\":"), NULL) : 0;
}

typedef struct {
    int launches;
    char poor[1000]; // The line of one that falls short.
} Survey;

static void note_launch(void *context, const char *line) {
    Survey *survey = context;
    if (!strstr(line, "\"convolution_")) {
        return;
    }
    survey->launches++;
    if (read_counter(line, "blocks") < 132 || read_counter(line, "spilled_bytes") > 0 ||
        read_counter(line, "bank_conflicts") > 0 ||
        read_counter(line, "used_bytes") < 0.9 * 32 * read_counter(line, "sectors")) {
        snprintf(survey->poor, sizeof survey->poor, "%s", line);
    }
}

// ResNet-18's stem, its layer that takes the most registers, a computed x, thin groups, and the
// longest row of taps.
Test(gpu_convolution, real_sizes_fill_a_gpu_and_do_not_spill) {
    static const char *const terms[] = {
        "return meet(conv(detach(whole@x([8, 3, 224, 224])), whole@w([64, 3, 7, 7]), 2, 3))",
        "return convolved([64, 128, 28, 28], [256, 128, 3, 3], 2, 1)",
        "return mapped([16, 16, 112, 112], [96, 1, 3, 3], 2, 1)",
        "return convolved([16, 128, 56, 56], [128, 4, 3, 3], 1, 1)",
        "return convolved([16, 512, 1000], [512, 1, 32], 4, 15, 3)"};
    Arena arena = {0};
    simulator_set("chip", "sm_90");
    simulator_set("sample", "2");
    simulator_set("ptxas", PTXAS[0] ? "chip" : "off");
    const char *model =
        write_model(&arena, (Trial){DTYPE_F16, 80, terms, .count = COUNT_OF(terms)});
    ampc_trainer *trainer = model_open(model, (Setup){"cuda", .capability = 80});
    Survey survey = {0};
    simulator_watch(note_launch, &survey);
    CHECK_OK(ampc_train(trainer, 1));
    next_report(trainer);
    simulator_watch(NULL, NULL);
    ampc_close(trainer);
    CHECK_INTEGER(survey.launches, 3 * COUNT_OF(terms) - 1);
    cr_expect(!survey.poor[0], "%s", survey.poor);
    arena_release(&arena);
}
