#include "ir/rows.h"

#include "ir/attention.h"

static int64_t stride_of(Type type, int axis) {
    return type_span(type, axis + 1, type.rank);
}

RowAxis find_row_axis(Type type, int64_t stride, int64_t batch) {
    int axis = type.rank - 1;
    while (axis > 0 && stride >= type_span(type, axis, type.rank)) {
        axis--;
    }
    int64_t run = stride / stride_of(type, axis);
    bool is_aligned = stride % stride_of(type, axis) == 0 && type.sizes[axis] % run == 0 &&
                      type.sizes[axis] / run % batch == 0;
    return (RowAxis){axis, run, is_aligned};
}

// The axis of the result that continues an axis of the operand at that position, or NONE.
static int continuing_axis(const Node *node, int position, int axis) {
    if (node->op == OP_PERMUTE) {
        int found = 0;
        while (node->attributes[found] != axis) {
            found++;
        }
        return found;
    }
    if (node->op == OP_MATMUL) {
        return axis == node->type.rank - 1 - position ? NONE : axis;
    }
    if (node->op == OP_ATTENTION) {
        return attention_continuing_axis(position, axis);
    }
    if (node->op == OP_GATHER || node->op == OP_SCATTER_ADD) {
        int indexed = (int)node->attributes[ATTRIBUTE_AXIS];
        if (position == 1) {
            return node->op == OP_GATHER ? indexed : NONE;
        }
        return axis == indexed ? NONE : axis;
    }
    return op_info(node->op)->form == FORM_PROTOCOL ? NONE : axis;
}

RowStride carry_rows(const Node *node, int position, Type from, RowStride rows, int64_t batch) {
    if (!rows.stride || op_is_elementwise(node->op) || op_is_effect(node->op) ||
        node->op == OP_RESHAPE || op_info(node->op)->form == FORM_MARKER) {
        return rows;
    }
    RowAxis old = find_row_axis(from, rows.stride, batch);
    int axis = continuing_axis(node, position, old.axis);
    if (axis == NONE || node->type.sizes[axis] <= old.run) {
        return (RowStride){0};
    }
    // A head of k or v may serve several of the result's.
    int64_t repeats = node->op == OP_ATTENTION ? node->type.sizes[axis] / from.sizes[old.axis] : 1;
    bool keeps_rows = old.is_aligned && node->type.sizes[axis] == from.sizes[old.axis] * repeats;
    return (RowStride){old.run * repeats * stride_of(node->type, axis),
                       rows.shuffled || !keeps_rows};
}
