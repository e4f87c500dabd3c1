// Takes each list through the subfolders in their order: rewrite, storage, schedule and launch. The
// last two write kernels.
#include "passes/plan/planner.h"

#include "ir/lowered.h"
#include "passes/plan/launch/launch.h"

static bool is_planned(int32_t at) {
    return at < LIST_COUNT || list_differs_by_rank((ListKind)(at % LIST_COUNT));
}

static bool add_waves(Plan *plan, int32_t at, Error *error) {
    Draft draft = draft_begin(plan->program, &plan->target, plan->sharding, at);
    bool done = rewrite_list(&draft, LAST_LIST_STAGE, error);
    if (done) {
        Storage storage = choose_storage(&draft);
        Groups groups = fuse(&storage);
        bool infers = at == LIST_INFER || at == LIST_INFER_EMA;
        int64_t base = infers ? plan->variable_bytes : plan->lazy_offset;
        schedule(&groups, base, plan->memory_bytes, at == LIST_INITIALISE || at == LIST_DERIVE);
        overwrite_last_reads(&groups);
        BufferId first = plan->buffers.count;
        done = write_launches(plan, &groups, at, find_starts(plan, &draft), error);
        form_chains(plan, draft.program->arena, &plan->lists[at], first);
        place_temporaries(plan, draft.program->arena, first, base);
    }
    arena_release(draft.program->arena);
    return done;
}

// Adds the collectives that work on variables, too.
static bool fill_list(Plan *plan, int32_t at, Error *error) {
    LaunchList *list = &plan->lists[at];
    bool gathers = at == LIST_GATHER && plan->sharding;
    if (at == LIST_COMBINE) {
        add_sum_of_totals(plan, list);
    } else if (gathers) {
        add_broadcast_of_shares(plan, list);
    }
    if (!add_waves(plan, at, error)) {
        return false;
    }
    if (at == LIST_SUM || (list->count && (at == LIST_FIRST || at == LIST_NEXT))) {
        add_buckets(plan, list);
    }
    for (int i = 0; gathers && i < plan->lists[LIST_REFRESH].count; i++) {
        *plan_add_wave(plan, list) = plan->lists[LIST_REFRESH].items[i];
    }
    return true;
}

static const Sharding *find_sharding(const Program *program) {
    return program_shards(program) > 1 ? sharding_create(program, &(Error){0}) : NULL;
}

Plan *plan_create(const Program *program, TargetDescription target, Error *error) {
    Plan *plan = NEW(program->arena, Plan, 1);
    *plan = (Plan){.program = program, .target = target, .sharding = find_sharding(program)};
    plan->readers = NEW(program->arena, uint32_t, program->variables.count);
    plan->list_count = program_shards(program) * LIST_COUNT;
    plan->lists = NEW(program->arena, LaunchList, plan->list_count);
    place_variables(plan);
    for (int32_t at = 0; at < plan->list_count; at++) {
        if (is_planned(at) && !fill_list(plan, at, error)) {
            return NULL;
        }
    }
    return plan;
}

bool plan_print_stage(const Program *program, TargetDescription target, int stage, Text *text,
                      Error *error) {
    const Sharding *sharding = find_sharding(program);
    bool done = true;
    for (int32_t at = 0; done && at < program_shards(program) * LIST_COUNT; at++) {
        Draft draft = draft_begin(program, &target, sharding, at);
        done = !is_planned(at) || rewrite_list(&draft, stage, error);
        if (done && is_planned(at) && draft.graph.count) {
            lowered_print_graph(draft.program, list_heading(program, at), &draft.graph, text);
        }
        arena_release(draft.program->arena);
    }
    return done;
}
