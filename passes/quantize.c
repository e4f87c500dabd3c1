// Gives each parameter that is marked as NF4 two `packed` variables, its codes and its scales. What
// stored the parameter encodes it into those, and what loaded it decodes them. The parameter keeps
// its name and its shape, and takes no memory.
#include "base/nf4.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/view_chains.h"

typedef struct {
    VariableId codes, scales;
} Parts;

static VariableId declare_part(Program *program, VariableId owner, const char *prefix, Type type) {
    Variable parameter = program->variables.items[owner];
    const char *name = arena_format(program->arena, "%s%s", prefix, parameter.name);
    VariableId part = program_add_variable(program, name, ROLE_PACKED, type);
    program->variables.items[part].owner = owner;
    program->variables.items[part].origin = parameter.origin;
    return part;
}

// The code of each share of a scale, as u8.
static NodeId build_codes(Builder *builder, NodeId shares) {
    NodeId code = build_constant(builder, type_of(builder, shares), NF4_LEVELS - 1);
    for (int level = NF4_LEVELS - 2; level >= 0; level--) {
        NodeId is_below = build_with(builder, OP_LESS_EQUAL, shares, nf4_threshold(level));
        code = build_where(builder, is_below, build_scalar(builder, DTYPE_F32, level), code);
    }
    return build_cast(builder, code, DTYPE_U8);
}

static NodeId build_pairs(Builder *builder, NodeId codes, int64_t pairs) {
    codes = build_reshape(builder, codes, TYPE(DTYPE_U8, type_elements(type_of(builder, codes))));
    NodeId halves[2];
    for (int i = 0; i < 2; i++) {
        NodeId every_other = build_slice(builder, codes, (Range){0, i, 2, pairs});
        halves[i] = build_cast(builder, every_other, DTYPE_I32);
    }
    NodeId high = build_with(builder, OP_MULTIPLY, halves[0], NF4_LEVELS);
    return build_cast(builder, build_binary(builder, OP_ADD, high, halves[1]), DTYPE_U8);
}

// As nf4_encode does it.
static void store_encoded(Builder *builder, Parts parts, NodeId x, NodeId condition) {
    int64_t count = type_elements(type_of(builder, x));
    int64_t blocks = ceil_divide(count, NF4_BLOCK);
    x = build_reshape(builder, x, TYPE(DTYPE_F32, count));
    x = build_pad(builder, x, build_scalar(builder, DTYPE_F32, 0),
                  (Range){0, 0, 1, blocks * NF4_BLOCK});
    x = build_reshape(builder, x, TYPE(DTYPE_F32, blocks, NF4_BLOCK));
    NodeId scales =
        build_reduce(builder, OP_MAX, build_unary(builder, OP_ABS, x), TYPE(DTYPE_F32, blocks, 1));
    NodeId divisors = build_with(builder, OP_MAXIMUM, scales, NF4_LEAST_SCALE);
    NodeId factors =
        build_binary(builder, OP_DIVIDE, build_scalar(builder, DTYPE_F32, 1), divisors);
    factors = build_expand(builder, factors, type_of(builder, x));
    NodeId codes = build_codes(builder, build_binary(builder, OP_MULTIPLY, x, factors));
    build_store(builder, parts.codes, build_pairs(builder, codes, ceil_divide(count, 2)),
                condition);
    build_store(builder, parts.scales, build_reshape(builder, scales, nf4_scales_type(count)),
                condition);
}

static NodeId build_decoded(Builder *builder, Parts parts, Type type, bool is_transposed) {
    NodeId codes = build_load(builder, parts.codes);
    NodeId scales = build_load(builder, parts.scales);
    Node node = {.op = OP_DECODE_NF4, .type = type, OPERANDS(codes, scales)};
    if (!is_transposed) {
        return build_node(builder, node);
    }
    node.type = TYPE(type.dtype, type.sizes[1], type.sizes[0]);
    return build_transpose(builder, build_node(builder, node));
}

// Decoding rounds for itself, so that a product can read the codes with nothing stored between.
static void round_in_decoding(Rewrite *r) {
    Node base = *node_at(&r->builder, skip_views(r->builder.graph, r->node.operands[0]));
    if (base.op == OP_DECODE_NF4 && base.type.dtype == DTYPE_F32) {
        base.type.dtype = r->node.type.dtype;
        NodeId rounded = build_node(&r->builder, base);
        rewrite_replace(r, build_same_views(&r->builder, r->node.operands[0], rounded));
    }
}

static void use_parts(Rewrite *r, Parts parts, bool is_transposed) {
    Builder *builder = &r->builder;
    if (r->node.op == OP_LOAD) {
        rewrite_replace(r, build_decoded(builder, parts, r->node.type, is_transposed));
        return;
    }
    NodeId x = is_transposed ? build_transpose(builder, r->node.operands[0]) : r->node.operands[0];
    store_encoded(builder, parts, x, r->node.operand_count == 2 ? r->node.operands[1] : NONE);
    rewrite_replace(r, NONE);
}

bool quantize(Program *program, Error *error) {
    (void)error;
    int32_t count = program->variables.count;
    Parts *parts = NEW(program->scratch, Parts, count);
    for (VariableId id = 0; id < count; id++) {
        if (program->variables.items[id].packing) {
            int64_t elements = type_elements(program->variables.items[id].type);
            parts[id].codes = declare_part(program, id, CODES_PREFIX, nf4_codes_type(elements));
            parts[id].scales = declare_part(program, id, SCALES_PREFIX, nf4_scales_type(elements));
        }
    }
    for (int region = 0; region < REGION_COUNT && program->variables.count > count; region++) {
        for (Rewrite r = rewrite_begin(program, &program->regions[region]); rewrite_next(&r);) {
            WeightPacking packing = op_names_variable(r.node.op)
                                        ? program->variables.items[r.node.variable].packing
                                        : UNPACKED;
            if (packing) {
                use_parts(&r, parts[r.node.variable], packing == PACKED_NF4_TRANSPOSED);
            } else if (r.node.op == OP_CAST && dtype_is_narrow(r.node.type.dtype)) {
                round_in_decoding(&r);
            }
        }
    }
    return true;
}
