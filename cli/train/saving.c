#include "cli/train/saving.h"

#include "base/file.h"
#include "cli/message.h"
#include "cli/outputs.h"
#include "cli/train/notes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEPT_MARK ".window-"

// run.safetensors gives run.window-000120.safetensors.
static const char *kept_path(Arena *arena, const char *path, int64_t window) {
    const char *dot = strrchr(basename(path), '.');
    const char *extension = dot && dot != basename(path) ? dot : path + strlen(path);
    return arena_format(arena, "%.*s" KEPT_MARK "%06" PRId64 "%s", (int)(extension - path), path,
                        window, extension);
}

typedef ARRAY(int64_t) Numbers;

static int compare_descending(const void *a, const void *b) {
    return (*(const int64_t *)a < *(const int64_t *)b) -
           (*(const int64_t *)a > *(const int64_t *)b);
}

// The windows of the numbered checkpoints that lie beside `path`, the latest first.
static Numbers find_kept(Arena *arena, const char *path) {
    Numbers windows = {0};
    DIR *folder = open_folder_of(path);
    if (!folder) {
        return windows;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        for (const char *at = entry->d_name; (at = strstr(at, KEPT_MARK)); at++) {
            int64_t window = strtoll(at + strlen(KEPT_MARK), NULL, 10);
            if (window >= 0 &&
                strcmp(entry->d_name, kept_path(arena, basename(path), window)) == 0) {
                PUSH(arena, windows, window);
            }
        }
    }
    closedir(folder);
    if (windows.count) {
        qsort(windows.items, (size_t)windows.count, sizeof *windows.items, compare_descending);
    }
    return windows;
}

// Those of later windows, which a run that was resumed from an earlier one has left, do not count.
static bool remove_old(Arena *arena, const Options *options, int64_t window, Error *error) {
    Numbers windows = find_kept(arena, options->save);
    uint64_t kept = 0;
    for (int i = 0; i < windows.count; i++) {
        const char *path = kept_path(arena, options->save, windows.items[i]);
        if (windows.items[i] <= window && ++kept > options->keep && unlink(path) != 0 &&
            errno != ENOENT) {
            return FAIL(error, "cannot remove %s: %s", path, strerror(errno));
        }
    }
    return true;
}

bool save_to(const Course *course, Place place, const char *path, Error *error) {
    const Runner *runner = course->dataset->runner;
    return note_set(runner, NOTE_EPOCH, (double)place.epoch, error) &&
           note_set(runner, NOTE_ROW, (double)place.row, error) &&
           note_set(runner, NOTE_ROWS, (double)course->dataset->rows, error) &&
           note_set(runner, NOTE_SHUFFLE, !course->options->no_shuffle, error) &&
           succeeded(ampc_save(runner->handle, path), error);
}

// A second name costs no space. Where the file system has none, the file is written again.
static bool keep(Arena *arena, const Course *course, Place place, Error *error) {
    const Options *options = course->options;
    const char *path = kept_path(arena, options->save, place.window);
    Ranks *ranks = course->dataset->runner->ranks;
    bool is_linked = false;
    if (ranks->rank == 0) {
        unlink(path);
        is_linked = linkat(AT_FDCWD, options->save, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
    }
    return team_broadcast(ranks, &is_linked, sizeof is_linked, error) &&
           (is_linked || save_to(course, place, path, error)) &&
           (ranks->rank != 0 || remove_old(arena, options, place.window, error));
}

bool save_and_keep(const Course *course, Place place, Error *error) {
    const Options *options = course->options;
    Arena scratch = {.exhausted = course->dataset->arena->exhausted};
    bool saved = save_to(course, place, options->save, error) &&
                 (!options->keep || keep(&scratch, course, place, error));
    arena_release(&scratch);
    return saved;
}

static bool check_is_file(const char *option, const char *path, Error *error) {
    struct stat status;
    return !path || stat(path, &status) != 0 || S_ISREG(status.st_mode) ||
           FAIL(error, "%s needs an ordinary file, and %s is none", option, path);
}

static bool check_kept(Arena *arena, const Options *options, Error *error) {
    Numbers windows = find_kept(arena, options->save);
    for (int i = 0; i < windows.count; i++) {
        Options kept = {.save = kept_path(arena, options->save, windows.items[i])};
        for (int j = 0; j < options->weights.count; j++) {
            if (!protect_input(&kept, options->weights.items[j], error)) {
                return FAIL(error,
                            "--keep would remove the input %s; choose another name for --save",
                            options->weights.items[j]);
            }
        }
    }
    return true;
}

bool saving_check(Arena *arena, const Options *options, Error *error) {
    // A run may save over the checkpoint that it came from, but no other output may.
    Options others = *options;
    others.save = others.save_best = NULL;
    if (!check_is_file("--save", options->save, error) ||
        !check_is_file("--save-best", options->save_best, error) ||
        (options->resume && !protect_input(&others, options->resume, error)) ||
        (options->keep && !check_kept(arena, options, error))) {
        return false;
    }
    if (options->save && !options->resume && access(options->save, F_OK) == 0) {
        say_warning(arena_format(
            arena, "this new run will replace %s; to go on with the run in it, add --resume %s",
            options->save, options->save));
    }
    return true;
}
