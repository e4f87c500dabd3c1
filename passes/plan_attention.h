// How an attention gets from the graph to its kernels.
#pragma once

#include "ir/attention.h"
#include "passes/scalarise.h"

// lower_attention.c: leaves only those attention ops that the target takes whole.
void lower_attention(Program *program, PlanOptions options, Graph *graph);

// plan_attention.c

// Whether the node's OPERAND_BIAS or OPERAND_KEPT makes any difference.
bool attention_has(const Graph *graph, const Node *node, int position);
bool target_takes(PlanOptions options, const Graph *graph, const Node *node, AttentionPart part);
// The node that must be stored for the kernel to read an operand, or NONE if it is computed there.
NodeId attention_source(const Fusion *fusion, const Node *node, int position);
// Whether one kernel computes both of these attention ops.
bool attention_shares_kernel(const Fusion *fusion, NodeId a, NodeId b);
// Makes the kernel compute the node, beside those that it computes already.
void scalarise_attention(Scalariser *scalariser, NodeId id);
// The products that each point is a part of, times their depth.
int64_t attention_depth(const Attention *attention);
