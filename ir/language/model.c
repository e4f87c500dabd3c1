// Gathers the declarations of the library, the model, its imports and the -D options.
#include "base/spelling.h"
#include "ir/language/expander.h"
#include "ir/language/library.h"

#include <inttypes.h>
#include <string.h>

const char *setting_name(Setting setting) {
    static const char *const names[] = {
#define X(id, name, fallback) name,
        SETTINGS(X)
#undef X
    };
    return names[setting];
}

// Returns NONE for a name that is no setting's.
static int find_setting(const char *name, Spelling *spelling) {
    for (int setting = 0; setting < SETTING_COUNT; setting++) {
        if (strcmp(setting_name((Setting)setting), name) == 0) {
            return setting;
        }
        spelling_consider(spelling, setting_name((Setting)setting));
    }
    return NONE;
}

Function *find_function(const Functions *functions, const char *name) {
    int32_t id = table_get(&functions->names, name, strlen(name));
    return id == NONE ? NULL : functions->list.items[id];
}

// The library keeps the names that start with an underscore to itself.
static bool is_private(const Function *function) {
    return function->declaration->source->is_library && function->declaration->name.text[0] == '_';
}

const Function *visible_function(const Expander *expander, const char *name) {
    const Function *standard = find_function(&expander->model.library, name);
    if (expander->frame->place.source->is_library) {
        return standard;
    }
    const Function *own = find_function(&expander->model.own, name);
    return own || !standard || is_private(standard) ? own : standard;
}

void consider_functions(Spelling *spelling, const Functions *functions) {
    for (int32_t i = 0; i < functions->list.count; i++) {
        if (!is_private(functions->list.items[i])) {
            spelling_consider(spelling, functions->list.items[i]->declaration->name.text);
        }
    }
}

Global *find_global(const Model *model, const char *name) {
    int32_t id = table_get(&model->global_names, name, strlen(name));
    return id == NONE ? NULL : model->globals.items[id];
}

static void check_first(Expander *expander, const Statement *earlier, const Statement *statement,
                        const char *name) {
    if (earlier) {
        FAIL_ON(expander, statement, "'%s' is declared twice; the first is at %s:%d", name,
                earlier->source->path, origin_line(origin_of(expander, earlier)));
    }
}

// Of two consts, settings or optimizers, that of the file which imports the other's counts.
static const Statement *choose(Expander *expander, const Statement *earlier,
                               const Statement *statement, const char *name) {
    if (!earlier) {
        return statement;
    }
    bool replaces = imports_file(expander, statement->source, earlier->source);
    if (replaces == imports_file(expander, earlier->source, statement->source)) {
        check_first(expander, earlier, statement, name);
    }
    return replaces ? statement : earlier;
}

static Functions *functions_beside(Expander *expander, const Statement *statement) {
    return statement->source->is_library ? &expander->model.library : &expander->model.own;
}

static void add_function(Expander *expander, const Statement *declaration, const Builtin *builtin) {
    Functions *functions = functions_beside(expander, declaration);
    const char *name = declaration->name.text;
    const Function *earlier = find_function(functions, name);
    check_first(expander, earlier ? earlier->declaration : NULL, declaration, name);
    table_set(expander->arena, &functions->names, name, strlen(name), functions->list.count);
    Function function = {.declaration = declaration, .builtin = builtin};
    PUSH(expander->arena, functions->list, arena_copy(expander->arena, &function, sizeof function));
}

static void check_no_defaults(Expander *expander, const Statement *statement) {
    for (int32_t i = 0; i < statement->routine->parameters.count; i++) {
        if (statement->routine->parameters.items[i].fallback) {
            FAIL_ON(expander, statement, "only the arguments of a 'fn' have defaults");
        }
    }
}

static void attach_backward(Expander *expander, const Statement *backward) {
    const Functions *functions = functions_beside(expander, backward);
    const char *name = backward->name.text;
    Function *function = find_function(functions, name);
    if (!function) {
        Spelling spelling = {.wanted = name};
        consider_functions(&spelling, functions);
        FAIL_ON(expander, backward, "the model has no 'fn %s' for this 'backward'%s", name,
                did_you_mean(expander, spelling.nearest));
    }
    check_first(expander, function->backward, backward,
                arena_format(expander->arena, "backward %s", name));
    int32_t wanted = function->declaration->routine->parameters.count + 1;
    if (backward->routine->parameters.count != wanted) {
        FAIL_ON(expander, backward,
                "this 'backward' must take the arguments of '%s' and then the gradient: %d in all, "
                "not %d",
                name, wanted, backward->routine->parameters.count);
    }
    check_no_defaults(expander, backward);
    function->backward = backward;
}

static void add_global(Expander *expander, const Statement *statement) {
    Model *model = &expander->model;
    const char *name = statement->name.text;
    bool is_const = statement->kind == STATEMENT_CONST;
    if (name) {
        Global *earlier = find_global(model, name);
        if (earlier && is_const && earlier->statement->kind == STATEMENT_CONST) {
            earlier->statement = choose(expander, earlier->statement, statement, name);
            return;
        }
        check_first(expander, earlier ? earlier->statement : NULL, statement, name);
        table_set(expander->arena, &model->global_names, name, strlen(name), model->globals.count);
    }
    Global global = {.statement = statement};
    if (is_const) {
        global.itself = causes_of_place(&expander->cause_table, model->const_count++);
    }
    PUSH(expander->arena, model->globals, arena_copy(expander->arena, &global, sizeof global));
}

