#include "ir/attention.h"

#include <math.h>

AttentionSizes attention_sizes(const Graph *graph, const Node *node) {
    const int64_t *q = graph->items[node->operands[OPERAND_Q]].type.sizes;
    const int64_t *v = graph->items[node->operands[OPERAND_V]].type.sizes;
    return (AttentionSizes){q[0], q[1], q[2], q[3], v[1], v[2], v[3]};
}

Type attention_square(AttentionSizes sizes) {
    return TYPE(DTYPE_F32, sizes.count, sizes.heads, sizes.time, sizes.keys);
}

Type attention_result(const Graph *graph, const Node *node) {
    if (node->op == OP_ATTENTION_GRADIENT) {
        return graph->items[node->operands[node->attributes[ATTRIBUTE_OF]]].type;
    }
    AttentionSizes sizes = attention_sizes(graph, node);
    if (node->op == OP_ATTENTION_NORM) {
        return TYPE(DTYPE_F32, sizes.count, sizes.heads, sizes.time, 2);
    }
    DType dtype = graph->items[node->operands[OPERAND_Q]].type.dtype;
    return TYPE(dtype, sizes.count, sizes.time, sizes.heads, sizes.value_width);
}

double attention_scale(AttentionSizes sizes) {
    return 1 / sqrt((double)sizes.width);
}

int attention_reach_position(const Node *node) {
    int fewest = op_info(node->op)->fewest_operands;
    return node->operand_count > fewest ? fewest : NONE;
}

Type attention_reach(AttentionSizes sizes) {
    return TYPE(DTYPE_I32, sizes.count, sizes.time + sizes.keys, 2);
}

int attention_continuing_axis(int position, int axis) {
    static const int axes[ATTENTION_OPERANDS + 1][4] = {
        [OPERAND_Q] = {0, 1, 2, NONE},    [OPERAND_K] = {0, NONE, 2, NONE},
        [OPERAND_V] = {0, NONE, 2, 3},    [OPERAND_BIAS] = {0, 2, 1, NONE},
        [OPERAND_KEPT] = {0, 2, 1, NONE}, [ATTENTION_OPERANDS] = {0, NONE, NONE},
    };
    return axes[position][axis];
}
