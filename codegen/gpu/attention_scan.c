// Chooses the sizes of an attention kernel's tiles, and emits its loops, copies and masks.
#include "codegen/gpu/attention_scan.h"

#include "base/integer.h"
#include "codegen/gpu/kernel.h"
#include "codegen/instructions.h"
#include "codegen/values.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum {
    STAGES = 2,
    MOST_TILE_ROWS = 64,
    STATIC_SHARED_BYTES = 48 << 10,
    NORM_BYTES = 2 * sizeof(float),
    DELTA_BYTES = sizeof(float),
    THREAD_REGISTERS = 255,
    // Of those, what fragments may take. The rest hold addresses, and operands on their way.
    FRAGMENT_REGISTERS = 192,
    // The most that they can take at all. Beyond it, ptxas spills.
    CROWDED_REGISTERS = 220,
    // What a bias or dropout holds through the scan, such as its values for the thread's rows.
    VALUE_REGISTERS = 4,
    CHUNK_REGISTERS = CHUNK_BYTES / sizeof(float),
    PARKED_CHUNK_BYTES = MMA_THREADS * CHUNK_BYTES, // One chunk of each thread, side by side.
    // What blocks that run side by side may scan, and still find it in a large GPU's L2.
    CACHED_BYTES = 16 << 20,
    SHORT_SCAN = 256, // It ends in about the time that its launch takes.
};

// ---- Tiling ----

static int64_t stage_row_bytes(const AttentionTiling *tiling) {
    return tile_row_bytes(tiling->tiles[SCORE_TENSOR]) +
           tile_row_bytes(tiling->tiles[VALUE_TENSOR]) +
           (tiling->owns_keys ? NORM_BYTES + DELTA_BYTES : 0);
}

static int64_t shared_bytes(const AttentionTiling *tiling) {
    return stage_row_bytes(tiling) * STAGES * tiling->tile_rows +
           (int64_t)tiling->parked / CHUNK_REGISTERS * PARKED_CHUNK_BYTES;
}

static void set_tile_rows(AttentionTiling *tiling, const Attention *attention, int rows) {
    tiling->tile_rows = rows;
    tiling->tiles[SCORE_TENSOR] = tile_describe(attention->width, rows);
    tiling->tiles[VALUE_TENSOR] = tile_describe(attention->value_width, rows);
}

// Those of a thread's fragments. An f32 takes a register, and a packed element half of one.
static int64_t count_registers(const Attention *attention, int rows, int slice) {
    int64_t width = round_up(attention->width, STRIP);
    int64_t value_width = round_up(attention->value_width, STRIP);
    // A bias may be loaded ahead of its use, where a mask or dropout's factor is made on the spot.
    int64_t bias_halves = attention->bias == NONE ? 0 : attention->only_masks ? 1 : 4;
    int64_t row_halves = (bias_halves + (attention->kept != NONE)) * slice;
    int64_t totals = 0;
    if (attention->part == ATTENTION_FORWARD) {
        // q, the output, and the weights before and after packing.
        row_halves += width + 2 * value_width + 3 * (int64_t)slice;
    } else {
        // Both owned tensors, the gradient of q or k, the weights and the slopes.
        row_halves += width + value_width + 2 * width + 4 * (int64_t)slice;
    }
    if (attention->part == ATTENTION_KEY_GRADIENTS) {
        row_halves += attention->v_gradient.slot == NONE ? 0 : 2 * value_width;
        row_halves -= attention->k_gradient.slot == NONE ? 2 * width : 0;
        totals = 3 * slice / 4; // A thread has a quarter of the columns.
    }
    // Each may also load a value for each of the thread's columns, from an address of its own.
    int64_t values = (attention->bias != NONE) + (attention->kept != NONE);
    return rows * row_halves / 2 / WARP_THREADS + totals + values * (VALUE_REGISTERS + slice / 2);
}

static bool fits_registers(const Attention *attention, int rows, int slice) {
    return count_registers(attention, rows, slice) <= FRAGMENT_REGISTERS;
}

