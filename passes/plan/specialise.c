// Cuts the graph of one launch list out of its region. The verifier has had its say by now, so the
// protocol ops become the arithmetic that they stand for, and are free to be merged and fused.
// `clear` becomes nothing at all: instead, a window's first micro-batch overwrites the
// accumulators. `combine` is left to buckets.c.
#include "base/integer.h"
#include "passes/passes.h"
#include "passes/plan/planning.h"
#include "passes/plan/whole_attention.h"
#include "passes/rewrite.h"

#include <assert.h>
#include <string.h>

static Role role_of(const Program *program, const Node *node) {
    return program->variables.items[node->variable].role;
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
    bool *others = NEW(program->scratch, bool, program->variables.count);
    for (VariableId id = 0; id < program->variables.count; id++) {
        const Variable *variable = &program->variables.items[id];
        others[id] = variable->role == ROLE_BATCH || variable->role == ROLE_INPUT;
    }
    bool *needed = NEW(program->scratch, bool, graph->count);
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        needed[id] |= node->op == OP_STORE && role_of(program, node) == ROLE_OUTPUT;
        for (int i = 0; needed[id] && i < node->operand_count; i++) {
            needed[node->operands[i]] = true;
        }
        if (needed[id] && node->op == OP_LOAD) {
            others[node->variable] = false;
        }
    }
    return others;
}

static bool *find_model_tensors(const Program *program) {
    bool *tensors = NEW(program->scratch, bool, program->variables.count);
    for (VariableId id = 0; id < program->variables.count; id++) {
        Role role = program->variables.items[id].role;
        tensors[id] = role == ROLE_PARAMETER || role == ROLE_STATE;
    }
    return tensors;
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
        return variable->role == ROLE_OUTPUT ||
               (strstr(variable->name, RESULT_PREFIX "fault.") == variable->name && !reads);
    case LIST_NEXT:
        return program->settings.accumulate > 1;
    case LIST_SUM:
    case LIST_COMBINE:
        return false;
    case LIST_FIRST:
    case LIST_CLOSE:
    case LIST_EVALUATE:
    case LIST_EVALUATE_EMA:
        break;
    }
    return true;
}

// In f64 the squares of finite f32 values cannot overflow, so one sum serves as norm and as test.
static NodeId build_sum_of_squares(Builder *builder, NodeId x) {
    NodeId wide = build_cast(builder, x, DTYPE_F64);
    return build_reduce_all(builder, OP_SUM, build_binary(builder, OP_MULTIPLY, wide, wide));
}

static NodeId build_norm(Builder *builder, const Node *norm) {
    bool is_maximum = norm->attributes[0] == 0;
    Ids parts = {0};
    for (int i = 0; i < norm->operand_count; i++) {
        NodeId x = norm->operands[i];
        builder->origin = node_at(builder, x)->origin;
        PUSH(builder->program->arena, parts,
             is_maximum ? build_reduce_all(builder, OP_MAX, build_unary(builder, OP_ABS, x))
                        : build_sum_of_squares(builder, x));
    }
    NodeId total =
        build_reduce_all(builder, is_maximum ? OP_MAX : OP_SUM, build_stack(builder, parts));
    return is_maximum ? build_cast(builder, total, DTYPE_F64)
                      : build_unary(builder, OP_SQRT, total);
}

// The tests go through one vector, so that no kernel grows with the number of parameters.
static NodeId build_verdict(Rewrite *r) {
    Builder *builder = &r->builder;
    NodeId all = build_scalar(builder, DTYPE_BOOL, true);
    Ids tests = {0};
    for (int i = 0; i < r->node.operand_count; i++) {
        if (r->old.items[r->old.items[r->at].operands[i]].op == OP_TEST_FINITE) {
            PUSH(builder->program->arena, tests, r->node.operands[i]);
        } else {
            all = build_binary(builder, OP_AND, all, r->node.operands[i]);
        }
    }
    if (!tests.count) {
        return all;
    }
    NodeId least = build_reduce_all(builder, OP_MIN,
                                    build_cast(builder, build_stack(builder, tests), DTYPE_I32));
    return build_binary(builder, OP_AND, all, build_cast(builder, least, DTYPE_BOOL));
}

