// Each step's two panels arrive in shared memory while earlier ones are multiplied. The loop has
// one barrier, and no test for its last steps: a copy past the end only writes zeros.
#include "codegen/gpu/block_product.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/gpu/deal.h"
#include "codegen/instructions.h"

#include <math.h>

enum {
    SHARED_BYTES = 48 << 10, // The most that a kernel can declare.
    MOST_STAGES = 4,
    QUAD = 4, // The lanes that share a row of a fragment.
};

// ---- Tiling ----

// A model of an H100, in units of one step's multiplications for one element of a tile.
enum {
    FEWEST_BLOCKS = 2,         // For each multiprocessor, to fill the waits of a block.
    LINE_COST = 64,            // Of fetching a line for a step.
    PART_COST = 24,            // Of writing an element of a part, and of adding it later.
    SHORTEST_LAUNCH = 1 << 19, // About 2 microseconds.
    LEAST_PART_STEPS = 8,      // Fewer would not fill the pipeline.
};

typedef struct {
    double time, work;
} TilingCost;

static TilingCost tiling_cost(ProductSizes sizes, BlockTiling tiling) {
    int64_t blocks = sizes.batch * tiling.parts * ceil_divide(sizes.rows, tiling.rows) *
                     ceil_divide(sizes.columns, tiling.columns);
    int64_t steps = ceil_divide(sizes.depth, tiling.parts * STEP_DEPTH);
    int64_t area = (int64_t)tiling.rows * tiling.columns;
    int64_t block = steps * (area + (int64_t)LINE_COST * (tiling.rows + tiling.columns)) +
                    (tiling.parts > 1 ? PART_COST * area : 0);
    double time =
        (double)max_of(ceil_divide(blocks, MULTIPROCESSORS), FEWEST_BLOCKS) * (double)block;
    return (TilingCost){fmax(time, SHORTEST_LAUNCH), (double)blocks * (double)block};
}

static bool is_cheaper(TilingCost one, TilingCost other) {
    return one.time == other.time ? one.work < other.work : one.time < other.time;
}

BlockTiling block_tiling(ProductSizes sizes, int64_t fewest_parts, int64_t most_parts) {
    // A warp has whole strips of rows, and columns for 16 bytes in each lane of a quad.
    static const BlockTiling tilings[] = {
        {128, 128, 2, 1}, {192, 64, 4, 1}, {64, 192, 2, 1}, {128, 64, 2, 1}, {64, 128, 2, 1},
        {64, 64, 2, 1},   {128, 32, 4, 1}, {32, 128, 1, 1}, {64, 32, 4, 1},  {32, 64, 2, 1},
    };
    most_parts = min_of(most_parts, sizes.depth / ((int64_t)LEAST_PART_STEPS * STEP_DEPTH));
    BlockTiling best = {0};
    for (int64_t parts = fewest_parts; parts <= max_of(most_parts, fewest_parts); parts++) {
        for (int i = 0; i < COUNT_OF(tilings); i++) {
            BlockTiling next = tilings[i];
            next.parts = parts;
            if (!best.parts || is_cheaper(tiling_cost(sizes, next), tiling_cost(sizes, best))) {
                best = next;
            }
        }
    }
    return best;
}

// ---- Panels ----

// One step of one side in shared memory. Its rows are lines if the side runs along the depth, and
// otherwise terms.
typedef struct {
    const ProductSide *side;
    bool is_left;
    int rows, chunks;
    int64_t start;          // In bytes, within a stage.
    int warp_lines;         // That each warp multiplies...
    LLVMValueRef warp_line; // ...from this one on.
} Panel;

static Panel describe_panel(const BlockProduct *product, bool is_left) {
    BlockTiling tiling = product->tiling;
    int lines = is_left ? tiling.rows : tiling.columns;
    int warps = is_left ? tiling.warps_down : MMA_WARPS / tiling.warps_down;
    int unit = WARP_THREADS * (is_left ? 1 : tiling.warps_down);
    const ProductSide *side = is_left ? &product->left : &product->right;
    return (Panel){
        .side = side,
        .is_left = is_left,
        .rows = side->runs_along_depth ? lines : STEP_DEPTH,
        .chunks = (side->runs_along_depth ? STEP_DEPTH : lines) / CHUNK,
        .start = is_left ? 0 : (int64_t)tiling.rows * STEP_DEPTH * ELEMENT_BYTES,
        .warp_lines = lines / warps,
        .warp_line = thread_digit(&product->mma, unit, warps, lines / warps),
    };
}

