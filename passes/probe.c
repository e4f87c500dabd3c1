// The device only says which nodes are finite. The host then follows those that are not back from
// the loss, so a value that a `where` drops or an `exp` turns to 0, such as a mask's -inf, is not
// blamed.
#include "passes/probe.h"

#include "base/integer.h"
#include "ir/attention.h"
#include "passes/rewrite.h"

#include <math.h>
#include <string.h>

static const Variable *variable_of(const Program *program, const Node *node) {
    return &program->variables.items[node->variable];
}

// Whether an effect takes a value that decides the window's outcome.
static bool is_symptom(const Probe *probe, const Node *node) {
    if (!op_is_effect(node->op) || !node->operand_count) {
        return false;
    }
    const Variable *variable = variable_of(probe->program, node);
    if (probe->replay.fault == FAULT_IN_UPDATE) {
        return variable->role == ROLE_PARAMETER || variable->role == ROLE_OPTIMIZER;
    }
    if (probe->replay.fault == FAULT_IN_BACKWARD) {
        return variable->role == ROLE_GRADIENT;
    }
    return variable->role == ROLE_WORKING || strcmp(variable->name, TOTAL_LOSS_SUM) == 0;
}

static bool *find_suspects(const Probe *probe) {
    const Graph *graph = &probe->graph;
    bool *suspects = NEW(probe->program->arena, bool, graph->count);
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        for (int i = 0; i < node->operand_count && (suspects[id] || is_symptom(probe, node)); i++) {
            suspects[node->operands[i]] |=
                dtype_is_real(graph->items[node->operands[i]].type.dtype);
        }
    }
    return suspects;
}

// A reading is NaN for a finite node. Otherwise it is the first row at fault, for an input with
// rows.
static NodeId build_reading(Builder *builder, NodeId x) {
    Node node = *node_at(builder, x);
    x = build_cast(builder, x, node.type.dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32);
    NodeId row = build_scalar(builder, DTYPE_F32, 0);
    if (node.op == OP_LOAD && variable_of(builder->program, &node)->role == ROLE_BATCH) {
        int64_t batch = node.type.sizes[0];
        Type rows = TYPE(DTYPE_F32, batch, type_elements(node.type) / batch);
        x = build_reshape(builder, x, rows);
        row = build_reshape(builder, build_iota(builder, batch), TYPE(DTYPE_I32, batch, 1));
        row = build_expand(builder, build_cast(builder, row, DTYPE_F32), rows);
    }
    NodeId is_bad = build_unary(builder, OP_NOT, build_is_finite(builder, x));
    NodeId first = build_reduce_all(builder, OP_MIN, build_masked(builder, is_bad, row, INFINITY));
    return build_masked(builder, build_is_finite(builder, first), first, NAN);
}

static void add_readings(Program *program, Region region, Probe *probe) {
    const bool *suspects = find_suspects(probe);
    probe->readings = new_id_map(program->arena, probe->graph.count);
    for (Rewrite r = rewrite_begin(program, &program->regions[region]); rewrite_next(&r);) {
        if (r.node.op == OP_ACCUMULATE) {
            rewrite_replace(&r, NONE);
        } else if (suspects[r.at] && r.node.op != OP_CONSTANT && r.node.op != OP_RESHAPE) {
            const char *name = arena_format(program->arena, REPORT_METRIC_PREFIX "probe:%d", r.at);
            build_report(&r.builder, name, build_reading(&r.builder, rewrite_keep(&r)), NONE);
            probe->readings[r.at] = probe->reading_count++;
        }
    }
}

static bool is_for_updates(Role role) {
    return role == ROLE_GRADIENT || role == ROLE_OPTIMIZER || role == ROLE_EMA;
}

static void set_first_value(Builder *init, VariableId id, double value) {
    Type type = init->program->variables.items[id].type;
    build_store(init, id, build_constant(init, type, value), NONE);
}

static void start_at_replay(Program *program, Replay replay) {
    Rewrite r = rewrite_begin(program, &program->regions[REGION_INIT]);
    while (rewrite_next(&r)) {
        if (op_is_effect(r.node.op) && is_for_updates(variable_of(program, &r.node)->role)) {
            rewrite_replace(&r, NONE);
        }
    }
    for (VariableId id = 0; id < program->variables.count; id++) {
        Variable *variable = &program->variables.items[id];
        if (is_for_updates(variable->role)) {
            // Unused, so it need take no memory. Under its old name, the runtime would hold an
            // average to its owner's shape.
            variable->type = type_scalar(variable->type.dtype);
            variable->name = arena_format(program->arena, "%s:unused", variable->name);
        } else if (variable->role == ROLE_REPORT) {
            set_first_value(&r.builder, id, 0);
        }
    }
    set_first_value(&r.builder, program_find(program, VARIABLE_SCALE), replay.loss_scale);
    set_first_value(&r.builder, program_find(program, VARIABLE_STEP), (double)replay.step);
    set_first_value(&r.builder, program_find(program, VARIABLE_MICRO),
                    (double)replay.first_micro_batch);
}

