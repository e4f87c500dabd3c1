/* libampc_compiler: compiles models at run time, and finds the op that made a value not finite.
 * It holds LLVM. The rules of ampc.h for errors, structs and threads hold here too. */
#ifndef AMPC_COMPILER_H
#define AMPC_COMPILER_H

#include "ampc_fit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* 0 in an `ampc` that was built without LLVM, which runs only a step.bin as it is. */
AMPC_API int ampc_can_compile(void);

/* Each means what the flag of that name does. Whatever is 0 or NULL is left out. */
typedef struct ampc_compile_options {
    size_t size;
    const char *const *defines; /* "NAME=EXPR", as for -D. */
    size_t define_count;
    const char *const *configs;
    size_t config_count;
    const ampc_weights *weights; /* Its folders configure a model, though not a step.bin. */
    int64_t classes;             /* Likewise: ampc_data_classes or ampc_saved_classes. */
    const char *target;
    const char *cpu; /* The default is "native" for a trainer, and else AVX-512 and AVX2. */
    int64_t no_fuse;
    int64_t fit; /* In bytes. */
    void *context;
    ampc_listener *on_message;
    /* For a trainer that will never read them: what is compiled gives them no memory or value. */
    int64_t no_lazy_outputs;
    int64_t time, packed; /* As `classes`, from ampc_data_time and ampc_data_is_packed. */
} ampc_compile_options;

/* clang-format off */
#define AMPC_COMPILE_OPTIONS_INIT \
    {sizeof(ampc_compile_options), NULL, 0, NULL, 0, NULL, 0, NULL, NULL, 0, 0, NULL, NULL, 0, 0, 0}
/* clang-format on */

/* A model, lowered text or a step.bin, with its options. It owns whatever it hands out. */
typedef struct ampc_program ampc_program;

/* Reads the file, and compiles nothing yet. `options` may be NULL. On failure *program is NULL. */
AMPC_API ampc_status ampc_program_open(const char *path, const ampc_compile_options *options,
                                       ampc_program **program);
/* The same for a model's text. `path` is for messages, and imports are sought beside it. */
AMPC_API ampc_status ampc_program_open_text(const char *path, const char *text,
                                            const ampc_compile_options *options,
                                            ampc_program **program);
/* NULL is allowed. Its trainers may outlive it. */
AMPC_API void ampc_program_close(ampc_program *program);
/* Replaces `no_fuse`, and what a step.bin says of it. */
AMPC_API void ampc_program_set_fusion(ampc_program *program, int fuses);

/* Does what ampc_open does. It compiles for the chosen device, unless a step.bin will do. */
AMPC_API ampc_status ampc_program_start(ampc_program *program, const ampc_options *options,
                                        ampc_trainer **trainer);
/* For ampc_fit_options. */
AMPC_API const ampc_prober *ampc_program_prober(ampc_program *program);

/* Compiles. `what` is NULL for a step.bin, or else as --emit; `after` is NULL, or as --after. */
AMPC_API ampc_status ampc_program_emit(ampc_program *program, const char *what, const char *after,
                                       const void **data, size_t *bytes);
/* The path of each file that the last compilation read, from the program's own on; then NULL. */
AMPC_API const char *ampc_program_file(const ampc_program *program, size_t index);

/* These give the JSON of `ampc inspect`, which the caller frees. The first describes the step that
 * was started last. The second takes any file that the command does, and needs no device. */
AMPC_API ampc_status ampc_program_describe(ampc_program *program, char **json);
AMPC_API ampc_status ampc_inspect(const char *path, const ampc_compile_options *options,
                                  char **json);

#ifdef __cplusplus
}
#endif

#endif
