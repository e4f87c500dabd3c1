#include "cli/plot/record.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Arena *arena;
    Record *record;
    char *at;
} Scanner;

static char peek(Scanner *scanner) {
    while (*scanner->at && strchr(" \t\r\n", *scanner->at)) {
        scanner->at++;
    }
    return *scanner->at;
}

static bool accept(Scanner *scanner, char wanted) {
    bool is_there = peek(scanner) == wanted;
    scanner->at += is_there;
    return is_there;
}

// A string is never longer than its JSON, and so takes its place.
static bool scan_with_jansson(Scanner *scanner, Member *member) {
    json_error_t end;
    json_t *value = json_loads(scanner->at, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &end);
    if (!value) {
        return false;
    }
    member->kind = json_is_string(value) ? MEMBER_STRING : MEMBER_OTHER;
    if (json_is_string(value)) {
        member->string =
            memcpy(scanner->at, json_string_value(value), json_string_length(value) + 1);
    }
    scanner->at += end.position;
    json_decref(value);
    return true;
}

static bool scan_scalar(Scanner *scanner, Member *member) {
    char first = peek(scanner);
    char *start = scanner->at;
    char *end = first == '"' ? start + 1 + strcspn(start + 1, "\"\\") : start;
    if (*end == '"') {
        *end = '\0';
        *member = (Member){.kind = MEMBER_STRING, .string = start + 1};
        scanner->at = end + 1;
    } else if (first == '-' || (first >= '0' && first <= '9')) {
        *member = (Member){.kind = MEMBER_NUMBER, .number = strtod(start, &scanner->at)};
        return scanner->at == start + strspn(start, "0123456789+-.eE");
    } else if (strncmp(start, "null", strlen("null")) == 0) {
        *member = (Member){.kind = MEMBER_NULL};
        scanner->at += strlen("null");
    } else {
        return scan_with_jansson(scanner, member);
    }
    return true;
}

// After the opening brace.
static bool scan_object(Scanner *scanner, bool is_inner) {
    Record *record = scanner->record;
    if (accept(scanner, '}')) {
        return true;
    }
    do {
        Member key = {0};
        if (!scan_scalar(scanner, &key) || key.kind != MEMBER_STRING || !accept(scanner, ':')) {
            return false;
        }
        int32_t at = record->count;
        PUSH(scanner->arena, *record, (Member){.kind = MEMBER_OBJECT});
        if (!is_inner && accept(scanner, '{') ? !scan_object(scanner, true)
                                              : !scan_scalar(scanner, &record->items[at])) {
            return false;
        }
        record->items[at].name = key.string;
        record->items[at].inner = record->count - at - 1;
    } while (accept(scanner, ','));
    return accept(scanner, '}');
}

bool record_parse(Arena *arena, char *line, Record *record, Error *error) {
    Scanner scanner = {arena, record, line};
    record->count = 0;
    return (accept(&scanner, '{') && scan_object(&scanner, false) && !peek(&scanner)) ||
           FAIL(error, "not a JSON object, from column %td on", scanner.at - line + 1);
}

const Member *record_find(const Record *record, const char *name) {
    for (int32_t at = 0; at < record->count; at += 1 + record->items[at].inner) {
        if (strcmp(record->items[at].name, name) == 0) {
            return &record->items[at];
        }
    }
    return NULL;
}
