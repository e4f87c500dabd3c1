// The instructions are written as inline PTX, which all versions of LLVM take alike. Constant
// offsets go into its text, so that all accesses to a tile share one register.
#include "codegen/gpu/mma.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/gpu/kernel.h"
#include "codegen/instructions.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

enum {
    MOST_OPERANDS = 10,
};

bool mma_is_ampere(const Mma *mma) {
    return mma->emitter->unit->capability >= 80;
}

// ---- Inline PTX ----

static LLVMTypeRef word_type(const Mma *mma) {
    return register_type(mma->emitter->unit, DTYPE_I32, 1);
}

static LLVMTypeRef single_type(const Mma *mma) {
    return register_type(mma->emitter->unit, DTYPE_F32, 1);
}

static const char *register_class(LLVMTypeRef type) {
    LLVMTypeKind kind = LLVMGetTypeKind(type);
    return kind == LLVMFloatTypeKind ? "f" : kind == LLVMPointerTypeKind ? "l" : "r";
}

// Up to 4 results of one type.
typedef struct {
    LLVMValueRef *values;
    int count;
    LLVMTypeRef type;
} Results;

// The text names the results and then the operands as $0, $1 and so on. LLVM keeps these in their
// order and in their branch, and leaves the scheduling to ptxas.
static void emit_ptx(const Mma *mma, const char *text, Results results, LLVMValueRef *operands,
                     int count) {
    Unit *unit = mma->emitter->unit;
    LLVMTypeRef types[MOST_OPERANDS];
    Text classes = {.arena = mma->emitter->arena};
    for (int i = 0; i < results.count; i++) {
        types[i] = results.type;
        text_print(&classes, "=%s,", register_class(results.type));
    }
    LLVMTypeRef result = results.count ? results.type : LLVMVoidTypeInContext(unit->context);
    if (results.count > 1) {
        result = LLVMStructTypeInContext(unit->context, types, (unsigned)results.count, false);
    }
    for (int i = 0; i < count; i++) {
        types[i] = LLVMTypeOf(operands[i]);
        text_print(&classes, "%s,", register_class(types[i]));
    }
    text_print(&classes, "~{memory}");
    LLVMTypeRef type = LLVMFunctionType(result, types, (unsigned)count, false);
    LLVMValueRef code = LLVMGetInlineAsm(type, text, strlen(text), classes.data, classes.length,
                                         true, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef call = LLVMBuildCall2(unit->builder, type, code, operands, (unsigned)count, "");
    unit_keep_convergent(unit, call);
    for (int i = 0; i < results.count; i++) {
        results.values[i] =
            results.count > 1 ? LLVMBuildExtractValue(unit->builder, call, (unsigned)i, "") : call;
    }
}

#define FORMAT(mma, ...) arena_format((mma)->emitter->arena, __VA_ARGS__)

LLVMValueRef mma_approximate(const Mma *mma, const char *instruction, LLVMValueRef value) {
    emit_ptx(mma, FORMAT(mma, "%s.approx.ftz.f32 $0, $1;", instruction),
             (Results){&value, 1, single_type(mma)}, &value, 1);
    return value;
}

// ---- Shared memory ----

static LLVMValueRef as_word(const Mma *mma, LLVMValueRef address) {
    return LLVMBuildTruncOrBitCast(mma->emitter->unit->builder, address, word_type(mma), "");
}

LLVMValueRef shared_declare(const Mma *mma, int64_t bytes) {
    Unit *unit = mma->emitter->unit;
    LLVMValueRef function = LLVMGetBasicBlockParent(LLVMGetInsertBlock(unit->builder));
    const char *name = FORMAT(mma, "%s_tiles", LLVMGetValueName2(function, &(size_t){0}));
    LLVMTypeRef type = LLVMArrayType2(register_type(unit, DTYPE_U8, 1), (uint64_t)bytes);
    LLVMValueRef shared = unit_add_shared(unit, name, type, BANK_CHUNKS * CHUNK_BYTES);
    return convert(unit, LLVMPtrToInt, shared, mma->emitter->index_type);
}

static void fetch_at(const Mma *mma, LLVMValueRef to, int64_t offset, LLVMValueRef from, int bytes,
                     LLVMValueRef exists, bool is_read_again) {
    LLVMTypeRef word = word_type(mma);
    LLVMValueRef taken =
        choose(mma->emitter->unit, exists, whole_of(word, bytes), whole_of(word, 0));
    // Only the largest size can bypass L1.
    const char *text = FORMAT(mma, "cp.async.%s.shared.global [$0+%" PRId64 "], [$1], %d%s;",
                              bytes == CHUNK_BYTES && !is_read_again ? "cg" : "ca", offset, bytes,
                              LLVMIsConstant(exists) ? "" : ", $2");
    emit_ptx(mma, text, (Results){0}, (LLVMValueRef[]){as_word(mma, to), from, taken},
             LLVMIsConstant(exists) ? 2 : 3);
}

void shared_fetch(const Mma *mma, LLVMValueRef to, LLVMValueRef from, int bytes,
                  LLVMValueRef exists) {
    fetch_at(mma, to, 0, from, bytes, exists, false);
}

void shared_fetch_chunk(const Mma *mma, LLVMValueRef to, int64_t offset, LLVMValueRef from,
                        LLVMValueRef exists, bool is_read_again) {
    fetch_at(mma, to, offset, from, CHUNK_BYTES, exists, is_read_again);
}

void shared_commit(const Mma *mma) {
    emit_ptx(mma, "cp.async.commit_group;", (Results){0}, NULL, 0);
}

void shared_wait_for_older(const Mma *mma, int groups) {
    emit_ptx(mma, FORMAT(mma, "cp.async.wait_group %d;", groups), (Results){0}, NULL, 0);
    unit_barrier(mma->emitter->unit);
}

void shared_wait(const Mma *mma) {
    emit_ptx(mma, "cp.async.wait_all;", (Results){0}, NULL, 0);
    unit_barrier(mma->emitter->unit);
}

void shared_write_chunk(const Mma *mma, LLVMValueRef to, int64_t offset, LLVMValueRef vector) {
    LLVMValueRef operands[5] = {as_word(mma, to)};
    for (int i = 0; i < 4; i++) {
        operands[1 + i] = emit_lane(mma->emitter, vector, i);
    }
    emit_ptx(mma, FORMAT(mma, "st.shared.v4.f32 [$0+%" PRId64 "], {$1, $2, $3, $4};", offset),
             (Results){0}, operands, 5);
}

void shared_read(const Mma *mma, LLVMValueRef address, int count, LLVMValueRef *values) {
    address = as_word(mma, address);
    emit_ptx(mma,
             count == 2 ? "ld.shared.v2.f32 {$0, $1}, [$2];"
                        : "ld.shared.v4.f32 {$0, $1, $2, $3}, [$4];",
             (Results){values, count, single_type(mma)}, &address, 1);
}

// ---- Tiles ----

Tile tile_describe(int64_t width, int rows) {
    return (Tile){.width = (int)width, .chunks = (int)round_up(width / CHUNK, MMA_THREADS / rows)};
}

// An odd number of chunks, so that any 8 rows in a column of chunks lie in different banks.
int64_t tile_row_bytes(Tile tile) {
    return (int64_t)(tile.chunks + 1) * CHUNK_BYTES;
}

Tile tile_from_row(const Mma *mma, Tile tile, LLVMValueRef row) {
    tile.address = emit_multiply_add(mma->emitter, row, tile_row_bytes(tile), tile.address);
    return tile;
}

static LLVMValueRef tile_address(const Mma *mma, Tile tile, LLVMValueRef row, LLVMValueRef column) {
    LLVMValueRef start = tile_from_row(mma, tile, row).address;
    return as_word(mma, emit_multiply_add(mma->emitter, column, ELEMENT_BYTES, start));
}

static int64_t tile_offset(Tile tile, int row, int column) {
    return row * tile_row_bytes(tile) + (int64_t)column * ELEMENT_BYTES;
}

LLVMValueRef thread_digit(const Mma *mma, int unit, int size, int factor) {
    Emitter *emitter = mma->emitter;
    LLVMValueRef digit = emit_remainder(emitter, emit_quotient(emitter, mma->thread, unit), size);
    return emit_multiply_add(emitter, digit, factor, NULL);
}

static LLVMValueRef plus(const Mma *mma, LLVMValueRef a, LLVMValueRef b) {
    return emit_multiply_add(mma->emitter, a, 1, b);
}

// Whether `place` + `offset` is below `end`, which is sure where `is_sure`.
static LLVMValueRef lies_before(const Mma *mma, LLVMValueRef place, int offset, int64_t end,
                                bool is_sure) {
    Unit *unit = mma->emitter->unit;
    return is_sure ? whole_of(register_type(unit, DTYPE_BOOL, 1), 1)
                   : whole_is(unit, place, LLVMIntSLT, end - offset);
}

// One chunk of a thread, between `shared` + `offset` and `global`.
typedef void MoveChunk(const Mma *mma, LLVMValueRef shared, int64_t offset, LLVMValueRef global,
                       LLVMValueRef exists);

// A run of neighbouring threads takes adjacent chunks of a row, and so whole sectors. Where a run
// is shorter than the 8 lanes that are served together, theirs are rows that lie a run's length
// apart, whose banks differ.
static void move_chunks(const Mma *mma, Tile tile, Lines lines, MoveChunk *move) {
    Emitter *emitter = mma->emitter;
    Unit *unit = emitter->unit;
    int run = (int)common_divisor(tile.chunks, BANK_CHUNKS);
    LLVMValueRef column = thread_digit(mma, 1, run, CHUNK);
    LLVMValueRef row = plus(mma, thread_digit(mma, run, BANK_CHUNKS / run, run),
                            thread_digit(mma, BANK_CHUNKS, run, 1));
    row = plus(mma, row, thread_digit(mma, BANK_CHUNKS * run, MMA_THREADS, BANK_CHUNKS));
    LLVMValueRef shared = tile_address(mma, tile, row, column);
    row = plus(mma, row, lines.first);
    LLVMValueRef index =
        emit_multiply_add(emitter, row, lines.stride, plus(mma, lines.start, column));
    LLVMValueRef first = slot_span(emitter, lines.slot, index, CHUNK, CHUNK).address;
    for (int down = 0; down < lines.count; down += MMA_THREADS / run) {
        LLVMValueRef has_row = lies_before(mma, row, down, lines.end, lines.end % lines.count == 0);
        for (int along = 0; along < tile.chunks * CHUNK; along += run * CHUNK) {
            LLVMValueRef has_column =
                lies_before(mma, column, along, tile.width, along + run * CHUNK <= tile.width);
            LLVMValueRef step =
                whole_of(register_type(unit, DTYPE_I64, 1), down * lines.stride + along);
            LLVMValueRef exists = binary(unit, LLVMAnd, has_row, has_column);
            LLVMValueRef global = LLVMBuildGEP2(unit->builder, register_type(unit, mma->dtype, 1),
                                                first, &step, 1, "");
            global = choose(unit, exists, global, emit_slot(emitter, lines.slot));
            move(mma, shared, tile_offset(tile, down, along), global, exists);
        }
    }
}

static void fetch_chunk(const Mma *mma, LLVMValueRef shared, int64_t offset, LLVMValueRef global,
                        LLVMValueRef exists) {
    shared_fetch_chunk(mma, shared, offset, global, exists, false);
}

static void store_chunk(const Mma *mma, LLVMValueRef shared, int64_t offset, LLVMValueRef global,
                        LLVMValueRef exists) {
    Branch inside = branch_begin(mma->emitter, exists, NOTHING_CARRIED);
    LLVMValueRef operands[5] = {global};
    emit_ptx(mma, FORMAT(mma, "ld.shared.v4.b32 {$0, $1, $2, $3}, [$4+%" PRId64 "];", offset),
             (Results){operands + 1, 4, word_type(mma)}, &shared, 1);
    emit_ptx(mma, "st.global.v4.b32 [$0], {$1, $2, $3, $4};", (Results){0}, operands, 5);
    branch_end(mma->emitter, &inside);
}

void tile_fetch(const Mma *mma, Tile tile, Lines lines) {
    move_chunks(mma, tile, lines, fetch_chunk);
}

void tile_store(const Mma *mma, Tile tile, Lines lines) {
    move_chunks(mma, tile, lines, store_chunk);
}

// ---- Fragments ----

LLVMValueRef fragment_first_row(const Mma *mma) {
    return thread_digit(mma, 4, 8, 1);
}

LLVMValueRef fragment_first_column(const Mma *mma) {
    return thread_digit(mma, 1, 4, 2);
}

static Fragment new_fragment(const Mma *mma, int rows, int columns) {
    return (Fragment){NEW(mma->emitter->arena, LLVMValueRef, rows * columns), rows, columns};
}

Fragment fragment_zeros(const Mma *mma, int rows, int64_t columns) {
    Fragment zeros = new_fragment(mma, rows / 8, (int)round_up(columns, STRIP) / 4);
    for (int i = 0; i < zeros.rows * zeros.columns; i++) {
        zeros.values[i] = real_of(single_type(mma), 0);
    }
    return zeros;
}

static LLVMValueRef pack_pair(const Mma *mma, LLVMValueRef pair[2]) {
    Unit *unit = mma->emitter->unit;
    LLVMValueRef word = NULL;
    if (mma_is_ampere(mma)) {
        emit_ptx(mma, FORMAT(mma, "cvt.rn.%sx2.f32 $0, $2, $1;", dtype_name(mma->dtype)),
                 (Results){&word, 1, word_type(mma)}, pair, 2);
        return word;
    }
    word = LLVMGetPoison(register_type(unit, mma->dtype, 2));
    for (int i = 0; i < 2; i++) {
        LLVMValueRef half = emit_elementwise(unit, OP_CAST, &pair[i], DTYPE_F32, mma->dtype);
        word = LLVMBuildInsertElement(unit->builder, word, half, emit_number(mma->emitter, i), "");
    }
    return convert(unit, LLVMBitCast, word, word_type(mma));
}

Fragment fragment_pack(const Mma *mma, Fragment fragment) {
    Fragment packed = new_fragment(mma, fragment.rows, fragment.columns / 2);
    for (int i = 0; i < packed.rows * packed.columns; i++) {
        packed.values[i] = pack_pair(mma, &fragment.values[(ptrdiff_t)2 * i]);
    }
    return packed;
}

LLVMValueRef fragment_exchange(const Mma *mma, LLVMValueRef value, int bit) {
    emit_ptx(mma, FORMAT(mma, "shfl.sync.bfly.b32 $0, $1, %d, 31, -1;", bit),
             (Results){&value, 1, single_type(mma)}, &value, 1);
    return value;
}

// The address that a lane gives to load a square of 16 x 16 as four of 8 x 8. They come in the
// order of its columns, or of its rows.
static LLVMValueRef square_address(const Mma *mma, Tile tile, bool by_rows) {
    LLVMValueRef row =
        plus(mma, thread_digit(mma, 1, 8, 1), thread_digit(mma, by_rows ? 16 : 8, 2, 8));
    return tile_address(mma, tile, row, thread_digit(mma, by_rows ? 8 : 16, 2, CHUNK));
}

void load_square(const Mma *mma, LLVMValueRef address, int64_t offset, bool transposes,
                 LLVMValueRef quarters[4]) {
    const char *text = FORMAT(
        mma, "ldmatrix.sync.aligned.m8n8.x4%s.shared.b16 {$0, $1, $2, $3}, [$4+%" PRId64 "];",
        transposes ? ".trans" : "", offset);
    address = as_word(mma, address);
    emit_ptx(mma, text, (Results){quarters, 4, word_type(mma)}, &address, 1);
}

Fragment fragment_load(const Mma *mma, Tile tile, int rows) {
    Fragment packed = new_fragment(mma, rows / 8, (int)round_up(tile.width, STRIP) / 8);
    LLVMValueRef address = square_address(mma, tile, false);
    for (int row = 0; row < packed.rows; row += 2) {
        for (int pair = 0; pair < packed.columns; pair += 2) {
            LLVMValueRef quarters[4];
            load_square(mma, address, tile_offset(tile, 8 * row, 8 * pair), false, quarters);
            for (int i = 0; i < 4; i++) {
                *fragment_at(packed, row + i % 2, pair + i / 2) = quarters[i];
            }
        }
    }
    return packed;
}

void fragment_store(const Mma *mma, Fragment packed, Tile tile) {
    LLVMValueRef address =
        tile_address(mma, tile, fragment_first_row(mma), fragment_first_column(mma));
    for (int row = 0; row < packed.rows; row++) {
        for (int pair = 0; pair < packed.columns; pair++) {
            const char *text = FORMAT(mma, "st.shared.b32 [$0+%" PRId64 "], $1;",
                                      tile_offset(tile, 8 * row, 8 * pair));
            emit_ptx(mma, text, (Results){0},
                     (LLVMValueRef[]){address, *fragment_at(packed, row, pair)}, 2);
        }
    }
}

// ---- Products ----

// One instruction for each strip, over `pairs` times 8 terms.
static void multiply_pairs(const Mma *mma, Fragment sums, int column, Fragment packed, int pair,
                           const LLVMValueRef *right, int pairs) {
    const char *type = dtype_name(mma->dtype);
    const char *text =
        FORMAT(mma, "mma.sync.aligned.m16n8k%d.row.col.f32.%s.%s.f32 {$0, $1, $2, $3}, %s;",
               8 * pairs, type, type,
               pairs == 2 ? "{$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
                          : "{$4, $5}, {$6}, {$7, $8, $9, $10}");
    for (int row = 0; row < sums.rows; row += 2) {
        LLVMValueRef operands[MOST_OPERANDS];
        int count = 0;
        for (int i = 0; i < 2 * pairs; i++) {
            operands[count++] = *fragment_at(packed, row + i % 2, pair + i / 2);
        }
        for (int i = 0; i < pairs; i++) {
            operands[count++] = right[i];
        }
        for (int i = 0; i < 4; i++) {
            operands[count++] = *fragment_at(sums, row + i / 2, column + i % 2);
        }
        LLVMValueRef results[4];
        emit_ptx(mma, text, (Results){results, 4, single_type(mma)}, operands, count);
        for (int i = 0; i < 4; i++) {
            *fragment_at(sums, row + i / 2, column + i % 2) = results[i];
        }
    }
}

void multiply_strips(const Mma *mma, Fragment sums, int column, Fragment packed, int pair,
                     const LLVMValueRef right[2]) {
    int pairs = mma_is_ampere(mma) ? 2 : 1;
    for (int i = 0; i < 2; i += pairs) {
        multiply_pairs(mma, sums, column, packed, pair + i, right + i, pairs);
    }
}

// The instruction wants the depth of its right side along a register, as a tile's rows have it.
static void multiply(const Mma *mma, Fragment sums, Fragment packed, Tile tile, bool transposed) {
    assert(sums.rows == packed.rows);
    LLVMValueRef address = square_address(mma, tile, transposed);
    for (int pair = 0; pair < packed.columns; pair += 2) {
        for (int column = 0; column < sums.columns; column += 4) {
            int depth = 8 * pair;
            int across = fragment_column(column);
            int64_t offset =
                transposed ? tile_offset(tile, across, depth) : tile_offset(tile, depth, across);
            LLVMValueRef quarters[4];
            load_square(mma, address, offset, !transposed, quarters);
            multiply_strips(mma, sums, column, packed, pair, quarters);
            multiply_strips(mma, sums, column + 2, packed, pair, quarters + 2);
        }
    }
}

void mma_multiply(const Mma *mma, Fragment sums, Fragment packed, Tile tile) {
    multiply(mma, sums, packed, tile, false);
}

void mma_multiply_transposed(const Mma *mma, Fragment sums, Fragment packed, Tile tile) {
    multiply(mma, sums, packed, tile, true);
}
