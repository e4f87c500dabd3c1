// Tokens, numbers and names of PTX text.
#include "tests/gpusim/ptx/parser.h"

#include "base/integer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

void parser_fail(Parser *parser, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_format_list(&parser->scratch, format, arguments);
    va_end(arguments);
    error_set(parser->error, "line %d: %s", parser->line, message);
    longjmp(parser->failed, 1);
}

static void skip_space(Parser *parser) {
    const char *at = parser->next;
    bool in_comment = false;
    while (*at) {
        if (strncmp(at, in_comment ? "*/" : "/*", 2) == 0) {
            in_comment = !in_comment;
            at += 2;
        } else if (in_comment || isspace((unsigned char)*at)) {
            parser->line += *at++ == '\n';
        } else if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else {
            break;
        }
    }
    parser->next = at;
}

static bool is_word_character(char character) {
    return isalnum((unsigned char)character) || (character && strchr("_$%.", character));
}

static size_t token_length(const char *start) {
    if (*start == '"') {
        size_t inside = strcspn(start + 1, "\"\n");
        return 1 + inside + (start[1 + inside] == '"');
    }
    const char *end = start;
    while (is_word_character(*end)) {
        end += end[1] == ':' && end[2] == ':' ? 3 : 1;
    }
    return end > start ? (size_t)(end - start) : *start != 0;
}

void parser_advance(Parser *parser) {
    skip_space(parser);
    size_t length = token_length(parser->next);
    if (length >= sizeof parser->buffer) {
        parser_fail(parser, "a word is too long");
    }
    memcpy(parser->buffer, parser->next, length);
    parser->buffer[length] = 0;
    parser->token = parser->buffer;
    parser->next += length;
}

bool parser_accept(Parser *parser, const char *token) {
    if (strcmp(parser->token, token) != 0) {
        return false;
    }
    parser_advance(parser);
    return true;
}

void parser_expect(Parser *parser, const char *token) {
    if (!parser_accept(parser, token)) {
        parser_fail(parser, "expected '%s', not '%s'", token, parser->token);
    }
}

const char *parser_word(Parser *parser) {
    if (!is_word_character(*parser->token)) {
        parser_fail(parser, "expected a name, not '%s'", parser->token);
    }
    const char *word = arena_string(&parser->scratch, parser->token, strlen(parser->token));
    parser_advance(parser);
    return word;
}

bool parser_at_number(const Parser *parser) {
    return isdigit((unsigned char)*parser->token) || *parser->token == '-';
}

typedef union {
    double wide;
    float single;
    uint64_t bits;
} RealBits;

Literal parser_literal(Parser *parser) {
    bool negative = parser_accept(parser, "-");
    const char *text = parser->token;
    char prefix = (char)(text[0] == '0' ? tolower((unsigned char)text[1]) : 0);
    char *end;
    Literal literal;
    if (prefix == 'f' || prefix == 'd') {
        literal = (Literal){strtoull(text + 2, &end, 16), prefix == 'f' ? PTX_F32 : PTX_F64};
    } else if (strchr(text, '.')) {
        literal = (Literal){(RealBits){.wide = strtod(text, &end)}.bits, PTX_F64};
    } else {
        literal = (Literal){strtoull(text, &end, 0), PTX_S64};
        end += *end == 'U';
    }
    if (!isdigit((unsigned char)*text) || *end) {
        parser_fail(parser, "expected a number, not '%s'", text);
    }
    if (negative) {
        uint64_t sign = UINT64_C(1) << (type_bits(literal.type) - 1);
        literal.bits = literal.type == PTX_S64 ? -literal.bits : literal.bits ^ sign;
    }
    parser_advance(parser);
    return literal;
}

uint64_t parser_integer(Parser *parser) {
    Literal literal = parser_literal(parser);
    if (literal.type != PTX_S64) {
        parser_fail(parser, "expected an integer");
    }
    return literal.bits;
}

uint64_t literal_bits(Literal literal, PtxType type) {
    RealBits real = {.bits = literal.bits};
    if (literal.type == PTX_F64 && type == PTX_F32) {
        real.single = (float)real.wide;
        return (uint32_t)real.bits;
    }
    if (literal.type == PTX_F32 && type == PTX_F64) {
        real.wide = real.single;
    }
    return type == PTX_PRED ? literal.bits != 0 : real.bits;
}

int ptx_type_named(const char *word) {
#define X(id, name, bits, is_signed) name,
    static const char *const names[] = {PTX_TYPES(X)};
#undef X
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(names[i], word) == 0) {
            return i;
        }
    }
    return -1;
}

Symbol *parser_find(Parser *parser, const char *name) {
    for (int32_t i = parser->scopes.count - 1; i >= 0; i--) {
        int32_t id = table_get(&parser->scopes.items[i], name, strlen(name));
        if (id != NONE) {
            return &parser->symbols.items[id];
        }
    }
    return NULL;
}
