// What the three attention ops have in common: the sizes of their first operands.
#pragma once

#include "ir/graph.h"

enum {
    ATTRIBUTE_CAUSAL = 0,
    ATTRIBUTE_OF = 1
};

typedef struct {
    int64_t count, time, heads, width, keys, groups, value_width;
} AttentionSizes;

AttentionSizes attention_sizes(const Graph *graph, const Node *node);
// f32[count, heads, time, keys]
Type attention_square(AttentionSizes sizes);
// Of a node whose q and v have rank 4, and whose `of` is in range.
Type attention_result(const Graph *graph, const Node *node);
double attention_scale(AttentionSizes sizes);
// The position of the node's reach, which is its last operand; NONE if it has none. A reach gives
// each position of each sequence a range of positions, as the first and the one past the last. It
// promises that the bias is -inf unless the query and the key lie in each other's range. So it
// changes no result, and a kernel may skip what it rules out.
int attention_reach_position(const Node *node);
// i32[count, the larger of time and keys, 2]
Type attention_reach(AttentionSizes sizes);
// The axis of an `attention` that continues an axis of one of its operands, or NONE.
int attention_continuing_axis(int position, int axis);
