// What all steps of a recurrence use gets its gradient as a long sum, with a term from each. Terms
// that are alike become one op on stacks: a weight's products one long product, a bias's sums one
// sum, a table's scatters one scatter, and the padded gradients of slices one concat.
#include "base/integer.h"
#include "passes/plan/rewrite/steps.h"
#include "passes/view_chains.h"

#include <assert.h>
#include <string.h>

enum {
    SPARSEST_PIECES = 4 // Padded pieces are joined if they fill one place in so many.
};

// Terms of one sum that are the same views of the same op. The latest comes first, which in a
// backward pass is the order of time.
typedef struct {
    NodeId sum;
    Ids terms;
} Series;

typedef struct {
    const Program *program;
    const Graph *graph;
    const int32_t *uses;
    const NodeId *recalls;
    bool *is_stacked; // By node: whether a product or a pad takes it, and so a stack is likely to.
    Table keys;
    ARRAY(Series) series;
} Finder;

static const Node *op_of(const Graph *graph, NodeId term) {
    return &graph->items[skip_views(graph, term)];
}

// Joining would copy it.
static bool is_weight(const Finder *finder, NodeId id) {
    const Node *node = &finder->graph->items[id];
    while (op_is_view(node->op) || node->op == OP_CAST) {
        node = &finder->graph->items[node->operands[0]];
    }
    if (node->op != OP_LOAD) {
        return false;
    }
    Role role = finder->program->variables.items[node->variable].role;
    return role == ROLE_PARAMETER || role == ROLE_COPY || role == ROLE_EMA;
}

static bool can_join(const Finder *finder, const Node *node) {
    const Graph *graph = finder->graph;
    if (!node->operand_count || !is_worth_stacking(graph, node->operands[0])) {
        return false;
    }
    const Node *last = &graph->items[node->operands[node->operand_count - 1]];
    if (node->op == OP_MATMUL) {
        return node->type.rank == 2 && is_worth_stacking(graph, node->operands[1]) &&
               !is_weight(finder, node->operands[0]) && !is_weight(finder, node->operands[1]);
    }
    if (node->op == OP_SUM) {
        return node->type.rank && node->type.sizes[0] == 1 &&
               finder->is_stacked[graph_skip_reshapes(graph, node->operands[0])];
    }
    if (node->op == OP_PAD) {
        int64_t length =
            graph->items[node->operands[0]].type.sizes[node->attributes[ATTRIBUTE_AXIS]];
        return last->op == OP_CONSTANT && last->constant.real == 0 &&
               (length == 1 || node->attributes[ATTRIBUTE_STEP] == 1);
    }
    return node->op == OP_SCATTER_ADD && node->attributes[ATTRIBUTE_AXIS] == 0;
}

static void add_term(Finder *finder, NodeId sum, NodeId term) {
    const Graph *graph = finder->graph;
    NodeId id = term;
    while (finder->uses[id] == 1 && op_is_view(graph->items[id].op)) {
        id = graph->items[id].operands[0];
    }
    const Node *node = &graph->items[id];
    if (finder->uses[id] > 1 || !can_join(finder, node)) {
        return;
    }
    Type operand = graph->items[node->operands[0]].type;
    int64_t key[6 + MAX_RANK] = {sum, node->op, node->attributes[0], operand.dtype,
                                 node->op == OP_PAD ? NONE : finder->recalls[id]};
    memcpy(&key[6], operand.sizes, sizeof operand.sizes);
    if (node->op == OP_PAD) {
        key[5] =
            node->attributes[ATTRIBUTE_START] % operand.sizes[node->attributes[ATTRIBUTE_AXIS]];
    }
    Arena *arena = finder->program->scratch;
    int32_t at = table_get(&finder->keys, key, sizeof key);
    if (at == NONE) {
        at = finder->series.count;
        table_set(arena, &finder->keys, key, sizeof key, at);
        PUSH(arena, finder->series, (Series){.sum = sum});
    }
    assert(finder->series.items);
    Ids *terms = &finder->series.items[at].terms;
    if (!terms->count || are_same_views(graph, term, terms->items[0])) {
        PUSH(arena, *terms, term);
    }
}

static void find_series(Finder *finder) {
    const Graph *graph = finder->graph;
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op == OP_MATMUL || node->op == OP_PAD) {
            finder->is_stacked[graph_skip_reshapes(graph, node->operands[0])] = true;
        }
    }
    NodeId *sums = new_id_map(finder->program->scratch, graph->count); // That each is a part of.
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        if (node->op != OP_ADD || node->type.dtype != DTYPE_F32) {
            if (sums[id] != NONE) {
                add_term(finder, sums[id], id);
            }
            continue;
        }
        for (int i = 0; i < node->operand_count; i++) {
            NodeId operand = node->operands[i];
            if (finder->uses[operand] == 1 && graph->items[operand].type.rank == node->type.rank) {
                sums[operand] = sums[id] == NONE ? id : sums[id];
            }
        }
    }
}

