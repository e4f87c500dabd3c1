// Expands a model, region by region: `forward` for training, `forward` for evaluation, and then the
// settings and the optimizer, which need to know every parameter. `init` grows all along.
#include "ir/expand.h"

#include "ir/language/expander.h"
#include "ir/language/marks.h"

#include <math.h>
#include <string.h>

static void declare_protocol(Program *program) {
    program_add_variable(program, VARIABLE_ROWS, ROLE_BATCH, type_scalar(DTYPE_I32));
    program_add_variable(program, VARIABLE_SEED, ROLE_CONTROL, type_scalar(DTYPE_I64));
    program_add_variable(program, VARIABLE_TOTAL_STEPS, ROLE_CONTROL, type_scalar(DTYPE_I32));
    program_add_variable(program, VARIABLE_LR_FACTOR, ROLE_CONTROL, type_scalar(DTYPE_F32));
    VariableId step =
        program_add_variable(program, VARIABLE_STEP, ROLE_STEP, type_scalar(DTYPE_I32));
    VariableId micro =
        program_add_variable(program, VARIABLE_MICRO, ROLE_COUNTER, type_scalar(DTYPE_I64));
    Builder init = {.program = program, .graph = &program->regions[REGION_INIT]};
    build_store(&init, step, build_scalar(&init, DTYPE_I32, 0), NONE);
    build_store(&init, micro, build_scalar(&init, DTYPE_I64, 0), NONE);
}

// Makes `frame` that of `forward`, and runs the top-level statements.
static void open_region(Expander *expander, Region region, Frame *frame) {
    RegionState *now = &expander->now;
    *now = (RegionState){.region = region, .root_entry = ++expander->entries};
    expander->builder.graph = &expander->program->regions[region];
    *frame = new_frame(expander, expander->model.forward, PURPOSE_FORWARD);
    expander->frame = frame;
    now->seed = build_load_named(builder_of(expander), VARIABLE_SEED);
    now->step = build_load_named(builder_of(expander), VARIABLE_STEP);
    now->total_steps = build_load_named(builder_of(expander), VARIABLE_TOTAL_STEPS);
    now->counter = region == REGION_CLOSE ? build_cast(builder_of(expander), now->step, DTYPE_I64)
                                          : build_load_named(builder_of(expander), VARIABLE_MICRO);
    Global **globals = expander->model.globals.items;
    for (int32_t i = 0; i < expander->model.globals.count; i++) {
        globals[i]->started = false;
        globals[i]->readings.count = 0;
        globals[i]->binding = (Binding){0};
    }
    for (int32_t i = 0; i < expander->model.globals.count; i++) {
        run_global(expander, globals[i]);
    }
}

// Returns the loss's values, or NONE for an inference program.
static NodeId expand_forward(Expander *expander) {
    run_routine(expander);
    const Frame *frame = expander->frame;
    int32_t slot = table_get(&frame->statement->routine->slots, "loss", strlen("loss"));
    bool has_loss = slot != NONE && frame->locals[slot].kind != BINDING_UNBOUND;
    if (!expander->model.optimizer) {
        if (!expander->now.results.count || has_loss) {
            fail_here(expander,
                      has_loss ? "the model has a loss but no 'optimizer'; add " USUAL_OPTIMIZER
                               : "'forward' gives neither a loss nor an output; write loss = ... "
                                 "or output y = ...");
        }
        return NONE;
    }
    if (!has_loss) {
        fail_here(expander,
                  "'forward' does not bind 'loss'%s; write loss = ..., with a value for each row",
                  expander->now.region == REGION_EVAL ? " when 'training' is false" : "");
    }
    move_to(expander, frame->locals[slot].offset);
    Value loss = read_name(expander, (Name){.text = "loss", .slot = slot});
    note_shaping(expander, loss);
    return emit_objective(expander, REPORT_LOSS, loss, "the loss");
}

// Leaves `trained` only on the parameters that a gradient reaches.
static void choose_trained(Expander *expander, NodeId loss) {
    Program *program = expander->program;
    const Graph *micro = &program->regions[REGION_MICRO];
    const bool *reached = graph_gradient_reach(expander->arena, micro, loss);
    bool *used = NEW(expander->arena, bool, program->variables.count);
    for (NodeId id = 0; id < micro->count; id++) {
        if (reached[id] && micro->items[id].op == OP_LOAD) {
            used[micro->items[id].variable] = true;
        }
    }
    const char *lack = "the model has no parameter to train";
    for (VariableId id = 0; id < program->variables.count; id++) {
        Variable *variable = &program->variables.items[id];
        if (variable->trained && !used[id]) {
            variable->trained = false;
            warn_once(expander, variable->origin,
                      arena_format(expander->arena,
                                   "the loss does not depend on '%s', so it is not trained",
                                   variable->name));
        }
        if (lack && variable->role == ROLE_PARAMETER) {
            lack = variable->trained ? NULL
                                     : "the loss depends on no trainable parameter; no gradient "
                                       "passes through argmax, a comparison, an integer or detach";
        }
    }
    if (lack) {
        stop_at(&expander->failure,
                program->variables.items[program_find(program, REPORT_LOSS)].origin, "%s", lack);
    }
}

