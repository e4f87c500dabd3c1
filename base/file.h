// Reading whole files, and writing them so that a reader never sees half of one.
// Every error names the file and the cause.
#pragma once

#include "base/error.h"

#include <dirent.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/types.h>

// Reads a file of at most `limit` bytes into memory that the caller frees. A NUL follows the data.
bool file_read(const char *path, size_t limit, char **data, size_t *size, Error *error);

// The folder that holds the path, for the caller to close; or NULL.
DIR *open_folder_of(const char *path);

// A file being written under a temporary name. A device or pipe is written directly.
typedef struct {
    FILE *stream;
    const char *path;
    char *target, *temporary;
} OutputFile;

// After success, end with output_commit or output_discard. `path` must live until then.
// It removes the temporary files that killed writers of the same path left.
bool output_open(OutputFile *file, const char *path, Error *error);
// Syncs and renames. It reports any earlier failed write, and then leaves the old file in place.
bool output_commit(OutputFile *file, Error *error);
void output_discard(OutputFile *file);

bool file_write(const char *path, const void *data, size_t size, Error *error);

typedef struct {
    char text[PATH_MAX];
} Path;

// A path that is too long becomes "", which names no file.
Path path_in(const char *folder, const char *name);
// Makes the folder, unless it is there, and tells which.
bool folder_make(const char *path, bool *is_new, Error *error);
// Whether both paths lead to one entry of that kind, such as S_IFREG.
bool is_same_entry(const char *a, const char *b, mode_t kind);
