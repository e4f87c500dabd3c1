// Decides which values are computed once and stored. All others are computed again inside each
// user, because arithmetic is cheaper than memory traffic. A stored value that only its own kernel
// uses never reaches memory, so storing too much costs little; see fuse.c.
#include "passes/plan/storage/storage.h"

#include "base/integer.h"
#include "ir/convolution.h"

#include <math.h>

enum {
    MOST_SOURCES = 6,
    SLIGHT_SOURCE = 32,     // One that is repeated so often costs no traffic, and does not count.
    MOST_SHARED_COST = 48,  // Of a value that several users compute for themselves.
    MOST_REPEATED_COST = 3, // Of a value that one user computes many times over, as in a broadcast.
    MOST_SCALAR_COST = 16,  // Of a scalar that users compute from variables, rather than wait for.
    LARGE_SUM_BYTES = 1 << 24,
    SMALL_BYTES = 1 << 12, // Of a value that costs less to read from a cache than an exponential.
    WIDE_FILTER = 16,      // Channels; see rereads_windows.
    WINDOW_READS = 4,
    MOST_NODES = 200, // Of any one expression, which bounds the depth of recursion over it.
};

// What it takes to compute one element of a node inside a user.
typedef struct {
    int32_t cost, nodes;
    bool reads_temporary;
    int32_t source_count; // Past MOST_SOURCES, only that there are too many.
    NodeId sources[MOST_SOURCES + 1];
    NodeId counted_for; // The last node whose cost took in this one's.
} Expression;

typedef struct {
    int32_t count;
    bool repeated;
    double times; // That the users together take an element, on average.
} Demand;

static void store(Storage *storage, NodeId id) {
    id = graph_skip_reshapes(&storage->graph, id);
    storage->stored[id] = storage->graph.items[id].op != OP_LOAD;
}

// A product takes a factor either way round, so a copy need not turn it.
static NodeId skip_transpose(const Graph *graph, NodeId id) {
    const Node *node = &graph->items[id];
    int last = node->type.rank - 1;
    bool turns = node->op == OP_PERMUTE && node->attributes[last - 1] == last &&
                 node->type.sizes[last - 1] > 1;
    return turns ? node->operands[0] : id;
}

// A product reads each element of its operands many times, so they are kept, in their 16 bits. Each
// tile packs them again. One that would be gathered element by element is better gathered once.
// But a convolution's patches are larger than their source, so only what they are cut from is
// copied.
static void store_factor(Storage *storage, NodeId operand) {
    const Graph *graph = &storage->graph;
    NodeId base = operand;
    while (op_is_view(graph->items[base].op) && !storage->stored[base]) {
        base = graph->items[base].operands[0];
    }
    NodeId copy = operand;
    while (type_elements(graph->items[copy].type) > type_elements(graph->items[base].type)) {
        copy = graph->items[copy].operands[0];
    }
    if (copy != base &&
        contiguous_axis(storage->program->arena, graph, storage->stored, operand) == NONE) {
        store(storage, copy == operand ? skip_transpose(graph, copy) : copy);
    } else if (graph->items[base].op != OP_DECODE_NF4) { // That is decoded as it is packed.
        store(storage, base);
    }
}

static bool is_looked_up(const Storage *storage, NodeId id) {
    const Node *node = &storage->graph.items[id];
    if (storage->stored[id] || !(op_is_view(node->op) || node->op == OP_PAD)) {
        return !storage->stored[id] && node->op == OP_GATHER;
    }
    return is_looked_up(storage, node->operands[0]);
}

// Likewise for a table that is repeated.
static void store_repeated(Storage *storage, const Node *expand) {
    const Graph *graph = &storage->graph;
    NodeId table = expand->operands[0];
    int last = expand->type.rank - 1;
    bool is_often =
        type_elements(expand->type) / type_elements(graph->items[table].type) >= SLIGHT_SOURCE;
    if (graph->items[table].type.sizes[last] > 1 &&
        (!runs_along(storage->program->arena, graph, storage->stored, table, last) ||
         (is_often && is_looked_up(storage, table)))) {
        store(storage, table);
    }
}

static void store_operands(Storage *storage, const Node *whole) {
    for (int i = 0; i < whole->operand_count; i++) {
        NodeId holder = find_operand(storage, whole, i, &(Strided){0});
        if (holder != NONE) {
            store(storage, holder);
        }
    }
}

// Each product of a large sum then adds itself as it is written, rather than wait for the others.
static bool is_running_sum(const Graph *graph, const Node *node) {
    return node->op == OP_ADD && type_bytes(node->type) >= LARGE_SUM_BYTES &&
           graph->items[node->operands[0]].op != OP_LOAD &&
           graph->items[node->operands[1]].op == OP_MATMUL;
}

