#include "cli/outputs.h"

#include "base/file.h"
#include "cli/option_table.h"
#include "runtime/files/weight_source.h"

#include <dirent.h>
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

// Leaves no folder behind that was not there.
static bool check_adapter_folder(const char *folder, Error *error) {
    bool is_new;
    bool writable = folder_make(folder, &is_new, error) &&
                    check_writable(path_in(folder, ADAPTER_CONFIG).text, error) &&
                    check_writable(path_in(folder, ADAPTER_TENSORS).text, error);
    if (is_new) {
        rmdir(folder);
    }
    return writable;
}

bool check_outputs(Arena *arena, const Options *options, Error *error) {
    const char *adapter = options->export_adapter;
    if (adapter && !check_adapter_folder(adapter, error)) {
        return false;
    }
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
        if (adapter && (is_same_output(arena, path, adapter) ||
                        is_same_output(arena, path, path_in(adapter, ADAPTER_CONFIG).text) ||
                        is_same_output(arena, path, path_in(adapter, ADAPTER_TENSORS).text))) {
            return FAIL(error, "%s and --export-adapter both name %s", option->name, path);
        }
        if (!check_writable(path, error)) {
            return false;
        }
    }
    return true;
}

static bool protect_file(const Options *options, const char *path, Error *error) {
    const char *adapter = options->export_adapter;
    if (adapter && is_same_entry(path_in(adapter, ADAPTER_TENSORS).text, path, S_IFREG)) {
        return FAIL(error, "--export-adapter %s would overwrite the input %s; choose another name",
                    adapter, path);
    }
    for (const Option *option = option_table; option->name; option++) {
        const char *output = output_path(options, option);
        if (output && is_same_entry(output, path, S_IFREG)) {
            return FAIL(error, "%s %s would overwrite the input %s; choose another name",
                        option->name, output, path);
        }
    }
    return true;
}

bool protect_input(const Options *options, const char *path, Error *error) {
    DIR *folder = opendir(path);
    if (!folder) {
        return protect_file(options, path, error);
    }
    bool safe = true;
    for (const struct dirent *entry; safe && (entry = readdir(folder));) {
        safe = protect_file(options, path_in(path, entry->d_name).text, error);
    }
    closedir(folder);
    return safe;
}

bool write_result(const Options *options, const void *data, size_t size, Error *error) {
    if (options->output) {
        return file_write(options->output, data, size, error);
    }
    fwrite(data, 1, size, stdout);
    return true;
}