// The chunks of a row that lie side by side in the banks.
static int panel_run(const Panel *panel) {
    return (int)min_of(panel->chunks, BANK_CHUNKS);
}

// A row's chunks change places, so that any 8 rows of a column lie in different banks with no
// padding. The pattern repeats after 8 rows, and after a run.
static LLVMValueRef panel_address(Emitter *emitter, const Panel *panel, LLVMValueRef stage,
                                  LLVMValueRef row, LLVMValueRef chunk) {
    int run = panel_run(panel);
    LLVMValueRef turn =
        emit_remainder(emitter, emit_quotient(emitter, row, BANK_CHUNKS / run), run);
    chunk = binary(emitter->unit, LLVMXor, chunk, turn);
    return emit_multiply_add(emitter, emit_multiply_add(emitter, row, panel->chunks, chunk),
                             CHUNK_BYTES, stage);
}

static int64_t panel_offset(const Panel *panel, int row, int chunk) {
    return panel->start + ((int64_t)row * panel->chunks + chunk) * CHUNK_BYTES;
}

static LLVMValueRef address_of(Emitter *emitter, Location location) {
    return slot_span(emitter, location.slot, location.index, 1, 1).address;
}

// A line past the end repeats the last. Its sums are never stored, and the loop is spared a test.
static Location locate_chunk(const BlockProduct *product, const ProductSide *side,
                             LLVMValueRef line, Depth depth) {
    Emitter *emitter = product->mma.emitter;
    Unit *unit = emitter->unit;
    LLVMValueRef last = emit_number(emitter, side->lines - (side->runs_along_depth ? 1 : CHUNK));
    line = emit_multiply_add(emitter, line, 1, side->first_line);
    line = choose(unit, emit_below(emitter, line, last), line, last);
    Location chunk = side->locate(product->context, line, depth);
    LLVMValueRef term = emit_multiply_add(emitter, depth.step, STEP_DEPTH, depth.within);
    chunk.exists = binary(unit, LLVMAnd, chunk.exists, emit_below(emitter, term, product->depth));
    return chunk;
}

// One of a thread's chunks, on its way to the address `to` + `offset`.
typedef struct {
    Location from;
    LLVMValueRef to;
    int64_t offset;
    bool is_read_again;
    LLVMValueRef held; // Its bits, if it passes through registers.
} Copy;

typedef ARRAY(Copy) Copies;

// Neighbouring threads take a run, and so whole sectors.
static void add_copies(const BlockProduct *product, const Panel *panel, LLVMValueRef stage,
                       LLVMValueRef step, Copies *copies) {
    const Mma *mma = &product->mma;
    Emitter *emitter = mma->emitter;
    bool along = panel->side->runs_along_depth;
    int run = panel_run(panel);
    LLVMValueRef first_row = thread_digit(mma, run, MMA_THREADS, 1);
    LLVMValueRef first_chunk = thread_digit(mma, 1, run, 1);
    LLVMValueRef address = panel_address(emitter, panel, stage, first_row, first_chunk);
    for (int down = 0; down < panel->rows; down += MMA_THREADS / run) {
        for (int across = 0; across < panel->chunks; across += run) {
            LLVMValueRef row = emit_offset(emitter, first_row, down);
            LLVMValueRef column =
                emit_multiply_add(emitter, emit_offset(emitter, first_chunk, across), CHUNK, NULL);
            Location chunk = locate_chunk(product, panel->side, along ? row : column,
                                          (Depth){step, along ? column : row});
            PUSH(emitter->arena, *copies,
                 (Copy){chunk, address, panel_offset(panel, down, across),
                        .is_read_again = panel->side->is_read_again});
        }
    }
}

// The quarters of 16 lines by 16 terms. The instruction wants its left side's in the order of the
// lines, and its right side's in the order of the terms.
static void load_quarters(const Mma *mma, const Panel *panel, LLVMValueRef stage, int line,
                          int half, LLVMValueRef quarters[4]) {
    Emitter *emitter = mma->emitter;
    bool along = panel->side->runs_along_depth;
    LLVMValueRef lines = thread_digit(mma, panel->is_left ? 8 : 16, 2, CHUNK);
    lines = emit_multiply_add(emitter, lines, 1, panel->warp_line);
    LLVMValueRef terms = thread_digit(mma, panel->is_left ? 16 : 8, 2, CHUNK);
    LLVMValueRef row =
        emit_multiply_add(emitter, thread_digit(mma, 1, 8, 1), 1, along ? lines : terms);
    LLVMValueRef column = emit_offset(emitter, along ? terms : lines, along ? half * STRIP : line);
    LLVMValueRef address =
        panel_address(emitter, panel, stage, row, emit_quotient(emitter, column, CHUNK));
    load_square(mma, address, panel_offset(panel, along ? line : half * STRIP, 0), !along,
                quarters);
}

