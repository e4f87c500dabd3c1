// The arithmetic of attention's three kernels, as codegen/attention.h defines it. The forward
// one keeps a running maximum and sum for each query. The other two each work the weights out
// again, which costs two products more than one kernel would, and spares them atomics.
#include "codegen/gpu/attention.h"

#include "codegen/flow.h"
#include "codegen/gpu/attention_scan.h"
#include "codegen/instructions.h"

#include <math.h>

enum {
    MOST_WIDTH = 128, // Beyond it, a thread's sums do not fit its registers.
    MOST_POSITIONS = 1 << 29,
};

static bool takes_width(int64_t width) {
    return width % CHUNK == 0 && width <= MOST_WIDTH;
}

static bool takes(const Graph *graph, const Node *node) {
    AttentionSizes sizes = attention_sizes(graph, node);
    return dtype_is_narrow(graph->items[node->operands[OPERAND_Q]].type.dtype) &&
           takes_width(sizes.width) && takes_width(sizes.value_width) &&
           sizes.time <= MOST_POSITIONS && sizes.keys <= MOST_POSITIONS;
}

const Taker gpu_attention = {
    .takes = takes, .reaches = attention_reaches, .joins = attention_joins};

AttentionGrid gpu_attention_grid(const Attention *attention) {
    AttentionTiling tiling = attention_tiling(attention);
    return (AttentionGrid){attention_blocks(attention, &tiling), MMA_THREADS};
}

static Unit *unit_of(const AttentionScan *scan) {
    return scan->mma.emitter->unit;
}

// ---- Scores ----
//
// Unless a bias does more than mask, scores stay as the products that they are, and one fused
// multiply-add scales them, turns them to base 2 and subtracts their row's level. A bias may be so
// large that a score must meet its level before any rounding, so then scores and levels are in base
// e.

static bool has_bias(const AttentionScan *scan) {
    return !scan->attention->only_masks;
}

// From a score to a level.
static double score_factor(const AttentionScan *scan) {
    return has_bias(scan) ? 1 : scan->attention->scale * M_LOG2E;
}

// The exponential of a difference of levels.
static LLVMValueRef exponential(const AttentionScan *scan, LLVMValueRef difference) {
    if (has_bias(scan)) {
        difference = with_real(unit_of(scan), LLVMFMul, difference, M_LOG2E);
    }
    return mma_approximate(&scan->mma, "ex2", difference);
}

static LLVMValueRef above_level(const AttentionScan *scan, LLVMValueRef score, LLVMValueRef level) {
    Unit *unit = unit_of(scan);
    return fused(unit, score, real_like(score, score_factor(scan)),
                 LLVMBuildFNeg(unit->builder, level, ""));
}

// The products of the warp's rows of an owned tensor with the slice's rows of its counterpart.
static Fragment emit_products(const AttentionScan *scan, const Fragment *owned, int tensor) {
    Fragment products = fragment_zeros(&scan->mma, scan->tiling.warp_rows, scan->tiling.slice);
    mma_multiply_transposed(&scan->mma, products, scan_owned(scan, owned, tensor),
                            scan_slice_of(scan, tensor));
    return products;
}

static Fragment emit_scores(const AttentionScan *scan, const Fragment *owned) {
    Fragment scores = emit_products(scan, owned, SCORE_TENSOR);
    if (scan->attention->bias != NONE) {
        double factor = has_bias(scan) ? scan->attention->scale : 1;
        Fragment bias = scan_evaluate(scan, scan->attention->bias);
        for (int i = 0; i < scores.rows * scores.columns; i++) {
            LLVMValueRef scale = real_like(scores.values[i], factor);
            scores.values[i] = fused(unit_of(scan), scores.values[i], scale, bias.values[i]);
        }
    }
    scan_mask(scan, scores);
    return scores;
}

// Dropout's factors; without dropout, a fragment of no elements.
static Fragment emit_kept(const AttentionScan *scan) {
    ValueId kept = scan->attention->kept;
    return kept == NONE ? (Fragment){0} : scan_evaluate(scan, kept);
}

