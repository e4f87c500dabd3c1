#include "compiler/open.h"

#include "base/spelling.h"
#include "base/words.h"
#include "runtime/files/foreign_format.h"
#include "runtime/files/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#define TARGETS "cpu|cuda|cpu,cuda|cuda,cpu|sm_75|cpu,sm_75|sm_75,cpu|sm_80|cpu,sm_80|sm_80,cpu"

static void add_source(ampc_program *program, const char *name, const char *path, const char *text,
                       size_t size) {
    Source *source = NEW(&program->arena, Source, 1);
    *source = (Source){name, path, arena_string(&program->arena, text, size), .size = size};
    PUSH(&program->arena, program->recipe.sources.files, source);
}

static void set_targets(Recipe *recipe, const char *targets) {
    recipe->for_cpu = strstr(targets, "cpu") != NULL;
    recipe->capability = strstr(targets, "sm_80") ? 80 : strstr(targets, "sm_75") ? 75 : 0;
    recipe->for_cuda = recipe->capability || strstr(targets, "cuda");
}

static bool restore_entry(ampc_program *program, const StepSource *entry) {
    Recipe *recipe = &program->recipe;
    bool is_option = entry->kind == SOURCE_OPTION;
    if (entry->kind == SOURCE_FILE) {
        const char *path = arena_format(&program->arena, "%s(%s)", program->path, entry->name);
        add_source(program, entry->name, path, entry->text, entry->text_size);
    } else if (entry->kind == SOURCE_DEFINE) {
        PUSH(&program->arena, recipe->defines, entry->text);
    } else if (is_option && strcmp(entry->name, "target") == 0) {
        set_targets(recipe, entry->text);
    } else if (is_option && strcmp(entry->name, "cpu") == 0) {
        recipe->cpu = entry->text;
    } else if (is_option && strcmp(entry->name, "no-fuse") == 0) {
        recipe->no_fuse = program->was_stored_unfused = true;
    } else {
        return false;
    }
    return true;
}

static bool restore_recipe(ampc_program *program, const InputFile *input, Error *error) {
    const void *copy = arena_copy(&program->arena, input->data, input->held);
    if (!step_parse_frame(&program->stored, copy, input->held, error)) {
        return false;
    }
    program->recipe.sources.sealed = true;
    StepSource entry;
    for (size_t cursor = 0; step_next_source(&program->stored, &cursor, &entry);) {
        if (!restore_entry(program, &entry)) {
            return FAIL(error, "it was compiled with an option that ampc %s lacks: `%s`",
                        AMPC_RELEASE, entry.name);
        }
    }
    return program->recipe.sources.files.count || FAIL(error, "it holds no source");
}

// A pickle may hold no NUL, but no UTF-8 text begins as it does.
static bool may_be_source(const InputFile *input) {
    return input->size <= MAX_SOURCE_BYTES && !memchr(input->data, '\0', input->held) &&
           !input_file_starts_with(input, "\x80");
}

bool may_be_program(const InputFile *input) {
    return step_has_magic(input->data, input->held) || may_be_source(input);
}

InputFile *program_file_open(const char *path, Error *error) {
    InputFile *input = input_file_open(path, error);
    if (input && may_be_program(input) && !input_file_hold(input, MAX_STEP_BYTES, error)) {
        input_file_close(input);
        return NULL;
    }
    return input;
}

static bool read_contents(ampc_program *program, const InputFile *input, Error *error) {
    if (step_has_magic(input->data, input->held)) {
        return restore_recipe(program, input, error);
    }
    if (!input->held) {
        return FAIL(error, "it is empty");
    }
    if (!check_not_lfs_pointer(input, error)) {
        return false;
    }
    if (!may_be_source(input)) {
        const char *hint = safetensors_recognises(input)
                               ? "; name the model first, and give this file to --weights or --data"
                               : arena_format(&program->arena, ", which is UTF-8 text of up to %s",
                                              bytes_in_words(MAX_SOURCE_BYTES).text);
        return refuse_foreign_format(input, "a step.bin or a model", hint, error);
    }
    add_source(program, basename(program->path), program->path, input->data, input->held);
    return true;
}

static bool add_all(Arena *arena, Strings *list, const char *const *items, size_t count,
                    Failure *failure) {
    for (size_t i = 0; i < count; i++) {
        if (!items || !items[i]) {
            return REFUSE(failure, "a list among the options holds NULL");
        }
        PUSH(arena, *list, arena_format(arena, "%s", items[i]));
    }
    return true;
}

bool options_change_program(const ampc_compile_options *options) {
    return options->define_count || options->config_count || options->target || options->cpu ||
           options->no_fuse || options->fit;
}

static void add_implied(Arena *arena, Strings *implied, const ampc_compile_options *options) {
    if (options->classes) {
        PUSH(arena, *implied, arena_format(arena, "classes=%" PRId64, options->classes));
    }
    if (options->time) {
        PUSH(arena, *implied, arena_format(arena, "time=%" PRId64, options->time));
    }
    if (options->packed) {
        PUSH(arena, *implied, "packed=true");
    }
}

