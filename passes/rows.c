#include "passes/rows.h"

#include "ir/attention.h"

#include <string.h>

// The rows inside one axis, which may hold more, as in [batch * time]: they are `step` apart.
typedef struct {
    int axis; // NONE where they straddle axes.
    int64_t step;
} Place;

static const Place lost = {.axis = NONE};

static Place find_place(Type type, int64_t stride, int64_t batch) {
    for (int axis = 0; axis < type.rank; axis++) {
        int64_t inner = type_span(type, axis + 1, type.rank);
        if (stride % inner == 0 && type.sizes[axis] % (stride / inner * batch) == 0) {
            return (Place){axis, stride / inner};
        }
    }
    return lost;
}

// Where the rows of the operand at `position` lie in the result.
static Place move_place(const Node *node, int position, Type from, Place place) {
    int rank = node->type.rank;
    if (node->op == OP_PERMUTE) {
        int axis = 0;
        while (node->attributes[axis] != place.axis) {
            axis++;
        }
        return (Place){axis, place.step};
    }
    if (node->op == OP_MATMUL) {
        return place.axis == (position == 0 ? rank - 1 : rank - 2) ? lost : place;
    }
    if (node->op == OP_ATTENTION) {
        int axis = attention_continuing_axis(position, place.axis);
        // A head of k or v may serve several of the result's.
        return axis == NONE
                   ? lost
                   : (Place){axis, place.step * node->type.sizes[axis] / from.sizes[place.axis]};
    }
    if (node->op == OP_GATHER && position == 1) {
        return (Place){(int)node->attributes[ATTRIBUTE_AXIS], place.step};
    }
    bool works_along = strncmp(op_info(node->op)->attributes, "axis", 4) == 0 &&
                       ((position == 1 && node->op == OP_SCATTER_ADD) ||
                        node->attributes[ATTRIBUTE_AXIS] == place.axis);
    return works_along || node->type.sizes[place.axis] != from.sizes[place.axis] ? lost : place;
}

// The stride in the node's result of the rows of one operand, or 0 where they are lost.
static int64_t move_stride(const Node *node, int position, Type from, int64_t stride,
                           int64_t batch) {
    OpForm form = op_info(node->op)->form;
    if (op_is_elementwise(node->op) || node->op == OP_RESHAPE || form == FORM_MARKER ||
        form == FORM_EFFECT) {
        return stride;
    }
    Place place = find_place(from, stride, batch);
    if (place.axis == NONE || form == FORM_PROTOCOL) {
        return 0;
    }
    place = move_place(node, position, from, place);
    if (place.axis == NONE) {
        return 0;
    }
    return place.step * type_span(node->type, place.axis + 1, node->type.rank);
}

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
            operand.stride = move_stride(node, i, from, operand.stride, batch);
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
