// Cuts the graph of one launch list out of its region, with its effects gathered into one store for
// each variable. `clear` becomes nothing at all: instead, a window's first micro-batch overwrites
// the accumulators. `combine` is left to buckets.c.
#include "passes/plan/rewrite/stages.h"

#include <string.h>

// For each variable, whether `roles` has the bit of its role.
static bool *find_roles(const Program *program, unsigned roles) {
    bool *found = NEW(program->scratch, bool, program->variables.count);
    for (VariableId id = 0; id < program->variables.count; id++) {
        found[id] = roles >> program->variables.items[id].role & 1;
    }
    return found;
}

// For each node, whether it depends on a load of a variable that `chosen` marks.
static bool *find_readers(const Program *program, const Graph *graph, const bool *chosen) {
    bool *reads = NEW(program->scratch, bool, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        reads[id] = node->op == OP_LOAD && chosen[node->variable];
        for (int i = 0; i < node->operand_count; i++) {
            reads[id] |= reads[node->operands[i]];
        }
    }
    return reads;
}

// The inputs that no output needs.
static bool *find_other_inputs(const Program *program, const Graph *graph) {
    bool *others = find_roles(program, 1 << ROLE_BATCH | 1 << ROLE_INPUT);
    bool *needed = NEW(program->scratch, bool, graph->count);
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        needed[id] |=
            node->op == OP_STORE && role_is_output(program->variables.items[node->variable].role);
        for (int i = 0; needed[id] && i < node->operand_count; i++) {
            needed[node->operands[i]] = true;
        }
        if (needed[id] && node->op == OP_LOAD) {
            others[node->variable] = false;
        }
    }
    return others;
}

// `reads` says of the effect what specialise() has found out for this kind of list.
static bool belongs_to(const Program *program, const Node *effect, ListKind list, bool reads) {
    const Variable *variable = &program->variables.items[effect->variable];
    if (effect->op == OP_CLEAR || effect->op == OP_COMBINE || effect->op == OP_AGREE) {
        return effect->op == OP_AGREE && list == LIST_COMBINE;
    }
    bool is_copy = variable->role == ROLE_COPY || variable->role == ROLE_WORKING;
    switch (list) {
    case LIST_INITIALISE:
        return !is_copy;
    case LIST_DERIVE:
        return !is_copy && reads;
    case LIST_REFRESH:
        return is_copy;
    case LIST_INFER:
    case LIST_INFER_EMA:
        return role_is_output(variable->role) ||
               (strstr(variable->name, RESULT_PREFIX "fault.") == variable->name && !reads);
    case LIST_NEXT:
        return program->settings.accumulate > 1;
    case LIST_SUM:
    case LIST_COMBINE:
        return false;
    case LIST_EVALUATE:
    case LIST_EVALUATE_EMA:
        return variable->role != ROLE_LAZY;
    case LIST_FIRST:
    case LIST_CLOSE:
    case LIST_GATHER:
        break;
    }
    return true;
}

// What the list has stored in a variable so far: `value` where `condition` holds.
typedef struct {
    bool written;
    NodeId value, condition;
    const Origin *origin;
} Pending;

static NodeId build_current(Builder *builder, VariableId variable, Pending pending) {
    if (!pending.written) {
        return build_load(builder, variable);
    }
    if (pending.condition == NONE) {
        return pending.value;
    }
    return build_where(builder, pending.condition, pending.value, build_load(builder, variable));
}

static void defer_effect(Builder *builder, const Node *effect, ListKind list, Pending *pending) {
    NodeId value = effect->operands[0];
    NodeId condition = effect->operand_count == 2 ? effect->operands[1] : NONE;
    if (effect->op == OP_ACCUMULATE && (pending->written || list == LIST_NEXT)) {
        value = build_binary(builder, OP_ADD, build_current(builder, effect->variable, *pending),
                             value);
    }
    if (condition != NONE && pending->written) {
        value = build_where(builder, condition, value, pending->value);
        condition = pending->condition == NONE
                        ? NONE
                        : build_binary(builder, OP_OR, condition, pending->condition);
    }
    *pending = (Pending){true, value, condition, effect->origin};
}

