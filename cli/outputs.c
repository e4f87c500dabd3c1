#include "cli/outputs.h"

#include "base/file.h"
#include "cli/option_table.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The file that an option names as an output, or NULL.
static const char *output_path(const Options *options, const Option *option) {
    const void *field = (const char *)options + option->offset;
    return option->kind == VALUE_OUTPUT ? *(const char *const *)field : NULL;
}

static bool is_same_entry(const char *a, const char *b, mode_t kind) {
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && (first.st_mode & S_IFMT) == kind &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static const char *folder_of(Arena *arena, const char *path) {
    return arena_format(arena, "%.*s.", (int)(basename(path) - path), path);
}

// Devices such as /dev/null may be named any number of times.
static bool is_same_output(Arena *arena, const char *a, const char *b) {
    if (access(a, F_OK) == 0) {
        return is_same_entry(a, b, S_IFREG);
    }
    return strcmp(basename(a), basename(b)) == 0 &&
           is_same_entry(folder_of(arena, a), folder_of(arena, b), S_IFDIR);
}

static bool check_writable(const char *path, Error *error) {
    // Opening a pipe and closing it would end its reader.
    struct stat status;
    if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode)) {
        return access(path, W_OK) == 0 || FAIL(error, "cannot write %s: %s", path, strerror(errno));
    }
    OutputFile file;
    if (!output_open(&file, path, error)) {
        return false;
    }
    output_discard(&file);
    return true;
}

bool check_outputs(Arena *arena, const Options *options, Error *error) {
    for (const Option *option = option_table; option->name; option++) {
        const char *path = output_path(options, option);
        if (!path) {
            continue;
        }
        for (const Option *earlier = option_table; earlier < option; earlier++) {
            const char *other = output_path(options, earlier);
            if (other && is_same_output(arena, path, other)) {
                return FAIL(error, "%s and %s both name %s", earlier->name, option->name, path);
            }
        }
        if (!check_writable(path, error)) {
            return false;
        }
    }
    return true;
}

bool protect_input(const Options *options, const char *path, Error *error) {
    for (const Option *option = option_table; option->name; option++) {
        const char *output = output_path(options, option);
        if (output && is_same_entry(output, path, S_IFREG)) {
            return FAIL(error, "%s %s would overwrite the input %s; choose another name",
                        option->name, output, path);
        }
    }
    return true;
}
