// How an attention gets from the graph to its kernels.
#pragma once

#include "ir/attention.h"
#include "ir/build.h"
#include "passes/plan/scalarise.h"

// lower_attention.c: leaves only those attention ops that the target takes whole.
void lower_attention(Program *program, PlanOptions options, Graph *graph);

// join_gradients.c: the same value as a view of one `concat` of attention gradients, or NONE.
NodeId join_attention_gradients(Builder *builder, const Node *sum);

// whole_attention.c

// Whether the node's OPERAND_BIAS or OPERAND_KEPT makes any difference.
bool attention_has(const Graph *graph, const Node *node, int position);
bool target_takes(PlanOptions options, const Graph *graph, const Node *node, AttentionPart part);
// The node that must be stored for the kernel to read an operand, or NONE if it is computed there.
NodeId attention_source(const Fusion *fusion, const Node *node, int position);
// Lets gradients that a `concat` lays side by side be written there at once.
void stack_attention_gradients(Fusion *fusion, NodeId id, const int32_t *uses);
// Whether one kernel computes both of these attention ops.
bool attention_shares_kernel(const Fusion *fusion, NodeId a, NodeId b);
// Makes the kernel compute the node, beside those that it computes already.
void scalarise_attention(Scalariser *scalariser, NodeId id);
