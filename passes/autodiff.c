// Appends the backward pass to `micro`, and a `contribute` for each trained parameter.
//
// The seed is the loss's weights over a constant: the elements that a full window has. That keeps
// gradients of the size that PyTorch's have, and `unscale` later puts in the true denominator.
// A gradient has its value's type, so where autocast rounds a value, its gradient is rounded too.
#include "passes/gradient.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

typedef struct {
    Builder builder;
    bool *active;      // Whether a node depends on a trained parameter, through gradients.
    NodeId *gradients; // The sum so far for each node.
} Backward;

static bool *find_active(const Program *program, const Graph *graph) {
    bool *active = NEW(program->scratch, bool, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        active[id] = node->op == OP_LOAD && program->variables.items[node->variable].trained;
        for (int i = 0; i < node->operand_count && !op_is_effect(node->op); i++) {
            active[id] |= active[node->operands[i]] && node_passes_gradient(graph, node, i);
        }
    }
    return active;
}

static void add_to(Builder *builder, NodeId *sum, NodeId term) {
    if (*sum == NONE) {
        *sum = term;
    } else if (term != NONE) {
        NodeId so_far = build_widened(builder, *sum);
        *sum = build_binary(builder, OP_ADD, so_far, build_widened(builder, term));
    }
}

// A weight's gradient goes from its product into the accumulator without being rounded.
static bool is_rounded_weight(const Builder *builder, const Node *node) {
    if (node->op != OP_CAST || !dtype_is_narrow(node->type.dtype)) {
        return false;
    }
    do {
        node = node_at(builder, node->operands[0]);
    } while (op_is_view(node->op));
    return node->op == OP_LOAD;
}

static bool propagate(Backward *backward, NodeId id, Error *error) {
    Builder *builder = &backward->builder;
    Node node = *node_at(builder, id);
    builder->origin = node.origin;
    builder->segment = node.segment;
    NodeId g = build_cast(builder, backward->gradients[id], node.type.dtype);
    for (int i = 0; i < node.operand_count; i++) {
        NodeId to = node.operands[i];
        if (!backward->active[to] || !node_passes_gradient(builder->graph, &node, i)) {
            continue;
        }
        NodeId term;
        if (node.op != OP_CUSTOM) {
            term = build_gradient(builder, id, i, g);
        } else if (!build_custom_gradient(builder, id, i, g, &term, error)) {
            return false;
        }
        if (op_is_product(node.op) && is_rounded_weight(builder, node_at(builder, to))) {
            to = node_at(builder, to)->operands[0];
        }
        add_to(builder, &backward->gradients[to], term);
    }
    return true;
}

static void plant_seed(Backward *backward, Node loss) {
    Builder *builder = &backward->builder;
    builder->origin = loss.origin;
    builder->segment = 0;
    double elements = (double)type_elements(type_of(builder, loss.operands[0]));
    double nominal = elements * (double)builder->program->settings.accumulate;
    NodeId share = build_with(builder, OP_DIVIDE, loss.operands[1], nominal);
    NodeId seed = build_label(builder, build_unary(builder, OP_SEED, share), "seed");
    add_to(builder, &backward->gradients[loss.operands[0]], seed);
}

static void contribute(Builder *builder, const NodeId *sums) {
    const Program *program = builder->program;
    builder->segment = 0;
    for (VariableId id = 0; id < program->variables.count; id++) {
        const Variable *variable = &program->variables.items[id];
        if (variable->trained) {
            builder->origin = variable->origin;
            NodeId sum = sums[id] == NONE ? build_constant(builder, variable->type, 0) : sums[id];
            build_effect(builder, OP_CONTRIBUTE, id, build_cast(builder, sum, DTYPE_F32));
        }
    }
}

static bool differentiate(Program *program, Error *error) {
    const Graph *graph = &program->regions[REGION_MICRO];
    Backward backward = {
        .builder = append_to(program, REGION_MICRO),
        .active = find_active(program, graph),
        .gradients = new_id_map(program->scratch, graph->count),
    };
    NodeId *sums = new_id_map(program->scratch, program->variables.count);
    VariableId loss = program_find(program, REPORT_LOSS);
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        Node node = graph->items[id];
        if (node.op == OP_OBJECTIVE && node.variable == loss) {
            plant_seed(&backward, node);
        } else if (!backward.active[id] || backward.gradients[id] == NONE) {
            continue;
        } else if (node.op == OP_LOAD) {
            add_to(&backward.builder, &sums[node.variable], backward.gradients[id]);
        } else if (!propagate(&backward, id, error)) {
            return false;
        }
    }
    contribute(&backward.builder, sums);
    return true;
}

bool autodiff(Program *program, Error *error) {
    Graph *micro = &program->regions[REGION_MICRO];
    Graph *eval = &program->regions[REGION_EVAL];
    trim_products(program, micro);
    trim_products(program, eval);
    select_terms(program, micro, find_active(program, micro));
    select_terms(program, eval, find_active(program, eval));
    if (program_trains(program) && !differentiate(program, error)) {
        return false;
    }
    for (int region = 0; region < REGION_COUNT; region++) {
        for (Rewrite r = rewrite_begin(program, &program->regions[region]); rewrite_next(&r);) {
            if (r.node.op == OP_CUSTOM) {
                rewrite_replace(&r, r.node.operands[0]);
            }
        }
        graph_prune(program->scratch, &program->regions[region]);
    }
    keep_zero_gradients(program, micro);
    return true;
}
