// Resolves the name of a value: among the locals, then at the top level, then among the built-in
// ones. The library does not see the model's top level.
#include "base/integer.h"
#include "base/spelling.h"
#include "ir/language/expander.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    Value value;
} constants[] = {
    {"none", {.kind = VALUE_NONE}},
    {"true", {.kind = VALUE_BOOL, .integer = 1}},
    {"false", {.kind = VALUE_BOOL, .integer = 0}},
    {"inf", {.kind = VALUE_REAL, .real = INFINITY}},
    {"pi", {.kind = VALUE_REAL, .real = M_PI}},
    {"bool", {.kind = VALUE_TYPE, .dtype = DTYPE_BOOL}},
    {"u8", {.kind = VALUE_TYPE, .dtype = DTYPE_U8}},
    {"i32", {.kind = VALUE_TYPE, .dtype = DTYPE_I32}},
    {"f16", {.kind = VALUE_TYPE, .dtype = DTYPE_F16}},
    {"bf16", {.kind = VALUE_TYPE, .dtype = DTYPE_BF16}},
    {"f32", {.kind = VALUE_TYPE, .dtype = DTYPE_F32}},
    {"nf4", {.kind = VALUE_STRING, .string = "nf4"}},
};

static Value read_training(Expander *expander) {
    return bool_value(is_training(expander));
}

static Value read_step(Expander *expander) {
    return tensor_value(expander->now.step);
}

static Value read_total_steps(Expander *expander) {
    return tensor_value(expander->now.total_steps);
}

// Each mention has a load of its own, whose origin tells mask_rows which function reads `rows`.
static Value read_rows(Expander *expander) {
    VariableId rows = program_find(expander->program, VARIABLE_ROWS);
    return tensor_value(build_load(builder_of(expander), rows));
}

static const struct {
    const char *name;
    Value (*read)(Expander *expander);
} readers[] = {
    {"training", read_training},
    {"step", read_step},
    {"total_steps", read_total_steps},
    {"rows", read_rows},
};

static bool varies(Expander *expander, Value value) {
    count_steps(expander, 1);
    for (int32_t i = 0; value.kind == VALUE_LIST && i < value.list->count; i++) {
        if (varies(expander, value.list->items[i])) {
            return true;
        }
    }
    return value.kind == VALUE_TENSOR && facts_of(expander, value.node)->varies;
}

static Binding run_declaration(Expander *expander, const Statement *statement, bool is_const) {
    if (is_const) {
        Value value = evaluate_expression(expander, statement->value);
        move_to(expander, statement->offset);
        if (varies(expander, value)) {
            fail_here(
                expander,
                "the const '%s' depends on a value that is known only at run time; compute it in "
                "'forward', or keep random numbers in a 'state'",
                statement->name.text);
        }
        return (Binding){.kind = BINDING_VALUE, .value = value};
    }
    if (statement->kind == STATEMENT_CALL) {
        run_call(expander, statement->value);
        return (Binding){.kind = BINDING_VALUE};
    }
    VariableId variable = statement->kind == STATEMENT_INPUT ? declare_input(expander, statement)
                                                             : declare_kept(expander, statement);
    return (Binding){.kind = BINDING_VARIABLE, .variable = variable};
}

void run_global(Expander *expander, Global *global) {
    if (global->binding.kind != BINDING_UNBOUND) {
        return;
    }
    if (global->started) {
        fail_here(expander, "'%s' is defined in terms of itself", global->statement->name.text);
    }
    global->started = true;
    const Statement *statement = global->define ? global->define : global->statement;
    Frame *outer = expander->frame;
    Frame frame = new_frame(expander, statement, PURPOSE_DECLARATION);
    Global *declaring = expander->declaring;
    expander->frame = &frame;
    expander->declaring = global;
    global->binding =
        run_declaration(expander, statement, global->statement->kind == STATEMENT_CONST);
    add_causes(expander, &global->sources, global->binding.value.causes);
    global->binding.value.causes = global->itself;
    expander->declaring = declaring;
    expander->frame = outer;
}

static const Binding *find_local(const Expander *expander, Name name) {
    const Binding *local = name.slot == NONE ? NULL : &expander->frame->locals[name.slot];
    return local && local->kind != BINDING_UNBOUND ? local : NULL;
}

const Binding *find_binding(Expander *expander, Name name) {
    const Binding *local = find_local(expander, name);
    if (local || expander->frame->place.source->is_library) {
        return local;
    }
    Global *global = find_global(&expander->model, name.text);
    if (!global) {
        return NULL;
    }
    run_global(expander, global);
    return &global->binding;
}

static Spelling spell_name(Expander *expander, const char *name) {
    Spelling spelling = {.wanted = name};
    const Frame *frame = expander->frame;
    const Routine *routine = frame->statement->routine;
    for (int32_t slot = 0; routine && slot < routine->locals.count; slot++) {
        if (frame->locals[slot].kind != BINDING_UNBOUND) {
            spelling_consider(&spelling, routine->locals.items[slot]);
        }
    }
    for (int32_t i = 0; i < expander->model.globals.count; i++) {
        const char *global = expander->model.globals.items[i]->statement->name.text;
        if (global) {
            spelling_consider(&spelling, global);
        }
    }
    for (int i = 0; i < COUNT_OF(constants); i++) {
        spelling_consider(&spelling, constants[i].name);
    }
    for (int i = 0; i < COUNT_OF(readers); i++) {
        spelling_consider(&spelling, readers[i].name);
    }
    return spelling;
}

static _Noreturn void refuse_name(Expander *expander, const char *name) {
    VariableId variable = program_find(expander->program, name);
    if (variable != NONE && expander->program->variables.items[variable].origin) {
        fail_here(
            expander,
            "'%s' is not visible here; declare it at the top level to use it in several places",
            name);
    }
    if (visible_function(expander, name)) {
        fail_here(expander, "unknown name '%s'; there is a function %s(...), but no such value",
                  name, name);
    }
    if (strcmp(name, "batch") == 0) {
        fail_here(expander,
                  "unknown name 'batch'; give the rows of a micro-batch as 'const batch = 32'");
    }
    Spelling spelling = spell_name(expander, name);
    const char *dot = strrchr(name, '.');
    if (dot && !(spelling.nearest && strchr(spelling.nearest, '.'))) {
        const char *advice = advice_on_name(HABIT_VALUE, dot + 1);
        fail_here(expander, "unknown name '%s': there are no modules or attributes; %s", name,
                  advice ? advice : advise_on_function(expander, dot + 1, "write a plain name"));
    }
    fail_here(expander, "unknown name '%s'; %s", name,
              advise_on(expander, HABIT_VALUE, &spelling,
                        "bind it before this line, pass it in, or make it a 'const'"));
}

Value read_name(Expander *expander, Name name) {
    const Binding *binding = find_binding(expander, name);
    if (binding) {
        return binding->kind == BINDING_VALUE
                   ? binding->value
                   : tensor_value(read_variable(expander, binding->variable));
    }
    for (int i = 0; i < COUNT_OF(constants); i++) {
        if (strcmp(constants[i].name, name.text) == 0) {
            return constants[i].value;
        }
    }
    for (int i = 0; i < COUNT_OF(readers); i++) {
        if (strcmp(readers[i].name, name.text) == 0) {
            return readers[i].read(expander);
        }
    }
    refuse_name(expander, name.text);
}

void bind_value(Expander *expander, Name name, Value value) {
    expander->frame->locals[name.slot] =
        (Binding){.kind = BINDING_VALUE, .offset = name.offset, .value = value};
}
