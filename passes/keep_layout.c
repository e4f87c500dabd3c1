// Keeps values in the layout that a product gave them. A permute that takes a product's contiguous
// axis away, as a convolution's result does to put channels first, is moved down past the ops that
// follow, until it meets its inverse at the next product or an op that cannot take it. So a network
// of convolutions runs channels-last throughout, and, since this comes before autodiff, so does its
// backward pass. Models, files and the API still see the shapes that they asked for.
#include "base/integer.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <string.h>

typedef struct {
    Rewrite rewrite;
    Builder *builder;
    Table sinking;   // The permutes, by new id, that are on their way down.
    NodeId *customs; // By the old id of an `incoming`: its `custom`.
    bool *products;  // By old id: whether the node lies as a product's result does.
} Sinker;

// Axis i of a value is axis `of[i]` of the tensor that holds it.
typedef struct {
    int64_t of[MAX_RANK];
} Axes;

static bool is_sinking(const Sinker *sinker, NodeId id) {
    return table_get(&sinker->sinking, &id, sizeof id) != NONE;
}

static Axes axes_of(const Sinker *sinker, NodeId permute) {
    Axes axes;
    memcpy(axes.of, node_at(sinker->builder, permute)->attributes, sizeof axes.of);
    return axes;
}

// Axes of size 1 lie nowhere in particular, and do not count.
static bool moves_last_axis(Type type, Axes axes) {
    int last = NONE;
    int innermost = NONE;
    for (int axis = 0; axis < type.rank; axis++) {
        if (type.sizes[axis] > 1) {
            last = axis;
            innermost = innermost == NONE || axes.of[axis] > axes.of[innermost] ? axis : innermost;
        }
    }
    return last != innermost;
}

static NodeId present(Sinker *sinker, NodeId held, Axes axes) {
    NodeId id = build_permute(sinker->builder, held, axes.of);
    if (moves_last_axis(type_of(sinker->builder, id), axes)) {
        table_set(sinker->builder->program->arena, &sinker->sinking, &id, sizeof id, id);
    }
    return id;
}

static Type held_type(Type type, Axes axes) {
    Type held = type;
    for (int axis = 0; axis < type.rank; axis++) {
        held.sizes[axes.of[axis]] = type.sizes[axis];
    }
    return held;
}

// The tensor that would hold x in this layout. A broadcast is made afresh, so that its gradient is
// summed in this layout too.
static NodeId hold(Builder *builder, NodeId x, Axes axes) {
    Node node = *node_at(builder, x);
    if (node.op == OP_EXPAND) {
        return build_expand(builder, hold(builder, node.operands[0], axes),
                            held_type(node.type, axes));
    }
    int64_t inverse[MAX_RANK] = {0};
    for (int axis = 0; axis < node.type.rank; axis++) {
        inverse[axes.of[axis]] = node.op == OP_PERMUTE ? node.attributes[axis] : axis;
    }
    return build_permute(builder, node.op == OP_PERMUTE ? node.operands[0] : x, inverse);
}

// For an op whose operands and result have one rank, or rank 0.
static NodeId sink_past(Sinker *sinker, Node node, Axes axes) {
    NodeId *operands = NEW(sinker->builder->program->arena, NodeId, node.operand_count);
    for (int i = 0; i < node.operand_count; i++) {
        operands[i] = hold(sinker->builder, node.operands[i], axes);
    }
    if (node.op == OP_SLICE || node.op == OP_PAD || node.op == OP_CONCAT) {
        node.attributes[ATTRIBUTE_AXIS] = axes.of[node.attributes[ATTRIBUTE_AXIS]];
    }
    node.operands = operands;
    node.type = held_type(node.type, axes);
    return present(sinker, build_node(sinker->builder, node), axes);
}

// The new axis goes just outside the contiguous one, so that a window's reduction is vectorised.
static NodeId sink_past_unfold(Sinker *sinker, Node node, Axes axes) {
    int last = node.type.rank - 1;
    NodeId held = hold(sinker->builder, node.operands[0], axes);
    axes.of[last] = last;
    node.attributes[ATTRIBUTE_AXIS] = axes.of[node.attributes[ATTRIBUTE_AXIS]];
    node.operands = &held;
    node.type = held_type(node.type, axes);
    NodeId windows = build_transpose(sinker->builder, build_node(sinker->builder, node));
    for (int axis = 0; axis <= last; axis++) {
        axes.of[axis] += (axes.of[axis] == last - 1) - (axes.of[axis] == last);
    }
    return present(sinker, windows, axes);
}

