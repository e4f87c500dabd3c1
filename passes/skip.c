// Lets the device decide whether a window is applied. Each accumulator is tested before it is
// unscaled; the tests, the loss and the forward state give one verdict; and every write that must
// not outlive a skipped window happens only under it. Forward state gets a working copy, which the
// verdict commits or undoes. After too many skips, or an update that writes a value that is not
// finite, a latch fails every later verdict.
#include "base/integer.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

typedef struct {
    Builder *builder;
    Ids working; // The working copies of forward state.
    VariableId latch;
    NodeId latched, live; // The latch as the window found it, and whether it was open.
    NodeId outcome, overflowed, ok;
} Verdict;

static void redirect(Graph *graph, NodeId end, const VariableId *copies) {
    for (Node *node = graph->items; node < graph->items + end; node++) {
        if (op_names_variable(node->op) && copies[node->variable] != NONE) {
            node->variable = copies[node->variable];
        }
    }
}

// The last store by which `close` records a bad index of its own, or NONE.
static NodeId find_last_record(const Program *program, const Graph *close) {
    VariableId field = program_find(program, RESERVED_PREFIX FAULT_MICRO);
    for (NodeId id = close->count - 1; id >= 0; id--) {
        const Node *node = &close->items[id];
        if (node->op == OP_STORE && node->variable == field && node->operand_count == 2) {
            return id;
        }
    }
    return NONE;
}

static Ids redirect_forward_state(Program *program) {
    Ids working = {0};
    VariableId *copies = new_id_map(program->scratch, program->variables.count);
    Graph *micro = &program->regions[REGION_MICRO];
    Builder init = append_to(program, REGION_INIT);
    for (NodeId id = 0; id < micro->count; id++) {
        VariableId state = micro->items[id].op == OP_STORE ? micro->items[id].variable : NONE;
        if (state == NONE || program->variables.items[state].role != ROLE_STATE ||
            copies[state] != NONE) {
            continue;
        }
        Variable committed = program->variables.items[state];
        const char *name = arena_format(program->arena, WORKING_PREFIX "%s", committed.name);
        copies[state] = program_add_variable(program, name, ROLE_WORKING, committed.type);
        program->variables.items[copies[state]].owner = state;
        build_store(&init, copies[state], build_load(&init, state), NONE);
        PUSH(program->arena, working, copies[state]);
    }
    redirect(micro, micro->count, copies);
    // Until the verdict commits it, the state is still the open window's.
    Graph *close = &program->regions[REGION_CLOSE];
    NodeId last =
        (NodeId)max_of(graph_find_last(close, OP_AGREE), find_last_record(program, close));
    redirect(close, last + 1, copies);
    return working;
}

// Returns each parameter's test, or NONE.
static NodeId *test_gradients(Rewrite *r) {
    Builder *builder = &r->builder;
    NodeId *tests = new_id_map(builder->program->scratch, builder->program->variables.count);
    int32_t left = 0;
    for (NodeId id = 0; id < r->old.count; id++) {
        left += r->old.items[id].op == OP_UNSCALE;
    }
    while (left && rewrite_next(r)) {
        if (r->node.op == OP_UNSCALE) {
            Node test = r->node;
            test.op = OP_TEST_FINITE;
            test.type = type_scalar(DTYPE_BOOL);
            VariableId accumulator = node_at(builder, test.operands[0])->variable;
            VariableId parameter = builder->program->variables.items[accumulator].owner;
            tests[parameter] = build_node(builder, test);
            rewrite_keep(r);
            left--;
        }
    }
    // The norms come before the verdict too, so that one sweep serves them and the tests.
    rewrite_through_last(r, OP_NORM);
    return tests;
}

static NodeId build_all_finite(Builder *builder, NodeId x) {
    x = build_cast(builder, x, DTYPE_F32);
    return build_node(builder,
                      (Node){.op = OP_ALL_FINITE, .type = type_scalar(DTYPE_BOOL), OPERANDS(x)});
}

