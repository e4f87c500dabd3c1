// Folds constants, merges equal nodes, and straightens casts and layout. No rewrite assumes finite
// values or changes a rounding; protocol ops are opaque, and effects stay as they are.
#include "base/text.h"
#include "ir/evaluate.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>
#include <string.h>

typedef struct {
    Builder *builder;
    Table known;       // From what a node computes to the node.
    int32_t *versions; // Of each variable: the effects on it so far.
    Text key;
    bool sole_user;  // Whether the node being rewritten was a product's only user, past reshapes.
    bool is_rounded; // Whether a user of that node rounds it to 16 bits, past views.
} Simplifier;

static NodeId add(Simplifier *simplifier, Node node);

static void append_to_key(Simplifier *simplifier, const void *data, int count, size_t size) {
    text_append(&simplifier->key, data, (size_t)count * size);
}

static NodeId intern(Simplifier *simplifier, Node node) {
    bool is_load = node.op == OP_LOAD;
    int attributes = *op_info(node.op)->attributes ? MAX_ATTRIBUTES : 0;
    while (attributes && !node.attributes[attributes - 1]) {
        attributes--;
    }
    int32_t head[] = {(int32_t)node.op,
                      (int32_t)node.type.dtype,
                      node.type.rank,
                      attributes,
                      is_load ? node.variable : NONE,
                      is_load ? simplifier->versions[node.variable] : 0};
    Text *key = &simplifier->key;
    key->length = 0;
    append_to_key(simplifier, head, 1, sizeof head);
    append_to_key(simplifier, node.type.sizes, node.type.rank, sizeof(int64_t));
    append_to_key(simplifier, node.attributes, attributes, sizeof(int64_t));
    append_to_key(simplifier, node.operands, node.operand_count, sizeof(NodeId));
    append_to_key(simplifier, &node.constant, node.op == OP_CONSTANT, sizeof node.constant);
    NodeId id = table_get(&simplifier->known, key->data, key->length);
    if (id == NONE) {
        id = build_node(simplifier->builder, node);
        table_set(simplifier->builder->program->scratch, &simplifier->known, key->data, key->length,
                  id);
    } else if (node.label) {
        build_label(simplifier->builder, id, node.label);
    }
    return id;
}

static Node operand(const Simplifier *simplifier, const Node *node, int position) {
    return *node_at(simplifier->builder, node->operands[position]);
}

static NodeId add_constant(Simplifier *simplifier, Type type, Scalar value) {
    return intern(simplifier, (Node){.op = OP_CONSTANT, .type = type, .constant = value});
}

// The same op on another operand, with another element type.
static NodeId add_like(Simplifier *simplifier, Node node, NodeId x, DType dtype) {
    node.type.dtype = dtype;
    node.operands = &x;
    return add(simplifier, node);
}

static NodeId fold_constants(Simplifier *simplifier, const Node *node) {
    Scalar values[3];
    bool moves = op_is_view(node->op);
    if (!moves && !op_is_elementwise(node->op)) {
        return NONE;
    }
    DType from = node->type.dtype;
    for (int i = 0; i < node->operand_count; i++) {
        Node x = operand(simplifier, node, i);
        if (x.op != OP_CONSTANT) {
            return NONE;
        }
        values[i] = x.constant;
        from = x.type.dtype;
    }
    Scalar value =
        moves ? values[0] : evaluate_elementwise(node->op, values, from, node->type.dtype);
    return add_constant(simplifier, node->type, value);
}

// Compares signs too: x + -0 is x, but x + 0 is not.
static bool is_constant(const Simplifier *simplifier, const Node *node, int position,
                        double value) {
    Node x = operand(simplifier, node, position);
    if (x.op != OP_CONSTANT) {
        return false;
    }
    double has = scalar_to_double(x.constant, x.type.dtype);
    return has == value && (!dtype_is_real(x.type.dtype) || !signbit(has) == !signbit(value));
}

// The position of the operand that the node passes through unchanged, or NONE.
static int passed_operand(const Simplifier *simplifier, const Node *node) {
    Op op = node->op;
    if (op == OP_DETACH || op == OP_CAST || op == OP_RESHAPE || op == OP_EXPAND || op == OP_SLICE ||
        op == OP_PAD || op == OP_CONCAT || op_info(op)->form == FORM_REDUCTION) {
        return 0; // If the type is the same, which the caller checks.
    }
    if (op == OP_WHERE) {
        if (node->operands[1] == node->operands[2] || is_constant(simplifier, node, 0, 1)) {
            return 1;
        }
        return is_constant(simplifier, node, 0, 0) ? 2 : NONE;
    }
    if (op == OP_ADD || op == OP_OR || op == OP_MULTIPLY || op == OP_AND) {
        double neutral = op == OP_ADD || op == OP_OR ? -0.0 : 1;
        if (is_constant(simplifier, node, 0, neutral)) {
            return 1;
        }
        return is_constant(simplifier, node, 1, neutral) ? 0 : NONE;
    }
    if (op == OP_SUBTRACT || op == OP_DIVIDE) {
        return is_constant(simplifier, node, 1, op == OP_DIVIDE) ? 0 : NONE;
    }
    return NONE;
}

