// A CPU's product packs its right side, which with few rows on the left takes a third of its time.
// A recurrence has one such product for each step, all by one weight. That weight is copied once
// into panels as wide as a cache line, and the products get a view of the copy, which their kernel
// reads in place.
#include "base/integer.h"
#include "passes/plan/rewrite/stages.h"

enum {
    MOST_ROWS = 128,
    FEWEST_PRODUCTS = 8,   // A map makes the copy, and is slower at it than a product.
    MOST_BYTES = 64 << 20, // Of a weight, whose copy adds to the step's memory.
    PANEL_BYTES = 64,
};

static int64_t panel_width(Type factor) {
    return PANEL_BYTES / dtype_size(factor.dtype);
}

static bool could_share(const Graph *graph, const Node *node) {
    if (node->op != OP_MATMUL || node->type.rank != 2 || node->type.sizes[0] > MOST_ROWS) {
        return false;
    }
    Type factor = graph->items[node->operands[1]].type;
    return factor.sizes[1] > panel_width(factor) && type_bytes(factor) <= MOST_BYTES;
}

const bool *find_sharing_products(Arena *arena, const Graph *graph) {
    int32_t *users = NEW(arena, int32_t, graph->count);
    for (const Node *node = graph->items; node < graph->items + graph->count; node++) {
        if (could_share(graph, node)) {
            users[node->operands[1]]++;
        }
    }
    bool *shares = NEW(arena, bool, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        shares[id] = could_share(graph, node) && users[node->operands[1]] >= FEWEST_PRODUCTS;
    }
    return shares;
}

// The `detach` is what gets stored, since it is no view.
static NodeId build_panels(Builder *builder, NodeId factor) {
    const int64_t swap[] = {1, 0, 2};
    Type type = type_of(builder, factor);
    int64_t k = type.sizes[0];
    int64_t n = type.sizes[1];
    int64_t width = panel_width(type);
    int64_t padded = round_up(n, width);
    NodeId x = build_zero_pad(builder, factor, (Range){1, 0, 1, padded});
    x = build_reshape(builder, x, TYPE(type.dtype, k, padded / width, width));
    x = build_unary(builder, OP_DETACH, build_permute(builder, x, swap));
    x = build_reshape(builder, build_permute(builder, x, swap), TYPE(type.dtype, k, padded));
    return build_slice(builder, x, (Range){1, 0, 1, n});
}

bool pack_factors(Draft *draft) {
    const bool *shares = find_sharing_products(draft->program->scratch, &draft->graph);
    NodeId *packed = new_id_map(draft->program->scratch, draft->graph.count);
    bool changes = false;
    for (Rewrite r = rewrite_begin(draft->program, &draft->graph); rewrite_next(&r);) {
        if (shares[r.at]) {
            NodeId *panels = &packed[r.old.items[r.at].operands[1]];
            *panels = *panels == NONE ? build_panels(&r.builder, r.node.operands[1]) : *panels;
            r.operands.items[1] = *panels;
            changes = true;
        }
    }
    return changes;
}
