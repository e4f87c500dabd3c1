// Every command and option, and the help that is made of them.
#include "cli/option_table.h"

#include <stdio.h>

enum {
    COMPILE = 1 << COMMAND_COMPILE,
    TRAIN = 1 << COMMAND_TRAIN,
    EVAL = 1 << COMMAND_EVAL,
    EXPORT = 1 << COMMAND_EXPORT,
    BENCH = 1 << COMMAND_BENCH,
    INSPECT = 1 << COMMAND_INSPECT,
    PLOT = 1 << COMMAND_PLOT,
    ALL = (1 << COMMAND_COUNT) - 1,
    COMPILING = ALL & ~PLOT & ~EXPORT
};

#define FIELD(name) offsetof(Options, name)

const Option option_table[] = {
    {"-o", "FILE", VALUE_OUTPUT, FIELD(output), COMPILE | EXPORT | PLOT,
     "where to write the result"},
    {"--emit", "ir|dot|llvm|ptx", VALUE_CHOICE, FIELD(emit), COMPILE,
     "print the lowered program, its graph, LLVM IR or PTX"},
    {"--after", "PASS", VALUE_TEXT, FIELD(after), COMPILE,
     "with --emit ir or dot: stop after this pass"},
    {"--depfile", "FILE", VALUE_OUTPUT, FIELD(depfile), COMPILE,
     "with -o: list the files read, as a rule for Make"},
    {"--depfile-for", "make|ninja", VALUE_CHOICE, FIELD(depfile_for), COMPILE,
     "who reads that rule (default make)"},
    {"--data", "DATA", VALUE_LIST, FIELD(data), TRAIN | EVAL,
     "[INPUT=]FILE, a glob or a picture folder; repeatable"},
    {"--augment", "crop,flip", VALUE_AUGMENT, FIELD(augment), TRAIN,
     "crop pictures at random, flip them, or both"},
    {"--epochs", "N", VALUE_COUNT, FIELD(epochs), TRAIN, "passes over the data (default 1)"},
    {"--windows", "N", VALUE_COUNT, FIELD(windows), TRAIN, "stop after N windows instead"},
    {"--no-shuffle", NULL, VALUE_NONE, FIELD(no_shuffle), TRAIN,
     "take the rows in the data's order"},
    {"--drop-last", NULL, VALUE_NONE, FIELD(drop_last), TRAIN,
     "leave out an epoch's short last micro-batch"},
    {"--tensorboard", "DIR", VALUE_TEXT, FIELD(tensorboard), TRAIN, "write curves for TensorBoard"},
    {"--log", "FILE", VALUE_OUTPUT, FIELD(log), TRAIN, "write a line of JSON for each window"},
    {"--save", "FILE", VALUE_OUTPUT, FIELD(save), TRAIN,
     "write a checkpoint, however the run ends"},
    {"--save-every", "N", VALUE_COUNT, FIELD(save_every), TRAIN, "also every N windows"},
    {"--keep", "N", VALUE_COUNT, FIELD(keep), TRAIN, "keep the last N checkpoints, numbered"},
    {"--resume", "FILE", VALUE_TEXT, FIELD(resume), TRAIN, "go on with the run in a checkpoint"},
    {"--overwrite", NULL, VALUE_NONE, FIELD(overwrite), TRAIN,
     "let a new run replace older checkpoints"},
    {"--val", "DATA", VALUE_LIST, FIELD(val), TRAIN,
     "validate on this after each epoch; repeatable"},
    {"--val-every", "N", VALUE_COUNT, FIELD(val_every), TRAIN, "every N windows instead"},
    {"--save-best", "FILE", VALUE_OUTPUT, FIELD(save_best), TRAIN,
     "the checkpoint with the best validation result"},
    {"--best-by", "METRIC[:min|:max]", VALUE_TEXT, FIELD(best_by), TRAIN,
     "what makes a result the best (default loss)"},
    {"--patience", "N", VALUE_COUNT, FIELD(patience), TRAIN,
     "stop after N validations without a new best"},
    {"--export", "FILE", VALUE_OUTPUT, FIELD(export), TRAIN | EXPORT,
     "write the trained weights as safetensors"},
    {"--export-ema", "FILE", VALUE_OUTPUT, FIELD(export_ema), TRAIN | EXPORT,
     "likewise, their moving averages"},
    {"--export-adapter", "DIR", VALUE_TEXT, FIELD(export_adapter), TRAIN | EXPORT,
     "write the LoRA layers as a folder that peft loads"},
    {"--adapter", "DIR", VALUE_TEXT, FIELD(export_adapter), EXPORT, "the same"},
    {"--merge", NULL, VALUE_NONE, FIELD(merge), EXPORT,
     "write a whole folder for transformers, to -o"},
    {"--model", "PROGRAM", VALUE_TEXT, FIELD(model), EXPORT,
     "for the adapter of an old checkpoint: its model"},
    {"--ema", NULL, VALUE_NONE, FIELD(ema), TRAIN | EVAL | EXPORT,
     "use the moving averages of the weights"},
    {"--outputs", "FILE", VALUE_OUTPUT, FIELD(outputs), EVAL,
     "write the model's outputs as safetensors"},
    {"--weights", "FILE", VALUE_LIST, FIELD(weights), TRAIN | EVAL | EXPORT,
     "load safetensors or a Hugging Face folder; repeatable"},
    {"--fresh", "GLOB", VALUE_LIST, FIELD(fresh), TRAIN | EVAL,
     "keep these tensors' initial values; repeatable"},
    {"--rename", "OLD=NEW", VALUE_PAIRS, FIELD(renames), TRAIN | EVAL,
     "replace a prefix of the weights' names; repeatable"},
    {"--accept-changes", NULL, VALUE_NONE, FIELD(accept_changes), TRAIN | EVAL | EXPORT,
     "take a checkpoint of other consts or other data"},
    {"--seed", "N", VALUE_SEED, FIELD(seed), TRAIN | EVAL | BENCH,
     "for all random numbers (default 0)"},
    {"--device", "auto|cpu|cuda[:N]", VALUE_DEVICE, FIELD(device), TRAIN | EVAL | BENCH,
     "where to run (default auto)"},
    {"--threads", "N", VALUE_COUNT, FIELD(threads), TRAIN | EVAL | BENCH,
     "on the CPU (default: one for each core)"},
    {"--stall-limit", "SECONDS", VALUE_COUNT, FIELD(stall_limit), TRAIN | EVAL | BENCH,
     "how long ranks wait for one (default 3600)"},
    {"--profile", NULL, VALUE_NONE, FIELD(profile), BENCH,
     "time each kernel instead, against the ceilings"},
    {"--json", NULL, VALUE_NONE, FIELD(json), EVAL | BENCH | INSPECT, "print the result as JSON"},
    {"-D", "NAME=EXPR", VALUE_PAIRS, FIELD(defines), COMPILING | EXPORT,
     "replace a const or a train setting; repeatable"},
    {"--config", "FILE", VALUE_LIST, FIELD(configs), COMPILING | EXPORT,
     "set consts from a config.json or its folder; repeatable"},
    {"--target", "cpu,cuda", VALUE_TARGET, FIELD(target), COMPILING,
     "one or both; sm_75 or sm_80 narrows cuda"},
    {"--cpu", "NAME", VALUE_TEXT, FIELD(cpu), COMPILING,
     "one CPU to compile for, as LLVM names it, or native"},
    {"--no-fuse", NULL, VALUE_NONE, FIELD(no_fuse), COMPILING & ~BENCH,
     "compile one kernel for each operation"},
    {"--fit", "SIZE", VALUE_SIZE, FIELD(fit), COMPILING,
     "trade batch for accumulate until it fits, as in 8G"},
    {"--generate", "man|bash", VALUE_CHOICE, FIELD(generate), COMPILE,
     "print the man page, or bash's completion"},
    {"--help", NULL, VALUE_NONE, FIELD(help), ALL, "print this text"},
    {"--version", NULL, VALUE_NONE, FIELD(version), ALL, "print the release"},
    {0},
};