// Where even the smallest slice is too large, some of q or k moves out. Only a slice's first
// product needs it, and the registers run short after that.
static int count_parked(const Attention *attention, const AttentionTiling *tiling) {
    if (count_registers(attention, tiling->warp_rows, tiling->slice) <= CROWDED_REGISTERS) {
        return 0;
    }
    int64_t room = (STATIC_SHARED_BYTES - shared_bytes(tiling)) / PARKED_CHUNK_BYTES;
    return (int)min_of(room, attention->width / STRIP) * CHUNK_REGISTERS;
}

// A warp that has two strips reads shared memory half as much for each product, which would else
// take as long as the products do. But half as many blocks may leave multiprocessors idle.
static bool suits_two_strips(const Attention *attention, const AttentionTiling *tiling) {
    int rows = MMA_WARPS * 2 * STRIP;
    Side owned = tiling->owned;
    int64_t blocks = attention->count * owned.heads * ceil_divide(owned.positions, rows);
    // The owned rows come and go through the tiles.
    return rows <= STAGES * tiling->tile_rows && owned.positions > rows / 2 &&
           fits_registers(attention, 2 * STRIP, STRIP) &&
           (blocks >= MULTIPROCESSORS || tiling->scanned.positions <= SHORT_SCAN);
}

AttentionTiling attention_tiling(const Attention *attention) {
    Side queries = {
        {&attention->q, &attention->output_gradient}, attention->heads, attention->time};
    Side keys = {{&attention->k, &attention->v}, attention->groups, attention->keys};
    bool owns_keys = attention->part == ATTENTION_KEY_GRADIENTS;
    AttentionTiling tiling = {owns_keys, .owned = owns_keys ? keys : queries,
                              .scanned = owns_keys ? queries : keys};
    set_tile_rows(&tiling, attention, MOST_TILE_ROWS);
    if (shared_bytes(&tiling) > STATIC_SHARED_BYTES) {
        set_tile_rows(&tiling, attention, MOST_TILE_ROWS / 2);
    }
    tiling.warp_rows = suits_two_strips(attention, &tiling) ? 2 * STRIP : STRIP;
    tiling.slice = tiling.tile_rows;
    while (tiling.slice > STRIP && (!fits_registers(attention, tiling.warp_rows, tiling.slice) ||
                                    tiling.slice / 2 >= tiling.scanned.positions)) {
        tiling.slice /= 2;
    }
    tiling.parked = count_parked(attention, &tiling);
    return tiling;
}

static int block_rows(const AttentionTiling *tiling) {
    return MMA_WARPS * tiling->warp_rows;
}

static int64_t blocks_of_head(const AttentionTiling *tiling) {
    return ceil_divide(tiling->owned.positions, block_rows(tiling));
}

int64_t attention_blocks(const Attention *attention, const AttentionTiling *tiling) {
    return attention->count * tiling->owned.heads * blocks_of_head(tiling);
}

// ---- A block's place ----

// Under a causal mask the scans differ in length, and a long one that starts last keeps the GPU
// waiting. So blocks go from long to short, across as many heads at once as the cache can serve.
static void place_block(AttentionScan *scan, LLVMValueRef block) {
    Emitter *emitter = scan->mma.emitter;
    const AttentionTiling *tiling = &scan->tiling;
    int64_t heads = scan->attention->count * tiling->owned.heads;
    int64_t head_bytes = tiling->scanned.positions * stage_row_bytes(tiling) *
                         tiling->scanned.heads / tiling->owned.heads;
    int64_t together = min_of(heads, max_of(CACHED_BYTES / max_of(head_bytes, 1), 1));
    while (heads % together) {
        together--;
    }
    int64_t runs = blocks_of_head(tiling);
    LLVMValueRef head = emit_multiply_add(emitter, emit_quotient(emitter, block, together * runs),
                                          together, emit_remainder(emitter, block, together));
    LLVMValueRef run = emit_remainder(emitter, emit_quotient(emitter, block, together), runs);
    if (!tiling->owns_keys) {
        run = binary(emitter->unit, LLVMSub, emit_number(emitter, runs - 1), run);
    }
    scan->sequence = emit_quotient(emitter, head, tiling->owned.heads);
    scan->head = emit_remainder(emitter, head, tiling->owned.heads);
    scan->first = emit_multiply_add(emitter, run, block_rows(tiling), NULL);
    LLVMValueRef warp = emit_quotient(emitter, scan->mma.thread, WARP_THREADS);
    scan->warp_row = emit_multiply_add(emitter, warp, tiling->warp_rows, NULL);
}

