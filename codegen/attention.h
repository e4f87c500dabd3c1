// What an attention's kernel computes, on either target. For each of count x heads, with the head
// of k and v that is head / (heads / groups):
//
//     score[i, j]  = scale * (q[i] . k[j]) + bias[i, j], or -inf where `causal` and j > i
//     weight[i, j] = exp((score[i, j] - norm[i, 0]) - norm[i, 1])
//     output[i]    = sum over j of weight[i, j] * kept[i, j] * v[j]
//
//     slope[i, j]   = weight[i, j] * (kept[i, j] * (output_gradient[i] . v[j]) - delta[i])
//     q_gradient[i] = scale * sum over j of slope[i, j] * k[j]
//     k_gradient[j] = scale * sum over the group's heads and over i of slope[i, j] * q[i]
//     v_gradient[j] = the same sum of weight[i, j] * kept[i, j] * output_gradient[i]
//
// `norm` is the row's log-sum-exp in two parts: its largest score, and the log of the sum of
// exp(score - that). One number would lose the second to a bias such as -1e9; without a bias, a
// kernel may add them first. Both are 0 where every score is -inf, so that the weights are 0.
// A score that is NaN or +inf makes its row's output NaN. Sums are f32, in a fixed order.
//
// The kernel's points are the scores: serial n * heads + head, row i, and column j. It has no
// writes, and its only values are those that `bias` and `kept` need. They may read memory, so they
// must be emitted only at points that exist.
#pragma once

#include "passes/plan/kernel/kernel.h"
#include "passes/plan/target.h"

typedef enum {
    ATTENTION_FORWARD,        // Reads q, k and v; writes output and norm.
    ATTENTION_QUERY_GRADIENT, // These three read q, k, v, output_gradient, norm and delta.
    ATTENTION_KEY_GRADIENTS,  // Of k and of v.
    ATTENTION_ALL_GRADIENTS,  // For a target that prefers one pass to the two above.
} AttentionPart;

// A tensor of the attention's dtype. Element [n, head, position, i] is at
// start + n * count_stride + head * head_stride + position * position_stride + i.
// The four numbers are multiples of the greatest divisor that its width has in common with 8.
typedef struct {
    int32_t slot; // NONE where the part has no use for it, or for a gradient that nothing needs.
    int64_t start, count_stride, head_stride, position_stride;
} Heads;

typedef struct {
    AttentionPart part;
    DType dtype; // f16, bf16 or f32.
    int64_t count, heads, groups, time, keys, width, value_width;
    bool causal;
    float scale;
    ValueId bias, kept; // Of type f32, or NONE for 0 and for 1. `kept` is dropout's factor.
    bool only_masks;    // Whether the bias is known to be 0 or -inf everywhere.

    // Several may share a slot.
    Heads q, k, v, output, output_gradient, q_gradient, k_gradient, v_gradient;
    int32_t norm;  // The slot of f32[count, heads, time, 2]; NONE where no gradient follows.
    int32_t delta; // The slot of f32[count, time, heads], which is output_gradient[i] . output[i].
    int32_t reach; // The slot of what ir/attention.h describes, or NONE.
} Attention;

// Of a KERNEL_WHOLE.
const Attention *attention_of(Arena *arena, const Kernel *kernel);
// The multiplications of its products, for each point on average.
int64_t attention_depth(const Attention *attention);

// For a Taker. The second joins the ops of one part.
bool attention_reaches(const Graph *graph, const Node *node, int position, const Strided *tensor);
bool attention_joins(const Graph *graph, const Node *one, const Node *other);
