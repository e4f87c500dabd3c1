// The steps by which list.c turns a region into a launch list, in their order.
#pragma once

#include "passes/plan/plan.h"
#include "passes/rewrite.h"

enum {
    FUNCTION_COST = 16, // Of a function such as tanh, where an addition costs 1.
    CONCAT_WIDTH = 8,   // The operands of an inner node of a nested concat.
};

static inline bool is_fused_for_gpu(PlanOptions options) {
    return options.fuse && options.library_gemms;
}

// list.c: takes all of the steps below. The program is a copy, whose arena is the caller's to free
// and whose scratch memory, which is swept, does not hold the regions. `starts` has, for each
// variable, the element of its buffer at which this copy sees it begin.
LaunchList plan_list(Plan *plan, Program *program, ListKind list, const int64_t *starts);

// specialise.c: the graph that a list runs. It has only primitives, its loads all see the values
// from before the list, and it stores each variable at most once.
Graph specialise(Program *program, ListKind list);
// Leaves no store whose value is a load or a constant. The simplifier would undo this.
void isolate_stores(Program *program, Graph *graph);
// open_protocol.c: builds the value of the node being rewritten.
NodeId open_protocol_op(Rewrite *rewrite);

// These two prepare products for a library, and leave their graph to be simplified.
// bias.c: a product may have a third operand, a vector of its own type that it adds to each row.
void absorb_biases(Program *program, Graph *graph);
// padding.c: a load may have the type of its variable's room.
void pad_products(Program *program, Graph *graph);
// Whether a product is one that padding aligns.
bool is_worth_aligning(const Graph *graph, const Node *product);

// split_products.c: cuts a long k into parts where the result is small, for the CPU's threads.
void split_products(Program *program, Graph *graph);

// nest_concats.c
void nest_concats(Program *program, Graph *graph);

// reductions.c: leaves each reduction as one of axis 1 of [outer, length, inner], and splits long
// ones.
void shape_reductions(Program *program, PlanOptions options, Graph *graph);
// A divisor of `length` that makes a good row of at most `most` elements.
int64_t choose_chunk(int64_t length, int64_t most);
double neutral_element(Op reduction);

// Where a value is kept: a variable, or after the variables a node of the graph.
typedef int32_t Home;

// Where a scalar, or the first row of an attention's gradient, lies among the operands of a
// `concat`. Each writes its own elements, so such a stack needs no kernel.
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
    bool *absorbed;        // By node: whether a product or a scatter does its work.
    VariableId *goes_into; // By product or scatter: the variable that it is written to, or NONE.
    bool *accumulates;     // By product or scatter: whether it is added to that variable.
    Stacking *stackings;   // By node.
} Fusion;

// storage.c: decides which nodes are stored.
void choose_storage(Fusion *fusion);
// The operands whose elements a node reads, which a `recall`'s gate is not.
int count_read(const Node *node);
bool is_stack(const Fusion *fusion, NodeId id);
// Of a load or a stored node; NONE for any other.
Home home_of(const Fusion *fusion, NodeId id);

// direct.c: lets the terms of a store write its variable themselves, if they can. `uses` counts
// those of each node, and `reads` those of each variable.
bool absorb_store(Fusion *fusion, NodeId id, const int32_t *uses, const int32_t *reads);

// gemm.c: the node to store so that the library can read a product's operand as strides of it: the
// tensor that the operand is a view of, or else a view on the way. The matrix's buffer is left to
// the caller.
NodeId find_strides(const Fusion *fusion, NodeId product, NodeId operand, Matrix *matrix);
// Its buffers are Homes.
Gemm describe_gemm(const Fusion *fusion, NodeId product);

// Stored nodes and stores that one kernel computes.
typedef struct {
    KernelKind kind;
    int64_t points, columns;
    Ids members;   // In the order of their dependencies.
    Ids follows;   // The groups that it must follow, by their places in `all`.
    int32_t level; // Above that of each of those.
} Group;

typedef struct {
    Group *all;
    int32_t count;
    bool *escapes; // By node: whether another group reads it, so that it needs a buffer.
    // By node: NONE, or one that its group reads last, and whose buffer it takes.
    NodeId *overwrites;
} Groups;

// fuse.c: puts the stored nodes and the stores into groups.
Groups fuse(const Fusion *fusion);
// waves.c: raises the levels of kernels that can wait, where that saves a GPU launches.
void share_launches(const Fusion *fusion, Groups *groups);

// launches.c: sorts the groups, and gives each temporary a buffer that has no place yet.
LaunchList write_launches(Plan *plan, const Fusion *fusion, Groups groups, ListKind list,
                          const int64_t *starts);

// buckets.c: each adds collectives to a list that is otherwise complete.
void add_buckets(Plan *plan, LaunchList *list);
void add_sum_of_totals(Plan *plan, LaunchList *list);
void add_broadcast_of_shares(Plan *plan, LaunchList *list);

// memory.c
int64_t buffer_alignment(int64_t bytes);
// Gives each variable its buffer.
void place_variables(Plan *plan);
// For each buffer, the last wave that uses it, or 0.
int32_t *find_last_waves(Arena *arena, const Plan *plan, const LaunchList *list);
// Places the buffers from `first` on, which are the temporaries of this list, from offset `base`.
void place_temporaries(Plan *plan, const LaunchList *list, BufferId first, int64_t base);
