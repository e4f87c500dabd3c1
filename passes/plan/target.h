// All that the planner knows of a target: what it takes whole, and what it prefers. The table of
// targets is in codegen/descriptions.c.
#pragma once

#include "ir/attention.h"
#include "passes/views.h"

struct Builder;

// Code of the target's that computes an op whole, on tensors that it finds by strides.
typedef struct {
    bool is_library; // Otherwise the target's driver writes the kernel.
    bool (*takes)(const Graph *graph, const Node *node);
    // Whether it can read the operand at that position, or with NONE write the result, where it
    // lies so. It always can where the tensor is dense.
    bool (*reaches)(const Graph *graph, const Node *node, int position, const Strided *tensor);
    // Whether one call computes both nodes, which have the same operands. May be NULL.
    bool (*joins)(const Graph *graph, const Node *one, const Node *other);
    // Builds the value of a convolution that it takes from one that suits it better: with more
    // channels, say, or with a weight that lies in another order. May be NULL.
    NodeId (*adapt)(struct Builder *builder, const Node *node);
    // Whether its kernel of a convolution computes the operands at their points, and runs a map
    // over the result, as a fused product does. Then it reaches nothing.
    bool fuses;
    // Otherwise its kernel may still compute an operand that is a map. This says how often it would
    // compute each element, or 0 if the operand must be stored. May be NULL.
    double (*count_takings)(const Graph *graph, const Node *node, int position);
} Taker;

enum {
    PREFERS_FUSION = 1 << 0, // Otherwise each op is a kernel, and each kernel a wave.
    PREFERS_BIASED_PRODUCTS = 1 << 1,
    PREFERS_PADDED_PRODUCTS = 1 << 2,
    PREFERS_SPLIT_PRODUCTS = 1 << 3,
    PREFERS_SHORT_COLUMNS = 1 << 4,   // In the stages of a reduction.
    PREFERS_DIRECT_SUMS = 1 << 5,     // Products and scatters add straight to an accumulator.
    PREFERS_SHARED_LAUNCHES = 1 << 6, // A wave's fused kernels are one launch, so they wait for it.
    PREFERS_CHAINS = 1 << 7,
};

typedef struct {
    const char *name;
    // With NULL, or where it declines, a product is a fused kernel and the others are lowered.
    const Taker *product, *convolution, *attention;
    unsigned prefers;
    int64_t scatter_points; // A scatter is cut into about so many, each of which scans all indices.
    int64_t scatter_width;  // A row of them counts as a multiple of this, if it is not 0.
} TargetDescription;

// NULL unless the target takes the node whole.
static inline const Taker *taker_of(const TargetDescription *target, const Graph *graph,
                                    const Node *node) {
    const Taker *taker = node->op == OP_MATMUL         ? target->product
                         : op_is_convolution(node->op) ? target->convolution
                         : op_is_attention(node->op)   ? target->attention
                                                       : NULL;
    return taker && taker->takes(graph, node) ? taker : NULL;
}

static inline double taker_takings(const Taker *taker, const Graph *graph, const Node *node,
                                   int position) {
    return taker && taker->count_takings ? taker->count_takings(graph, node, position) : 0;
}
