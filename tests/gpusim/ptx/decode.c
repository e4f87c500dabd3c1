// Reads an instruction's operands, and finds the form that its name and their shapes select.
#include "base/integer.h"
#include "tests/gpusim/ptx/parser.h"

#include <string.h>

enum {
    MAX_WORDS = 16,
    MAX_GROUPS = 8,
    MAX_OPERANDS = MAX_RESULTS + MAX_SOURCES
};

typedef struct {
    const char *name; // NULL for a number.
    Literal literal;
    bool negated;
    int group;
    int64_t offset;
} Operand;

// The operands as written: each group is a scalar, an address or a list, with a letter in `shapes`.
typedef struct {
    Operand items[MAX_OPERANDS];
    int count;
    char shapes[MAX_GROUPS + 1];
} Operands;

typedef struct {
    const char *items[MAX_WORDS];
    int count;
} Words;

Slot decode_constant(Parser *parser, uint64_t bits) {
    Entry *entry = parser->entry;
    int32_t index = table_get(&parser->constants, &bits, sizeof bits);
    if (index == NONE) {
        Lanes lanes;
        for (int lane = 0; lane < WARP_SIZE; lane++) {
            lanes.at[lane] = bits;
        }
        index = entry->constants.count;
        table_set(&parser->scratch, &parser->constants, &bits, sizeof bits, index);
        PUSH(&parser->module->arena, entry->constants, lanes);
    }
    return ~index;
}

Slot decode_register(Parser *parser, const char *name) {
    Symbol *symbol = parser_find(parser, name);
    if (!symbol || symbol->kind != SYMBOL_REGISTER) {
        parser_fail(parser, "%s is not a declared register", name);
    }
    if (symbol->slot == SLOT_SINK) {
        symbol->slot = parser->entry->register_count++;
    }
    return symbol->slot;
}

// A variable is aligned as it asks and no better. All dynamic ones are the same memory.
static void place_shared(Parser *parser, Symbol *symbol) {
    Entry *entry = parser->entry;
    if (symbol->size == 0) {
        Variable *dynamic = &entry->shared.items[0];
        dynamic->address =
            dynamic->address ? dynamic->address : VARIABLE_SPACING + symbol->alignment;
        symbol->address = dynamic->address;
    } else {
        symbol->address =
            (uint64_t)(entry->shared.count + 1) * VARIABLE_SPACING + symbol->alignment;
        PUSH(&parser->module->arena, entry->shared, (Variable){symbol->address, symbol->size});
        entry->shared_bytes =
            (uint64_t)round_up((int64_t)entry->shared_bytes, (int64_t)symbol->alignment) +
            symbol->size;
    }
    symbol->placed_in = entry;
}

static Slot decode_source(Parser *parser, const Operand *operand, PtxType type) {
    if (!operand->name) {
        return decode_constant(parser, literal_bits(operand->literal, type));
    }
    Symbol *symbol = parser_find(parser, operand->name);
    if (!symbol || symbol->kind == SYMBOL_REGISTER) {
        return decode_register(parser, operand->name);
    }
    if (symbol->kind == SYMBOL_SHARED && symbol->placed_in != parser->entry) {
        place_shared(parser, symbol);
    }
    return decode_constant(parser, symbol->address);
}

static Operand *read_scalar(Parser *parser, Operands *operands, int group) {
    if (operands->count == MAX_OPERANDS) {
        parser_fail(parser, "too many operands");
    }
    Operand *operand = &operands->items[operands->count++];
    *operand = (Operand){.negated = parser_accept(parser, "!"), .group = group};
    if (parser_at_number(parser)) {
        operand->literal = parser_literal(parser);
    } else {
        operand->name = parser_word(parser);
    }
    return operand;
}