// The layout in which axes lie by their keys. Of equal keys, the earlier axis is the outer one.
static Axes sort_axes(const int64_t *keys, int rank) {
    Axes axes = {0};
    for (int axis = 0; axis < rank; axis++) {
        for (int other = 0; other < rank; other++) {
            axes.of[axis] +=
                keys[other] < keys[axis] || (keys[other] == keys[axis] && other < axis);
        }
    }
    return axes;
}

// A reshape turns each *run* of axes into another with as many elements. For both shapes, this sets
// the keys of a run to where its outermost axis lies now. Axes of size 1 get NONE.
static void find_runs(Type from, Type to, Axes axes, int64_t keys[2][MAX_RANK]) {
    const Type types[] = {from, to};
    int begins[2] = {0};
    int ends[2] = {0};
    int64_t spans[] = {1, 1};
    int64_t key = MAX_RANK;
    while (ends[0] < from.rank || ends[1] < to.rank) {
        int side = ends[0] == from.rank || (spans[1] < spans[0] && ends[1] < to.rank);
        int axis = ends[side]++;
        spans[side] *= types[side].sizes[axis];
        key = !side && from.sizes[axis] > 1 ? min_of(key, axes.of[axis]) : key;
        for (int i = 0; i < 2 && spans[0] == spans[1]; i++) {
            for (; begins[i] < ends[i]; begins[i]++) {
                keys[i][begins[i]] = types[i].sizes[begins[i]] > 1 ? key : NONE;
            }
        }
        key = spans[0] == spans[1] ? MAX_RANK : key;
    }
}

// An axis of size 1 follows the one before, in case it is expanded and merged with that. But it
// never comes after the contiguous axis.
static void place_single_axes(int64_t *keys, int rank) {
    int64_t innermost = NONE;
    for (int axis = 0; axis < rank; axis++) {
        innermost = max_of(innermost, keys[axis]);
    }
    for (int axis = 1; axis < rank; axis++) {
        if (keys[axis] == NONE && keys[axis - 1] != innermost) {
            keys[axis] = keys[axis - 1];
        }
    }
}

// Returns NONE if the contiguous axis is merged with those after it, as in a flatten.
static NodeId sink_past_reshape(Sinker *sinker, const Node *node, Axes axes) {
    Type from = type_of(sinker->builder, node->operands[0]);
    int64_t keys[2][MAX_RANK] = {0};
    find_runs(from, node->type, axes, keys);
    place_single_axes(keys[1], node->type.rank);
    Axes result = sort_axes(keys[1], node->type.rank);
    if (!moves_last_axis(node->type, result)) {
        return NONE;
    }
    NodeId held = hold(sinker->builder, node->operands[0], sort_axes(keys[0], from.rank));
    return present(sinker, build_reshape(sinker->builder, held, held_type(node->type, result)),
                   result);
}

// Returns NONE unless it takes whole lines along the contiguous axis, by one list of indices.
static NodeId sink_past_gather(Sinker *sinker, Node node) {
    if (!is_sinking(sinker, node.operands[0]) ||
        type_of(sinker->builder, node.operands[1]).rank > 1) {
        return NONE;
    }
    Axes axes = axes_of(sinker, node.operands[0]);
    int64_t axis = axes.of[node.attributes[ATTRIBUTE_AXIS]];
    if (axis == node.type.rank - 1) {
        return NONE;
    }
    NodeId operands[] = {hold(sinker->builder, node.operands[0], axes), node.operands[1]};
    node.attributes[ATTRIBUTE_AXIS] = axis;
    node.operands = operands;
    node.type = held_type(node.type, axes);
    return present(sinker, build_node(sinker->builder, node), axes);
}

// A hand-written gradient arrives, and leaves, in the layouts of the value and of the arguments.
static NodeId sink_past_custom(Sinker *sinker, Node node) {
    NodeId *operands = arena_copy(sinker->builder->program->arena, node.operands,
                                  (size_t)node.operand_count * sizeof(NodeId));
    for (int i = 0; i < node.operand_count; i += 2) {
        if (is_sinking(sinker, node.operands[i])) {
            operands[i] =
                hold(sinker->builder, node.operands[i], axes_of(sinker, node.operands[i]));
            operands[i + 1] =
                hold(sinker->builder, node.operands[i + 1], axes_of(sinker, node.operands[i]));
        }
    }
    NodeId value = node.operands[0];
    node.operands = operands;
    node.type = type_of(sinker->builder, operands[0]);
    NodeId custom = build_node(sinker->builder, node);
    return is_sinking(sinker, value) ? present(sinker, custom, axes_of(sinker, value)) : custom;
}

