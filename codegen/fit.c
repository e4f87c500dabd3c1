// Makes a plan fit a size, and changes nothing that is trained. It trades rows in a micro-batch for
// micro-batches in a window, which costs no work, and only then rebuilds activations.
#include "base/integer.h"
#include "base/random.h"
#include "codegen/compile.h"
#include "codegen/descriptions.h"
#include "codegen/gpu/plans.h"
#include "ir/rows.h"
#include "passes/pipeline.h"
#include "passes/plan/planner.h"

#include <fnmatch.h>
#include <inttypes.h>

// What `recompute` may take for a model's blocks: the outermost scopes that end in a number, those
// that are numbered within numbered stages, and the outermost of any name.
static const char *const block_globs[] = {"*[0-9]", "*[0-9].*[0-9]", "*"};

// What one choice comes to.
typedef struct {
    int64_t batch, accumulate, bytes;
    unsigned globs;       // A bit for each of `block_globs` that fits a scope.
    const char *coupling; // Why a window may depend on how it is cut, or NULL.
    uint64_t update;      // A hash of the update's constants and shapes.
} Trial;

static const char *find_coupling(const Program *program) {
    const Graph *micro = &program->regions[REGION_MICRO];
    const Rows *rows = trace_rows(program, micro);
    for (NodeId id = 0; id < micro->count; id++) {
        if (rows[id].meets) {
            return "rows interact, as in a batch norm or a contrastive loss";
        }
    }
    if (graph_find(micro, OP_STORE) != NONE) {
        return "forward state changes with each micro-batch";
    }
    return graph_find(micro, OP_RANDOM) == NONE ? NULL
                                                : "random numbers are drawn for each micro-batch";
}

static unsigned find_globs(const Program *program) {
    const Graph *micro = &program->regions[REGION_MICRO];
    unsigned globs = 0;
    for (NodeId id = 0; id < micro->count; id++) {
        for (const Origin *origin = micro->items[id].origin; origin; origin = origin->caller) {
            for (int i = 0; i < COUNT_OF(block_globs) && origin->scope; i++) {
                globs |= (unsigned)(fnmatch(block_globs[i], origin->scope, 0) == 0) << i;
            }
        }
    }
    return globs;
}

static uint64_t hash_update(const Program *program) {
    const Graph *close = &program->regions[REGION_CLOSE];
    uint64_t hash = 0;
    for (NodeId id = 0; id < close->count; id++) {
        const Node *node = &close->items[id];
        hash = mix64(mix64(hash ^ (uint64_t)node->constant.integer) ^
                     (uint64_t)type_elements(node->type));
    }
    return hash;
}

// A GPU's block also holds the tables of its waves: a few words for each call, and one for each
// slot.
static int64_t bytes_on_gpu(const Plan *plan) {
    int64_t words = 0;
    for (int list = 0; list < plan->list_count; list++) {
        for (int at = 0; at < plan->lists[list].count; at++) {
            const Wave *wave = &plan->lists[list].items[at];
            for (int i = 0; i < wave->calls.count; i++) {
                const Kernel *kernel = plan->kernels.items[wave->calls.items[i].kernel];
                words += is_whole(kernel->kind) ? 0 : 4 + kernel->slots.count;
            }
        }
    }
    return plan->memory_bytes + words * (int64_t)sizeof words;
}

static bool measure(Arena *scratch, Recipe recipe, Trial *trial, Error *error) {
    Program *program = recipe_read(scratch, &recipe, error);
    if (!program) {
        return false;
    }
    *trial =
        (Trial){program->settings.batch, program->settings.accumulate, .globs = find_globs(program),
                .coupling = find_coupling(program), .update = hash_update(program)};
    if (!pipeline_lower(program, STAGE_COUNT - 1, error)) {
        return false;
    }
    if (recipe.for_cpu) {
        const Plan *plan =
            plan_create(program, target_describe(TARGET_CPU, 0, !recipe.no_fuse), error);
        if (!plan) {
            return false;
        }
        trial->bytes = plan->memory_bytes;
    }
    GpuPlans gpus = {0};
    if (recipe.for_cuda && !gpu_make_plans(program, &recipe, MOST_GPU_PLANS, &gpus, error)) {
        return false;
    }
    for (int i = 0; i < gpus.count; i++) {
        trial->bytes = max_of(trial->bytes, bytes_on_gpu(gpus.plans[i]));
    }
    return true;
}

