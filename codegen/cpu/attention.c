// Emits the CPU's attention:
//
//   pack a head of k and of v, in f32
//   for each strip of queries that use it
//     multiply out the strip's scores, skipping the tiles that `causal` or the bias masks
//     turn each row of them into weights, and for a gradient into slopes
//     multiply those by v or by k, and add their shares to the gradients of k and v
//
// A strip holds whole rows, so a softmax needs no rescaling, and scratch memory grows only with the
// keys. One unit sums each element, in an order that does not depend on the threads.
#include "codegen/cpu/attention.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/cpu/cache.h"
#include "codegen/cpu/panels.h"
#include "codegen/instructions.h"
#include "codegen/math.h"
#include "codegen/reduction.h"
#include "codegen/shuffle.h"
#include "codegen/values.h"

#include <math.h>

enum {
    STRIP_ROWS = 48,   // Whole tiles, at either width of vector.
    KEY_MULTIPLE = 96, // Whole strips, and whole tiles both ways.
    BLOCK_KEYS = 192,  // Of a unit that gives the gradients of k and v alone.
    SCORE_GAP = 16,    // Makes a row an odd number of cache lines, so that rows share no set.
    MOST_PREFETCHED_BYTES = 512, // Of a vector. The CPU sees the rest of a longer one coming.
    // With fewer heads of k than this, two passes pay for their smaller units. They do seven
    // products where one pass does five.
    FEWEST_UNITS = 8,
    MOST_HEAD_ELEMENTS = 1 << 24, // Keeps scratch memory within its 32 bits.
};

typedef struct {
    Emitter *emitter;
    Unit *unit;
    const Attention *attention;
    Scratch scratch;
    // These have a row, or if turned a column, for each key.
    Panels k, k_turned, v, v_turned, k_gradient, v_gradient;
    // These have a row for each query of the strip. `q` is scaled, and `factors` normalise.
    Panels q, incoming, scores, slopes, results, factors;

    // Where the loops around the code being emitted are.
    LLVMValueRef n, group, head;
    Range keys, queries;
    // The keys that the bias leaves to the strip: in whole tiles as rows, and around those in whole
    // tiles as columns.
    Range reach, swept;
} Attender;

// One query, as its scores are swept.
typedef struct {
    LLVMValueRef row;      // Within the strip.
    LLVMValueRef position; // Within its head.
    LLVMValueRef number;   // Among all the kernel's rows.
    Range keys;            // Whole vectors, which hold all that its tile can see.
} Query;

static int64_t padded_keys(const Attention *attention) {
    return round_up(attention->keys, KEY_MULTIPLE);
}

static Attender lay_out(const Attention *attention, const X86 *x86) {
    Attender self = {.attention = attention, .scratch = scratch_begin(x86)};
    Scratch *scratch = &self.scratch;
    int64_t keys = padded_keys(attention);
    int64_t width = attention->width;
    int64_t value_width = attention->value_width;
    bool is_forward = attention->part == ATTENTION_FORWARD;
    self.k = scratch_reserve_panels(scratch, keys, width);
    self.k_turned = scratch_reserve_panels(scratch, round_up(width, x86->lanes), keys);
    self.v = scratch_reserve_panels(scratch, keys, value_width);
    self.q = scratch_reserve_rows(scratch, STRIP_ROWS, width, 0);
    self.scores = scratch_reserve_rows(scratch, STRIP_ROWS, keys, SCORE_GAP);
    self.results = scratch_reserve_rows(scratch, STRIP_ROWS, is_forward ? value_width : width, 0);
    if (is_forward) {
        self.factors = scratch_reserve_rows(scratch, 1, STRIP_ROWS, 0);
        return self;
    }
    self.v_turned = scratch_reserve_panels(scratch, round_up(value_width, x86->lanes), keys);
    self.incoming = scratch_reserve_rows(scratch, STRIP_ROWS, value_width, 0);
    self.slopes = scratch_reserve_rows(scratch, STRIP_ROWS, keys, SCORE_GAP);
    self.k_gradient = scratch_reserve_panels(scratch, keys, width);
    self.v_gradient = self.v; // Which is needed only until it has been turned.
    return self;
}

static bool takes(const Graph *graph, const Node *node) {
    AttentionSizes sizes = attention_sizes(graph, node);
    int64_t width = max_of(max_of(sizes.width, sizes.value_width), STRIP_ROWS);
    return padded_keys(&(Attention){.keys = sizes.keys}) <= MOST_HEAD_ELEMENTS / width;
}