static bool holds_every_value(DType wide, DType narrow) {
    if (dtype_is_real(narrow)) {
        return wide >= DTYPE_F32 && wide > narrow;
    }
    return wide > narrow &&
           (narrow <= DTYPE_U8 || wide == DTYPE_I64 || (narrow == DTYPE_I32 && wide == DTYPE_F64));
}

// Whether the node is a view of a tensor that was cast from this type.
static bool was_cast_from(const Simplifier *simplifier, Node node, DType dtype) {
    while (op_is_view(node.op)) {
        node = operand(simplifier, &node, 0);
    }
    return node.op == OP_CAST && operand(simplifier, &node, 0).type.dtype == dtype;
}

static NodeId simplify_cast(Simplifier *simplifier, Node node) {
    Node x = operand(simplifier, &node, 0);
    DType to = node.type.dtype;
    if (x.op == OP_CAST && holds_every_value(x.type.dtype, operand(simplifier, &x, 0).type.dtype)) {
        return add_like(simplifier, node, x.operands[0], to);
    }
    if (!dtype_is_narrow(to)) {
        return NONE;
    }
    // A product rounds its own sums.
    if (op_is_product(x.op) && simplifier->sole_user &&
        operand(simplifier, &x, 0).type.dtype == to) {
        x.type.dtype = to;
        return intern(simplifier, x);
    }
    // Rounding before moving lets all views of a value share one 16-bit tensor. Before a slice
    // it would round more elements, unless it only undoes a cast or the slice is of windows.
    if (op_is_view(x.op) && (x.op != OP_SLICE || was_cast_from(simplifier, x, to) ||
                             operand(simplifier, &x, 0).op == OP_UNFOLD)) {
        node.type = operand(simplifier, &x, 0).type;
        simplifier->sole_user = false;
        return add_like(simplifier, x, add_like(simplifier, node, x.operands[0], to), to);
    }
    if (x.op == OP_PAD) {
        NodeId rounded[2];
        for (int i = 0; i < 2; i++) {
            node.type = operand(simplifier, &x, i).type;
            simplifier->sole_user = false;
            rounded[i] = add_like(simplifier, node, x.operands[i], to);
        }
        x.type.dtype = to;
        x.operands = rounded;
        return add(simplifier, x);
    }
    return NONE;
}

// A choice between a widened value and a constant that its type holds is made before widening. Then
// those who round it again and those who do not, as after a ReLU's gradient, share one tensor.
static NodeId narrow_choice(Simplifier *simplifier, Node node) {
    int side = operand(simplifier, &node, 1).op == OP_CAST ? 1 : 2;
    Node widened = operand(simplifier, &node, side);
    Node other = operand(simplifier, &node, 3 - side);
    if (widened.op != OP_CAST || other.op != OP_CONSTANT || node.type.dtype != DTYPE_F32) {
        return NONE;
    }
    Type narrow = operand(simplifier, &widened, 0).type;
    if (!dtype_is_narrow(narrow.dtype)) {
        return NONE;
    }
    Scalar rounded = scalar_from_double(other.constant.real, narrow.dtype);
    if (rounded.real != other.constant.real) {
        return NONE;
    }
    NodeId operands[3] = {node.operands[0]};
    operands[side] = widened.operands[0];
    operands[3 - side] = add_constant(simplifier, narrow, rounded);
    node.type = narrow;
    node.operands = operands;
    return add_like(simplifier, widened, intern(simplifier, node), DTYPE_F32);
}

// Whether a permute moves only axes of size 1.
static bool keeps_order(const Node *permute) {
    int64_t previous = NONE;
    for (int axis = 0; axis < permute->type.rank; axis++) {
        if (permute->type.sizes[axis] > 1 && permute->attributes[axis] < previous) {
            return false;
        }
        previous = permute->type.sizes[axis] > 1 ? permute->attributes[axis] : previous;
    }
    return true;
}

static Node transposing(Type type) {
    Node node = {.op = OP_PERMUTE, .type = type, .operand_count = 1};
    for (int axis = 0; axis < type.rank; axis++) {
        node.attributes[axis] = axis < type.rank - 2 ? axis : 2 * type.rank - 3 - axis;
        node.type.sizes[axis] = type.sizes[node.attributes[axis]];
    }
    return node;
}

