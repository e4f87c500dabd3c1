// Makes each product of `forward` round its operands and its result to the program's precision, by
// casts that autodiff then carries over to the gradients. Everything else stays in f32.
#include "ir/attention.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

static NodeId cast_attention(Rewrite *r, DType precision) {
    for (int i = OPERAND_Q; i <= OPERAND_V; i++) {
        r->operands.items[i] = build_cast(&r->builder, r->node.operands[i], precision);
    }
    Node node = r->node;
    node.type.dtype = precision;
    return build_cast(&r->builder, build_node(&r->builder, node), r->node.type.dtype);
}

static void cast_products(Program *program, Region region, DType precision) {
    for (Rewrite r = rewrite_begin(program, &program->regions[region]); rewrite_next(&r);) {
        if (r.node.op == OP_ATTENTION) {
            rewrite_replace(&r, cast_attention(&r, precision));
        }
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
