// Reads a raw stream: little-endian elements of one type, with no header.
#include "cli/data/data_file.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static bool refuse_type(const char *word, const char *name, Error *error) {
    error_set(error, "%s: `%s` is no element type; there are", word, name);
    for (int type = 0; type < STORED_TYPE_COUNT; type++) {
        error_append(error, "%s ", type ? "," : "");
        for (const char *letter = stored_type_name((StoredType)type); *letter; letter++) {
            error_append(error, "%c", *letter >= 'A' ? *letter - 'A' + 'a' : *letter);
        }
    }
    return false;
}

bool data_source_parse(Arena *arena, const char *word, DataSource *source, Error *error) {
    const char *ending = strrchr(word, '.');
    *source = (DataSource){word, ending && strcasecmp(ending, ".txt") == 0, STORED_U8};
    const char *colon = strrchr(word, ':');
    if (!colon || access(word, F_OK) == 0) {
        return true;
    }
    const char *path = arena_string(arena, word, (size_t)(colon - word));
    for (int type = 0; type < STORED_TYPE_COUNT; type++) {
        if (strcasecmp(colon + 1, stored_type_name((StoredType)type)) == 0) {
            *source = (DataSource){path, true, (StoredType)type};
            return true;
        }
    }
    return access(path, F_OK) != 0 || refuse_type(word, colon + 1, error);
}

bool raw_read(DataFile *file, StoredType type, Error *error) {
    int64_t bytes = (int64_t)file->contents.size;
    int64_t size = stored_type_size(type);
    if (bytes % size) {
        return FAIL(error, "its %" PRId64 " bytes are not a whole number of %s elements", bytes,
                    stored_type_name(type));
    }
    file->only_tensor = (StoredTensor){.type = type,
                                       .rank = 1,
                                       .sizes = {bytes / size},
                                       .elements = bytes / size,
                                       .data = file->contents.data};
    file->format = "a raw stream";
    file->tensors = &file->only_tensor;
    file->count = 1;
    return true;
}
