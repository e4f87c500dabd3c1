// The compiler from end to end: read, lower, and then for each target plan, emit and optimise.
#include "codegen/compile.h"

#include "base/integer.h"
#include "base/spelling.h"
#include "codegen/backend.h"
#include "codegen/descriptions.h"
#include "codegen/exhaustion.h"
#include "codegen/gpu/plans.h"
#include "codegen/step_writer.h"
#include "ir/lowered.h"
#include "passes/dot/dot.h"
#include "passes/pipeline.h"
#include "passes/plan/planner.h"
#include "passes/plan/rewrite/stages.h"
#include "passes/rewrite.h"

#include <assert.h>
#include <string.h>

// The passes that `after` can name: the stages of a program, of its lists and of a plan.
enum {
    PASS_FUSE = STAGE_COUNT + LAST_LIST_STAGE + 1,
    PASS_MEMORY,
    PASS_COUNT
};

enum {
    CPU_LEVELS = 2,
    MOST_CPU_UNITS = MOST_UNITS - MOST_GPU_PLANS,
    KERNELS_IN_A_UNIT = 24
};

typedef struct {
    Arena *arena;
    Recipe *recipe;
    Emit emit;
    const char *after;
    Text *output;
    Program *program;
    Backend backend; // Here, so that it can be closed after memory has run out.
} Job;

static const char *pass_name(int pass) {
    if (pass < STAGE_COUNT) {
        return stage_name((Stage)pass);
    }
    if (pass < PASS_FUSE) {
        return list_stage_name(pass - STAGE_COUNT);
    }
    return pass == PASS_FUSE ? "fuse" : "memory";
}

static bool list_passes(Error *error, int first) {
    for (int pass = first; pass < PASS_COUNT; pass++) {
        error_append(error, "%s %s", pass > first ? "," : "", pass_name(pass));
    }
    return false;
}

static bool find_pass(const char *name, int *found, Error *error) {
    Spelling spelling = {.wanted = name};
    for (*found = 0; *found < PASS_COUNT; ++*found) {
        if (strcmp(name, pass_name(*found)) == 0) {
            return true;
        }
        spelling_consider(&spelling, pass_name(*found));
    }
    error_set(error, "there is no pass '%s'", name);
    if (spelling.nearest) {
        error_append(error, " (did you mean '%s'?)", spelling.nearest);
    }
    error_append(error, "; the passes are");
    return list_passes(error, 0);
}

// A probe rounds the weights where it uses them, so that it can blame that rounding too.
static bool lower_to_probe(Job *job, Error *error) {
    if (!pipeline_lower(job->program, STAGE_SCALER, error)) {
        return false;
    }
    make_probe(job->program, job->recipe->probe);
    return true;
}

// Each stays declared, as a scalar that nothing writes.
static void drop_lazy_outputs(Program *program) {
    Variable *variables = program->variables.items;
    for (Rewrite r = rewrite_begin(program, &program->regions[REGION_EVAL]); rewrite_next(&r);) {
        if (r.node.op == OP_STORE && variables[r.node.variable].role == ROLE_LAZY) {
            variables[r.node.variable].type = type_scalar(variables[r.node.variable].type.dtype);
            rewrite_replace(&r, NONE);
        }
    }
    graph_prune(program->scratch, &program->regions[REGION_EVAL]);
}

Program *recipe_read(Arena *arena, Recipe *recipe, Error *error) {
    recipe->sources.configs = recipe->configs;
    recipe->sources.weights = recipe->weights;
    recipe->sources.implied = recipe->implied;
    Program *program = pipeline_read(arena, &recipe->sources, &recipe->defines, error);
    if (program && recipe->no_lazy_outputs && program_trains(program)) {
        drop_lazy_outputs(program);
    }
    return program;
}

