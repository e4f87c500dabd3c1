// Turns the accumulators into true gradients, in `close` and so once per window. One factor removes
// the loss scale and exchanges the seed's nominal denominator for the weight that the window had.
#include "passes/passes.h"
#include "passes/rewrite.h"

// What autodiff divided the seed by.
static double nominal_weight(const Program *program) {
    const Graph *micro = &program->regions[REGION_MICRO];
    NodeId seed = graph_find(micro, OP_SEED);
    int64_t elements = seed == NONE ? 1 : type_elements(micro->items[seed].type);
    return (double)elements * (double)program->settings.accumulate;
}

static NodeId build_factor(Builder *builder) {
    const Program *program = builder->program;
    NodeId scale = build_load_named(builder, VARIABLE_SCALE);
    NodeId weight = build_load_named(builder, TOTAL_LOSS_WEIGHT);
    NodeId nominal = build_scalar(builder, DTYPE_F64, nominal_weight(program));
    if (program_find(program, VARIABLE_RANKS) != NONE) {
        NodeId ranks = build_cast(builder, build_load_named(builder, VARIABLE_RANKS), DTYPE_F64);
        nominal = build_binary(builder, OP_MULTIPLY, nominal, ranks);
    }
    build_label(builder, scale, "scale");
    build_label(builder, weight, "weight");
    return build_node(builder, (Node){.op = OP_UNSCALE_FACTOR,
                                      .type = type_scalar(DTYPE_F32),
                                      .label = "factor",
                                      OPERANDS(scale, weight, nominal)});
}

bool unscale(Program *program, Error *error) {
    (void)error;
    Rewrite r = rewrite_begin(program, &program->regions[REGION_CLOSE]);
    rewrite_through_last(&r, OP_AGREE);
    NodeId factor = build_factor(&r.builder);
    while (rewrite_next(&r)) {
        if (r.node.op == OP_LOAD &&
            program->variables.items[r.node.variable].role == ROLE_GRADIENT) {
            rewrite_replace(&r, build_binary(&r.builder, OP_UNSCALE, rewrite_keep(&r), factor));
        }
    }
    return true;
}