// All the gradients in one pass, where there are enough units even so.
static bool joins(const Graph *graph, const Node *one, const Node *other) {
    AttentionSizes sizes = attention_sizes(graph, other);
    bool is_one_pass = sizes.count * sizes.groups >= FEWEST_UNITS || sizes.keys <= BLOCK_KEYS;
    return attention_joins(graph, one, other) ||
           (is_one_pass && one->op == other->op &&
            one->attributes[ATTRIBUTE_CAUSAL] == other->attributes[ATTRIBUTE_CAUSAL]);
}

const Taker cpu_attention = {.takes = takes, .reaches = attention_reaches, .joins = joins};

static bool owns_keys(const Attention *attention) {
    return attention->part == ATTENTION_KEY_GRADIENTS || attention->part == ATTENTION_ALL_GRADIENTS;
}

static int64_t keys_of_unit(const Attention *attention) {
    return attention->part == ATTENTION_KEY_GRADIENTS ? BLOCK_KEYS : attention->keys;
}

// For each head of k: blocks of its keys, or else the strips of its queries.
static int64_t units_of_group(const Attention *attention) {
    if (owns_keys(attention)) {
        return ceil_divide(attention->keys, keys_of_unit(attention));
    }
    return attention->heads / attention->groups * ceil_divide(attention->time, STRIP_ROWS);
}

int64_t cpu_attention_units(const Attention *attention) {
    return attention->count * attention->groups * units_of_group(attention);
}

int64_t cpu_attention_scratch(const Attention *attention, const X86 *x86) {
    return lay_out(attention, x86).scratch.reserved * dtype_size(DTYPE_F32);
}

// ---- Places ----

static LLVMValueRef rounded_down(const Attender *self, LLVMValueRef a, int64_t multiple) {
    LLVMValueRef count = emit_quotient(self->emitter, a, multiple);
    return emit_multiply_add(self->emitter, count, multiple, NULL);
}

static LLVMValueRef rounded_up(const Attender *self, LLVMValueRef a, int64_t multiple) {
    return rounded_down(self, emit_offset(self->emitter, a, multiple - 1), multiple);
}

static LLVMValueRef position_of(const Attender *self, LLVMValueRef row) {
    return binary(self->unit, LLVMAdd, self->queries.begin, row);
}

static Range strip_rows(const Attender *self) {
    return (Range){emit_number(self->emitter, 0),
                   range_position(self->emitter, self->queries, self->queries.end)};
}

// The rows of the strip that can see a key.
static Range rows_seeing(const Attender *self, LLVMValueRef key) {
    Range rows = strip_rows(self);
    if (self->attention->causal) {
        rows.begin =
            binary(self->unit, LLVMSub, key, emit_smaller(self->emitter, key, self->queries.begin));
    }
    return rows;
}

// The keys that any of `count` rows from this one on can see.
static Range keys_seen(const Attender *self, Range keys, LLVMValueRef row, int64_t count) {
    if (self->attention->causal) {
        keys.end = emit_smaller(self->emitter, keys.end,
                                emit_offset(self->emitter, position_of(self, row), count));
    }
    return keys;
}

static Range keys_of_strip(const Attender *self, Range keys) {
    return keys_seen(self, keys, emit_number(self->emitter, 0), STRIP_ROWS);
}

static LLVMValueRef larger(const Attender *self, LLVMValueRef a, LLVMValueRef b) {
    return choose(self->unit, emit_below(self->emitter, a, b), b, a);
}

// In whole steps, but within the unit's keys.
static Range widened(const Attender *self, Range keys, int64_t step) {
    keys.begin = larger(self, rounded_down(self, keys.begin, step), self->keys.begin);
    keys.end = emit_smaller(self->emitter, rounded_up(self, keys.end, step), self->keys.end);
    return keys;
}

static LLVMValueRef load_reach(const Attender *self, LLVMValueRef query, int end) {
    Emitter *emitter = self->emitter;
    const Attention *attention = self->attention;
    query = emit_multiply_add(emitter, self->n, attention->time + attention->keys, query);
    LLVMValueRef index = emit_multiply_add(emitter, query, 2, emit_number(emitter, end));
    LLVMValueRef key = span_load(emitter, slot_span(emitter, attention->reach, index, 1, 1));
    return convert(self->unit, LLVMZExt, key, emitter->index_type);
}

