#include "codegen/cpu/multiplier.h"

void seek_row(Multiplier *self, const Factor *factor, LLVMValueRef row) {
    int64_t rows = factor_rows(self->product, factor);
    emitter_set_row(self->emitter, emit_multiply_add(self->emitter, self->matrix, rows, row));
}

void seek_result_row(Multiplier *self, LLVMValueRef row) {
    Emitter *emitter = self->emitter;
    emitter_set_row(emitter, emit_multiply_add(emitter, self->matrix, self->product->m, row));
}

static LLVMValueRef advance(const Multiplier *self, LLVMValueRef address, LLVMValueRef elements) {
    LLVMTypeRef single = register_type(self->unit, DTYPE_F32, 1);
    return LLVMBuildInBoundsGEP2(self->unit->builder, single, address, &elements, 1, "");
}

static LLVMValueRef beyond(const Multiplier *self, LLVMValueRef address, int64_t elements) {
    return advance(self, address, emit_number(self->emitter, elements));
}

static LLVMValueRef element_at(const Multiplier *self, ScratchMatrix matrix, LLVMValueRef row,
                               LLVMValueRef column) {
    LLVMValueRef index = emit_multiply_add(self->emitter, row, matrix.stride, column);
    return advance(self, beyond(self, self->scratch, matrix.start), index);
}

LLVMValueRef left_at(const Multiplier *self, LLVMValueRef row, LLVMValueRef depth) {
    row = range_position(self->emitter, self->slab, row);
    depth = range_position(self->emitter, self->depth, depth);
    if (self->product->left.transposed) {
        const Tiling *tiling = &self->tiling;
        LLVMValueRef inside = tiling->panel_rows > tiling->tile_rows ? row : NULL;
        row = inside ? emit_number(self->emitter, 0)
                     : emit_quotient(self->emitter, row, tiling->panel_rows);
        depth = emit_multiply_add(self->emitter, depth, tiling->panel_rows, inside);
    }
    return element_at(self, self->tiling.left, row, depth);
}

LLVMValueRef right_at(const Multiplier *self, LLVMValueRef depth, LLVMValueRef column) {
    int64_t width = self->tiling.tile_columns;
    column = range_position(self->emitter, self->columns, column);
    depth = range_position(self->emitter, self->depth, depth);
    LLVMValueRef panel = emit_quotient(self->emitter, column, width);
    LLVMValueRef inside = emit_remainder(self->emitter, column, width);
    return element_at(self, self->tiling.right, panel,
                      emit_multiply_add(self->emitter, depth, width, inside));
}

LLVMValueRef sum_at(const Multiplier *self, LLVMValueRef row, LLVMValueRef column) {
    row = range_position(self->emitter, has_one_block(self) ? self->strip : self->rows, row);
    return element_at(self, self->tiling.sums, row,
                      range_position(self->emitter, self->columns, column));
}

LLVMValueRef singles_load(const Multiplier *self, LLVMValueRef address, int64_t offset, int lanes) {
    LLVMTypeRef type = register_type(self->unit, DTYPE_F32, lanes);
    LLVMValueRef value =
        LLVMBuildLoad2(self->unit->builder, type, beyond(self, address, offset), "");
    LLVMSetAlignment(value, sizeof(float));
    return value;
}

void singles_store(const Multiplier *self, LLVMValueRef address, int64_t offset,
                   LLVMValueRef value) {
    LLVMValueRef place = beyond(self, address, offset);
    LLVMSetAlignment(LLVMBuildStore(self->unit->builder, value, place), sizeof(float));
}
