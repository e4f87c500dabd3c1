#include "codegen/cpu/convolution/convolver.h"

#include "base/integer.h"
#include "codegen/access.h"
#include "codegen/cpu/cache.h"
#include "codegen/instructions.h"
#include "codegen/points.h"
#include "codegen/shuffle.h"

enum {
    FILTER_LANES = 8,
};

Convolver convolver_begin(Emitter *emitter, LLVMValueRef scratch) {
    Convolver self = {emitter, emitter->unit, sliding_of_kernel(emitter->kernel),
                      .scratch = scratch};
    WholeConvolution whole = whole_convolution_of(emitter->kernel);
    for (int part = 0; part < COUNT_OF(self.values); part++) {
        self.values[part] = whole.tensors[part].value;
    }
    return self;
}

// ---- Scratch memory ----

LLVMValueRef scratch_step(const Convolver *self, LLVMValueRef address, LLVMValueRef count,
                          int64_t stride) {
    LLVMValueRef elements = emit_multiply_add(self->emitter, count, stride, NULL);
    LLVMTypeRef single = register_type(self->unit, DTYPE_F32, 1);
    return LLVMBuildGEP2(self->unit->builder, single, address, &elements, 1, "");
}

LLVMValueRef scratch_at(const Convolver *self, int64_t start) {
    return scratch_step(self, self->scratch, emit_number(self->emitter, start), 1);
}

static Span span_at(const Convolver *self, LLVMValueRef address, int64_t offset, int lanes) {
    address = scratch_step(self, address, emit_number(self->emitter, offset), 1);
    return (Span){address, DTYPE_F32, lanes, .alignment = sizeof(float)};
}

LLVMValueRef scratch_load(const Convolver *self, LLVMValueRef address, int64_t offset, int lanes) {
    return span_load(self->emitter, span_at(self, address, offset, lanes));
}

void scratch_store(const Convolver *self, LLVMValueRef address, int64_t offset,
                   LLVMValueRef value) {
    span_store(self->emitter, span_at(self, address, offset, count_lanes(value)), value);
}

// ---- Tensors ----

static void seek(const Convolver *self, Run run) {
    emitter_set_row(self->emitter, run.row);
    emitter_set_column(self->emitter, run.column, run.count, run.multiple);
}

LLVMValueRef convolver_read(const Convolver *self, ConvolutionPart operand, Run run, int lanes) {
    ValueId id = self->values[operand];
    seek(self, run);
    LLVMValueRef raw = shuffle_slice(self->unit, emit_lanes(self->emitter, id), 0, lanes);
    DType dtype = self->emitter->kernel->values.items[id].dtype;
    return emit_elementwise(self->unit, OP_CAST, &raw, dtype, DTYPE_F32);
}

static void map_sums(const Convolver *self, Run run, LLVMValueRef sums) {
    seek(self, run);
    emitter_define(self->emitter, self->values[self->shape.made], sums);
    emit_point(self->emitter);
}

void convolver_write(const Convolver *self, Run run, LLVMValueRef address) {
    map_sums(self, run, scratch_load(self, address, 0, run.count));
}

void convolver_write_taps(const Convolver *self, Run taps, LLVMValueRef address, int64_t stride) {
    Walk walk = walk_over(range_of(self->emitter, taps.count), taps.count, FILTER_LANES);
    while (walk_next(self->emitter, &walk)) {
        LLVMValueRef first = scratch_step(self, address, walk.at, stride);
        LLVMValueRef sums = emit_splat(self->unit, scratch_load(self, first, 0, 1), walk.count);
        for (int i = 1; i < walk.count; i++) {
            sums = LLVMBuildInsertElement(self->unit->builder, sums,
                                          scratch_load(self, first, i * stride, 1),
                                          emit_number(self->emitter, i), "");
        }
        LLVMValueRef column = emit_multiply_add(self->emitter, walk.at, 1, taps.column);
        map_sums(self, (Run){taps.row, column, walk.count, 1}, sums);
    }
}

static void prefetch_elements(Emitter *emitter, int32_t slot, IndexId index, int count) {
    Span span = write_span(emitter, slot, index, 1);
    for (int64_t at = 0; at < count * dtype_size(span.dtype); at += CACHE_LINE_BYTES) {
        cache_prefetch_past(emitter, span.address, at);
    }
}

void convolver_prefetch(const Convolver *self, ConvolutionPart part, Run run) {
    Emitter *emitter = self->emitter;
    const Kernel *kernel = emitter->kernel;
    seek(self, (Run){run.row, run.column, 1, 1});
    bool *is_used = NEW(emitter->arena, bool, kernel->values.count);
    is_used[self->values[part]] = true;
    for (int32_t i = 0; part == self->shape.made && i < kernel->writes.count; i++) {
        const Write *write = &kernel->writes.items[i];
        if (!cache_is_large_write(kernel, write, self->shape.places)) {
            prefetch_elements(emitter, write->slot, write->index, run.count);
        }
        is_used[write->value] = true;
    }
    for (ValueId id = kernel->values.count - 1; id >= 0; id--) {
        const Value *value = &kernel->values.items[id];
        for (int i = 0; i < value->operand_count; i++) {
            is_used[value->operands[i]] |= is_used[id];
        }
        if (is_used[id] && value->kind == VALUE_LOAD && value->depends == (ON_ROW | ON_COLUMN) &&
            !emitter->notes[id].inputs.count) {
            prefetch_elements(emitter, value->slot, value->index, run.count);
        }
    }
}

// ---- Loops ----

LLVMValueRef axis_reach(const Convolver *self, const Axis *axis, LLVMValueRef place,
                        LLVMValueRef tap) {
    Emitter *emitter = self->emitter;
    LLVMValueRef first = emit_multiply_add(emitter, place, axis->step, NULL);
    return emit_multiply_add(emitter, tap, axis->dilation,
                             emit_offset(emitter, first, axis->shift));
}

Carried zero_sums(const Convolver *self, LLVMValueRef *sums, int64_t count, int lanes) {
    for (int i = 0; i < count; i++) {
        sums[i] = LLVMConstNull(register_type(self->unit, DTYPE_F32, lanes));
    }
    return (Carried){sums, (int32_t)count};
}

CountedLoop count_to(const Convolver *self, int64_t count, Carried carried) {
    return range_each(self->emitter, range_of(self->emitter, count), carried);
}

Range share_of_part(const Convolver *self, LLVMValueRef part, int64_t count) {
    Emitter *emitter = self->emitter;
    LLVMValueRef begin = emit_multiply_add(emitter, part, count, NULL);
    LLVMValueRef end = emit_offset(emitter, begin, count);
    begin = emit_quotient(emitter, begin, self->shape.parts);
    return (Range){begin, emit_quotient(emitter, end, self->shape.parts)};
}

LLVMValueRef starts_anew(const Convolver *self, Range range, LLVMValueRef counter,
                         LLVMValueRef digit) {
    LLVMValueRef is_first = LLVMBuildICmp(self->unit->builder, LLVMIntEQ, counter, range.begin, "");
    return binary(self->unit, LLVMOr, is_first, emit_equals(self->emitter, digit, 0));
}