// Returns the group's shape.
static char read_group(Parser *parser, Operands *operands, int group) {
    if (parser_accept(parser, "[")) {
        Operand *address = read_scalar(parser, operands, group);
        if (parser_accept(parser, "+") || parser_at_number(parser)) {
            address->offset = (int64_t)parser_integer(parser);
        }
        parser_expect(parser, "]");
        return 'a';
    }
    if (parser_accept(parser, "{")) {
        int count = 0;
        do {
            read_scalar(parser, operands, group);
            count++;
        } while (parser_accept(parser, ","));
        parser_expect(parser, "}");
        return (char)(count == 1 ? 's' : '0' + count);
    }
    read_scalar(parser, operands, group);
    if (parser_accept(parser, "|")) {
        read_scalar(parser, operands, group);
        return '|';
    }
    return 's';
}

static void read_operands(Parser *parser, Operands *operands) {
    for (int group = 0; *parser->token != ';' && *parser->token != '}'; group++) {
        if (group == MAX_GROUPS) {
            parser_fail(parser, "too many operands");
        }
        if (group > 0) {
            parser_expect(parser, ",");
        }
        operands->shapes[group] = read_group(parser, operands, group);
    }
}

// Cache hints, which change no result, all become the one word "hint".
static Words split_name(Parser *parser, const char *name) {
    Words words = {0};
    char *rest = arena_string(&parser->scratch, name, strlen(name));
    do {
        const char *word = strsep(&rest, ".");
        if (words.count == MAX_WORDS) {
            parser_fail(parser, "unknown instruction %s", name);
        }
        bool is_hint = strncmp(word, "L1::", 4) == 0 || strncmp(word, "L2::", 4) == 0;
        words.items[words.count++] = is_hint                            ? "hint"
                                     : strcmp(word, "shared::cta") == 0 ? "shared"
                                                                        : word;
    } while (rest);
    return words;
}

// Returns 0 for a word that is no modifier.
static uint64_t modifier_named(const char *word) {
#define X(id, name) name,
    static const char *const names[] = {PTX_MODIFIERS(X)};
#undef X
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(names[i], word) == 0) {
            return UINT64_C(1) << i;
        }
    }
    return 0;
}

// If `word` is the first of the dotted words, drops it.
static bool take_word(const char **dotted, const char *word) {
    size_t length = strcspn(*dotted, ".");
    if (length == 0 || length != strlen(word) || strncmp(*dotted, word, length) != 0) {
        return false;
    }
    *dotted += length + ((*dotted)[length] == '.');
    return true;
}

static bool match_name(const Form *form, const Words *words, Instruction *instruction) {
    const char *wanted = form->name;
    if (!take_word(&wanted, words->items[0])) {
        return false;
    }
    const uint32_t allowed[] = {form->types, form->from, 0};
    int type_count = 0;
    for (int i = 1; i < words->count; i++) {
        const char *word = words->items[i];
        if (take_word(&wanted, word)) {
            continue;
        }
        int type = ptx_type_named(word);
        if (type >= 0 && (allowed[type_count] >> type & 1)) {
            instruction->from = (PtxType)type;
            instruction->type = type_count++ ? instruction->type : instruction->from;
        } else if (modifier_named(word) & form->modifiers) {
            instruction->modifiers |= modifier_named(word);
        } else {
            return false;
        }
    }
    return !*wanted && !allowed[type_count];
}

// Returns the alternative among the form's shapes that fits, or NULL.
static const char *match_shapes(const Form *form, const char *shapes, uint64_t modifiers) {
    int vector = modifiers & WITH(V2)   ? '2'
                 : modifiers & WITH(V4) ? '4'
                 : modifiers & WITH(V8) ? '8'
                                        : 's';
    for (const char *start = form->operands;; start += strcspn(start, " ") + 1) {
        const char *at = start + (*start == '=');
        const char *shape = shapes;
        while (*shape && *shape == (*at == 'v' ? vector : *at == 'l' ? 's' : *at)) {
            at++;
            shape++;
        }
        if (!*shape && (!*at || *at == ' ')) {
            return start;
        }
        if (!strchr(start, ' ')) {
            return NULL;
        }
    }
}