static void place_tiles(AttentionScan *scan) {
    Emitter *emitter = scan->mma.emitter;
    int64_t rows = (int64_t)STAGES * scan->tiling.tile_rows;
    LLVMValueRef next = shared_declare(&scan->mma, shared_bytes(&scan->tiling));
    for (int i = 0; i < SIDE_TENSORS; i++) {
        scan->tiling.tiles[i].address = next;
        next = emit_offset(emitter, next, rows * tile_row_bytes(scan->tiling.tiles[i]));
    }
    scan->norms = next;
    scan->deltas = emit_offset(emitter, next, rows * NORM_BYTES);
    next =
        emit_offset(emitter, next, scan->tiling.owns_keys ? rows * (NORM_BYTES + DELTA_BYTES) : 0);
    scan->parking = emit_multiply_add(emitter, scan->mma.thread, CHUNK_BYTES, next);
}

AttentionScan scan_prepare(Emitter *emitter, LLVMValueRef block) {
    Unit *unit = emitter->unit;
    const Attention *attention = attention_of(emitter->arena, emitter->kernel);
    LLVMValueRef thread = unit_intrinsic(unit, "llvm.nvvm.read.ptx.sreg.tid.x", NULL, 0, NULL, 0);
    thread = LLVMBuildZExtOrBitCast(unit->builder, thread, emitter->index_type, "");
    AttentionScan scan = {
        .mma = {emitter, attention->dtype, thread},
        .attention = attention,
        .tiling = attention_tiling(attention),
        .carried.values = NEW(emitter->arena, LLVMValueRef, THREAD_REGISTERS),
    };
    place_block(&scan, LLVMBuildZExtOrBitCast(unit->builder, block, emitter->index_type, ""));
    place_tiles(&scan);
    return scan;
}

static LLVMValueRef plus(const AttentionScan *scan, LLVMValueRef a, LLVMValueRef b) {
    return emit_multiply_add(scan->mma.emitter, a, 1, b);
}

static LLVMValueRef minus(const AttentionScan *scan, LLVMValueRef a, LLVMValueRef b) {
    return binary(scan->mma.emitter->unit, LLVMSub, a, b);
}

// These two heed the sign.
static LLVMValueRef lesser(const AttentionScan *scan, LLVMValueRef a, int64_t b) {
    return overloaded(scan->mma.emitter->unit, "llvm.smin", (LLVMValueRef[]){a, whole_like(a, b)},
                      2);
}

static LLVMValueRef unless_negative(const AttentionScan *scan, LLVMValueRef a) {
    return overloaded(scan->mma.emitter->unit, "llvm.smax", (LLVMValueRef[]){a, whole_like(a, 0)},
                      2);
}

static LLVMValueRef warp_first(const AttentionScan *scan) {
    return plus(scan, scan->first, scan->warp_row);
}

LLVMValueRef scan_owned_position(const AttentionScan *scan, int row) {
    LLVMValueRef first = plus(scan, warp_first(scan), fragment_first_row(&scan->mma));
    return emit_offset(scan->mma.emitter, first, fragment_row(row));
}

// ---- Global memory ----

static Lines lines_of(const AttentionScan *scan, const Heads *tensor, LLVMValueRef head) {
    Emitter *emitter = scan->mma.emitter;
    LLVMValueRef start = emit_number(emitter, tensor->start);
    start = emit_multiply_add(emitter, scan->sequence, tensor->count_stride, start);
    start = emit_multiply_add(emitter, head, tensor->head_stride, start);
    return (Lines){tensor->slot, start, .stride = tensor->position_stride};
}

static Lines owned_lines(const AttentionScan *scan, const Heads *tensor) {
    Lines lines = lines_of(scan, tensor, scan->head);
    lines.first = scan->first;
    lines.count = block_rows(&scan->tiling);
    lines.end = scan->tiling.owned.positions;
    return lines;
}

