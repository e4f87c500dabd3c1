// Traces the row axis from the inputs through a graph, to learn which elements belong to which
// example, and whether examples stay apart.
#pragma once

#include "ir/program.h"

typedef enum {
    ROWS_ABSENT,   // The value does not depend on any row.
    ROWS_MIXED,    // It depends on several at once.
    ROWS_TRACED,   // Element i belongs to row i / stride % batch, so a reshape changes nothing.
    ROWS_BACKWARD, // It is part of a hand-written gradient, where padding rows hold zeros.
} RowsKind;

typedef struct {
    RowsKind kind;
    int64_t stride;
    bool meets; // Whether rows that were apart in the operands meet, or are lost, in this node.
} Rows;

// One for each node.
Rows *trace_rows(const Program *program, const Graph *graph);
