#include "passes/plan/kernel/spread.h"

#include "passes/plan/rewrite/steps.h"

enum {
    SHORTEST_LINE = 16 // A row of fewer would not fill the vectors.
};

int64_t spread_line(const Storage *storage, NodeId id) {
    const Node *node = &storage->graph.items[id];
    if (!(storage->target->prefers & PREFERS_FUSION) || !has_equal_parts(&storage->graph, node)) {
        return 0;
    }
    int axis = (int)node->attributes[ATTRIBUTE_AXIS];
    int64_t line = type_span(node->type, axis, node->type.rank) / node->operand_count;
    return line < SHORTEST_LINE ? 0 : line;
}

Write spread_part(Scalariser *s, NodeId id, int part) {
    const Node *node = &s->storage->graph.items[id];
    Indices *indices = &s->kernel->indices;
    IndexId point = scalariser_point(s);
    Around around = {.along = index_constant(indices, part),
                     .inner_size = spread_line(s->storage, id)};
    around.outer = index_quotient(indices, point, around.inner_size);
    around.inner = index_remainder(indices, point, around.inner_size);
    Write write = {.index = put_together(indices, around, node->operand_count), .condition = NONE};
    write.value = scalarise(s, node->operands[part], point);
    return write;
}
