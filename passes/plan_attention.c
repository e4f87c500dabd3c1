// Describes attention ops as kernels, which read and write their tensors by strides.
#include "passes/plan_attention.h"

#include "base/integer.h"
#include "passes/layout.h"

#include <string.h>

enum {
    HEAD_AXES = 4,    // count, position, head, width
    VECTOR_LANES = 8, // Of 16 bits each, in the widest access that a GPU has.
};

bool attention_has(const Graph *graph, const Node *node, int position) {
    const Node *operand = &graph->items[node->operands[position]];
    return operand->op != OP_CONSTANT || operand->constant.real != (position == OPERAND_KEPT);
}

static Attention describe(const Graph *graph, const Node *node, AttentionPart part) {
    AttentionSizes sizes = attention_sizes(graph, node);
    const Heads unused = {.slot = NONE};
    return (Attention){
        .part = part,
        .dtype = graph->items[node->operands[OPERAND_Q]].type.dtype,
        .count = sizes.count,
        .heads = sizes.heads,
        .groups = sizes.groups,
        .time = sizes.time,
        .keys = sizes.keys,
        .width = sizes.width,
        .value_width = sizes.value_width,
        .causal = node->attributes[ATTRIBUTE_CAUSAL],
        .scale = (float)attention_scale(sizes),
        .bias = attention_has(graph, node, OPERAND_BIAS) ? 0 : NONE,
        .kept = attention_has(graph, node, OPERAND_KEPT) ? 0 : NONE,
        .output = unused,
        .output_gradient = unused,
        .q_gradient = unused,
        .k_gradient = unused,
        .v_gradient = unused,
        .norm = NONE,
        .delta = NONE,
    };
}

bool target_takes(PlanOptions options, const Graph *graph, const Node *node, AttentionPart part) {
    Attention attention = describe(graph, node, part);
    return options.fuse && options.takes_attention && options.takes_attention(&attention);
}

static AttentionPart part_of(const Node *node) {
    if (node->op != OP_ATTENTION_GRADIENT) {
        return ATTENTION_FORWARD;
    }
    return node->attributes[ATTRIBUTE_OF] == OPERAND_Q ? ATTENTION_QUERY_GRADIENT
                                                       : ATTENTION_KEY_GRADIENTS;
}

bool attention_shares_kernel(const Fusion *fusion, NodeId a, NodeId b) {
    const Node *one = &fusion->graph.items[a];
    const Node *other = &fusion->graph.items[b];
    return op_is_attention(one->op) && one->operand_count == other->operand_count &&
           one->attributes[ATTRIBUTE_CAUSAL] == other->attributes[ATTRIBUTE_CAUSAL] &&
           !memcmp(one->operands, other->operands, (size_t)one->operand_count * sizeof(NodeId)) &&
           (part_of(one) == part_of(other) ||
            target_takes(fusion->options, &fusion->graph, one, ATTENTION_ALL_GRADIENTS));
}

// Strides

static Heads dense_heads(Type type) {
    return (Heads){.count_stride = type_span(type, 1, HEAD_AXES),
                   .position_stride = type_span(type, 2, HEAD_AXES),
                   .head_stride = type_span(type, 3, HEAD_AXES)};
}

// `position` has a term for each axis of `type`, numbered as the axes are.
static bool as_heads(const Index *position, Type type, Heads *heads) {
    int64_t strides[HEAD_AXES] = {0};
    for (int i = 0; i < position->term_count; i++) {
        if (position->terms[i].kind != TERM_VALUE) {
            return false;
        }
        strides[position->terms[i].operand] = position->terms[i].coefficient;
    }
    *heads = (Heads){.start = position->constant,
                     .count_stride = strides[0],
                     .position_stride = strides[1],
                     .head_stride = strides[2]};
    int64_t multiple = common_divisor(type.sizes[3], VECTOR_LANES);
    return (type.sizes[3] == 1 || strides[3] == 1) &&
           (position->constant | strides[0] | strides[1] | strides[2]) % multiple == 0;
}

