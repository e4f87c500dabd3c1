// Ranks stay equal if nothing that a rank has for itself reaches a variable when the window closes.
// A rank has for itself its number, its micro-batch, and whatever `micro` writes, until a `combine`
// or an `agree` makes that common. A collective's result is always common.
//
// A program without VARIABLE_RANKS runs on one rank only, and has nothing to prove.
#include "passes/sharding.h"
#include "passes/verify_protocol.h"

#define REFUSE(error, node, ...) FAIL_AT(error, (node)->origin, __VA_ARGS__)

typedef struct {
    const Program *program;
    bool *is_own;        // By variable.
    VariableId *sources; // By node: a rank's own variable that it depends on, or NONE.
    bool has_stored;
} Ranks;

static const char *name_of(const Program *program, VariableId id) {
    return program->variables.items[id].name;
}

static bool joins_ranks(const Node *node) {
    return node->op == OP_COMBINE || node->op == OP_AGREE;
}

static bool check_placement(const Program *program, Region region, Error *error) {
    const Graph *graph = &program->regions[region];
    for (const Node *node = graph->items; node < graph->items + graph->count; node++) {
        if (joins_ranks(node) && region != REGION_CLOSE) {
            return REFUSE(error, node,
                          "only some ranks would reach this `%s`: one that has run out of data "
                          "skips `%s`, and the others would wait for ever. Move it to the "
                          "beginning of `close`, which every rank runs once in each window",
                          op_info(node->op)->name, region_name(region));
        }
        if (node->op == OP_COMBINE && node->operand_count) {
            return REFUSE(error, node,
                          "only some ranks would reach this `combine`: where its condition fails "
                          "on one, the others would wait for ever. Remove the `if`, and test the "
                          "sum instead");
        }
    }
    return true;
}

static bool check_joining(Ranks *ranks, const Node *node, Error *error) {
    const char *op = op_info(node->op)->name;
    const char *name = name_of(ranks->program, node->variable);
    if (!ranks->is_own[node->variable]) {
        return REFUSE(error, node, "@%s is the same on all ranks already%s. Remove this `%s`", name,
                      node->op == OP_COMBINE ? ", and would be summed across them twice" : "", op);
    }
    if (ranks->has_stored) {
        return REFUSE(error, node, "`%s` comes after a store. Move it to the beginning of `close`",
                      op);
    }
    ranks->is_own[node->variable] = false;
    return true;
}

static bool check_node(Ranks *ranks, const Node *node, VariableId *source, Error *error) {
    const Program *program = ranks->program;
    if (node->op == OP_LOAD && ranks->is_own[node->variable]) {
        *source = node->variable;
        if (role_accumulates(program->variables.items[*source].role)) {
            return REFUSE(error, node,
                          "@%s is not summed across ranks, so each would judge and apply only its "
                          "own part. Put `combine @%s` at the beginning of `close`",
                          name_of(program, *source), name_of(program, *source));
        }
    }
    for (int i = 0; i < node->operand_count && !op_is_collective(node->op); i++) {
        *source = *source == NONE ? ranks->sources[node->operands[i]] : *source;
    }
    if (op_is_effect(node->op) && *source != NONE) {
        return REFUSE(error, node,
                      "the ranks would drift apart: this depends on @%s, which each has for "
                      "itself. Take it through `sum_ranks` or `max_ranks` first",
                      name_of(program, *source));
    }
    ranks->has_stored |= node->op == OP_STORE;
    return !joins_ranks(node) || check_joining(ranks, node, error);
}

static bool check_close(const Program *program, Error *error) {
    const Graph *close = &program->regions[REGION_CLOSE];
    Ranks ranks = {.program = program,
                   .is_own = program_find_written(program, REGION_MICRO),
                   .sources = new_id_map(program->scratch, close->count)};
    for (VariableId id = 0; id < program->variables.count; id++) {
        ranks.is_own[id] |= program->variables.items[id].role == ROLE_BATCH ||
                            id == program_find(program, VARIABLE_RANK);
    }
    for (NodeId id = 0; id < close->count; id++) {
        if (!check_node(&ranks, &close->items[id], &ranks.sources[id], error)) {
            return false;
        }
    }
    return true;
}

bool verify_ranks(const Program *program, Error *error) {
    for (int region = 0; region < REGION_COUNT; region++) {
        if (!check_placement(program, (Region)region, error)) {
            return false;
        }
    }
    if (program_find(program, VARIABLE_RANKS) == NONE) {
        return true;
    }
    bool is_ready_to_shard = program->stage == STAGE_COUNT - 1 && program_shards(program) > 1;
    return check_close(program, error) && (!is_ready_to_shard || sharding_create(program, error));
}
