// Replaces each `check_index` by a selection that makes a bad index 0, and records the first bad
// one on the device: for training in counters that the close reports and resets, for evaluation
// among the results, and for first values in the report. The skip pass turns a record into the
// outcome `bad_index`.
#include "ir/rows.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

enum {
    FIELD_SITE,
    FIELD_POSITION,
    FIELD_VALUE,
    FIELD_MICRO,
    FIELD_COUNT
};

static const char *const field_names[FIELD_COUNT] = {FAULT_SITE, FAULT_POSITION, FAULT_VALUE,
                                                     FAULT_MICRO};

static VariableId record_field(Program *program, Region region, int field) {
    const char *prefix = region == REGION_EVAL   ? RESULT_PREFIX
                         : region == REGION_INIT ? REPORT_PREFIX
                                                 : RESERVED_PREFIX;
    const char *name = arena_format(program->arena, "%s%s", prefix, field_names[field]);
    VariableId variable = program_find(program, name);
    if (variable != NONE) {
        return variable;
    }
    if (region == REGION_EVAL || region == REGION_INIT) {
        Role role = region == REGION_EVAL ? ROLE_RESULT : ROLE_REPORT;
        return program_add_variable(program, name, role, type_scalar(DTYPE_F64));
    }
    return declare_scalar(program, name, ROLE_COUNTER, DTYPE_F64, 0);
}

// For each node, an integer input that it is computed from, or NONE.
static VariableId *trace_inputs(const Program *program, const Graph *graph) {
    VariableId *inputs = new_id_map(program->scratch, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op == OP_LOAD && node->variable != program_find(program, VARIABLE_ROWS)) {
            Role role = program->variables.items[node->variable].role;
            inputs[id] = role == ROLE_BATCH || role == ROLE_INPUT ? node->variable : NONE;
        }
        // Last to first, so that the values of a `where` count before its condition.
        for (int i = node->operand_count - 1; i >= 0 && inputs[id] == NONE; i--) {
            inputs[id] = inputs[node->operands[i]];
        }
    }
    return inputs;
}

static int32_t add_site(Program *program, const Node *check, VariableId input, Rows rows) {
    IndexSite site = {
        .input = input == NONE ? "" : program->variables.items[input].name,
        .location = origin_location(program->arena, check->origin),
        .limit = check->attributes[0],
        .row_size = rows.kind == ROWS_TRACED ? rows.stride : 0,
    };
    if (input != NONE && program->variables.items[input].role == ROLE_BATCH &&
        program->settings.batch == 1) {
        site.row_size = type_elements(check->type);
    }
    PUSH(program->arena, program->sites, site);
    return program->sites.count;
}

// Fills in the position and the value of the first bad index, and returns whether there is one.
static NodeId locate(Builder *builder, NodeId index, NodeId in_range, NodeId *fields) {
    Type shape = type_of(builder, index);
    int64_t count = type_elements(shape);
    NodeId positions = build_reshape(builder, build_iota(builder, count), shape);
    NodeId bad = build_unary(builder, OP_NOT, in_range);
    NodeId first =
        build_reduce_all(builder, OP_MIN, build_masked(builder, bad, positions, (double)count));
    NodeId is_first = build_binary(builder, OP_EQUAL, positions, first);
    fields[FIELD_POSITION] = first;
    fields[FIELD_VALUE] =
        build_reduce_all(builder, OP_SUM, build_masked(builder, is_first, index, 0));
    return build_with(builder, OP_LESS, first, (double)count);
}

// A rank may see only its share of the indices, and ranks can join nothing of a rule but a test.
static NodeId detect(Builder *builder, NodeId in_range, NodeId *fields) {
    fields[FIELD_POSITION] = fields[FIELD_VALUE] = build_scalar(builder, DTYPE_F64, NAN);
    NodeId marks = build_masked(builder, in_range, build_scalar(builder, DTYPE_F32, 0), NAN);
    Node test = {.op = OP_ALL_FINITE, .type = type_scalar(DTYPE_BOOL), OPERANDS(marks)};
    return build_unary(builder, OP_NOT, build_node(builder, test));
}

