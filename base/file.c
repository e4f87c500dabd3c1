#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

// Reads to the end rather than by size, so that pipes work. Returns 0 or an errno value.
static int read_stream(FILE *stream, size_t limit, char **data, size_t *size) {
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *grown = realloc(*data, capacity + 1);
        if (!grown) {
            return ENOMEM;
        }
        *data = grown;
        *size += fread(grown + *size, 1, capacity - *size, stream);
        grown[*size] = '\0';
        if (ferror(stream)) {
            return errno;
        }
        if (*size > limit) {
            return EFBIG;
        }
        if (feof(stream)) {
            return 0;
        }
    }
}

bool file_read(const char *path, size_t limit, char **data, size_t *size, Error *error) {
    *data = NULL;
    *size = 0;
    FILE *stream = fopen(path, "rbe");
    if (!stream) {
        return FAIL(error, "cannot read %s: %s", path, strerror(errno));
    }
    int cause = read_stream(stream, limit, data, size);
    fclose(stream);
    if (!cause) {
        return true;
    }
    free(*data);
    *data = NULL;
    if (cause == EFBIG) {
        return FAIL(error, "cannot read %s: it is larger than the limit of %zu bytes", path, limit);
    }
    return FAIL(error, "cannot read %s: %s", path, strerror(cause));
}

static bool abandon(OutputFile *file, Error *error) {
    error_set(error, "cannot write %s: %s", file->path, strerror(errno ? errno : EIO));
    output_discard(file);
    return false;
}

DIR *open_folder_of(const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(basename(path) - path), path);
    return opendir(folder);
}

static bool is_temporary_of(const char *entry, const char *name) {
    size_t length = strlen(name);
    int end = 0;
    if (strncmp(entry, name, length) == 0) {
        (void)sscanf(entry + length, ".%*[0-9]-%*[0-9].partial%n", &end);
    }
    return end && !entry[length + (size_t)end];
}

// A writer locks its temporary file, so one that can be locked was left by a killed process.
static void remove_stale_temporaries(const char *target) {
    DIR *folder = open_folder_of(target);
    if (!folder) {
        return;
    }
    int descriptor = dirfd(folder);
    for (const struct dirent *entry; descriptor >= 0 && (entry = readdir(folder));) {
        if (!is_temporary_of(entry->d_name, basename(target))) {
            continue;
        }
        int stale =
            openat(descriptor, entry->d_name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (stale >= 0) {
            if (flock(stale, LOCK_EX | LOCK_NB) == 0) {
                unlinkat(descriptor, entry->d_name, 0);
            }
            close(stale);
        }
    }
    closedir(folder);
}

// Fails where another writer took the new file for a stale one before it was locked.
static bool claim(FILE *stream) {
    struct stat status;
    return (flock(fileno(stream), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
           (fstat(fileno(stream), &status) != 0 || status.st_nlink > 0);
}

// A replacement keeps the old file's mode and owners, and is private until it has them. Where the
// group cannot be kept, the new one gets no rights.
static FILE *create_like(const char *name, const struct stat *old) {
    int descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? 0600 : 0666);
    if (descriptor < 0) {
        return NULL;
    }
    if (old) {
        bool has_group = fchown(descriptor, old->st_uid, old->st_gid) == 0 ||
                         fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
        fchmod(descriptor, old->st_mode & (has_group ? 0777 : 0707));
    }
    FILE *stream = fdopen(descriptor, "wb");
    if (!stream) {
        close(descriptor);
        unlink(name);
        errno = ENOMEM;
    }
    return stream;
}

static FILE *create_temporary(OutputFile *file, const struct stat *old) {
    remove_stale_temporaries(file->target);
    for (int attempt = 0;; attempt++) {
        char *name;
        if (asprintf(&name, "%s.%d-%d.partial", file->target, (int)getpid(), attempt) < 0) {
            return NULL;
        }
        FILE *stream = create_like(name, old);
        if (stream && claim(stream)) {
            file->temporary = name;
            return stream;
        }
        int cause = stream ? EEXIST : errno;
        if (stream) {
            fclose(stream);
        }
        free(name);
        errno = cause;
        if (cause != EEXIST) {
            return NULL;
        }
    }
}

// Makes a rename outlive a power cut. Some file systems cannot, and the file is whole in any case.
static void sync_folder_of(const char *path) {
    DIR *folder = open_folder_of(path);
    if (!folder) {
        return;
    }
    int descriptor = dirfd(folder);
    if (descriptor >= 0) {
        fsync(descriptor);
    }
    closedir(folder);
}

bool output_open(OutputFile *file, const char *path, Error *error) {
    *file = (OutputFile){.path = path};
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode)) {
        file->stream = fopen(path, "wbe");
    } else {
        // Renaming onto a symbolic link would replace the link instead of its file.
        file->target = exists ? realpath(path, NULL) : strdup(path);
        file->stream = file->target ? create_temporary(file, exists ? &status : NULL) : NULL;
    }
    return file->stream || abandon(file, error);
}

bool output_commit(OutputFile *file, Error *error) {
    if (fflush(file->stream) != 0 || ferror(file->stream)) {
        return abandon(file, error);
    }
    if (file->temporary) {
        if (fsync(fileno(file->stream)) != 0 || rename(file->temporary, file->target) != 0) {
            return abandon(file, error);
        }
        sync_folder_of(file->target);
        free(file->temporary);
        file->temporary = NULL;
    }
    output_discard(file);
    return true;
}

void output_discard(OutputFile *file) {
    if (file->stream) {
        fclose(file->stream);
    }
    if (file->temporary) {
        unlink(file->temporary);
    }
    free(file->temporary);
    free(file->target);
    *file = (OutputFile){0};
}

bool file_write(const char *path, const void *data, size_t size, Error *error) {
    OutputFile file;
    if (!output_open(&file, path, error)) {
        return false;
    }
    if (fwrite(data, 1, size, file.stream) != size) {
        return abandon(&file, error);
    }
    return output_commit(&file, error);
}

Path path_in(const char *folder, const char *name) {
    Path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= (int)sizeof path.text) {
        path.text[0] = '\0';
    }
    return path;
}

bool folder_make(const char *path, bool *is_new, Error *error) {
    *is_new = mkdir(path, 0777) == 0;
    int cause = errno;
    struct stat status;
    return *is_new || (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) ||
           FAIL(error, "cannot make the folder %s: %s", path, strerror(cause));
}

bool is_same_entry(const char *a, const char *b, mode_t kind) {
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && (first.st_mode & S_IFMT) == kind &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}