// Which of the trained parameters is the first whose check failed, or -1.
static NodeId build_culprit(Builder *builder, const NodeId *checks) {
    const Program *program = builder->program;
    Ids holds = {0};
    for (VariableId id = 0; id < program->variables.count; id++) {
        if (program->variables.items[id].trained) {
            PUSH(program->arena, holds,
                 checks[id] == NONE ? build_scalar(builder, DTYPE_BOOL, true) : checks[id]);
        }
    }
    if (!holds.count) {
        return build_scalar(builder, DTYPE_I32, -1);
    }
    NodeId failed = build_unary(builder, OP_NOT, build_stack(builder, holds));
    NodeId numbers = build_masked(builder, failed, build_iota(builder, holds.count), holds.count);
    NodeId first = build_reduce_all(builder, OP_MIN, numbers);
    return build_masked(builder, build_with(builder, OP_LESS, first, holds.count), first, -1);
}

// The outcome that the forward pass alone decides: `applied`, unless no scale can save the window.
static NodeId build_forward_outcome(const Verdict *verdict) {
    Builder *builder = verdict->builder;
    const Program *program = builder->program;
    NodeId finite = build_is_finite(builder, build_load_named(builder, TOTAL_LOSS_SUM));
    for (int i = 0; i < verdict->working.count; i++) {
        VariableId state = verdict->working.items[i];
        if (dtype_is_real(program->variables.items[state].type.dtype)) {
            NodeId holds = build_all_finite(builder, build_load(builder, state));
            finite = build_binary(builder, OP_AND, finite, holds);
        }
    }
    NodeId outcome = build_scalar(builder, DTYPE_I32, OUTCOME_APPLIED);
    outcome = build_masked(builder, finite, outcome, OUTCOME_NONFINITE_LOSS);
    NodeId empty = build_with(builder, OP_EQUAL, build_load_named(builder, TOTAL_LOSS_WEIGHT), 0);
    outcome = build_masked(builder, build_unary(builder, OP_NOT, empty), outcome, OUTCOME_EMPTY);
    if (program_find(program, RESERVED_PREFIX FAULT_SITE) != NONE) {
        NodeId site = build_load_named(builder, RESERVED_PREFIX FAULT_SITE);
        NodeId in_range = build_with(builder, OP_EQUAL, site, 0);
        outcome = build_masked(builder, in_range, outcome, OUTCOME_BAD_INDEX);
    }
    return outcome;
}

// Copies the update as far as it checks indices. They count only in a window that would be applied:
// a gradient that is not finite may give any index. Returns whether all are in range, or NONE.
static NodeId check_update(Rewrite *r) {
    NodeId last = find_last_record(r->builder.program, &r->old);
    if (last == NONE) {
        return NONE;
    }
    rewrite_through(r, last);
    NodeId site = build_load_named(&r->builder, RESERVED_PREFIX FAULT_SITE);
    return build_with(&r->builder, OP_EQUAL, site, 0);
}

static void decide(Verdict *verdict, Rewrite *r) {
    Builder *builder = verdict->builder;
    Arena *arena = builder->program->arena;
    const NodeId *tests = test_gradients(r);
    NodeId outcome = build_forward_outcome(verdict);
    NodeId in_range = check_update(r);
    NodeId sound =
        build_label(builder, build_with(builder, OP_EQUAL, outcome, OUTCOME_APPLIED), "sound");
    verdict->overflowed = build_masked(builder, sound, build_culprit(builder, tests), -1);
    NodeId none_overflowed = build_with(builder, OP_LESS, verdict->overflowed, 0);
    if (in_range != NONE) {
        NodeId late = build_masked(builder, in_range, outcome, OUTCOME_BAD_INDEX);
        outcome = build_where(builder, sound, late, outcome);
        sound = build_binary(builder, OP_AND, sound, in_range);
    }
    outcome = build_masked(builder, none_overflowed, outcome, OUTCOME_OVERFLOW);
    verdict->outcome = build_label(builder, outcome, "outcome");

    verdict->latched = build_load(builder, verdict->latch);
    verdict->live = build_with(builder, OP_EQUAL, verdict->latched, DIVERGENCE_NONE);
    Ids conditions = {0};
    for (VariableId id = 0; id < builder->program->variables.count; id++) {
        if (builder->program->variables.items[id].trained && tests[id] != NONE) {
            PUSH(arena, conditions, tests[id]);
        }
    }
    PUSH(arena, conditions, sound);
    PUSH(arena, conditions, build_label(builder, verdict->live, "live"));
    verdict->ok = build_node(builder, (Node){.op = OP_VERDICT,
                                             .type = type_scalar(DTYPE_BOOL),
                                             .operand_count = conditions.count,
                                             .operands = conditions.items,
                                             .label = "ok"});
}

