// Splits a line of JSON into its members without building a tree, which for a long log would take
// ten times as long. Jansson reads whatever a log seldom has, such as escapes and arrays.
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef enum {
    MEMBER_NULL,
    MEMBER_NUMBER,
    MEMBER_STRING,
    MEMBER_OBJECT,
    MEMBER_OTHER,
} MemberKind;

typedef struct {
    const char *name, *string;
    MemberKind kind;
    double number;
    int32_t inner; // Of an object: how many of the members that follow are its own.
} Member;

// Starts as {0}, and serves line after line. Objects deeper than the record's own are MEMBER_OTHER.
typedef ARRAY(Member) Record;

// The strings lie in the line, which is changed.
bool record_parse(Arena *arena, char *line, Record *record, Error *error);
// One of the record's own members, or NULL.
const Member *record_find(const Record *record, const char *name);
