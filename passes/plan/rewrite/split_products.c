// A product with a small result and a long sum, as a convolution's weight gradient is, has too few
// tiles to share among a CPU's threads. It becomes a batch of products over parts of k, and their
// sum. The parts depend on the shape alone.
#include "base/integer.h"
#include "passes/plan/rewrite/stages.h"
#include "passes/view_chains.h"

enum {
    LEAST_MULTIPLICATIONS = 1 << 20, // Fewer are not worth many threads.
    LONG_AXIS = 1024,                // Of a result that has enough tiles as it is.
    FEWEST_PARTS = 4,
    MOST_PARTS = 32,
    SHORTEST_PART = 512,            // Adding up the parts costs a few percent of one this long.
    MOST_PARTIAL_SUMS = 320 * 1024, // They should stay in the caches.
    // Parts so long pay even for sums that do not, since threads then pack no operand twice.
    LONG_PART = 2048,
    MOST_LONG_SUMS = 2 << 20,
};

static int64_t count_parts(int64_t m, int64_t n, int64_t k) {
    if (max_of(m, n) >= LONG_AXIS || m * n * k < LEAST_MULTIPLICATIONS) {
        return 1;
    }
    int64_t short_parts = min_of(k / SHORTEST_PART, MOST_PARTIAL_SUMS / (m * n));
    int64_t long_parts = min_of(k / LONG_PART, MOST_LONG_SUMS / (m * n));
    int64_t parts = min_of(MOST_PARTS, max_of(short_parts, long_parts));
    // Powers of two divide evenly among most counts of threads.
    int64_t even = 1;
    while (2 * even <= parts && k % (2 * even) == 0) {
        even *= 2;
    }
    return even;
}

// Any other operand is copied first, and its parts could not share the copy with other products.
// Patches never are, being larger than their source.
static bool is_read_in_place(const Builder *builder, NodeId operand) {
    Type source = type_of(builder, skip_views(builder->graph, operand));
    return type_elements(type_of(builder, operand)) > type_elements(source) ||
           contiguous_axis(builder->program->arena, builder->graph, NULL, operand) != NONE;
}

static NodeId multiply_in_parts(Builder *builder, const Node *node, int64_t parts) {
    Type left = type_of(builder, node->operands[0]);
    int64_t m = node->type.sizes[0];
    int64_t n = node->type.sizes[1];
    int64_t k = left.sizes[1] / parts;
    NodeId a = build_reshape(builder, node->operands[0], TYPE(left.dtype, m, parts, k));
    a = build_permute(builder, a, (int64_t[]){1, 0, 2});
    NodeId b = build_reshape(builder, node->operands[1], TYPE(left.dtype, parts, k, n));
    NodeId sums = build_matmul(builder, a, b, DTYPE_F32);
    NodeId sum = build_reduce(builder, OP_SUM, sums, TYPE(DTYPE_F32, 1, m, n));
    return build_cast(builder, build_reshape(builder, sum, node->type), node->type.dtype);
}

bool split_products(Draft *draft) {
    const bool *shares = find_sharing_products(draft->program->scratch, &draft->graph);
    for (Rewrite r = rewrite_begin(draft->program, &draft->graph); rewrite_next(&r);) {
        if (r.node.op != OP_MATMUL || r.node.type.rank != 2 || shares[r.at]) {
            continue;
        }
        int64_t k = type_of(&r.builder, r.node.operands[0]).sizes[1];
        int64_t parts = count_parts(r.node.type.sizes[0], r.node.type.sizes[1], k);
        if (parts >= FEWEST_PARTS && is_read_in_place(&r.builder, r.node.operands[0]) &&
            is_read_in_place(&r.builder, r.node.operands[1])) {
            rewrite_replace(&r, multiply_in_parts(&r.builder, &r.node, parts));
        }
    }
    return true;
}