static bool read_and_lower(Job *job, int last, Error *error) {
    job->program = recipe_read(job->arena, job->recipe, error);
    if (!job->program) {
        return false;
    }
    int stage = (int)job->program->stage;
    if (last < stage) {
        error_set(error, "%s is already lowered past '%s'; the passes from there on are",
                  job->recipe->sources.files.items[0]->path, pass_name(last));
        return list_passes(error, stage);
    }
    if (job->recipe->probe) {
        return lower_to_probe(job, error);
    }
    return pipeline_lower(job->program, (Stage)(last < STAGE_COUNT ? last : STAGE_COUNT - 1),
                          error);
}

static bool wants(const Job *job, TargetKind kind) {
    if (job->emit == EMIT_PTX) {
        return kind == TARGET_CUDA;
    }
    return kind == TARGET_CPU ? job->recipe->for_cpu : job->recipe->for_cuda;
}

static TargetDescription describe(const Job *job, TargetKind kind) {
    return target_describe(kind, job->recipe->capability, !job->recipe->no_fuse);
}

// Text shows only the newest GPU's.
static bool plan_for_gpus(const Job *job, GpuPlans *gpus, Error *error) {
    int most = job->emit == EMIT_STEP ? MOST_GPU_PLANS : 1;
    return !wants(job, TARGET_CUDA) || gpu_make_plans(job->program, job->recipe, most, gpus, error);
}

static bool print_plan(const Job *job, TargetKind kind, int pass, Error *error) {
    TargetDescription target = describe(job, kind);
    text_print(job->output, "%starget %s\n", job->output->length ? "\n" : "", target.name);
    if (pass < PASS_FUSE) {
        return plan_print_stage(job->program, target, pass - STAGE_COUNT, job->output, error);
    }
    GpuPlans gpus = {0};
    const Plan *plan = kind == TARGET_CPU                 ? plan_create(job->program, target, error)
                       : plan_for_gpus(job, &gpus, error) ? gpus.plans[0]
                                                          : NULL;
    if (plan) {
        plan_print(plan, pass == PASS_MEMORY, job->output);
    }
    return plan;
}

static bool draw(const Job *job, int pass, Error *error) {
    TargetDescription target = describe(job, wants(job, TARGET_CPU) ? TARGET_CPU : TARGET_CUDA);
    if (pass >= PASS_FUSE) {
        return draw_plan(job->program, target, job->output, error);
    }
    if (pass >= STAGE_COUNT) {
        return draw_lists(job->program, target, pass - STAGE_COUNT, job->output, error);
    }
    draw_program(job->program, pass_name(pass), job->output);
    return true;
}

// The kernels are dealt to several units, by their number alone, so that the bytes of a step.bin do
// not depend on the machine that compiles it.
static bool lower_for_cpu(Job *job, const Plan *plan, const char *cpu, Target *target,
                          Error *error) {
    Backend *backend = &job->backend;
    int64_t units = min_of(ceil_divide(plan->kernels.count + 1, KERNELS_IN_A_UNIT), MOST_CPU_UNITS);
    while (backend->count < (job->emit == EMIT_LLVM ? 1 : units)) {
        if (!unit_open_cpu(&backend->units[backend->count++], cpu, error)) {
            return false;
        }
    }
    cpu_lower(target, backend->units, backend->count, plan);
    return true;
}

// Unless a CPU is named, a step.bin has code for each level, of which the runtime takes the first
// that it can run. The higher one is finished here, so that LLVM never holds both.
static bool lower_for_cpus(Job *job, Target *targets, int *count, Error *error) {
    const Plan *plan = plan_create(job->program, describe(job, TARGET_CPU), error);
    Backend *backend = &job->backend;
    if (plan && !job->recipe->cpu && job->emit == EMIT_STEP) {
        Target *higher = &targets[(*count)++];
        if (!lower_for_cpu(job, plan, "x86-64-v4", higher, error) ||
            !backend_run(backend, true, error) ||
            !target_link(higher, backend->codes, backend->count, error)) {
            return false;
        }
        backend_close(backend);
        backend->count = 0;
    }
    return plan && lower_for_cpu(job, plan, job->recipe->cpu, &targets[(*count)++], error);
}

