// Works out, for each node, whether it depends on a variable and where its rows lie.
//
// Rows are followed as a stride through the elements rather than as an axis, since a reshape keeps
// the one and not the other. Whether short micro-batches are safe is for mask_rows to decide.
#include "ir/attention.h"
#include "ir/language/expander.h"

// The axis along which the row changes.
static int row_axis(Type type, int64_t stride) {
    int axis = type.rank - 1;
    while (axis > 0 && stride >= type_span(type, axis, type.rank)) {
        axis--;
    }
    return axis;
}

static int64_t stride_of(Type type, int axis) {
    return type_span(type, axis + 1, type.rank);
}

// Whether that axis alone tells the row, and runs through all rows a whole number of times.
static bool is_aligned(Type type, int64_t stride, int64_t batch) {
    int axis = row_axis(type, stride);
    int64_t run = stride / stride_of(type, axis);
    return stride % stride_of(type, axis) == 0 && type.sizes[axis] % run == 0 &&
           type.sizes[axis] / run % batch == 0;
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
    if (node->op == OP_GATHER) {
        int gathered = (int)node->attributes[ATTRIBUTE_AXIS];
        if (position == 1) {
            return gathered;
        }
        return axis == gathered ? NONE : axis;
    }
    return axis;
}

// The rows that the node has from one operand.
static Facts carry_rows(const Expander *expander, const Node *node, int position) {
    Facts facts = expander->now.facts.items[node->operands[position]];
    if (!facts.row_stride || op_is_elementwise(node->op) || node->op == OP_RESHAPE ||
        node->op == OP_CHECK_INDEX || node->op == OP_CUSTOM) {
        return facts;
    }
    Type from = type_at(expander, node->operands[position]);
    int axis = row_axis(from, facts.row_stride);
    int next = continuing_axis(node, position, axis);
    int64_t run = facts.row_stride / stride_of(from, axis);
    if (next == NONE || node->type.sizes[next] <= run) {
        return (Facts){0};
    }
    facts.shuffled |= node->type.sizes[next] != from.sizes[axis] ||
                      !is_aligned(from, facts.row_stride, expander->program->settings.batch);
    facts.row_stride = run * stride_of(node->type, next);
    return facts;
}

static Facts work_out(const Expander *expander, const Node *node) {
    Facts facts = {.copy = NONE, .varies = op_names_variable(node->op)};
    if (node->op == OP_LOAD && node->type.rank && node->type.sizes[0] > 1 &&
        expander->program->variables.items[node->variable].role == ROLE_BATCH) {
        facts.row_stride = stride_of(node->type, 0);
    }
    int count = node->op == OP_CUSTOM ? 1 : node->operand_count;
    for (int i = 0; !op_is_effect(node->op) && i < count; i++) {
        facts.varies |= expander->now.facts.items[node->operands[i]].varies;
        Facts carried = carry_rows(expander, node, i);
        if (carried.row_stride) {
            facts.row_stride = facts.row_stride ? facts.row_stride : carried.row_stride;
            facts.shuffled |= carried.shuffled || carried.row_stride != facts.row_stride;
        }
    }
    return facts;
}

Facts *facts_of(Expander *expander, NodeId node) {
    while (expander->now.facts.count <= node) {
        Facts facts = work_out(expander, node_at(&expander->builder, expander->now.facts.count));
        PUSH(expander->arena, expander->now.facts, facts);
    }
    return &expander->now.facts.items[node];
}

NodeId build_row_numbers(Expander *expander, NodeId node) {
    Facts facts = *facts_of(expander, node);
    Type type = type_at(expander, node);
    int64_t batch = expander->program->settings.batch;
    if (!facts.row_stride || facts.shuffled || !is_aligned(type, facts.row_stride, batch)) {
        return NONE;
    }
    int axis = row_axis(type, facts.row_stride);
    int64_t run = facts.row_stride / stride_of(type, axis);
    Builder *builder = builder_of(expander);
    NodeId numbers = build_reshape(builder, build_iota(builder, batch), TYPE(DTYPE_I32, batch, 1));
    numbers =
        build_expand(builder, numbers, TYPE(DTYPE_I32, type.sizes[axis] / run / batch, batch, run));
    for (int other = 0; other < type.rank; other++) {
        type.sizes[other] = other == axis ? type.sizes[axis] : 1;
    }
    return build_reshape(builder, numbers, type);
}
