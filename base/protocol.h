// The words that the compiler and the runtime share: what a variable is for, which launch lists a
// step has, and the variables through which host and device talk. The numbers are stored in
// step.bin.
#pragma once

#include <stdbool.h>

// A variable is a tensor that outlives a launch list. Variables of one role lie together in memory.
#define ROLES(X)                                                                                 \
    X(BATCH, "batch")     /* an input with rows, or VARIABLE_ROWS: sent with each micro-batch */ \
    X(INPUT, "input")     /* an input that stays set */                                          \
    X(CONTROL, "control") /* a scalar that only the host writes */                               \
    X(PARAMETER, "param") /* in f32, or in 16 bits where it needs no more */                     \
    X(STATE, "state")     /* forward state, as the last applied window left it */                \
    X(WORKING, "working") /* its owner, a state, as the open window has changed it */            \
    X(OPTIMIZER, "optimizer") /* optimizer state of its owner */                                 \
    X(COPY, "copy")           /* its owner, a parameter, rounded to 16 bits */                   \
    X(GRADIENT, "gradient")   /* accumulates its owner's scaled gradient over a window */        \
    X(TOTAL, "total")         /* accumulates an f64 sum over a window */                         \
    X(STEP, "step")           /* the updates applied so far */                                   \
    X(SCALE, "scale")         /* the loss scale */                                               \
    X(COUNTER, "counter")     /* bookkeeping that goes on through a skip */                      \
    X(REPORT, "report")       /* an f64 scalar that describes the window just closed */          \
    X(RESULT, "result")       /* an f64 scalar that evaluation adds to, and the host zeroes */   \
    X(OUTPUT, "output")       /* written by evaluation */                                        \
    X(EMA, "ema")             /* the moving average of its owner; reals in f32 */                \
    X(PACKED, "packed")       /* the codes or the scales of its owner, a parameter in NF4 */     \
    X(LAZY,                                                                                      \
      "lazy") /* an output that only the lists which infer write; any other may overwrite it */

typedef enum {
#define X(id, name) ROLE_##id,
    ROLES(X)
#undef X
} Role;

enum {
    ROLE_COUNT = ROLE_LAZY + 1
};

static inline bool role_is_output(Role role) {
    return role == ROLE_OUTPUT || role == ROLE_LAZY;
}

// How a parameter is kept. One that is packed is a frozen f32 matrix. It takes no memory itself,
// and its `packed` variables hold it as base/nf4.h says.
typedef enum {
    UNPACKED,
    PACKED_NF4,
    PACKED_NF4_TRANSPOSED, // The parameter is [in, out].
} WeightPacking;

// A list may be empty. A window closes by FIRST or NEXT, or else if it is flushed by SUM; then
// COMBINE; CLOSE; and GATHER. One rank has no need of SUM and COMBINE.
#define LISTS(X)                                                                                  \
    X(INITIALISE, "initialise") /* first values; the controls are set, and `refresh` follows */   \
    X(DERIVE, "derive")         /* after loading weights: first values that read other tensors */ \
    X(REFRESH, "refresh")       /* after a parameter or state was written: the copies of them */  \
    X(FIRST, "first")       /* a window's first micro-batch, which overwrites the accumulators */ \
    X(NEXT, "next")         /* each later one, which adds to them */                              \
    X(CLOSE, "close")       /* the update and the report */                                       \
    X(EVALUATE, "evaluate") /* adds to the results, and writes the outputs */                     \
    X(INFER, "infer")       /* writes the outputs, and of the results only a bad index */         \
    X(EVALUATE_EMA, "evaluate_ema") /* these two read the moving averages, where there are any */ \
    X(INFER_EMA, "infer_ema")                                                                     \
    X(SUM, "sum")         /* the buckets that a closing micro-batch would have sent */            \
    X(COMBINE, "combine") /* makes the ranks agree on the rest of what a window has changed */    \
    X(GATHER, "gather")   /* the end of a sharded `close`, which is the same on all ranks */

typedef enum {
#define X(id, name) LIST_##id,
    LISTS(X)
#undef X
} ListKind;

#define TRAINING_LISTS (1U << LIST_FIRST | 1U << LIST_NEXT | 1U << LIST_CLOSE)

enum {
    LIST_COUNT = LIST_GATHER + 1
};

typedef enum {
    COLLECTIVE_SUM,
    COLLECTIVE_MAX,
    COLLECTIVE_REDUCE,    // A sum that only the root gets.
    COLLECTIVE_BROADCAST, // From the root.
} CollectiveKind;

typedef enum {
    OUTCOME_APPLIED,
    OUTCOME_OVERFLOW,
    OUTCOME_NONFINITE_LOSS,
    OUTCOME_EMPTY,
    OUTCOME_BAD_INDEX,
} Outcome;

