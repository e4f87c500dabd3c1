// Brings every reduction to the two forms that kernels have: along a row, where the reduced axis is
// the last, and down a column otherwise. A long one is done in stages, which gives all cores or
// blocks a share, keeps the order of the additions fixed, and bounds their rounding error.
#include "base/integer.h"
#include "passes/plan/rewrite/stages.h"

enum {
    LONGEST_CHUNK = 4096,  // Of a row that stands alone.
    LONGEST_ROW = 1 << 17, // Enough for a vocabulary, so that a softmax stays one kernel.
    LONGEST_COLUMN = 256,  // One thread walks a column.
    CHUNK_SHORTFALL = 16,  // A chunk may be this many times shorter than the longest.
};

// On a GPU, a block's threads share a column.
enum {
    SHARED_COLUMN = 2048,   // The longest.
    SHARED_CHUNK = 1024,    // The longest of a stage that others follow,
    SHORTEST_CHUNK = 64,    // and the shortest, whose totals are a sixteenth of its traffic.
    BUSY_COLUMNS = 1 << 14, // Enough for all multiprocessors.
    FEW_ELEMENTS = 1 << 18, // Not worth another launch.
};

int64_t choose_chunk(int64_t length, int64_t most) {
    // Whole vectors come before sheer length.
    for (int64_t multiple = 64; multiple >= 1; multiple /= 4) {
        for (int64_t chunk = most / multiple * multiple; chunk * CHUNK_SHORTFALL >= most;
             chunk -= multiple) {
            if (length % chunk == 0) {
                return chunk;
            }
        }
    }
    return length;
}

static NodeId reduce_middle(Builder *builder, Op op, NodeId x, int64_t outer, int64_t inner) {
    Type from = type_of(builder, x);
    x = build_reshape(builder, x,
                      TYPE(from.dtype, outer, type_elements(from) / (outer * inner), inner));
    return build_reduce(builder, op, x, TYPE(from.dtype, outer, 1, inner));
}

static bool is_last_stage(int64_t length, int64_t columns) {
    return length <= SHARED_COLUMN && (columns >= BUSY_COLUMNS || length * columns <= FEW_ELEMENTS);
}

// The longest that leaves columns enough to keep a GPU busy, or that saves a stage.
static int64_t shared_chunk(int64_t length, int64_t columns) {
    int64_t most = SHORTEST_CHUNK;
    while (most < SHARED_CHUNK && 2 * most < length &&
           (length / (2 * most) * columns >= BUSY_COLUMNS || length > most * SHARED_CHUNK)) {
        most *= 2;
    }
    return most;
}

static NodeId reduce_in_stages(Builder *builder, unsigned prefers, Op op, NodeId x, int64_t outer,
                               int64_t inner) {
    DType dtype = type_of(builder, x).dtype;
    int64_t length = type_elements(type_of(builder, x)) / (outer * inner);
    int64_t most = inner > 1 ? LONGEST_COLUMN : LONGEST_CHUNK;
    int64_t longest = inner == 1 && outer > 1 ? LONGEST_ROW : most;
    bool is_shared = inner > 1 && (prefers & PREFERS_SHORT_COLUMNS);
    while (length > longest && !(is_shared && is_last_stage(length, outer * inner))) {
        most = is_shared ? shared_chunk(length, outer * inner) : most;
        int64_t chunk = choose_chunk(length, most);
        if (chunk == length) {
            chunk = most;
            x = build_reshape(builder, x, TYPE(dtype, outer, length, inner));
            length = round_up(length, chunk);
            NodeId fill = build_scalar(builder, dtype, op_neutral(op));
            x = build_pad(builder, x, fill, (Range){1, 0, 1, length});
        }
        length /= chunk;
        x = reduce_middle(builder, op, x, outer * length, inner);
        longest = inner == 1 ? LONGEST_ROW : LONGEST_COLUMN;
    }
    return reduce_middle(builder, op, x, outer, inner);
}

// Reduces one run of neighbouring axes at a time, the innermost first.
static NodeId reduce_runs(Builder *builder, unsigned prefers, const Node *node) {
    NodeId x = node->operands[0];
    Type shape = type_of(builder, x);
    for (int last = shape.rank; last > 0;) {
        int first = last;
        while (first > 0 && node->type.sizes[first - 1] == 1) {
            first--;
        }
        if (type_span(shape, first, last) > 1) {
            x = reduce_in_stages(builder, prefers, node->op, x, type_span(shape, 0, first),
                                 type_span(node->type, last, shape.rank));
        }
        last = first - 1;
    }
    return build_reshape(builder, x, node->type);
}

bool shape_reductions(Draft *draft) {
    for (Rewrite r = rewrite_begin(draft->program, &draft->graph); rewrite_next(&r);) {
        if (op_info(r.node.op)->form == FORM_REDUCTION) {
            rewrite_replace(&r, reduce_runs(&r.builder, draft->target->prefers, &r.node));
        }
    }
    return true;
}