// Adds value - value, which is 0 unless the value is not finite, to a sum of the parameter's shape.
// So a parameter and all its optimizer state take one test.
static void add_residue(Builder *builder, VariableId parameter, NodeId value, NodeId *sum) {
    Type shape = builder->program->variables.items[parameter].type;
    value = build_cast(builder, value, DTYPE_F32);
    NodeId residue = build_binary(builder, OP_SUBTRACT, value, value);
    residue = type_elements(type_of(builder, value)) == type_elements(shape)
                  ? build_reshape(builder, residue, shape)
                  : build_reduce_all(builder, OP_SUM, residue);
    *sum = *sum == NONE ? residue : build_binary(builder, OP_ADD, *sum, residue);
}

// Copies the optimizer with its stores under the verdict. Returns whether each new parameter is
// finite, along with its state.
static NodeId *guard_update(Rewrite *r, NodeId ok) {
    Builder *builder = &r->builder;
    NodeId *updates = new_id_map(builder->program->scratch, builder->program->variables.count);
    NodeId *residues = new_id_map(builder->program->scratch, builder->program->variables.count);
    while (rewrite_next(r)) {
        if (r->node.op == OP_CLEAR) {
            rewrite_replace(r, NONE);
        }
        if (r->node.op != OP_STORE) {
            continue;
        }
        Variable variable = builder->program->variables.items[r->node.variable];
        Role role = variable.role;
        if (role != ROLE_PARAMETER && role != ROLE_OPTIMIZER && role != ROLE_STATE) {
            continue;
        }
        NodeId value = r->node.operands[0];
        NodeId condition = r->node.operand_count == 2
                               ? build_binary(builder, OP_AND, r->node.operands[1], ok)
                               : ok;
        build_store(builder, r->node.variable, value, condition);
        rewrite_replace(r, NONE);
        if (role == ROLE_PARAMETER) {
            updates[r->node.variable] = build_cast(builder, value, DTYPE_F32);
        } else if (role == ROLE_OPTIMIZER && dtype_is_real(variable.type.dtype)) {
            add_residue(builder, variable.owner, value, &residues[variable.owner]);
        }
    }
    for (VariableId id = 0; id < builder->program->variables.count; id++) {
        if (updates[id] != NONE) {
            builder->origin = node_at(builder, updates[id])->origin;
            NodeId all = residues[id] == NONE
                             ? updates[id]
                             : build_binary(builder, OP_ADD, updates[id], residues[id]);
            updates[id] = build_all_finite(builder, all);
        }
    }
    builder->origin = NULL;
    return updates;
}

static NodeId has_outcome(const Verdict *verdict, Outcome outcome) {
    return build_with(verdict->builder, OP_EQUAL, verdict->outcome, outcome);
}

// Counts the skips since the last update, and returns whether there have been too many.
static NodeId count_skips(const Verdict *verdict) {
    Builder *builder = verdict->builder;
    VariableId counter =
        declare_scalar(builder->program, VARIABLE_SKIPS, ROLE_COUNTER, DTYPE_I64, 0);
    NodeId overflow = has_outcome(verdict, OUTCOME_OVERFLOW);
    NodeId failed =
        build_binary(builder, OP_OR, overflow, has_outcome(verdict, OUTCOME_NONFINITE_LOSS));
    NodeId skips = build_load(builder, counter);
    skips = build_binary(builder, OP_ADD, skips, build_cast(builder, failed, DTYPE_I64));
    skips = build_masked(builder, build_unary(builder, OP_NOT, verdict->ok), skips, 0);
    build_store(builder, counter, skips, verdict->live);
    NodeId most = build_scalar(builder, DTYPE_I64, (double)builder->program->settings.max_skips);
    return build_binary(builder, OP_AND, failed, build_binary(builder, OP_LESS_EQUAL, most, skips));
}