// In a template, `result_count` says whether the first group is results, and `target` which group
// is a label.
static Instruction find_template(Parser *parser, const char *name, const char *shapes) {
    static const Form *const tables[] = {integer_forms, real_forms, access_forms, control_forms,
                                         matrix_forms};
    Words words = split_name(parser, name);
    for (int i = 0; i < COUNT_OF(tables); i++) {
        for (const Form *form = tables[i]; form->name; form++) {
            Instruction template = {.execute = form->execute,
                                    .variant = form->variant,
                                    .type = PTX_B32,
                                    .from = PTX_B32};
            const char *fit = match_name(form, &words, &template)
                                  ? match_shapes(form, shapes, template.modifiers)
                                  : NULL;
            if (fit) {
                template.name = arena_format(&parser->module->arena, "%s", name);
                template.lineage = lineage_of(name);
                template.result_count = *fit == '=';
                template.target = strchr(fit, 'l') ? (int32_t)strcspn(fit, "l") : NONE;
                return template;
            }
        }
    }
    parser_fail(parser, "unknown instruction %s, or wrong operands for it", name);
}

static Instruction cached_template(Parser *parser, const char *name, const char *shapes) {
    const char *key = arena_format(&parser->scratch, "%s %s", name, shapes);
    int32_t index = table_get(&parser->known_forms, key, strlen(key));
    if (index == NONE) {
        Instruction template = find_template(parser, name, shapes);
        index = parser->templates.count;
        table_set(&parser->scratch, &parser->known_forms, key, strlen(key), index);
        PUSH(&parser->scratch, parser->templates, template);
    }
    return parser->templates.items[index];
}

static void add_result(Parser *parser, Instruction *instruction, const char *name) {
    Slot slot = SLOT_SINK;
    if (strcmp(name, "_") != 0) {
        slot = decode_register(parser, name);
        if (slot < SPECIAL_SLOTS) {
            parser_fail(parser, "%s cannot be written", name);
        }
        instruction->result_bits = (uint8_t)parser_find(parser, name)->bits;
    }
    instruction->results[instruction->result_count++] = slot;
}

void decode_instruction(Parser *parser, const char *name, Slot guard, bool guard_negated) {
    Operands operands = {0};
    read_operands(parser, &operands);
    const Instruction template = cached_template(parser, name, operands.shapes);
    Instruction instruction = template;
    instruction.guard = guard;
    instruction.guard_negated = guard_negated;
    instruction.line = parser->line;
    instruction.result_count = 0;
    instruction.result_bits = 64;
    for (int i = 0; i < MAX_SOURCES; i++) {
        instruction.sources[i] = SLOT_ZERO;
    }
    // There are no 16-bit real literals, so in add.f32.f16 a number is of the first type.
    bool from_half = template.from == PTX_F16 || template.from == PTX_BF16;
    PtxType literal_type = from_half ? template.type : template.from;
    int address_count = 0;
    for (int i = 0; i < operands.count; i++) {
        const Operand *operand = &operands.items[i];
        const char *word = operand->name ? operand->name : "a number";
        if (operand->group < template.result_count) {
            add_result(parser, &instruction, word);
        } else if (operand->group == template.target) {
            PUSH(&parser->scratch, parser->references,
                 (Reference){word, parser->entry->code.count, false, parser->line});
        } else {
            if (operands.shapes[operand->group] == 'a') {
                instruction.offsets[address_count++] = operand->offset;
            }
            instruction.negated |= (uint16_t)(operand->negated << instruction.source_count);
            instruction.sources[instruction.source_count++] =
                decode_source(parser, operand, literal_type);
        }
    }
    parser->entry->has_barrier |= strncmp(name, "bar", 3) == 0;
    PUSH(&parser->module->arena, parser->entry->code, instruction);
}