static Tile warp_tile(const AttentionScan *scan, int tensor) {
    return tile_from_row(&scan->mma, scan->tiling.tiles[tensor], scan->warp_row);
}

// A parked chunk holds the operands of one instruction, which takes adjacent registers.
static LLVMValueRef *parked_at(Fragment owned, int chunk, int i) {
    return fragment_at(owned, i % 2, 2 * chunk + i / 2);
}

// Each thread reads back only what it wrote, so this needs no barrier.
static void park(const AttentionScan *scan, Fragment owned) {
    Emitter *emitter = scan->mma.emitter;
    Unit *unit = emitter->unit;
    for (int chunk = 0; chunk < scan->tiling.parked / CHUNK_REGISTERS; chunk++) {
        LLVMValueRef vector = LLVMGetPoison(register_type(unit, DTYPE_F32, CHUNK_REGISTERS));
        for (int i = 0; i < CHUNK_REGISTERS; i++) {
            LLVMValueRef bits = single_of_bits(unit, *parked_at(owned, chunk, i));
            vector =
                LLVMBuildInsertElement(unit->builder, vector, bits, emit_number(emitter, i), "");
        }
        shared_write_chunk(&scan->mma, scan->parking, (int64_t)chunk * PARKED_CHUNK_BYTES, vector);
    }
}

void scan_load_owned(const AttentionScan *scan, int count, Fragment *owned) {
    const AttentionTiling *tiling = &scan->tiling;
    for (int i = 0; i < count; i++) {
        tile_fetch(&scan->mma, tiling->tiles[i], owned_lines(scan, tiling->owned.tensors[i]));
    }
    shared_wait(&scan->mma);
    for (int i = 0; i < count; i++) {
        owned[i] = fragment_load(&scan->mma, warp_tile(scan, i), tiling->warp_rows);
    }
    park(scan, owned[SCORE_TENSOR]);
    unit_barrier(scan->mma.emitter->unit);
}

void scan_store(const AttentionScan *scan, Fragment sums, int tensor, const Heads *result) {
    fragment_store(&scan->mma, fragment_pack(&scan->mma, sums), warp_tile(scan, tensor));
    unit_barrier(scan->mma.emitter->unit);
    tile_store(&scan->mma, scan->tiling.tiles[tensor], owned_lines(scan, result));
}

// Among the queries of all heads.
static LLVMValueRef query_row(const AttentionScan *scan, LLVMValueRef head, LLVMValueRef query) {
    Emitter *emitter = scan->mma.emitter;
    head = emit_multiply_add(emitter, scan->sequence, scan->attention->heads, head);
    return emit_multiply_add(emitter, head, scan->attention->time, query);
}

Span scan_norm_span(const AttentionScan *scan, LLVMValueRef head, LLVMValueRef query) {
    Emitter *emitter = scan->mma.emitter;
    LLVMValueRef index = emit_multiply_add(emitter, query_row(scan, head, query), 2, NULL);
    return slot_span(emitter, scan->attention->norm, index, 2, 2);
}

static Span delta_span(const AttentionScan *scan, LLVMValueRef head, LLVMValueRef query) {
    Emitter *emitter = scan->mma.emitter;
    LLVMValueRef index = emit_multiply_add(emitter, scan->sequence, scan->attention->time, query);
    index = emit_multiply_add(emitter, index, scan->attention->heads, head);
    return slot_span(emitter, scan->attention->delta, index, 1, 1);
}

QueryTotals *scan_owned_totals(const AttentionScan *scan) {
    Emitter *emitter = scan->mma.emitter;
    QueryTotals *totals = NEW(emitter->arena, QueryTotals, scan->tiling.warp_rows);
    for (int row = 0; fragment_row(row) < scan->tiling.warp_rows; row++) {
        LLVMValueRef query =
            lesser(scan, scan_owned_position(scan, row), scan->attention->time - 1);
        LLVMValueRef norm = span_load(emitter, scan_norm_span(scan, scan->head, query));
        totals[row] = (QueryTotals){{emit_lane(emitter, norm, 0), emit_lane(emitter, norm, 1)},
                                    span_load(emitter, delta_span(scan, scan->head, query))};
    }
    return totals;
}

