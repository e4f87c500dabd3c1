// Puts a plan together, list by list, with the collectives that join them across ranks.
#include "passes/plan/planning.h"

#include <assert.h>

bool list_differs_by_rank(ListKind list) {
    return list == LIST_INITIALISE || list == LIST_DERIVE || list == LIST_CLOSE;
}

// Planning a list changes nothing of the program, and nothing that it allocates outlives the list.
static Program borrow_program(const Plan *plan) {
    Program copy = *plan->program;
    copy.arena = arena_child(copy.arena);
    copy.scratch = arena_child(copy.arena);
    return copy;
}

static void append_waves(Plan *plan, LaunchList *list, LaunchList waves) {
    for (int i = 0; i < waves.count; i++) {
        PUSH(plan->program->arena, *list, waves.items[i]);
    }
}

// Gives back the borrowed program. Without `starts`, it sees every variable whole.
static LaunchList plan_part(Plan *plan, Program program, ListKind list, const int64_t *starts) {
    starts = starts ? starts : NEW(program.arena, int64_t, program.variables.count);
    LaunchList waves = plan_list(plan, &program, list, starts);
    arena_release(program.arena);
    return waves;
}

static LaunchList plan_share(Plan *plan, ListKind list, int32_t rank) {
    Program program = borrow_program(plan);
    int64_t *starts = NEW(program.arena, int64_t, program.variables.count);
    for (VariableId id = 0; id < program.variables.count && list == LIST_CLOSE; id++) {
        starts[id] = share_of(plan->sharding, id, rank).start;
    }
    for (const Share *share = plan->shares.items; share < plan->shares.items + plan->shares.count;
         share++) {
        if (share->rank == rank) {
            starts[share->variable] =
                share->start / dtype_size(program.variables.items[share->variable].type.dtype);
        }
    }
    keep_share(&program, plan->sharding, list == LIST_CLOSE ? REGION_CLOSE : REGION_INIT, rank);
    return plan_part(plan, program, list, starts);
}

// Once the shares have gone round, every rank makes its own averages and 16-bit copies.
static void finish_sharded_updates(Plan *plan) {
    LaunchList rest = {0};
    add_broadcast_of_shares(plan, &rest);
    Program averaging = borrow_program(plan);
    keep_averaging(&averaging);
    append_waves(plan, &rest, plan_part(plan, averaging, LIST_CLOSE, NULL));
    append_waves(plan, &rest, plan->lists[LIST_REFRESH]);
    for (int32_t at = LIST_CLOSE; at < plan->list_count; at += LIST_COUNT) {
        append_waves(plan, &plan->lists[at], rest);
    }
}

static void fill_list(Plan *plan, LaunchList *list, ListKind kind, int32_t rank) {
    if (plan->sharding && list_differs_by_rank(kind)) {
        *list = plan_share(plan, kind, rank);
        return;
    }
    if (rank > 0) {
        return;
    }
    if (kind == LIST_COMBINE) {
        add_sum_of_totals(plan, list);
    }
    append_waves(plan, list, plan_part(plan, borrow_program(plan), kind, NULL));
    if (kind == LIST_SUM || (list->count && (kind == LIST_FIRST || kind == LIST_NEXT))) {
        add_buckets(plan, list);
    }
}

Plan *plan_create(const Program *program, PlanOptions options) {
    Plan *plan = NEW(program->arena, Plan, 1);
    plan->program = program;
    plan->options = options;
    plan->readers = NEW(program->arena, uint32_t, program->variables.count);
    plan->list_count = program_shards(program) * LIST_COUNT;
    plan->lists = NEW(program->arena, LaunchList, plan->list_count);
    if (program_shards(program) > 1) {
        plan->sharding = sharding_create(program, &(Error){0});
        assert(plan->sharding && "the verifier has tried this");
    }
    place_variables(plan);
    plan->variable_bytes = plan->memory_bytes;
    for (int32_t at = 0; at < plan->list_count && plan_check_size(plan, &(Error){0}); at++) {
        fill_list(plan, &plan->lists[at], (ListKind)(at % LIST_COUNT), at / LIST_COUNT);
    }
    if (plan->sharding) {
        finish_sharded_updates(plan);
    }
    return plan;
}
