#include "cli/parse.h"

#include "base/integer.h"
#include "base/spelling.h"
#include "cli/option_table.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    Arena *arena;
    Options *options;
    Error *error;
    char **next; // The words not yet read, which end with NULL.
    Strings operands;
} Parser;

static bool is_number(const char *text) {
    return *text && !text[strspn(text, "0123456789")];
}

static bool has_right_form(const Option *option, const char *value) {
    switch (option->kind) {
    case VALUE_CHOICE:
        return is_one_of(value, option->value_name);
    case VALUE_DEVICE:
        return is_one_of(value, "auto|cpu|cuda") ||
               (strncmp(value, "cuda:", 5) == 0 && is_number(value + 5));
    case VALUE_TARGET:
        return is_one_of(value, "cpu|cuda|cpu,cuda|cuda,cpu|sm_75|cpu,sm_75|sm_75,cpu|"
                                "sm_80|cpu,sm_80|sm_80,cpu");
    case VALUE_AUGMENT:
        return is_one_of(value, "crop|flip|crop,flip|flip,crop");
    case VALUE_PAIRS:
        return strchr(value, '=') != NULL;
    case VALUE_NONE:
    case VALUE_TEXT:
    case VALUE_OUTPUT:
    case VALUE_LIST:
    case VALUE_COUNT:
    case VALUE_SEED:
    case VALUE_SIZE:
        break;
    }
    return *value != '\0';
}

static bool parse_number(const Option *option, const char *value, uint64_t least, uint64_t most,
                         uint64_t *number, Error *error) {
    errno = 0;
    *number = strtoull(value, NULL, 10);
    if (!is_number(value) || errno || *number < least || *number > most) {
        return FAIL(error, "%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
                    option->name, least, most, value);
    }
    return true;
}

// As on a GPU's box, 24G, 24GB and 24GiB are all powers of 1024.
static bool parse_size(const Option *option, const char *value, uint64_t *bytes, Error *error) {
    static const char prefixes[] = "KMGT";
    char *unit;
    double size = strtod(value, &unit);
    unit += *unit == ' ';
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        size *= (double)(INT64_C(1024) << (10 * (prefix - prefixes)));
        unit += unit[1] == 'i' ? 2 : 1;
    }
    unit += *unit == 'B' || *unit == 'b';
    if (*unit || !(size >= 1 && size < 0x1p62)) {
        return FAIL(error, "%s takes a size such as 512M or 7.5GiB, not '%s'", option->name, value);
    }
    *bytes = (uint64_t)size;
    return true;
}

// Of two values for an option that is not a list, the later counts.
static bool store(Parser *parser, const Option *option, const char *value) {
    void *field = (char *)parser->options + option->offset;
    if (value && !has_right_form(option, value)) {
        return FAIL(parser->error, "%s takes %s, not '%s'", option->name, option->value_name,
                    value);
    }
    switch (option->kind) {
    case VALUE_NONE:
        *(bool *)field = true;
        break;
    case VALUE_TEXT:
    case VALUE_CHOICE:
    case VALUE_DEVICE:
    case VALUE_TARGET:
    case VALUE_AUGMENT:
    case VALUE_OUTPUT:
        *(const char **)field = value;
        break;
    case VALUE_LIST:
    case VALUE_PAIRS:
        PUSH(parser->arena, *(Strings *)field, value);
        break;
    case VALUE_COUNT:
        return parse_number(option, value, 1, INT32_MAX, field, parser->error);
    case VALUE_SEED:
        return parse_number(option, value, 0, UINT64_MAX, field, parser->error);
    case VALUE_SIZE:
        return parse_size(option, value, field, parser->error);
    }
    return true;
}

// What takes the place of another trainer's option; else NULL.
static const char *advice_on_option(const char *name) {
    static const struct {
        const char *names, *advice;
    } habits[] = {
        {"--lr|--learning-rate|--learning_rate", "write -D lr=VALUE"},
        {"--batch|--batch-size|--batch_size", "write -D batch=N"},
        {"--precision|--dtype|--amp|--fp16|--bf16", "write -D precision=f16, or bf16 or f32"},
        {"--accumulate", "write -D accumulate=N"},
        {"--steps|--max-steps|--max_steps|--iterations", "--windows N stops after N updates"},
        {"--checkpoint|--load", "--resume goes on with a run, and --weights takes its weights"},
        {"--gpu|--cuda", "write --device cuda"},
    };
    for (int i = 0; i < COUNT_OF(habits); i++) {
        if (is_one_of(name, habits[i].names)) {
            return habits[i].advice;
        }
    }
    return NULL;
}

static const Option *find_option(Parser *parser, const char *name) {
    Command command = parser->options->command;
    Spelling spelling = {.wanted = name};
    for (const Option *option = option_table; option->name; option++) {
        bool belongs = option_belongs(option, command);
        if (strcmp(option->name, name) == 0) {
            if (belongs) {
                return option;
            }
            error_set(parser->error, "%s is an option of '%s', not of '%s'", name,
                      command_title((Command)__builtin_ctz(option->commands)),
                      command_title(command));
            return NULL;
        }
        if (belongs && option->name[1] == '-') {
            spelling_consider(&spelling, option->name);
        }
    }
    error_set(parser->error, "unknown option %s", name);
    const char *advice = advice_on_option(name);
    if (advice) {
        error_append(parser->error, "; %s", advice);
    } else if (spelling.nearest) {
        error_append(parser->error, "; did you mean %s?", spelling.nearest);
    }
    return NULL;
}