// A step.bin has its sizes already, so weights and data only have to agree with them.
static bool apply_options(ampc_program *program, const ampc_compile_options *options,
                          Failure *failure) {
    Arena *arena = &program->arena;
    Recipe *recipe = &program->recipe;
    if (options->target && !is_one_of(options->target, TARGETS)) {
        return REFUSE(failure, "--target takes cpu, cuda or both, not '%s'", options->target);
    }
    if (options->target) {
        set_targets(recipe, options->target);
    }
    recipe->cpu = options->cpu ? arena_format(arena, "%s", options->cpu) : recipe->cpu;
    recipe->no_fuse |= options->no_fuse != 0;
    recipe->no_lazy_outputs = options->no_lazy_outputs != 0;
    program->is_changed = options_change_program(options);
    const ampc_weights *weights = recipe->sources.sealed ? NULL : options->weights;
    if (!recipe->sources.sealed) {
        add_implied(arena, &recipe->implied, options);
    }
    return add_all(arena, &recipe->defines, options->defines, options->define_count, failure) &&
           add_all(arena, &recipe->configs, options->configs, options->config_count, failure) &&
           (!weights ||
            add_all(arena, &recipe->weights, weights->paths, weights->path_count, failure));
}

static bool fit_into(ampc_program *program, int64_t bytes, Error *error) {
    Fit fit = {0};
    if (!fit_recipe(&program->arena, &program->recipe, bytes, &fit, error)) {
        return false;
    }
    const char *recompute =
        fit.recompute ? arena_format(&program->arena, ", recompute = [\"%s\"]", fit.recompute) : "";
    if (fit.bytes <= bytes) {
        voice_note(program->voice,
                   "--fit %s batch = %" PRId64 "%s and accumulate = %" PRId64
                   ", which take %s of %s",
                   fit.is_changed ? "chose" : "keeps", fit.batch, recompute, fit.accumulate,
                   bytes_in_words(fit.bytes).text, bytes_in_words(bytes).text);
        return true;
    }
    error_set(error, "nothing fits in %s: with batch = %" PRId64 "%s the plan takes %s. ",
              bytes_in_words(bytes).text, fit.batch, recompute, bytes_in_words(fit.bytes).text);
    if (fit.coupling) {
        error_append(error,
                     "A smaller batch would change what is trained, since %s; to accept that, set "
                     "`batch` and `accumulate` with -D. ",
                     fit.coupling);
    }
    error_append(error,
                 "Try %s; or `trainable`, LoRA, `quantize = nf4` or "
                 "`master_weights = false` for the weights and the optimizer's state",
                 fit.recompute ? "smaller inputs" : "`recompute` for the activations");
    return false;
}

typedef struct {
    ampc_program *program;
    const char *path;
    const InputFile *input;
    ampc_compile_options options;
} Opening;

static bool open_program(void *context, Failure *failure) {
    const Opening *opening = context;
    const ampc_compile_options *options = &opening->options;
    ampc_program *program = opening->program;
    program->voice = (Voice){options->on_message, options->context};
    program->path = arena_format(&program->arena, "%s", opening->path);
    PUSH(&program->arena, program->files, program->path);
    program->recipe = (Recipe){.for_cpu = true, .for_cuda = true};
    if (!FILE_CALL(failure, read_contents(program, opening->input, &failure->error))) {
        error_context(&failure->error, "%s", program->path);
        return false;
    }
    return apply_options(program, options, failure) &&
           (options->fit <= 0 ||
            FILE_CALL(failure, fit_into(program, options->fit, &failure->error)));
}

ampc_status program_adopt(const char *path, InputFile *input, const ampc_compile_options *options,
                          ampc_program **program) {
    *program = calloc(1, sizeof **program);
    Opening opening = {*program, path, input, AMPC_COMPILE_OPTIONS_INIT};
    if (options) {
        copy_members(&opening.options, options);
    }
    Failure failure;
    bool is_open = *program ? within_memory(&(*program)->arena, open_program, &opening, &failure)
                            : OUT_OF_MEMORY(&failure);
    input_file_close(input);
    if (!is_open) {
        ampc_program_close(*program);
        *program = NULL;
    }
    return to_status(is_open, &failure);
}

static bool can_open(const char *path, const ampc_compile_options *options,
                     ampc_program **program) {
    if (program) {
        *program = NULL;
    }
    return program && path && (!options || has_valid_size(options));
}

ampc_status ampc_program_open(const char *path, const ampc_compile_options *options,
                              ampc_program **program) {
    if (!can_open(path, options, program)) {
        return REFUSE_CALL(
            "ampc_program_open: an argument is NULL, or `options` has no valid size");
    }
    InputFile *input;
    Failure failure;
    return FILE_CALL(&failure, (input = program_file_open(path, &failure.error)))
               ? program_adopt(path, input, options, program)
               : to_status(false, &failure);
}

ampc_status ampc_program_open_text(const char *path, const char *text,
                                   const ampc_compile_options *options, ampc_program **program) {
    if (!can_open(path, options, program) || !text) {
        return REFUSE_CALL(
            "ampc_program_open_text: an argument is NULL, or `options` has no valid size");
    }
    char *copy = strdup(text);
    Error error;
    InputFile *input = copy ? input_file_adopt(copy, strlen(copy), &error) : NULL;
    return input ? program_adopt(path, input, options, program)
                 : ampc_fail(AMPC_OUT_OF_MEMORY, "out of memory");
}