// ---- Steps ----

// A warp's part of half a step: for each 8 lines, the registers of two times 8 terms.
typedef struct {
    Fragment left, right;
} Half;

typedef struct {
    const BlockProduct *product;
    Panel left, right;
    int stages;
    int64_t stage_bytes;
    LLVMValueRef first_stage;
    Carried carried;
    Fragment sums;
    Half ready;                      // The first half of the step, from sm_80 on.
    LLVMValueRef *reading, *writing; // The addresses of two stages.
} Pipeline;

static Fragment take_fragment(LLVMValueRef **values, int rows, int columns) {
    Fragment fragment = {*values, rows, columns};
    *values += (ptrdiff_t)rows * columns;
    return fragment;
}

static int count_half(const Pipeline *pipeline) {
    return (pipeline->left.warp_lines + pipeline->right.warp_lines) / 4;
}

static Half take_half(const Pipeline *pipeline, LLVMValueRef *values) {
    Half half = {.left = take_fragment(&values, pipeline->left.warp_lines / 8, 2)};
    half.right = take_fragment(&values, pipeline->right.warp_lines / 8, 2);
    return half;
}

static Pipeline describe_pipeline(const BlockProduct *product) {
    Pipeline pipeline = {product, .left = describe_panel(product, true)};
    pipeline.right = describe_panel(product, false);
    pipeline.stage_bytes = panel_offset(&pipeline.right, pipeline.right.rows, 0);
    bool loads_ahead = mma_is_ampere(&product->mma);
    pipeline.stages =
        loads_ahead ? (int)min_of(SHARED_BYTES / pipeline.stage_bytes, MOST_STAGES) : 2;
    pipeline.first_stage = shared_declare(&product->mma, pipeline.stages * pipeline.stage_bytes);
    Fragment zeros =
        fragment_zeros(&product->mma, pipeline.left.warp_lines, pipeline.right.warp_lines);
    int32_t count = 2 + zeros.rows * zeros.columns + (loads_ahead ? count_half(&pipeline) : 0);
    LLVMValueRef *values = NEW(product->mma.emitter->arena, LLVMValueRef, count);
    pipeline.carried = (Carried){values, count};
    pipeline.reading = values++;
    pipeline.writing = values++;
    *pipeline.reading = *pipeline.writing = pipeline.first_stage;
    pipeline.sums = take_fragment(&values, zeros.rows, zeros.columns);
    pipeline.ready = loads_ahead ? take_half(&pipeline, values) : (Half){0};
    for (int i = 0; i < zeros.rows * zeros.columns; i++) {
        pipeline.sums.values[i] = zeros.values[i];
    }
    return pipeline;
}

static Half new_half(const Pipeline *pipeline) {
    Arena *arena = pipeline->product->mma.emitter->arena;
    return take_half(pipeline, NEW(arena, LLVMValueRef, count_half(pipeline)));
}

static Copies list_copies(const Pipeline *pipeline, LLVMValueRef step) {
    Copies copies = {0};
    add_copies(pipeline->product, &pipeline->left, *pipeline->writing, step, &copies);
    add_copies(pipeline->product, &pipeline->right, *pipeline->writing, step, &copies);
    return copies;
}

static void load_half(const Pipeline *pipeline, int number, Half half) {
    for (int is_left = 0; is_left < 2; is_left++) {
        const Panel *panel = is_left ? &pipeline->left : &pipeline->right;
        for (int line = 0; line < panel->warp_lines; line += STRIP) {
            LLVMValueRef quarters[4];
            load_quarters(&pipeline->product->mma, panel, *pipeline->reading, line, number,
                          quarters);
            for (int i = 0; i < 4; i++) {
                *fragment_at(is_left ? half.left : half.right, line / 8 + (is_left ? i % 2 : i / 2),
                             is_left ? i / 2 : i % 2) = quarters[i];
            }
        }
    }
}

