// A unit owns a *share* of neighbouring targets, in one block of columns. It scans all indices for
// its own, so there are only as many shares as leave scanning a small part of the work. Each
// element gets its terms in the order of the indices, however the work is cut.
#include "codegen/cpu/scatter.h"

#include "base/integer.h"
#include "codegen/cpu/cache.h"
#include "codegen/cpu/walk.h"
#include "codegen/points.h"

enum {
    WIDEST_BLOCK = 256,
    // In elements added: what a unit does at least, for each index that it scans and in all.
    LEAST_PER_INDEX = 24,
    LEAST_PER_UNIT = 16 * 1024,
};

typedef struct {
    int64_t block_columns, blocks;
    int64_t share_targets, shares;
} Cut;

static Cut cut_up(const Kernel *kernel) {
    const Scatter *scatter = &kernel->scatter;
    int64_t width = even_share(kernel->columns, WIDEST_BLOCK, 1);
    int64_t work = (scatter->count + scatter->size) * width;
    int64_t most = work / max_of(scatter->count * LEAST_PER_INDEX, LEAST_PER_UNIT);
    int64_t shares = 1;
    while (2 * shares <= most) {
        shares *= 2;
    }
    Cut cut = {round_up(width, LINE_SINGLES), .share_targets = ceil_divide(scatter->size, shares)};
    cut.blocks = ceil_divide(kernel->columns, cut.block_columns);
    cut.shares = ceil_divide(scatter->size, cut.share_targets);
    return cut;
}

int64_t cpu_scatter_units(const Kernel *kernel, int64_t rows) {
    Cut cut = cut_up(kernel);
    return rows * cut.shares * cut.blocks;
}

static void emit_line(Emitter *emitter, Range block, LLVMValueRef target,
                      void (*emit)(Emitter *emitter, LLVMValueRef target)) {
    int lanes = emitter->unit->x86.lanes;
    for (Walk walk = walk_over(block, emitter->kernel->columns, lanes);
         walk_next(emitter, &walk);) {
        emitter_set_column(emitter, walk.at, walk.count, lanes);
        emit(emitter, target);
    }
}

static void emit_unit(Emitter *emitter, Range share, Range block) {
    const Scatter *scatter = &emitter->kernel->scatter;
    if (!scatter->accumulates) {
        CountedLoop clearing = range_each(emitter, share, NOTHING_CARRIED);
        emit_line(emitter, block, clearing.counter, scatter_zero);
        loop_end(emitter, &clearing);
    }
    CountedLoop scan = range_each(emitter, range_of(emitter, scatter->count), NOTHING_CARRIED);
    emitter_set_serial(emitter, scan.counter);
    LLVMValueRef target = scatter_target(emitter);
    LLVMValueRef is_own = emit_below(emitter, range_position(emitter, share, target),
                                     range_position(emitter, share, share.end));
    Branch owned = branch_begin(emitter, is_own, NOTHING_CARRIED);
    emit_invariants(emitter);
    emit_line(emitter, block, target, scatter_add);
    branch_end(emitter, &owned);
    loop_end(emitter, &scan);
}

void cpu_scatter_emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end) {
    const Kernel *kernel = emitter->kernel;
    Cut cut = cut_up(kernel);
    CountedLoop units = range_each(emitter, (Range){begin, end}, NOTHING_CARRIED);
    LLVMValueRef row = units.counter;
    LLVMValueRef block = emit_digit(emitter, &row, cut.blocks);
    LLVMValueRef share = emit_digit(emitter, &row, cut.shares);
    emitter_set_row(emitter, row);
    emit_invariants(emitter);
    emit_unit(emitter, range_part(emitter, share, cut.share_targets, kernel->scatter.size),
              range_part(emitter, block, cut.block_columns, kernel->columns));
    loop_end(emitter, &units);
}