// A store that read a variable itself could see another store's value, and one that shared a
// constant would be tied to the others that do. So each gets a copy, as a `detach`. So does a
// variable that is only converted to be reported, lest its other users wait for that.
bool isolate_stores(Draft *draft) {
    Graph *graph = &draft->graph;
    for (Rewrite r = rewrite_begin(draft->program, graph); rewrite_next(&r);) {
        for (int i = 0; r.node.op == OP_STORE && i < r.node.operand_count; i++) {
            const Node *source =
                node_at(&r.builder, graph_skip_reshapes(graph, r.node.operands[i]));
            bool converts = source->op == OP_CAST && source->type.rank == 0 &&
                            node_at(&r.builder, source->operands[0])->op == OP_LOAD;
            if (source->op == OP_LOAD || source->op == OP_CONSTANT || converts) {
                r.operands.items[i] = build_unary(&r.builder, OP_DETACH, r.node.operands[i]);
            }
        }
    }
    return true;
}

static void read_averages(Program *program, Graph *graph) {
    VariableId *averages = new_id_map(program->scratch, program->variables.count);
    for (VariableId id = 0; id < program->variables.count; id++) {
        if (program->variables.items[id].role == ROLE_EMA) {
            averages[program->variables.items[id].owner] = id;
        }
    }
    for (Rewrite r = rewrite_begin(program, graph); rewrite_next(&r);) {
        if (r.node.op != OP_LOAD) {
            continue;
        }
        const Variable *variable = &program->variables.items[r.node.variable];
        VariableId average =
            averages[variable->role == ROLE_COPY ? variable->owner : r.node.variable];
        if (average != NONE) {
            rewrite_replace(
                &r, build_cast(&r.builder, build_load(&r.builder, average), r.node.type.dtype));
        }
    }
}

// Leaves only primitives, whose loads all see the values from before the list.
bool specialise(Draft *draft) {
    Program *program = draft->program;
    Graph *graph = &draft->graph;
    ListKind list = draft->list;
    bool averages = list == LIST_EVALUATE_EMA || list == LIST_INFER_EMA;
    if (averages ? program_find(program, REPORT_EMA_DECAY) == NONE
                 : list == LIST_GATHER && !draft->sharding) {
        *graph = (Graph){0};
    } else if (averages) {
        read_averages(program, graph);
    }
    bool infers = list == LIST_INFER || list == LIST_INFER_EMA;
    unsigned weights = 1 << ROLE_PARAMETER | 1 << ROLE_STATE | 1 << ROLE_PACKED;
    const bool *reads = find_readers(
        program, graph, infers ? find_other_inputs(program, graph) : find_roles(program, weights));
    Pending *pending = NEW(program->scratch, Pending, program->variables.count);

    Rewrite r = rewrite_begin(program, graph);
    while (rewrite_next(&r)) {
        if (op_is_effect(r.node.op)) {
            if (belongs_to(program, &r.node, list, reads[r.at])) {
                defer_effect(&r.builder, &r.node, list, &pending[r.node.variable]);
            }
            rewrite_replace(&r, NONE);
        } else if (r.node.op == OP_LOAD) {
            rewrite_replace(&r,
                            build_current(&r.builder, r.node.variable, pending[r.node.variable]));
        } else if (op_info(r.node.op)->form == FORM_PROTOCOL) {
            rewrite_replace(&r, open_protocol_op(&r));
        }
    }
    for (VariableId id = 0; id < program->variables.count; id++) {
        if (pending[id].written) {
            r.builder.origin = pending[id].origin;
            build_store(&r.builder, id, pending[id].value, pending[id].condition);
        }
    }
    return true;
}
