// ampc MODEL.ir -o step.bin, and --emit.
#include "base/file.h"
#include "cli/commands.h"
#include "cli/depfile.h"

#include <string.h>

static Emit emit_named(const char *name) {
    if (!name) {
        return EMIT_STEP;
    }
    if (strcmp(name, "ir") == 0) {
        return EMIT_IR;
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
    if (options->output) {
        return status_of(file_write(options->output, bytes.items, bytes.count, error));
    }
    fwrite(bytes.items, 1, bytes.count, stdout);
    return STATUS_OK;
}