static void multiply_half(const Pipeline *pipeline, Half half) {
    for (int i = 0; i < half.right.rows; i++) {
        multiply_strips(&pipeline->product->mma, pipeline->sums, 2 * i, half.left, 0,
                        fragment_at(half.right, i, 0));
    }
}

static CountedLoop begin_steps(const Pipeline *pipeline) {
    Emitter *emitter = pipeline->product->mma.emitter;
    LLVMValueRef steps = emit_quotient(
        emitter, emit_offset(emitter, pipeline->product->depth, STEP_DEPTH - 1), STEP_DEPTH);
    CountedLoop loop = loop_begin(emitter, emit_number(emitter, 0), steps, 1, pipeline->carried);
    loop.is_unrolled = true;
    return loop;
}

// This follows a barrier, before which every warp has loaded all of the stage that will be written.
static void turn_stages(const Pipeline *pipeline) {
    Emitter *emitter = pipeline->product->mma.emitter;
    LLVMValueRef next = emit_offset(emitter, *pipeline->reading, pipeline->stage_bytes);
    LLVMValueRef end =
        emit_offset(emitter, pipeline->first_stage, pipeline->stages * pipeline->stage_bytes);
    *pipeline->writing = *pipeline->reading;
    *pipeline->reading =
        choose(emitter->unit, emit_below(emitter, next, end), next, pipeline->first_stage);
}

// ---- From sm_80 on: copies run by themselves, several steps ahead ----

static void fetch_step(const Pipeline *pipeline, LLVMValueRef step) {
    const Mma *mma = &pipeline->product->mma;
    Copies copies = list_copies(pipeline, step);
    for (int32_t i = 0; i < copies.count; i++) {
        Copy copy = copies.items[i];
        copy.from.index = choose(mma->emitter->unit, copy.from.exists, copy.from.index,
                                 emit_number(mma->emitter, 0));
        shared_fetch_chunk(mma, copy.to, copy.offset, address_of(mma->emitter, copy.from),
                           copy.from.exists, copy.is_read_again);
    }
    shared_commit(mma);
}

// Each half of a step is loaded into registers while the half before it is multiplied.
static void sum_fetched(const Pipeline *pipeline) {
    const Mma *mma = &pipeline->product->mma;
    Emitter *emitter = mma->emitter;
    for (int step = 0; step < pipeline->stages - 1; step++) {
        fetch_step(pipeline, emit_number(emitter, step));
        *pipeline->writing = emit_offset(emitter, *pipeline->writing, pipeline->stage_bytes);
    }
    shared_wait_for_older(mma, pipeline->stages - 2);
    load_half(pipeline, 0, pipeline->ready);

    CountedLoop loop = begin_steps(pipeline);
    Half second = new_half(pipeline);
    load_half(pipeline, 1, second);
    fetch_step(pipeline, emit_offset(emitter, loop.counter, pipeline->stages - 1));
    multiply_half(pipeline, pipeline->ready);
    shared_wait_for_older(mma, pipeline->stages - 2);
    turn_stages(pipeline);
    load_half(pipeline, 0, pipeline->ready);
    multiply_half(pipeline, second);
    loop_end(emitter, &loop);
    shared_wait(mma); // No copy may outlive the block's shared memory.
}

// ---- Before sm_80: registers hold the next step while this one is multiplied ----

static Copies hold_step(const Pipeline *pipeline, LLVMValueRef step) {
    Emitter *emitter = pipeline->product->mma.emitter;
    Copies copies = list_copies(pipeline, step);
    for (int32_t i = 0; i < copies.count; i++) {
        Copy *copy = &copies.items[i];
        copy->held = LLVMConstNull(register_type(emitter->unit, DTYPE_F32, QUAD));
        Branch exists = branch_begin(emitter, copy->from.exists, (Carried){&copy->held, 1});
        copy->held = span_load(
            emitter, (Span){address_of(emitter, copy->from), DTYPE_F32, QUAD, CHUNK_BYTES, true});
        branch_end(emitter, &exists);
    }
    return copies;
}

static void write_step(const Mma *mma, Copies copies) {
    for (int32_t i = 0; i < copies.count; i++) {
        shared_write_chunk(mma, copies.items[i].to, copies.items[i].offset, copies.items[i].held);
    }
    unit_barrier(mma->emitter->unit);
}

