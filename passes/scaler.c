// The dynamic loss scale: it backs off after overflows, and grows after a run of applied windows.
// Other outcomes say nothing about the scale, and change nothing. It all happens after the update,
// so a window is unscaled by the very scale that its micro-batches used.
#include "passes/passes.h"
#include "passes/rewrite.h"

// Counts the windows of which `counts` holds, and starts again after one of which `resets` does.
static NodeId build_streak(Builder *builder, VariableId counter, NodeId counts, NodeId resets) {
    NodeId length = build_load(builder, counter);
    length = build_binary(builder, OP_ADD, length, build_cast(builder, counts, DTYPE_I64));
    return build_masked(builder, build_unary(builder, OP_NOT, resets), length, 0);
}

static NodeId build_reaches(Builder *builder, NodeId counts, NodeId length, int64_t goal) {
    NodeId least = build_scalar(builder, DTYPE_I64, (double)goal);
    return build_binary(builder, OP_AND, counts,
                        build_binary(builder, OP_LESS_EQUAL, least, length));
}

static void build_scaler(Builder *builder, NodeId live) {
    Program *program = builder->program;
    LossScale setting = program->settings.loss_scale;
    VariableId clean = declare_scalar(program, SCALER_CLEAN, ROLE_COUNTER, DTYPE_I64, 0);
    VariableId overflows = declare_scalar(program, SCALER_OVERFLOWS, ROLE_COUNTER, DTYPE_I64, 0);

    NodeId outcome = build_load_named(builder, REPORT_OUTCOME);
    NodeId applied = build_with(builder, OP_EQUAL, outcome, OUTCOME_APPLIED);
    NodeId overflow = build_with(builder, OP_EQUAL, outcome, OUTCOME_OVERFLOW);
    NodeId clean_run = build_streak(builder, clean, applied, overflow);
    NodeId overflow_run = build_streak(builder, overflows, overflow, applied);
    NodeId grows = build_reaches(builder, applied, clean_run, setting.interval);
    NodeId shrinks = build_reaches(builder, overflow, overflow_run, setting.hysteresis);
    build_label(builder, grows, "grows");
    build_label(builder, shrinks, "shrinks");

    VariableId variable = program_find(program, VARIABLE_SCALE);
    NodeId scale = build_load(builder, variable);
    NodeId larger = build_with(builder, OP_MULTIPLY, scale, setting.growth);
    NodeId smaller = build_with(builder, OP_MULTIPLY, scale, setting.backoff);
    scale =
        build_where(builder, grows, build_with(builder, OP_MINIMUM, larger, setting.max), scale);
    scale =
        build_where(builder, shrinks, build_with(builder, OP_MAXIMUM, smaller, setting.min), scale);
    build_store(builder, variable, scale, live);
    clean_run = build_masked(builder, build_unary(builder, OP_NOT, grows), clean_run, 0);
    build_store(builder, clean, clean_run, live);
    build_store(builder, overflows, overflow_run, live);
}

bool adjust_scale(Program *program, Error *error) {
    (void)error;
    if (!program->settings.loss_scale.dynamic) {
        return true;
    }
    Rewrite r = rewrite_begin(program, &program->regions[REGION_CLOSE]);
    NodeId latched = build_load_named(&r.builder, COUNTER_DIVERGENCE);
    NodeId live = build_with(&r.builder, OP_EQUAL, latched, DIVERGENCE_NONE);
    rewrite_through_last(&r, OP_STORE);
    build_scaler(&r.builder, live);
    rewrite_finish(&r);
    return true;
}
