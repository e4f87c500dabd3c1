// Runs each program of programs/ under the launcher, in every order, and tests the launcher itself.
#include "base/integer.h"
#include "tests/gpusim/gpusim.h"

#include <criterion/criterion.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#define GPUSIM "'" BUILD_DIR "/gpusim'"
#define PROGRAMS "'" PROGRAMS_PATH "'"

typedef struct {
    int status;
    char output[1 << 15];
} Outcome;

__attribute__((format(printf, 1, 2))) static Outcome run(const char *format, ...) {
    char line[2048];
    char command[sizeof line + 16];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    snprintf(command, sizeof command, "exec %s 2>&1", line);
    Outcome outcome = {-1, ""};
    FILE *pipe = popen(command, "r");
    if (pipe) {
        outcome.output[fread(outcome.output, 1, sizeof outcome.output - 1, pipe)] = 0;
        int status = pclose(pipe);
        outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    }
    return outcome;
}

static void expect(Outcome outcome, int status, const char *text, const char *name) {
    cr_expect(outcome.status == status && strstr(outcome.output, text) &&
                  !strstr(outcome.output, "FAILED"),
              "%s: expected status %d and \"%s\", but got %d:\n%s", name, status, text,
              outcome.status, outcome.output);
}

static void run_all(const char *order) {
    Outcome list = run(GPUSIM " " PROGRAMS);
    cr_assert(list.status == 0 && *list.output, "%s", list.output);
    for (char *rest = list.output; rest && *rest;) {
        const char *name = strsep(&rest, "\t");
        const char *options = strsep(&rest, "\t");
        const char *complaint = strsep(&rest, "\n");
        expect(run(GPUSIM " --order %s %s " PROGRAMS " %s right", order, options, name), 0, "",
               name);
        if (complaint && *complaint) {
            expect(run(GPUSIM " --order %s %s " PROGRAMS " %s wrong", order, options, name),
                   GPUSIM_VIOLATION_STATUS, complaint, name);
        }
    }
}

Test(programs, in_lazy_order) {
    run_all("lazy");
}

Test(programs, in_eager_order) {
    run_all("eager");
}

Test(programs, in_random_order) {
    run_all("random");
}

#ifndef HAS_NCCL
Test(programs, of_nccl) {
    cr_skip_test("NCCL was not found");
}
#endif

Test(launcher, statuses_and_options) {
    static const struct {
        const char *arguments;
        int status;
        const char *text;
    } cases[] = {
        {"sh -c 'exit 3'", 3, ""},
        {"sh -c 'kill -TERM $PPID; exec sleep 60'", 128 + 15, ""},
        {"sh -c \"" PROGRAMS " leak wrong; true\"", GPUSIM_VIOLATION_STATUS, "broke a rule"},
        {"--counters on -- " PROGRAMS " replay right", 0, " graph_launches=2 "},
        {"--tensors /dev/null " PROGRAMS " replay right", GPUSIM_VIOLATION_STATUS, "no tensor"},
        {"--tensors no-such-file true", 2, "bad option --tensors"},
        {"--traffic no/such/folder true", 2, "bad option --traffic"},
        {"--help", 0, "--order lazy|eager|random"},
        {"", 2, "usage"},
        {"--order late true", 2, "bad option --order late"},
        {"--seed -1 true", 2, "bad option --seed"},
        {"--seed", 2, "bad option --seed"},
        {"./no-such-command", 127, "cannot run ./no-such-command"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        expect(run(GPUSIM " %s", cases[i].arguments), cases[i].status, cases[i].text,
               cases[i].arguments);
    }
}

// The real libraries need no GPU to answer these questions.
Test(stand_ins, answer_as_the_real_libraries_do) {
    Outcome simulated = run(GPUSIM " '" ANSWERS_PATH "' 2>/dev/null | cat");
    Outcome real = run("'" ANSWERS_PATH "'");
    cr_assert(real.status == 0 && strstr(simulated.output, "takes sizes 0x100"), "%s", real.output);
    for (char *rest = simulated.output; rest && *rest;) {
        char line[256];
        snprintf(line, sizeof line, "%s\n", strsep(&rest, "\n"));
        cr_expect(strstr(real.output, line), "the real library does not say: %s", line);
    }
}
