// A gradient's life is fixed: seeded, scaled and accumulated in `micro`; then, in `close`, tested,
// unscaled, clipped and applied under the verdict, and its accumulator cleared. The verifier checks
// that each protocol op stands in its region, and then follows each gradient along that path.
#include "passes/verify_protocol.h"

#include "passes/passes.h"

#include <string.h>

// What is known of a node.
typedef struct {
    bool seeded;   // It depends on a seed that has not been scaled.
    bool scaled;   // It depends on a scaled seed, or it is an accumulator as loaded.
    bool unscaled; // It depends on an unscaled gradient.
    bool guards;   // It is false whenever the window is skipped.
    bool stale;    // It is the scale, loaded after this window changed it.
    // The accumulator that it is, or is a protocol op of; else NONE.
    VariableId accumulator;
} Fact;

// What has happened to a variable so far.
typedef struct {
    const Node *accumulated;
    bool ever_unscaled, tested, written;
} History;

typedef struct {
    const Program *program;
    const Graph *graph;
    Fact *facts;
    History *histories;
    Error *error;
} Verifier;

#define REFUSE(verifier, node, ...) FAIL_AT((verifier)->error, (node)->origin, __VA_ARGS__)

static const Variable *variable_at(const Verifier *verifier, VariableId id) {
    return &verifier->program->variables.items[id];
}

// The name of an accumulator's parameter.
static const char *parameter_of(const Verifier *verifier, VariableId accumulator) {
    return variable_at(verifier, variable_at(verifier, accumulator)->owner)->name;
}

static const Node *operand_of(const Verifier *verifier, const Node *node, int position) {
    return &verifier->graph->items[node->operands[position]];
}

static bool reached(const Verifier *verifier, Stage stage) {
    return verifier->program->stage >= stage;
}

// Whether a skipped window must leave a variable's bits as they are.
static bool is_protected(const Verifier *verifier, Role role) {
    return role == ROLE_PARAMETER || role == ROLE_OPTIMIZER || role == ROLE_STEP ||
           role == ROLE_COPY || role == ROLE_EMA ||
           (role == ROLE_STATE && reached(verifier, STAGE_SKIP));
}

static bool is_load_of(const Verifier *verifier, const Node *node, const char *name) {
    return node->op == OP_LOAD && strcmp(variable_at(verifier, node->variable)->name, name) == 0;
}

static bool is_clip(Op op) {
    return op == OP_CLIP || op == OP_CLIP_VALUE;
}

// Where ops stand

// The two faults that cost the most runs. They are sought first, so that the message names them
// rather than some load that leads up to them.
static bool check_not_per_micro_batch(const Verifier *verifier, const Node *node) {
    if (node->op == OP_UNSCALE) {
        return REFUSE(verifier, node,
                      "unscale on every micro-batch: the accumulator would mix scaled and unscaled "
                      "gradients. Move it to `close`, which runs once, when the window closes");
    }
    if (is_clip(node->op)) {
        return REFUSE(verifier, node,
                      "clip on every micro-batch: the gradient is still partial and scaled. Move "
                      "it to `close`, after the unscale");
    }
    return true;
}

static Region home_of(Op op) {
    return op == OP_SEED || op == OP_SCALE || op == OP_ACCUMULATE ? REGION_MICRO : REGION_CLOSE;
}

static bool check_region(const Verifier *verifier, const Node *node, Region region) {
    bool has_home = op_info(node->op)->form == FORM_PROTOCOL || node->op == OP_ACCUMULATE;
    if (has_home && region != home_of(node->op)) {
        return REFUSE(verifier, node, "`%s` has no meaning in `%s`. Move it to `%s`",
                      op_info(node->op)->name, region_name(region), region_name(home_of(node->op)));
    }
    if (!op_names_variable(node->op) ||
        !role_accumulates(variable_at(verifier, node->variable)->role)) {
        return true;
    }
    const char *name = variable_at(verifier, node->variable)->name;
    bool in_window = region == REGION_MICRO || region == REGION_EVAL;
    if (in_window && (node->op == OP_CLEAR || node->op == OP_STORE)) {
        return REFUSE(verifier, node,
                      "@%s is %s inside the window, which loses the earlier micro-batches. Only "
                      "`accumulate` to it here, and clear it at the end of `close`",
                      name, node->op == OP_CLEAR ? "cleared" : "overwritten");
    }
    if (node->op == OP_STORE) {
        return REFUSE(verifier, node,
                      "@%s is an accumulator, and cannot be stored to. Use the value directly, and "
                      "`clear` the accumulator",
                      name);
    }
    if (node->op == OP_LOAD && region != REGION_CLOSE) {
        return REFUSE(verifier, node, "@%s is partial until the window closes. Load it in `close`",
                      name);
    }
    return true;
}