static void drop(const AttentionScan *scan, Fragment values, Fragment kept) {
    for (int i = 0; i < kept.rows * kept.columns; i++) {
        values.values[i] = binary(unit_of(scan), LLVMFMul, values.values[i], kept.values[i]);
    }
}

// ---- Sums ----

// For each owned position, as wide as `tensor`.
static Fragment carry_sums(AttentionScan *scan, int tensor) {
    const AttentionTiling *tiling = &scan->tiling;
    return scan_carry(scan,
                      fragment_zeros(&scan->mma, tiling->warp_rows, tiling->tiles[tensor].width));
}

// Adds the slice's rows of a scanned tensor, each times its factor.
static void add_rows(const AttentionScan *scan, Fragment sums, Fragment factors, int tensor) {
    mma_multiply(&scan->mma, sums, fragment_pack(&scan->mma, factors), scan_slice_of(scan, tensor));
}

static void scale_row(const AttentionScan *scan, Fragment sums, int row, LLVMValueRef factor) {
    for (int column = 0; column < sums.columns; column++) {
        LLVMValueRef *sum = fragment_at(sums, row, column);
        *sum = binary(unit_of(scan), LLVMFMul, *sum, factor);
    }
}

// ---- Forward ----

// What a thread carries for each of its rows. The total is of its own columns only.
enum {
    RUNNING_LEVEL,
    RUNNING_TOTAL,
    RUNNING_VALUES
};

static Fragment carry_running(AttentionScan *scan, int rows) {
    Emitter *emitter = scan->mma.emitter;
    LLVMTypeRef single = register_type(emitter->unit, DTYPE_F32, 1);
    Fragment running = {NEW(emitter->arena, LLVMValueRef, rows * RUNNING_VALUES), rows,
                        RUNNING_VALUES};
    for (int row = 0; row < rows; row++) {
        *fragment_at(running, row, RUNNING_LEVEL) = real_of(single, -INFINITY);
        *fragment_at(running, row, RUNNING_TOTAL) = real_of(single, 0);
    }
    return scan_carry(scan, running);
}

// It passes over a NaN, which reaches the output through its own weight.
static LLVMValueRef larger(Unit *unit, LLVMValueRef a, LLVMValueRef b) {
    return overloaded(unit, "llvm.maxnum", (LLVMValueRef[]){a, b}, 2);
}

static LLVMValueRef row_level(const AttentionScan *scan, Fragment scores, int row) {
    Unit *unit = unit_of(scan);
    LLVMValueRef largest = *fragment_at(scores, row, 0);
    for (int column = 1; column < scores.columns; column++) {
        largest = larger(unit, largest, *fragment_at(scores, row, column));
    }
    for (int bit = 1; bit <= 2; bit++) {
        largest = larger(unit, largest, fragment_exchange(&scan->mma, largest, bit));
    }
    return with_real(unit, LLVMFMul, largest, score_factor(scan));
}

// While every score is -inf, any finite level gives them the weight 0.
static LLVMValueRef finite_level(Unit *unit, LLVMValueRef level) {
    return choose(unit, real_is(unit, level, LLVMRealOEQ, -INFINITY), real_like(level, 0), level);
}

// Turns a row's scores into weights that are relative to its level, which they may raise. Returns
// the factor by which that shrinks the earlier ones.
static LLVMValueRef weigh_row(const AttentionScan *scan, Fragment scores, int row,
                              LLVMValueRef *running) {
    Unit *unit = unit_of(scan);
    LLVMValueRef before = running[RUNNING_LEVEL];
    running[RUNNING_LEVEL] = larger(unit, before, row_level(scan, scores, row));
    LLVMValueRef level = finite_level(unit, running[RUNNING_LEVEL]);
    LLVMValueRef shrink = exponential(scan, binary(unit, LLVMFSub, before, level));
    LLVMValueRef total = binary(unit, LLVMFMul, running[RUNNING_TOTAL], shrink);
    for (int column = 0; column < scores.columns; column++) {
        LLVMValueRef *score = fragment_at(scores, row, column);
        *score = exponential(scan, above_level(scan, *score, level));
        total = binary(unit, LLVMFAdd, total, *score);
    }
    running[RUNNING_TOTAL] = total;
    return shrink;
}

