#include "cli/data/data_file.h"

#include "base/integer.h"

#include <stdlib.h>

// safetensors has no magic number, so it is what remains when none of these fits.
static const struct {
    bool (*recognises)(const MappedFile *contents);
    bool (*read)(DataFile *file, Error *error);
} readers[] = {
    {idx_recognises, idx_read},
};

static bool read_safetensors(DataFile *file, Error *error) {
    if (!file->contents.is_mapped) {
        return FAIL(error, "%s: %s", file->path,
                    file->contents.size ? "only IDX can be read from a pipe" : "it is empty");
    }
    if (!safetensors_open(&file->safetensors, file->path, error)) {
        return false;
    }
    file->format = "safetensors";
    file->tensors = file->safetensors.tensors;
    file->count = file->safetensors.count;
    return true;
}

bool data_file_adopt(DataFile *file, const char *path, MappedFile *contents, Error *error) {
    *file = (DataFile){.path = path, .contents = *contents};
    *contents = (MappedFile){0};
    for (int i = 0; i < COUNT_OF(readers); i++) {
        if (readers[i].recognises(&file->contents)) {
            bool read = readers[i].read(file, error);
            if (!read) {
                error_context(error, "%s", path);
            }
            return read;
        }
    }
    return read_safetensors(file, error);
}

bool data_file_open(DataFile *file, DataSource source, Error *error) {
    *file = (DataFile){.path = source.path};
    MappedFile contents;
    if (!mapped_file_open(&contents, source.path, error)) {
        return false;
    }
    if (!source.is_raw) {
        return data_file_adopt(file, source.path, &contents, error);
    }
    file->contents = contents;
    if (!raw_read(file, source.type, error)) {
        error_context(error, "%s", source.path);
        return false;
    }
    return true;
}

void data_file_close(DataFile *file) {
    mapped_file_close(&file->contents);
    safetensors_close(&file->safetensors);
    free(file->decoded);
    *file = (DataFile){0};
}