static void find_reach(Attender *self) {
    Emitter *emitter = self->emitter;
    self->reach = self->swept = self->keys;
    if (self->attention->reach == NONE) {
        return;
    }
    LLVMValueRef ends[] = {self->keys.end, self->keys.begin};
    CountedLoop queries = range_each(emitter, self->queries, (Carried){ends, 2});
    ends[0] = emit_smaller(emitter, ends[0], load_reach(self, queries.counter, 0));
    ends[1] = larger(self, ends[1], load_reach(self, queries.counter, 1));
    loop_end(emitter, &queries);
    self->reach = widened(self, (Range){ends[0], ends[1]}, self->scratch.tile_rows);
    self->swept = widened(self, self->reach, self->scratch.tile_columns);
}

static TensorRow tensor_row(const Attender *self, Heads heads, LLVMValueRef head,
                            LLVMValueRef position, LLVMValueRef factor) {
    Emitter *emitter = self->emitter;
    LLVMValueRef index = emit_number(emitter, heads.start);
    index = emit_multiply_add(emitter, self->n, heads.count_stride, index);
    index = emit_multiply_add(emitter, head, heads.head_stride, index);
    index = emit_multiply_add(emitter, position, heads.position_stride, index);
    return (TensorRow){heads.slot, index, factor};
}

static LLVMValueRef scale_of(const Attender *self) {
    return real_of(register_type(self->unit, DTYPE_F32, 1), self->attention->scale);
}

// ---- Packing ----

// Leaves the transpose in `turned`, unless that is NULL.
static void pack_keys(const Attender *self, Heads heads, Panels matrix, const Panels *turned) {
    CountedLoop keys = range_each_step(self->emitter, self->keys, 1);
    panels_read_row(&self->scratch, matrix, keys.counter,
                    tensor_row(self, heads, self->group, keys.counter, NULL));
    loop_end(self->emitter, &keys);
    if (turned) {
        LLVMValueRef end = rounded_up(self, self->keys.end, self->scratch.tile_columns);
        panels_clear(&self->scratch, matrix, (Range){self->keys.end, end});
        panels_transpose(&self->scratch, matrix, (Range){self->keys.begin, end}, *turned);
    }
}

static void pack_group(const Attender *self) {
    const Attention *attention = self->attention;
    pack_keys(self, attention->k, self->k, &self->k_turned);
    pack_keys(self, attention->v, self->v,
              attention->part == ATTENTION_FORWARD ? NULL : &self->v_turned);
}

static void pack_queries(const Attender *self, Heads heads, Panels matrix, LLVMValueRef factor) {
    Range rows = strip_rows(self);
    CountedLoop loop = range_each_step(self->emitter, rows, 1);
    panels_read_row(&self->scratch, matrix, loop.counter,
                    tensor_row(self, heads, self->head, position_of(self, loop.counter), factor));
    loop_end(self->emitter, &loop);
    LLVMValueRef end = rounded_up(self, rows.end, self->scratch.tile_rows);
    panels_clear(&self->scratch, matrix, (Range){rows.end, end});
}

// ---- Products ----

// A number for each pair of a query and a key.
static void multiply_pairs(const Attender *self, PanelProduct product) {
    const Scratch *scratch = &self->scratch;
    CountedLoop across =
        range_each_step(self->emitter, keys_of_strip(self, self->swept), scratch->tile_columns);
    Range rows = rows_seeing(self, across.counter);
    rows.begin = rounded_down(self, rows.begin, scratch->tile_rows);
    CountedLoop down = range_each_step(self->emitter, rows, scratch->tile_rows);
    panels_multiply(scratch, &product, down.counter, across.counter, scratch->tile_columns,
                    range_of(self->emitter, product.left.columns));
    loop_end(self->emitter, &down);
    loop_end(self->emitter, &across);
}

static Walk walk_tiles(const Attender *self, Panels matrix) {
    return walk_over(range_of(self->emitter, matrix.columns), matrix.columns,
                     self->scratch.tile_columns);
}

// For each query, a sum over the keys.
static void sum_over_keys(const Attender *self, Panels pairs, Panels vectors) {
    const Scratch *scratch = &self->scratch;
    PanelProduct product = {.result = self->results, .left = pairs, .right = vectors};
    for (Walk across = walk_tiles(self, vectors); walk_next(self->emitter, &across);) {
        CountedLoop down = range_each_step(self->emitter, strip_rows(self), scratch->tile_rows);
        panels_multiply(scratch, &product, down.counter, across.at, across.count,
                        keys_seen(self, self->reach, down.counter, scratch->tile_rows));
        loop_end(self->emitter, &down);
    }
}

