// What a kernel needs to use tensor cores: tiles of 16-bit matrices in shared memory, which a block
// copies, and fragments in registers, which a warp multiplies by them. Fetching needs sm_80.
#pragma once

#include "codegen/emitter.h"

enum {
    MMA_WARPS = 4, // Of a block.
    MMA_THREADS = 32 * MMA_WARPS,
    STRIP =
        16,    // The rows and the depth of one instruction. A fragment's sizes are multiples of it.
    CHUNK = 8, // The elements of a 128-bit access. A matrix's width is a multiple of it.
    ELEMENT_BYTES = 2,
    CHUNK_BYTES = CHUNK * ELEMENT_BYTES,
    BANK_CHUNKS = 8, // Those that span the 32 banks, and so the lanes that are served together.
};

typedef struct {
    Emitter *emitter;
    DType dtype;         // f16 or bf16.
    LLVMValueRef thread; // Within the block. Like all places here, it has the emitter's index type.
} Mma;

// Whether the GPU has the instructions that came with sm_80.
bool mma_is_ampere(const Mma *mma);

// The `size` values that the thread's number has from the place `unit` on, times `factor`.
LLVMValueRef thread_digit(const Mma *mma, int unit, int size, int factor);

// ---- Shared memory ----

// Declares shared memory for the kernel that is being emitted, and returns its address.
LLVMValueRef shared_declare(const Mma *mma, int64_t bytes);
// Starts to copy 4, 8 or 16 bytes from global memory, or to clear them unless `exists`. Even then
// `from` must be valid, since the ISA does not promise to ignore it.
void shared_fetch(const Mma *mma, LLVMValueRef to, LLVMValueRef from, int bytes,
                  LLVMValueRef exists);
// Waits for all that the block's threads have started to copy, and for the threads themselves.
void shared_wait(const Mma *mma);
// For a pipeline: the copy of a chunk, which passes through L1 if it `is_read_again`; the end of a
// group of copies; and a wait like the one above, for all but the newest `groups` groups.
void shared_fetch_chunk(const Mma *mma, LLVMValueRef to, int64_t offset, LLVMValueRef from,
                        LLVMValueRef exists, bool is_read_again);
void shared_commit(const Mma *mma);
void shared_wait_for_older(const Mma *mma, int groups);
// Writes a vector of 4 f32, which may be the bits of any chunk.
void shared_write_chunk(const Mma *mma, LLVMValueRef to, int64_t offset, LLVMValueRef vector);
// Reads 2 or 4 adjacent f32.
void shared_read(const Mma *mma, LLVMValueRef address, int count, LLVMValueRef *values);

// Rows of a matrix, each padded with zeros to `chunks`.
typedef struct {
    LLVMValueRef address;
    int width, chunks;
} Tile;

// Without its address. Its copies will be of multiples of `rows` rows, which is 32 or 64.
Tile tile_describe(int64_t width, int rows);
int64_t tile_row_bytes(Tile tile);
Tile tile_from_row(const Mma *mma, Tile tile, LLVMValueRef row);

// Rows `first` to `first + count` of a matrix in global memory, of which those before `end` exist.
typedef struct {
    int32_t slot;
    LLVMValueRef start; // The element at which row 0 begins.
    int64_t stride;
    LLVMValueRef first; // A multiple of `count`, below `end`.
    int count;
    int64_t end;
} Lines;

// All threads of the block take part in these. Fetching gives zeros for rows that do not exist.
void tile_fetch(const Mma *mma, Tile tile, Lines lines);
void tile_store(const Mma *mma, Tile tile, Lines lines);

// ---- Registers ----

// A thread's share of a matrix that its warp holds: every eighth row, and two adjacent columns of
// every eight. An element is an f32, and after packing a pair of columns in an i32.
typedef struct {
    LLVMValueRef *values;
    int rows, columns; // That the thread has.
} Fragment;

static inline LLVMValueRef *fragment_at(Fragment fragment, int row, int column) {
    return &fragment.values[row * fragment.columns + column];
}

// Where a thread's element lies in the matrix: these, plus the same for its first element.
static inline int fragment_row(int row) {
    return 8 * row;
}

static inline int fragment_column(int column) {
    return column / 2 * 8 + column % 2;
}

LLVMValueRef fragment_first_row(const Mma *mma);
LLVMValueRef fragment_first_column(const Mma *mma);

// The share of a matrix of zeros, whose columns are rounded up to whole strips.
Fragment fragment_zeros(const Mma *mma, int rows, int64_t columns);
Fragment fragment_pack(const Mma *mma, Fragment fragment);
// These two move the first rows of a tile, packed.
Fragment fragment_load(const Mma *mma, Tile tile, int rows);
void fragment_store(const Mma *mma, Fragment packed, Tile tile);
// The f32 of the lane whose number differs by `bit`. Bits 1 and 2 lead to the same row.
LLVMValueRef fragment_exchange(const Mma *mma, LLVMValueRef value, int bit);

// sums += packed * tile, and sums += packed * transpose(tile), with as many of the tile's rows as
// the fragments' sizes call for.
void mma_multiply(const Mma *mma, Fragment sums, Fragment packed, Tile tile);
void mma_multiply_transposed(const Mma *mma, Fragment sums, Fragment packed, Tile tile);

// Their two steps. Lanes 8j to 8j + 7 give the addresses of the rows of quarter j, which is 8 x 8.
void load_square(const Mma *mma, LLVMValueRef address, int64_t offset, bool transposes,
                 LLVMValueRef quarters[4]);
// Adds 16 columns of `packed`, from `pair` on, times the 16 x 8 of `right`, to the sums from
// `column` on. All strips share `right`, which is why a warp gains by having two.
void multiply_strips(const Mma *mma, Fragment sums, int column, Fragment packed, int pair,
                     const LLVMValueRef right[2]);

// An instruction of the special function unit on an f32: "ex2", "lg2" or "rcp".
LLVMValueRef mma_approximate(const Mma *mma, const char *instruction, LLVMValueRef value);
