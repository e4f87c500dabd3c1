// Matrices of f32 in a thread's scratch memory, and products of them. Each is padded to whole
// vectors and tiles, so only what comes from a tensor or goes to one has edges.
#pragma once

#include "codegen/cpu/walk.h"

// The columns are cut into panels as wide as a tile. All numbers count elements.
typedef struct {
    int64_t start, row_stride, panel_stride;
    int64_t columns; // Without the padding.
} Panels;

typedef struct {
    Emitter *emitter; // NULL will do for reserving.
    LLVMValueRef memory;
    int lanes, tile_rows, tile_columns;
    int64_t reserved; // Elements.
} Scratch;

Scratch scratch_begin(const X86 *x86);
// Row after row, with at least `gap` elements between them. Only such a matrix can be a left side.
Panels scratch_reserve_rows(Scratch *scratch, int64_t rows, int64_t columns, int64_t gap);
// Panel after panel, in the order in which tiles read a right side.
Panels scratch_reserve_panels(Scratch *scratch, int64_t rows, int64_t columns);

// Elements from this one on, which must not cross the edge of a panel.
LLVMValueRef panels_load(const Scratch *scratch, Panels matrix, LLVMValueRef row,
                         LLVMValueRef column, int lanes);
void panels_store(const Scratch *scratch, Panels matrix, LLVMValueRef row, LLVMValueRef column,
                  LLVMValueRef value);

// Adjacent elements of a tensor, and what they are multiplied by on their way.
typedef struct {
    int32_t slot;
    LLVMValueRef index;
    LLVMValueRef factor; // An f32, or NULL for 1.
} TensorRow;

void panels_read_row(const Scratch *scratch, Panels matrix, LLVMValueRef row, TensorRow from);
void panels_write_row(const Scratch *scratch, Panels matrix, LLVMValueRef row, TensorRow to);
void panels_clear(const Scratch *scratch, Panels matrix, Range rows);
// The rows are whole vectors of the result's columns, and its rows are padded as those of `from`.
void panels_transpose(const Scratch *scratch, Panels from, Range rows, Panels to);

typedef struct {
    Panels result, left, right;
    bool transposes_left, accumulates;
} PanelProduct;

// The tile at (row, column) of the result, as far as it covers `columns`, summed over `depth`.
void panels_multiply(const Scratch *scratch, const PanelProduct *product, LLVMValueRef row,
                     LLVMValueRef column, int columns, Range depth);