// For each key, a sum over the strip's queries. Tiles of keys and of queries begin alike, so a row
// that sees a tile's first key has been swept as far as its last.
static void add_over_queries(const Attender *self, Panels sums, Panels pairs, Panels vectors) {
    PanelProduct product = {sums, pairs, vectors, .transposes_left = true, .accumulates = true};
    CountedLoop down =
        range_each_step(self->emitter, keys_of_strip(self, self->reach), self->scratch.tile_rows);
    for (Walk across = walk_tiles(self, vectors); walk_next(self->emitter, &across);) {
        panels_multiply(&self->scratch, &product, down.counter, across.at, across.count,
                        rows_seeing(self, down.counter));
    }
    loop_end(self->emitter, &down);
}

// ---- Rows of scores ----

static Query seek_query(const Attender *self, LLVMValueRef row) {
    Emitter *emitter = self->emitter;
    const Attention *attention = self->attention;
    int tile_rows = self->scratch.tile_rows;
    Query query = {.row = row, .position = position_of(self, row)};
    LLVMValueRef head = emit_multiply_add(emitter, self->n, attention->heads, self->head);
    query.number = emit_multiply_add(emitter, head, attention->time, query.position);
    query.keys = keys_seen(self, self->swept, rounded_down(self, row, tile_rows), tile_rows);
    if (attention->causal) {
        LLVMValueRef end = rounded_up(self, query.keys.end, self->scratch.lanes);
        query.keys.end = emit_smaller(self->emitter, end, self->swept.end);
    }
    emitter_set_serial(emitter, head);
    emitter_set_row(emitter, query.position);
    return query;
}

static Walk walk_keys(const Attender *self, const Query *query, Carried carried) {
    Walk walk = walk_over(query->keys, self->attention->keys, self->scratch.lanes);
    walk.carried = carried;
    return walk;
}

static LLVMValueRef in_lanes(const Attender *self, LLVMValueRef scalar) {
    return emit_splat(self->unit, scalar, self->scratch.lanes);
}

static LLVMValueRef load_pairs(const Attender *self, Panels pairs, const Query *query,
                               const Walk *walk) {
    return panels_load(&self->scratch, pairs, query->row, walk->at, self->scratch.lanes);
}

// Combines `x` with the bias or with dropout's factor, if there is one.
static LLVMValueRef with_value(const Attender *self, LLVMOpcode code, LLVMValueRef x, ValueId id,
                               const Walk *walk) {
    if (id == NONE) {
        return x;
    }
    emitter_set_column(self->emitter, walk->at, walk->count, walk->step);
    LLVMValueRef value = emit_lanes(self->emitter, id);
    return binary(self->unit, code, x, shuffle_slice(self->unit, value, 0, self->scratch.lanes));
}

// -inf past the keys that the query can see.
static LLVMValueRef masked(const Attender *self, LLVMValueRef scores, const Query *query,
                           const Walk *walk) {
    Unit *unit = self->unit;
    LLVMTypeRef word = register_type(unit, DTYPE_I32, 1);
    LLVMValueRef last = emit_number(self->emitter, self->attention->keys - 1);
    if (self->attention->causal) {
        last = emit_smaller(self->emitter, last, query->position);
    } else if (walk->count == self->scratch.lanes) {
        return scores;
    }
    LLVMValueRef lanes[MOST_LANES];
    for (int i = 0; i < self->scratch.lanes; i++) {
        lanes[i] = whole_of(word, i);
    }
    last = convert(unit, LLVMTrunc, binary(unit, LLVMSub, last, walk->at), word);
    LLVMValueRef is_hidden =
        LLVMBuildICmp(unit->builder, LLVMIntSGT, LLVMConstVector(lanes, (unsigned)walk->step),
                      in_lanes(self, last), "");
    return choose(unit, is_hidden, real_like(scores, -INFINITY), scores);
}

static LLVMValueRef finish_scores(const Attender *self, const Query *query, const Walk *walk) {
    LLVMValueRef scores = load_pairs(self, self->scores, query, walk);
    scores = with_value(self, LLVMFAdd, scores, self->attention->bias, walk);
    return masked(self, scores, query, walk);
}

