// ampc MODEL.ir -o step.bin, and --emit.
#include "cli/commands.h"
#include "cli/depfile.h"
#include "cli/outputs.h"

#include <string.h>

static Emit emit_named(const char *name) {
    if (!name) {
        return EMIT_STEP;
    }
    if (strcmp(name, "ir") == 0) {
        return EMIT_IR;
    }
    if (strcmp(name, "dot") == 0) {
        return EMIT_DOT;
    }
    return strcmp(name, "llvm") == 0 ? EMIT_LLVM : EMIT_PTX;
}

ExitStatus run_compile(Program *program, Error *error) {
    const Options *options = program->options;
    SectionBytes bytes;
    if (!program_compile(program, program->recipe, emit_named(options->emit), &bytes, error)) {
        return STATUS_FAILED;
    }
    if (options->depfile && !depfile_write(program, error)) {
        return STATUS_FAILED;
    }
    return status_of(write_result(options, bytes.items, bytes.count, error));
}