static bool check_placement(Verifier *verifier) {
    verifier->graph = &verifier->program->regions[REGION_MICRO];
    for (NodeId id = 0; id < verifier->graph->count; id++) {
        if (!check_not_per_micro_batch(verifier, &verifier->graph->items[id])) {
            return false;
        }
    }
    for (int region = 0; region < REGION_COUNT; region++) {
        verifier->graph = &verifier->program->regions[region];
        for (NodeId id = 0; id < verifier->graph->count; id++) {
            if (!check_region(verifier, &verifier->graph->items[id], (Region)region)) {
                return false;
            }
        }
    }
    return true;
}

// The state of each gradient

static Fact derive(const Verifier *verifier, const Node *node) {
    Fact fact = {.accumulator = NONE};
    for (int i = 0; i < node->operand_count; i++) {
        Fact from = verifier->facts[node->operands[i]];
        fact.seeded |= from.seeded;
        fact.scaled |= from.scaled;
        fact.unscaled |= from.unscaled;
        fact.guards |= from.guards && node->op == OP_AND;
    }
    if (node->op == OP_LOAD && variable_at(verifier, node->variable)->role == ROLE_GRADIENT) {
        return (Fact){.scaled = true, .accumulator = node->variable};
    }
    if (node->op == OP_UNSCALE || node->op == OP_TEST_FINITE || is_clip(node->op)) {
        fact.accumulator = verifier->facts[node->operands[0]].accumulator;
    }
    if (node->op == OP_UNSCALE || node->op == OP_TEST_FINITE) {
        return (Fact){.unscaled = node->op == OP_UNSCALE, .accumulator = fact.accumulator};
    }
    if (node->op == OP_SCALE) {
        return (Fact){.scaled = true, .accumulator = NONE};
    }
    fact.seeded |= node->op == OP_SEED;
    fact.guards |= node->op == OP_VERDICT;
    return fact;
}

static void derive_facts(Verifier *verifier, Region region) {
    verifier->graph = &verifier->program->regions[region];
    verifier->facts = NEW(verifier->program->scratch, Fact, verifier->graph->count);
    for (NodeId id = 0; id < verifier->graph->count; id++) {
        const Node *node = &verifier->graph->items[id];
        verifier->facts[id] = derive(verifier, node);
        if (node->op == OP_UNSCALE && verifier->facts[id].accumulator != NONE) {
            verifier->histories[verifier->facts[id].accumulator].ever_unscaled = true;
        }
    }
}

// Inside the window

static bool check_scale(const Verifier *verifier, const Node *node) {
    if (verifier->facts[node->operands[0]].scaled) {
        return REFUSE(verifier, node, "the gradient is scaled twice. Remove one `scale`");
    }
    if (!is_load_of(verifier, operand_of(verifier, node, 1), VARIABLE_SCALE)) {
        return REFUSE(verifier, node,
                      "the scale may not change inside the window, so `scale` must multiply by a "
                      "load of @" VARIABLE_SCALE);
    }
    return true;
}

static bool check_contribution(const Verifier *verifier, const Node *node) {
    Fact fact = verifier->facts[node->operands[0]];
    const Node *value = operand_of(verifier, node, 0);
    bool is_zero = value->op == OP_CONSTANT && value->constant.real == 0;
    if (reached(verifier, STAGE_LOSS_SCALE) && (fact.seeded || !fact.scaled) && !is_zero) {
        return REFUSE(verifier, node,
                      "this gradient misses the loss scale, and would be unscaled all the same. "
                      "Start the backward pass from a `scale` of its `seed`");
    }
    return true;
}

