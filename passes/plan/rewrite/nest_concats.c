// A kernel tries every operand of a `concat` at every element, so a wide one would cost their
// number squared. It becomes a tree of narrow ones, whose inner nodes storage.c stores. Scalars and
// the parts of a stack need none of this: they are written where they belong.
#include "base/integer.h"
#include "passes/plan/rewrite/steps.h"

static bool is_too_wide(const Draft *draft, const Graph *graph, const Node *node) {
    return node->op == OP_CONCAT && node->operand_count > 2 * CONCAT_WIDTH &&
           type_elements(node->type) > node->operand_count &&
           !((draft->target->prefers & PREFERS_FUSION) && is_stack(graph, node));
}

static void nest(Rewrite *r) {
    NodeId *operands = r->operands.items;
    while (r->node.operand_count > 2 * CONCAT_WIDTH) {
        int32_t count = r->node.operand_count;
        r->node.operand_count = 0;
        for (int32_t first = 0; first < count; first += CONCAT_WIDTH) {
            int32_t width = (int32_t)min_of(count - first, CONCAT_WIDTH);
            NodeId part = build_concat(&r->builder, operands + first, width,
                                       (int)r->node.attributes[ATTRIBUTE_AXIS]);
            operands[r->node.operand_count++] = part;
        }
    }
}

bool nest_concats(Draft *draft) {
    bool nests = false;
    for (NodeId id = 0; id < draft->graph.count; id++) {
        nests |= is_too_wide(draft, &draft->graph, &draft->graph.items[id]);
    }
    if (!nests) {
        return false;
    }
    for (Rewrite r = rewrite_begin(draft->program, &draft->graph); rewrite_next(&r);) {
        if (is_too_wide(draft, &r.old, &r.old.items[r.at])) {
            nest(&r);
        }
    }
    return true;
}