static void store_norm(const AttentionScan *scan, int row, LLVMValueRef level, LLVMValueRef total) {
    Emitter *emitter = scan->mma.emitter;
    Unit *unit = emitter->unit;
    LLVMValueRef parts[] = {
        with_real(unit, LLVMFMul, finite_level(unit, level), has_bias(scan) ? 1 : M_LN2),
        with_real(unit, LLVMFMul, mma_approximate(&scan->mma, "lg2", total), M_LN2),
    };
    LLVMValueRef norm = LLVMBuildInsertElement(unit->builder, emit_splat(unit, parts[0], 2),
                                               parts[1], emit_number(emitter, 1), "");
    LLVMValueRef query = scan_owned_position(scan, row);
    LLVMValueRef writes =
        binary(unit, LLVMAnd, whole_is(unit, query, LLVMIntULT, scan->attention->time),
               emit_equals(emitter, fragment_first_column(&scan->mma), 0));
    Branch writer = branch_begin(emitter, writes, NOTHING_CARRIED);
    span_store(emitter, scan_norm_span(scan, scan->head, query), norm);
    branch_end(emitter, &writer);
}

static void finish_row(const AttentionScan *scan, Fragment sums, int row,
                       const LLVMValueRef *running) {
    Unit *unit = unit_of(scan);
    LLVMValueRef total = running[RUNNING_TOTAL];
    for (int bit = 1; bit <= 2; bit++) {
        total = binary(unit, LLVMFAdd, total, fragment_exchange(&scan->mma, total, bit));
    }
    total = choose(unit, real_is(unit, total, LLVMRealOEQ, 0), real_like(total, 1), total);
    scale_row(scan, sums, row, mma_approximate(&scan->mma, "rcp", total));
    if (scan->attention->norm != NONE) {
        store_norm(scan, row, running[RUNNING_LEVEL], total);
    }
}

static void emit_forward(AttentionScan *scan) {
    Fragment q;
    scan_load_owned(scan, 1, &q);
    Fragment output = carry_sums(scan, VALUE_TENSOR);
    Fragment running = carry_running(scan, output.rows);
    scan_begin(scan);
    Fragment weights = emit_scores(scan, &q);
    for (int row = 0; row < output.rows; row++) {
        scale_row(scan, output, row, weigh_row(scan, weights, row, fragment_at(running, row, 0)));
    }
    drop(scan, weights, emit_kept(scan));
    add_rows(scan, output, weights, VALUE_TENSOR);
    scan_end(scan);
    for (int row = 0; row < output.rows; row++) {
        finish_row(scan, output, row, fragment_at(running, row, 0));
    }
    if (scan->attention->output.slot != NONE) {
        scan_store(scan, output, VALUE_TENSOR, &scan->attention->output);
    }
}

// ---- Gradients ----

// Those of the query at element `i` of a fragment.
static QueryTotals totals_at(const AttentionScan *scan, const QueryTotals *totals,
                             Fragment fragment, int i) {
    return totals[scan->tiling.owns_keys ? i % fragment.columns : i / fragment.columns];
}

// Turns scores into weights, in place.
static void weigh(const AttentionScan *scan, Fragment weights, const QueryTotals *totals) {
    Unit *unit = unit_of(scan);
    for (int i = 0; i < weights.rows * weights.columns; i++) {
        QueryTotals query = totals_at(scan, totals, weights, i);
        LLVMValueRef difference = NULL;
        if (has_bias(scan)) {
            difference = above_level(scan, weights.values[i], query.norm[0]);
            difference = binary(unit, LLVMFSub, difference, query.norm[1]);
        } else {
            LLVMValueRef norm = binary(unit, LLVMFAdd, query.norm[0], query.norm[1]);
            difference =
                above_level(scan, weights.values[i], with_real(unit, LLVMFMul, norm, M_LOG2E));
        }
        weights.values[i] = exponential(scan, difference);
    }
}