static LLVMValueRef after_dropout(const Attender *self, LLVMValueRef x, const Walk *walk) {
    return with_value(self, LLVMFMul, x, self->attention->kept, walk);
}

static LLVMValueRef replaced(Unit *unit, LLVMValueRef x, double value, double replacement) {
    return choose(unit, real_is(unit, x, LLVMRealOEQ, value), real_like(x, replacement), x);
}

static LLVMValueRef fold(const Attender *self, Op op, LLVMValueRef vector) {
    Value reduction = {.kind = VALUE_ROW_REDUCE, .op = op, .dtype = DTYPE_F32};
    return reduction_fold(self->emitter, &reduction, vector);
}

// Passes over a NaN, which reaches the output through its own weight.
static LLVMValueRef find_top(const Attender *self, const Query *query) {
    Unit *unit = self->unit;
    LLVMValueRef top = real_of(register_type(unit, DTYPE_F32, self->scratch.lanes), -INFINITY);
    for (Walk walk = walk_keys(self, query, (Carried){&top, 1}); walk_next(self->emitter, &walk);) {
        LLVMValueRef scores = finish_scores(self, query, &walk);
        panels_store(&self->scratch, self->scores, query->row, walk.at, scores);
        top = choose(unit, LLVMBuildFCmp(unit->builder, LLVMRealOGT, scores, top, ""), scores, top);
    }
    return replaced(unit, fold(self, OP_MAXIMUM, top), -INFINITY, 0);
}

static Span norm_span(const Attender *self, const Query *query, int part) {
    Emitter *emitter = self->emitter;
    LLVMValueRef index = emit_multiply_add(emitter, query->number, 2, emit_number(emitter, part));
    return slot_span(emitter, self->attention->norm, index, 1, 1);
}

// Leaves the weights without their common factor.
static void weigh_row(const Attender *self, const Query *query) {
    Emitter *emitter = self->emitter;
    Unit *unit = self->unit;
    LLVMValueRef top = find_top(self, query);
    LLVMValueRef tops = in_lanes(self, top);
    LLVMValueRef total = real_like(tops, 0);
    for (Walk walk = walk_keys(self, query, (Carried){&total, 1}); walk_next(emitter, &walk);) {
        LLVMValueRef scores = load_pairs(self, self->scores, query, &walk);
        LLVMValueRef powers = emit_softmax_exp(unit, binary(unit, LLVMFSub, scores, tops));
        total = binary(unit, LLVMFAdd, total, powers);
        panels_store(&self->scratch, self->scores, query->row, walk.at,
                     after_dropout(self, powers, &walk));
    }
    total = replaced(unit, fold(self, OP_ADD, total), 0, 1);
    panels_store(&self->scratch, self->factors, emit_number(emitter, 0), query->row,
                 binary(unit, LLVMFDiv, real_like(total, 1), total));
    if (self->attention->norm != NONE) {
        span_store(emitter, norm_span(self, query, 0), top);
        LLVMValueRef log_total = emit_log(unit, total);
        span_store(emitter, norm_span(self, query, 1), log_total);
    }
}

static LLVMValueRef load_delta(const Attender *self, const Query *query) {
    Emitter *emitter = self->emitter;
    const Attention *attention = self->attention;
    LLVMValueRef index = emit_multiply_add(emitter, self->n, attention->time, query->position);
    index = emit_multiply_add(emitter, index, attention->heads, self->head);
    return span_load(emitter, slot_span(emitter, attention->delta, index, 1, 1));
}

// Turns the scores into weights after dropout, and what `slopes` holds into slopes.
static void differentiate_row(const Attender *self, const Query *query) {
    Emitter *emitter = self->emitter;
    Unit *unit = self->unit;
    LLVMValueRef top = in_lanes(self, span_load(emitter, norm_span(self, query, 0)));
    LLVMValueRef log_total = in_lanes(self, span_load(emitter, norm_span(self, query, 1)));
    LLVMValueRef delta = in_lanes(self, load_delta(self, query));
    for (Walk walk = walk_keys(self, query, NOTHING_CARRIED); walk_next(emitter, &walk);) {
        LLVMValueRef shifted = binary(unit, LLVMFSub, finish_scores(self, query, &walk), top);
        LLVMValueRef weights = emit_softmax_exp(unit, binary(unit, LLVMFSub, shifted, log_total));
        LLVMValueRef kept = after_dropout(self, real_like(weights, 1), &walk);
        LLVMValueRef slopes = load_pairs(self, self->slopes, query, &walk);
        slopes = binary(unit, LLVMFSub, binary(unit, LLVMFMul, slopes, kept), delta);
        panels_store(&self->scratch, self->slopes, query->row, walk.at,
                     binary(unit, LLVMFMul, weights, slopes));
        panels_store(&self->scratch, self->scores, query->row, walk.at,
                     binary(unit, LLVMFMul, weights, kept));
    }
}

