// What a command line says. One table of options drives the parser, the checks and --help.
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef enum {
    COMMAND_COMPILE, // The one that has no name.
    COMMAND_TRAIN,
    COMMAND_EVAL,
    COMMAND_EXPORT,
    COMMAND_BENCH,
    COMMAND_INSPECT,
    COMMAND_PLOT,
} Command;

enum {
    COMMAND_COUNT = COMMAND_PLOT + 1
};

// An option that was not given is 0, NULL or empty. Strings point into argv.
typedef struct {
    Command command;
    const char *path; // The model, the step.bin, the checkpoint, the file to inspect or the log.
    bool help, version;
    const char *generate;

    const char *output, *emit, *after, *depfile, *depfile_for;
    Strings defines, configs;
    const char *target, *cpu;
    bool no_fuse;
    uint64_t fit;

    const char *device;
    uint64_t threads, seed, stall_limit;
    Strings data, weights, fresh, renames;
    uint64_t epochs, windows;
    bool no_shuffle, drop_last, overwrite;
    const char *augment, *best_by, *tensorboard;
    const char *log, *export, *export_ema, *export_adapter, *model, *outputs;
    const char *save, *save_best, *resume;
    uint64_t save_every, keep, val_every, patience;
    Strings val;
    bool ema, merge, json, profile, accept_changes;
} Options;