static void sum_held(const Pipeline *pipeline) {
    const Mma *mma = &pipeline->product->mma;
    Emitter *emitter = mma->emitter;
    write_step(mma, hold_step(pipeline, emit_number(emitter, 0)));
    *pipeline->writing = emit_offset(emitter, *pipeline->writing, pipeline->stage_bytes);

    CountedLoop loop = begin_steps(pipeline);
    Copies next = hold_step(pipeline, emit_offset(emitter, loop.counter, 1));
    for (int number = 0; number < 2; number++) {
        Half half = new_half(pipeline);
        load_half(pipeline, number, half);
        multiply_half(pipeline, half);
    }
    write_step(mma, next);
    turn_stages(pipeline);
    loop_end(emitter, &loop);
}

// ---- The result ----

// The lanes of a quad each have a piece of 4 / `size` groups of 8 columns, of `size` words. They
// trade pieces until each has 16 adjacent bytes.
static void trade_pieces(const Mma *mma, LLVMValueRef words[QUAD], int size) {
    Unit *unit = mma->emitter->unit;
    for (int bit = 1; bit * size < QUAD; bit *= 2) {
        LLVMValueRef is_lower = emit_equals(mma->emitter, thread_digit(mma, bit, 2, 1), 0);
        for (int low = 0; low < QUAD; low++) {
            int high = low | bit * size;
            if (high != low) {
                LLVMValueRef given = choose(unit, is_lower, words[high], words[low]);
                LLVMValueRef taken = fragment_exchange(mma, given, bit);
                words[low] = choose(unit, is_lower, words[low], taken);
                words[high] = choose(unit, is_lower, taken, words[high]);
            }
        }
    }
}

static void store_words(const BlockProduct *product, LLVMValueRef row, LLVMValueRef column,
                        const LLVMValueRef words[QUAD]) {
    Emitter *emitter = product->mma.emitter;
    Unit *unit = emitter->unit;
    LLVMValueRef vector = LLVMGetPoison(register_type(unit, DTYPE_F32, QUAD));
    for (int i = 0; i < QUAD; i++) {
        vector =
            LLVMBuildInsertElement(unit->builder, vector, words[i], emit_number(emitter, i), "");
    }
    Location target = product->locate_result(product->context, row, column);
    LLVMValueRef inside = whole_is(unit, row, LLVMIntULT, product->left.lines);
    inside =
        binary(unit, LLVMAnd, inside, whole_is(unit, column, LLVMIntULT, product->right.lines));
    Branch writer =
        branch_begin(emitter, binary(unit, LLVMAnd, inside, target.exists), NOTHING_CARRIED);
    span_store(emitter,
               (Span){address_of(emitter, target), DTYPE_F32, QUAD, .alignment = CHUNK_BYTES},
               vector);
    branch_end(emitter, &writer);
}

static void store_sums(const Pipeline *pipeline) {
    const BlockProduct *product = pipeline->product;
    const Mma *mma = &product->mma;
    Emitter *emitter = mma->emitter;
    int size = product->result == DTYPE_F32 ? 2 : 1;
    Fragment words = size == 2 ? pipeline->sums : fragment_pack(mma, pipeline->sums);
    LLVMValueRef row =
        emit_multiply_add(emitter, pipeline->left.warp_line, 1, product->left.first_line);
    row = emit_multiply_add(emitter, fragment_first_row(mma), 1, row);
    LLVMValueRef column =
        emit_multiply_add(emitter, pipeline->right.warp_line, 1, product->right.first_line);
    column = emit_multiply_add(emitter, thread_digit(mma, 1, QUAD / size, CHUNK), 1, column);
    column = emit_multiply_add(emitter, thread_digit(mma, QUAD / size, size, QUAD), 1, column);
    for (int down = 0; down < words.rows; down++) {
        for (int across = 0; across < words.columns; across += QUAD) {
            LLVMValueRef *own = fragment_at(words, down, across);
            for (int i = 0; size == 1 && i < QUAD; i++) {
                own[i] = single_of_bits(emitter->unit, own[i]);
            }
            trade_pieces(mma, own, size);
            LLVMValueRef own_row = emit_offset(emitter, row, fragment_row(down));
            store_words(product, own_row,
                        emit_offset(emitter, column, (int64_t)across / size * CHUNK), own);
        }
    }
}

void emit_block_product(const BlockProduct *product) {
    Pipeline pipeline = describe_pipeline(product);
    (mma_is_ampere(&product->mma) ? sum_fetched : sum_held)(&pipeline);
    store_sums(&pipeline);
}
