// A training step: its settings, its variables, and a graph for each region.
// Regions share nothing but variables. Everything lives in the program's arena.
#pragma once

#include "base/protocol.h"
#include "ir/graph.h"

typedef enum {
    REGION_INIT,  // Once, for first values.
    REGION_MICRO, // For each micro-batch of training.
    REGION_CLOSE, // When a window closes.
    REGION_EVAL,  // For each micro-batch of evaluation.
} Region;

enum {
    REGION_COUNT = REGION_EVAL + 1
};

enum {
    // At any stage. With this many, a compilation stays within 2 GiB.
    MAX_LOWERED_NODES = 1500000,
    MAX_OPTIMIZER_SHARDS = 1024
};

// How far a program has been lowered: each stage is named after the pass that reaches it.
#define STAGES(X)                             \
    X(EXPAND, "expand")                       \
    X(MASK_ROWS, "mask_rows")                 \
    X(CHECK_INDICES, "check_indices")         \
    X(AUTOCAST, "autocast")                   \
    X(LAYOUT, "layout")                       \
    X(AUTODIFF, "autodiff")                   \
    X(RECOMPUTE, "recompute")                 \
    X(LOSS_SCALE, "loss_scale")               \
    X(ACCUMULATE, "accumulate")               \
    X(COMBINE_RANKS, "combine_ranks")         \
    X(UNSCALE, "unscale")                     \
    X(CLIP, "clip")                           \
    X(QUANTIZE, "quantize")                   \
    X(NARROW_PARAMETERS, "narrow_parameters") \
    X(SKIP, "skip")                           \
    X(EMA, "ema")                             \
    X(SCALER, "scaler")                       \
    X(NARROW_COPIES, "narrow_copies")         \
    X(SIMPLIFY, "simplify")

typedef enum {
#define X(id, name) STAGE_##id,
    STAGES(X)
#undef X
} Stage;

enum {
    STAGE_COUNT = STAGE_SIMPLIFY + 1
};

// A node's `maker` is 0 until the node is built.
static inline int32_t stage_as_maker(Stage stage) {
    return (int32_t)stage + 1;
}

static inline Stage maker_stage(int32_t maker) {
    return (Stage)(maker - 1);
}

// The variables that one pass declares and another reads.
#define TOTAL_LOSS_SUM TOTAL_PREFIX "loss" SUM_SUFFIX
#define TOTAL_LOSS_WEIGHT TOTAL_PREFIX "loss" WEIGHT_SUFFIX

typedef struct {
    const char *name;
    Role role;
    Type type;
    VariableId owner; // For the roles that have one; else NONE.
    bool trained;     // A parameter that has a gradient and an update.
    const Origin *origin;
    WeightPacking packing;
} Variable;

typedef struct {
    bool dynamic; // Otherwise the scale stays at `init`.
    double init, growth, backoff, min, max;
    int64_t interval, hysteresis;
} LossScale;

typedef enum {
    CLIP_NONE,
    CLIP_BY_NORM,
    CLIP_BY_MAX_NORM,
    CLIP_BY_VALUE,
    CLIP_BY_RATIO,
} ClipKind;

typedef struct {
    ClipKind kind;
    double limit, eps;
} Clip;

typedef struct {
    DType precision;
    int64_t batch; // The rows of a micro-batch; 1 where no input has rows.
    int64_t accumulate;
    int64_t max_skips;
    LossScale loss_scale;
    Clip clip;
    bool no_master_weights;
    bool allows_tf32;
    int64_t optimizer_shards; // 0 is as 1.
} Settings;

// A `check_index`, as an error describes it.
typedef struct {
    const char *input;    // The input that the index comes from, or "".
    const char *location; // "model.ir:12"
    int64_t limit;
    int64_t row_size; // Position / row_size is the row, modulo the batch; 0 where that is unknown.
} IndexSite;

// A call of the library's `lora`, with what an exported adapter needs beyond its parameters.
typedef struct {
    const char *scope;
    double alpha; // NaN where it is not one constant.
    bool rslora;  // Whether alpha is divided by the root of the rank, and not by the rank.
} Lora;

// A `const` of the model, as StepConstant describes it.
typedef struct {
    const char *name, *value, *links;
    bool shapes_training, shapes_evaluation, is_free, sizes_input;
} Constant;

// What training asks of a micro-batch's rows, if it takes statistics over them. Else all is 0.
typedef struct {
    const char *location;       // "model.ir:12"
    int64_t least_rows;         // More than the batch where even a full one has too few.
    int64_t least_rows_of_rank; // Of one among several.
} BatchStatistics;

typedef struct Program {
    Arena *arena;
    // Holds the graphs, and what a pass needs only while it runs; see program_sweep.
    Arena *scratch;
    Stage stage;
    Settings settings;
    // Why a micro-batch must have all its rows, or NULL where it may be short.
    const char *needs_full_rows;
    BatchStatistics batch_statistics;
    ARRAY(Variable) variables;
    Table variable_names;
    bool has_optimizer_state;
    ARRAY(IndexSite) sites;
    ARRAY(Lora) loras;
    ARRAY(Constant) constants; // Lowered text has none.
    Graph regions[REGION_COUNT];
    Strings warnings;
} Program;

// With no variables and no nodes.
Program *program_create(Arena *arena);
// A name that is taken already makes a program that the verifier refuses.
VariableId program_add_variable(Program *program, const char *name, Role role, Type type);
// Returns NONE where there is no such variable.
VariableId program_find(const Program *program, const char *name);
// Prunes these graphs and frees the rest of the scratch memory, older graphs included.
void program_sweep(Program *program, Graph *graphs, int count);
// Of all regions together.
int64_t program_count_nodes(const Program *program);
// False for an inference program.
bool program_trains(const Program *program);

// What the squares of one parameter's gradient must stay below in sum. A gradient may be finite
// while its square is not, which would leave a state such as Adam's infinite.
double program_limit_of_squares(const Program *program);

// Among how many ranks the optimizer is shared out; 1 where each rank has all of it.
int32_t program_shards(const Program *program);
// For each variable, whether an effect of the region names it. It lives in the scratch memory.
bool *program_find_written(const Program *program, Region region);

// Whether it sums over a window.
bool role_accumulates(Role role);
const char *region_name(Region region);
const char *role_name(Role role);
const char *stage_name(Stage stage);
