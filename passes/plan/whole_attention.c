// Describes attention ops as kernels, which read and write their tensors by strides.
#include "passes/plan/whole_attention.h"

#include "base/integer.h"
#include "passes/views.h"

#include <string.h>

enum {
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

// Of [count, position, head, width], where the positions are `row` elements apart.
static Heads heads_in_rows(Type type, int64_t row) {
    return (Heads){
        .count_stride = type.sizes[1] * row, .position_stride = row, .head_stride = type.sizes[3]};
}

static Heads dense_heads(Type type) {
    return heads_in_rows(type, type_span(type, 2, type.rank));
}

// Returns the node that holds the tensor: the one that it is a view of, if strides can say how.
static NodeId find_heads(const Fusion *fusion, NodeId id, Heads *heads) {
    Type type = fusion->graph.items[id].type;
    int64_t multiple = common_divisor(type.sizes[3], VECTOR_LANES);
    StridedView view;
    if (!find_strided_view(fusion->program->arena, &fusion->graph, id, &view) ||
        (type.sizes[3] > 1 && view.strides[3] != 1) ||
        (view.start | view.strides[0] | view.strides[1] | view.strides[2]) % multiple) {
        *heads = dense_heads(type);
        return graph_skip_reshapes(&fusion->graph, id);
    }
    *heads = (Heads){.start = view.start,
                     .count_stride = view.strides[0],
                     .position_stride = view.strides[1],
                     .head_stride = view.strides[2]};
    return view.base;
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

// Whether the operand at `position` of a concat is a gradient that is used nowhere else, with a row
// for each position and the width of the first.
static bool is_own_gradient(const Graph *graph, const Node *concat, int position,
                            const int32_t *uses) {
    NodeId rows = concat->operands[position];
    NodeId id = graph_skip_reshapes(graph, rows);
    const Node *node = &graph->items[id];
    Type first = graph->items[graph_skip_reshapes(graph, concat->operands[0])].type;
    return node->op == OP_ATTENTION_GRADIENT && uses[id] == 1 && uses[rows] == 1 &&
           type_span(node->type, 0, 2) == concat->type.sizes[0] &&
           node->type.sizes[3] == first.sizes[3];
}

void stack_attention_gradients(Fusion *fusion, NodeId id, const int32_t *uses) {
    const Graph *graph = &fusion->graph;
    const Node *node = &graph->items[id];
    // Each kernel chooses the type of its indices by its own part alone.
    bool fits = node->type.rank == 2 && node->attributes[ATTRIBUTE_AXIS] == 1 &&
                type_elements(node->type) <= INT32_MAX / 2;
    for (int i = 0; fits && i < node->operand_count; i++) {
        fits = is_own_gradient(graph, node, i, uses);
    }
    int64_t column = 0;
    for (int i = 0; fits && i < node->operand_count; i++) {
        fusion->stackings[graph_skip_reshapes(graph, node->operands[i])] =
            (Stacking){id, (int32_t)column, true};
        column += graph->items[node->operands[i]].type.sizes[1];
    }
    fusion->stored[id] |= fits;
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

static Heads heads_to_write(Scalariser *s, NodeId id) {
    const Node *nodes = s->fusion->graph.items;
    Stacking stacking = s->fusion->stackings[id];
    Heads heads = dense_heads(nodes[id].type);
    if (stacking.is_stacked && type_elements(nodes[id].type) > 1) {
        heads = heads_in_rows(nodes[id].type, nodes[stacking.stack].type.sizes[1]);
    }
    heads.slot = slot_of(s, id);
    Slot *slot = &s->kernel->slots.items[heads.slot];
    slot->written = true;
    if (stacking.is_stacked) {
        slot->alignment =
            common_divisor(slot->alignment, stacking.position * dtype_size(slot->dtype));
    }
    return heads;
}

void scalarise_attention(Scalariser *s, NodeId id) {
    const Node *node = &s->fusion->graph.items[id];
    Attention *attention = &s->kernel->attention;
    if (!s->kernel->slots.count) {
        read_operands(s, node);
    } else if (attention->part != part_of(node)) {
        attention->part = ATTENTION_ALL_GRADIENTS;
    }
    Heads heads = heads_to_write(s, id);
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
