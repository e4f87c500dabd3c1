/* libampc_fit: data sets, and the loops that `ampc train` and `ampc eval` run over them.
 *
 * The rules of ampc.h for errors, structs and threads hold here too, and this library never prints,
 * exits or installs a signal handler either. An option means what the flag of that name does, and
 * messages call it by the flag.
 *
 * Ranks: ampc_fit and ampc_evaluate are collective, and every rank has all the data. After a
 * failure, give the trainer to ampc_abandon, so that no other rank is left waiting.
 */
#ifndef AMPC_FIT_H
#define AMPC_FIT_H

#include "ampc.h"

#include <signal.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Hears a note or a warning, which holds users' text as it is. */
typedef void ampc_listener(void *context, int is_warning, const char *message);

/* Data sets, which belong to no model. Several sources for one input are its shards. */

typedef struct ampc_data ampc_data;

/* `source` is as for ampc_data_add, or NULL for an empty set. On failure *data is NULL. */
AMPC_API ampc_status ampc_data_open(const char *source, ampc_data **data);
/* NULL is allowed. */
AMPC_API void ampc_data_close(ampc_data *data);
/* Opens what --data takes: [INPUT=]PATH[:TYPE], for a file, a glob or a folder of pictures. */
AMPC_API ampc_status ampc_data_add(ampc_data *data, const char *source);
/* An array in row-major order. It is not copied, and must last as long as the data set. */
AMPC_API ampc_status ampc_data_add_memory(ampc_data *data, const char *input, ampc_type type,
                                          int rank, const int64_t *shape, const void *values);

/* Writes these rows of one input, one after another and in the input's own type. `epoch` counts
 * from 0, and is -1 in evaluation. It is called on the thread that runs the loop. */
typedef ampc_status ampc_row_reader(void *context, const int64_t *rows, size_t count, int64_t epoch,
                                    void *values);
AMPC_API ampc_status ampc_data_add_callback(ampc_data *data, const char *input, int64_t rows,
                                            ampc_row_reader *read, void *context);

/* Data that comes a micro-batch at a time, in its own order, as from PyTorch's DataLoader. The
 * functions are called on the thread that runs the loop. */
typedef struct ampc_loader {
    size_t size;
    void *context;
    /* The micro-batches of a pass, or 0 if unknown. It serves total_steps and ampc_progress. */
    int64_t length;
    /* Starts a pass, without its first `skipped` micro-batches, which a resumed run has trained on.
     * `epoch` counts from 0, and is -1 in evaluation. */
    ampc_status (*begin)(void *context, int64_t epoch, int64_t skipped);
    /* Moves on to the next micro-batch and gives its rows, or 0 at the end of the pass. */
    ampc_status (*fetch)(void *context, int64_t *rows);
    /* Sets from it each input that has one of these AMPC_NEEDED_* bits. */
    ampc_status (*set)(void *context, ampc_trainer *trainer, uint32_t needs);
} ampc_loader;

/* clang-format off */
#define AMPC_LOADER_INIT {sizeof(ampc_loader), NULL, 0, NULL, NULL, NULL}
/* clang-format on */

/* A data set of that loader alone, for one rank. Its rows cannot be read again, so no prober
 * replays them, and ampc_evaluate writes no outputs. */
AMPC_API ampc_status ampc_data_open_loader(const ampc_loader *loader, ampc_data **data);

/* How many classes its folders of pictures have, or 0. */
AMPC_API int64_t ampc_data_classes(const ampc_data *data);
/* How many are named in the last of these weights that was trained on such a folder, or 0. */
AMPC_API int64_t ampc_saved_classes(const ampc_weights *weights);
/* The length of the rows that `python -m ampc tokenize` wrote, or 0 for other data. */
AMPC_API int64_t ampc_data_time(const ampc_data *data);
/* 1 if it has `segments`, which tell the examples of a row apart. */
AMPC_API int ampc_data_is_packed(const ampc_data *data);

/* Training */

/* The bits of ampc_fit_options.augment. */
enum {
    AMPC_AUGMENT_CROP = 1,
    AMPC_AUGMENT_FLIP = 2
};

typedef struct ampc_progress {
    size_t size;
    int64_t window, windows; /* Those that have closed, and those of the whole run, or 0. */
    int64_t epoch, epochs;   /* From 1. With a loader, `epochs` too may be 0 for unknown. */
    int64_t rows;            /* Of the last window, on all ranks. */
    int64_t ends_epoch;
} ampc_progress;

/* A window whose values were not finite. */
typedef struct ampc_incident {
    size_t size;
    const ampc_report *report;
    int64_t first_micro_batch;
    const ampc_info *info; /* Of the trainer that had it. */
    ampc_options options;  /* To open a probe with. */
} ampc_incident;

