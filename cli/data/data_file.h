// A file of tensors in any format that ampc reads. The format is told by the contents.
#pragma once

#include "base/arena.h"
#include "runtime/safetensors.h"

typedef struct {
    const char *path, *format;
    const StoredTensor *tensors; // A format without names gives one tensor, whose name is NULL.
    size_t count;

    // What the readers own.
    MappedFile contents;
    Safetensors safetensors;
    StoredTensor only_tensor;
    void *decoded;
} DataFile;

// A file, and for a raw stream, which cannot tell its own type, that of its elements.
typedef struct {
    const char *path;
    bool is_raw;
    StoredType type;
} DataSource;

// Takes FILE or FILE:TYPE. A .txt file is a raw stream of bytes.
bool data_source_parse(Arena *arena, const char *word, DataSource *source, Error *error);

// Errors name the file. A DataFile must not move, and is closed even after a failure.
bool data_file_open(DataFile *file, DataSource source, Error *error);
// The same for contents that are in memory already, which it takes over.
bool data_file_adopt(DataFile *file, const char *path, MappedFile *contents, Error *error);
void data_file_close(DataFile *file);

// The readers, a file each. They work on file->contents, and their errors name no file.
bool raw_read(DataFile *file, StoredType type, Error *error);
bool idx_recognises(const MappedFile *contents);
bool idx_read(DataFile *file, Error *error);