static void build_record(Builder *builder, Region region, int32_t site, NodeId index,
                         NodeId in_range) {
    Program *program = builder->program;
    NodeId fields[FIELD_COUNT];
    NodeId found = region == REGION_CLOSE && program->settings.optimizer_shards > 1
                       ? detect(builder, in_range, fields)
                       : locate(builder, index, in_range, fields);
    fields[FIELD_SITE] = build_scalar(builder, DTYPE_I32, site);
    fields[FIELD_MICRO] = region == REGION_MICRO || region == REGION_EVAL
                              ? build_load_named(builder, VARIABLE_MICRO)
                              : build_scalar(builder, DTYPE_I32, -1);

    NodeId recorded = build_load(builder, record_field(program, region, FIELD_SITE));
    NodeId is_free = build_with(builder, OP_EQUAL, recorded, 0);
    NodeId wanted =
        build_label(builder, build_binary(builder, OP_AND, is_free, found), "bad_index");
    for (int field = 0; field < FIELD_COUNT; field++) {
        NodeId value = build_cast(builder, fields[field], DTYPE_F64);
        build_store(builder, record_field(program, region, field), value, wanted);
    }
}

static void check_region(Program *program, Region region) {
    Graph *graph = &program->regions[region];
    const Rows *rows = trace_rows(program, graph);
    const VariableId *inputs = trace_inputs(program, graph);
    for (Rewrite r = rewrite_begin(program, graph); rewrite_next(&r);) {
        if (r.node.op != OP_CHECK_INDEX) {
            continue;
        }
        Builder *builder = &r.builder;
        NodeId index = r.node.operands[0];
        NodeId above = build_binary(builder, OP_LESS, build_scalar(builder, DTYPE_I32, -1), index);
        NodeId below = build_with(builder, OP_LESS_EQUAL, index, (double)r.node.attributes[0] - 1);
        NodeId in_range = build_binary(builder, OP_AND, above, below);
        int32_t site = add_site(program, &r.node, inputs[r.at], rows[r.at]);
        build_record(builder, region, site, index, in_range);
        rewrite_replace(&r, build_masked(builder, in_range, index, 0));
    }
}

static void report_and_reset(Program *program) {
    Builder close = append_to(program, REGION_CLOSE);
    for (int field = 0; field < FIELD_COUNT; field++) {
        VariableId record = record_field(program, REGION_MICRO, field);
        const char *name = arena_format(program->arena, REPORT_PREFIX "%s", field_names[field]);
        build_report(&close, name, build_load(&close, record), NONE);
        build_store(&close, record, build_scalar(&close, DTYPE_F64, 0), NONE);
    }
}

// The verdict has to come after every check, and before every write that it guards.
static bool checks_come_first(const Program *program, Error *error) {
    const Graph *close = &program->regions[REGION_CLOSE];
    NodeId last = graph_find_last(close, OP_CHECK_INDEX);
    for (NodeId id = 0; id < last; id++) {
        const Node *node = &close->items[id];
        if (node->op == OP_STORE && program->variables.items[node->variable].role != ROLE_REPORT) {
            return FAIL_AT(error, node->origin,
                           "a bad index would not prevent this write to @%s. Move it after the "
                           "last `check_index` of `close`",
                           program->variables.items[node->variable].name);
        }
    }
    return true;
}

bool check_indices(Program *program, Error *error) {
    if (!checks_come_first(program, error)) {
        return false;
    }
    for (int region = 0; region < REGION_COUNT; region++) {
        check_region(program, (Region)region);
    }
    if (program_find(program, RESERVED_PREFIX FAULT_SITE) != NONE) {
        report_and_reset(program);
    }
    return true;
}