static void latch_divergence(const Verdict *verdict, const NodeId *updates) {
    Builder *builder = verdict->builder;
    NodeId spoiled = build_masked(builder, verdict->ok, build_culprit(builder, updates), -1);
    NodeId none_spoiled = build_with(builder, OP_LESS, spoiled, 0);
    NodeId patient = build_unary(builder, OP_NOT, count_skips(verdict));
    NodeId divergence = build_masked(builder, patient, verdict->latched, DIVERGENCE_SKIPS);
    divergence = build_masked(builder, none_spoiled, divergence, DIVERGENCE_PARAMETER);
    build_store(builder, verdict->latch, divergence, verdict->live);
    build_report(builder, REPORT_DIVERGENCE, build_load(builder, verdict->latch), NONE);
    NodeId culprit = build_where(builder, none_spoiled, verdict->overflowed, spoiled);
    build_report(builder, REPORT_CULPRIT, culprit, NONE);
}

static void count_and_report(Builder *builder, VariableId counter, NodeId condition,
                             const char *report) {
    NodeId count = build_with(builder, OP_ADD, build_load(builder, counter), 1);
    build_store(builder, counter, count, condition);
    build_report(builder, report, build_load(builder, counter), NONE);
}

static void report(const Verdict *verdict) {
    Builder *builder = verdict->builder;
    Program *program = builder->program;
    VariableId window = declare_scalar(program, VARIABLE_WINDOW, ROLE_COUNTER, DTYPE_I64, 0);
    count_and_report(builder, window, verdict->live, REPORT_WINDOW);
    count_and_report(builder, program_find(program, VARIABLE_STEP), verdict->ok, REPORT_STEP);
    build_report(builder, REPORT_OUTCOME, verdict->outcome, NONE);
    build_report(builder, REPORT_APPLIED, verdict->ok, NONE);
    build_report(builder, REPORT_LR_FACTOR, build_load_named(builder, VARIABLE_LR_FACTOR), NONE);
    NodeId undefined = build_scalar(builder, DTYPE_F64, NAN);
    build_report(builder, REPORT_GRAD_NORM, undefined, build_unary(builder, OP_NOT, verdict->ok));
    build_report(builder, REPORT_LOSS, undefined, has_outcome(verdict, OUTCOME_BAD_INDEX));
}

// So the run's position stays that of the window in which it diverged.
static void stop_counting_micro_batches(Program *program, VariableId latch) {
    VariableId micro = program_find(program, VARIABLE_MICRO);
    for (Rewrite r = rewrite_begin(program, &program->regions[REGION_MICRO]); rewrite_next(&r);) {
        if (r.node.op == OP_STORE && r.node.variable == micro && r.node.operand_count == 1) {
            NodeId latched = build_load(&r.builder, latch);
            NodeId live = build_with(&r.builder, OP_EQUAL, latched, DIVERGENCE_NONE);
            build_store(&r.builder, micro, r.node.operands[0], live);
            rewrite_replace(&r, NONE);
        }
    }
}

bool skip(Program *program, Error *error) {
    (void)error;
    Ids working = redirect_forward_state(program);
    Rewrite r = rewrite_begin(program, &program->regions[REGION_CLOSE]);
    Builder *builder = &r.builder;
    Verdict verdict = {.builder = builder, .working = working};
    verdict.latch = declare_scalar(program, COUNTER_DIVERGENCE, ROLE_COUNTER, DTYPE_I32, 0);
    decide(&verdict, &r);

    for (int i = 0; i < verdict.working.count; i++) {
        VariableId copy = verdict.working.items[i];
        build_store(builder, program->variables.items[copy].owner, build_load(builder, copy),
                    verdict.ok);
    }
    const NodeId *updates = guard_update(&r, verdict.ok);
    for (int i = 0; i < verdict.working.count; i++) {
        VariableId copy = verdict.working.items[i];
        build_store(builder, copy, build_load(builder, program->variables.items[copy].owner), NONE);
    }
    latch_divergence(&verdict, updates);
    report(&verdict);
    clear_accumulators(program, REGION_CLOSE);
    stop_counting_micro_batches(program, verdict.latch);
    return true;
}
