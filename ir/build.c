#include "ir/build.h"

#include <assert.h>
#include <math.h>

const Node *node_at(const Builder *builder, NodeId id) {
    assert(id >= 0 && id < builder->graph->count);
    return &builder->graph->items[id];
}

Type type_of(const Builder *builder, NodeId id) {
    return node_at(builder, id)->type;
}

NodeId build_node(Builder *builder, Node node) {
    Arena *arena = builder->program->scratch;
    node.operands = arena_copy(arena, node.operands, (size_t)node.operand_count * sizeof(NodeId));
    node.origin = node.origin ? node.origin : builder->origin;
    node.segment = node.segment ? node.segment : builder->segment;
    node.maker = node.maker ? node.maker : builder->maker;
    node.maker = node.maker ? node.maker : stage_as_maker(builder->program->stage);
    node.variable = op_names_variable(node.op) ? node.variable : NONE;
    PUSH(arena, *builder->graph, node);
    return builder->graph->count - 1;
}

NodeId build_label(Builder *builder, NodeId id, const char *label) {
    builder->graph->items[id].label = label;
    return id;
}

NodeId build_constant(Builder *builder, Type type, double value) {
    Scalar constant = scalar_from_double(value, type.dtype);
    return build_node(builder, (Node){.op = OP_CONSTANT, .type = type, .constant = constant});
}

NodeId build_scalar(Builder *builder, DType dtype, double value) {
    return build_constant(builder, type_scalar(dtype), value);
}

NodeId build_iota(Builder *builder, int64_t count) {
    return build_node(builder, (Node){.op = OP_IOTA, .type = TYPE(DTYPE_I32, count)});
}

// Gives an elementwise node the shape of its operands, some of which may have rank 0.
static NodeId build_elementwise(Builder *builder, DType dtype, Node node) {
    for (int i = 0; i < node.operand_count; i++) {
        if (type_of(builder, node.operands[i]).rank > 0) {
            node.type = type_of(builder, node.operands[i]);
        }
    }
    node.type.dtype = dtype;
    return build_node(builder, node);
}

NodeId build_unary(Builder *builder, Op op, NodeId x) {
    return build_node(builder, (Node){.op = op, .type = type_of(builder, x), OPERANDS(x)});
}

NodeId build_binary(Builder *builder, Op op, NodeId a, NodeId b) {
    DType dtype = op_info(op)->form == FORM_COMPARISON ? DTYPE_BOOL : type_of(builder, a).dtype;
    return build_elementwise(builder, dtype, (Node){.op = op, OPERANDS(a, b)});
}

NodeId build_with(Builder *builder, Op op, NodeId x, double constant) {
    return build_binary(builder, op, x, build_scalar(builder, type_of(builder, x).dtype, constant));
}

NodeId build_where(Builder *builder, NodeId condition, NodeId a, NodeId b) {
    Node node = {.op = OP_WHERE, OPERANDS(condition, a, b)};
    return build_elementwise(builder, type_of(builder, a).dtype, node);
}

NodeId build_masked(Builder *builder, NodeId condition, NodeId x, double otherwise) {
    NodeId constant = build_scalar(builder, type_of(builder, x).dtype, otherwise);
    return build_where(builder, condition, x, constant);
}

NodeId build_cast(Builder *builder, NodeId x, DType dtype) {
    if (type_of(builder, x).dtype == dtype) {
        return x;
    }
    return build_elementwise(builder, dtype, (Node){.op = OP_CAST, OPERANDS(x)});
}

NodeId build_is_finite(Builder *builder, NodeId x) {
    return build_with(builder, OP_LESS, build_unary(builder, OP_ABS, x), INFINITY);
}

// An op of one operand whose only parameter is the result's shape.
static NodeId build_shaped(Builder *builder, Op op, NodeId x, Type shape) {
    Type type = type_with(shape, type_of(builder, x).dtype);
    if (type_equal(type, type_of(builder, x))) {
        return x;
    }
    return build_node(builder, (Node){.op = op, .type = type, OPERANDS(x)});
}

NodeId build_reshape(Builder *builder, NodeId x, Type shape) {
    return build_shaped(builder, OP_RESHAPE, x, shape);
}

NodeId build_permute(Builder *builder, NodeId x, const int64_t *axes) {
    Type from = type_of(builder, x);
    Node node = {.op = OP_PERMUTE, .type = from, OPERANDS(x)};
    bool moves = false;
    for (int axis = 0; axis < from.rank; axis++) {
        node.attributes[axis] = axes[axis];
        node.type.sizes[axis] = from.sizes[axes[axis]];
        moves |= axes[axis] != axis;
    }
    return moves ? build_node(builder, node) : x;
}