static void store_by_need(Storage *storage) {
    const Graph *graph = &storage->graph;
    const int32_t *uses = graph_count_uses(storage->program->arena, graph);
    int32_t *reads = NEW(storage->program->arena, int32_t, storage->program->variables.count);
    bool absorbs = storage->target->prefers & PREFERS_DIRECT_SUMS;
    absorb_concats(storage, uses);
    // Stores come last, so all reads have been counted by then.
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op == OP_LOAD) {
            reads[node->variable] += uses[id];
        } else if (node->op == OP_STORE && !(absorbs && absorb_store(storage, id, uses, reads))) {
            store(storage, node->operands[0]);
            store(storage, node->operands[node->operand_count - 1]);
        } else if (taker_of(storage->target, graph, node)) {
            store_operands(storage, node);
        } else if (node->op == OP_MATMUL) {
            store_factor(storage, node->operands[0]);
            store_factor(storage, node->operands[1]);
        } else if (node->op == OP_EXPAND) {
            store_repeated(storage, node);
        }
        storage->stored[id] |= op_info(node->op)->cost == COST_SWEEP ||
                               (!absorbs && is_running_sum(graph, node)) ||
                               (node->op == OP_CONCAT && node->operand_count >= CONCAT_WIDTH &&
                                !storage->absorbed[id]);
    }
}

static bool is_free(const Node *node) {
    return node->operand_count && op_info(node->op)->cost == COST_FREE;
}

// A kernel that multiplies across channels reads overlapping windows, for each block of filters.
static bool rereads_windows(const Graph *graph, const Node *node) {
    return op_is_convolution(node->op) && convolution_of(graph, node).weight.sizes[1] > WIDE_FILTER;
}

static bool repeats_operand(const Graph *graph, const Node *node, int position) {
    if (rereads_windows(graph, node)) {
        return true;
    }
    if (node->op == OP_PAD || node->op == OP_CONCAT) {
        return false;
    }
    return node->op == OP_SCATTER_ADD ? position == 1
                                      : type_elements(graph->items[node->operands[position]].type) <
                                            type_elements(node->type);
}

// How often one pass over the node takes each element of an operand.
static double count_takings(const Graph *graph, const Node *node, int position) {
    if (node->op == OP_SCATTER_ADD && position == 1) {
        return INFINITY;
    }
    if (rereads_windows(graph, node)) {
        return WINDOW_READS;
    }
    bool picks = op_is_view(node->op) || repeats_operand(graph, node, position);
    return picks ? (double)type_elements(node->type) /
                       (double)type_elements(graph->items[node->operands[position]].type)
                 : 1;
}

// Views cost nothing, so the demand on one falls on its operand.
static Demand *find_demands(const Storage *storage) {
    const Graph *graph = &storage->graph;
    Demand *demands = NEW(storage->program->arena, Demand, graph->count);
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        Demand own =
            is_free(node) && !storage->stored[id] ? demands[id] : (Demand){.count = 1, .times = 1};
        const Taker *taker = taker_of(storage->target, graph, node);
        for (int i = 0; i < count_read(node) && node->op != OP_STORE; i++) {
            double takings = taker_takings(taker, graph, node, i);
            Demand *demand = &demands[node->operands[i]];
            demand->count = (int32_t)min_of(demand->count + own.count, 2);
            demand->repeated |= own.repeated || takings > 1 || repeats_operand(graph, node, i);
            demand->times += own.times * (takings > 0 ? takings : count_takings(graph, node, i));
        }
    }
    return demands;
}

static int32_t cost_of(const Node *node) {
    OpCost cost = op_info(node->op)->cost;
    return (int32_t)cost * (cost == COST_DIVISION && node->type.dtype != DTYPE_F32 ? 2 : 1);
}

static void add_source(Expression *expression, NodeId source) {
    for (int i = 0; i < expression->source_count; i++) {
        if (expression->sources[i] == source) {
            return;
        }
    }
    if (expression->source_count <= MOST_SOURCES) {
        expression->sources[expression->source_count++] = source;
    }
}

// The elementwise nodes below a node take their operands at its own position, so each of those is
// computed once however many paths lead to it.
static void add_costs(const Storage *storage, NodeId top, NodeId id, Expression *all) {
    const Node *node = &storage->graph.items[id];
    all[top].cost += cost_of(node);
    all[top].nodes++;
    for (int i = 0; i < count_read(node); i++) {
        NodeId operand = node->operands[i];
        if (all[operand].counted_for == top) {
            continue;
        }
        all[operand].counted_for = top;
        if (op_is_elementwise(node->op) && op_is_elementwise(storage->graph.items[operand].op) &&
            !storage->stored[operand] && !storage->absorbed[operand]) {
            add_costs(storage, top, operand, all);
        } else {
            all[top].cost += all[operand].cost;
            all[top].nodes += all[operand].nodes;
        }
    }
}

static void inline_operands(const Storage *storage, NodeId id, Expression *all) {
    const Node *node = &storage->graph.items[id];
    add_costs(storage, id, id, all);
    for (int i = 0; i < count_read(node); i++) {
        const Expression *operand = &all[node->operands[i]];
        bool is_slight =
            node->op == OP_EXPAND && count_takings(&storage->graph, node, i) >= SLIGHT_SOURCE;
        for (int j = 0; j < operand->source_count && !is_slight; j++) {
            add_source(&all[id], operand->sources[j]);
        }
        all[id].reads_temporary |= operand->reads_temporary;
    }
}