static bool try_recipe(const Arena *arena, Recipe recipe, Trial *trial, Error *error) {
    Arena scratch = {.exhausted = arena->exhausted};
    bool measured = measure(&scratch, recipe, trial, error);
    arena_release(&scratch);
    return measured;
}

// Halves an even batch. An odd one gives up its least factor, so that the window keeps its size.
static int64_t least_factor(int64_t batch) {
    for (int64_t factor = 2; factor * factor <= batch; factor++) {
        if (batch % factor == 0) {
            return factor;
        }
    }
    return batch;
}

typedef struct {
    Arena *arena;
    Recipe *recipe;
    int32_t given; // The defines that came with it.
    int64_t bytes; // That the plan may take.
    Trial first;
    Fit best;
} Search;

static void define_choice(Search *search, Fit choice) {
    Arena *arena = search->arena;
    Strings *defines = &search->recipe->defines;
    defines->count = search->given;
    if (choice.batch != search->first.batch) {
        PUSH(arena, *defines, arena_format(arena, "batch=%" PRId64, choice.batch));
        PUSH(arena, *defines, arena_format(arena, "train.accumulate=%" PRId64, choice.accumulate));
    }
    if (choice.recompute) {
        PUSH(arena, *defines, arena_format(arena, "train.recompute=[\"%s\"]", choice.recompute));
    }
}

static bool try_choice(Search *search, Fit choice, Error *error) {
    Trial trial;
    define_choice(search, choice);
    if (!try_recipe(search->arena, *search->recipe, &trial, error)) {
        error_append(error, "\n  with batch = %" PRId64 "%s, which --fit tried", choice.batch,
                     choice.recompute ? " and `recompute`" : "");
        return false;
    }
    choice.bytes = trial.bytes;
    choice.coupling = search->best.coupling;
    if (trial.update != search->first.update) {
        search->best.coupling = "the update depends on `batch`";
    } else if (choice.bytes < search->best.bytes) {
        search->best = choice;
    }
    return true;
}

// From the largest on, as long as nothing fits.
static bool try_batches(Search *search, const char *recompute, Error *error) {
    Fit choice = {search->first.batch, search->first.accumulate, recompute, .is_changed = true};
    if (recompute && !try_choice(search, choice, error)) {
        return false;
    }
    while (search->best.bytes > search->bytes && !search->best.coupling && choice.batch > 1) {
        int64_t factor = least_factor(choice.batch);
        choice.batch /= factor;
        choice.accumulate *= factor;
        if (!try_choice(search, choice, error)) {
            return false;
        }
    }
    return true;
}

bool fit_recipe(Arena *arena, Recipe *recipe, int64_t bytes, Fit *fit, Error *error) {
    Search search = {arena, recipe, recipe->defines.count, .bytes = bytes};
    Trial *first = &search.first;
    if (!try_recipe(arena, *recipe, first, error)) {
        return false;
    }
    search.best = (Fit){first->batch, first->accumulate, .bytes = first->bytes,
                        .coupling = first->batch > 1 ? first->coupling : NULL};
    bool tried = try_batches(&search, NULL, error);
    for (int i = 0; tried && i < COUNT_OF(block_globs) && search.best.bytes > bytes; i++) {
        tried = !(first->globs >> i & 1) || try_batches(&search, block_globs[i], error);
    }
    define_choice(&search, search.best);
    *fit = search.best;
    return tried;
}
