// The stages that turn a region into the graph of one launch list. The verifier checks each one's
// result, and `--after` prints it.
#pragma once

#include "passes/plan/target.h"
#include "passes/rewrite.h"
#include "passes/sharding.h"

typedef struct {
    Program *program; // A copy with an arena of its own, which the caller releases.
    const TargetDescription *target;
    const Sharding *sharding; // Or NULL.
    ListKind list;
    int32_t rank;
    Graph graph;
} Draft;

// X(function, what the target must prefer, whether the simplifier follows). A function returns
// false if it has changed nothing.
#define LIST_STAGES(X)                               \
    X(shard, 0, false)                               \
    X(specialise, 0, false)                          \
    X(join_sums, PREFERS_FUSION, false)              \
    X(join_products, PREFERS_FUSION, false)          \
    X(trim_taps, 0, false)                           \
    X(lower_convolution, 0, true)                    \
    X(lower_attention, 0, true)                      \
    X(join_slices, 0, true)                          \
    X(stack_concats, PREFERS_FUSION, true)           \
    X(absorb_biases, PREFERS_BIASED_PRODUCTS, true)  \
    X(cut_logits, PREFERS_FUSION, true)              \
    X(pad_products, PREFERS_PADDED_PRODUCTS, false)  \
    X(split_products, PREFERS_SPLIT_PRODUCTS, false) \
    X(nest_concats, 0, false)                        \
    X(shape_reductions, 0, true)                     \
    X(decode_weights, 0, false)                      \
    X(pack_factors, PREFERS_SPLIT_PRODUCTS, false)   \
    X(isolate_stores, 0, false)                      \
    X(isolate_parts, PREFERS_FUSION, false)

#define X(function, ...) bool function(Draft *draft);
LIST_STAGES(X)
#undef X

enum {
#define X(function, ...) LIST_STAGE_##function,
    LIST_STAGES(X)
#undef X
    LIST_STAGE_COUNT,
    LAST_LIST_STAGE = LIST_STAGE_COUNT - 1,
};

enum {
    CONCAT_WIDTH = 8, // The operands of an inner node of a nested concat.
};

// `at` is a position among a plan's lists.
Draft draft_begin(const Program *program, const TargetDescription *target, const Sharding *sharding,
                  int32_t at);
bool rewrite_list(Draft *draft, int last_stage, Error *error);
const char *list_stage_name(int stage);

// What the stages share, with each other and with those who read their graph

// Builds the value of the node being rewritten.
NodeId open_protocol_op(Rewrite *rewrite);
// Whether a product is one that padding aligns.
bool is_worth_aligning(const Graph *graph, const Node *product);
// A divisor of `length` that makes a good row of at most `most` elements.
int64_t choose_chunk(int64_t length, int64_t most);
// For each node, whether it is a product whose right side `pack_factors` packs.
const bool *find_sharing_products(Arena *arena, const Graph *graph);
// Whether it is a tensor of the model that no optimizer changes.
bool is_frozen(const Variable *variable);

// The operands whose elements a node reads, which a `recall`'s gate is not.
static inline int count_read(const Node *node) {
    return node->op == OP_RECALL ? 1 : node->operand_count;
}