void make_probe(Program *program, Probe *probe) {
    Region region = probe->replay.fault == FAULT_IN_UPDATE ? REGION_CLOSE : REGION_MICRO;
    probe->program = program;
    program->settings.optimizer_shards = 1;
    probe->graph = program->regions[region];
    program->regions[REGION_EVAL] = (Graph){0};
    add_readings(program, region, probe);
    if (region == REGION_CLOSE) {
        return;
    }
    start_at_replay(program, probe->replay);
    program->settings.accumulate = 1;
    program->regions[REGION_CLOSE] = (Graph){0};
    Builder close = append_to(program, REGION_CLOSE);
    build_report(&close, REPORT_OUTCOME, build_scalar(&close, DTYPE_I32, OUTCOME_APPLIED), NONE);
}

// Blame

// Of two causes, a computed one comes before a constant, and then the earlier.
static NodeId likelier(const Graph *graph, NodeId a, NodeId b) {
    if (a == NONE || b == NONE) {
        return a == NONE ? b : a;
    }
    bool a_is_constant = graph->items[a].op == OP_CONSTANT;
    if (a_is_constant != (graph->items[b].op == OP_CONSTANT)) {
        return a_is_constant ? b : a;
    }
    return (NodeId)min_of(a, b);
}

// Whether the cause is a -inf in an attention's bias, which does no harm there.
static bool is_mask(const Graph *graph, const Node *node, int position, NodeId cause) {
    return op_is_attention(node->op) && position == OPERAND_BIAS && cause != NONE &&
           graph->items[cause].op == OP_CONSTANT && graph->items[cause].constant.real == -INFINITY;
}

static NodeId find_cause(const Probe *probe, const double *readings) {
    const Graph *graph = &probe->graph;
    NodeId *causes = new_id_map(probe->program->arena, graph->count);
    NodeId found = NONE;
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        NodeId inherited = NONE;
        for (int i = 0; i < node->operand_count; i++) {
            NodeId cause = causes[node->operands[i]];
            if (!is_mask(graph, node, i, cause)) {
                inherited = likelier(graph, inherited, cause);
            }
        }
        if (is_symptom(probe, node)) {
            found = likelier(graph, found, inherited);
        } else if (node->op == OP_CONSTANT) {
            causes[id] = isfinite(scalar_to_double(node->constant, node->type.dtype)) ? NONE : id;
        } else if (node->op == OP_RESHAPE) {
            causes[id] = inherited;
        } else if (probe->readings[id] != NONE && !isnan(readings[probe->readings[id]])) {
            causes[id] = inherited == NONE ? id : inherited;
        }
    }
    return found;
}

static const char *advice_for(const Node *node, bool is_backward) {
    if (node->type.dtype == DTYPE_F16) {
        return is_backward
                   ? "f16 ends at 65504; lower loss_scale or its `min`, or try precision = bf16"
                   : "f16 ends at 65504; normalise its operands, lower lr, or try precision = bf16";
    }
    if (node->op == OP_SQRT || node->op == OP_LOG || node->op == OP_POWER) {
        return "keep its argument above 0, as with maximum(x, 1e-12). Before a matmul, a `where` "
               "around it does not protect the gradient";
    }
    if (node->op == OP_DIVIDE || node->op == OP_REMAINDER) {
        return is_backward
                   ? "the gradients of sqrt, log and division divide by their argument; keep "
                     "that away from 0, as with x + 1e-12"
                   : "keep the divisor away from 0, as with x + 1e-12";
    }
    if (node->op == OP_EXP) {
        return "subtract the maximum first, as softmax and log_softmax do";
    }
    return "its operands are too large for their type; normalise them, lower lr, or clip the "
           "gradients";
}

static const char *describe_cause(const Probe *probe, NodeId id) {
    Arena *arena = probe->program->arena;
    const Node *node = &probe->graph.items[id];
    if (node->op == OP_CONSTANT) {
        return node->type.dtype == DTYPE_F64
                   ? "a weight of the loss is negative; weights must be 0 or more"
                   : "this constant is not finite and reaches the loss; mask with `where` or with "
                     "the loss's weights instead";
    }
    if (node->op == OP_LOAD) {
        const Variable *variable = variable_of(probe->program, node);
        bool is_input = variable->role == ROLE_BATCH || variable->role == ROLE_INPUT;
        if (variable->role == ROLE_WORKING || variable->role == ROLE_COPY ||
            variable->role == ROLE_PACKED) {
            variable = &probe->program->variables.items[variable->owner];
        }
        return arena_format(arena, "%s`%s` holds a value that is not finite; %s",
                            is_input ? "the input " : "", variable->name,
                            is_input ? "clean the data"
                                     : "check its initial value, or the weights that were loaded");
    }
    NodeId seed = graph_find(&probe->graph, OP_SEED);
    bool is_backward = seed != NONE && id >= seed;
    return arena_format(arena, "the first value that is not finite comes from a `%s` to %s %s: %s",
                        op_info(node->op)->name, type_name(node->type).text,
                        is_backward ? "in the gradient of this" : "here",
                        advice_for(node, is_backward));
}

Finding probe_explain(const Probe *probe, const double *readings) {
    NodeId id = find_cause(probe, readings);
    if (id == NONE) {
        return (Finding){.row = -1};
    }
    const Node *node = &probe->graph.items[id];
    Strings warnings = {0};
    warn_at(probe->program->arena, &warnings, node->origin, "%s", describe_cause(probe, id));
    bool has_rows = node->op == OP_LOAD && variable_of(probe->program, node)->role == ROLE_BATCH;
    return (Finding){warnings.items[0], has_rows ? (int64_t)readings[probe->readings[id]] : -1};
}