static bool check_micro_node(const Verifier *verifier, const Node *node) {
    if (node->op == OP_SCALE) {
        return check_scale(verifier, node);
    }
    if (!op_is_effect(node->op) || node->op == OP_COMBINE) {
        return true;
    }
    const Variable *variable = variable_at(verifier, node->variable);
    if (node->op == OP_ACCUMULATE) {
        verifier->histories[node->variable].accumulated = node;
    }
    if (node->op == OP_CONTRIBUTE || variable->role == ROLE_GRADIENT) {
        return check_contribution(verifier, node);
    }
    if (variable->role == ROLE_SCALE) {
        return REFUSE(verifier, node,
                      "the scale changes inside the window, so its micro-batches would be scaled "
                      "differently. Move this store to `close`, after the unscale");
    }
    if (is_protected(verifier, variable->role)) {
        return REFUSE(verifier, node,
                      "a skip would not prevent this write to @%s: the window is not judged until "
                      "it closes. Move it to `close`, under `if %%ok`",
                      variable->name);
    }
    return true;
}

// When the window closes

static bool check_still_scaled(const Verifier *verifier, const Node *node, VariableId accumulator) {
    const char *name = parameter_of(verifier, accumulator);
    if (!verifier->histories[accumulator].ever_unscaled) {
        return REFUSE(verifier, node,
                      "the gradient of %s is never unscaled, so it is too large by the loss scale. "
                      "Insert an `unscale` after its load, and use that result here",
                      name);
    }
    if (is_clip(node->op) || node->op == OP_NORM) {
        return REFUSE(verifier, node,
                      "%s before unscale: the gradient of %s still carries the loss scale. Unscale "
                      "it first, and use that result here",
                      is_clip(node->op) ? "clip" : "norm", name);
    }
    return REFUSE(
        verifier, node,
        "the gradient of %s still carries the loss scale. Use the result of its `unscale` here",
        name);
}

// Of `unscale` and `test_finite`, which take the same operands.
static bool check_unscale(const Verifier *verifier, const Node *node) {
    Fact gradient = verifier->facts[node->operands[0]];
    const char *op = op_info(node->op)->name;
    if (gradient.unscaled && node->op == OP_UNSCALE) {
        return REFUSE(verifier, node,
                      "unscale twice: this gradient is already unscaled, and would become too "
                      "small by the loss scale. Remove this `unscale`");
    }
    if (operand_of(verifier, node, 0)->op != OP_LOAD || gradient.accumulator == NONE) {
        return REFUSE(verifier, node, "`%s` must take a gradient accumulator, as it is loaded", op);
    }
    if (operand_of(verifier, node, 1)->op != OP_UNSCALE_FACTOR) {
        return REFUSE(verifier, node, "`%s` must take the window's `unscale_factor`", op);
    }
    verifier->histories[gradient.accumulator].tested |= node->op == OP_TEST_FINITE;
    return true;
}

static bool check_factor(const Verifier *verifier, const Node *node) {
    if (!is_load_of(verifier, operand_of(verifier, node, 0), VARIABLE_SCALE) ||
        !is_load_of(verifier, operand_of(verifier, node, 1), TOTAL_LOSS_WEIGHT)) {
        return REFUSE(verifier, node,
                      "`unscale_factor` must take loads of @" VARIABLE_SCALE
                      " and @" TOTAL_LOSS_WEIGHT);
    }
    if (verifier->facts[node->operands[0]].stale) {
        return REFUSE(verifier, node,
                      "the scale changes inside the window: it is stored before the gradients are "
                      "unscaled by it. Load it before that store");
    }
    return true;
}

// An accumulator that `tested` does not mark, or NONE.
static VariableId find_untested(const Verifier *verifier, const bool *tested) {
    for (VariableId id = 0; id < verifier->program->variables.count; id++) {
        if (variable_at(verifier, id)->role == ROLE_GRADIENT &&
            !(tested ? tested[id] : verifier->histories[id].tested)) {
            return id;
        }
    }
    return NONE;
}

static bool check_clip(const Verifier *verifier, const Node *node) {
    Fact gradient = verifier->facts[node->operands[0]];
    VariableId of =
        gradient.accumulator == NONE ? find_untested(verifier, NULL) : gradient.accumulator;
    if (reached(verifier, STAGE_SKIP) && of != NONE && !verifier->histories[of].tested) {
        return REFUSE(verifier, node,
                      "clip before the non-finite test: clipping can hide an overflow in the "
                      "gradient of %s. Put its `test_finite` first",
                      parameter_of(verifier, of));
    }
    return true;
}