static Setting expect_setting(Expander *expander, const Statement *statement, const char *name) {
#define X(id, name, fallback) " '" name "'"
    static const char known[] = "the settings are" SETTINGS(X);
#undef X
    Spelling spelling = {.wanted = name};
    int setting = find_setting(name, &spelling);
    if (setting == NONE) {
        FAIL_ON(expander, statement, "unknown setting '%s'; %s", name,
                advise_on(expander, HABIT_SETTING, &spelling, known));
    }
    return (Setting)setting;
}

static void add_settings(Expander *expander, const Statement *train) {
    for (int32_t i = 0; i < train->body.count; i++) {
        const Statement *statement = train->body.items[i];
        Setting setting = expect_setting(expander, statement, statement->name.text);
        expander->model.settings[setting] =
            choose(expander, expander->model.settings[setting], statement, statement->name.text);
    }
}

static void add_optimizer(Expander *expander, const Statement *statement) {
    if (statement->routine->parameters.count != 3) {
        FAIL_ON(expander, statement, "'optimizer' takes three arguments: (p, g, lr)");
    }
    check_no_defaults(expander, statement);
    expander->model.optimizer = choose(expander, expander->model.optimizer, statement, "optimizer");
}

static void add_statement(Expander *expander, const Statement *statement, Block *backwards) {
    if (statement->kind == STATEMENT_FN) {
        add_function(expander, statement, NULL);
    } else if (statement->kind == STATEMENT_BACKWARD) {
        PUSH(expander->arena, *backwards, statement);
    } else if (statement->kind == STATEMENT_FORWARD) {
        check_first(expander, expander->model.forward, statement, "forward");
        expander->model.forward = statement;
    } else if (statement->kind == STATEMENT_OPTIMIZER) {
        add_optimizer(expander, statement);
    } else if (statement->kind == STATEMENT_TRAIN) {
        add_settings(expander, statement);
    } else {
        add_global(expander, statement);
    }
}

static void add_statements(Expander *expander, Block statements, Block *backwards) {
    for (int32_t i = 0; i < statements.count; i++) {
        add_statement(expander, statements.items[i], backwards);
    }
}

const Source *make_source(Arena *arena, const char *name, const char *text, bool is_library) {
    Source source = {
        .name = name, .path = name, .text = text, .size = strlen(text), .is_library = is_library};
    return arena_copy(arena, &source, sizeof source);
}

static void add_builtins(Expander *expander, const Builtin *builtins) {
    for (; builtins->signature; builtins++) {
        const Source *source =
            make_source(expander->arena, "<built-in>", builtins->signature, true);
        add_function(expander, parse_signature(expander->arena, source, &expander->failure),
                     builtins);
    }
}

static void apply_define(Expander *expander, const char *text) {
    static const char prefix[] = "train.";
    const Source *source =
        make_source(expander->arena, "-D", arena_format(expander->arena, "%s", text), false);
    count_bytes(expander, source);
    const Statement *define = parse_define(expander->arena, source, &expander->failure);
    Model *model = &expander->model;
    const char *name = define->name.text;
    if (strncmp(name, prefix, strlen(prefix)) == 0) {
        model->settings[expect_setting(expander, define, name + strlen(prefix))] = define;
        return;
    }
    Global *global = find_global(model, name);
    if (global && global->statement->kind == STATEMENT_CONST) {
        global->define = define;
        return;
    }
    Spelling spelling = {.wanted = name};
    int setting = find_setting(name, &spelling);
    if (setting != NONE) {
        model->settings[setting] = define;
        return;
    }
    for (int32_t i = 0; i < model->globals.count; i++) {
        if (model->globals.items[i]->statement->kind == STATEMENT_CONST) {
            spelling_consider(&spelling, model->globals.items[i]->statement->name.text);
        }
    }
    FAIL_ON(expander, define, "'%s' is neither a const of the model nor a setting; %s", name,
            advise_on(expander, HABIT_SETTING, &spelling, "to use -D, declare it with 'const'"));
}

static void apply_implied(Expander *expander) {
    SourceSet *sources = expander->sources;
    sources->implied_defines = (Strings){0};
    for (int32_t i = 0; i < sources->implied.count; i++) {
        const char *define = sources->implied.items[i];
        const Global *global = find_global(
            &expander->model, arena_string(expander->arena, define, strcspn(define, "=")));
        if (global && global->statement->kind == STATEMENT_CONST && !global->define) {
            PUSH(expander->arena, sources->implied_defines, define);
            apply_define(expander, define);
        }
    }
}

void load_model(Expander *expander, const Strings *defines) {
    add_builtins(expander, value_builtins);
    add_builtins(expander, layout_builtins);
    add_builtins(expander, product_builtins);
    add_builtins(expander, lookup_builtins);
    add_builtins(expander, setting_builtins);
    add_builtins(expander, config_builtins);
    Block backwards = {0};
    for (const Source *source = library_sources; source->name; source++) {
        add_statements(expander, parse_file(expander->arena, source, &expander->failure),
                       &backwards);
    }
    add_statements(expander, gather_statements(expander), &backwards);
    for (int32_t i = 0; i < backwards.count; i++) {
        attach_backward(expander, backwards.items[i]);
    }
    for (int32_t i = 0; defines && i < defines->count; i++) {
        apply_define(expander, defines->items[i]);
    }
    apply_implied(expander);
}
