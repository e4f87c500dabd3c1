// Turns each attention that the target does not take whole into products and a softmax. Every node
// is spelled out on its own, and the simplifier then merges what they have in common. Every
// other attention gets its reach.
#include "passes/plan/rewrite/attention_reach.h"
#include "passes/plan/rewrite/stages.h"

#include <math.h>
#include <string.h>

static const int64_t swap_time_and_heads[] = {0, 2, 1, 3};

// One node being spelled out. The queries that share a head of k are the rows of one product.
typedef struct {
    Builder *builder;
    const Node *node;
    AttentionSizes sizes;
    DType dtype;
} Speller;

typedef struct {
    NodeId top, log_total; // f32[count, heads, time, 1]
} Norm;

static NodeId operand(const Speller *self, int position) {
    return self->node->operands[position];
}

// A tensor that has its heads on axis 1, with a matrix for each head of k.
static NodeId to_matrices(const Speller *self, NodeId x) {
    Type type = type_of(self->builder, x);
    int64_t batch = self->sizes.count * self->sizes.groups;
    int64_t rows = type_span(type, 0, 3) / batch;
    x = build_cast(self->builder, x, self->dtype);
    return build_reshape(self->builder, x, TYPE(self->dtype, batch, rows, type.sizes[3]));
}

static NodeId matrices_of(const Speller *self, NodeId x) {
    return to_matrices(self, build_permute(self->builder, x, swap_time_and_heads));
}

static NodeId from_matrices(const Speller *self, NodeId x) {
    const int64_t *sizes = self->node->type.sizes;
    x = build_reshape(self->builder, x, TYPE(self->dtype, sizes[0], sizes[2], sizes[1], sizes[3]));
    return build_permute(self->builder, x, swap_time_and_heads);
}

static NodeId multiply(const Speller *self, NodeId left, NodeId right) {
    return build_matmul(self->builder, left, right, self->dtype);
}

static NodeId scaled(const Speller *self, NodeId x) {
    x = build_cast(self->builder, x, DTYPE_F32);
    x = build_with(self->builder, OP_MULTIPLY, x, attention_scale(self->sizes));
    return build_cast(self->builder, x, self->dtype);
}

// Scaling the queries first keeps the scores within f16.
static NodeId build_queries(const Speller *self) {
    return scaled(self, matrices_of(self, operand(self, OPERAND_Q)));
}

// The square of each row of `left` times each vector of the operand at `position`.
static NodeId build_pairs(const Speller *self, NodeId left, int position) {
    NodeId right = build_transpose(self->builder, matrices_of(self, operand(self, position)));
    NodeId pairs = build_cast(self->builder, multiply(self, left, right), DTYPE_F32);
    return build_reshape(self->builder, pairs, attention_square(self->sizes));
}

// `square OP x`, where x has one element for each row.
static NodeId by_row(const Speller *self, Op op, NodeId square, NodeId x) {
    x = build_expand(self->builder, x, attention_square(self->sizes));
    return build_binary(self->builder, op, square, x);
}

static NodeId build_visible(const Speller *self) {
    Builder *builder = self->builder;
    Type pairs = TYPE(DTYPE_I32, self->sizes.time, self->sizes.keys);
    NodeId key = build_expand(builder, build_iota(builder, self->sizes.keys), pairs);
    NodeId query = build_iota(builder, self->sizes.time);
    query = build_reshape(builder, query, TYPE(DTYPE_I32, self->sizes.time, 1));
    NodeId visible = build_binary(builder, OP_LESS_EQUAL, key, build_expand(builder, query, pairs));
    return build_expand(builder, visible, attention_square(self->sizes));
}

static NodeId build_scores(const Speller *self) {
    Builder *builder = self->builder;
    NodeId scores = build_pairs(self, build_queries(self), OPERAND_K);
    const Node *bias = node_at(builder, operand(self, OPERAND_BIAS));
    if (bias->op != OP_CONSTANT || bias->constant.real != 0) {
        scores = build_binary(builder, OP_ADD, scores, operand(self, OPERAND_BIAS));
    }
    if (self->node->attributes[ATTRIBUTE_CAUSAL]) {
        scores = build_masked(builder, build_visible(self), scores, -INFINITY);
    }
    return scores;
}

static NodeId replaced(Builder *builder, NodeId x, double value, double replacement) {
    NodeId is_value = build_with(builder, OP_EQUAL, x, value);
    return build_where(builder, is_value, build_scalar(builder, DTYPE_F32, replacement), x);
}

static Norm build_norm(const Speller *self, NodeId scores) {
    Builder *builder = self->builder;
    Type rows = attention_square(self->sizes);
    rows.sizes[3] = 1;
    NodeId top = replaced(builder, build_reduce(builder, OP_MAX, scores, rows), -INFINITY, 0);
    NodeId powers = build_unary(builder, OP_EXP, by_row(self, OP_SUBTRACT, scores, top));
    NodeId total = replaced(builder, build_reduce(builder, OP_SUM, powers, rows), 0, 1);
    return (Norm){top, build_unary(builder, OP_LOG, total)};
}

