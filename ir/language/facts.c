// Works out, for each node, whether it depends on a variable and where its rows lie. Whether short
// micro-batches are safe is for mask_rows to decide.
#include "ir/language/expander.h"

static Facts work_out(const Expander *expander, const Node *node) {
    Facts facts = {.copy = NONE, .varies = op_names_variable(node->op)};
    if (node->op == OP_LOAD && node->type.rank && node->type.sizes[0] > 1 &&
        expander->program->variables.items[node->variable].role == ROLE_BATCH) {
        facts.rows.stride = type_span(node->type, 1, node->type.rank);
        facts.from_rows = true;
    }
    int count = node->op == OP_CUSTOM ? 1 : node->operand_count;
    for (int i = 0; !op_is_effect(node->op) && i < count; i++) {
        Facts operand = expander->now.facts.items[node->operands[i]];
        facts.varies |= operand.varies;
        facts.from_rows |= operand.from_rows;
        RowStride carried = carry_rows(node, i, type_at(expander, node->operands[i]), operand.rows,
                                       expander->program->settings.batch);
        if (carried.stride) {
            facts.rows.stride = facts.rows.stride ? facts.rows.stride : carried.stride;
            facts.rows.shuffled |= carried.shuffled || carried.stride != facts.rows.stride;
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

bool has_lost_rows(Expander *expander, Value value) {
    const Facts *facts = value.kind == VALUE_TENSOR ? facts_of(expander, value.node) : NULL;
    return facts && facts->from_rows && !facts->rows.stride;
}

NodeId build_row_numbers(Expander *expander, NodeId node) {
    RowStride rows = facts_of(expander, node)->rows;
    Type type = type_at(expander, node);
    int64_t batch = expander->program->settings.batch;
    RowAxis along = rows.stride ? find_row_axis(type, rows.stride, batch) : (RowAxis){0};
    if (rows.shuffled || !along.is_aligned) {
        return NONE;
    }
    int64_t rounds = type.sizes[along.axis] / along.run / batch;
    Builder *builder = builder_of(expander);
    NodeId numbers = build_reshape(builder, build_iota(builder, batch), TYPE(DTYPE_I32, batch, 1));
    numbers = build_expand(builder, numbers, TYPE(DTYPE_I32, rounds, batch, along.run));
    for (int other = 0; other < type.rank; other++) {
        type.sizes[other] = other == along.axis ? type.sizes[other] : 1;
    }
    return build_reshape(builder, numbers, type);
}
