// Walks the regions, and checks that each node stands where it may and names a variable that it
// may. Where the protocol's own ops stand is left to the protocol verifier, which can say why.
#include "ir/verify.h"

#include "base/integer.h"
#include "ir/verify_parts.h"

#include <string.h>

typedef struct {
    const Program *program;
    Region region;
    const Graph *graph;
    // For each node, the last `incoming` that it depends on, or NONE.
    NodeId *incoming;
    bool *claimed;  // For each `incoming`, whether its `custom` has come.
    bool *reported; // For each variable, whether an `objective` has gone to it.
    Error *error;
} Walk;

enum {
    IN_MICRO = 1 << REGION_MICRO,
    IN_CLOSE = 1 << REGION_CLOSE,
    IN_EVAL = 1 << REGION_EVAL,
    ANYWHERE = (1 << REGION_COUNT) - 1
};

// The ops that stand for work that a pass has yet to do, and one that has no gradient.
static const struct {
    Op op;
    int regions;
    Stage made_by, removed_by;
} markers[] = {
    {OP_CHECK_INDEX, ANYWHERE, STAGE_EXPAND, STAGE_CHECK_INDICES},
    {OP_INCOMING, IN_MICRO, STAGE_EXPAND, STAGE_AUTODIFF},
    {OP_CUSTOM, IN_MICRO, STAGE_EXPAND, STAGE_AUTODIFF},
    {OP_OBJECTIVE, IN_MICRO | IN_EVAL, STAGE_EXPAND, STAGE_ACCUMULATE},
    {OP_CONTRIBUTE, IN_MICRO, STAGE_AUTODIFF, STAGE_ACCUMULATE},
    {OP_GRADIENT, IN_CLOSE, STAGE_EXPAND, STAGE_ACCUMULATE},
    {OP_DECODE_NF4, ANYWHERE, STAGE_QUANTIZE, (Stage)STAGE_COUNT},
};

static bool verify_marker(const Walk *walk, const Node *node) {
    const char *name = op_info(node->op)->name;
    Stage stage = walk->program->stage;
    for (int i = 0; i < COUNT_OF(markers); i++) {
        if (markers[i].op != node->op) {
            continue;
        }
        if (stage < markers[i].made_by) {
            return FAIL_AT(walk->error, node->origin, "`%s` cannot stand before the pass %s", name,
                           stage_name(markers[i].made_by));
        }
        if (stage >= markers[i].removed_by) {
            return FAIL_AT(walk->error, node->origin, "`%s` cannot stand after the pass %s", name,
                           stage_name(markers[i].removed_by));
        }
        if (!(markers[i].regions & (1 << walk->region))) {
            return FAIL_AT(walk->error, node->origin, "`%s` cannot stand in `%s`", name,
                           region_name(walk->region));
        }
    }
    return true;
}

// A mark that no pass would read is a mistake.
static bool verify_marks(const Walk *walk, const Node *node) {
    Stage stage = walk->program->stage;
    if (node->segment && (walk->region != REGION_MICRO || stage >= STAGE_RECOMPUTE)) {
        return FAIL_AT(walk->error, node->origin,
                       "`recompute=` counts only in `micro`, and before the pass recompute");
    }
    bool has_rows = walk->region == REGION_MICRO || walk->region == REGION_EVAL;
    return !node->minds_rows || (has_rows && stage < STAGE_MASK_ROWS) ||
           FAIL_AT(walk->error, node->origin,
                   "`minds_rows` counts only in `micro` and `eval`, and before the pass mask_rows");
}

// An `incoming` has a value only while the backward pass runs its own `custom`.
static bool verify_incoming(const Walk *walk, NodeId id) {
    const Node *node = &walk->graph->items[id];
    NodeId own = node->op == OP_CUSTOM ? node->operands[1] : NONE;
    bool strays = own != NONE && walk->claimed[own];
    walk->incoming[id] = node->op == OP_INCOMING ? id : NONE;
    for (int i = 0; i < node->operand_count; i++) {
        NodeId source = walk->incoming[node->operands[i]];
        if (source == NONE || (source == own && i % 2 == 1)) {
            continue;
        }
        strays |= op_is_effect(node->op) || (own != NONE && source >= own);
        walk->incoming[id] = (NodeId)max_of(walk->incoming[id], source);
    }
    if (own != NONE) {
        walk->claimed[own] = true;
    }
    return !strays || FAIL_AT(walk->error, node->origin,
                              "an `incoming` may reach only the gradients of one `custom`");
}