static void fetch_totals(const AttentionScan *scan, Stop tile) {
    const Mma *mma = &scan->mma;
    Emitter *emitter = mma->emitter;
    LLVMValueRef rows = emit_number(emitter, scan->tiling.tile_rows);
    Branch has_row = branch_begin(emitter, emit_below(emitter, mma->thread, rows), NOTHING_CARRIED);
    LLVMValueRef query = plus(scan, tile.position, mma->thread);
    LLVMValueRef row = plus(scan, tile.row, mma->thread);
    LLVMValueRef exists = emit_below(emitter, query, emit_number(emitter, scan->attention->time));
    query = lesser(scan, query, scan->attention->time - 1);
    shared_fetch(mma, emit_multiply_add(emitter, row, NORM_BYTES, scan->norms),
                 scan_norm_span(scan, tile.head, query).address, NORM_BYTES, exists);
    shared_fetch(mma, emit_multiply_add(emitter, row, DELTA_BYTES, scan->deltas),
                 delta_span(scan, tile.head, query).address, DELTA_BYTES, exists);
    branch_end(emitter, &has_row);
}

// ---- The scan ----

// The heads of the scanned side that one owned head meets. They take turns at each position.
static int64_t heads_met(const AttentionScan *scan) {
    return ceil_divide(scan->tiling.scanned.heads, scan->tiling.owned.heads);
}

static Stop tile_at(const AttentionScan *scan, LLVMValueRef step) {
    Emitter *emitter = scan->mma.emitter;
    int64_t group = scan->attention->heads / scan->attention->groups;
    int rows = scan->tiling.tile_rows;
    return (Stop){
        .head = scan->tiling.owns_keys ? emit_multiply_add(emitter, scan->head, group,
                                                           emit_remainder(emitter, step, group))
                                       : emit_quotient(emitter, scan->head, group),
        .position =
            emit_multiply_add(emitter, emit_quotient(emitter, step, heads_met(scan)), rows, NULL),
        .row = emit_multiply_add(emitter, emit_remainder(emitter, step, STAGES), rows, NULL),
    };
}

static void fetch_step(const AttentionScan *scan, LLVMValueRef step, LLVMValueRef end) {
    Emitter *emitter = scan->mma.emitter;
    const AttentionTiling *tiling = &scan->tiling;
    Branch exists = branch_begin(emitter, emit_below(emitter, step, end), NOTHING_CARRIED);
    Stop tile = tile_at(scan, step);
    for (int i = 0; i < SIDE_TENSORS; i++) {
        Lines lines = lines_of(scan, tiling->scanned.tensors[i], tile.head);
        lines.first = tile.position;
        lines.count = tiling->tile_rows;
        lines.end = tiling->scanned.positions;
        tile_fetch(&scan->mma, tile_from_row(&scan->mma, tiling->tiles[i], tile.row), lines);
    }
    if (tiling->owns_keys) {
        fetch_totals(scan, tile);
    }
    branch_end(emitter, &exists);
}

static Reach join_reaches(Unit *unit, Reach a, Reach b) {
    a.begin = overloaded(unit, "llvm.umin", (LLVMValueRef[]){a.begin, b.begin}, 2);
    a.end = overloaded(unit, "llvm.umax", (LLVMValueRef[]){a.end, b.end}, 2);
    return a;
}

// In i32. Past the end, it is that of the last owned position.
static Reach load_reach(const AttentionScan *scan, LLVMValueRef owned) {
    Emitter *emitter = scan->mma.emitter;
    const Attention *attention = scan->attention;
    owned = lesser(scan, owned, scan->tiling.owned.positions - 1);
    owned = emit_offset(emitter, owned, scan->tiling.owns_keys ? attention->time : 0);
    owned = emit_multiply_add(emitter, scan->sequence, attention->time + attention->keys, owned);
    LLVMValueRef index = emit_multiply_add(emitter, owned, 2, NULL);
    LLVMValueRef pair = span_load(emitter, slot_span(emitter, attention->reach, index, 2, 2));
    return (Reach){emit_lane(emitter, pair, 0), emit_lane(emitter, pair, 1)};
}

