#include "fit/train/saving.h"

#include "base/file.h"
#include "base/shell.h"
#include "fit/train/resuming.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEPT_MARK ".window-"

// run.safetensors gives run.MARK.safetensors.
static Path marked_path(const char *path, const char *mark) {
    const char *dot = strrchr(basename(path), '.');
    const char *extension = dot && dot != basename(path) ? dot : path + strlen(path);
    Path marked;
    snprintf(marked.text, sizeof marked.text, "%.*s%s%s", (int)(extension - path), path, mark,
             extension);
    return marked;
}

static Path kept_path(const char *path, int64_t window) {
    char mark[32];
    snprintf(mark, sizeof mark, KEPT_MARK "%06" PRId64, window);
    return marked_path(path, mark);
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
            if (window >= 0 && strcmp(entry->d_name, kept_path(basename(path), window).text) == 0) {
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

// Before the run

static bool check_checkpoint(const ampc_fit_options *options, const char *option, const char *path,
                             Error *error) {
    struct stat status;
    if (!path || stat(path, &status) != 0) {
        return true;
    }
    if (!S_ISREG(status.st_mode)) {
        return FAIL(error, "%s needs an ordinary file, and %s is none", option, path);
    }
    return !status.st_size || options->resume || options->overwrite ||
           FAIL(error,
                "%s would replace %s; give --overwrite to allow that, or go on with its run by "
                "--resume %s",
                option, path,
                shell_word(options->save && access(options->save, F_OK) == 0 ? options->save : path)
                    .text);
}

static bool check_kept(Arena *arena, const ampc_fit_options *options, Error *error) {
    Numbers windows = find_kept(arena, options->save);
    for (int i = 0; options->weights && i < windows.count; i++) {
        for (size_t j = 0; j < options->weights->path_count; j++) {
            const char *input = options->weights->paths[j];
            if (is_same_file(arena, kept_path(options->save, windows.items[i]).text, input)) {
                return FAIL(error,
                            "--keep would remove the input %s; choose another name for --save",
                            input);
            }
        }
    }
    return true;
}

bool saving_check(Job *job, const ampc_fit_options *options, Failure *failure) {
    Error *error = &failure->error;
    return !job_writes(job) ||
           FILE_CALL(failure,
                     check_checkpoint(options, "--save", options->save, error) &&
                         check_checkpoint(options, "--save-best", options->save_best, error) &&
                         (!options->keep || check_kept(&job->arena, options, error)));
}

// During it

static Job *job_of(const Saver *saver) {
    return saver->course->feed->job;
}

static bool save_once(const Saver *saver, const char *path, Failure *failure) {
    const Job *job = job_of(saver);
    ampc_position position = AMPC_POSITION_INIT;
    bool is_noted = passed(ampc_get_position(job->trainer, &position), failure) &&
                    note_place(saver->course, &position, failure) &&
                    validation_note(saver->validation, failure);
    return job_agree(job, is_noted, failure) && passed(ampc_save(job->trainer, path), failure);
}

bool save_to(const Saver *saver, const char *path, Failure *failure) {
    record_sync(saver->record);
    for (int attempt = 0; attempt < 2; attempt++) {
        if (save_once(saver, path, failure)) {
            return true;
        }
    }
    return false;
}

typedef struct {
    Arena arena;
    const ampc_fit_options *options;
    int64_t window;
} Pruning;

// Those of later windows, which a run that was resumed from an earlier one has left, do not count.
static bool remove_old(void *context, Failure *failure) {
    Pruning *pruning = context;
    const ampc_fit_options *options = pruning->options;
    Numbers windows = find_kept(&pruning->arena, options->save);
    int64_t kept = 0;
    for (int i = 0; i < windows.count; i++) {
        Path path = kept_path(options->save, windows.items[i]);
        if (windows.items[i] <= pruning->window && ++kept > options->keep &&
            unlink(path.text) != 0 && errno != ENOENT) {
            return FAIL_AS(failure, AMPC_BAD_FILE, "cannot remove %s: %s", path.text,
                           strerror(errno));
        }
    }
    return true;
}

// A second name costs no space. Where the file system has none, the file is written again.
static bool keep(const Saver *saver, Failure *failure) {
    const Job *job = job_of(saver);
    const ampc_fit_options *options = saver->course->options;
    ampc_position position = AMPC_POSITION_INIT;
    if (!passed(ampc_get_position(job->trainer, &position), failure)) {
        return false;
    }
    Path path = kept_path(options->save, position.window);
    bool is_linked = false;
    if (job_writes(job)) {
        unlink(path.text);
        is_linked = linkat(AT_FDCWD, options->save, AT_FDCWD, path.text, AT_SYMLINK_FOLLOW) == 0;
    }
    Pruning pruning = {.options = options, .window = position.window};
    bool is_kept =
        job_broadcast(job, &is_linked, sizeof is_linked, failure) &&
        (is_linked || save_to(saver, path.text, failure)) &&
        (!job_writes(job) || within_memory(&pruning.arena, remove_old, &pruning, failure));
    arena_release(&pruning.arena);
    return is_kept;
}

bool save_and_keep(const Saver *saver, Failure *failure) {
    const ampc_fit_options *options = saver->course->options;
    if (!save_to(saver, options->save, failure)) {
        return false;
    }
    Failure lapse;
    if (options->keep && !keep(saver, &lapse)) {
        job_lapse(job_of(saver), &lapse);
    }
    return true;
}

// At its end

bool save_aside(const Saver *saver, Failure *failure) {
    const char *usual = saver->course->options->save;
    Path path = marked_path(usual, ".diverged");
    if (!save_to(saver, path.text, failure)) {
        return false;
    }
    voice_note(job_of(saver)->voice,
               "the last weights give no finite loss, so they are in %s, and %s is left alone",
               path.text, usual);
    return true;
}

// A sharded optimizer's checkpoint is refused, since it needs every rank.
bool save_remains(const Saver *saver, Error *news, Failure *failure) {
    const char *usual = saver->course->options->save;
    Path path = marked_path(usual, ".stalled");
    if (save_to(saver, path.text, failure)) {
        error_append(news,
                     "\n  the run may be unsound or in the middle of an update, so it is in %s, "
                     "and %s is left alone; go on with --resume of either",
                     path.text, usual);
        return true;
    }
    if (failure->status != AMPC_INVALID_ARGUMENT ||
        !passed(ampc_export(job_of(saver)->trainer, path.text), failure)) {
        return false;
    }
    error_append(news,
                 "\n  the optimizer is sharded, so only the weights are saved, perhaps in the "
                 "middle of an update, and %s is left alone; start from them with --weights %s",
                 usual, shell_word(path.text).text);
    return true;
}

// /tmp is often memory, and is emptied at a restart.
void save_elsewhere(const Saver *saver, Failure *failure) {
    const char *folder = getenv("TMPDIR");
    Path path = path_in(folder && *folder ? folder : "/var/tmp", "ampc-XXXXXX.safetensors");
    const Job *job = job_of(saver);
    int descriptor = job_writes(job) ? mkostemps(path.text, strlen(".safetensors"), O_CLOEXEC) : -1;
    bool is_made = descriptor >= 0 && close(descriptor) == 0;
    Failure lesser;
    if (job_broadcast(job, &is_made, sizeof is_made, &lesser) && is_made &&
        save_to(saver, path.text, &lesser)) {
        error_append(&failure->error, "\n  the run is saved elsewhere; go on with --resume %s",
                     shell_word(path.text).text);
    } else if (descriptor >= 0) {
        unlink(path.text);
    }
}
