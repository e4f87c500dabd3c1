// The passes that lower a program, in the order of pipeline.c. Each file says what its pass needs
// and what it leaves. A pass gets a verified program, and need not remove what it makes unused.
#pragma once

#include "ir/program.h"

typedef bool Pass(Program *program, Error *error);

Pass mask_rows;
Pass check_indices;
Pass autocast;
Pass keep_layout;
Pass autodiff;
Pass recompute;
Pass scale_loss;
Pass accumulate;
Pass combine_ranks;
Pass unscale;
Pass clip;
Pass quantize;
Pass narrow_parameters;
Pass skip;
Pass keep_averages;
Pass adjust_scale;
Pass keep_narrow_copies;
Pass simplify;

// Sets the program's `batch_statistics`, before there is a backward pass.
void find_batch_statistics(Program *program);
enum {
    WIDE_PRODUCT_COLUMNS = 8192 // From which on a product is taken for the head of a vocabulary.
};

// Before autodiff: a wide product computes only the rows that a slice keeps of it.
void trim_products(Program *program, Graph *graph);
// Likewise: a factor of 0 removes a term of an objective. `active` tells which nodes depend
// on a trained parameter.
void select_terms(Program *program, Graph *graph, const bool *active);
// After it: a gradient of 0 stays 0, whatever the slopes, until it meets a product.
void keep_zero_gradients(Program *program, Graph *graph);
// Appends a `clear` of every accumulator and total.
void clear_accumulators(Program *program, Region region);
// The simplifier, for one graph.
void simplify_graph(Program *program, Graph *graph);
