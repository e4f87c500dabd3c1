// A whole file in memory, read-only: mapped where it can be, and read where it is a pipe.
#pragma once

#include "base/error.h"

#include <stddef.h>

typedef struct {
    char *data;
    size_t size;
    bool is_mapped;
} MappedFile;

// Errors name the file and the cause.
bool mapped_file_open(MappedFile *file, const char *path, Error *error);
// A zeroed MappedFile is allowed.
void mapped_file_close(MappedFile *file);
bool mapped_file_starts_with(const MappedFile *file, const char *magic);