NodeId build_transpose(Builder *builder, NodeId x) {
    int rank = type_of(builder, x).rank;
    assert(rank >= 2);
    int64_t axes[MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    axes[rank - 2] = rank - 1;
    axes[rank - 1] = rank - 2;
    return build_permute(builder, x, axes);
}

NodeId build_expand(Builder *builder, NodeId x, Type shape) {
    Type from = type_of(builder, x);
    Type aligned = shape;
    int added = shape.rank - from.rank;
    for (int axis = 0; axis < shape.rank; axis++) {
        aligned.sizes[axis] = axis < added ? 1 : from.sizes[axis - added];
    }
    return build_shaped(builder, OP_EXPAND, build_reshape(builder, x, aligned), shape);
}

static NodeId build_ranged(Builder *builder, Node node, Range range) {
    node.type = type_of(builder, node.operands[0]);
    if (node.type.sizes[range.axis] == range.count) {
        return node.operands[0];
    }
    node.type.sizes[range.axis] = range.count;
    node.attributes[ATTRIBUTE_AXIS] = range.axis;
    node.attributes[ATTRIBUTE_START] = range.start;
    node.attributes[ATTRIBUTE_STEP] = range.step;
    return build_node(builder, node);
}

NodeId build_slice(Builder *builder, NodeId x, Range range) {
    return build_ranged(builder, (Node){.op = OP_SLICE, OPERANDS(x)}, range);
}

NodeId build_pad(Builder *builder, NodeId x, NodeId fill, Range range) {
    return build_ranged(builder, (Node){.op = OP_PAD, OPERANDS(x, fill)}, range);
}

NodeId build_zero_pad(Builder *builder, NodeId x, Range range) {
    return build_pad(builder, x, build_scalar(builder, type_of(builder, x).dtype, 0), range);
}

NodeId build_concat(Builder *builder, const NodeId *parts, int32_t count, int axis) {
    Node node = {OP_CONCAT, type_of(builder, parts[0]), count, .operands = parts};
    node.attributes[ATTRIBUTE_AXIS] = axis;
    for (int32_t i = 1; i < count; i++) {
        node.type.sizes[axis] += type_of(builder, parts[i]).sizes[axis];
    }
    return build_node(builder, node);
}

NodeId build_stack(Builder *builder, Ids scalars) {
    DType dtype = type_of(builder, scalars.items[0]).dtype;
    NodeId *parts = NEW(builder->program->arena, NodeId, scalars.count);
    for (int i = 0; i < scalars.count; i++) {
        parts[i] = build_reshape(builder, scalars.items[i], TYPE(dtype, 1));
    }
    return build_concat(builder, parts, scalars.count, 0);
}

NodeId build_reduce(Builder *builder, Op op, NodeId x, Type shape) {
    return build_shaped(builder, op, x, shape);
}

NodeId build_reduce_all(Builder *builder, Op op, NodeId x) {
    Type ones = type_of(builder, x);
    for (int axis = 0; axis < ones.rank; axis++) {
        ones.sizes[axis] = 1;
    }
    return build_reshape(builder, build_reduce(builder, op, x, ones), type_scalar(ones.dtype));
}

NodeId build_matmul(Builder *builder, NodeId a, NodeId b, DType result) {
    Type type = type_of(builder, a);
    Node node = {.op = OP_MATMUL, .type = type_with(type, result), OPERANDS(a, b)};
    node.type.sizes[type.rank - 1] = type_of(builder, b).sizes[type.rank - 1];
    node.attributes[0] = 8 * dtype_size(type.dtype);
    return build_node(builder, node);
}

NodeId build_gather(Builder *builder, NodeId table, NodeId index, int axis) {
    Node node = {.op = OP_GATHER, .type = type_of(builder, table), OPERANDS(table, index)};
    node.type.sizes[axis] = type_elements(type_of(builder, index));
    node.attributes[ATTRIBUTE_AXIS] = axis;
    return build_node(builder, node);
}

NodeId build_reverse(Builder *builder, NodeId x, int axis) {
    int64_t size = type_of(builder, x).sizes[axis];
    if (size == 1) {
        return x;
    }
    NodeId last = build_scalar(builder, DTYPE_I32, (double)size - 1);
    NodeId index = build_binary(builder, OP_SUBTRACT, last, build_iota(builder, size));
    return build_gather(builder, x, index, axis);
}

NodeId build_load(Builder *builder, VariableId variable) {
    Type type = builder->program->variables.items[variable].type;
    return build_node(builder, (Node){.op = OP_LOAD, .type = type, .variable = variable});
}

NodeId build_load_named(Builder *builder, const char *name) {
    return build_load(builder, program_find(builder->program, name));
}

void build_store(Builder *builder, VariableId variable, NodeId value, NodeId condition) {
    Node node = {.op = OP_STORE, .variable = variable, OPERANDS(value, condition)};
    node.operand_count -= condition == NONE;
    build_node(builder, node);
}

void build_effect(Builder *builder, Op op, VariableId variable, NodeId operand) {
    Node node = {.op = op, .variable = variable, OPERANDS(operand)};
    node.operand_count -= operand == NONE;
    build_node(builder, node);
}
