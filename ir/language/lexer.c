// Checks that the text is UTF-8, and reads names, numbers and symbols from it.
#include "ir/language/lexer.h"

#include "base/integer.h"
#include "base/utf8.h"
#include "ir/language/limits.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Each comes before the symbols that it starts with.
static const char *const symbols[] = {"...", "..", "**", "//", "==", "!=", "<=", ">=", "<",
                                      ">",   "=",  "+",  "-",  "*",  "/",  "%",  "(",  ")",
                                      "[",   "]",  "{",  "}",  ",",  ":",  "@",  "\""};

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

bool is_name_character(char character) {
    return is_digit(character) || character == '_' || (character >= 'a' && character <= 'z') ||
           (character >= 'A' && character <= 'Z');
}

static void check_encoding(const Lexer *lexer) {
    const Source *source = lexer->source;
    if (strncmp(source->text, "\xff\xfe", 2) == 0 || strncmp(source->text, "\xfe\xff", 2) == 0) {
        stop_at(lexer->failure, NULL, "%s is UTF-16; save it as UTF-8", source->path);
    }
    for (size_t at = 0, size; at < source->size; at += size) {
        if (utf8_decode(source->text + at, source->size - at, &size) <= 0) {
            Origin origin = {.source = source, .offset = (int32_t)at};
            stop_at(lexer->failure, NULL, "%s is not UTF-8 text: line %d holds the byte 0x%02x",
                    source->path, origin_line(&origin), (unsigned char)source->text[at]);
        }
    }
}

Lexer lexer_open(const Source *source, int32_t offset, Failure *failure) {
    Lexer lexer = {.source = source, .failure = failure, .next = offset};
    check_encoding(&lexer);
    lexer_advance(&lexer);
    return lexer;
}

static void skip_space(Lexer *lexer) {
    for (;;) {
        const char *text = lexer->source->text + lexer->next;
        size_t length = *text == '#' ? strcspn(text, "\r\n")
                                     : strspn(text, lexer->brackets ? " \t\f\r\n" : " \t\f");
        if (!length) {
            return;
        }
        lexer->next += (int32_t)length;
    }
}

// A dot belongs to a name only if more of the name follows, which keeps `a..b` a range.
static int32_t name_length(const char *text) {
    int32_t length = 0;
    while (is_name_character(text[length]) ||
           (text[length] == '.' && is_name_character(text[length + 1]))) {
        length++;
    }
    return length;
}

static const char *skip_digits(const char *text) {
    while (is_digit(*text)) {
        text++;
    }
    return text;
}

static const char *end_of_number(const char *text) {
    const char *end = skip_digits(text);
    if (end[0] == '.' && end[1] != '.') {
        end = skip_digits(end + 1);
    }
    if (*end == 'e' || *end == 'E') {
        const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
        end = is_digit(*exponent) ? skip_digits(exponent) : end;
    }
    return end;
}

static void read_number(Lexer *lexer, const char *text) {
    Token *token = &lexer->token;
    const char *end = end_of_number(text);
    token->length = (int32_t)(end - text);
    if (name_length(end)) {
        FAIL_IN_TEXT(lexer, token->offset, "this is not a number; write one as 12, 0.5 or 1e-3");
    }
    if (end != skip_digits(text)) {
        token->kind = TOKEN_REAL;
        token->real = strtod(text, NULL);
        if (isinf(token->real)) {
            FAIL_IN_TEXT(lexer, token->offset, "this number is too large for a real");
        }
        return;
    }
    token->kind = TOKEN_INTEGER;
    for (; text < end; text++) {
        if (!checked_multiply(token->integer, 10, &token->integer) ||
            !checked_add(token->integer, *text - '0', &token->integer)) {
            FAIL_IN_TEXT(lexer, token->offset, "this integer does not fit in 64 bits");
        }
    }
}

static const char *advice_for(uint32_t code) {
    switch (code) {
    case ';':
        return "; a line end closes a statement";
    case '\'':
        return "; strings take double quotes";
    case '&':
    case '|':
    case '!':
    case '~':
        return "; the logical operators are 'and', 'or' and 'not'";
    case '.':
        return "; there are no methods, so write f(x) for x.f()";
    case '^':
        return "; a power is written '**'";
    case '\\':
        return "; to continue a line, put the expression in parentheses";
    default:
        return "";
    }
}

static void read_symbol(Lexer *lexer, const char *text) {
    for (int i = 0; i < COUNT_OF(symbols); i++) {
        if (*text == *symbols[i] && strncmp(text, symbols[i], strlen(symbols[i])) == 0) {
            lexer->token.kind = TOKEN_SYMBOL;
            lexer->token.length = (int32_t)strlen(symbols[i]);
            lexer->brackets += *text == '(' || *text == '[';
            lexer->brackets -= lexer->brackets && (*text == ')' || *text == ']');
            return;
        }
    }
    size_t size;
    uint32_t code = (uint32_t)utf8_decode(text, lexer->source->size - (size_t)lexer->next, &size);
    if (code < ' ' || code > '~') {
        FAIL_IN_TEXT(lexer, lexer->next, "unexpected character U+%04X", code);
    }
    FAIL_IN_TEXT(lexer, lexer->next, "unexpected character '%c'%s", *text, advice_for(code));
}

void lexer_advance(Lexer *lexer) {
    skip_space(lexer);
    const char *text = lexer->source->text + lexer->next;
    Token *token = &lexer->token;
    *token = (Token){.kind = TOKEN_END, .offset = lexer->next};
    if (*text == '\n' || *text == '\r') {
        token->kind = TOKEN_LINE_END;
        token->length = 1;
    } else if (is_digit(text[0]) || (text[0] == '.' && is_digit(text[1]))) {
        read_number(lexer, text);
    } else if (is_name_character(*text)) {
        token->kind = TOKEN_NAME;
        token->length = name_length(text);
        if (token->length > MAX_NAME_BYTES) {
            FAIL_IN_TEXT(lexer, token->offset, "this name is longer than the limit of %d bytes",
                         MAX_NAME_BYTES);
        }
    } else if (*text) {
        read_symbol(lexer, text);
    }
    lexer->next += token->length;
}

bool lexer_is(const Lexer *lexer, const char *text) {
    size_t length = (size_t)lexer->token.length;
    return strncmp(lexer->source->text + lexer->token.offset, text, length) == 0 && !text[length];
}