static LLVMValueRef exchange_whole(const AttentionScan *scan, LLVMValueRef value, int bit) {
    Unit *unit = scan->mma.emitter->unit;
    return bits_of_single(unit, fragment_exchange(&scan->mma, single_of_bits(unit, value), bit));
}

// No address may hang on values alone: a simulator that samples blocks leaves a reach unwritten.
static LLVMValueRef within_scan(const AttentionScan *scan, LLVMValueRef position) {
    Emitter *emitter = scan->mma.emitter;
    position = LLVMBuildZExtOrBitCast(emitter->unit->builder, position, emitter->index_type, "");
    LLVMValueRef end = emit_number(emitter, scan->tiling.scanned.positions);
    return overloaded(emitter->unit, "llvm.umin", (LLVMValueRef[]){position, end}, 2);
}

// What the bias leaves to `count` owned positions from `first` on. Each warp finds it for itself.
static Reach reach_by_bias(const AttentionScan *scan, LLVMValueRef first, int count) {
    Emitter *emitter = scan->mma.emitter;
    Unit *unit = emitter->unit;
    int lanes = (int)min_of(count, WARP_THREADS);
    first = plus(scan, first, emit_remainder(emitter, scan->mma.thread, lanes));
    Reach reach = load_reach(scan, first);
    for (int at = lanes; at < count; at += lanes) {
        reach = join_reaches(unit, reach, load_reach(scan, emit_offset(emitter, first, at)));
    }
    for (int bit = 1; bit < lanes; bit *= 2) {
        Reach other = {.begin = exchange_whole(scan, reach.begin, bit)};
        other.end = exchange_whole(scan, reach.end, bit);
        reach = join_reaches(unit, reach, other);
    }
    reach.begin = within_scan(scan, reach.begin);
    reach.end = within_scan(scan, reach.end);
    return reach;
}

// The scanned positions that `count` owned ones from `first` on are not masked from.
static Reach reach_of(const AttentionScan *scan, LLVMValueRef first, int count) {
    Emitter *emitter = scan->mma.emitter;
    Reach reach = {emit_number(emitter, 0), emit_number(emitter, scan->tiling.scanned.positions)};
    if (scan->attention->reach != NONE) {
        reach = reach_by_bias(scan, first, count);
    }
    if (scan->attention->causal && scan->tiling.owns_keys) {
        reach.begin =
            overloaded(emitter->unit, "llvm.umax", (LLVMValueRef[]){reach.begin, first}, 2);
    } else if (scan->attention->causal) {
        LLVMValueRef end = emit_offset(emitter, first, count);
        reach.end = overloaded(emitter->unit, "llvm.umin", (LLVMValueRef[]){reach.end, end}, 2);
    }
    return reach;
}

// The slices of a tile that the warp needs, in positions from the tile's first.
static Reach slices_of(const AttentionScan *scan, Stop tile) {
    Emitter *emitter = scan->mma.emitter;
    const AttentionTiling *tiling = &scan->tiling;
    Reach reach = scan->reach;
    Reach slices = {reach.begin, emit_number(emitter, tiling->tile_rows)};
    if (!LLVMIsConstant(reach.begin)) {
        LLVMValueRef masked = unless_negative(scan, minus(scan, reach.begin, tile.position));
        slices.begin = with_whole(emitter->unit, LLVMAnd, masked, -tiling->slice);
    }
    if (!LLVMIsConstant(reach.end) || tiling->scanned.positions % tiling->tile_rows) {
        LLVMValueRef left = unless_negative(scan, minus(scan, reach.end, tile.position));
        slices.end = lesser(scan, left, tiling->tile_rows);
    }
    if (tiling->owned.positions % block_rows(tiling)) {
        LLVMValueRef owns_any =
            whole_is(emitter->unit, warp_first(scan), LLVMIntULT, tiling->owned.positions);
        slices.end = choose(emitter->unit, owns_any, slices.end, emit_number(emitter, 0));
    }
    return slices;
}

