// The ampc command: parses the command line, runs one subcommand and reports how it ended.
#include "cli/commands.h"
#include "cli/generate.h"
#include "cli/message.h"
#include "cli/outputs.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

static ExitStatus (*const commands[COMMAND_COUNT])(Program *, Error *) = {
    [COMMAND_COMPILE] = run_compile, [COMMAND_TRAIN] = run_train,     [COMMAND_EVAL] = run_eval,
    [COMMAND_BENCH] = run_bench,     [COMMAND_INSPECT] = run_inspect,
};

static ExitStatus run(Arena *arena, const Options *options, Team *team, Error *error) {
    if ((options->help || options->version) && is_silent()) {
        return STATUS_OK;
    }
    if (options->help) {
        options_print_help(options->command);
        return STATUS_OK;
    }
    if (options->version) {
        printf("ampc %s\n", ampc_version());
        return STATUS_OK;
    }
    if (options->generate) {
        print_generated(options->generate);
        return STATUS_OK;
    }
    if (options->command == COMMAND_PLOT) {
        return run_plot(arena, options, error);
    }
    Program program;
    if (!team_compare_options(&team->ranks, options, error) ||
        (team->ranks.rank == 0 && !check_outputs(arena, options, error)) ||
        !program_open(&program, arena, options, error)) {
        return STATUS_FAILED;
    }
    program.team = team;
    ExitStatus status = commands[options->command](&program, error);
    program_close(&program);
    return status;
}

int main(int count, char **words) {
    setvbuf(stderr, NULL, _IOLBF, 0);
    // A write beyond the file size limit then fails like any other, and its file is removed.
    signal(SIGXFSZ, SIG_IGN);
    jmp_buf exhausted;
    if (setjmp(exhausted)) {
        fputs("ampc: error: out of memory\n", stderr);
        team_abort(STATUS_FAILED);
        return STATUS_FAILED;
    }
    Arena arena = {.exhausted = &exhausted};
    Options options;
    Error error;
    Team team;
    bool is_parsed = options_parse(&arena, words + (count > 0), &options, &error);
    int status = STATUS_FAILED;
    if (team_start(&team, options.command, &error)) {
        status = is_parsed ? (int)run(&arena, &options, &team, &error) : STATUS_USAGE;
    }
    if (status == STATUS_OK && (fflush(stdout) != 0 || ferror(stdout))) {
        error_set(&error, "cannot write to standard output: %s", strerror(errno));
        status = STATUS_FAILED;
    }
    status = team_finish(&team, status, &error);
    if (status != STATUS_OK && status < SIGNAL_STATUS) {
        say_error(error.message);
    }
    if (status == STATUS_USAGE) {
        say("see '%s --help'", command_title(options.command));
    }
    arena_release(&arena);
    return status;
}
