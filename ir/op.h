// The op table: one row defines each primitive for the printer, the reader and the verifier.
// What an op computes is defined by the interpreter.
//
// Nothing is implicit. Operands have the element type that the op works in, and 16-bit reals and u8
// take part only in moves, casts and products. The one convenience is that an operand of an
// elementwise op may have rank 0. Sizes that the result's type gives are not repeated as
// attributes.
#pragma once

#include "base/type.h"

// How an op's operands and result relate. The first five are elementwise.
typedef enum {
    FORM_ARITHMETIC, // All alike.
    FORM_FUNCTION,   // All alike, in f32.
    FORM_COMPARISON, // Alike; the result is bool.
    FORM_LOGIC,      // All bool.
    FORM_CHOICE,     // Elementwise, with the types that the row's comment gives.
    FORM_SOURCE,     // Makes values out of nothing.
    FORM_LAYOUT,     // Moves elements.
    FORM_REDUCTION,  // Keeps the rank, and reduces each axis whose size becomes 1.
    FORM_STRUCTURED, // Products and lookups.
    FORM_COLLECTIVE, // Combines each element across ranks.
    FORM_VARIABLE,   // Names a variable, and has a result.
    FORM_EFFECT,     // Names a variable, and has no result.
    FORM_MARKER,     // Left by the expander for a pass to replace.
    FORM_PROTOCOL,   // A part of the training protocol. No pass looks inside.
} OpForm;

enum {
    ANY_COUNT = 1 << 24
};

// The element types that an op works in, as a set of bits.
enum {
    TYPES_ANY = (1 << DTYPE_COUNT) - 1,
    TYPES_BOOL = 1 << DTYPE_BOOL,
    TYPES_I32 = 1 << DTYPE_I32,
    TYPES_F32 = 1 << DTYPE_F32,
    TYPES_WIDE = TYPES_F32 | 1 << DTYPE_F64,
    TYPES_FACTORS = TYPES_F32 | 1 << DTYPE_F16 | 1 << DTYPE_BF16,
    TYPES_NOT_F64 = TYPES_F32 | 1 << DTYPE_I32 | 1 << DTYPE_I64,
    TYPES_NUMBERS = TYPES_NOT_F64 | TYPES_WIDE,
    TYPES_ORDERED = TYPES_NUMBERS | TYPES_BOOL,
};

// In which of its real operands an op is linear.
typedef enum {
    LINEAR_NEVER,
    LINEAR_JOINTLY, // In all of them together, as a sum is.
    LINEAR_EITHER,  // In each of two while the other is fixed, as a product is.
    LINEAR_FIRST,
} OpLinearity;

// What it takes to compute one element again, counted in additions.
typedef enum {
    COST_FREE = 0, // It is only an index, or there already.
    COST_STEP = 1,
    COST_DIVISION = 4, // In f32; twice that in other types.
    COST_SERIES = 16,  // A function such as tanh.
    COST_SWEEP = 1000, // It takes many elements, or other ranks, and so is never computed twice.
} OpCost;

#define CONVOLUTION_ATTRIBUTES "bits stride[] padding[] dilation[]"

