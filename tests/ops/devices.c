// Compares what compiled code does with what the interpreter does.
#include "tests/ops/agreement.h"

#include "base/integer.h"
#include "codegen/compile.h"
#include "runtime/step_format.h"
#include "tests/ops/trace.h"
#include "tests/support/cpu.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static double root_mean_square(const Tensor *tensor) {
    int64_t count = type_elements(tensor->type);
    double squares = 0;
    for (int64_t at = 0; at < count; at++) {
        squares += tensor_get(tensor, at) * tensor_get(tensor, at);
    }
    return sqrt(squares / (double)count);
}

static bool sample_agrees(const Group *group, const Sample *expected, const Tensor *actual,
                          Error *error) {
    // Below the least normal f32, precision runs out.
    double least = group->inference ? 0x1p-126 : fmax(1, root_mean_square(&expected->tensor));
    double tolerance = dtype_is_real(actual->type.dtype) ? group->tolerance : 0;
    for (int64_t at = 0; at < type_elements(actual->type); at++) {
        double wanted = tensor_get(&expected->tensor, at);
        double got = tensor_get(actual, at);
        bool same = got == wanted || (isnan(got) && isnan(wanted));
        bool near = fabs(got - wanted) <= tolerance * fmax(least, fabs(wanted));
        if (isfinite(wanted) ? !near : !same || !group->inference) {
            return FAIL(error, "element %" PRId64 " of %s %s is %.9g, and should be %.9g", at,
                        type_name(actual->type).text, expected->name, got, wanted);
        }
    }
    return true;
}

static bool traces_agree(const Group *group, Trace expected, Trace actual, Error *error) {
    for (int i = 0; i < expected.count; i++) {
        if (!sample_agrees(group, &expected.items[i], &actual.items[i].tensor, error)) {
            return false;
        }
    }
    return true;
}

// Of a step.bin that has one target.
static const char *code_of(const Text *step) {
    const char *at = step->data + sizeof(StepHeader);
    StepSection section = {0};
    while (section.tag != SECTION_CODE) {
        at += round_up((int64_t)section.size, 8);
        memcpy(&section, at, sizeof section);
        at += sizeof section;
    }
    return at;
}

static bool trace_step(Arena *arena, const Program *program, const Text *step, ampc_options options,
                       Trace *trace, Error *error) {
    ampc_trainer *trainer;
    if (ampc_open_memory(step->data, step->length, &options, &trainer) != AMPC_OK) {
        return FAIL(error, "%s", ampc_last_error());
    }
    bool traced = trace_trainer(arena, program, trainer, trace, error);
    ampc_close(trainer);
    return traced;
}

static bool compare(Arena *arena, const Group *group, ampc_options options, Error *error) {
    const char *model = group_model(arena, group);
    const Program *plain = lower_model(arena, model, STAGE_SCALER, error);
    const Program *final = plain ? lower_model(arena, model, STAGE_SIMPLIFY, error) : NULL;
    if (!final) {
        return false;
    }
    Trace expected = trace_interpreter(arena, plain);
    if (!traces_agree(group, expected, trace_interpreter(arena, final), error)) {
        error_context(error, "interpreted");
        return false;
    }
    const char *device = options.device;
    bool on_cpu = strcmp(device, "cpu") == 0;
    for (int fused = group->only_fused; fused < 2; fused++) {
        Recipe recipe = {.for_cpu = on_cpu,
                         .for_cuda = !on_cpu,
                         .cpu = group->cpu ? group->cpu : usual_cpu(),
                         .no_fuse = !fused};
        source_add(arena, &recipe.sources, "model.ir", model, strlen(model));
        Compilation step;
        Trace actual;
        if (!compile(arena, &recipe, EMIT_STEP, NULL, &step, error) ||
            (!on_cpu && strlen(PTXAS) > 0 && !ptxas_accepts(code_of(&step.bytes), error)) ||
            !trace_step(arena, final, &step.bytes, options, &actual, error) ||
            !traces_agree(group, expected, actual, error)) {
            error_context(error, "%s on %s", fused ? "fused" : "unfused", device);
            return false;
        }
    }
    return true;
}

static bool agrees_on(const Group *group, const char *device, uint64_t avoid, Error *error) {
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = device;
    options.threads = 3;
    options.avoid = avoid;
    Arena arena = {0};
    bool agrees = compare(&arena, group, options, error);
    arena_release(&arena);
    return agrees;
}

bool device_agrees(const Group *group, const char *device, Error *error) {
    return agrees_on(group, device, 0, error);
}

bool gpu_agrees(const Group *group, uint64_t avoid, Error *error) {
    return agrees_on(group, "cuda", avoid, error);
}

bool fused_cpus_agree(const Case *cases, int count, Error *error) {
    Group usual = {"usual", cases, count, DTYPE_F32, .tolerance = 2e-5, .only_fused = true};
    Group wide = usual;
    wide.name = wide.cpu = wide_cpu();
    return device_agrees(&usual, "cpu", error) && device_agrees(&wide, "cpu", error);
}