// Turns the products of v and the output's gradient into slopes, in place.
static void make_slopes(const AttentionScan *scan, Fragment slopes, const QueryTotals *totals,
                        Fragment weights, Fragment kept) {
    Unit *unit = unit_of(scan);
    for (int i = 0; i < slopes.rows * slopes.columns; i++) {
        LLVMValueRef delta = totals_at(scan, totals, slopes, i).delta;
        LLVMValueRef centred = kept.rows ? fused(unit, slopes.values[i], kept.values[i],
                                                 LLVMBuildFNeg(unit->builder, delta, ""))
                                         : binary(unit, LLVMFSub, slopes.values[i], delta);
        slopes.values[i] = binary(unit, LLVMFMul, weights.values[i], centred);
    }
}

// The gradient of q or of k.
static void store_scaled(const AttentionScan *scan, Fragment sums, const Heads *result) {
    for (int row = 0; row < sums.rows; row++) {
        scale_row(scan, sums, row, real_like(sums.values[0], scan->attention->scale));
    }
    scan_store(scan, sums, SCORE_TENSOR, result);
}

static void emit_query_gradient(AttentionScan *scan) {
    const QueryTotals *totals = scan_owned_totals(scan);
    Fragment owned[SIDE_TENSORS];
    scan_load_owned(scan, SIDE_TENSORS, owned);
    Fragment gradient = carry_sums(scan, SCORE_TENSOR);
    scan_begin(scan);
    Fragment weights = emit_scores(scan, owned);
    weigh(scan, weights, totals);
    Fragment kept = emit_kept(scan);
    Fragment slopes = emit_products(scan, owned, VALUE_TENSOR);
    make_slopes(scan, slopes, totals, weights, kept);
    add_rows(scan, gradient, slopes, SCORE_TENSOR);
    scan_end(scan);
    store_scaled(scan, gradient, &scan->attention->q_gradient);
}

static void emit_key_gradients(AttentionScan *scan) {
    const Attention *attention = scan->attention;
    bool for_k = attention->k_gradient.slot != NONE;
    bool for_v = attention->v_gradient.slot != NONE;
    Fragment owned[SIDE_TENSORS];
    scan_load_owned(scan, for_k ? SIDE_TENSORS : 1, owned);
    Fragment k_gradient = for_k ? carry_sums(scan, SCORE_TENSOR) : (Fragment){0};
    Fragment v_gradient = for_v ? carry_sums(scan, VALUE_TENSOR) : (Fragment){0};
    scan_begin(scan);
    Fragment weights = emit_scores(scan, owned);
    Fragment slopes = for_k ? emit_products(scan, owned, VALUE_TENSOR) : (Fragment){0};
    // These come after both products, whose operands leave no registers for them.
    const QueryTotals *totals = scan_slice_totals(scan);
    weigh(scan, weights, totals);
    Fragment kept = emit_kept(scan);
    if (for_k) {
        make_slopes(scan, slopes, totals, weights, kept);
        add_rows(scan, k_gradient, slopes, SCORE_TENSOR);
    }
    if (for_v) {
        drop(scan, weights, kept);
        add_rows(scan, v_gradient, weights, VALUE_TENSOR);
    }
    scan_end(scan);
    if (for_k) {
        store_scaled(scan, k_gradient, &attention->k_gradient);
    }
    if (for_v) {
        scan_store(scan, v_gradient, VALUE_TENSOR, &attention->v_gradient);
    }
}

void gpu_emit_attention(Emitter *emitter, LLVMValueRef block) {
    AttentionScan scan = scan_prepare(emitter, block);
    if (scan.attention->part == ATTENTION_FORWARD) {
        emit_forward(&scan);
    } else if (scan.attention->part == ATTENTION_QUERY_GRADIENT) {
        emit_query_gradient(&scan);
    } else {
        emit_key_gradients(&scan);
    }
}