// (A B)' = B' A', so that the gradient of a weight or of attention's keys comes out laid like them.
// A reshape of the batch may lie between.
static NodeId transpose_product(Simplifier *simplifier, Node x, Type result) {
    Node product = x.op == OP_RESHAPE ? operand(simplifier, &x, 0) : x;
    if (product.op != OP_MATMUL || product.operand_count > 2) {
        return NONE;
    }
    product.type = transposing(product.type).type;
    if (memcmp(&product.type.sizes[product.type.rank - 2], &result.sizes[result.rank - 2],
               2 * sizeof(int64_t)) != 0) {
        return NONE;
    }
    simplifier->sole_user = false;
    NodeId swapped[2];
    for (int i = 0; i < 2; i++) {
        Type from = operand(simplifier, &product, 1 - i).type;
        swapped[i] = add_like(simplifier, transposing(from), product.operands[1 - i], from.dtype);
    }
    product.operands = swapped;
    NodeId id = intern(simplifier, product);
    return add(simplifier, (Node){.op = OP_RESHAPE, .type = result, OPERANDS(id)});
}

static NodeId simplify_permute(Simplifier *simplifier, Node node) {
    Node x = operand(simplifier, &node, 0);
    int rank = node.type.rank;
    if (x.op == OP_PERMUTE) {
        for (int axis = 0; axis < rank; axis++) {
            node.attributes[axis] = x.attributes[node.attributes[axis]];
        }
        simplifier->sole_user = false;
        return add_like(simplifier, node, x.operands[0], node.type.dtype);
    }
    int unmoved = 0;
    while (unmoved < rank && node.attributes[unmoved] == unmoved) {
        unmoved++;
    }
    if (keeps_order(&node)) {
        return add(simplifier,
                   (Node){.op = OP_RESHAPE, .type = node.type, OPERANDS(node.operands[0])});
    }
    return unmoved == rank - 2 && simplifier->sole_user
               ? transpose_product(simplifier, x, node.type)
               : NONE;
}

// Returns a simpler node with the same value, or NONE.
static NodeId find_simpler(Simplifier *simplifier, Node node) {
    int passed = passed_operand(simplifier, &node);
    if (passed != NONE && type_equal(operand(simplifier, &node, passed).type, node.type)) {
        return node.operands[passed];
    }
    NodeId folded = fold_constants(simplifier, &node);
    if (folded != NONE) {
        return folded;
    }
    if (node.op == OP_RESHAPE && operand(simplifier, &node, 0).op == OP_RESHAPE) {
        return add_like(simplifier, node, operand(simplifier, &node, 0).operands[0],
                        node.type.dtype);
    }
    if (node.op == OP_CAST) {
        return simplify_cast(simplifier, node);
    }
    if (node.op == OP_WHERE && simplifier->is_rounded) {
        return narrow_choice(simplifier, node);
    }
    return node.op == OP_PERMUTE ? simplify_permute(simplifier, node) : NONE;
}

static NodeId add(Simplifier *simplifier, Node node) {
    NodeId simpler = find_simpler(simplifier, node);
    return simpler == NONE ? intern(simplifier, node) : simpler;
}

static bool is_sole_user(const Graph *graph, const int32_t *uses, const Node *node) {
    while (node->operand_count && uses[node->operands[0]] == 1) {
        node = &graph->items[node->operands[0]];
        if (node->op != OP_RESHAPE) {
            return op_is_product(node->op);
        }
    }
    return false;
}

static const bool *find_rounded(Arena *arena, const Graph *graph) {
    bool *is_rounded = NEW(arena, bool, graph->count);
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        if (node->op == OP_CAST ? dtype_is_narrow(node->type.dtype)
                                : op_is_view(node->op) && is_rounded[id]) {
            is_rounded[node->operands[0]] = true;
        }
    }
    return is_rounded;
}

void simplify_graph(Program *program, Graph *graph) {
    const int32_t *uses = graph_count_uses(program->scratch, graph);
    const bool *is_rounded = find_rounded(program->scratch, graph);
    Rewrite r = rewrite_begin(program, graph);
    Simplifier simplifier = {
        .builder = &r.builder,
        .key.arena = program->scratch,
        .versions = NEW(program->scratch, int32_t, program->variables.count),
    };
    while (rewrite_next(&r)) {
        if (op_is_effect(r.node.op)) {
            simplifier.versions[r.node.variable]++;
        } else if (op_info(r.node.op)->form != FORM_PROTOCOL && !r.node.is_pinned) {
            simplifier.sole_user = is_sole_user(&r.old, uses, &r.old.items[r.at]);
            simplifier.is_rounded = is_rounded[r.at];
            rewrite_replace(&r, add(&simplifier, r.node));
        }
    }
    graph_prune(program->scratch, graph);
}

bool simplify(Program *program, Error *error) {
    (void)error;
    for (int region = 0; region < REGION_COUNT; region++) {
        simplify_graph(program, &program->regions[region]);
    }
    return true;
}
