// Decides which values are computed once and stored. All others are computed again inside each
// user, because arithmetic is cheaper than memory traffic. A stored value that only its own kernel
// uses never reaches memory, so storing too much costs little; see fuse.c.
#include "base/integer.h"
#include "passes/plan/planning.h"
#include "passes/plan/whole_attention.h"
#include "passes/views.h"

enum {
    MOST_SOURCES = 6,
    MOST_SHARED_COST = 48,  // Of a value that several users compute for themselves.
    MOST_REPEATED_COST = 3, // Of a value that one user computes many times over, as in a broadcast.
    MOST_SCALAR_COST = 16,  // Of a scalar that users compute from variables, rather than wait for.
    MOST_NODES = 200,       // Of any one expression, which bounds the depth of recursion over it.
};

// What it takes to compute one element of a node inside a user.
typedef struct {
    int32_t cost, nodes;
    int32_t source_count; // Past MOST_SOURCES, only that there are too many.
    NodeId sources[MOST_SOURCES];
} Expression;

typedef struct {
    int32_t count;
    bool repeated;
} Demand;

Home home_of(const Fusion *fusion, NodeId id) {
    if (fusion->graph.items[id].op == OP_LOAD) {
        return fusion->graph.items[id].variable;
    }
    return fusion->stored[id] ? fusion->program->variables.count + id : NONE;
}

static void store(Fusion *fusion, NodeId id) {
    id = graph_skip_reshapes(&fusion->graph, id);
    fusion->stored[id] = fusion->graph.items[id].op != OP_LOAD;
}

// Each tile of a product packs its operands again. One that would be gathered element by element is
// better gathered once, unless the copy is the larger, as a convolution's patches are.
static bool is_worth_copying(const Fusion *fusion, NodeId operand, NodeId base) {
    const Graph *graph = &fusion->graph;
    Arena *arena = fusion->program->arena;
    Type type = graph->items[operand].type;
    return type_elements(type) <= type_elements(graph->items[base].type) &&
           !runs_along(arena, graph, fusion->stored, operand, type.rank - 1) &&
           !runs_along(arena, graph, fusion->stored, operand, type.rank - 2);
}

// A product reads each element of its operands many times, so they are kept, in their 16 bits.
static void store_factor(Fusion *fusion, NodeId product, NodeId operand) {
    if (fusion->options.library_gemms) {
        store(fusion, find_strides(fusion, product, operand, &(Matrix){0}));
        return;
    }
    NodeId base = operand;
    while (op_is_view(fusion->graph.items[base].op) && !fusion->stored[base]) {
        base = fusion->graph.items[base].operands[0];
    }
    store(fusion, is_worth_copying(fusion, operand, base) ? operand : base);
}

static void store_attention(Fusion *fusion, NodeId id) {
    const Node *node = &fusion->graph.items[id];
    for (int i = 0; i < node->operand_count; i++) {
        NodeId source = attention_source(fusion, node, i);
        if (source != NONE) {
            store(fusion, source);
        }
    }
    store(fusion, id);
}

bool is_stack(const Fusion *fusion, NodeId id) {
    const Node *node = &fusion->graph.items[id];
    if (node->op != OP_CONCAT) {
        return false;
    }
    Stacking first = fusion->stackings[graph_skip_reshapes(&fusion->graph, node->operands[0])];
    return first.is_stacked && first.stack == id;
}

static void stack_scalars(Fusion *fusion, NodeId id) {
    const Node *node = &fusion->graph.items[id];
    int placed = 0;
    for (; placed < node->operand_count && type_elements(node->type) == node->operand_count;
         placed++) {
        NodeId scalar = graph_skip_reshapes(&fusion->graph, node->operands[placed]);
        if (fusion->stackings[scalar].is_stacked || fusion->graph.items[scalar].op == OP_LOAD) {
            break;
        }
        fusion->stackings[scalar] = (Stacking){id, placed, true};
    }
    bool is_whole = placed == node->operand_count;
    for (int i = 0; i < placed; i++) {
        NodeId scalar = graph_skip_reshapes(&fusion->graph, node->operands[i]);
        fusion->stackings[scalar].is_stacked = is_whole;
        fusion->stored[scalar] |= is_whole;
    }
    fusion->stored[id] |= is_whole;
}

static void store_inner_concats(Fusion *fusion, const Node *concat) {
    for (int i = 0; i < concat->operand_count; i++) {
        const Node *inner = &fusion->graph.items[concat->operands[i]];
        fusion->stored[concat->operands[i]] |=
            inner->op == OP_CONCAT && inner->operand_count >= CONCAT_WIDTH;
    }
}

static void store_by_need(Fusion *fusion) {
    const Graph *graph = &fusion->graph;
    const int32_t *uses = graph_count_uses(fusion->program->arena, graph);
    int32_t *reads = NEW(fusion->program->arena, int32_t, fusion->program->variables.count);
    bool absorbs = is_fused_for_gpu(fusion->options);
    // Stores come last, so all reads have been counted by then.
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op == OP_LOAD) {
            reads[node->variable] += uses[id];
        } else if (node->op == OP_STORE && !(absorbs && absorb_store(fusion, id, uses, reads))) {
            store(fusion, node->operands[0]);
            store(fusion, node->operands[node->operand_count - 1]);
        } else if (node->op == OP_MATMUL) {
            store_factor(fusion, id, node->operands[0]);
            store_factor(fusion, id, node->operands[1]);
            if (node->operand_count == 3) {
                store(fusion, node->operands[2]);
            }
            store(fusion, id);
        } else if (op_is_attention(node->op)) {
            store_attention(fusion, id);
        } else if (node->op == OP_CONCAT) {
            store_inner_concats(fusion, node);
            stack_scalars(fusion, id);
            stack_attention_gradients(fusion, id, uses);
        } else if (node->op == OP_SCATTER_ADD || op_is_collective(node->op) ||
                   op_info(node->op)->form == FORM_REDUCTION) {
            store(fusion, id);
        }
    }
}

