// The loops run over units and then over columns, a vector at a time. What is left of a row is one
// narrower vector, so no access passes the end of a tensor.
#include "codegen/cpu/map.h"

#include "base/integer.h"
#include "codegen/cpu/cache.h"
#include "codegen/cpu/columns.h"
#include "codegen/cpu/lanes.h"
#include "codegen/cpu/rows.h"
#include "codegen/cpu/transposes.h"
#include "codegen/points.h"

enum {
    // A map's unit: small enough for threads to share a long row, and large enough to hide the
    // cost of finding it.
    BLOCK_COLUMNS = 4096,
    // Of a point that loops down its columns. They make several chains, and use whole cache lines.
    LOOPING_VECTORS = 4,
};

// How a kernel cuts its rows into units, and those into points.
typedef struct {
    int lanes;
    int64_t block_columns, blocks;
    ColumnsKind reduces;
} Cut;

static Cut cut_rows(const Kernel *kernel, const X86 *x86) {
    Cut cut = {cpu_point_lanes(kernel, x86), BLOCK_COLUMNS, .reduces = columns_kind(kernel)};
    if (kernel->kind == KERNEL_ROW) {
        cut.block_columns = kernel->columns;
    } else if (cut.reduces == COLUMNS_STREAMED) {
        cut.block_columns = columns_block(kernel);
    } else if (cut.reduces == COLUMNS_LOOPED) {
        cut.lanes = x86->lanes * LOOPING_VECTORS;
        cut.block_columns = cut.lanes;
    }
    cut.blocks = ceil_divide(kernel->columns, cut.block_columns);
    return cut;
}

static void emit_block_of_points(Emitter *emitter, Cut cut, Range block) {
    Walk walk = walk_over(block, emitter->kernel->columns, cut.lanes);
    while (walk_next(emitter, &walk)) {
        emitter_set_column(emitter, walk.at, walk.count, cut.lanes);
        if (cut.reduces == COLUMNS_SHORT) {
            columns_unroll(emitter);
        }
        emit_point(emitter);
    }
}

// Of scratch memory, before that of the transposes.
static int64_t own_scratch(const Kernel *kernel) {
    return columns_kind(kernel) == COLUMNS_STREAMED ? columns_scratch(kernel)
                                                    : rows_scratch(kernel);
}

void cpu_map_emit(Emitter *emitter, CallRows rows, LLVMValueRef begin, LLVMValueRef end,
                  LLVMValueRef scratch) {
    const Kernel *kernel = emitter->kernel;
    Cut cut = cut_rows(kernel, &emitter->unit->x86);
    emit_invariants(emitter);
    CountedLoop units = range_each(emitter, (Range){begin, end}, NOTHING_CARRIED);
    emitter_set_row(emitter, emit_quotient(emitter, units.counter, cut.blocks));
    if (cut.blocks == 1) {
        transposes_prepare(emitter, begin, rows.multiple, scratch, own_scratch(kernel));
    }
    emit_invariants(emitter);
    Range block = range_part(emitter, emit_remainder(emitter, units.counter, cut.blocks),
                             cut.block_columns, kernel->columns);
    if (kernel->kind == KERNEL_ROW) {
        rows_emit(emitter, cut.lanes, scratch);
    } else if (cut.reduces == COLUMNS_STREAMED) {
        columns_stream(emitter, block, scratch);
    } else {
        emit_block_of_points(emitter, cut, block);
    }
    loop_end(emitter, &units);
    cache_bypass_large_writes(emitter, rows.fewest);
}

int64_t cpu_map_units(const Kernel *kernel, int64_t rows, const X86 *x86) {
    return rows * cut_rows(kernel, x86).blocks;
}

int64_t cpu_map_scratch(const Kernel *kernel) {
    return own_scratch(kernel) + transposes_scratch(kernel);
}