/* Makes probes: steps that check every op. ampc_program_prober in ampc_compiler.h gives one. */
typedef struct ampc_prober {
    size_t size;
    void *context;
    /* The caller closes the probe. */
    ampc_status (*open)(void *context, const ampc_incident *incident, ampc_trainer **probe);
    /* What a report of that probe shows, or NULL. *row is the micro-batch's row at fault, or -1. */
    const char *(*explain)(void *context, const ampc_report *report, int64_t *row);
} ampc_prober;

/* Whatever is 0 or NULL is left out. */
typedef struct ampc_fit_options {
    size_t size;
    const ampc_data *data, *val;
    const ampc_weights *weights; /* Loaded first. */
    int64_t epochs, windows;     /* With neither, one epoch. */
    int64_t no_shuffle, drop_last;
    uint64_t augment;
    int64_t threads; /* That read data; by default as many as the process may use. */

    int64_t val_every, ema, patience;
    const char *best_by; /* "loss" or a metric, and perhaps ":min" or ":max". */

    const char *save, *save_best, *resume;
    int64_t save_every, keep, overwrite;
    const char *export_weights, *export_ema, *export_adapter;
    const char *log, *tensorboard;

    /* A count that a signal handler raises. At 1 the run saves and returns after this window, and
     * at 2 after this micro-batch. */
    const volatile sig_atomic_t *interrupts;
    const ampc_prober *prober;

    /* The callbacks run on every rank, and may only read the trainer's tensors. One that returns
     * other than 0 ends the run as if it were complete. On a GPU, a few more windows are under way
     * by then. */
    void *context;
    ampc_listener *on_message;
    int (*on_start)(void *context, const ampc_progress *progress);
    int (*on_window)(void *context, const ampc_progress *progress, const ampc_report *report);
    int (*on_validation)(void *context, const ampc_progress *progress,
                         const ampc_evaluation *evaluation, int is_best);
} ampc_fit_options;

/* clang-format off */
#define AMPC_FIT_OPTIONS_INIT {sizeof(ampc_fit_options), NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, \
    0, NULL, NULL, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, \
    NULL, NULL}
/* clang-format on */

typedef enum ampc_ending {
    AMPC_ENDING_FAILED = 0,
    AMPC_ENDING_COMPLETE = 1,
    AMPC_ENDING_STOPPED = 2,    /* By `patience` or a callback. */
    AMPC_ENDING_INTERRUPTED = 3 /* It exported nothing. */
} ampc_ending;

typedef struct ampc_fit_result {
    size_t size;
    ampc_ending ending;
    int64_t window;      /* The windows closed, from the start of the run. */
    int64_t is_saved;    /* Whether `save` holds the run as it ended. */
    int64_t best_window; /* 0 where no validation gave a finite value. */
    double best;
} ampc_fit_result;

/* clang-format off */
#define AMPC_FIT_RESULT_INIT {sizeof(ampc_fit_result), AMPC_ENDING_FAILED, 0, 0, 0, 0}
/* clang-format on */

/* Trains, validates, saves and exports. However the run ends, `save` gets its weights if they are
 * sound. An output that fails costs no other: the run goes on, and returns that failure at its end.
 * A run that applies no update gives AMPC_DIVERGED. With `save_best`, the exports are of the best
 * weights. `result` may be NULL, and is filled after a failure too. */
AMPC_API ampc_status ampc_fit(ampc_trainer *trainer, const ampc_fit_options *options,
                              ampc_fit_result *result);

/* Evaluation */

typedef struct ampc_evaluate_options {
    size_t size;
    const ampc_data *data;
    const ampc_weights *weights; /* Loaded first, unless NULL. */
    int64_t ema;
    int64_t threads;
    const char *outputs; /* A safetensors file to write them to, or NULL. */
    void *context;
    ampc_listener *on_message;
    const volatile sig_atomic_t *interrupts; /* Above 0, it fails after this micro-batch. */
} ampc_evaluate_options;

/* clang-format off */
#define AMPC_EVALUATE_OPTIONS_INIT \
    {sizeof(ampc_evaluate_options), NULL, NULL, 0, 0, NULL, NULL, NULL, NULL}
/* clang-format on */

/* Evaluates every row. Where only the outputs are computed, the loss is NaN and `metrics` NULL. */
AMPC_API ampc_status ampc_evaluate(ampc_trainer *trainer, const ampc_evaluate_options *options,
                                   ampc_evaluation *evaluation);

/* Draws a run's log as SVG, which the caller frees. `listener` may be NULL. */
AMPC_API ampc_status ampc_plot(const char *log, ampc_listener *listener, void *context, char **svg);

#ifdef __cplusplus
}
#endif

#endif
