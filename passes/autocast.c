// Makes each product of `forward` round its operands and its result to the program's precision, by
// casts that autodiff then carries over to the gradients. Everything else stays in f32.
#include "passes/passes.h"
#include "passes/rewrite.h"

static void cast_products(Program *program, Region region, DType precision) {
    for (Rewrite r = rewrite_begin(program, &program->regions[region]); rewrite_next(&r);) {
        if (r.node.op != OP_MATMUL || r.node.attributes[0] != 0) {
            continue;
        }
        NodeId left = build_cast(&r.builder, r.node.operands[0], precision);
        NodeId right = build_cast(&r.builder, r.node.operands[1], precision);
        NodeId product = build_matmul(&r.builder, left, right, precision);
        rewrite_replace(&r, build_cast(&r.builder, product, r.node.type.dtype));
    }
}

bool autocast(Program *program, Error *error) {
    (void)error;
    cast_products(program, REGION_INIT, DTYPE_F32);
    cast_products(program, REGION_MICRO, program->settings.precision);
    cast_products(program, REGION_CLOSE, DTYPE_F32);
    cast_products(program, REGION_EVAL, program->settings.precision);
    return true;
}
