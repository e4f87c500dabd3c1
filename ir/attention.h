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
// The position of the node's reach, which is its last operand; NONE if it has none. The planner
// derives it from the bias, and passes over any that a program came with. It has a range of keys
// for each query, and then a range of queries for each key, outside which the bias is -inf for all
// heads. A range is the first position and the one past the last; an empty one is the size and 0.
int attention_reach_position(const Node *node);
// i32[count, time + keys, 2]
Type attention_reach(AttentionSizes sizes);
// The axis of an `attention` that continues an axis of one of its operands, or NONE.
int attention_continuing_axis(int position, int axis);