// Each target gets one unit.
static bool lower_for_gpus(Job *job, const GpuPlans *gpus, Target *targets, Error *error) {
    for (int i = 0; i < gpus->count; i++) {
        Unit *unit = &job->backend.units[job->backend.count++];
        if (!unit_open_gpu(unit, gpus->capabilities[i], error) ||
            !gpu_lower(&targets[i], unit, gpus->plans[i], gpus->capabilities[i], error)) {
            return false;
        }
    }
    return true;
}

static bool generate_code(Job *job, Error *error) {
    Backend *backend = &job->backend;
    Target targets[CPU_LEVELS + MOST_GPU_PLANS];
    int cpus = 0;
    GpuPlans gpus = {0};
    if ((wants(job, TARGET_CPU) && !lower_for_cpus(job, targets, &cpus, error)) ||
        !plan_for_gpus(job, &gpus, error) || !lower_for_gpus(job, &gpus, &targets[cpus], error) ||
        !backend_run(backend, job->emit != EMIT_LLVM, error)) {
        return false;
    }
    if (job->emit == EMIT_LLVM) {
        for (int i = 0; i < backend->count; i++) {
            unit_print(&backend->units[i], job->output);
        }
        return true;
    }
    int cpu_units = backend->count - gpus.count;
    if (cpus && !target_link(&targets[cpus - 1], backend->codes, cpu_units, error)) {
        return false;
    }
    for (int i = 0; i < gpus.count; i++) {
        const Text *ptx = &backend->codes[cpu_units + i];
        text_append(job->emit == EMIT_PTX ? job->output : &targets[cpus + i].code, ptx->data,
                    ptx->length);
    }
    if (job->emit == EMIT_STEP) {
        step_write(job->recipe, targets, cpus + gpus.count, job->output);
    }
    return true;
}

// Apart from its caller, so that none of its variables lives across the setjmp.
__attribute__((noinline)) static bool run(Job *job, Error *error) {
    int last = STAGE_COUNT - 1;
    if ((job->after && !find_pass(job->after, &last, error)) || !read_and_lower(job, last, error)) {
        return false;
    }
    if (job->emit == EMIT_DOT) {
        return draw(job, job->after ? last : PASS_FUSE, error);
    }
    if (job->emit != EMIT_IR) {
        return generate_code(job, error);
    }
    if (last >= STAGE_COUNT) {
        return (!wants(job, TARGET_CPU) || print_plan(job, TARGET_CPU, last, error)) &&
               (!wants(job, TARGET_CUDA) || print_plan(job, TARGET_CUDA, last, error));
    }
    lowered_print(job->program, job->output);
    return true;
}

// The job is the caller's, since what a function changes in its own variables is lost by a jump.
static bool run_within_memory(Job *job, jmp_buf *exhausted, Error *error) {
    switch (setjmp(*exhausted)) {
    case 0:
        return run(job, error);
    case EXHAUSTED_IN_LLVM:
        memset(job->backend.units, 0, sizeof job->backend.units);
        break;
    default:
        break;
    }
    return FAIL(error, "the compiler ran out of memory");
}

// LLVM allocates even to free a unit.
static void close_within_memory(Backend *backend, jmp_buf *exhausted) {
    if (setjmp(*exhausted)) {
        memset(backend->units, 0, sizeof backend->units);
    }
    backend_close(backend);
}

bool compile(Arena *arena, Recipe *recipe, Emit emit, const char *after, Compilation *result,
             Error *error) {
    assert(recipe->for_cpu || recipe->for_cuda);
    assert(!after || emit == EMIT_IR || emit == EMIT_DOT);
    *result = (Compilation){.bytes.arena = arena};
    Job job = {arena, recipe, emit, after, .output = &result->bytes};
    jmp_buf exhausted;
    jmp_buf *outer = arena->exhausted;
    arena->exhausted = &exhausted;
    exhaustion_catch(&exhausted);
    bool done = run_within_memory(&job, &exhausted, error);
    close_within_memory(&job.backend, &exhausted);
    exhaustion_catch(NULL);
    arena->exhausted = outer;
    if (job.program) {
        result->warnings = job.program->warnings;
    }
    return done;
}
