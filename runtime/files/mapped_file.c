#include "runtime/files/mapped_file.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// A device such as /dev/zero never ends.
#define MAX_UNMAPPED_BYTES ((size_t)1 << 29)

bool mapped_file_open(MappedFile *file, const char *path, Error *error) {
    *file = (MappedFile){0};
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) {
        return file_read(path, MAX_UNMAPPED_BYTES, &file->data, &file->size, error);
    }
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    // The path may lead to another file by now, so the size comes from the open one.
    void *data = descriptor < 0 || fstat(descriptor, &status) != 0
                     ? MAP_FAILED
                     : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) {
        error_set(error, "cannot read %s: %s", path, strerror(errno));
    } else {
        *file = (MappedFile){data, (size_t)status.st_size, true};
    }
    if (descriptor >= 0) {
        close(descriptor);
    }
    return file->is_mapped;
}

void mapped_file_close(MappedFile *file) {
    if (file->is_mapped) {
        munmap(file->data, file->size);
    } else {
        free(file->data);
    }
    *file = (MappedFile){0};
}

bool mapped_file_starts_with(const MappedFile *file, const char *magic) {
    return file->size >= strlen(magic) && memcmp(file->data, magic, strlen(magic)) == 0;
}
