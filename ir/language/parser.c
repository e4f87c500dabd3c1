// The parser's steps over single tokens.
#include "ir/language/parser.h"

#include "ir/language/habits.h"
#include "ir/language/limits.h"

#include <string.h>

bool parser_accept(Parser *parser, const char *text) {
    if (!lexer_is(&parser->lexer, text)) {
        return false;
    }
    lexer_advance(&parser->lexer);
    return true;
}

void parser_expected(const Parser *parser, const char *wanted) {
    const Lexer *lexer = &parser->lexer;
    Token token = lexer->token;
    bool has_ended = token.kind == TOKEN_END || token.kind == TOKEN_LINE_END;
    const char *found = arena_format(parser->arena, "%.*s", has_ended ? 0 : token.length,
                                     lexer->source->text + token.offset);
    const char *advice = advice_on_token(wanted, found);
    advice = advice ? arena_format(parser->arena, "; %s", advice) : "";
    if (has_ended) {
        FAIL_IN_TEXT(lexer, token.offset, "expected %s, but the %s ends%s", wanted,
                     token.kind == TOKEN_END ? "text" : "line", advice);
    }
    FAIL_IN_TEXT(lexer, token.offset, "expected %s, but found '%.40s'%s", wanted, found, advice);
}

void parser_expect(Parser *parser, const char *text) {
    if (!parser_accept(parser, text)) {
        parser_expected(parser, arena_format(parser->arena, "'%s'", text));
    }
}

void parser_close(Parser *parser, const char *bracket, int32_t opened) {
    if (parser_accept(parser, bracket)) {
        return;
    }
    const Lexer *lexer = &parser->lexer;
    const char *text = lexer->source->text + opened;
    // Brackets hide line ends, so a missing one shows only later, where nothing is wrong.
    if (lexer->token.kind == TOKEN_END ||
        strcspn(text, "\r\n") < (size_t)(lexer->token.offset - opened)) {
        Origin reached = {.source = lexer->source, .offset = lexer->token.offset};
        FAIL_IN_TEXT(lexer, opened, "this '%c' is not closed: expected '%s' by line %d", *text,
                     bracket, origin_line(&reached));
    }
    parser_expected(parser, arena_format(parser->arena, "',' or '%s'", bracket));
}

void parser_descend(Parser *parser) {
    if (++parser->depth > MAX_NESTING) {
        FAIL_IN_TEXT(&parser->lexer, parser->lexer.token.offset,
                     "this is nested deeper than the limit of %d levels", MAX_NESTING);
    }
}

Lexer parser_peek(const Parser *parser) {
    Lexer ahead = parser->lexer;
    lexer_advance(&ahead);
    return ahead;
}

Name parse_label(Parser *parser) {
    Token token = parser->lexer.token;
    if (token.kind != TOKEN_NAME) {
        parser_expected(parser, "a name");
    }
    const char *text = parser->lexer.source->text + token.offset;
    lexer_advance(&parser->lexer);
    return (Name){arena_string(parser->arena, text, (size_t)token.length), token.offset, NONE};
}

Name parse_name(Parser *parser) {
    Name name = parse_label(parser);
    Routine *routine = parser->routine;
    if (!routine) {
        return name;
    }
    name.slot = table_get(&routine->slots, name.text, strlen(name.text));
    if (name.slot == NONE) {
        name.slot = routine->locals.count;
        PUSH(parser->arena, routine->locals, name.text);
        table_set(parser->arena, &routine->slots, name.text, strlen(name.text), name.slot);
    }
    return name;
}
