// Keeps parameters in 16 bits alone: all of them under `master_weights = false`, and otherwise the
// frozen ones that every use rounds anyway. An update is rounded up or down at random, in
// proportion to how near it lies, so that steps far below the spacing of the type still add up on
// average.
#include "passes/passes.h"
#include "passes/rewrite.h"

#include "base/random.h"

// Clears the mark of each parameter that the graph uses in any way but to round it to `precision`.
static void unmark_wide_uses(const Program *program, const Graph *graph, bool *narrow) {
    VariableId *moved = new_id_map(program->scratch, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        bool rounds = node->op == OP_CAST && node->type.dtype == program->settings.precision;
        moved[id] = node->op == OP_LOAD ? node->variable : NONE;
        for (int i = 0; i < node->operand_count && !rounds; i++) {
            VariableId variable = moved[node->operands[i]];
            if (op_is_view(node->op)) {
                moved[id] = variable;
            } else if (variable != NONE) {
                narrow[variable] = false;
            }
        }
    }
}

static bool *choose_narrow(const Program *program) {
    bool has_masters = !program->settings.no_master_weights;
    bool *narrow = NEW(program->scratch, bool, program->variables.count);
    for (VariableId id = 0; id < program->variables.count; id++) {
        const Variable *variable = &program->variables.items[id];
        narrow[id] = variable->role == ROLE_PARAMETER && variable->type.dtype == DTYPE_F32 &&
                     !(has_masters && variable->trained) && !variable->packing;
    }
    for (int region = 0; region < REGION_COUNT && has_masters; region++) {
        unmark_wide_uses(program, &program->regions[region], narrow);
    }
    return narrow;
}

// Gives an f32 that the 16-bit type holds exactly.
static NodeId build_random_rounding(Builder *builder, NodeId x, VariableId parameter, DType dtype) {
    NodeId spacing = build_unary(builder, OP_BINADE, x);
    spacing = build_with(builder, OP_MAXIMUM, spacing, dtype == DTYPE_F16 ? 0x1p-14 : 0x1p-126);
    spacing = build_with(builder, OP_MULTIPLY, spacing, dtype == DTYPE_F16 ? 0x1p-10 : 0x1p-7);
    NodeId steps = build_binary(builder, OP_DIVIDE, x, spacing);
    NodeId whole = build_unary(builder, OP_FLOOR, steps);
    NodeId fraction = build_binary(builder, OP_SUBTRACT, steps, whole);

    NodeId seed = build_load_named(builder, VARIABLE_SEED);
    NodeId step = build_cast(builder, build_load_named(builder, VARIABLE_STEP), DTYPE_I64);
    // The model's own streams are not negative.
    int64_t stream = -1 - random_name_hash(builder->program->variables.items[parameter].name, 0);
    Node random = {
        .op = OP_RANDOM, .type = type_of(builder, x), .attributes = {stream}, OPERANDS(seed, step)};
    NodeId rounds_up = build_binary(builder, OP_LESS, build_node(builder, random), fraction);
    whole = build_binary(builder, OP_ADD, whole, build_cast(builder, rounds_up, DTYPE_F32));
    return build_binary(builder, OP_MULTIPLY, whole, spacing);
}

static void narrow_region(Program *program, Region region, const bool *narrow) {
    DType dtype = program->settings.precision;
    for (Rewrite r = rewrite_begin(program, &program->regions[region]); rewrite_next(&r);) {
        if (r.node.op == OP_LOAD && narrow[r.node.variable]) {
            rewrite_replace(
                &r, build_cast(&r.builder, build_load(&r.builder, r.node.variable), DTYPE_F32));
        } else if (r.node.op == OP_STORE && narrow[r.node.variable]) {
            NodeId value = r.node.operands[0];
            if (region == REGION_CLOSE) {
                value = build_random_rounding(&r.builder, value, r.node.variable, dtype);
            }
            r.operands.items[0] = build_cast(&r.builder, value, dtype);
        }
    }
}

bool narrow_parameters(Program *program, Error *error) {
    (void)error;
    if (!dtype_is_narrow(program->settings.precision)) {
        return true;
    }
    const bool *narrow = choose_narrow(program);
    for (VariableId id = 0; id < program->variables.count; id++) {
        if (narrow[id]) {
            program->variables.items[id].type.dtype = program->settings.precision;
        }
    }
    for (int region = 0; region < REGION_COUNT; region++) {
        narrow_region(program, (Region)region, narrow);
    }
    return true;
}
