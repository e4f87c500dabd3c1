// mma.sync and ldmatrix, with the fragment layouts of the ISA. A lane is in group lane / 4, and is
// thread lane % 4 of it.
#include "tests/gpusim/ptx/warp.h"

#include <string.h>

enum {
    ROWS = 16,
    COLUMNS = 8,
    MAX_DEPTH = 16
};

static bool gather_whole_warp(Warp *warp, Mask mask) {
    if (warp->live != ALL_LANES) {
        warp_fault(warp, mask, cudaErrorLaunchFailure, "it needs all 32 lanes of the warp alive");
    }
    return warp_gather(warp, mask, -1);
}

// Lanes 8j to 8j + 7 give the rows of matrix j. The variant is the number of matrices.
static void load_matrices(Warp *warp, const Instruction *instruction, Mask mask) {
    if (!gather_whole_warp(warp, mask)) {
        return;
    }
    uint32_t row_count = 8 * (uint32_t)instruction->variant;
    uint32_t addressed = simulator_chip()->capability == 75 ? WARP_SIZE : row_count;
    require_written(warp, instruction->sources[0], (Mask)low_bits((int)addressed), "the address");
    uint16_t rows[WARP_SIZE][8] = {0};
    Mask unwritten_rows = 0;
    for (uint32_t lane = 0; lane < addressed; lane++) {
        uint64_t address = source_of(warp, 0)[lane] + (uint64_t)instruction->offsets[0];
        Place place = warp_locate(warp, lane, instruction->modifiers, address, sizeof rows[0]);
        if (place.global) {
            warp_fault(warp, 1U << lane, cudaErrorIllegalAddress,
                       "the row is not in shared memory");
        }
        if (lane < row_count) {
            unwritten_rows |= (Mask)warp_note_read(warp, lane, place, sizeof rows[0], 0) << lane;
            memcpy(rows[lane], place.region->data + place.offset, sizeof rows[0]);
        }
    }
    bool transposed = instruction->modifiers & WITH(TRANS);
    for (int matrix = 0; matrix < instruction->variant; matrix++) {
        Lanes result = {0};
        Mask unwritten = 0;
        for (int element = 0; element < 2 * WARP_SIZE; element++) {
            int lane = element / 2;
            int row = 8 * matrix + (transposed ? element % 8 : element / 8);
            int column = transposed ? element / 8 : element % 8;
            result.at[lane] |= (uint64_t)rows[row][column] << 16 * (element % 2);
            unwritten |= (unwritten_rows >> row & 1) << lane;
        }
        warp_write(warp, matrix, &result, mask, unwritten);
    }
}

// A holds 16 rows and B 8 columns, each of `depth` elements, in registers from source `first` on.
// A register covers 8 of those lines; the next one covers the next 8 or, after the last, goes
// deeper. Returns a bit for each line that has an unwritten element.
static uint32_t read_factor(const Warp *warp, int first, int lines, int depth, PtxType type,
                            double values[][MAX_DEPTH]) {
    int packed = 32 / type_bits(type);
    int count = lines * depth / (WARP_SIZE * packed);
    uint32_t unwritten = 0;
    for (int i = 0; i < count; i++) {
        EACH_LANE(lane) {
            int line = lane / 4 + 8 * (i % (lines / 8));
            int start = packed * (lane % 4 + 4 * (i / (lines / 8)));
            for (int part = 0; part < packed; part++) {
                values[line][start + part] =
                    real_from_bits(source_of(warp, first + i)[lane] >> 16 * part, type);
            }
            unwritten |= (warp_unwritten(warp, warp->instruction->sources[first + i]) >> lane & 1)
                         << line;
        }
    }
    return unwritten;
}

// The variant is the depth, and `from` the type of the factors. The ISA leaves the order and the
// rounding of the sum open; this rounds once.
static void multiply_tiles(Warp *warp, const Instruction *instruction, Mask mask) {
    if (!gather_whole_warp(warp, mask)) {
        return;
    }
    if (simulator.options.sample) {
        for (int i = 0; i < instruction->result_count; i++) {
            warp_write(warp, i, warp_read(warp, SLOT_ZERO), mask, 0);
        }
        return;
    }
    const int depth = instruction->variant;
    const int first_b = ROWS * depth * type_bits(instruction->from) / (32 * WARP_SIZE);
    const int first_c = first_b + first_b / 2;
    const int packed = 32 / type_bits(instruction->type);
    double a[ROWS][MAX_DEPTH] = {0};
    double b[COLUMNS][MAX_DEPTH] = {0};
    uint32_t unwritten_rows = read_factor(warp, 0, ROWS, depth, instruction->from, a);
    uint32_t unwritten_columns = read_factor(warp, first_b, COLUMNS, depth, instruction->from, b);
    Lanes results[4] = {0};
    Mask unwritten[4] = {0};
    for (int element = 0; element < 4; element++) {
        int index = element / packed;
        int shift = 16 * (element % packed);
        unwritten[index] |= warp_unwritten(warp, instruction->sources[first_c + index]);
        EACH_LANE(lane) {
            int row = lane / 4 + 8 * (element / 2);
            int column = 2 * (lane % 4) + element % 2;
            double sum =
                real_from_bits(source_of(warp, first_c + index)[lane] >> shift, instruction->type);
            for (int k = 0; k < depth; k++) {
                sum += a[row][k] * b[column][k];
            }
            results[index].at[lane] |= real_to_bits(sum, instruction->type) << shift;
            unwritten[index] |= ((unwritten_rows >> row | unwritten_columns >> column) & 1) << lane;
        }
    }
    for (int i = 0; i < instruction->result_count; i++) {
        warp_write(warp, i, &results[i], mask, unwritten[i]);
    }
}

// Of the four types of an mma, those of B and C are part of its name, and those of D and A free.
#define MMA(shape, b, c) "mma.sync.aligned." shape ".row.col." b "." c
#define LDMATRIX (WITH(TRANS) | WITH(SHARED))

const Form matrix_forms[] = {
    {"ldmatrix.sync.aligned.m8n8.x1", load_matrices, "=sa", OF(B16), LDMATRIX, .variant = 1},
    {"ldmatrix.sync.aligned.m8n8.x2", load_matrices, "=2a", OF(B16), LDMATRIX, .variant = 2},
    {"ldmatrix.sync.aligned.m8n8.x4", load_matrices, "=4a", OF(B16), LDMATRIX, .variant = 4},
    {MMA("m16n8k16", "f16", "f32"), multiply_tiles, "=4424", OF(F32), 0, 16, OF(F16)},
    {MMA("m16n8k16", "bf16", "f32"), multiply_tiles, "=4424", OF(F32), 0, 16, OF(BF16)},
    {MMA("m16n8k16", "f16", "f16"), multiply_tiles, "=2422", OF(F16), 0, 16, OF(F16)},
    {MMA("m16n8k8", "f16", "f32"), multiply_tiles, "=42s4", OF(F32), 0, 8, OF(F16)},
    {MMA("m16n8k8", "bf16", "f32"), multiply_tiles, "=42s4", OF(F32), 0, 8, OF(BF16)},
    {MMA("m16n8k8", "f16", "f16"), multiply_tiles, "=22s2", OF(F16), 0, 8, OF(F16)},
    {MMA("m16n8k8", "tf32", "f32"), multiply_tiles, "=4424", OF(F32), 0, 8, OF(TF32)},
    {0},
};
