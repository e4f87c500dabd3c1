// Source files, places in them, and messages that point at a place.
#pragma once

#include "base/arena.h"
#include "base/error.h"

enum {
    MAX_SOURCE_BYTES = 1 << 26
};

typedef struct {
    const char *name; // Relative to the model's folder, so that step.bin does not depend on where.
    const char *path; // As messages show it.
    const char *text; // As the file has it, with a NUL after it.
    size_t size;
    bool is_library;           // Compiled into ampc.
    const int32_t *line_marks; // The line at every so many bytes, or NULL.
    bool is_built_in;          // A file of models/ that came out of ampc, and not from the disk.
} Source;

// The files of one program: the model first, then its imports and configs as they are met.
typedef struct {
    ARRAY(const Source *) files;
    bool sealed; // The files came out of a step.bin, and the disk is not to be read.
    // What else sets consts, as in a Recipe.
    Strings configs, weights, implied;
    Strings implied_defines; // Set by expanding: those of `implied` that took effect.
} SourceSet;

// Where a node or a message comes from. Nodes share origins, which never change.
typedef struct Origin {
    const Source *source;
    int32_t offset;              // In bytes.
    const char *function;        // The function that holds this place, or NULL.
    const char *scope;           // The parameter scope, such as "h.0.mlp", or NULL.
    const struct Origin *caller; // The call of `function`.
} Origin;

// Reads a file from disk and adds it to the set.
const Source *source_read(Arena *arena, SourceSet *set, const char *path, const char *name,
                          Error *error);
// Adds a copy of text that is in memory.
const Source *source_add(Arena *arena, SourceSet *set, const char *name, const char *text,
                         size_t size);
// Adds a file that is compiled into ampc, under the name that it was imported by.
const Source *source_add_built_in(Arena *arena, SourceSet *set, const char *name,
                                  const Source *file);
// Returns its place among the files, or NONE.
int32_t source_find(const SourceSet *set, const char *name);
// Gives line marks to the files that lack them, so that origin_line need not read from the start.
void source_index_lines(Arena *arena, SourceSet *set);
// The offset of the first character, which follows the byte-order mark if there is one.
int32_t source_start(const Source *source);

// The innermost place in the user's own files, where there is one.
const Origin *origin_in_model(const Origin *origin);
// Counts from 1.
int origin_line(const Origin *origin);
// "FILE:LINE" of its place in the model, or "" for NULL.
const char *origin_location(Arena *arena, const Origin *origin);

// "FILE:LINE:COLUMN: error: MESSAGE", the line with a caret, and the calls that led there.
// It points into the user's files rather than the library. The origin may be NULL.
__attribute__((format(printf, 3, 4))) void error_at(Error *error, const Origin *origin,
                                                    const char *format, ...);
void error_at_list(Error *error, const Origin *origin, const char *format, va_list arguments);
// Adds a message of the same form to a list.
__attribute__((format(printf, 4, 5))) void warn_at(Arena *arena, Strings *warnings,
                                                   const Origin *origin, const char *format, ...);

#define FAIL_AT(error, origin, ...) (error_at(error, origin, __VA_ARGS__), false)