// ---- Strips ----

static void prefetch(const Attender *self, Heads heads, int64_t width, LLVMValueRef head,
                     LLVMValueRef position) {
    if (heads.slot == NONE) {
        return;
    }
    TensorRow row = tensor_row(self, heads, head, position, NULL);
    Span span = slot_span(self->emitter, row.slot, row.index, 1, 1);
    int64_t bytes = min_of(width * dtype_size(span.dtype), MOST_PREFETCHED_BYTES);
    for (int64_t at = 0; at < bytes; at += CACHE_LINE_BYTES) {
        cache_prefetch_past(self->emitter, span.address, at);
    }
}

// A head is short pieces of far rows, which the CPU does not see coming. A sweep reads no tensor,
// so each row's asks for its share of what is read or written next.
static void prefetch_share(const Attender *self, LLVMValueRef position) {
    const Attention *attention = self->attention;
    int64_t width = attention->width;
    int64_t value_width = attention->value_width;
    LLVMValueRef later = emit_offset(self->emitter, position, STRIP_ROWS);
    LLVMValueRef next_group = emit_offset(self->emitter, self->group, 1);
    prefetch(self, attention->q, width, self->head, later);
    prefetch(self, attention->output_gradient, value_width, self->head, later);
    prefetch(self, attention->k, width, next_group, position);
    prefetch(self, attention->v, value_width, next_group, position);
    prefetch(self, attention->output, value_width, self->head, position);
    prefetch(self, attention->q_gradient, width, self->head, position);
    prefetch(self, attention->k_gradient, width, self->group, position);
    prefetch(self, attention->v_gradient, value_width, self->group, position);
}

static void sweep_rows(const Attender *self, void (*sweep)(const Attender *, const Query *)) {
    CountedLoop rows = range_each_step(self->emitter, strip_rows(self), 1);
    Query query = seek_query(self, rows.counter);
    prefetch_share(self, query.position);
    sweep(self, &query);
    loop_end(self->emitter, &rows);
}

static void write_results(const Attender *self, Heads heads) {
    CountedLoop rows = range_each_step(self->emitter, strip_rows(self), 1);
    LLVMValueRef factor = scale_of(self);
    if (self->attention->part == ATTENTION_FORWARD) {
        LLVMValueRef zero = emit_number(self->emitter, 0);
        factor = panels_load(&self->scratch, self->factors, zero, rows.counter, 1);
    }
    panels_write_row(&self->scratch, self->results, rows.counter,
                     tensor_row(self, heads, self->head, position_of(self, rows.counter), factor));
    loop_end(self->emitter, &rows);
}

static void differentiate_strip(const Attender *self) {
    const Attention *attention = self->attention;
    pack_queries(self, attention->output_gradient, self->incoming, NULL);
    multiply_pairs(self, (PanelProduct){self->slopes, self->incoming, .right = self->v_turned});
    sweep_rows(self, differentiate_row);
    if (attention->v_gradient.slot != NONE) {
        add_over_queries(self, self->v_gradient, self->scores, self->incoming);
    }
    if (attention->k_gradient.slot != NONE) {
        add_over_queries(self, self->k_gradient, self->slopes, self->q);
    }
    if (attention->q_gradient.slot != NONE) {
        sum_over_keys(self, self->slopes, self->k);
        write_results(self, attention->q_gradient);
    }
}

