#include "passes/plan/kernel/convolve.h"

#include "ir/convolution.h"

int64_t convolve_columns(const Node *node) {
    int rank = node->type.rank;
    return type_span(node->type, node->op == OP_CONVOLUTION_WEIGHT ? 2 : rank - 1, rank);
}

static IndexId weight_position(Scalariser *s, const Node *node) {
    Indices *indices = &s->kernel->indices;
    Convolution c = convolution_of(&s->storage->graph, node);
    int64_t filter = type_span(c.weight, 1, c.weight.rank);
    IndexId row = scalariser_loop(s, LOOP_ROW);
    IndexId column = scalariser_loop(s, LOOP_COLUMN);
    if (node->op == OP_CONVOLUTION) {
        return index_multiply_add(indices, column, filter, row);
    }
    int64_t ins = c.weight.sizes[1];
    int64_t taps = filter / ins;
    IndexId group = index_quotient(indices, column, ins);
    IndexId out = index_multiply_add(indices, group, c.weight.sizes[0] / convolution_groups(&c),
                                     index_quotient(indices, row, taps));
    IndexId pair = index_multiply_add(indices, out, ins, index_remainder(indices, column, ins));
    return index_multiply_add(indices, pair, taps, index_remainder(indices, row, taps));
}

ValueId convolve_operand(Scalariser *s, const Node *node, int position) {
    int64_t rows = s->extents[LOOP_ROW];
    int64_t columns = s->extents[LOOP_COLUMN];
    NodeId id = node->operands[position];
    Type type = s->storage->graph.items[id].type;
    bool is_weight = convolution_part(node->op, position) == CONVOLVED_WEIGHT;
    s->extents[LOOP_COLUMN] = is_weight ? convolve_columns(node) : type.sizes[type.rank - 1];
    s->extents[LOOP_ROW] = type_elements(type) / s->extents[LOOP_COLUMN];
    ValueId value = scalarise(s, id, is_weight ? weight_position(s, node) : scalariser_point(s));
    s->extents[LOOP_ROW] = rows;
    s->extents[LOOP_COLUMN] = columns;
    return value;
}

ValueId convolve_points(Scalariser *s, const Node *node) {
    Whole *whole = &s->kernel->whole;
    for (int i = 0; i < node->operand_count; i++) {
        WholeTensor operand = {NONE, convolve_operand(s, node, i),
                               strided_dense(s->storage->graph.items[node->operands[i]].type)};
        PUSH(s->arena, whole->operands, operand);
    }
    s->extents[LOOP_COLUMN] = convolve_columns(node);
    s->extents[LOOP_ROW] = type_elements(node->type) / s->extents[LOOP_COLUMN];
    ValueId sum = scalariser_add(s, (Value){.kind = VALUE_PRODUCT, .dtype = DTYPE_F32});
    WholeResult result = {*node, .tensor = {NONE, sum, strided_dense(node->type)}};
    result.node.operands = NULL;
    PUSH(s->arena, whole->results, result);
    if (node->type.dtype == DTYPE_F32) {
        return sum;
    }
    return scalariser_add(s, (Value){VALUE_APPLY, OP_CAST, node->type.dtype, 1, .operands = {sum}});
}
