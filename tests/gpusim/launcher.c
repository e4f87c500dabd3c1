// build/gpusim: runs a command with the stand-in libraries first on its search path, and fails if
// any process under it broke a rule, whatever the command made of that.
#include "base/integer.h"
#include "base/text.h"
#include "tests/gpusim/core/options.h"
#include "tests/gpusim/gpusim.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STATUS_USAGE = 2,
    STATUS_CANNOT_RUN = 127
};

static void print_usage(FILE *stream) {
    fprintf(stream, "usage: gpusim [OPTION...] COMMAND [ARGUMENT...]\n"
                    "Runs a command against a simulated GPU.\n\n");
    options_print_help(stream);
    fprintf(stream, "  %-45s %s\n", "--tensors FILE", "a memory plan, for bounds of each tensor");
    fprintf(stream, "  %-45s %s\n", "--traffic FILE", "gets a JSON line for each launch");
}

static int cannot(const char *what) {
    fprintf(stderr, "gpusim: cannot %s: %s\n", what, strerror(errno));
    return STATUS_CANNOT_RUN;
}

static bool pass_on_path(const char *variable, const char *value) {
    char path[PATH_MAX];
    return realpath(value, path) && setenv(variable, path, 1) == 0;
}

static bool pass_on(const char *name, const char *value, Text *lines) {
    if (strcmp(name, "tensors") == 0) {
        return pass_on_path(TENSORS_VARIABLE, value);
    }
    if (strcmp(name, "traffic") == 0) {
        FILE *emptied = fopen(value, "w");
        return emptied && fclose(emptied) == 0 && pass_on_path(TRAFFIC_VARIABLE, value);
    }
    Options options;
    text_print(lines, "%s=%s\n", name, value);
    return options_set(&options, name, value);
}

// Returns the command, or NULL after a message.
static char **read_flags(char **arguments, Text *lines) {
    unsetenv(TENSORS_VARIABLE);
    unsetenv(TRAFFIC_VARIABLE);
    while (*arguments && strncmp(*arguments, "--", 2) == 0) {
        char *name = *arguments++ + 2;
        if (!*name) {
            break;
        }
        char *value = strchr(name, '=');
        if (value) {
            *value++ = 0;
        } else {
            value = *arguments++;
        }
        if (!value || !pass_on(name, value, lines)) {
            fprintf(stderr, "gpusim: bad option --%s %s\n", name, value ? value : "");
            return NULL;
        }
    }
    return *arguments ? arguments : NULL;
}

// The libraries lie beside the launcher. Without them the command would silently get the real ones.
static bool find_libraries(Arena *arena) {
    char own[PATH_MAX];
    if (!realpath("/proc/self/exe", own)) {
        return false;
    }
    const char *folder = arena_format(arena, "%s%s", own, LIBRARY_FOLDER_SUFFIX);
    const char *old = getenv("LD_LIBRARY_PATH");
    const char *path = old && *old ? arena_format(arena, "%s:%s", folder, old) : folder;
    return access(arena_format(arena, "%s/%s", folder, GPUSIM_LIBRARY), R_OK) == 0 &&
           setenv("LD_LIBRARY_PATH", path, 1) == 0;
}

// Passes on the signals that a process sent; those of a terminal reach the command by themselves.
static int wait_for(pid_t child, const sigset_t *signals) {
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t info;
        int number = sigwaitinfo(signals, &info);
        if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL) {
            kill(child, number);
        }
    }
    return status;
}

static int run(char **command, int verdict) {
    static const int handled[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
    sigset_t signals;
    sigset_t before;
    sigemptyset(&signals);
    for (int i = 0; i < COUNT_OF(handled); i++) {
        sigaddset(&signals, handled[i]);
    }
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &before);
    pid_t child = fork();
    if (child < 0) {
        return cannot("start a process");
    }
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, &before, NULL);
        execvp(command[0], command);
        fprintf(stderr, "gpusim: cannot run %s: %s\n", command[0], strerror(errno));
        _exit(STATUS_CANNOT_RUN);
    }
    int status = wait_for(child, &signals);
    if (lseek(verdict, 0, SEEK_END) > 0) {
        fprintf(stderr, "gpusim: the run broke a rule, and so fails\n");
        return GPUSIM_VIOLATION_STATUS;
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static int launch(char **arguments, Arena *arena) {
    if (*arguments && strcmp(*arguments, "--help") == 0) {
        print_usage(stdout);
        return 0;
    }
    Text lines = {.arena = arena};
    char **command = read_flags(arguments, &lines);
    if (!command) {
        print_usage(stderr);
        return STATUS_USAGE;
    }
    if (!find_libraries(arena)) {
        return cannot("find the simulated libraries");
    }
    // Named by its path, since a script that starts processes closes the descriptors they inherit.
    int verdict = memfd_create("gpusim verdict", MFD_CLOEXEC);
    if (verdict < 0 || setenv(OPTIONS_VARIABLE, text_string(&lines), 1) != 0 ||
        setenv(VERDICT_VARIABLE, arena_format(arena, "/proc/%d/fd/%d", getpid(), verdict), 1)) {
        return cannot("prepare the environment");
    }
    return run(command, verdict);
}

int main(int count, char **arguments) {
    Arena arena = {0};
    int status = launch(arguments + (count > 0), &arena);
    arena_release(&arena);
    return status;
}
