// Turns each concat of many equal parts into a view: of the tensor that the parts are slices of, or
// else of a stack.
#include "passes/plan/rewrite/steps.h"

#include "base/integer.h"
#include "passes/view_chains.h"

#include <stdlib.h>

enum {
    LARGEST_STEP = 1 << 20 // In elements.
};

bool has_equal_parts(const Graph *graph, const Node *node) {
    if (node->op != OP_CONCAT || type_elements(node->type) == node->operand_count) {
        return false;
    }
    Type first = graph->items[node->operands[0]].type;
    for (int i = 1; i < node->operand_count; i++) {
        if (!type_equal(graph->items[node->operands[i]].type, first)) {
            return false;
        }
    }
    return true;
}

static bool joins_steps(const Graph *graph, const Node *node) {
    return node->operand_count >= FEWEST_STEPS && has_equal_parts(graph, node);
}

bool is_stack(const Graph *graph, const Node *node) {
    return joins_steps(graph, node) &&
           type_span(node->type, 0, (int)node->attributes[ATTRIBUTE_AXIS]) == 1;
}

bool is_worth_stacking(const Graph *graph, NodeId id) {
    return type_elements(graph->items[id].type) <= LARGEST_STEP;
}

const NodeId *find_recalls(Arena *arena, const Graph *graph) {
    NodeId *gates = new_id_map(arena, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        gates[id] = node->op == OP_RECALL ? node->operands[1] : NONE;
        for (int i = 0; i < node->operand_count; i++) {
            gates[id] = (NodeId)max_of(gates[id], gates[node->operands[i]]);
        }
    }
    return gates;
}

// Of x as [a, b, the rest].
static NodeId swap_axes(Builder *builder, NodeId x, int64_t a, int64_t b) {
    Type type = type_of(builder, x);
    x = build_reshape(builder, x, TYPE(type.dtype, a, b, type_elements(type) / (a * b)));
    return build_permute(builder, x, (int64_t[]){1, 0, 2});
}

static NodeId flip(Builder *builder, NodeId x) {
    int64_t count = type_of(builder, x).sizes[0];
    NodeId last = build_scalar(builder, DTYPE_I32, (double)(count - 1));
    NodeId index = build_binary(builder, OP_SUBTRACT, last, build_iota(builder, count));
    return build_gather(builder, x, index, 0);
}

// Their stack, if they are neighbouring slices of one tensor in either direction; else NONE.
static NodeId view_slices(Builder *builder, const NodeId *parts, int32_t count) {
    Node first = *node_at(builder, parts[0]);
    int axis = (int)first.attributes[ATTRIBUTE_AXIS];
    int64_t start = first.attributes[ATTRIBUTE_START];
    int64_t length = first.type.sizes[axis];
    int64_t step = node_at(builder, parts[1])->attributes[ATTRIBUTE_START] - start;
    for (int32_t i = 0; i < count; i++) {
        const Node *part = node_at(builder, parts[i]);
        if (llabs(step) != length || part->operands[0] != first.operands[0] ||
            part->attributes[ATTRIBUTE_AXIS] != axis ||
            part->attributes[ATTRIBUTE_START] != start + i * step ||
            (length > 1 && part->attributes[ATTRIBUTE_STEP] != 1)) {
            return NONE;
        }
    }
    Range range = {axis, min_of(start, start + (count - 1) * step), 1, count * length};
    NodeId all = build_slice(builder, first.operands[0], range);
    all = swap_axes(builder, all, type_span(first.type, 0, axis), count);
    return step < 0 ? flip(builder, all) : all;
}

// The same, through reshapes and a cast.
static NodeId view_parts(Builder *builder, const NodeId *parts, int32_t count) {
    const Graph *graph = builder->graph;
    NodeId *slices = NEW(builder->program->scratch, NodeId, count);
    for (int32_t i = 0; i < count; i++) {
        slices[i] = graph_skip_reshapes(graph, parts[i]);
        if (graph->items[slices[i]].op == OP_CAST) {
            slices[i] = graph_skip_reshapes(graph, graph->items[slices[i]].operands[0]);
        }
        if (graph->items[slices[i]].op != OP_SLICE) {
            return NONE;
        }
    }
    NodeId view = view_slices(builder, slices, count);
    return view == NONE ? NONE : build_cast(builder, view, type_of(builder, parts[0]).dtype);
}