Fragment scan_carry(AttentionScan *scan, Fragment fragment) {
    int count = fragment.rows * fragment.columns;
    assert(scan->carried.count + count <= THREAD_REGISTERS);
    fragment.values = memcpy(scan->carried.values + scan->carried.count, fragment.values,
                             (size_t)count * sizeof(LLVMValueRef));
    scan->carried.count += count;
    return fragment;
}

// One barrier a step says both that this tile has arrived and that the one before is free.
void scan_begin(AttentionScan *scan) {
    Emitter *emitter = scan->mma.emitter;
    int rows = scan->tiling.tile_rows;
    Reach reach = reach_of(scan, scan->first, block_rows(&scan->tiling));
    LLVMValueRef begin = emit_quotient(emitter, reach.begin, rows);
    LLVMValueRef end = emit_quotient(emitter, emit_offset(emitter, reach.end, rows - 1), rows);
    begin = emit_multiply_add(emitter, begin, heads_met(scan), NULL);
    end = emit_multiply_add(emitter, end, heads_met(scan), NULL);
    fetch_step(scan, begin, end);
    scan->reach = reach_of(scan, warp_first(scan), scan->tiling.warp_rows);
    scan->tiles = loop_begin(emitter, begin, end, 1, scan->carried);
    shared_wait(&scan->mma);
    fetch_step(scan, emit_offset(emitter, scan->tiles.counter, 1), end);

    Stop tile = tile_at(scan, scan->tiles.counter);
    Reach slices = slices_of(scan, tile);
    scan->slices = loop_begin(emitter, slices.begin, slices.end, scan->tiling.slice, scan->carried);
    scan->slice = (Stop){tile.head, plus(scan, tile.position, scan->slices.counter),
                         plus(scan, tile.row, scan->slices.counter)};
}

void scan_end(AttentionScan *scan) {
    Emitter *emitter = scan->mma.emitter;
    loop_end(emitter, &scan->slices);
    loop_end(emitter, &scan->tiles);
    unit_barrier(emitter->unit); // The results leave through the tiles.
}

// ---- Within a slice ----

Tile scan_slice_of(const AttentionScan *scan, int tensor) {
    return tile_from_row(&scan->mma, scan->tiling.tiles[tensor], scan->slice.row);
}

Fragment scan_owned(const AttentionScan *scan, const Fragment *owned, int tensor) {
    Emitter *emitter = scan->mma.emitter;
    Fragment whole = owned[tensor];
    size_t count = (size_t)whole.rows * (size_t)whole.columns;
    whole.values = memcpy(NEW(emitter->arena, LLVMValueRef, count), whole.values,
                          count * sizeof(LLVMValueRef));
    int chunks = tensor == SCORE_TENSOR ? scan->tiling.parked / CHUNK_REGISTERS : 0;
    for (int chunk = 0; chunk < chunks; chunk++) {
        LLVMValueRef address =
            emit_offset(emitter, scan->parking, (int64_t)chunk * PARKED_CHUNK_BYTES);
        LLVMValueRef bits[CHUNK_REGISTERS];
        shared_read(&scan->mma, address, CHUNK_REGISTERS, bits);
        for (int i = 0; i < CHUNK_REGISTERS; i++) {
            *parked_at(whole, chunk, i) = bits_of_single(emitter->unit, bits[i]);
        }
    }
    return whole;
}

QueryTotals *scan_slice_totals(const AttentionScan *scan) {
    const Mma *mma = &scan->mma;
    Emitter *emitter = mma->emitter;
    QueryTotals *totals = NEW(emitter->arena, QueryTotals, scan->tiling.slice);
    LLVMValueRef first = plus(scan, scan->slice.row, fragment_first_column(mma));
    LLVMValueRef first_norm = emit_multiply_add(emitter, first, NORM_BYTES, scan->norms);
    LLVMValueRef first_delta = emit_multiply_add(emitter, first, DELTA_BYTES, scan->deltas);
    for (int column = 0; fragment_column(column) < scan->tiling.slice; column += 2) {
        int64_t query = fragment_column(column);
        LLVMValueRef norms[4];
        LLVMValueRef deltas[2];
        shared_read(mma, emit_offset(emitter, first_norm, query * NORM_BYTES), 4, norms);
        shared_read(mma, emit_offset(emitter, first_delta, query * DELTA_BYTES), 2, deltas);
        totals[column] = (QueryTotals){{norms[0], norms[1]}, deltas[0]};
        totals[column + 1] = (QueryTotals){{norms[2], norms[3]}, deltas[1]};
    }
    return totals;
}