// X(id, name, form, fewest operands, most operands, types, linearity, cost, integer attributes)
// An attribute with [] is a list, of the length that node_list_length gives.
// clang-format off
#define OPS(X) \
    /* Every element is the node's `constant`. */ \
    X(CONSTANT,       "constant",       SOURCE,     0, 0, ANY,     NEVER,   FREE,     "") \
    /* 0, 1, 2, ... as i32[n]. */ \
    X(IOTA,           "iota",           SOURCE,     0, 0, ANY,     NEVER,   FREE,     "") \
    /* (seed: i64[], counter: i64[]): f32 in [0, 1), as base/random.h defines. */ \
    X(RANDOM,         "random",         SOURCE,     2, 2, ANY,     NEVER,   SERIES,   "stream") \
    \
    /* Integers wrap. */ \
    X(ADD,            "add",            ARITHMETIC, 2, 2, NUMBERS, JOINTLY, STEP,     "") \
    X(SUBTRACT,       "subtract",       ARITHMETIC, 2, 2, NUMBERS, JOINTLY, STEP,     "") \
    X(MULTIPLY,       "multiply",       ARITHMETIC, 2, 2, NUMBERS, EITHER,  STEP,     "") \
    /* On integers it rounds down, and a divisor of 0 gives 0. */ \
    X(DIVIDE,         "divide",         ARITHMETIC, 2, 2, NUMBERS, FIRST,   DIVISION, "") \
    /* It has the divisor's sign; on integers a divisor of 0 gives 0. */ \
    X(REMAINDER,      "remainder",      ARITHMETIC, 2, 2, NOT_F64, NEVER,   DIVISION, "") \
    /* NaN if either operand is. */ \
    X(MAXIMUM,        "maximum",        ARITHMETIC, 2, 2, NUMBERS, NEVER,   STEP,     "") \
    X(MINIMUM,        "minimum",        ARITHMETIC, 2, 2, NUMBERS, NEVER,   STEP,     "") \
    X(ABS,            "abs",            ARITHMETIC, 1, 1, NUMBERS, NEVER,   STEP,     "") \
    X(BITWISE_AND,    "bitwise_and",    ARITHMETIC, 2, 2, I32,     NEVER,   STEP,     "") \
    X(SQRT,           "sqrt",           ARITHMETIC, 1, 1, WIDE,    NEVER,   DIVISION, "") \
    X(FLOOR,          "floor",          FUNCTION,   1, 1, F32,     NEVER,   STEP,     "") \
    /* The power of two that is the exponent of x: 0 for a subnormal, and inf unless x is finite. */ \
    X(BINADE,         "binade",         FUNCTION,   1, 1, F32,     NEVER,   STEP,     "") \
    X(EXP,            "exp",            FUNCTION,   1, 1, F32,     NEVER,   SERIES,   "") \
    X(LOG,            "log",            FUNCTION,   1, 1, F32,     NEVER,   SERIES,   "") \
    X(TANH,           "tanh",           FUNCTION,   1, 1, F32,     NEVER,   SERIES,   "") \
    X(ERF,            "erf",            FUNCTION,   1, 1, F32,     NEVER,   SERIES,   "") \
    X(SIN,            "sin",            FUNCTION,   1, 1, F32,     NEVER,   SERIES,   "") \
    X(COS,            "cos",            FUNCTION,   1, 1, F32,     NEVER,   SERIES,   "") \
    X(POWER,          "power",          FUNCTION,   2, 2, F32,     NEVER,   SERIES,   "") \
    X(LESS,           "less",           COMPARISON, 2, 2, ORDERED, NEVER,   STEP,     "") \
    X(LESS_EQUAL,     "less_equal",     COMPARISON, 2, 2, ORDERED, NEVER,   STEP,     "") \
    X(EQUAL,          "equal",          COMPARISON, 2, 2, ORDERED, NEVER,   STEP,     "") \
    X(AND,            "and",            LOGIC,      2, 2, BOOL,    NEVER,   STEP,     "") \
    X(OR,             "or",             LOGIC,      2, 2, BOOL,    NEVER,   STEP,     "") \
    X(NOT,            "not",            LOGIC,      1, 1, BOOL,    NEVER,   STEP,     "") \
    /* (condition: bool, a, b), a and b being of any one type. */ \
    X(WHERE,          "where",          CHOICE,     3, 3, ANY,     JOINTLY, STEP,     "") \
    /* From any type to any, as scalar_cast does. */ \
    X(CAST,           "cast",           CHOICE,     1, 1, ANY,     JOINTLY, STEP,     "") \
    /* Its operand, with no gradient. */ \
    X(DETACH,         "detach",         CHOICE,     1, 1, ANY,     JOINTLY, STEP,     "") \
    \
    X(RESHAPE,        "reshape",        LAYOUT,     1, 1, ANY,     JOINTLY, FREE,     "") \
    /* Axis i of the result is axis axes[i] of the operand. There is one attribute per axis. */ \
    X(PERMUTE,        "permute",        LAYOUT,     1, 1, ANY,     JOINTLY, FREE,     "axes[]") \
    /* Repeats along axes of size 1. The rank stays. */ \
    X(EXPAND,         "expand",         LAYOUT,     1, 1, ANY,     JOINTLY, FREE,     "") \
    /* result[i] = x[start + i * step] */ \
    X(SLICE,          "slice",          LAYOUT,     1, 1, ANY,     JOINTLY, FREE,     "axis start step") \
    /* (x, fill of rank 0): undoes a slice. result[start + i * step] = x[i], and the rest is fill. */ \
    X(PAD,            "pad",            LAYOUT,     2, 2, ANY,     JOINTLY, STEP,     "axis start step") \
    X(CONCAT,         "concat",         LAYOUT,     1, ANY_COUNT, ANY,     JOINTLY, STEP,     "axis") \
    /* Windows along an axis, in a new last axis: result[.., i, .., j] = x[.., i * step + j, ..] */ \
    X(UNFOLD,         "unfold",         LAYOUT,     1, 1, ANY,     JOINTLY, FREE,     "axis step") \
    \
    /* `max` and `min` give NaN if any element is. */ \
    X(SUM,            "sum",            REDUCTION,  1, 1, NUMBERS, JOINTLY, SWEEP,    "") \
    X(MAX,            "max",            REDUCTION,  1, 1, NUMBERS, NEVER,   SWEEP,    "") \
    X(MIN,            "min",            REDUCTION,  1, 1, NUMBERS, NEVER,   SWEEP,    "") \
    \
    /* [m, k] by [k, n], or [b, m, k] by [b, k, n], of one real type other than f64. It sums in f32, \
       and the result has the operands' type or f32. `bits` is 0 where autocast is to choose the \
       operands' type, and else their width. */ \
    X(MATMUL,         "matmul",         STRUCTURED, 2, 2, FACTORS, EITHER,  SWEEP,    "bits") \
    /* (x[count, sizes.., channels], weight[out, channels / groups, kernel..]), with 1 to 3 sizes: \
       y[count, places.., out]. Types and `bits` are as in `matmul`. See ir/convolution.h. */ \
    X(CONVOLUTION,    "convolution",    STRUCTURED, 2, 2, \
      FACTORS, EITHER, SWEEP, CONVOLUTION_ATTRIBUTES) \
    /* (y, weight): the gradient of x, if y is that of the result. */ \
    X(CONVOLUTION_TRANSPOSE, "convolution_transpose", STRUCTURED, 2, 2, \
      FACTORS, EITHER, SWEEP, CONVOLUTION_ATTRIBUTES) \
    /* (x, y): the gradient of the weight. */ \
    X(CONVOLUTION_WEIGHT, "convolution_weight", STRUCTURED, 2, 2, \
      FACTORS, EITHER, SWEEP, CONVOLUTION_ATTRIBUTES) \
    /* (q[count, time, heads, width], k[count, keys, groups, width], v[count, keys, groups, _], \
       bias, kept): softmax(q k' / sqrt(width) + bias) times `kept`, times v, laid out as q is. The \
       last two are f32[count, heads, time, keys]; autocast chooses the type of the others. All three \
       ops may have a further operand, the reach that ir/attention.h describes. */ \
    X(ATTENTION,      "attention",      STRUCTURED, 5, 6, FACTORS, NEVER,   SWEEP,    "causal") \
    /* Of the same operands, f32[count, heads, time, 2]: each row's log-sum-exp, as its largest \
       score and the rest. Both are 0 where every score is -inf. */ \
    X(ATTENTION_NORM, "attention_norm", STRUCTURED, 5, 6, FACTORS, NEVER,   SWEEP,    "causal") \
    /* (the same five, norm, g, sum(g * attention) over the last axis): the gradient of operand \
       `of`, which is not `kept`. */ \
    X(ATTENTION_GRADIENT, "attention_gradient", STRUCTURED, 8, 9, \
      FACTORS, NEVER, SWEEP, "causal of") \
    /* (table, index: i32[n]): the table with `axis` of size n. An index out of range acts as 0. \
       The index may have the table's axes before `axis` too, and then differs along them. */ \
    X(GATHER,         "gather",         STRUCTURED, 2, 2, ANY,     FIRST,   STEP,     "axis") \
    /* (values: f32, index: i32[n]): undoes a gather, adding to zeros in the order of the index. */ \
    X(SCATTER_ADD,    "scatter_add",    STRUCTURED, 2, 2, F32,     FIRST,   SWEEP,    "axis") \
    /* (codes: u8[n / 2], scales: f32[n / 64]), both rounded up: the n elements of base/nf4.h. */ \
    X(DECODE_NF4,     "decode_nf4",     STRUCTURED, 2, 2, FACTORS, NEVER,   STEP,     "") \
    /* (x, gate): x. What uses it is not merged with what uses x, and waits for the gate. */ \
    X(RECALL,         "recall",         STRUCTURED, 2, 2, ANY,     NEVER,   FREE,     "") \
    \
    /* On one rank, their operand. `max_ranks` has no gradient, and may drop a NaN. */ \
    X(SUM_RANKS,      "sum_ranks",      COLLECTIVE, 1, 1, NUMBERS, NEVER,   SWEEP,    "") \
    X(MAX_RANKS,      "max_ranks",      COLLECTIVE, 1, 1, NUMBERS, NEVER,   SWEEP,    "") \
    \
    /* The variable's value at this point of the region. */ \
    X(LOAD,           "load",           VARIABLE,   0, 0, ANY,     NEVER,   FREE,     "") \
    /* (value), or (value, condition: bool[]) */ \
    X(STORE,          "store",          EFFECT,     1, 2, ANY,     NEVER,   STEP,     "") \
    \
    /* (index: i32): the index where it is in 0..limit, and else 0. */ \
    X(CHECK_INDEX,    "check_index",    MARKER,     1, 1, ANY,     NEVER,   STEP,     "limit") \
    /* The `grad` of a hand-written gradient. Only that gradient's nodes use it. */ \
    X(INCOMING,       "incoming",       MARKER,     0, 0, ANY,     NEVER,   STEP,     "") \
    /* (value, incoming, argument, its gradient, argument, its gradient, ...): the value. Gradients \
       flow to the arguments alone, and the nodes that compute them follow `incoming`. */ \
    X(CUSTOM,         "custom",         MARKER,     2, ANY_COUNT, ANY,     NEVER,   STEP,     "") \
    /* (values, weights), f32 and of one shape: a weighted mean that goes to this report variable. */ \
    X(OBJECTIVE,      "objective",      EFFECT,     2, 2, ANY,     NEVER,   STEP,     "") \
    /* (gradient): this micro-batch's share of the parameter's gradient. */ \
    X(CONTRIBUTE,     "contribute",     EFFECT,     1, 1, ANY,     NEVER,   STEP,     "") \
    /* The parameter's true gradient, as the optimizer is promised it. */ \
    X(GRADIENT,       "gradient",       VARIABLE,   0, 0, ANY,     NEVER,   STEP,     "") \
    \
    /* (x: f32): x, as the gradient that the backward pass starts from. */ \
    X(SEED,           "seed",           PROTOCOL,   1, 1, ANY,     NEVER,   STEP,     "") \
    /* (seed, scale: f32[]): their product. */ \
    X(SCALE,          "scale",          PROTOCOL,   2, 2, ANY,     NEVER,   STEP,     "") \
    /* (value): adds it to the variable. */ \
    X(ACCUMULATE,     "accumulate",     EFFECT,     1, 1, ANY,     NEVER,   STEP,     "") \
    /* Sets the variable to 0. */ \
    X(CLEAR,          "clear",          EFFECT,     0, 0, ANY,     NEVER,   STEP,     "") \
    /* Replaces an accumulator by its sum across ranks. A condition is read only to be refused. */ \
    X(COMBINE,        "combine",        EFFECT,     0, 1, ANY,     NEVER,   STEP,     "") \
    /* (value): a store that makes the ranks' variables equal, and that one rank leaves out. */ \
    X(AGREE,          "agree",          EFFECT,     1, 1, ANY,     NEVER,   STEP,     "") \
    /* (scale: f32[], weight: f64[], nominal: f64[]): nominal / (scale * weight) as f32[]. */ \
    X(UNSCALE_FACTOR, "unscale_factor", PROTOCOL,   3, 3, ANY,     NEVER,   STEP,     "") \
    /* (gradient, factor: f32[]): whether their product is within program_limit_of_squares. */ \
    X(TEST_FINITE,    "test_finite",    PROTOCOL,   2, 2, ANY,     NEVER,   STEP,     "") \
    /* (gradient, factor: f32[]): their product. */ \
    X(UNSCALE,        "unscale",        PROTOCOL,   2, 2, ANY,     NEVER,   STEP,     "") \
    /* (gradient, ...): the norm of all their elements, as f64[]. `order` is 2, or 0 for the maximum. */ \
    X(NORM,           "norm",           PROTOCOL,   1, ANY_COUNT, ANY,     NEVER,   STEP,     "order") \
    /* (gradient, factor of its shape or of rank 0): their product. */ \
    X(CLIP,           "clip",           PROTOCOL,   2, 2, ANY,     NEVER,   STEP,     "") \
    /* (gradient, limit: f32[]): minimum(maximum(gradient, -limit), limit) */ \
    X(CLIP_VALUE,     "clip_value",     PROTOCOL,   2, 2, ANY,     NEVER,   STEP,     "") \
    /* (x: f32): whether every element is finite, as bool[]. */ \
    X(ALL_FINITE,     "all_finite",     PROTOCOL,   1, 1, ANY,     NEVER,   STEP,     "") \
    /* (bool[], ...): whether all hold, and so the window's update is applied. */ \
    X(VERDICT,        "verdict",        PROTOCOL,   1, ANY_COUNT, ANY,     NEVER,   STEP,     "")
