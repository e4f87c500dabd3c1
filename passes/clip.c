// Puts the `clip` setting between the unscaled gradients and the optimizer. The norm that the
// window reports stays that of the gradients before clipping.
#include "passes/passes.h"
#include "passes/rewrite.h"

// min(1, limit / (norm + 1e-6)), in f64 because a norm of finite f32 values need not fit f32.
static NodeId build_norm_factor(Builder *builder, NodeId norm, Clip setting) {
    if (setting.kind == CLIP_BY_MAX_NORM) {
        Node largest = *node_at(builder, norm);
        largest.attributes[0] = 0;
        largest.label = "max_norm";
        norm = build_node(builder, largest);
    }
    NodeId limit = build_scalar(builder, DTYPE_F64, setting.limit);
    NodeId ratio = build_binary(builder, OP_DIVIDE, limit, build_with(builder, OP_ADD, norm, 1e-6));
    NodeId factor = build_cast(builder, build_with(builder, OP_MINIMUM, ratio, 1), DTYPE_F32);
    return build_label(builder, factor, "clip_factor");
}

// Of each slice along axis 0, or of a vector as a whole.
static NodeId build_slice_norms(Builder *builder, NodeId x) {
    Type slices = type_of(builder, x);
    for (int axis = slices.rank > 1; axis < slices.rank; axis++) {
        slices.sizes[axis] = 1;
    }
    NodeId wide = build_cast(builder, x, DTYPE_F64);
    NodeId squares = build_binary(builder, OP_MULTIPLY, wide, wide);
    return build_unary(builder, OP_SQRT, build_reduce(builder, OP_SUM, squares, slices));
}

static NodeId build_ratio_factors(Builder *builder, NodeId gradient, Clip setting) {
    VariableId accumulator = node_at(builder, node_at(builder, gradient)->operands[0])->variable;
    NodeId parameter = build_load(builder, builder->program->variables.items[accumulator].owner);
    NodeId allowed = build_slice_norms(builder, parameter);
    allowed = build_with(builder, OP_MAXIMUM, allowed, setting.eps);
    allowed = build_with(builder, OP_MULTIPLY, allowed, setting.limit);
    NodeId norms = build_slice_norms(builder, gradient);
    NodeId too_long = build_binary(builder, OP_LESS, allowed, norms);
    NodeId ratios = build_binary(builder, OP_DIVIDE, allowed, norms);
    NodeId factors = build_cast(builder, build_masked(builder, too_long, ratios, 1), DTYPE_F32);
    return build_expand(builder, factors, type_of(builder, gradient));
}

bool clip(Program *program, Error *error) {
    Clip setting = program->settings.clip;
    if (setting.kind == CLIP_NONE) {
        return true;
    }
    Rewrite r = rewrite_begin(program, &program->regions[REGION_CLOSE]);
    Builder *builder = &r.builder;
    rewrite_through_last(&r, OP_NORM);
    if (r.at == NONE) {
        return FAIL(error, "`close` has no `norm` of the gradients, after which to clip them");
    }
    NodeId shared = NONE;
    if (setting.kind == CLIP_BY_VALUE) {
        shared = build_scalar(builder, DTYPE_F32, setting.limit);
    } else if (setting.kind != CLIP_BY_RATIO) {
        shared = build_norm_factor(builder, r.moved[r.at], setting);
    }
    for (NodeId id = 0; id < r.at; id++) {
        if (r.old.items[id].op == OP_UNSCALE) {
            NodeId gradient = r.moved[id];
            builder->origin = r.old.items[id].origin;
            NodeId by = shared == NONE ? build_ratio_factors(builder, gradient, setting) : shared;
            Op op = setting.kind == CLIP_BY_VALUE ? OP_CLIP_VALUE : OP_CLIP;
            r.moved[id] = build_binary(builder, op, gradient, by);
        }
    }
    rewrite_finish(&r);
    return true;
}
