// What the two halves of the parser share. Functions are named after the rules of the grammar.
#pragma once

#include "ir/language/lexer.h"
#include "ir/language/syntax.h"

typedef struct {
    Arena *arena;
    Lexer lexer;
    int depth;
    Routine *routine;     // The one being read, or NULL at the top level.
    StatementKind inside; // What declares that routine.
} Parser;

// Moves past the token if it is this name or symbol.
bool parser_accept(Parser *parser, const char *text);
void parser_expect(Parser *parser, const char *text);
// Moves past the bracket that closes the one at `opened`.
void parser_close(Parser *parser, const char *bracket, int32_t opened);
_Noreturn void parser_expected(const Parser *parser, const char *wanted);
// Goes one level deeper; the caller restores `depth`.
void parser_descend(Parser *parser);
// The lexer as it will be after the current token.
Lexer parser_peek(const Parser *parser);

// A name that is no local: that of a function, an argument or a setting.
Name parse_label(Parser *parser);
Name parse_name(Parser *parser);
const Expression *parse_expression(Parser *parser);
// `a`, or the list `a, b`.
const Expression *parse_values(Parser *parser);
// `[a, b]`
const Expression *parse_list(Parser *parser);
const Expression *parse_string(Parser *parser);