// Returns the node that holds the tensor: the one that it is a view of, if strides can say how.
static NodeId find_heads(const Fusion *fusion, NodeId id, Heads *heads) {
    const Node *nodes = fusion->graph.items;
    Type type = nodes[id].type;
    Indices indices = {.arena = fusion->program->arena};
    IndexId position = index_constant(&indices, 0);
    for (int axis = 0; axis < HEAD_AXES; axis++) {
        IndexId along = index_value(&indices, axis, 0, type.sizes[axis]);
        position = index_multiply_add(&indices, position, type.sizes[axis], along);
    }
    NodeId base = id;
    for (; op_is_view(nodes[base].op); base = nodes[base].operands[0]) {
        Type from = nodes[nodes[base].operands[0]].type;
        position = view_position(&indices, &nodes[base], from, position);
    }
    if (as_heads(index_at(&indices, position), type, heads)) {
        return base;
    }
    *heads = dense_heads(type);
    return graph_skip_reshapes(&fusion->graph, id);
}

NodeId attention_source(const Fusion *fusion, const Node *node, int position) {
    NodeId operand = node->operands[position];
    if (position == OPERAND_BIAS || position == OPERAND_KEPT) {
        return NONE;
    }
    if (position == OPERAND_NORM || position == OPERAND_DELTA) {
        return graph_skip_reshapes(&fusion->graph, operand);
    }
    return find_heads(fusion, operand, &(Heads){0});
}

// The kernel

static int32_t slot_of(Scalariser *s, NodeId id) {
    return scalariser_slot(s, home_of(s->fusion, id), s->fusion->graph.items[id].type);
}

static int32_t slot_to_read(Scalariser *s, const Node *node, int position) {
    int32_t slot = slot_of(s, attention_source(s->fusion, node, position));
    s->bindings.items[slot].reads +=
        type_elements(s->fusion->graph.items[node->operands[position]].type);
    return slot;
}

static Heads heads_to_read(Scalariser *s, const Node *node, int position) {
    Heads heads;
    find_heads(s->fusion, node->operands[position], &heads);
    heads.slot = slot_to_read(s, node, position);
    return heads;
}

static void read_operands(Scalariser *s, const Node *node) {
    Attention *attention = &s->kernel->attention;
    *attention = describe(&s->fusion->graph, node, part_of(node));
    attention->q = heads_to_read(s, node, OPERAND_Q);
    attention->k = heads_to_read(s, node, OPERAND_K);
    attention->v = heads_to_read(s, node, OPERAND_V);
    if (attention->bias != NONE) {
        attention->bias = scalarise(s, node->operands[OPERAND_BIAS], scalariser_point(s));
    }
    if (attention->kept != NONE) {
        attention->kept = scalarise(s, node->operands[OPERAND_KEPT], scalariser_point(s));
    }
    if (node->op == OP_ATTENTION_GRADIENT) {
        attention->norm = slot_to_read(s, node, OPERAND_NORM);
        attention->output_gradient = heads_to_read(s, node, OPERAND_INCOMING);
        attention->delta = slot_to_read(s, node, OPERAND_DELTA);
    }
}

void scalarise_attention(Scalariser *s, NodeId id) {
    const Node *node = &s->fusion->graph.items[id];
    Attention *attention = &s->kernel->attention;
    if (!s->kernel->slots.count) {
        read_operands(s, node);
    } else if (attention->part != part_of(node)) {
        attention->part = ATTENTION_ALL_GRADIENTS;
    }
    Heads heads = dense_heads(node->type);
    heads.slot = slot_of(s, id);
    s->kernel->slots.items[heads.slot].written = true;
    Heads *gradients[] = {&attention->q_gradient, &attention->k_gradient, &attention->v_gradient};
    if (node->op == OP_ATTENTION_GRADIENT) {
        *gradients[node->attributes[ATTRIBUTE_OF]] = heads;
    } else if (node->op == OP_ATTENTION) {
        attention->output = heads;
    } else {
        attention->norm = heads.slot;
    }
}

int64_t attention_depth(const Attention *attention) {
    int64_t depth = attention->width + attention->value_width;
    depth += attention->q_gradient.slot == NONE ? 0 : attention->width;
    depth += attention->k_gradient.slot == NONE ? 0 : attention->width;
    depth += attention->v_gradient.slot == NONE ? 0 : attention->value_width;
    return attention->causal && attention->time <= attention->keys ? ceil_divide(depth, 2) : depth;
}