static const char *store_fault(Region region, Role role) {
    if (role == ROLE_BATCH || role == ROLE_INPUT || role == ROLE_CONTROL) {
        return "only the host writes it";
    }
    if (role == ROLE_PACKED && region != REGION_INIT) {
        return "only `init` writes it";
    }
    bool is_for_eval = role == ROLE_RESULT || role_is_output(role);
    if (region == REGION_EVAL) {
        return is_for_eval ? NULL : "`eval` writes only results and outputs";
    }
    return is_for_eval ? "only `eval` writes it" : NULL;
}

static const char *objective_fault(const Walk *walk, VariableId id) {
    const char *name = walk->program->variables.items[id].name;
    if (strcmp(name, REPORT_LOSS) != 0 &&
        strncmp(name, REPORT_METRIC_PREFIX, strlen(REPORT_METRIC_PREFIX)) != 0) {
        return "it is neither @" REPORT_LOSS " nor a metric's report";
    }
    bool repeats = walk->reported[id];
    walk->reported[id] = true;
    return repeats ? "it has one already in this region" : NULL;
}

// Why the node cannot name its variable, or NULL.
static const char *access_fault(const Walk *walk, const Node *node) {
    const Variable *variable = &walk->program->variables.items[node->variable];
    Role role = variable->role;
    if (variable->packing && walk->program->stage >= STAGE_QUANTIZE) {
        return "after the pass quantize, only its codes and scales are kept";
    }
    if (node->op == OP_LOAD) {
        bool is_input = role == ROLE_BATCH || role == ROLE_INPUT;
        return is_input && walk->region == REGION_INIT ? "`init` runs before any input is set"
                                                       : NULL;
    }
    if (node->op == OP_AGREE && role_accumulates(role)) {
        return "an accumulator is made common by `combine`";
    }
    if (node->op == OP_STORE || node->op == OP_AGREE) {
        return store_fault(walk->region, role);
    }
    if (node->op == OP_OBJECTIVE) {
        return objective_fault(walk, node->variable);
    }
    if (node->op == OP_CONTRIBUTE || node->op == OP_GRADIENT) {
        return variable->trained ? NULL : "it is not a trained parameter";
    }
    return role_accumulates(role) ? NULL : "it is neither a `gradient` nor a `total`";
}

static bool verify_access(const Walk *walk, const Node *node) {
    const char *fault = op_names_variable(node->op) ? access_fault(walk, node) : NULL;
    return !fault ||
           FAIL_AT(walk->error, node->origin, "`%s` cannot name @%s: %s", op_info(node->op)->name,
                   walk->program->variables.items[node->variable].name, fault);
}

static bool verify_region(const Program *program, Region region, Error *error) {
    const Graph *graph = &program->regions[region];
    Walk walk = {.program = program,
                 .region = region,
                 .graph = graph,
                 .incoming = NEW(program->scratch, NodeId, graph->count),
                 .claimed = NEW(program->scratch, bool, graph->count),
                 .reported = NEW(program->scratch, bool, program->variables.count),
                 .error = error};
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (!verify_node(program, graph, id, error) || !verify_marker(&walk, node) ||
            !verify_marks(&walk, node) || !verify_incoming(&walk, id) ||
            !verify_access(&walk, node)) {
            if (!node->origin) {
                error_append(error, "\n  at node %d of `%s`", id, region_name(region));
            }
            return false;
        }
    }
    return true;
}

bool verify_program(const Program *program, Error *error) {
    if (!verify_declarations(program, error)) {
        return false;
    }
    for (int region = 0; region < REGION_COUNT; region++) {
        if (!verify_region(program, (Region)region, error)) {
            return false;
        }
    }
    if (program_trains(program) != (program->regions[REGION_MICRO].count > 0)) {
        return FAIL_AT(error, NULL, "`micro` and `close` must both be empty, or neither");
    }
    return true;
}