const CommandText command_table[COMMAND_COUNT] = {
    [COMMAND_COMPILE] =
        {
            .title = "ampc",
            .operand = "MODEL.ir",
            .usage = "MODEL.ir -o step.bin [OPTION]...\n"
                     "       ampc MODEL.ir --emit ir|dot|llvm|ptx [OPTION]...\n"
                     "       ampc COMMAND PROGRAM [OPTION]...",
            .description =
                "Compiles a model into one mixed-precision training step, for AVX2, AVX-512\n"
                "and CUDA. Given a step.bin instead, it recompiles the source stored in it.",
            .example = "ampc model.ir -o step.bin -D batch=64 -D precision=bf16",
        },
    [COMMAND_TRAIN] =
        {
            .word = "train",
            .title = "ampc train",
            .operand = "PROGRAM",
            .summary = "train a program on a data set",
            .usage = "PROGRAM --data DATA [OPTION]...",
            .description = "Trains PROGRAM, a step.bin or a model that is compiled on the fly.\n"
                           "The exit status is 3 if training diverges.",
            .example = "ampc train step.bin --data image=images.gz --data label=labels.gz \\\n"
                       "      --epochs 3 --log run.jsonl --export weights.safetensors",
        },
    [COMMAND_EVAL] =
        {
            .word = "eval",
            .title = "ampc eval",
            .operand = "PROGRAM",
            .summary = "measure the loss and the metrics, or compute the outputs",
            .usage = "PROGRAM --data DATA [OPTION]...",
            .description = "Evaluates PROGRAM, a step.bin or a model, on every row of the data.",
            .example = "ampc eval step.bin --weights weights.safetensors --data test.safetensors",
        },
    [COMMAND_EXPORT] =
        {
            .word = "export",
            .title = "ampc export",
            .operand = "CHECKPOINT",
            .summary = "write the weights or the adapter of a checkpoint",
            .usage = "CHECKPOINT -o weights.safetensors [--ema]\n"
                     "       ampc export CHECKPOINT --adapter DIR [--ema]\n"
                     "       ampc export CHECKPOINT|ADAPTER --merge -o DIR [--ema]",
            .description = "Writes what the run would have exported when it saved CHECKPOINT.\n"
                           "--weights says where its frozen weights are, if they have moved.",
            .example = "ampc export best.safetensors -o weights.safetensors",
        },
    [COMMAND_BENCH] =
        {
            .word = "bench",
            .title = "ampc bench",
            .operand = "PROGRAM",
            .summary = "time the fused step against the unfused one",
            .usage = "PROGRAM [OPTION]...",
            .description =
                "Times PROGRAM, a step.bin or a model, fused and unfused on random inputs.",
            .example = "ampc bench model.ir --device cpu --threads 4",
        },
    [COMMAND_INSPECT] =
        {
            .word = "inspect",
            .title = "ampc inspect",
            .operand = "FILE",
            .summary = "describe a program, or a file of data or weights",
            .usage = "FILE [OPTION]...",
            .description =
                "Describes a step.bin, a model, a checkpoint, a safetensors file or an IDX file.",
            .example = "ampc inspect step.bin --json",
        },
    [COMMAND_PLOT] =
        {
            .word = "plot",
            .title = "ampc plot",
            .operand = "LOG",
            .summary = "draw a run's log as SVG",
            .usage = "LOG -o run.svg",
            .description =
                "Draws the log of 'ampc train --log', which may still be growing: loss,\n"
                "metrics, learning rate, gradient norm, loss scale and skipped windows.",
            .example = "ampc plot run.jsonl -o run.svg",
        },
};

const char *command_title(Command command) {
    return command_table[command].title;
}

void options_print_help(Command command) {
    const CommandText *text = &command_table[command];
    printf("usage: %s %s\n\n%s\n", text->title, text->usage, text->description);
    if (command == COMMAND_COMPILE) {
        printf("\ncommands, each with its own --help:\n");
        for (int other = COMMAND_COMPILE + 1; other < COMMAND_COUNT; other++) {
            printf("  %-9s%s\n", command_table[other].word, command_table[other].summary);
        }
    }
    printf("\noptions:\n");
    for (const Option *option = option_table; option->name; option++) {
        if (option_belongs(option, command)) {
            int width =
                printf("  %s %s", option->name, option->value_name ? option->value_name : "");
            printf("%*s%s\n", 30 - width, "", option->help);
        }
    }
    printf("\nexample:\n  %s\n", text->example);
}
