#include "passes/plan/rewrite/stages.h"

#include "ir/verify.h"
#include "passes/passes.h"

static const struct {
    const char *name;
    bool (*run)(Draft *draft);
    unsigned needs;
    bool simplifies;
} stages[] = {
#define X(function, ...) {#function, function, __VA_ARGS__},
    LIST_STAGES(X)
#undef X
};

const char *list_stage_name(int stage) {
    return stages[stage].name;
}

Draft draft_begin(const Program *program, const TargetDescription *target, const Sharding *sharding,
                  int32_t at) {
    static const Region regions[LIST_COUNT] = {
        [LIST_INITIALISE] = REGION_INIT,   [LIST_DERIVE] = REGION_INIT,
        [LIST_REFRESH] = REGION_INIT,      [LIST_FIRST] = REGION_MICRO,
        [LIST_NEXT] = REGION_MICRO,        [LIST_CLOSE] = REGION_CLOSE,
        [LIST_EVALUATE] = REGION_EVAL,     [LIST_INFER] = REGION_EVAL,
        [LIST_EVALUATE_EMA] = REGION_EVAL, [LIST_INFER_EMA] = REGION_EVAL,
        [LIST_SUM] = REGION_CLOSE,         [LIST_COMBINE] = REGION_CLOSE,
        [LIST_GATHER] = REGION_CLOSE,
    };
    Arena *arena = arena_child(program->arena);
    Program *copy = arena_copy(arena, program, sizeof *program);
    copy->arena = arena;
    copy->scratch = arena_child(arena);
    ListKind list = (ListKind)(at % LIST_COUNT);
    return (Draft){copy, target, sharding, list, at / LIST_COUNT, copy->regions[regions[list]]};
}

// A sharded `close` is each rank's own up to the averages, which follow in LIST_GATHER.
bool shard(Draft *draft) {
    if (draft->sharding && draft->list == LIST_GATHER) {
        keep_averaging(draft->program, &draft->graph);
    } else if (draft->sharding && list_differs_by_rank(draft->list)) {
        keep_share(draft->program, &draft->graph, draft->sharding, draft->list, draft->rank);
    } else {
        return false;
    }
    return true;
}

bool rewrite_list(Draft *draft, int last_stage, Error *error) {
    for (int stage = 0; stage <= last_stage; stage++) {
        const Node *before = draft->graph.items;
        bool changes = !(stages[stage].needs & ~draft->target->prefers) && stages[stage].run(draft);
        if (draft->graph.items != before) {
            program_sweep(draft->program, &draft->graph, 1); // So that only real uses are counted.
        }
        if (changes && stages[stage].simplifies) {
            simplify_graph(draft->program, &draft->graph);
        }
        if (changes && !verify_list(draft->program, &draft->graph, error)) {
            error_append(error, "\n  found after the planner's stage %s", stages[stage].name);
            return false;
        }
    }
    return true;
}