static bool is_free(const Node *node) {
    return op_is_view(node->op) || node->op == OP_RECALL;
}

int count_read(const Node *node) {
    return node->op == OP_RECALL ? 1 : node->operand_count;
}

static bool repeats_operand(const Graph *graph, const Node *node, int position) {
    if (node->op == OP_PAD || node->op == OP_CONCAT) {
        return false;
    }
    return node->op == OP_SCATTER_ADD ? position == 1
                                      : type_elements(graph->items[node->operands[position]].type) <
                                            type_elements(node->type);
}

// Views cost nothing, so the demand on one falls on its operand.
static Demand *find_demands(const Fusion *fusion) {
    const Graph *graph = &fusion->graph;
    Demand *demands = NEW(fusion->program->arena, Demand, graph->count);
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        Demand own = is_free(node) && !fusion->stored[id] ? demands[id] : (Demand){.count = 1};
        for (int i = 0; i < count_read(node) && node->op != OP_STORE; i++) {
            Demand *demand = &demands[node->operands[i]];
            demand->count = (int32_t)min_of(demand->count + own.count, 2);
            demand->repeated |= own.repeated || repeats_operand(graph, node, i);
        }
    }
    return demands;
}

static int32_t cost_of(const Node *node) {
    if (node->op == OP_RANDOM || (op_info(node->op)->form == FORM_FUNCTION &&
                                  node->op != OP_FLOOR && node->op != OP_BINADE)) {
        return FUNCTION_COST;
    }
    if (node->op == OP_DIVIDE || node->op == OP_REMAINDER || node->op == OP_SQRT) {
        return node->type.dtype == DTYPE_F32 ? 4 : 8;
    }
    return node->operand_count && !is_free(node);
}

static void add_source(Expression *expression, NodeId source) {
    for (int i = 0; i < min_of(expression->source_count, MOST_SOURCES); i++) {
        if (expression->sources[i] == source) {
            return;
        }
    }
    if (expression->source_count < MOST_SOURCES) {
        expression->sources[expression->source_count] = source;
    }
    expression->source_count += expression->source_count <= MOST_SOURCES;
}

static Expression inline_operands(const Node *node, const Expression *all) {
    Expression expression = {.cost = cost_of(node), .nodes = 1};
    for (int i = 0; i < count_read(node); i++) {
        if (i && node->operands[i] == node->operands[i - 1]) {
            continue;
        }
        const Expression *operand = &all[node->operands[i]];
        expression.cost += operand->cost;
        expression.nodes += operand->nodes;
        for (int j = 0; j < min_of(operand->source_count, MOST_SOURCES); j++) {
            add_source(&expression, operand->sources[j]);
        }
        expression.source_count = (int32_t)max_of(expression.source_count, operand->source_count);
    }
    return expression;
}

// Whether computing the value reads clearly more bytes than loading it would. This keeps the 16-bit
// side of a cast, and a mask rather than the values that it came from.
static bool reads_more(const Graph *graph, const Node *node, const Expression *expression) {
    if (expression->source_count > MOST_SOURCES) {
        return true;
    }
    int64_t bytes = 0;
    for (int i = 0; i < expression->source_count; i++) {
        Type source = graph->items[expression->sources[i]].type;
        bytes +=
            min_of(type_elements(source), type_elements(node->type)) * dtype_size(source.dtype);
    }
    return 4 * bytes > 5 * type_bytes(node->type);
}

// Storing it would put a launch before its users. The factor that unscales gradients is one.
static bool is_ready_scalar(const Graph *graph, const Node *node, const Expression *expression) {
    if (type_elements(node->type) > 1 || expression->cost > MOST_SCALAR_COST ||
        expression->source_count > MOST_SOURCES) {
        return false;
    }
    for (int i = 0; i < expression->source_count; i++) {
        if (graph->items[expression->sources[i]].op != OP_LOAD) {
            return false;
        }
    }
    return true;
}

static bool is_worth_storing(const Fusion *fusion, const Node *node, const Expression *expression,
                             Demand demand) {
    if (expression->nodes > MOST_NODES) {
        return node->op != OP_RESHAPE;
    }
    if (is_free(node) || !node->operand_count) {
        return false;
    }
    if (!fusion->options.fuse) {
        return true;
    }
    if (is_ready_scalar(&fusion->graph, node, expression)) {
        return false;
    }
    if (demand.repeated && expression->cost > MOST_REPEATED_COST) {
        return true;
    }
    return demand.count > 1 &&
           (expression->cost > MOST_SHARED_COST || reads_more(&fusion->graph, node, expression));
}

void choose_storage(Fusion *fusion) {
    Arena *arena = fusion->program->arena;
    const Graph *graph = &fusion->graph;
    fusion->stored = NEW(arena, bool, graph->count);
    fusion->absorbed = NEW(arena, bool, graph->count);
    fusion->accumulates = NEW(arena, bool, graph->count);
    fusion->goes_into = new_id_map(arena, graph->count);
    fusion->stackings = NEW(arena, Stacking, graph->count);
    store_by_need(fusion);

    const Demand *demands = find_demands(fusion);
    Expression *expressions = NEW(arena, Expression, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op == OP_STORE || fusion->absorbed[id]) {
            continue;
        }
        expressions[id] = inline_operands(node, expressions);
        fusion->stored[id] |= is_worth_storing(fusion, node, &expressions[id], demands[id]);
        if (home_of(fusion, id) != NONE) {
            expressions[id] = (Expression){.nodes = 1, .source_count = 1, .sources = {id}};
        }
    }
}