// A concat of a few equal parts has them rounded, so that it can be spread.
static NodeId cast_parts(Builder *builder, NodeId id, DType dtype) {
    Node concat = *node_at(builder, graph_skip_reshapes(builder->graph, id));
    if (concat.type.dtype == dtype || concat.operand_count >= FEWEST_STEPS ||
        !has_equal_parts(builder->graph, &concat)) {
        return build_cast(builder, id, dtype);
    }
    NodeId parts[FEWEST_STEPS];
    for (int i = 0; i < concat.operand_count; i++) {
        parts[i] = build_cast(builder, concat.operands[i], dtype);
    }
    int axis = (int)concat.attributes[ATTRIBUTE_AXIS];
    NodeId rounded = build_concat(builder, parts, concat.operand_count, axis);
    return build_reshape(builder, rounded, type_of(builder, id));
}

// Stacks of the same values get one form, in which the simplifier merges them.
static NodeId stack_parts(Builder *builder, const Node *concat, DType dtype) {
    NodeId *rows = NEW(builder->program->scratch, NodeId, concat->operand_count);
    Type row = TYPE(dtype, 1, type_elements(concat->type) / concat->operand_count);
    for (int32_t i = 0; i < concat->operand_count; i++) {
        rows[i] = build_reshape(builder, cast_parts(builder, concat->operands[i], dtype), row);
    }
    return build_concat(builder, rows, concat->operand_count, 0);
}

static NodeId restate_concat(Builder *builder, const Node *concat) {
    NodeId stack = view_parts(builder, concat->operands, concat->operand_count);
    stack = stack == NONE ? stack_parts(builder, concat, concat->type.dtype) : stack;
    int64_t outer = type_span(concat->type, 0, (int)concat->attributes[ATTRIBUTE_AXIS]);
    return build_reshape(builder, swap_axes(builder, stack, concat->operand_count, outer),
                         concat->type);
}

// The steps round their own values, as their products have them do anyway.
static NodeId restate_rounding(Builder *builder, const Node *cast) {
    Node stack = *node_at(builder, skip_views(builder->graph, cast->operands[0]));
    if (!is_stack(builder->graph, &stack)) {
        return cast_parts(builder, cast->operands[0], cast->type.dtype);
    }
    return build_same_views(builder, cast->operands[0],
                            stack_parts(builder, &stack, cast->type.dtype));
}

static bool has_any(const Graph *graph, bool (*holds)(const Graph *graph, const Node *node)) {
    for (NodeId id = 0; id < graph->count; id++) {
        if (holds(graph, &graph->items[id])) {
            return true;
        }
    }
    return false;
}

bool stack_concats(Draft *draft) {
    if (!has_any(&draft->graph, joins_steps)) {
        return false;
    }
    for (Rewrite r = rewrite_begin(draft->program, &draft->graph); rewrite_next(&r);) {
        const Node *old = &r.old.items[r.at];
        if (joins_steps(&r.old, old)) {
            rewrite_replace(&r, restate_concat(&r.builder, &r.node));
        } else if (old->op == OP_CAST && dtype_is_narrow(old->type.dtype) &&
                   r.old.items[old->operands[0]].op == OP_CONCAT) {
            rewrite_replace(&r, restate_rounding(&r.builder, &r.node));
        }
    }
    return true;
}

// A value has one place. One that has its own, or none since it is not computed, is copied into a
// stack by a `detach`.
bool isolate_parts(Draft *draft) {
    if (!has_any(&draft->graph, is_stack)) {
        return false;
    }
    bool *is_placed = NEW(draft->program->scratch, bool, draft->graph.count);
    for (Rewrite r = rewrite_begin(draft->program, &draft->graph); rewrite_next(&r);) {
        const Node *old = &r.old.items[r.at];
        is_placed[r.at] = is_stack(&r.old, old);
        for (int i = 0; is_placed[r.at] && i < old->operand_count; i++) {
            NodeId part = graph_skip_reshapes(&r.old, old->operands[i]);
            const Node *node = &r.old.items[part];
            bool lists_scalars =
                node->op == OP_CONCAT && type_elements(node->type) == node->operand_count;
            if (is_placed[part] || lists_scalars || op_info(node->op)->cost == COST_FREE) {
                r.operands.items[i] = build_unary(&r.builder, OP_DETACH, r.node.operands[i]);
            }
            is_placed[part] = true;
        }
    }
    return true;
}
