#include "passes/rows.h"

#include "ir/rows.h"

static Rows trace_node(const Graph *graph, const Node *node, const Rows *all, int64_t batch) {
    Rows rows = {.kind = node->op == OP_INCOMING ? ROWS_BACKWARD : ROWS_ABSENT};
    int count = node->op == OP_CUSTOM ? 1 : node->operand_count;
    for (int i = 0; i < count; i++) {
        Rows operand = all[node->operands[i]];
        if (operand.kind == ROWS_BACKWARD) {
            return operand;
        }
        if (operand.kind == ROWS_TRACED) {
            Type from = graph->items[node->operands[i]].type;
            RowStride moved = carry_rows(node, i, from, (RowStride){operand.stride, false}, batch);
            operand.stride = moved.shuffled ? 0 : moved.stride;
            operand.kind = operand.stride ? ROWS_TRACED : ROWS_MIXED;
            rows.meets |= !operand.stride || (rows.stride && rows.stride != operand.stride);
        }
        if (operand.kind > rows.kind) {
            rows.kind = operand.kind;
            rows.stride = operand.stride;
        }
    }
    return rows;
}

Rows *trace_rows(const Program *program, const Graph *graph) {
    int64_t batch = program->settings.batch;
    Rows *all = NEW(program->scratch, Rows, graph->count);
    for (NodeId id = 0; id < graph->count && batch > 1; id++) {
        const Node *node = &graph->items[id];
        if (node->op == OP_LOAD && node->type.rank > 0 &&
            program->variables.items[node->variable].role == ROLE_BATCH) {
            all[id] = (Rows){.kind = ROWS_TRACED, .stride = type_elements(node->type) / batch};
        } else {
            all[id] = trace_node(graph, node, all, batch);
        }
    }
    return all;
}
