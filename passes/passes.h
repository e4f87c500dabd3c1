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
Pass narrow_parameters;
Pass skip;
Pass keep_averages;
Pass adjust_scale;
Pass keep_narrow_copies;
Pass simplify;

// Appends a `clear` of every accumulator and total.
void clear_accumulators(Program *program, Region region);
// The simplifier, for one graph.
void simplify_graph(Program *program, Graph *graph);
