#include "codegen/attention.h"

#include "base/integer.h"

#include <assert.h>
#include <math.h>

enum {
    VECTOR_LANES = 8, // Of 16 bits each, in the widest access that a GPU has.
};

static AttentionPart part_of(const Node *node) {
    if (node->op != OP_ATTENTION_GRADIENT) {
        return ATTENTION_FORWARD;
    }
    return node->attributes[ATTRIBUTE_OF] == OPERAND_Q ? ATTENTION_QUERY_GRADIENT
                                                       : ATTENTION_KEY_GRADIENTS;
}

bool attention_reaches(const Graph *graph, const Node *node, int position, const Strided *tensor) {
    (void)graph;
    if (position == OPERAND_NORM || position >= OPERAND_DELTA ||
        (position == NONE && node->op == OP_ATTENTION_NORM)) {
        return false;
    }
    const int64_t *strides = tensor->strides;
    int64_t width = tensor->type.sizes[3];
    int64_t multiple = common_divisor(width, VECTOR_LANES);
    return (width == 1 || strides[3] == 1) && tensor->start % multiple == 0 &&
           strides[0] % multiple == 0 && strides[1] % multiple == 0 && strides[2] % multiple == 0;
}

bool attention_joins(const Graph *graph, const Node *one, const Node *other) {
    (void)graph;
    return op_is_attention(one->op) && part_of(one) == part_of(other) &&
           one->attributes[ATTRIBUTE_CAUSAL] == other->attributes[ATTRIBUTE_CAUSAL];
}

static Heads heads_of(const WholeTensor *tensor) {
    const int64_t *strides = tensor->strided.strides;
    return (Heads){tensor->slot, tensor->strided.start, .count_stride = strides[0],
                   .head_stride = strides[2], .position_stride = strides[1]};
}

// NONE where the value makes no difference.
static ValueId unless_constant(const Kernel *kernel, ValueId id, double neutral) {
    const Value *value = &kernel->values.items[id];
    return value->kind == VALUE_CONSTANT && value->constant.real == neutral ? NONE : id;
}

static bool only_masks(const Kernel *kernel, ValueId id) {
    const Value *value = &kernel->values.items[id];
    if (value->kind == VALUE_APPLY && value->op == OP_WHERE) {
        return only_masks(kernel, value->operands[1]) && only_masks(kernel, value->operands[2]);
    }
    return value->kind == VALUE_CONSTANT &&
           (value->constant.real == 0 || value->constant.real == -INFINITY);
}

static void add_result(Attention *attention, const WholeResult *result) {
    Heads *gradients[] = {&attention->q_gradient, &attention->k_gradient, &attention->v_gradient};
    if (result->node.op == OP_ATTENTION_GRADIENT) {
        *gradients[result->node.attributes[ATTRIBUTE_OF]] = heads_of(&result->tensor);
    } else if (result->node.op == OP_ATTENTION) {
        attention->output = heads_of(&result->tensor);
    } else {
        attention->norm = result->tensor.slot;
    }
    if (attention->part != part_of(&result->node)) {
        attention->part = ATTENTION_ALL_GRADIENTS;
    }
}

const Attention *attention_of(Arena *arena, const Kernel *kernel) {
    const WholeTensor *x = kernel->whole.operands.items;
    const Node *first = &kernel->whole.results.items->node;
    assert(op_is_attention(first->op));
    const int64_t *q = x[OPERAND_Q].strided.type.sizes;
    const int64_t *v = x[OPERAND_V].strided.type.sizes;
    bool is_gradient = first->op == OP_ATTENTION_GRADIENT;
    const Heads unused = {.slot = NONE};
    Attention attention = {
        .part = part_of(first),
        .dtype = x[OPERAND_Q].strided.type.dtype,
        .count = q[0],
        .time = q[1],
        .heads = q[2],
        .width = q[3],
        .keys = v[1],
        .groups = v[2],
        .value_width = v[3],
        .causal = first->attributes[ATTRIBUTE_CAUSAL],
        .scale = (float)attention_scale((AttentionSizes){.width = q[3]}),
        .bias = unless_constant(kernel, x[OPERAND_BIAS].value, 0),
        .kept = unless_constant(kernel, x[OPERAND_KEPT].value, 1),
        .only_masks = only_masks(kernel, x[OPERAND_BIAS].value),
        .q = heads_of(&x[OPERAND_Q]),
        .k = heads_of(&x[OPERAND_K]),
        .v = heads_of(&x[OPERAND_V]),
        .output = unused,
        .output_gradient = is_gradient ? heads_of(&x[OPERAND_INCOMING]) : unused,
        .q_gradient = unused,
        .k_gradient = unused,
        .v_gradient = unused,
        .norm = is_gradient ? x[OPERAND_NORM].slot : NONE,
        .delta = is_gradient ? x[OPERAND_DELTA].slot : NONE,
    };
    int reach = attention_reach_position(first);
    attention.reach = reach == NONE ? NONE : x[reach].slot;
    for (int i = 0; i < kernel->whole.results.count; i++) {
        add_result(&attention, &kernel->whole.results.items[i]);
    }
    return arena_copy(arena, &attention, sizeof attention);
}

int64_t attention_depth(const Attention *attention) {
    int64_t depth = attention->width + attention->value_width;
    depth += attention->q_gradient.slot == NONE ? 0 : attention->width;
    depth += attention->k_gradient.slot == NONE ? 0 : attention->width;
    depth += attention->v_gradient.slot == NONE ? 0 : attention->value_width;
    return attention->causal && attention->time <= attention->keys ? ceil_divide(depth, 2) : depth;
}