static LLVMValueRef scanned_position(const AttentionScan *scan, int column) {
    LLVMValueRef first = plus(scan, scan->slice.position, fragment_first_column(&scan->mma));
    return emit_offset(scan->mma.emitter, first, fragment_column(column));
}

// A position of a side that is covered in whole runs of `run`.
static LLVMValueRef existing(const AttentionScan *scan, LLVMValueRef position, Side side, int run) {
    return side.positions % run ? lesser(scan, position, side.positions - 1) : position;
}

Fragment scan_evaluate(const AttentionScan *scan, ValueId value) {
    Emitter *emitter = scan->mma.emitter;
    const AttentionTiling *tiling = &scan->tiling;
    Fragment values = fragment_zeros(&scan->mma, tiling->warp_rows, tiling->slice);
    LLVMValueRef head = tiling->owns_keys ? scan->slice.head : scan->head;
    emitter_set_serial(emitter,
                       emit_multiply_add(emitter, scan->sequence, scan->attention->heads, head));
    for (int column = 0; column < values.columns; column++) {
        LLVMValueRef scanned =
            existing(scan, scanned_position(scan, column), tiling->scanned, tiling->slice);
        for (int row = 0; row < values.rows; row++) {
            LLVMValueRef owned =
                existing(scan, scan_owned_position(scan, row), tiling->owned, tiling->warp_rows);
            emitter_set_row(emitter, tiling->owns_keys ? scanned : owned);
            emitter_set_column(emitter, tiling->owns_keys ? owned : scanned, 1, 1);
            *fragment_at(values, row, column) = emit_value(emitter, value);
        }
    }
    return values;
}

// Masks the points at which `first` + row_factor * row + column_factor * column is above 0, where
// `first` is that sum for the slice's corner. Few slices have any, so the rest branch around this.
static void mask_above(const AttentionScan *scan, Fragment scores, LLVMValueRef first,
                       int row_factor, int column_factor) {
    const Mma *mma = &scan->mma;
    Emitter *emitter = mma->emitter;
    Unit *unit = emitter->unit;
    int64_t rise = max_of(row_factor, 0) * (scan->tiling.warp_rows - 1) +
                   max_of(column_factor, 0) * (scan->tiling.slice - 1);
    Branch has_any = branch_begin(emitter, whole_is(unit, first, LLVMIntSGT, -rise),
                                  (Carried){scores.values, scores.rows * scores.columns});
    first = emit_multiply_add(emitter, fragment_first_row(mma), row_factor, first);
    first = emit_multiply_add(emitter, fragment_first_column(mma), column_factor, first);
    for (int row = 0; row < scores.rows; row++) {
        for (int column = 0; column < scores.columns; column++) {
            int offset = row_factor * fragment_row(row) + column_factor * fragment_column(column);
            LLVMValueRef *score = fragment_at(scores, row, column);
            *score = choose(unit, whole_is(unit, first, LLVMIntSGT, -offset),
                            real_like(*score, -INFINITY), *score);
        }
    }
    branch_end(emitter, &has_any);
}

void scan_mask(const AttentionScan *scan, Fragment scores) {
    const AttentionTiling *tiling = &scan->tiling;
    LLVMValueRef scanned = scan->slice.position;
    if (scan->attention->causal && tiling->owns_keys) {
        mask_above(scan, scores, minus(scan, warp_first(scan), scanned), 1, -1);
    } else if (scan->attention->causal) {
        mask_above(scan, scores, minus(scan, scanned, warp_first(scan)), -1, 1);
    }
    if (tiling->scanned.positions % tiling->slice) {
        LLVMValueRef past_last =
            emit_offset(scan->mma.emitter, scanned, 1 - tiling->scanned.positions);
        mask_above(scan, scores, past_last, 0, 1);
    }
}
