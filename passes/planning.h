// The steps by which plan.c turns a region into a launch list, in their order.
#pragma once

#include "passes/plan.h"

// specialise.c: the graph that a list runs. It has only primitives, its loads all see the values
// from before the list, and it stores each variable at most once, from a node that is no load.
// It sweeps the scratch memory, which therefore must not be the one that holds the regions.
Graph specialise(Program *program, PlanOptions options, ListKind list);

// reductions.c: leaves each reduction as one of axis 1 of [outer, length, inner], and splits long
// ones.
void shape_reductions(Program *program, Graph *graph);
// A divisor of `length` that makes a good row of at most `most` elements.
int64_t choose_chunk(int64_t length, int64_t most);

// Where a value is kept: a variable, or after the variables a node of the graph.
typedef int32_t Home;

// Where a scalar lies among the operands of a `concat`. Each writes its own element, so such a
// stack needs no kernel.
typedef struct {
    NodeId stack;
    int32_t position;
    bool is_stacked;
} Stacking;

// One list on its way through the steps below.
typedef struct {
    const Program *program;
    PlanOptions options;
    Graph graph;
    bool *stored;          // By node: whether it is computed once, rather than inside each user.
    bool *absorbed;        // By node: whether a library product does its work.
    VariableId *goes_into; // By product: the variable that the library writes it to, or NONE.
    bool *accumulates;     // By product: whether the library adds it to that variable.
    Stacking *stackings;   // By node.
} Fusion;

// storage.c: decides which nodes are stored.
void choose_storage(Fusion *fusion);
NodeId skip_reshapes(const Graph *graph, NodeId id);
bool is_stack(const Fusion *fusion, NodeId id);
// Of a load or a stored node; NONE for any other.
Home home_of(const Fusion *fusion, NodeId id);

// gemm.c: whether the library can read a product's operand where it lies, as strides of a node that
// is stored or is no view. If so `base` is that node, and the matrix's buffer is left to the
// caller.
bool find_strides(const Fusion *fusion, NodeId operand, Matrix *matrix, NodeId *base);
// Its buffers are Homes.
Gemm describe_gemm(const Fusion *fusion, NodeId product);

// Stored nodes and stores that one kernel computes.
typedef struct {
    KernelKind kind;
    int64_t points, columns;
    Ids members;   // In the order of their dependencies.
    int32_t level; // Above that of every group that it must follow.
} Group;

typedef struct {
    Group *all;
    int32_t count;
    bool *escapes; // By node: whether another group reads it, so that it needs a buffer.
} Groups;

// fuse.c: puts the stored nodes and the stores into groups.
Groups fuse(const Fusion *fusion);

// memory.c
int64_t buffer_alignment(int64_t bytes);
// Gives each variable its buffer.
void place_variables(Plan *plan);
// Places the buffers from `first` on, which are the temporaries of this list, from offset `base`.
void place_temporaries(Plan *plan, const LaunchList *list, BufferId first, int64_t base);
