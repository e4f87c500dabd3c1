// Makes the step data-parallel, for any number of ranks. Inside a window each rank keeps its own
// accumulators, forward state and record of a bad index. `close` begins by making all of these the
// same everywhere, so the passes that follow need not know of ranks, and still every rank comes to
// the same verdict and the same bits.
#include "base/integer.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

static NodeId load_as(Builder *builder, const char *name, DType dtype) {
    return build_cast(builder, build_load_named(builder, name), dtype);
}

// Rank r takes micro-batches r, r + ranks, and so on, and a window has `ranks` times the elements.
static void deal_micro_batches(Program *program) {
    VariableId micro = program_find(program, VARIABLE_MICRO);
    Rewrite r = rewrite_begin(program, &program->regions[REGION_MICRO]);
    Builder *builder = &r.builder;
    NodeId count = build_load(builder, micro);
    NodeId number =
        build_binary(builder, OP_ADD, count, load_as(builder, VARIABLE_RANK, DTYPE_I64));
    build_label(builder, number, "micro_batch");
    while (rewrite_next(&r)) {
        if (r.node.op == OP_LOAD && r.node.variable == micro) {
            rewrite_replace(&r, number);
        } else if (r.node.op == OP_STORE && r.node.variable == micro) {
            NodeId ranks = load_as(builder, VARIABLE_RANKS, DTYPE_I64);
            r.operands.items[0] = build_binary(builder, OP_ADD, count, ranks);
        } else if (r.node.op == OP_SEED) {
            NodeId ranks = load_as(builder, VARIABLE_RANKS, DTYPE_F32);
            r.operands.items[0] = build_binary(builder, OP_DIVIDE, r.node.operands[0], ranks);
        }
    }
}

// The others add x - x, which is 0 unless their own state is not finite, and then spoils the sum as
// it should.
static void agree_on_first_rank(Builder *builder, VariableId state, NodeId is_first) {
    DType dtype = builder->program->variables.items[state].type.dtype;
    NodeId own = build_load(builder, state);
    own = build_cast(builder, own, dtype_is_real(dtype) ? DTYPE_F32 : DTYPE_I32);
    NodeId term = build_where(builder, is_first, own, build_binary(builder, OP_SUBTRACT, own, own));
    NodeId first = build_cast(builder, build_unary(builder, OP_SUM_RANKS, term), dtype);
    build_effect(builder, OP_AGREE, state, first);
}

static void agree_on_forward_state(Builder *builder) {
    const Program *program = builder->program;
    const bool *written = program_find_written(program, REGION_MICRO);
    NodeId is_first = build_with(builder, OP_EQUAL, build_load_named(builder, VARIABLE_RANK), 0);
    for (VariableId id = 0; id < program->variables.count; id++) {
        if (written[id] && program->variables.items[id].role == ROLE_STATE) {
            agree_on_first_rank(builder, id, is_first);
        }
    }
}

// The one from the earliest micro-batch, which is the one that a single rank would have met.
static void agree_on_bad_index(Builder *builder) {
    static const char *const fields[] = {RESERVED_PREFIX FAULT_SITE, RESERVED_PREFIX FAULT_POSITION,
                                         RESERVED_PREFIX FAULT_VALUE, RESERVED_PREFIX FAULT_MICRO};
    NodeId is_bad = build_unary(
        builder, OP_NOT, build_with(builder, OP_EQUAL, build_load_named(builder, fields[0]), 0));
    NodeId micro = build_load_named(builder, RESERVED_PREFIX FAULT_MICRO);
    NodeId age =
        build_masked(builder, is_bad, build_with(builder, OP_MULTIPLY, micro, -1), -INFINITY);
    NodeId is_oldest =
        build_binary(builder, OP_EQUAL, age, build_unary(builder, OP_MAX_RANKS, age));
    for (int i = 0; i < COUNT_OF(fields); i++) {
        NodeId term = build_masked(builder, is_oldest, build_load_named(builder, fields[i]), 0);
        build_effect(builder, OP_AGREE, program_find(builder->program, fields[i]),
                     build_unary(builder, OP_SUM_RANKS, term));
    }
}

// The next window follows the last micro-batch that had rows, on whichever rank.
static void agree_on_count(Builder *builder) {
    NodeId count = build_load_named(builder, VARIABLE_MICRO);
    NodeId next = build_binary(builder, OP_ADD, count, load_as(builder, VARIABLE_RANK, DTYPE_I64));
    NodeId last =
        build_binary(builder, OP_SUBTRACT, next, load_as(builder, VARIABLE_RANKS, DTYPE_I64));
    NodeId all = build_unary(builder, OP_MAX_RANKS, build_with(builder, OP_ADD, last, 1));
    build_effect(builder, OP_AGREE, program_find(builder->program, VARIABLE_MICRO), all);
}

bool combine_ranks(Program *program, Error *error) {
    (void)error;
    program_add_variable(program, VARIABLE_RANK, ROLE_CONTROL, type_scalar(DTYPE_I32));
    program_add_variable(program, VARIABLE_RANKS, ROLE_CONTROL, type_scalar(DTYPE_I32));
    deal_micro_batches(program);

    Rewrite r = rewrite_begin(program, &program->regions[REGION_CLOSE]);
    for (VariableId id = 0; id < program->variables.count; id++) {
        if (role_accumulates(program->variables.items[id].role)) {
            build_effect(&r.builder, OP_COMBINE, id, NONE);
        }
    }
    agree_on_forward_state(&r.builder);
    VariableId site = program_find(program, RESERVED_PREFIX FAULT_SITE);
    if (site != NONE && program_find_written(program, REGION_MICRO)[site]) {
        agree_on_bad_index(&r.builder);
    }
    agree_on_count(&r.builder);
    rewrite_finish(&r);
    // For a rank that has to drop an open window.
    build_report(&r.builder, REPORT_MICRO, build_load_named(&r.builder, VARIABLE_MICRO), NONE);
    return true;
}