typedef enum {
    DIVERGENCE_NONE,
    DIVERGENCE_SKIPS,     // `max_skips` windows went by without an update.
    DIVERGENCE_PARAMETER, // An update wrote a value that is not finite.
} Divergence;

// Names with this prefix are the compiler's, never a model's.
#define RESERVED_PREFIX "ampc."

// What the host writes. Every program has these four.
#define VARIABLE_ROWS "ampc.rows"               // i32: the real rows of this micro-batch
#define VARIABLE_SEED "ampc.seed"               // i64
#define VARIABLE_TOTAL_STEPS "ampc.total_steps" // i32
#define VARIABLE_LR_FACTOR "ampc.lr_factor"     // f32
// i64, sent with the rows where evaluation draws random numbers: its micro-batch's number.
#define VARIABLE_EVAL_MICRO "ampc.eval_micro"
// i32 controls, which a program has only where it reads them.
#define VARIABLE_RANK "ampc.rank"
#define VARIABLE_RANKS "ampc.ranks"
// + NAME: a bool control, 0 at first, which the host sets when it loads that tensor from a file.
// Only tensors whose first value reads another have one.
#define LOADED_PREFIX "ampc.loaded."

// What the device keeps. Checkpoints hold these under the same names, so neither a name nor its
// meaning may change: see docs/reference/formats.md. Every program that trains has the first five.
#define VARIABLE_STEP "ampc.step"                // i32
#define VARIABLE_MICRO "ampc.micro"              // i64: the micro-batches trained so far
#define VARIABLE_WINDOW "ampc.window"            // i64: the windows closed so far
#define VARIABLE_SKIPS "ampc.skips"              // i64: toward `max_skips`
#define VARIABLE_SCALE "ampc.scale"              // f32
#define SCALER_CLEAN "ampc.scaler.clean"         // i64, only under a dynamic scale
#define SCALER_OVERFLOWS "ampc.scaler.overflows" // i64, likewise
#define OPTIMIZER_PREFIX "ampc.optimizer."       // + PARAMETER.STATE
#define GRADIENT_PREFIX "ampc.gradient."         // + PARAMETER
#define WORKING_PREFIX "ampc.working."           // + STATE
#define TOTAL_PREFIX "ampc.total." // + "loss" or "metric.NAME", and a suffix as for results
// + NAME. A tensor that training never changes has no average, and stands for its own.
#define EMA_PREFIX "ampc.ema."
// + PARAMETER: the `packed` variables, which no checkpoint holds.
#define CODES_PREFIX "ampc.codes."
#define SCALES_PREFIX "ampc.scales."
// + NAME, since an output may share its name with an input or a parameter.
#define OUTPUT_PREFIX "ampc.output."

// i32: a Divergence, which stays once it is set.
#define COUNTER_DIVERGENCE "ampc.divergence"

// What the host reads after `close`. A value that is not defined is NaN.
#define REPORT_PREFIX "ampc.report."
#define REPORT_WINDOW REPORT_PREFIX "window"
#define REPORT_STEP REPORT_PREFIX "step"
#define REPORT_MICRO REPORT_PREFIX "micro" // Only where the program combines ranks.
#define REPORT_OUTCOME REPORT_PREFIX "outcome"
#define REPORT_LOSS REPORT_PREFIX "loss"
#define REPORT_GRAD_NORM REPORT_PREFIX "grad_norm"
#define REPORT_LR REPORT_PREFIX "lr"
#define REPORT_LR_FACTOR REPORT_PREFIX "lr_factor"
#define REPORT_LOSS_SCALE REPORT_PREFIX "loss_scale"
#define REPORT_EMA_DECAY REPORT_PREFIX "ema_decay" // Only where the program has an EMA.
#define REPORT_APPLIED REPORT_PREFIX "applied"     // The verdict, for a sharded step's own use.
#define REPORT_DIVERGENCE REPORT_PREFIX "divergence"
// The number of the parameter that overflowed or diverged, among the trained ones; or -1.
#define REPORT_CULPRIT REPORT_PREFIX "culprit"
#define REPORT_METRIC_PREFIX REPORT_PREFIX "metric." // + NAME

// What the host reads after `evaluate`: this prefix, "loss" or "metric.NAME", and a suffix.
#define RESULT_PREFIX "ampc.result."
#define SUM_SUFFIX ".sum"
#define WEIGHT_SUFFIX ".weight"

// The first index that was out of range, under REPORT_PREFIX and under RESULT_PREFIX.
// A program that checks no index has none of these. `initialise` and `derive` report theirs too.
#define FAULT_SITE "fault.site"         // which check, counting from 1; 0 while all is well
#define FAULT_POSITION "fault.position" // which element of the checked tensor
#define FAULT_VALUE "fault.value"       // NaN in a sharded update
#define FAULT_MICRO "fault.micro"       // VARIABLE_MICRO at that time; -1 in `init` and `close`