// Returns the store of the parameter's new value, for the caller to add.
static Node expand_rule(Expander *expander, VariableId id, NodeId lr) {
    Variable parameter = expander->program->variables.items[id];
    Frame *outer = expander->frame;
    Frame frame = new_frame(expander, expander->model.optimizer, PURPOSE_OPTIMIZER);
    frame.place.scope = parameter.name;
    frame.entry = ++expander->entries;
    expander->frame = &frame;
    expander->updating = id;
    NodeId value = read_variable(expander, id);
    NodeId gradient = build_node(builder_of(expander),
                                 (Node){.op = OP_GRADIENT, .type = parameter.type, .variable = id});
    bind_arguments(expander,
                   (Value[]){tensor_value(value), tensor_value(gradient), tensor_value(lr)});
    Value result = run_routine(expander);
    if (!is_numeric(result) || !type_same_shape(value_type(expander, result), parameter.type)) {
        fail_here(expander,
                  "'optimizer' must return the parameter's new value, of type %s, not %s; end it "
                  "as in return adamw(p, g, lr)",
                  type_name(parameter.type).text, describe_value(expander, result));
    }
    NodeId updated = convert_value(expander, result, DTYPE_F32, "the new value");
    Node store = {.op = OP_STORE,
                  .variable = id,
                  .operand_count = 1,
                  .operands = arena_copy(expander->arena, &updated, sizeof updated),
                  .origin = origin_here(expander)};
    expander->updating = NONE;
    expander->frame = outer;
    return store;
}

static void expand_update(Expander *expander, NodeId lr) {
    Program *program = expander->program;
    Builder *builder = &expander->builder;
    builder->origin = origin_of(expander, expander->model.settings[SETTING_LR]);
    NodeId factor = build_load_named(builder, VARIABLE_LR_FACTOR);
    lr = build_binary(builder, OP_MULTIPLY, lr, factor);
    VariableId report =
        program_add_variable(program, REPORT_LR, ROLE_REPORT, type_scalar(DTYPE_F64));
    build_store(builder, report, build_cast(builder, lr, DTYPE_F64), NONE);
    Graph stores = {0};
    for (VariableId id = 0; id < report; id++) {
        if (program->variables.items[id].trained) {
            Node store = expand_rule(expander, id, lr);
            PUSH(expander->arena, stores, store);
        }
    }
    emit_stores(expander);
    for (int32_t i = 0; i < stores.count; i++) {
        build_node(builder, stores.items[i]);
    }
}

// A window closes after several micro-batches, or on a flush, so no one of them is at hand.
static void check_reads_no_rows(Expander *expander, const Graph *close) {
    for (NodeId id = 0; id < close->count; id++) {
        const Node *node = &close->items[id];
        for (int i = 0; i < node->operand_count; i++) {
            const Node *operand = &close->items[node->operands[i]];
            const Variable *variables = expander->program->variables.items;
            if (operand->op == OP_LOAD && variables[operand->variable].role == ROLE_BATCH) {
                const Variable *input = &variables[operand->variable];
                stop_at(&expander->failure, node->origin,
                        "'%s' belongs to one micro-batch, so the update cannot use it",
                        input->origin ? input->name : "rows");
            }
        }
    }
}

// A metric among the variables from `first` on exists only in evaluation, so a window has no value
// for it.
static void report_absent_metrics(Expander *expander, VariableId first) {
    for (VariableId id = first; id < expander->program->variables.count; id++) {
        if (expander->program->variables.items[id].role == ROLE_REPORT) {
            Builder *builder = builder_of(expander);
            build_store(builder, id, build_scalar(builder, DTYPE_F64, NAN), NONE);
        }
    }
}

static void expand_regions(Expander *expander, Frame *frame) {
    const Model *model = &expander->model;
    Program *program = expander->program;
    NodeId loss = NONE;
    if (model->optimizer) {
        open_region(expander, REGION_MICRO, frame);
        loss = expand_forward(expander);
        emit_stores(expander);
    }
    VariableId first_of_eval = program->variables.count;
    open_region(expander, REGION_EVAL, frame);
    expand_forward(expander);
    open_region(expander, REGION_CLOSE, frame);
    report_absent_metrics(expander, first_of_eval);
    NodeId lr = apply_settings(expander);
    if (model->optimizer) {
        if (lr == NONE) {
            stop_at(&expander->failure, origin_of(expander, model->optimizer),
                    "the setting 'lr' is missing; add train { lr = 1e-3 }");
        }
        choose_trained(expander, loss);
        expand_update(expander, lr);
    }
    for (VariableId id = 0; id < program->variables.count; id++) {
        program->variables.items[id].trained &= model->optimizer != NULL;
    }
    check_globs(expander);
    record_constants(expander);
    for (int region = 0; region < REGION_COUNT; region++) {
        graph_prune(expander->arena, &program->regions[region]);
    }
    check_reads_no_rows(expander, &program->regions[REGION_CLOSE]);
    mark_minded_rows(program);
    choose_quantized(expander);
}

Program *expand_model(Arena *arena, SourceSet *sources, const Strings *defines, Error *error) {
    Expander *expander = NEW(arena, Expander, 1);
    expander->arena = expander->cause_table.arena = arena;
    expander->sources = sources;
    expander->failure.error = error;
    expander->updating = NONE;
    expander->program = expander->builder.program = program_create(arena);
    expander->program->settings.batch = 1;
    if (setjmp(expander->failure.jump)) {
        close_configs(expander);
        return NULL;
    }
    load_model(expander, defines);
    choose_configs(expander);
    if (!expander->model.forward) {
        fail_here(expander, "%s has no 'forward' block", sources->files.items[0]->path);
    }
    declare_protocol(expander->program);
    expand_regions(expander, NEW(arena, Frame, 1));
    close_configs(expander);
    return expander->program;
}
