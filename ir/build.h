// Appends nodes to a graph, working out their types. The caller passes operands that fit;
// ir/verify.h checks the outcome. Where an op would change nothing, its operand is returned.
//
// C leaves the order of arguments open, and the same source must give the same step.bin: let at
// most one argument of a call build nodes.
#pragma once

#include "ir/program.h"

typedef struct Builder {
    Program *program;
    Graph *graph;
    const Origin *origin; // Given to each new node that has none.
    int32_t segment;      // Likewise.
    int32_t maker;        // Likewise; with 0, the pass that is running.
} Builder;

// Valid until the next node is added.
const Node *node_at(const Builder *builder, NodeId id);
Type type_of(const Builder *builder, NodeId id);

// Copies the node's operands.
NodeId build_node(Builder *builder, Node node);
NodeId build_label(Builder *builder, NodeId id, const char *label);

// For a Node's initialiser.
#define OPERANDS(...)                                                           \
    .operand_count = (int32_t)(sizeof(NodeId[]){__VA_ARGS__} / sizeof(NodeId)), \
    .operands = (NodeId[]) {                                                    \
        __VA_ARGS__                                                             \
    }

// Rounds the value to the type.
NodeId build_constant(Builder *builder, Type type, double value);
NodeId build_scalar(Builder *builder, DType dtype, double value);
NodeId build_iota(Builder *builder, int64_t count);

NodeId build_unary(Builder *builder, Op op, NodeId x);
NodeId build_binary(Builder *builder, Op op, NodeId a, NodeId b);
// `x OP constant`, the constant being of x's type.
NodeId build_with(Builder *builder, Op op, NodeId x, double constant);
NodeId build_where(Builder *builder, NodeId condition, NodeId a, NodeId b);
// x where the condition holds, and else the constant.
NodeId build_masked(Builder *builder, NodeId condition, NodeId x, double otherwise);
NodeId build_cast(Builder *builder, NodeId x, DType dtype);
NodeId build_is_finite(Builder *builder, NodeId x);

// Only the sizes of a `shape` count, not its element type.
NodeId build_reshape(Builder *builder, NodeId x, Type shape);
NodeId build_permute(Builder *builder, NodeId x, const int64_t *axes);
// Swaps the last two axes.
NodeId build_transpose(Builder *builder, NodeId x);
// Broadcasts as NumPy does, adding leading axes where they are missing.
NodeId build_expand(Builder *builder, NodeId x, Type shape);

// Along `axis`: `count` elements, from `start` on and `step` apart.
typedef struct {
    int axis;
    int64_t start, step, count;
} Range;

NodeId build_slice(Builder *builder, NodeId x, Range range);
// Here `range.count` is the size of the result along the axis.
NodeId build_pad(Builder *builder, NodeId x, NodeId fill, Range range);
NodeId build_zero_pad(Builder *builder, NodeId x, Range range);

NodeId build_concat(Builder *builder, const NodeId *parts, int32_t count, int axis);
// A vector of scalars, of which there is at least one.
NodeId build_stack(Builder *builder, Ids scalars);

// Reduces the axes that have size 1 in `shape`, which has x's rank.
NodeId build_reduce(Builder *builder, Op op, NodeId x, Type shape);
// Reduces to rank 0.
NodeId build_reduce_all(Builder *builder, Op op, NodeId x);
// Multiplies in the operands' own type, which autocast will leave alone.
NodeId build_matmul(Builder *builder, NodeId a, NodeId b, DType result);
NodeId build_gather(Builder *builder, NodeId table, NodeId index, int axis);
NodeId build_reverse(Builder *builder, NodeId x, int axis);

NodeId build_load(Builder *builder, VariableId variable);
// The variable exists.
NodeId build_load_named(Builder *builder, const char *name);
// The condition may be NONE.
void build_store(Builder *builder, VariableId variable, NodeId value, NodeId condition);
// An effect with one operand, or with none if that is NONE.
void build_effect(Builder *builder, Op op, VariableId variable, NodeId operand);
