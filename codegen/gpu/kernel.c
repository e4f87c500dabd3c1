// Finds each thread's row and its place there, and hands it to the code for its kind of kernel.
#include "codegen/gpu/kernel.h"

#include "codegen/gpu/columns.h"
#include "codegen/gpu/rows.h"
#include "codegen/gpu/scatter.h"
#include "codegen/gpu/threads.h"
#include "codegen/instructions.h"
#include "codegen/points.h"

#include <assert.h>

enum {
    MOST_ROWS = 2 // Of a thread.
};

static void enter_column(Emitter *emitter, Deal deal, LLVMValueRef thread) {
    LLVMValueRef column = emit_multiply_add(emitter, thread, deal.lanes, NULL);
    emitter_set_column(emitter, column, deal.lanes, deal.lanes);
}

// All loads come before the first write, which might otherwise hold them back.
static void emit_points(Emitter *emitter, Deal deal, LLVMValueRef first_row) {
    assert(deal.rows <= MOST_ROWS);
    Known known[MOST_ROWS] = {0};
    for (int i = 0; i < deal.rows && deal.rows > 1; i++) {
        emitter_set_row(emitter, emit_offset(emitter, first_row, i));
        emit_loads(emitter, ON_COLUMN);
        known[i] = known_keep(emitter, ON_ROW);
    }
    for (int i = 0; i < deal.rows; i++) {
        emitter_set_row(emitter, emit_offset(emitter, first_row, i));
        known_restore(emitter, known[i]);
        gpu_keep_columns(emitter);
        (emitter->kernel->kind == KERNEL_SCATTER ? gpu_emit_scatter_point : emit_point)(emitter);
    }
}

// A block's barriers need all its threads, so those past the last point repeat it.
static void emit_split_point(Emitter *emitter, Deal deal, int64_t across, LLVMValueRef block,
                             LLVMValueRef rows) {
    LLVMValueRef place = emit_remainder(emitter, emit_thread(emitter), across);
    place = emit_multiply_add(emitter, block, across, place);
    LLVMValueRef places = emit_multiply_add(emitter, rows, deal.row_threads, NULL);
    LLVMValueRef is_real = emit_below(emitter, place, places);
    place = choose(emitter->unit, is_real, place, emit_offset(emitter, places, -1));
    emitter_set_row(emitter, emit_quotient(emitter, place, deal.row_threads));
    enter_column(emitter, deal, emit_remainder(emitter, place, deal.row_threads));
    gpu_emit_columns(emitter, deal, across, is_real);
}

void gpu_emit_kernel(Emitter *emitter, Deal deal, int threads, LLVMValueRef block,
                     LLVMValueRef rows) {
    Unit *unit = emitter->unit;
    block = LLVMBuildZExtOrBitCast(unit->builder, block, emitter->index_type, "");
    rows = LLVMBuildTruncOrBitCast(unit->builder, rows, emitter->index_type, "");
    if (deal.splits > 1) {
        emit_split_point(emitter, deal, threads / deal.splits, block, rows);
        return;
    }

    LLVMValueRef thread = emit_thread(emitter);
    LLVMValueRef row = NULL;
    if (threads % deal.row_threads == 0) {
        row = emit_quotient(emitter, thread, deal.row_threads);
        row = emit_multiply_add(emitter, block, threads / deal.row_threads, row);
    } else {
        assert(emitter->kernel->kind != KERNEL_ROW);
        thread = emit_multiply_add(emitter, block, threads, thread);
        row = emit_quotient(emitter, thread, deal.row_threads);
    }
    row = emit_multiply_add(emitter, row, deal.rows, NULL);
    thread = emit_remainder(emitter, thread, deal.row_threads);

    // The threads of a row all go the same way, so no shuffle or barrier misses one.
    Branch has_row = branch_begin(emitter, emit_below(emitter, row, rows), NOTHING_CARRIED);
    emitter_set_row(emitter, row);
    if (emitter->kernel->kind == KERNEL_ROW) {
        gpu_emit_row(emitter, deal, thread);
    } else if (deal.groups) {
        gpu_emit_scatter(emitter, deal, thread);
    } else {
        enter_column(emitter, deal, thread);
        emit_points(emitter, deal, row);
    }
    branch_end(emitter, &has_row);
}
