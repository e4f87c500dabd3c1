// Gathers the declarations of the library, the model, its imports and the -D options.
#include "base/spelling.h"
#include "base/text.h"
#include "ir/language/expander.h"
#include "ir/language/library.h"

#include <string.h>
#include <sys/stat.h>

typedef struct {
    Expander *expander;
    SourceSet *sources;
    Table loaded; // The names of the files so far.
    size_t bytes;
    Block backwards;
} Loader;

#define FAIL_ON(expander, statement, ...) \
    stop_at(&(expander)->failure, origin_of(expander, statement), __VA_ARGS__)

static void load_file(Loader *loader, const Source *source);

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
    if (name) {
        const Global *earlier = find_global(model, name);
        check_first(expander, earlier ? earlier->statement : NULL, statement, name);
        table_set(expander->arena, &model->global_names, name, strlen(name), model->globals.count);
    }
    Global global = {.statement = statement};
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
        check_first(expander, expander->model.settings[setting], statement, statement->name.text);
        expander->model.settings[setting] = statement;
    }
}

static void add_optimizer(Expander *expander, const Statement *statement) {
    check_first(expander, expander->model.optimizer, statement, "optimizer");
    if (statement->routine->parameters.count != 3) {
        FAIL_ON(expander, statement, "'optimizer' takes three arguments: (p, g, lr)");
    }
    check_no_defaults(expander, statement);
    expander->model.optimizer = statement;
}

// The path as seen from the folder of `file`.
static char *beside(Arena *arena, const char *file, const char *path) {
    const char *slash = strrchr(file, '/');
    int folder = slash && path[0] != '/' ? (int)(slash + 1 - file) : 0;
    return arena_format(arena, "%.*s%s", folder, file, path);
}

// Resolves "." and "..", so that two ways to one file give one name.
static const char *simplify_path(Arena *arena, char *path) {
    Text text = {.arena = arena};
    text_print(&text, "%s", path[0] == '/' ? "/" : "");
    Strings parts = {0};
    char *rest;
    for (char *part = strtok_r(path, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        bool can_go_up = parts.count && strcmp(parts.items[parts.count - 1], "..") != 0;
        if (strcmp(part, "..") == 0 && can_go_up) {
            parts.count--;
        } else if (strcmp(part, ".") != 0) {
            PUSH(arena, parts, part);
        }
    }
    for (int32_t i = 0; i < parts.count; i++) {
        text_print(&text, "%s%s", i ? "/" : "", parts.items[i]);
    }
    return text_string(&text);
}

static const Source *open_import(Loader *loader, const Statement *import, const char *name) {
    Expander *expander = loader->expander;
    for (int32_t i = 0; i < loader->sources->files.count; i++) {
        if (strcmp(loader->sources->files.items[i]->name, name) == 0) {
            return loader->sources->files.items[i];
        }
    }
    if (loader->sources->sealed) {
        FAIL_ON(expander, import, "the stored sources hold no file %s", name);
    }
    const char *path = beside(expander->arena, import->source->path, import->name.text);
    // Reading a pipe or a terminal could wait for ever.
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        FAIL_ON(expander, import, "cannot import %s: it is not a regular file", path);
    }
    Error *error = expander->failure.error;
    const Source *source = source_read(expander->arena, loader->sources, path, name, error);
    if (!source) {
        FAIL_ON(expander, import, "%s", error->message);
    }
    return source;
}

static void add_import(Loader *loader, const Statement *import) {
    Arena *arena = loader->expander->arena;
    const char *name = simplify_path(arena, beside(arena, import->source->name, import->name.text));
    count_steps(loader->expander, (int64_t)strlen(name));
    if (table_get(&loader->loaded, name, strlen(name)) != NONE) {
        return;
    }
    if (loader->loaded.count == MAX_FILES) {
        FAIL_ON(loader->expander, import, "the model has more than the limit of %d files",
                MAX_FILES);
    }
    load_file(loader, open_import(loader, import, name));
}

static void add_statement(Loader *loader, const Statement *statement) {
    Expander *expander = loader->expander;
    if (statement->kind == STATEMENT_IMPORT) {
        add_import(loader, statement);
    } else if (statement->kind == STATEMENT_FN) {
        add_function(expander, statement, NULL);
    } else if (statement->kind == STATEMENT_BACKWARD) {
        PUSH(expander->arena, loader->backwards, statement);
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

static void count_bytes(Loader *loader, const Source *source) {
    loader->bytes += source->size;
    if (loader->bytes > MAX_MODEL_BYTES) {
        fail_here(loader->expander, "with %s, the model's text is larger than the limit of %d MiB",
                  source->path, MAX_MODEL_BYTES >> 20);
    }
}

static void load_file(Loader *loader, const Source *source) {
    Expander *expander = loader->expander;
    if (!source->is_library) {
        count_bytes(loader, source);
        table_set(expander->arena, &loader->loaded, source->name, strlen(source->name), 0);
    }
    Block block = parse_file(expander->arena, source, &expander->failure);
    for (int32_t i = 0; i < block.count; i++) {
        add_statement(loader, block.items[i]);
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

static void apply_define(Expander *expander, const Statement *define) {
    static const char prefix[] = "train.";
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

void load_model(Expander *expander, SourceSet *sources, const Strings *defines) {
    Loader loader = {.expander = expander, .sources = sources};
    add_builtins(expander, value_builtins);
    add_builtins(expander, layout_builtins);
    add_builtins(expander, product_builtins);
    add_builtins(expander, setting_builtins);
    for (const Source *source = library_sources; source->name; source++) {
        load_file(&loader, source);
    }
    load_file(&loader, sources->files.items[0]);
    for (int32_t i = 0; i < loader.backwards.count; i++) {
        attach_backward(expander, loader.backwards.items[i]);
    }
    for (int32_t i = 0; defines && i < defines->count; i++) {
        const char *text = arena_format(expander->arena, "%s", defines->items[i]);
        const Source *source = make_source(expander->arena, "-D", text, false);
        count_bytes(&loader, source);
        apply_define(expander, parse_define(expander->arena, source, &expander->failure));
    }
}
