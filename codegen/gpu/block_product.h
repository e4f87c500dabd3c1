// A block's tile of a matrix product on tensor cores. The caller says where each chunk of the two
// sides lies, so neither has to exist as a matrix.
#pragma once

#include "codegen/gpu/mma.h"

enum {
    STEP_DEPTH = 32 // The terms of each sum that arrive together.
};

typedef struct {
    int64_t batch, rows, columns, depth;
} ProductSizes;

typedef struct {
    int rows, columns;
    int warps_down;
    int64_t parts; // Of each sum, which different blocks take.
} BlockTiling;

// The tiling that keeps a large GPU busiest, with `fewest_parts` to `most_parts` parts.
BlockTiling block_tiling(ProductSizes sizes, int64_t fewest_parts, int64_t most_parts);

// Adjacent elements in global memory. Where `exists` fails they are zeros, or are not written.
typedef struct {
    int32_t slot;
    LLVMValueRef index, exists;
} Location;

// A term of the sums: the number `step` * STEP_DEPTH + `within`.
typedef struct {
    LLVMValueRef step, within;
} Depth;

// The left side's lines are the product's rows, and the right side's its columns.
typedef struct {
    int64_t lines;
    LLVMValueRef first_line; // Of the block.
    bool runs_along_depth;   // Otherwise a chunk holds adjacent lines.
    bool is_read_again;
    Location (*locate)(const void *context, LLVMValueRef line, Depth depth);
} ProductSide;

// What is adjacent in memory comes in whole chunks, and so do the result's columns.
typedef struct {
    Mma mma;
    BlockTiling tiling;
    ProductSide left, right;
    LLVMValueRef depth; // The same for the whole block. It may be 0.
    DType result;       // f32, or the type of the sides.
    Location (*locate_result)(const void *context, LLVMValueRef row, LLVMValueRef column);
    const void *context;
} BlockProduct;

// The work of one of the block's MMA_THREADS threads.
void emit_block_product(const BlockProduct *product);
