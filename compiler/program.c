#include "compiler/program.h"

#include "base/shell.h"

#include <stdlib.h>

void ampc_program_close(ampc_program *program) {
    if (program) {
        arena_release(&program->arena);
        free(program);
    }
}

void ampc_program_set_fusion(ampc_program *program, int fuses) {
    if (program) {
        program->recipe.no_fuse = !fuses;
    }
}

// Compiling

typedef struct {
    ampc_program *program;
    Recipe recipe;
    Emit emit;
    const char *after;
    SectionBytes bytes; // In the program's arena.
} Order;

static void note_files(ampc_program *program, const SourceSet *sources) {
    program->files.count = 1;
    int stored = sources->sealed ? program->recipe.sources.files.count : 1;
    for (int i = stored; i < sources->files.count; i++) {
        const Source *source = sources->files.items[i];
        if (!source->is_library && !source->is_built_in) {
            PUSH(&program->arena, program->files,
                 arena_format(&program->arena, "%s", source->path));
        }
    }
}

static bool compile_order(void *context, Failure *failure) {
    Order *order = context;
    ampc_program *program = order->program;
    Arena *scratch = arena_child(&program->arena);
    Compilation result = {0};
    bool compiled = FILE_CALL(failure, compile(scratch, &order->recipe, order->emit, order->after,
                                               &result, &failure->error));
    for (int i = 0; !program->has_compiled && i < result.warnings.count; i++) {
        voice_warn(program->voice, "%s", result.warnings.items[i]);
    }
    program->has_compiled = true;
    if (compiled) {
        note_files(program, &order->recipe.sources);
        order->bytes.count = result.bytes.length;
        order->bytes.items =
            arena_copy(&program->arena, text_string(&result.bytes), result.bytes.length + 1);
    }
    arena_release(scratch);
    return compiled;
}

static bool find_emit(const char *name, Emit *emit, Failure *failure) {
    static const char *const names[] = {
        [EMIT_IR] = "ir", [EMIT_DOT] = "dot", [EMIT_LLVM] = "llvm", [EMIT_PTX] = "ptx"};
    for (*emit = EMIT_PTX; name && *emit != EMIT_STEP; --*emit) {
        if (strcmp(name, names[*emit]) == 0) {
            return true;
        }
    }
    *emit = EMIT_STEP;
    return !name || REFUSE(failure, "--emit takes ir, dot, llvm or ptx, not '%s'", name);
}

ampc_status ampc_program_emit(ampc_program *program, const char *what, const char *after,
                              const void **data, size_t *bytes) {
    if (!program || !data || !bytes) {
        return REFUSE_CALL("ampc_program_emit: an argument is NULL");
    }
    Order order = {program, program->recipe, .after = after};
    Failure failure;
    bool emitted = find_emit(what, &order.emit, &failure) &&
                   (!after || order.emit == EMIT_IR || order.emit == EMIT_DOT ||
                    REFUSE(&failure, "--after needs --emit ir or --emit dot")) &&
                   within_memory(&program->arena, compile_order, &order, &failure);
    *data = order.bytes.items;
    *bytes = order.bytes.count;
    return to_status(emitted, &failure);
}

const char *ampc_program_file(const ampc_program *program, size_t index) {
    return program && index < (size_t)program->files.count ? program->files.items[index] : NULL;
}

// Running

// Says, before the first compilation, why a step.bin does not run as it is.
static bool stored_step_will_do(const ampc_program *program) {
    if (!program->recipe.sources.sealed) {
        return false;
    }
    bool is_current = program->stored.version == STEP_VERSION;
    if (!program->has_compiled && !is_current) {
        voice_note(program->voice,
                   "recompiling %s, which has plan version %u and not %d; to do that once and for "
                   "all: ampc %s -o new.bin",
                   program->path, program->stored.version, STEP_VERSION,
                   shell_word(program->path).text);
    } else if (!program->has_compiled && program->is_changed) {
        voice_note(program->voice, "recompiling %s with the options given", program->path);
    }
    return is_current && !program->is_changed &&
           program->recipe.no_fuse == program->was_stored_unfused;
}

bool program_make_step(ampc_program *program, const char *kind, Failure *failure) {
    StepFile step = program->stored;
    if (!stored_step_will_do(program)) {
        Order order = {program, program->recipe, .emit = EMIT_STEP};
        Recipe *recipe = &order.recipe;
        if (kind && recipe->for_cpu && recipe->for_cuda) {
            recipe->for_cpu = strcmp(kind, "cpu") == 0;
            recipe->for_cuda = !recipe->for_cpu;
        }
        recipe->cpu = recipe->cpu ? recipe->cpu : "native";
        if (!within_memory(&program->arena, compile_order, &order, failure) ||
            !FILE_CALL(failure, step_parse_frame(&step, order.bytes.items, order.bytes.count,
                                                 &failure->error))) {
            return false;
        }
    }
    if (!FILE_CALL(failure, step_parse_plan(&step, &failure->error))) {
        error_context(&failure->error, "%s", program->path);
        return false;
    }
    program->step = step;
    return true;
}

typedef struct {
    ampc_program *program;
    bool has_failed; // To make a step, with a message that names its file already.
} Start;

static ampc_status make_step(void *context, const char *kind, const void **step, size_t *bytes) {
    Start *start = context;
    Failure failure;
    start->has_failed = !program_make_step(start->program, kind, &failure);
    *step = start->program->step.whole.items;
    *bytes = start->program->step.whole.count;
    return to_status(!start->has_failed, &failure);
}

ampc_status ampc_program_start(ampc_program *program, const ampc_options *options,
                               ampc_trainer **trainer) {
    if (!program) {
        return REFUSE_CALL("ampc_program_start: `program` is NULL");
    }
    Start start = {program, false};
    Failure failure;
    bool started = passed(ampc_open_made(make_step, &start, options, trainer), &failure);
    if (!started && !start.has_failed && program->step.program) {
        error_context(&failure.error, "%s", program->path);
    }
    return to_status(started, &failure);
}