// Takes "--name", "--name VALUE", "--name=VALUE", "-D VALUE" and "-DVALUE".
static bool parse_option(Parser *parser, const char *word) {
    bool is_short = word[1] == 'o' || word[1] == 'D';
    size_t length = is_short ? 2 : strcspn(word, "=");
    const char *name = arena_string(parser->arena, word, length);
    const Option *option = find_option(parser, strcmp(name, "-h") == 0 ? "--help" : name);
    if (!option) {
        return false;
    }
    const char *value = word[length] ? word + length + (word[length] == '=') : NULL;
    if (option->kind == VALUE_NONE) {
        return value ? FAIL(parser->error, "%s takes no value", name) : store(parser, option, NULL);
    }
    if (!value) {
        if (!*parser->next || strncmp(*parser->next, "--", 2) == 0) {
            return FAIL(parser->error, "%s needs a value: %s", name, option->value_name);
        }
        value = *parser->next++;
    }
    return store(parser, option, value);
}

static bool parse_command(Parser *parser) {
    const char *word = *parser->next;
    if (!word) {
        return true;
    }
    if (strcmp(word, "tokenize") == 0 && access(word, F_OK) != 0) {
        return FAIL(parser->error,
                    "tokenize is part of the Python package: python -m ampc tokenize");
    }
    Spelling spelling = {.wanted = word};
    for (int command = COMMAND_COMPILE + 1; command < COMMAND_COUNT; command++) {
        if (strcmp(word, command_table[command].word) == 0) {
            parser->options->command = (Command)command;
            parser->next++;
            return true;
        }
        spelling_consider(&spelling, command_table[command].word);
    }
    if (spelling.nearest && !strpbrk(word, "./") && access(word, F_OK) != 0) {
        return FAIL(parser->error, "unknown command '%s'; did you mean '%s'?", word,
                    spelling.nearest);
    }
    return true;
}

static bool take_operand(Parser *parser) {
    Options *options = parser->options;
    const CommandText *command = &command_table[options->command];
    if (!parser->operands.count) {
        return FAIL(parser->error, "%s is missing", command->operand);
    }
    options->path = parser->operands.items[0];
    if (parser->operands.count > 1) {
        bool takes_data = options->command == COMMAND_TRAIN || options->command == COMMAND_EVAL;
        return FAIL(parser->error, "'%s' takes one %s, but got '%s' and '%s'%s", command->title,
                    command->operand, options->path, parser->operands.items[1],
                    takes_data       ? "; repeat --data for each file of data, or quote a glob"
                    : options->merge ? "; write --merge -o DIR"
                                     : "");
    }
    return true;
}

static bool check_export(const Options *options, Error *error) {
    bool has_output = options->output || options->export;
    if (options->merge && (!has_output || options->export_ema || options->export_adapter)) {
        return FAIL(error, "--merge takes -o DIR, and no other output");
    }
    if (options->weights.count > 1) {
        return FAIL(error, "'ampc export' takes one --weights");
    }
    if (!has_output && !options->export_ema && !options->export_adapter) {
        return FAIL(error, "say what to make of %s: -o FILE, or --adapter DIR", options->path);
    }
    if (options->output && options->export) {
        return FAIL(error, "-o and --export mean the same; give one");
    }
    if (has_output && options->ema && options->export_ema) {
        return FAIL(error, "with --ema, -o and --export-ema mean the same; give one");
    }
    return options->model || (!options->defines.count && !options->configs.count) ||
           FAIL(error, "-D and --config need --model");
}

static bool check_combination(const Options *options, Error *error) {
    if (options->command == COMMAND_COMPILE && !options->output && !options->emit) {
        return FAIL(error, "say what to make of %s: -o step.bin, or --emit", options->path);
    }
    const char *emit = options->emit ? options->emit : "";
    if (options->after && !is_one_of(emit, "ir|dot")) {
        return FAIL(error, "--after needs --emit ir or --emit dot");
    }
    if (options->depfile && !options->output) {
        return FAIL(error, "--depfile needs -o");
    }
    if (strcmp(emit, "ptx") == 0 && options->target && strcmp(options->target, "cpu") == 0) {
        return FAIL(error, "--emit ptx needs the target cuda");
    }
    if (options->renames.count && !options->weights.count) {
        return FAIL(error, "--rename needs --weights");
    }
    return options->command != COMMAND_EXPORT || check_export(options, error);
}

bool options_parse(Arena *arena, char **words, Options *options, Error *error) {
    *options = (Options){.command = COMMAND_COMPILE};
    Parser parser = {.arena = arena, .options = options, .error = error, .next = words};
    if (!parse_command(&parser)) {
        return false;
    }
    for (bool takes_options = true; *parser.next;) {
        const char *word = *parser.next++;
        if (!takes_options || word[0] != '-' || !word[1]) {
            PUSH(arena, parser.operands, word);
        } else if (strcmp(word, "--") == 0) {
            takes_options = false;
        } else if (!parse_option(&parser, word)) {
            return false;
        }
    }
    return options->help || options->version || options->generate ||
           (take_operand(&parser) && check_combination(options, error));
}