// clang-format on

typedef enum {
#define X(id, ...) OP_##id,
    OPS(X)
#undef X
} Op;

enum {
    OP_COUNT = OP_VERDICT + 1
};

// Positions among the attributes of products, and of the ops that work along an axis.
enum {
    MAX_ATTRIBUTES = 10,
    ATTRIBUTE_BITS = 0,
    ATTRIBUTE_AXIS = 0,
    ATTRIBUTE_START = 1,
    ATTRIBUTE_STEP = 2,
    ATTRIBUTE_UNFOLD_STEP = 1
};

// Positions among attention's operands. The last three are those of `attention_gradient` alone.
enum {
    OPERAND_Q,
    OPERAND_K,
    OPERAND_V,
    OPERAND_BIAS,
    OPERAND_KEPT,
    OPERAND_NORM,
    OPERAND_INCOMING,
    OPERAND_DELTA,
    ATTENTION_OPERANDS = OPERAND_NORM
};

typedef struct {
    const char *name;
    OpForm form;
    int fewest_operands, most_operands;
    int types;
    OpLinearity linearity;
    OpCost cost;
    const char *attributes; // Separated by spaces.
} OpInfo;

const OpInfo *op_info(Op op);
bool op_is_elementwise(Op op);
bool op_is_effect(Op op);
bool op_is_collective(Op op);
bool op_is_attention(Op op);
bool op_is_convolution(Op op);
// A matmul or a convolution: it sums products in f32, and has `bits`.
bool op_is_product(Op op);
// Whether it takes f16 and bf16 as they are.
bool op_takes_narrow(Op op);
// Whether it only picks elements of its one operand.
bool op_is_view(Op op);
bool op_names_variable(Op op);
// The elementwise op with which a reduction combines two elements.
Op op_combiner(Op reduction);
// The element that changes no result of a reduction.
double op_neutral(Op reduction);