static bool check_verdict(const Verifier *verifier, const Node *node) {
    bool *listed = NEW(verifier->program->scratch, bool, verifier->program->variables.count);
    for (int i = 0; i < node->operand_count; i++) {
        if (operand_of(verifier, node, i)->op == OP_TEST_FINITE) {
            listed[verifier->facts[node->operands[i]].accumulator] = true;
        }
    }
    VariableId missing = find_untested(verifier, listed);
    if (missing != NONE) {
        return REFUSE(verifier, node,
                      "an overflow in the gradient of %s would not skip the update. Give the "
                      "verdict its `test_finite`",
                      parameter_of(verifier, missing));
    }
    return true;
}

static bool check_variable(const Verifier *verifier, const Node *node, Fact *fact) {
    const Variable *variable = variable_at(verifier, node->variable);
    History *history = &verifier->histories[node->variable];
    fact->stale = history->written;
    if (node->op == OP_LOAD && role_accumulates(variable->role) && history->written) {
        return REFUSE(verifier, node,
                      "@%s is cleared inside the window, before it is read here. Clear it at the "
                      "end of `close`",
                      variable->name);
    }
    history->written |= op_is_effect(node->op) && node->op != OP_COMBINE;
    bool guarded = node->operand_count == 2 && verifier->facts[node->operands[1]].guards;
    if (node->op == OP_STORE && reached(verifier, STAGE_SKIP) &&
        is_protected(verifier, variable->role) && !guarded) {
        return REFUSE(verifier, node,
                      "a skip would not prevent this write to @%s. Put it under the window's "
                      "verdict: `if %%ok`",
                      variable->name);
    }
    return true;
}

static bool check_close_node(const Verifier *verifier, NodeId id) {
    const Node *node = &verifier->graph->items[id];
    if (node->op == OP_UNSCALE || node->op == OP_TEST_FINITE) {
        return check_unscale(verifier, node);
    }
    for (int i = 0; i < node->operand_count && reached(verifier, STAGE_UNSCALE); i++) {
        Fact from = verifier->facts[node->operands[i]];
        if (from.scaled) {
            return check_still_scaled(verifier, node, from.accumulator);
        }
    }
    if (op_names_variable(node->op)) {
        return check_variable(verifier, node, &verifier->facts[id]);
    }
    if (is_clip(node->op)) {
        return check_clip(verifier, node);
    }
    if (node->op == OP_UNSCALE_FACTOR) {
        return check_factor(verifier, node);
    }
    return node->op != OP_VERDICT || check_verdict(verifier, node);
}

static bool check_accumulators(const Verifier *verifier) {
    for (VariableId id = 0; id < verifier->program->variables.count; id++) {
        const Variable *variable = variable_at(verifier, id);
        History history = verifier->histories[id];
        if (role_accumulates(variable->role) && !history.accumulated) {
            return REFUSE(verifier, variable, "nothing adds to @%s. Put an `accumulate` in `micro`",
                          variable->name);
        }
        if (role_accumulates(variable->role) && !history.written) {
            return REFUSE(verifier, history.accumulated,
                          "@%s is never cleared, so each window would add to the last one. End "
                          "`close` with `clear @%s`",
                          variable->name, variable->name);
        }
    }
    return true;
}

bool verify_protocol(const Program *program, Error *error) {
    Verifier verifier = {
        .program = program,
        .histories = NEW(program->scratch, History, program->variables.count),
        .error = error,
    };
    if (!check_placement(&verifier)) {
        return false;
    }
    derive_facts(&verifier, REGION_MICRO);
    for (NodeId id = 0; id < verifier.graph->count; id++) {
        if (!check_micro_node(&verifier, &verifier.graph->items[id])) {
            return false;
        }
    }
    derive_facts(&verifier, REGION_CLOSE);
    for (NodeId id = 0; id < verifier.graph->count; id++) {
        if (!check_close_node(&verifier, id)) {
            return false;
        }
    }
    return check_accumulators(&verifier);
}