// `sibling` says which of the group's heads it belongs to.
static void emit_strip(Attender *self, LLVMValueRef sibling, LLVMValueRef first) {
    Emitter *emitter = self->emitter;
    const Attention *attention = self->attention;
    LLVMValueRef end = emit_offset(emitter, first, STRIP_ROWS);
    self->queries =
        (Range){first, emit_smaller(self->emitter, end, emit_number(emitter, attention->time))};
    self->head =
        emit_multiply_add(emitter, self->group, attention->heads / attention->groups, sibling);
    find_reach(self);
    // A block of keys gets nothing from a strip that is out of reach.
    LLVMValueRef matters = attention->part == ATTENTION_KEY_GRADIENTS
                               ? emit_below(emitter, self->reach.begin, self->reach.end)
                               : whole_of(register_type(self->unit, DTYPE_BOOL, 1), 1);
    Branch branch = branch_begin(emitter, matters, NOTHING_CARRIED);
    pack_queries(self, attention->q, self->q, scale_of(self));
    multiply_pairs(self, (PanelProduct){self->scores, self->q, .right = self->k_turned});
    if (attention->part == ATTENTION_FORWARD) {
        sweep_rows(self, weigh_row);
        sum_over_keys(self, self->scores, self->v);
        write_results(self, attention->output);
    } else {
        differentiate_strip(self);
    }
    branch_end(emitter, &branch);
}

// ---- Units ----

// A call's strips that use one head of k share its packing.
static void emit_strips(Attender *self, LLVMValueRef part, LLVMValueRef starts_call) {
    Emitter *emitter = self->emitter;
    int64_t strips = ceil_divide(self->attention->time, STRIP_ROWS);
    LLVMValueRef is_new = binary(self->unit, LLVMOr, starts_call, emit_equals(emitter, part, 0));
    self->keys = range_of(emitter, self->attention->keys);
    Branch branch = branch_begin(emitter, is_new, NOTHING_CARRIED);
    pack_group(self);
    branch_end(emitter, &branch);
    LLVMValueRef strip = emit_remainder(emitter, part, strips);
    LLVMValueRef first = emit_multiply_add(emitter, strip, STRIP_ROWS, NULL);
    emit_strip(self, emit_quotient(emitter, part, strips), first);
}

static void write_keys(const Attender *self, Heads heads, Panels sums) {
    if (heads.slot != NONE) {
        CountedLoop keys = range_each_step(self->emitter, self->keys, 1);
        panels_write_row(&self->scratch, sums, keys.counter,
                         tensor_row(self, heads, self->group, keys.counter, NULL));
        loop_end(self->emitter, &keys);
    }
}

static void emit_block_of_keys(Attender *self, LLVMValueRef block) {
    Emitter *emitter = self->emitter;
    const Attention *attention = self->attention;
    self->keys = range_part(emitter, block, keys_of_unit(attention), attention->keys);
    pack_group(self);
    Range padded = {self->keys.begin, rounded_up(self, self->keys.end, self->scratch.tile_rows)};
    panels_clear(&self->scratch, self->k_gradient, padded);
    panels_clear(&self->scratch, self->v_gradient, padded);

    Range queries = range_of(emitter, attention->time);
    queries.begin = attention->causal ? self->keys.begin : queries.begin;
    CountedLoop heads =
        range_each_step(self->emitter, range_of(emitter, attention->heads / attention->groups), 1);
    CountedLoop strips = range_each_step(self->emitter, queries, STRIP_ROWS);
    emit_strip(self, heads.counter, strips.counter);
    loop_end(emitter, &strips);
    loop_end(emitter, &heads);
    write_keys(self, attention->k_gradient, self->k_gradient);
    write_keys(self, attention->v_gradient, self->v_gradient);
}

void cpu_attention_emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end,
                        LLVMValueRef scratch) {
    const Attention *attention = attention_of(emitter->arena, emitter->kernel);
    Attender self = lay_out(attention, &emitter->unit->x86);
    self.emitter = self.scratch.emitter = emitter;
    self.unit = emitter->unit;
    self.scratch.memory = scratch;
    CountedLoop loop = range_each_step(emitter, (Range){begin, end}, 1);
    LLVMValueRef head_of_k = emit_quotient(emitter, loop.counter, units_of_group(attention));
    LLVMValueRef part = emit_remainder(emitter, loop.counter, units_of_group(attention));
    self.n = emit_quotient(emitter, head_of_k, attention->groups);
    self.group = emit_remainder(emitter, head_of_k, attention->groups);
    if (owns_keys(attention)) {
        emit_block_of_keys(&self, part);
    } else {
        LLVMValueRef starts_call =
            LLVMBuildICmp(self.unit->builder, LLVMIntEQ, loop.counter, begin, "");
        emit_strips(&self, part, starts_call);
    }
    loop_end(emitter, &loop);
}