static NodeId sink_incoming(Sinker *sinker, Node node) {
    const Rewrite *r = &sinker->rewrite;
    NodeId custom = sinker->customs[r->at];
    NodeId value = custom == NONE ? NONE : r->moved[r->old.items[custom].operands[0]];
    return value != NONE && is_sinking(sinker, value)
               ? sink_past(sinker, node, axes_of(sinker, value))
               : NONE;
}

static NodeId sink_permute(Sinker *sinker, const Node *node) {
    NodeId x = node->operands[0];
    Axes axes;
    memcpy(axes.of, node->attributes, sizeof axes.of);
    if (!is_sinking(sinker, x)) {
        const Rewrite *r = &sinker->rewrite;
        return sinker->products[r->old.items[r->at].operands[0]] ? present(sinker, x, axes) : NONE;
    }
    for (int axis = 0; axis < node->type.rank; axis++) {
        axes.of[axis] = axes_of(sinker, x).of[axes.of[axis]];
    }
    return present(sinker, node_at(sinker->builder, x)->operands[0], axes);
}

// Returns NONE to leave the node as it is.
static NodeId sink(Sinker *sinker, Node node) {
    if (node.op == OP_PERMUTE) {
        return sink_permute(sinker, &node);
    }
    if (node.op == OP_INCOMING || node.op == OP_CUSTOM) {
        return node.op == OP_CUSTOM ? sink_past_custom(sinker, node) : sink_incoming(sinker, node);
    }
    if (node.op == OP_GATHER) {
        return sink_past_gather(sinker, node);
    }
    int first = 0;
    while (first < node.operand_count && !is_sinking(sinker, node.operands[first])) {
        first++;
    }
    if (first == node.operand_count) {
        return NONE;
    }
    Axes axes = axes_of(sinker, node.operands[first]);
    if (node.op == OP_OBJECTIVE) { // A sum may take its terms in any order.
        NodeId values = hold(sinker->builder, node.operands[0], axes);
        node.operands = (NodeId[]){values, hold(sinker->builder, node.operands[1], axes)};
        return build_node(sinker->builder, node);
    }
    if (node.op == OP_RESHAPE || node.op == OP_UNFOLD) {
        return node.op == OP_UNFOLD ? sink_past_unfold(sinker, node, axes)
                                    : sink_past_reshape(sinker, &node, axes);
    }
    // A table that is repeated, as rotary angles are for each head, is no reason to lay out the
    // larger tensor likewise.
    int last = node.type.rank - 1;
    if (node.op == OP_EXPAND &&
        type_of(sinker->builder, node.operands[0]).sizes[last] == node.type.sizes[last]) {
        return NONE;
    }
    OpForm form = op_info(node.op)->form;
    bool keeps_axes = op_is_elementwise(node.op) || form == FORM_LAYOUT || form == FORM_REDUCTION;
    return keeps_axes ? sink_past(sinker, node, axes) : NONE;
}

static bool is_laid_by_product(const Sinker *sinker, bool was_sunk) {
    const Rewrite *r = &sinker->rewrite;
    const Node *node = &r->old.items[r->at];
    int passed = op_is_elementwise(node->op) ? node->operand_count
                                             : op_is_view(node->op) || node->op == OP_CUSTOM;
    bool is_laid = op_is_product(node->op);
    for (int i = 0; i < passed; i++) {
        is_laid |= sinker->products[node->operands[i]] &&
                   (was_sunk || !is_sinking(sinker, r->node.operands[i]));
    }
    return is_laid;
}

static void sink_permutes(Program *program, Graph *graph) {
    Sinker sinker = {.customs = new_id_map(program->arena, graph->count),
                     .products = NEW(program->arena, bool, graph->count)};
    for (NodeId id = 0; id < graph->count; id++) {
        if (graph->items[id].op == OP_CUSTOM) {
            sinker.customs[graph->items[id].operands[1]] = id;
        }
    }
    sinker.rewrite = rewrite_begin(program, graph);
    sinker.builder = &sinker.rewrite.builder;
    while (rewrite_next(&sinker.rewrite)) {
        NodeId replacement = sink(&sinker, sinker.rewrite.node);
        sinker.products[sinker.rewrite.at] = is_laid_by_product(&sinker, replacement != NONE);
        if (replacement != NONE) {
            rewrite_replace(&sinker.rewrite, replacement);
        }
    }
}

bool keep_layout(Program *program, Error *error) {
    (void)error;
    sink_permutes(program, &program->regions[REGION_MICRO]);
    sink_permutes(program, &program->regions[REGION_EVAL]);
    return true;
}
