// Keeps a moving average of each parameter and state that a window can change. It moves once per
// applied window, after the update, and starts from the tensor's first or loaded value.
#include "passes/passes.h"
#include "passes/rewrite.h"

static VariableId declare_average(Program *program, VariableId owner) {
    Variable tensor = program->variables.items[owner];
    Type type = dtype_is_real(tensor.type.dtype) ? type_with(tensor.type, DTYPE_F32) : tensor.type;
    const char *name = arena_format(program->arena, EMA_PREFIX "%s", tensor.name);
    VariableId average = program_add_variable(program, name, ROLE_EMA, type);
    program->variables.items[average].owner = owner;
    Builder init = append_to(program, REGION_INIT);
    build_store(&init, average, build_cast(&init, build_load(&init, owner), type.dtype), NONE);
    return average;
}

// Integers are copied, not averaged.
static void move_average(Builder *builder, VariableId owner, NodeId share, NodeId ok) {
    VariableId average = declare_average(builder->program, owner);
    NodeId value = build_load(builder, owner);
    if (dtype_is_real(type_of(builder, value).dtype)) {
        NodeId old = build_load(builder, average);
        NodeId gap = build_binary(builder, OP_SUBTRACT, build_cast(builder, value, DTYPE_F32), old);
        value = build_binary(builder, OP_ADD, old, build_binary(builder, OP_MULTIPLY, gap, share));
    }
    build_store(builder, average, value, ok);
}

bool keep_averages(Program *program, Error *error) {
    (void)error;
    Graph *close = &program->regions[REGION_CLOSE];
    VariableId decay = program_find(program, REPORT_EMA_DECAY);
    NodeId verdict = graph_find(close, OP_VERDICT);
    if (decay == NONE || verdict == NONE) {
        return true;
    }
    Rewrite r = rewrite_begin(program, close);
    Builder *builder = &r.builder;
    rewrite_through_last(&r, OP_STORE);
    NodeId one = build_scalar(builder, DTYPE_F64, 1);
    NodeId share = build_binary(builder, OP_SUBTRACT, one, build_load(builder, decay));
    share = build_label(builder, build_cast(builder, share, DTYPE_F32), "ema_share");

    bool *averaged = NEW(program->scratch, bool, program->variables.count);
    for (NodeId id = verdict; id <= r.at; id++) {
        const Node *node = &r.old.items[id];
        Role role =
            node->op == OP_STORE ? program->variables.items[node->variable].role : ROLE_REPORT;
        if ((role == ROLE_PARAMETER || role == ROLE_STATE) && !averaged[node->variable]) {
            averaged[node->variable] = true;
            builder->origin = node->origin;
            move_average(builder, node->variable, share, r.moved[verdict]);
        }
    }
    rewrite_finish(&r);
    return true;
}
