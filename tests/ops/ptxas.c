// The simulator runs PTX, but only NVIDIA's assembler can say that a GPU would.
#include "tests/ops/agreement.h"

#include "base/file.h"
#include "base/integer.h"

#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool assemble(const char *path, const char *architecture, FILE *messages) {
    const char *words[] = {PTXAS, "-O0", "-arch", architecture, "-o", "/dev/null", path, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(messages), STDERR_FILENO);
    pid_t child;
    int status = -1;
    if (posix_spawn(&child, PTXAS, &actions, NULL, (char *const *)words, (char *[]){NULL}) == 0) {
        waitpid(child, &status, 0);
    }
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

bool ptxas_accepts(const char *ptx, Error *error) {
    char path[4096];
    snprintf(path, sizeof path, BUILD_DIR "/tests/ops/%d.ptx", (int)getpid());
    if (!file_write(path, ptx, strlen(ptx), error)) {
        return false;
    }
    char said[1000] = "";
    FILE *messages = tmpfile();
    bool accepted = messages && assemble(path, "sm_80", messages) &&
                    (!strstr(ptx, ".target sm_75") || assemble(path, "sm_75", messages));
    if (messages) {
        said[max_of(0, pread(fileno(messages), said, sizeof said - 1, 0))] = '\0';
        fclose(messages);
    }
    unlink(path);
    return accepted || FAIL(error, "ptxas refuses the PTX: %s", said);
}
