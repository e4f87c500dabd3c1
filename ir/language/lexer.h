// Cuts source text into tokens, one at a time. To look ahead, copy the lexer.
// There are no keywords here: the parser decides where a name is one. It also reads the insides of
// strings and scope paths, since they hold expressions.
#pragma once

#include "ir/language/failure.h"

typedef enum {
    TOKEN_END,
    TOKEN_LINE_END,
    TOKEN_NAME,
    TOKEN_INTEGER,
    TOKEN_REAL,
    TOKEN_SYMBOL,
} TokenKind;

typedef struct {
    TokenKind kind;
    int32_t offset, length;
    int64_t integer;
    double real;
} Token;

typedef struct {
    const Source *source;
    Failure *failure;
    Token token;
    int32_t next;     // Where the search for the following token starts.
    int32_t brackets; // Open `(` and `[`, inside which a line end is a space.
} Lexer;

// Checks the encoding, and reads the first token from `offset` on.
Lexer lexer_open(const Source *source, int32_t offset, Failure *failure);
void lexer_advance(Lexer *lexer);
// Whether the token is this name or symbol.
bool lexer_is(const Lexer *lexer, const char *text);
bool is_name_character(char character);

#define FAIL_IN_TEXT(lexer, at, ...) \
    stop_at((lexer)->failure, &(Origin){.source = (lexer)->source, .offset = (at)}, __VA_ARGS__)
