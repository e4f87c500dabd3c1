#include "tests/fuzz/fuzz.h"

#include <ftw.h>
#include <stdlib.h>
#include <string.h>

static Path folder;

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s\n", what);
        abort();
    }
}

char *fuzz_copy(const void *data, size_t size, bool is_text) {
    char *copy = malloc(size + (is_text || !size));
    require(copy, "out of memory");
    memcpy(copy, data, size);
    if (is_text) {
        copy[size] = '\0';
    }
    return copy;
}

const char *fuzz_folder(void) {
    if (!folder.text[0]) {
        const char *parent = getenv("TMPDIR");
        folder = path_in(parent ? parent : "/tmp", "ampc-fuzz-XXXXXX");
        require(mkdtemp(folder.text), "cannot make a folder");
    }
    return folder.text;
}

// file_write would wait for the disk.
Path fuzz_write(const char *name, const void *data, size_t size) {
    Path path = path_in(fuzz_folder(), name);
    FILE *stream = fopen(path.text, "wbe");
    require(stream && fwrite(data, 1, size, stream) == size && !fclose(stream), "cannot write");
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(void) {
    if (folder.text[0]) {
        nftw(folder.text, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
    }
    folder.text[0] = '\0';
}

bool fuzz_run(FuzzTarget *target, const void *data, size_t size, Error *error) {
    char *copy = fuzz_copy(data, size, false);
    error->message[0] = '\0';
    bool accepted = target((const uint8_t *)copy, size, error);
    require(accepted || error->message[0], "a refusal has no message");
    free(copy);
    remove_folder();
    return accepted;
}
