// A frozen weight that the model decodes into more bytes, as from u8, would stay decoded from its
// forward product to its backward one, and so would all the others. Instead it is decoded anew for
// a product wherever another weight has been since. The schedule puts each just before its use.
#include "base/integer.h"
#include "passes/plan/rewrite/stages.h"
#include "passes/view_chains.h"

enum {
    DEEPEST_DECODING = 200 // Which bounds the recursion.
};

// How a node comes of frozen weights and constants alone.
typedef struct {
    int32_t depth;  // Past DEEPEST_DECODING, it does not.
    NodeId weight;  // The load of the largest one, or NONE.
    int64_t bytes;  // Of that.
    NodeId decoded; // The node's last copy.
} Decoding;

bool is_frozen(const Variable *variable) {
    return !variable->trained && (variable->role == ROLE_PARAMETER ||
                                  variable->role == ROLE_STATE || variable->role == ROLE_PACKED);
}

static Decoding trace(const Program *program, const Graph *graph, const Decoding *all, NodeId id) {
    const Node *node = &graph->items[id];
    bool is_load = node->op == OP_LOAD;
    bool may_repeat =
        is_load ? is_frozen(&program->variables.items[node->variable])
                : op_info(node->op)->cost < COST_SWEEP || op_info(node->op)->form == FORM_REDUCTION;
    Decoding own = {may_repeat ? 0 : DEEPEST_DECODING + 1, is_load ? id : NONE,
                    is_load ? type_bytes(node->type) : 0, NONE};
    for (int i = 0; i < node->operand_count; i++) {
        Decoding from = all[node->operands[i]];
        own.depth = (int32_t)max_of(own.depth, from.depth + 1);
        own.weight = from.bytes > own.bytes ? from.weight : own.weight;
        own.bytes = max_of(own.bytes, from.bytes);
    }
    return own;
}

// Copies from `first` on are still in use.
static NodeId decode(Rewrite *r, Decoding *all, NodeId id, NodeId first) {
    Node node = r->old.items[id];
    if (node.operand_count && all[id].decoded < first) {
        NodeId *operands = NEW(r->builder.program->scratch, NodeId, node.operand_count);
        for (int i = 0; i < node.operand_count; i++) {
            operands[i] = decode(r, all, node.operands[i], first);
        }
        node.operands = operands;
        all[id].decoded = build_node(&r->builder, node);
    }
    return node.operand_count ? all[id].decoded : r->moved[id];
}

bool decode_weights(Draft *draft) {
    Decoding *all = NEW(draft->program->scratch, Decoding, draft->graph.count);
    NodeId weight = NONE;
    NodeId first = 0;
    for (Rewrite r = rewrite_begin(draft->program, &draft->graph); rewrite_next(&r);) {
        all[r.at] = trace(draft->program, &r.old, all, r.at);
        for (int i = 0; i < 2 && op_is_product(r.node.op); i++) {
            NodeId factor = r.old.items[r.at].operands[i];
            Decoding decoding = all[factor];
            int64_t bytes = type_bytes(r.old.items[skip_views(&r.old, factor)].type);
            if (decoding.depth <= DEEPEST_DECODING && decoding.weight != NONE &&
                4 * bytes > 5 * decoding.bytes && draft->graph.count < MAX_LOWERED_NODES) {
                first = decoding.weight == weight ? first : draft->graph.count;
                weight = decoding.weight;
                r.operands.items[i] = decode(&r, all, factor, first);
            }
        }
    }
    return weight != NONE;
}