// The places along the axis that padded pieces span, as a range whose step is one piece.
static Range find_places(const Graph *graph, Ids terms) {
    const Node *pad = op_of(graph, terms.items[0]);
    int axis = (int)pad->attributes[ATTRIBUTE_AXIS];
    Range places = {axis, INT64_MAX, graph->items[pad->operands[0]].type.sizes[axis], 0};
    int64_t last = 0;
    for (int32_t i = 0; i < terms.count; i++) {
        int64_t start = op_of(graph, terms.items[i])->attributes[ATTRIBUTE_START];
        places.start = min_of(places.start, start);
        last = max_of(last, start);
    }
    places.count = (last - places.start) / places.step + 1;
    return places;
}

static bool is_long(const Graph *graph, Ids terms) {
    return terms.count >= FEWEST_STEPS &&
           (op_of(graph, terms.items[0])->op != OP_PAD ||
            find_places(graph, terms).count <= (int64_t)SPARSEST_PIECES * terms.count);
}

static NodeId join_pads(Rewrite *r, Ids terms) {
    Builder *builder = &r->builder;
    Range places = find_places(&r->old, terms);
    NodeId *parts = new_id_map(builder->program->scratch, places.count);
    for (int32_t i = 0; i < terms.count; i++) {
        const Node *pad = op_of(&r->old, terms.items[i]);
        NodeId *part = &parts[(pad->attributes[ATTRIBUTE_START] - places.start) / places.step];
        NodeId piece = r->moved[pad->operands[0]];
        *part = *part == NONE ? piece : build_binary(builder, OP_ADD, *part, piece);
    }
    for (int64_t i = 0; i < places.count; i++) {
        parts[i] =
            parts[i] == NONE ? build_constant(builder, type_of(builder, parts[0]), 0) : parts[i];
    }
    const Node *pad = op_of(&r->old, terms.items[0]);
    NodeId all = build_concat(builder, parts, (int32_t)places.count, places.axis);
    return build_pad(builder, all, r->moved[pad->operands[1]],
                     (Range){places.axis, places.start, 1, pad->type.sizes[places.axis]});
}

// Matrices that are transposed are joined as they lie.
static NodeId join_operands(Rewrite *r, Ids terms, int position, int axis) {
    Builder *builder = &r->builder;
    NodeId *parts = NEW(builder->program->scratch, NodeId, terms.count);
    int32_t turned = 0;
    for (int32_t i = 0; i < terms.count; i++) {
        const Node *node = op_of(&r->old, terms.items[i]);
        parts[i] = r->moved[node->operands[position]];
        turned += node->op == OP_MATMUL && node_at(builder, parts[i])->op == OP_PERMUTE;
    }
    if (2 * turned < terms.count) {
        return build_concat(builder, parts, terms.count, axis);
    }
    for (int32_t i = 0; i < terms.count; i++) {
        const Node *part = node_at(builder, parts[i]);
        parts[i] = part->op == OP_PERMUTE ? part->operands[0] : build_transpose(builder, parts[i]);
    }
    return build_transpose(builder, build_concat(builder, parts, terms.count, !axis));
}

static NodeId join_terms(Rewrite *r, Ids terms) {
    Node node = *op_of(&r->old, terms.items[0]);
    r->builder.origin = node.origin;
    if (node.op == OP_PAD) {
        return join_pads(r, terms);
    }
    NodeId operands[2];
    for (int i = 0; i < node.operand_count; i++) {
        operands[i] = join_operands(r, terms, i, node.op == OP_MATMUL && i == 0);
    }
    node.operands = operands;
    return build_node(&r->builder, node);
}

// A term that is joined leaves -0 behind, which the simplifier drops after a later stage.
bool join_sums(Draft *draft) {
    Arena *scratch = draft->program->scratch;
    Graph *graph = &draft->graph;
    Finder finder = {draft->program, graph, graph_count_uses(scratch, graph),
                     find_recalls(scratch, graph), .is_stacked = NEW(scratch, bool, graph->count)};
    find_series(&finder);
    bool *is_joined = NEW(scratch, bool, graph->count);
    Ids *joined = NEW(scratch, Ids, graph->count); // By sum: its long series.
    bool joins = false;
    for (int32_t at = 0; at < finder.series.count; at++) {
        Series series = finder.series.items[at];
        if (is_long(graph, series.terms)) {
            PUSH(scratch, joined[series.sum], at);
            for (int32_t i = 0; i < series.terms.count; i++) {
                joins = is_joined[series.terms.items[i]] = true;
            }
        }
    }
    if (!joins) {
        return false;
    }
    NodeId *kept = new_id_map(scratch, graph->count); // By term, to take its views from.
    for (Rewrite r = rewrite_begin(draft->program, graph); rewrite_next(&r);) {
        if (is_joined[r.at]) {
            kept[r.at] = rewrite_keep(&r);
            rewrite_replace(&r, build_constant(&r.builder, r.node.type, -0.0));
        }
        for (int32_t i = 0; i < joined[r.at].count; i++) {
            NodeId sum = i ? r.moved[r.at] : rewrite_keep(&r);
            Ids terms = finder.series.items[joined[r.at].items[i]].terms;
            NodeId term = build_same_views(&r.builder, kept[terms.items[0]], join_terms(&r, terms));
            rewrite_replace(&r, build_binary(&r.builder, OP_ADD, sum, term));
        }
    }
    return true;
}
