// Multiplies the backward pass's seed by the loss scale, so that small gradients survive in 16
// bits. Every rule is linear in its gradient, so all gradients then carry the scale.
#include "passes/passes.h"
#include "passes/rewrite.h"

bool scale_loss(Program *program, Error *error) {
    (void)error;
    VariableId scale = declare_scalar(program, VARIABLE_SCALE, ROLE_SCALE, DTYPE_F32,
                                      program->settings.loss_scale.init);
    for (Rewrite r = rewrite_begin(program, &program->regions[REGION_MICRO]); rewrite_next(&r);) {
        if (r.node.op == OP_SEED) {
            NodeId seed = rewrite_keep(&r);
            NodeId factor = build_label(&r.builder, build_load(&r.builder, scale), "scale");
            rewrite_replace(&r, build_binary(&r.builder, OP_SCALE, seed, factor));
        }
    }
    Builder close = append_to(program, REGION_CLOSE);
    build_report(&close, REPORT_LOSS_SCALE, build_load(&close, scale), NONE);
    return true;
}
