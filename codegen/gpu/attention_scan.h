// How the blocks of an attention kernel cover the scores.
//
// A block owns a run of one head's queries or, for the gradients of k and v, of its keys. Each warp
// keeps its share of those in registers, with the sums that belong to them, and so no sum needs an
// atomic. The block scans the other side, in tiles that pass through shared memory: one is copied
// while the one before is used. A warp takes a tile in slices, whose scores fit its registers. Its
// fragments have a row for each owned position, and a column for each position of the slice.
#pragma once

#include "codegen/access.h"
#include "codegen/attention.h"
#include "codegen/gpu/mma.h"

// Each side has two tensors. Products are of an owned one with the scanned one of the same width.
enum {
    SCORE_TENSOR, // q or k
    VALUE_TENSOR, // output_gradient or v
    SIDE_TENSORS
};

typedef struct {
    const Heads *tensors[SIDE_TENSORS];
    int64_t heads, positions;
} Side;

typedef struct {
    bool owns_keys;
    Side owned, scanned;
    int warp_rows; // The positions that a warp owns.
    int tile_rows, slice;
    Tile tiles[SIDE_TENSORS]; // Each has two stages of `tile_rows`.
    int parked; // The registers of a thread's q or k that wait in shared memory between slices.
} AttentionTiling;

AttentionTiling attention_tiling(const Attention *attention);
int64_t attention_blocks(const Attention *attention, const AttentionTiling *tiling);

// A place in the scan.
typedef struct {
    LLVMValueRef head, position; // Of the scanned side.
    LLVMValueRef row;            // Of the tiles.
} Stop;

// Positions of the scanned side. The end is not part of it.
typedef struct {
    LLVMValueRef begin, end;
} Reach;

typedef struct {
    Mma mma;
    const Attention *attention;
    AttentionTiling tiling;
    LLVMValueRef sequence, head;  // Which the block owns a part of.
    LLVMValueRef first, warp_row; // The block's first position, and the warp's counting from there.
    LLVMValueRef norms, deltas;   // Where scanned queries have theirs in shared memory.
    LLVMValueRef parking;         // The thread's first chunk of what is parked.
    Carried carried;

    // Between scan_begin and scan_end:
    Reach reach; // Of the warp.
    Stop slice;
    CountedLoop tiles, slices;
} AttentionScan;

AttentionScan scan_prepare(Emitter *emitter, LLVMValueRef block);
// Loads the warp's rows of the first `count` owned tensors, packed.
void scan_load_owned(const AttentionScan *scan, int count, Fragment *owned);
// Has the scan carry a fragment from slice to slice, and returns the one to use from now on.
Fragment scan_carry(AttentionScan *scan, Fragment fragment);
// What is emitted between these runs for each slice that is not wholly masked.
void scan_begin(AttentionScan *scan);
void scan_end(AttentionScan *scan);
// Rounds the warp's sums, and writes them as its rows of `result`, which is as wide as `tensor`.
void scan_store(const AttentionScan *scan, Fragment sums, int tensor, const Heads *result);

// The position of a row of the thread's fragments, which may lie past the end.
LLVMValueRef scan_owned_position(const AttentionScan *scan, int row);
// The place in `norm` of a query of the scan's sequence.
Span scan_norm_span(const AttentionScan *scan, LLVMValueRef head, LLVMValueRef query);

// What the gradients need to know of a query.
typedef struct {
    LLVMValueRef norm[2], delta;
} QueryTotals;

// For each row of the thread's fragments, if the block owns queries.
QueryTotals *scan_owned_totals(const AttentionScan *scan);

// ---- Within a slice ----

// One of the fragments that scan_load_owned gave, with what is parked of it read again.
Fragment scan_owned(const AttentionScan *scan, const Fragment *owned, int tensor);
// For each column, if the block scans queries.
QueryTotals *scan_slice_totals(const AttentionScan *scan);
Tile scan_slice_of(const AttentionScan *scan, int tensor);
// The kernel's value at each point of the slice. Past an end, it is that of the last point.
Fragment scan_evaluate(const AttentionScan *scan, ValueId value);
// Sets the scores that are masked, or past the end of the scan, to -inf.
void scan_mask(const AttentionScan *scan, Fragment scores);
