#include "base/outputs.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

void outputs_add(Outputs *outputs, const char *option, const char *path) {
    if (path) {
        PUSH(outputs->arena, outputs->files, (Output){option, path, .descriptor = -1});
    }
}

static const char *folder_of(Arena *arena, const char *path) {
    return arena_format(arena, "%.*s.", (int)(basename(path) - path), path);
}

// Devices such as /dev/null may be named any number of times.
bool is_same_file(Arena *arena, const char *a, const char *b) {
    if (access(a, F_OK) == 0) {
        return is_same_entry(a, b, S_IFREG);
    }
    const char *first = folder_of(arena, a);
    const char *second = folder_of(arena, b);
    return strcmp(basename(a), basename(b)) == 0 &&
           (strcmp(first, second) == 0 || is_same_entry(first, second, S_IFDIR));
}

static bool make_folders(Outputs *outputs, const char *path, Error *error) {
    for (const char *slash = strchr(path + (*path == '/'), '/'); slash;
         slash = strchr(slash + 1, '/')) {
        const char *folder = arena_string(outputs->arena, path, (size_t)(slash - path));
        bool is_new;
        if (!folder_make(folder, &is_new, error)) {
            error_context(error, "cannot write %s", path);
            return false;
        }
        if (is_new) {
            PUSH(outputs->arena, outputs->new_folders, folder);
        }
    }
    return true;
}

// An output is replaced by renaming, so its lock is a file beside it. Whoever held that last may
// have removed it in the meantime. Where the file system has no locks, the job goes without.
static bool lock(Arena *arena, Output *output, const char *target, Error *error) {
    const char *name = basename(target);
    const char *path = arena_format(arena, "%.*s.%s.lock", (int)(name - target), target, name);
    for (struct stat status = {0}; status.st_nlink == 0;) {
        if (output->descriptor >= 0) {
            close(output->descriptor);
        }
        output->descriptor = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (output->descriptor < 0 || fstat(output->descriptor, &status) != 0) {
            return FAIL(error, "cannot write %s: %s", path, strerror(errno));
        }
        if (flock(output->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
            return FAIL(error,
                        "another run is writing %s; wait for it to end, or choose another name "
                        "for %s",
                        output->path, output->option);
        }
        fstat(output->descriptor, &status);
    }
    output->lock = path;
    return true;
}

static bool claim(Arena *arena, Output *output, Error *error) {
    // Opening a pipe and closing it would end its reader.
    struct stat status;
    if (stat(output->path, &status) == 0 && S_ISFIFO(status.st_mode)) {
        return access(output->path, W_OK) == 0 ||
               FAIL(error, "cannot write %s: %s", output->path, strerror(errno));
    }
    OutputFile file;
    if (!output_open(&file, output->path, error)) {
        return false;
    }
    Path target;
    snprintf(target.text, sizeof target.text, "%s", file.target ? file.target : "");
    output_discard(&file);
    return !*target.text || lock(arena, output, target.text, error);
}

bool outputs_claim(Outputs *outputs, Error *error) {
    Output *files = outputs->files.items;
    for (int i = 0; i < outputs->files.count; i++) {
        if (!make_folders(outputs, files[i].path, error)) {
            return false;
        }
    }
    for (int i = 0; i < outputs->files.count; i++) {
        for (int j = 0; j < outputs->files.count; j++) {
            bool is_its_folder =
                is_same_entry(files[i].path, folder_of(outputs->arena, files[j].path), S_IFDIR);
            if (i < j ? is_its_folder || is_same_file(outputs->arena, files[i].path, files[j].path)
                      : i > j && is_its_folder) {
                return FAIL(error, "%s and %s both name %s", files[i].option, files[j].option,
                            files[i].path);
            }
        }
        if (!claim(outputs->arena, &files[i], error)) {
            return false;
        }
    }
    return true;
}

void outputs_release(Outputs *outputs) {
    for (int i = 0; i < outputs->files.count; i++) {
        Output *output = &outputs->files.items[i];
        if (output->lock) {
            unlink(output->lock);
        }
        if (output->descriptor >= 0) {
            close(output->descriptor);
        }
        *output = (Output){output->option, output->path, .descriptor = -1};
    }
    while (outputs->new_folders.count) {
        rmdir(outputs->new_folders.items[--outputs->new_folders.count]);
    }
}

static bool spare_file(const Outputs *outputs, const char *input, Error *error) {
    for (int i = 0; i < outputs->files.count; i++) {
        const Output *output = &outputs->files.items[i];
        if (is_same_entry(output->path, input, S_IFREG)) {
            return FAIL(error, "%s %s would overwrite the input %s; choose another name",
                        output->option, output->path, input);
        }
    }
    return true;
}

bool outputs_spare(const Outputs *outputs, const char *input, Error *error) {
    DIR *folder = opendir(input);
    if (!folder) {
        return spare_file(outputs, input, error);
    }
    bool is_safe = true;
    for (const struct dirent *entry; is_safe && (entry = readdir(folder));) {
        is_safe = spare_file(outputs, path_in(input, entry->d_name).text, error);
    }
    closedir(folder);
    return is_safe;
}