// Whether computing the value reads clearly more bytes than loading it would. This keeps the 16-bit
// side of a cast, and a mask rather than the values that it came from.
static bool reads_more(const Storage *storage, NodeId id, const Expression *expression) {
    if (expression->source_count > MOST_SOURCES) {
        return true;
    }
    Type type = storage->graph.items[id].type;
    int64_t bytes[MOST_SOURCES];
    int64_t total = 0;
    for (int i = 0; i < expression->source_count; i++) {
        Type source = storage->graph.items[expression->sources[i]].type;
        bytes[i] = min_of(type_elements(source), type_elements(type)) * dtype_size(source.dtype);
        total += bytes[i];
    }
    for (int i = 0; i < expression->source_count && 4 * total > 5 * type_bytes(type); i++) {
        total -= is_read_anyway(storage, expression->sources[i], id) ? bytes[i] : 0;
    }
    return 4 * total > 5 * type_bytes(type);
}

// Storing it would put a launch before its users. The factor that unscales gradients is one.
static bool is_ready_scalar(const Node *node, const Expression *expression) {
    return type_elements(node->type) == 1 && expression->cost <= MOST_SCALAR_COST &&
           expression->source_count <= MOST_SOURCES && !expression->reads_temporary;
}

// The reduction's own kernel can do that, and then write fewer bytes.
static bool narrows_reduction(const Graph *graph, const Node *node) {
    const Node *from = &graph->items[graph_skip_reshapes(graph, node->operands[0])];
    return node->op == OP_CAST && op_info(from->op)->form == FORM_REDUCTION &&
           dtype_size(node->type.dtype) < dtype_size(from->type.dtype);
}

// The slope of an activation can take the place of its input, if the product that makes that input
// computes the activation too. The two then share their exponential.
static bool replaces_source(const Storage *storage, NodeId id, const Expression *expression) {
    if (expression->source_count != 1 || expression->cost < COST_SERIES) {
        return false;
    }
    const Graph *graph = &storage->graph;
    const Node *source = &graph->items[expression->sources[0]];
    return source->op == OP_MATMUL && !taker_of(storage->target, graph, source) &&
           type_bytes(graph->items[id].type) <= type_bytes(source->type) &&
           is_only_mapped(storage, expression->sources[0], id);
}

static bool is_worth_storing(const Storage *storage, NodeId id, const Expression *expression,
                             Demand demand) {
    const Node *node = &storage->graph.items[id];
    if (expression->nodes > MOST_NODES) {
        return node->op != OP_RESHAPE;
    }
    if (is_free(node) || !node->operand_count) {
        return false;
    }
    if (!(storage->target->prefers & PREFERS_FUSION)) {
        return true;
    }
    if (is_ready_scalar(node, expression)) {
        return false;
    }
    // Windows that overlap a little are cheaper to compute again than to store.
    if (demand.repeated && expression->cost > MOST_REPEATED_COST &&
        expression->cost * (demand.times - 1) > MOST_SHARED_COST) {
        return true;
    }
    if (narrows_reduction(&storage->graph, node) || replaces_source(storage, id, expression)) {
        return true;
    }
    bool is_small = type_bytes(node->type) <= SMALL_BYTES;
    return demand.count > 1 && (expression->cost > (is_small ? COST_SERIES : MOST_SHARED_COST) ||
                                reads_more(storage, id, expression));
}

static void store_by_cost(Storage *storage) {
    const Graph *graph = &storage->graph;
    const Demand *demands = find_demands(storage);
    Expression *expressions = NEW(storage->program->arena, Expression, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op != OP_STORE && !storage->absorbed[id]) {
            inline_operands(storage, id, expressions);
            storage->stored[id] |= is_worth_storing(storage, id, &expressions[id], demands[id]);
        }
        if (home_of(storage, id) != NONE) {
            expressions[id] =
                (Expression){.nodes = 1, storage->stored[id], .source_count = 1, {id}};
        }
    }
}

Storage choose_storage(const Draft *draft) {
    Arena *arena = draft->program->arena;
    int32_t count = draft->graph.count;
    Storage storage = {draft->program,
                       draft->target,
                       draft->graph,
                       .stored = NEW(arena, bool, count),
                       .absorbed = NEW(arena, bool, count),
                       .places = NEW(arena, Place, count),
                       .parts = NEW(arena, Ids, count),
                       .users = NEW(arena, Ids, count)};
    for (NodeId id = 0; id < count; id++) {
        storage.places[id].home = draft->program->variables.count + id;
        for (int i = 0; i < count_read(&draft->graph.items[id]); i++) {
            PUSH(arena, storage.users[draft->graph.items[id].operands[i]], id);
        }
    }
    store_by_need(&storage);
    store_by_cost(&storage);
    return storage;
}