// For switches over Op, which have no `default`: the labels of ops that a stage never meets.
#define CASE_MARKERS     \
    case OP_CHECK_INDEX: \
    case OP_INCOMING:    \
    case OP_CUSTOM:      \
    case OP_OBJECTIVE:   \
    case OP_CONTRIBUTE:  \
    case OP_GRADIENT
#define CASE_ATTENTION      \
    case OP_ATTENTION:      \
    case OP_ATTENTION_NORM: \
    case OP_ATTENTION_GRADIENT
#define CASE_CONVOLUTION           \
    case OP_CONVOLUTION:           \
    case OP_CONVOLUTION_TRANSPOSE: \
    case OP_CONVOLUTION_WEIGHT
#define CASE_PROTOCOL       \
    case OP_SEED:           \
    case OP_SCALE:          \
    case OP_ACCUMULATE:     \
    case OP_CLEAR:          \
    case OP_COMBINE:        \
    case OP_AGREE:          \
    case OP_UNSCALE_FACTOR: \
    case OP_TEST_FINITE:    \
    case OP_UNSCALE:        \
    case OP_NORM:           \
    case OP_CLIP:           \
    case OP_CLIP_VALUE:     \
    case OP_ALL_FINITE:     \
    case OP_VERDICT
#define CASE_ELEMENTWISE \
    case OP_ADD:         \
    case OP_SUBTRACT:    \
    case OP_MULTIPLY:    \
    case OP_DIVIDE:      \
    case OP_REMAINDER:   \
    case OP_MAXIMUM:     \
    case OP_MINIMUM:     \
    case OP_ABS:         \
    case OP_BITWISE_AND: \
    case OP_SQRT:        \
    case OP_FLOOR:       \
    case OP_BINADE:      \
    case OP_EXP:         \
    case OP_LOG:         \
    case OP_TANH:        \
    case OP_ERF:         \
    case OP_SIN:         \
    case OP_COS:         \
    case OP_POWER:       \
    case OP_LESS:        \
    case OP_LESS_EQUAL:  \
    case OP_EQUAL:       \
    case OP_AND:         \
    case OP_OR:          \
    case OP_NOT:         \
    case OP_WHERE:       \
    case OP_CAST:        \
    case OP_DETACH
#define CASE_NOT_ELEMENTWISE \
    case OP_CONSTANT:        \
    case OP_IOTA:            \
    case OP_RANDOM:          \
    case OP_RESHAPE:         \
    case OP_PERMUTE:         \
    case OP_EXPAND:          \
    case OP_SLICE:           \
    case OP_PAD:             \
    case OP_CONCAT:          \
    case OP_UNFOLD:          \
    case OP_SUM:             \
    case OP_MAX:             \
    case OP_MIN:             \
    case OP_MATMUL:          \
    CASE_CONVOLUTION:        \
    CASE_ATTENTION:          \
    case OP_GATHER:          \
    case OP_SCATTER_ADD:     \
    case OP_DECODE_NF4:      \
    case OP_RECALL:          \
    case OP_SUM_RANKS:       \
    case OP_MAX_RANKS:       \
    case OP_LOAD:            \
    case OP_STORE:           \
    CASE_MARKERS:            \
        CASE_PROTOCOL
