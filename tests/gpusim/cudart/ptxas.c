// Runs ptxas, and keeps its reports in files named by a hash of what it was given.
#include "tests/gpusim/cudart/ptxas.h"

#include "base/file.h"
#include "tests/gpusim/core/simulator.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// Returns NULL if the file cannot be read.
static const char *read_report(Arena *arena, const char *path, Error *error) {
    char *data;
    size_t size;
    if (!file_read(path, 1 << 26, &data, &size, error)) {
        return NULL;
    }
    const char *report = arena_string(arena, data, size);
    free(data);
    return report;
}

// Returns the wait status, or -1 with errno set.
static int run_ptxas(char *source, char *architecture, const char *log) {
    char *arguments[] = {PTXAS, "-v", architecture, "-o", "/dev/null", source, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT | O_TRUNC,
                                     0666);
    pid_t child;
    errno = posix_spawn(&child, PTXAS, &actions, NULL, arguments, environ);
    int status = -1;
    if (errno == 0) {
        while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
        }
    }
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

const char *ptxas_assemble(Arena *arena, const char *text, int capability, Error *error) {
    uint64_t hash = CUDART_VERSION;
    for (const char *at = text; *at; at++) {
        hash = hash_bits(hash ^ (uint8_t)*at);
    }
    const char *cached =
        arena_format(arena, "%s/%016" PRIx64 ".sm_%d", PTXAS_CACHE, hash, capability);
    if (access(cached, R_OK) == 0) {
        return read_report(arena, cached, error);
    }
    mkdir(PTXAS_CACHE, 0777);
    char *source = arena_format(arena, "%s.%d.ptx", cached, getpid());
    const char *log = arena_format(arena, "%s.%d.log", cached, getpid());
    if (!file_write(source, text, strlen(text), error)) {
        return NULL;
    }
    int status = run_ptxas(source, arena_format(arena, "-arch=sm_%d", capability), log);
    const char *report = status < 0 ? strerror(errno) : read_report(arena, log, error);
    unlink(source);
    if (status != 0 || rename(log, cached) != 0) {
        unlink(log);
    }
    if (status != 0) {
        error_set(error, "ptxas fails for sm_%d: %s", capability, report ? report : "");
        return NULL;
    }
    return report;
}

int ptxas_figure(Arena *arena, const char *report, const char *kernel, const char *words) {
    const char *start = strstr(report, arena_format(arena, "entry function '%s'", kernel));
    const char *end = start ? strstr(start, arena_format(arena, " %s", words)) : NULL;
    const char *space = end ? memrchr(start, ' ', (size_t)(end - start)) : NULL;
    return space ? (int)strtol(space, NULL, 10) : 0;
}