// Looks through the `concat` that an `attention_norm` has become, so that the weights are merged
// with those of the forward pass.
static Norm given_norm(const Speller *self) {
    NodeId id = operand(self, OPERAND_NORM);
    const Node *node = node_at(self->builder, id);
    if (node->op == OP_CONCAT && node->attributes[ATTRIBUTE_AXIS] == 3 &&
        node->operand_count == 2) {
        return (Norm){node->operands[0], node->operands[1]};
    }
    NodeId top = build_slice(self->builder, id, (Range){3, 0, 1, 1});
    return (Norm){top, build_slice(self->builder, id, (Range){3, 1, 1, 1})};
}

static NodeId build_weights(const Speller *self, NodeId scores, Norm norm) {
    NodeId shifted = by_row(self, OP_SUBTRACT, scores, norm.top);
    return build_unary(self->builder, OP_EXP, by_row(self, OP_SUBTRACT, shifted, norm.log_total));
}

static NodeId after_dropout(const Speller *self, NodeId square) {
    return build_binary(self->builder, OP_MULTIPLY, square, operand(self, OPERAND_KEPT));
}

static NodeId spell_out_forward(const Speller *self) {
    NodeId scores = build_scores(self);
    Norm norm = build_norm(self, scores);
    if (self->node->op == OP_ATTENTION_NORM) {
        return build_concat(self->builder, (NodeId[]){norm.top, norm.log_total}, 2, 3);
    }
    NodeId weights = to_matrices(self, after_dropout(self, build_weights(self, scores, norm)));
    NodeId values = matrices_of(self, operand(self, OPERAND_V));
    return from_matrices(self, multiply(self, weights, values));
}

static NodeId build_slopes(const Speller *self, NodeId weights, NodeId incoming) {
    Builder *builder = self->builder;
    NodeId along = after_dropout(self, build_pairs(self, incoming, OPERAND_V));
    NodeId delta = build_permute(builder, operand(self, OPERAND_DELTA), swap_time_and_heads);
    return build_binary(builder, OP_MULTIPLY, weights, by_row(self, OP_SUBTRACT, along, delta));
}

static NodeId spell_out_gradient(const Speller *self) {
    int64_t of = self->node->attributes[ATTRIBUTE_OF];
    NodeId scores = build_scores(self);
    NodeId weights = build_weights(self, scores, given_norm(self));
    NodeId incoming = matrices_of(self, operand(self, OPERAND_INCOMING));
    if (of == OPERAND_V) {
        weights = build_transpose(self->builder, to_matrices(self, after_dropout(self, weights)));
        return from_matrices(self, multiply(self, weights, incoming));
    }
    NodeId slopes = build_slopes(self, weights, incoming);
    if (of == OPERAND_BIAS) {
        return slopes;
    }
    slopes = to_matrices(self, slopes);
    if (of == OPERAND_Q) {
        NodeId keys = matrices_of(self, operand(self, OPERAND_K));
        return from_matrices(self, scaled(self, multiply(self, slopes, keys)));
    }
    slopes = build_transpose(self->builder, slopes);
    return from_matrices(self, multiply(self, slopes, build_queries(self)));
}

static NodeId spell_out(Builder *builder, const Node *node) {
    Speller speller = {builder, node, attention_sizes(builder->graph, node),
                       type_of(builder, node->operands[OPERAND_Q]).dtype};
    return node->op == OP_ATTENTION_GRADIENT ? spell_out_gradient(&speller)
                                             : spell_out_forward(&speller);
}

// Returns whether it has one.
static bool set_reach(Rewrite *r) {
    NodeId reach = build_reach(&r->builder, r->node.operands[OPERAND_BIAS]);
    NodeId operands[OPERAND_DELTA + 2];
    Node node = r->node;
    node.operand_count = op_info(node.op)->fewest_operands;
    node.operands = memcpy(operands, node.operands, (size_t)node.operand_count * sizeof(NodeId));
    if (reach != NONE) {
        operands[node.operand_count++] = reach;
    }
    rewrite_replace(r, build_node(&r->builder, node));
    return reach != NONE;
}

// The ops of one attention are known by the operands that they have in common. Kernels give no
// gradient of the bias, and no norm without an output.
bool lower_attention(Draft *draft) {
    const size_t key_bytes = ATTENTION_OPERANDS * sizeof(NodeId);
    Table has_output = {0};
    Table trains_bias = {0};
    for (NodeId id = 0; id < draft->graph.count; id++) {
        const Node *node = &draft->graph.items[id];
        if (node->op == OP_ATTENTION ||
            (node->op == OP_ATTENTION_GRADIENT && node->attributes[ATTRIBUTE_OF] == OPERAND_BIAS)) {
            table_set(draft->program->scratch,
                      node->op == OP_ATTENTION ? &has_output : &trains_bias, node->operands,
                      key_bytes, id);
        }
    }
    bool changes = false;
    for (Rewrite r = rewrite_begin(draft->program, &draft->graph); rewrite_next(&r);) {
        const Node *old = &r.old.items[r.at];
        if (!op_is_attention(old->op)) {
            continue;
        }
        if (taker_of(draft->target, &r.old, old) &&
            table_get(&has_output, old->operands, key_bytes) != NONE &&
            table_get(&trains_bias, old->operands, key_bytes) == NONE) {
            changes |= set_reach(&r);
        } else {
            rewrite_replace(&r, spell_out(&r.builder, &r.node));
            changes = true;
        }
    }
    return changes;
}