static NodeId open_protocol_op(Rewrite *r) {
    Builder *builder = &r->builder;
    const Node *node = &r->node;
    const NodeId *x = node->operands;
    if (node->op == OP_SCALE || node->op == OP_UNSCALE || node->op == OP_CLIP) {
        return build_binary(builder, OP_MULTIPLY, x[0], x[1]);
    }
    if (node->op == OP_UNSCALE_FACTOR) {
        NodeId divisor =
            build_binary(builder, OP_MULTIPLY, build_cast(builder, x[0], DTYPE_F64), x[1]);
        return build_cast(builder, build_binary(builder, OP_DIVIDE, x[2], divisor), DTYPE_F32);
    }
    if (node->op == OP_TEST_FINITE) {
        NodeId unscaled = build_binary(builder, OP_MULTIPLY, x[0], x[1]);
        return build_is_finite(builder, build_sum_of_squares(builder, unscaled));
    }
    if (node->op == OP_ALL_FINITE) {
        // x - x is 0 for a finite element and NaN for any other, so the sum cannot overflow.
        NodeId zeros = build_binary(builder, OP_SUBTRACT, x[0], x[0]);
        return build_is_finite(builder, build_reduce_all(builder, OP_SUM, zeros));
    }
    if (node->op == OP_CLIP_VALUE) {
        NodeId least = build_with(builder, OP_MULTIPLY, x[1], -1);
        return build_binary(builder, OP_MINIMUM, build_binary(builder, OP_MAXIMUM, x[0], least),
                            x[1]);
    }
    if (node->op == OP_VERDICT) {
        return build_verdict(r);
    }
    if (node->op == OP_NORM) {
        return build_norm(builder, node);
    }
    assert(node->op == OP_SEED);
    return x[0];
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
static void isolate_stores(Program *program, Graph *graph) {
    for (Rewrite r = rewrite_begin(program, graph); rewrite_next(&r);) {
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

static void prepare_products(Program *program, Graph *graph) {
    static void (*const steps[])(Program *, Graph *) = {absorb_biases, simplify_graph,
                                                        pad_products};
    for (int i = 0; i < COUNT_OF(steps); i++) {
        program_sweep(program, graph, 1);
        steps[i](program, graph);
    }
}

Graph specialise(Program *program, PlanOptions options, ListKind list) {
    static const Region regions[LIST_COUNT] = {
        [LIST_INITIALISE] = REGION_INIT,   [LIST_DERIVE] = REGION_INIT,
        [LIST_REFRESH] = REGION_INIT,      [LIST_FIRST] = REGION_MICRO,
        [LIST_NEXT] = REGION_MICRO,        [LIST_CLOSE] = REGION_CLOSE,
        [LIST_EVALUATE] = REGION_EVAL,     [LIST_INFER] = REGION_EVAL,
        [LIST_EVALUATE_EMA] = REGION_EVAL, [LIST_INFER_EMA] = REGION_EVAL,
        [LIST_SUM] = REGION_CLOSE,         [LIST_COMBINE] = REGION_CLOSE,
    };
    Graph graph = program->regions[regions[list]];
    if (list == LIST_EVALUATE_EMA || list == LIST_INFER_EMA) {
        if (program_find(program, REPORT_EMA_DECAY) == NONE) {
            return (Graph){0};
        }
        read_averages(program, &graph);
    }
    bool infers = list == LIST_INFER || list == LIST_INFER_EMA;
    const bool *reads = find_readers(
        program, &graph, infers ? find_other_inputs(program, &graph) : find_model_tensors(program));
    Pending *pending = NEW(program->scratch, Pending, program->variables.count);

    Rewrite r = rewrite_begin(program, &graph);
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
    lower_attention(program, options, &graph);
    if (is_fused_for_gpu(options)) {
        prepare_products(program, &graph);
    } else if (!options.library_gemms) {
        split_products(program, &graph);
    }
    program_sweep(program, &graph, 1);
    shape_reductions(program, options, &graph);
    static void (*const steps[])(Program *, Graph *) = {simplify_graph, isolate_stores};
    for (int i = 0; i < COUNT_OF(steps); i++) {
        program_sweep(program, &graph, 1);
        steps[i](program, &graph);
    }
    program_sweep(program, &graph, 1);
    return graph;
}
