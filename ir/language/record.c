// Keeps what a step tells of the model's consts: their values, what they shape, and the keys that
// they are bound to. StepConstant in runtime/step_format.h describes the result.
#include "base/integer.h"
#include "base/spelling.h"
#include "base/text.h"
#include "ir/language/expander.h"

#include <math.h>
#include <string.h>

static void print_json_string(Text *text, const char *string) {
    text_print(text, "\"");
    for (const char *at = string; *at; at++) {
        if ((unsigned char)*at < ' ') {
            text_print(text, "\\u%04x", *at);
        } else {
            text_print(text, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
        }
    }
    text_print(text, "\"");
}

// What JSON has no form for becomes its text, as a string.
static void print_json(Expander *expander, Text *text, Value value) {
    if (value.kind == VALUE_LIST) {
        text_print(text, "[");
        for (int32_t i = 0; i < value.list->count; i++) {
            text_print(text, "%s", i ? ", " : "");
            print_json(expander, text, value.list->items[i]);
        }
        text_print(text, "]");
    } else if (value.kind == VALUE_NONE) {
        text_print(text, "null");
    } else if (is_number(value) && isfinite(number_as_real(value))) {
        text_print(text, "%s", value_text(expander, value));
    } else {
        size_t before = text->length;
        print_json_string(text, value_text(expander, value));
        count_steps(expander, (int64_t)(text->length - before));
    }
}

typedef struct {
    Expander *expander;
    CauseTable *table;
    ARRAY(const Global *) traced; // The consts with a place of their own.
    Causes *variables;            // Those of each declaration, and all that they come from.
} Recorder;

// A run may go on with another batch, sequence length, packing or precision.
static bool is_free(const Global *global) {
    const char *name = global->statement->name.text;
    bool is_setting = false;
    for (int setting = 0; setting < SETTING_COUNT; setting++) {
        is_setting |= strcmp(name, setting_name((Setting)setting)) == 0;
    }
    return is_setting || is_one_of(name, "batch|packed") || global->sizes_input ||
           global->binding.value.kind == VALUE_TYPE;
}

// Adds what those consts are computed from. The sources of a free one are as free as it is.
static Causes with_sources(Recorder *recorder, Causes causes) {
    for (Causes before = 0; causes != before;) {
        before = causes;
        count_steps(recorder->expander, recorder->traced.count / 16);
        for (int32_t i = 0; i < recorder->traced.count; i++) {
            const Global *global = recorder->traced.items[i];
            if (causes_hold(recorder->table, causes, global->itself) && !is_free(global)) {
                causes = causes_join(recorder->table, causes, global->sources);
            }
        }
    }
    return causes;
}

static void print_item(Text *text, const char *string) {
    text_print(text, "%s", text->data[text->length - 1] == '[' ? "" : ",");
    print_json_string(text, string);
}

static void print_reading(Expander *expander, Text *text, const Reading *reading) {
    const struct {
        const char *name;
        Value value;
    } members[] = {
        {"file", string_value(expander, config_name(reading->kind))},
        {"has_file", bool_value(reading->has_file)},
        {"keys", reading->keys},
        {"key", reading->key ? string_value(expander, reading->key) : none_value()},
        {"value", reading->value},
        {"default", reading->fallback},
        {"missing", reading->missing},
    };
    for (int i = 0; i < COUNT_OF(members); i++) {
        text_print(text, "%s\"%s\":", i ? "," : "{", members[i].name);
        print_json(expander, text, members[i].value);
    }
    text_print(text, "}");
}

static const char *describe_links(Recorder *recorder, const Global *global, bool is_traced) {
    Expander *expander = recorder->expander;
    Text text = {.arena = expander->arena};
    text_print(&text, "{\"sources\":[");
    for (int32_t i = 0; is_traced && i < recorder->traced.count; i++) {
        if (causes_hold(recorder->table, global->sources, recorder->traced.items[i]->itself)) {
            print_item(&text, recorder->traced.items[i]->statement->name.text);
        }
    }
    text_print(&text, "],\"tensors\":[");
    for (VariableId id = 0; is_traced && id < expander->declarations.count; id++) {
        if (causes_hold(recorder->table, recorder->variables[id], global->itself)) {
            print_item(&text, expander->program->variables.items[id].name);
        }
    }
    text_print(&text, "],\"readings\":[");
    for (int32_t i = 0; i < global->readings.count; i++) {
        text_print(&text, "%s", i ? "," : "");
        print_reading(expander, &text, &global->readings.items[i]);
    }
    text_print(&text, "]}");
    count_steps(expander, (int64_t)text.length / 8);
    return text_string(&text);
}

static Recorder open_recorder(Expander *expander) {
    Recorder recorder = {.expander = expander, .table = &expander->cause_table};
    for (int32_t i = 0; i < expander->model.globals.count; i++) {
        const Global *global = expander->model.globals.items[i];
        if (global->itself && recorder.traced.count < TRACED_CONSTS - 1) {
            PUSH(expander->arena, recorder.traced, global);
        }
    }
    recorder.variables = NEW(expander->arena, Causes, expander->declarations.count);
    for (VariableId id = 0; id < expander->declarations.count; id++) {
        recorder.variables[id] = with_sources(&recorder, expander->declarations.items[id]);
    }
    return recorder;
}

void record_constants(Expander *expander) {
    Recorder recorder = open_recorder(expander);
    Causes training = with_sources(&recorder, expander->shaping[REGION_MICRO]);
    Causes evaluation = with_sources(&recorder, expander->shaping[REGION_EVAL]);
    Program *program = expander->program;
    for (int32_t i = 0; i < expander->model.globals.count; i++) {
        const Global *global = expander->model.globals.items[i];
        if (!global->itself) {
            continue;
        }
        Text value = {.arena = expander->arena};
        print_json(expander, &value, global->binding.value);
        bool is_traced = program->constants.count < recorder.traced.count;
        Constant constant = {
            .name = global->statement->name.text,
            .value = text_string(&value),
            .links = describe_links(&recorder, global, is_traced),
            .shapes_training = causes_hold(recorder.table, training, global->itself),
            .shapes_evaluation = causes_hold(recorder.table, evaluation, global->itself),
            .is_free = is_free(global),
            .sizes_input = global->sizes_input,
        };
        PUSH(expander->arena, program->constants, constant);
    }
}
