#include "passes/rewrite.h"

Rewrite rewrite_begin(Program *program, Graph *graph) {
    Rewrite rewrite = {
        .builder = {.program = program, .graph = graph},
        .old = *graph,
        .moved = new_id_map(program->scratch, graph->count),
        .at = NONE,
        .settled = true,
    };
    int32_t capacity = graph->count + graph->count / 4;
    *graph = (Graph){.items = NEW(program->scratch, Node, capacity), .capacity = capacity};
    return rewrite;
}

// What these passes and the planner build stands for the current node, and adds nothing to the
// step.
static bool only_restates(Stage stage) {
    return stage == STAGE_LAYOUT || stage == STAGE_SIMPLIFY;
}

static void stand_for(Rewrite *rewrite, const Node *node) {
    rewrite->builder.origin = node->origin;
    rewrite->builder.segment = node->segment;
}

bool rewrite_next(Rewrite *rewrite) {
    if (!rewrite->settled) {
        rewrite_keep(rewrite);
    }
    if (rewrite->at + 1 == rewrite->old.count) {
        stand_for(rewrite, &(Node){0});
        return false;
    }
    Node node = rewrite->old.items[++rewrite->at];
    rewrite->operands.count = 0;
    for (int i = 0; i < node.operand_count; i++) {
        PUSH(rewrite->builder.program->arena, rewrite->operands, rewrite->moved[node.operands[i]]);
    }
    node.operands = rewrite->operands.items;
    rewrite->node = node;
    stand_for(rewrite, &node);
    rewrite->builder.maker = only_restates(rewrite->builder.program->stage) ? node.maker : 0;
    rewrite->settled = false;
    return true;
}

NodeId rewrite_keep(Rewrite *rewrite) {
    rewrite_replace(rewrite, build_node(&rewrite->builder, rewrite->node));
    return rewrite->moved[rewrite->at];
}

void rewrite_replace(Rewrite *rewrite, NodeId id) {
    rewrite->moved[rewrite->at] = id;
    rewrite->settled = true;
}

void rewrite_through(Rewrite *rewrite, NodeId last) {
    while (rewrite->at < last && rewrite_next(rewrite)) {
        rewrite_keep(rewrite);
    }
    stand_for(rewrite, &(Node){0});
}

void rewrite_through_last(Rewrite *rewrite, Op op) {
    rewrite_through(rewrite, graph_find_last(&rewrite->old, op));
}

void rewrite_finish(Rewrite *rewrite) {
    while (rewrite_next(rewrite)) {
    }
}

Builder append_to(Program *program, Region region) {
    return (Builder){.program = program, .graph = &program->regions[region]};
}

VariableId declare_scalar(Program *program, const char *name, Role role, DType dtype,
                          double first) {
    VariableId variable = program_add_variable(program, name, role, type_scalar(dtype));
    Builder init = append_to(program, REGION_INIT);
    build_store(&init, variable, build_scalar(&init, dtype, first), NONE);
    return variable;
}

void build_report(Builder *builder, const char *name, NodeId value, NodeId condition) {
    VariableId report = program_find(builder->program, name);
    if (report == NONE) {
        report = program_add_variable(builder->program, name, ROLE_REPORT, type_scalar(DTYPE_F64));
    }
    build_store(builder, report, build_cast(builder, value, DTYPE_F64), condition);
}
