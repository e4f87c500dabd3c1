/* libampc: trains and evaluates a step.bin that `ampc` compiled.
 *
 * There is no call to scale, unscale, clip or clear gradients. The step holds all of that, in the
 * right order, and the device decides by itself whether a window is applied or skipped.
 *
 * Errors: a call that fails returns a status other than AMPC_OK, and ampc_last_error() says why.
 * Threads: trainers are independent, and one thread at a time may use each.
 * Memory: every call copies the host memory that it needs before it returns. Strings and arrays
 * that the library hands out belong to the trainer. After ampc_open, training and evaluation
 * allocate nothing. Structs: each begins with its size and only ever grows. Start from its _INIT
 * value.
 *
 * Ranks: trainers that are opened with a communicator train one model together. All make the same
 * calls, in the same order, of those that are marked collective; the rest are each rank's own. Only
 * rank 0 writes files. A collective call that fails on one rank fails on all, with its status and
 * its message. But ampc_train, ampc_flush, ampc_wait and ampc_eval do not meet the other hosts, so
 * a rank whose call is refused must repeat it or else close its trainer, upon which the others get
 * AMPC_RANK_FAILED.
 *
 * The library never prints, exits or installs a signal handler, and it leaves the floating-point
 * mode and the current CUDA device as it found them. But the trainer's GPU stays current where the
 * process has no context on the one before, and after opening "cuda" on several ranks. A step.bin
 * holds machine code: open only files that you would run as a program.
 */
#ifndef AMPC_H
#define AMPC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define AMPC_API __attribute__((visibility("default")))
#else
#define AMPC_API
#endif

typedef enum ampc_status {
    AMPC_OK = 0,
    AMPC_NO_REPORT = 1,        /* No window has finished since the last report. Not an error. */
    AMPC_INVALID_ARGUMENT = 2, /* The call was refused, and changed nothing. */
    AMPC_BAD_FILE = 3,         /* A file is missing, damaged, unwritable or does not fit. */
    AMPC_OTHER_VERSION = 4,    /* The step.bin must be recompiled: ampc step.bin -o new.bin */
    AMPC_NO_DEVICE = 5,        /* The device is missing, or cannot run this step.bin. */
    AMPC_OUT_OF_MEMORY = 6,
    AMPC_DEVICE_FAILED = 7, /* The trainer can only be closed. */
    AMPC_BAD_INDEX = 8,     /* An index was out of range. A window that had it was skipped. */
    AMPC_DIVERGED = 9,      /* Training has stopped; see ampc_recover. Tensors can still be read. */
    AMPC_RANK_FAILED = 10,  /* Another rank gave up, stalled or made other calls. Close it. */
    AMPC_MISSING_OPTION = 11, /* The model needs an option that the call lacks, such as data. */
    AMPC_SCHEDULE_ENDED = 12  /* Past total_steps, lr is 0, so training learns nothing. */
} ampc_status;

/* The release, such as "0.1.0". */
AMPC_API const char *ampc_version(void);
/* The message of this thread's last failed call, valid until its next one. */
AMPC_API const char *ampc_last_error(void);
/* For a callback that fails: sets that message, and returns `status`. */
AMPC_API ampc_status ampc_fail(ampc_status status, const char *message);

/* Opening */

typedef struct ampc_trainer ampc_trainer;

/* The bits of ampc_options.avoid. They help to find the cause of a fault on a GPU. */
enum {
    AMPC_AVOID_GRAPHS = 1,  /* Launches the same kernels one by one. */
    AMPC_AVOID_CUBLAS = 2,  /* Leaves every matmul to the step's own kernels. */
    AMPC_AVOID_BRANCHES = 4 /* Keeps a graph's launches in one line. */
};

typedef struct ampc_options {
    size_t size;
    const char *device;  /* "auto", "cpu", "cuda" or "cuda:N" */
    uint64_t seed;       /* For initial values and all other random numbers. */
    int64_t total_steps; /* The model's `total_steps`. A model that uses it cannot train with 0. */
    int64_t threads;     /* On the CPU; 0 for as many as the process may use. */
    uint64_t avoid;
    /* NULL, or the address of an MPI_Comm of Open MPI or MPICH. The trainer works on a duplicate,
     * from the calling thread. Initialising and finalising MPI is left to the caller. */
    const void *communicator;
    /* If not 0, a checkpoint may come from a model with other consts, or a run with other data. */
    int64_t accept_changes;
    /* The seconds for which a rank may keep the others waiting, or 0 for no limit. */
    double stall_limit;
} ampc_options;

#define AMPC_DEFAULT_STALL_LIMIT 3600

/* clang-format off */
#define AMPC_OPTIONS_INIT \
    {sizeof(ampc_options), "auto", 0, 0, 0, 0, NULL, 0, AMPC_DEFAULT_STALL_LIMIT}
/* clang-format on */

/* Collective. `options` may be NULL. On failure *trainer is NULL. Ranks whose step, seed,
 * total_steps or kind of device differ are refused. */
AMPC_API ampc_status ampc_open(const char *path, const ampc_options *options,
                               ampc_trainer **trainer);
AMPC_API ampc_status ampc_open_memory(const void *step, size_t bytes, const ampc_options *options,
                                      ampc_trainer **trainer);
/* Gives a step for a kind of device, "cpu" or "cuda". The bytes last until its next call. */
typedef ampc_status ampc_step_maker(void *context, const char *kind, const void **step,
                                    size_t *bytes);
/* The same for a step that is yet to be compiled or fetched, for just the device that is chosen. */
AMPC_API ampc_status ampc_open_made(ampc_step_maker *make, void *context,
                                    const ampc_options *options, ampc_trainer **trainer);
/* Collective. Waits for queued work, and frees everything. NULL is allowed. */
AMPC_API void ampc_close(ampc_trainer *trainer);
/* The same, for a rank that cannot go on. The other ranks' message then holds `reason`. */
AMPC_API void ampc_abandon(ampc_trainer *trainer, const char *reason);

/* What a step holds */

typedef struct ampc_info {
    size_t size;
    const char *device;          /* "cpu" or "cuda:N" */
    const char *description;     /* The device in words, and why "auto" passed over a GPU. */
    int64_t batch;               /* The rows of a full micro-batch. */
    int64_t accumulate;          /* The micro-batches of a full window. */
    int64_t trains;              /* 0 for an inference program. */
    const char *needs_full_rows; /* Why a micro-batch may not be short, or NULL where it may. */
    size_t tensor_count;
    size_t metric_count;
    const char *const *metric_names;
    int64_t has_ema;          /* Whether it keeps moving averages of its weights. */
    int64_t rank, ranks;      /* This trainer's number, from 0, and how many train together. */
    int64_t has_loss;         /* Whether evaluation gives one. */
    int64_t uses_total_steps; /* Whether the model reads it, as most schedules do. */
    int64_t accept_changes;   /* As in ampc_options. */
    /* Whether training takes statistics over a micro-batch's rows, as batch norm does. */
    int64_t has_batch_statistics;
    /* The fewest rows that ampc_train takes, other than 0. Above `batch`, it takes none. */
    int64_t least_rows;
} ampc_info;

/* clang-format off */
#define AMPC_INFO_INIT \
    {sizeof(ampc_info), NULL, NULL, 0, 0, 0, NULL, 0, 0, NULL, 0, 0, 1, 0, 0, 0, 0, 1}
/* clang-format on */

AMPC_API ampc_status ampc_get_info(const ampc_trainer *trainer, ampc_info *info);
/* The value of a `const` of the model as JSON text, or NULL where it has none of that name. A value
 * that JSON has no form for, such as f16 or inf, comes as a string. */
AMPC_API ampc_status ampc_get_constant(const ampc_trainer *trainer, const char *name,
                                       const char **json);

typedef enum ampc_type {
    AMPC_BOOL = 0, /* One byte. */
    AMPC_U8 = 1,
    AMPC_I32 = 2,
    AMPC_I64 = 3,
    AMPC_F16 = 4,
    AMPC_BF16 = 5,
    AMPC_F32 = 6,
    AMPC_F64 = 7
} ampc_type;

typedef enum ampc_kind {
    AMPC_INPUT = 0,
    AMPC_OUTPUT = 1,
    AMPC_PARAM = 2,
    AMPC_STATE = 3,
    AMPC_OPTIMIZER_STATE = 4, /* Named ampc.optimizer.PARAM.STATE */
    AMPC_EMA = 5              /* Named ampc.ema.NAME, for each weight that training changes. */
} ampc_kind;

/* The bits of ampc_tensor.flags. */
enum {
    AMPC_HAS_ROWS = 1,           /* An input whose axis 0 counts rows. */
    AMPC_TRAINED = 2,            /* A parameter that the optimizer updates. */
    AMPC_NEEDED_TO_TRAIN = 4,    /* An input that ampc_train reads. */
    AMPC_NEEDED_FOR_LOSS = 8,    /* An input that ampc_eval reads for AMPC_EVAL_LOSS. */
    AMPC_NEEDED_FOR_OUTPUTS = 16 /* An input that ampc_eval reads for AMPC_EVAL_OUTPUTS. */
};

typedef struct ampc_tensor {
    size_t size;
    const char *name;
    ampc_kind kind;
    ampc_type type;
    uint32_t flags;
    int32_t rank;
    int64_t shape[8];
    size_t bytes;
    /* For each axis of an input but its rows: the one const that gives inputs that size, or NULL.
     */
    const char *size_constants[8];
} ampc_tensor;

/* clang-format off */
#define AMPC_TENSOR_INIT {sizeof(ampc_tensor), NULL, AMPC_INPUT, AMPC_BOOL, 0, 0, {0}, 0, {NULL}}
/* clang-format on */

/* Describes tensor `index` of ampc_info.tensor_count. */
AMPC_API ampc_status ampc_get_tensor(const ampc_trainer *trainer, size_t index,
                                     ampc_tensor *tensor);

/* Training */

/* An input with rows takes one or more whole rows, and must be set anew for each micro-batch.
 * Any other input takes all its bytes, and stays set. Setting one that the update reads is
 * collective, and its value must be the same on all ranks. */
AMPC_API ampc_status ampc_set_input(ampc_trainer *trainer, const char *name, const void *data,
                                    size_t bytes);
/* Collective. Queues one micro-batch, and closes the window if that fills it. It waits only when
 * the device is several micro-batches behind. AMPC_BAD_INDEX, AMPC_DIVERGED and AMPC_SCHEDULE_ENDED
 * tell of an earlier window, at a call that does not depend on timing; this micro-batch is still
 * queued. Of several ranks, one that has no data sets no input with rows, and passes 0. */
AMPC_API ampc_status ampc_train(ampc_trainer *trainer, size_t rows);
/* Collective. Closes a part-filled window. Does nothing where none is open. */
AMPC_API ampc_status ampc_flush(ampc_trainer *trainer);
/* Collective. Waits for all queued work, and returns the oldest error that no call has returned
 * yet. */
AMPC_API ampc_status ampc_wait(ampc_trainer *trainer);
/* Collective. Lets training go on after AMPC_DIVERGED, from the window that diverged. It fails,
 * with that status, if an update has spoiled the weights. */
AMPC_API ampc_status ampc_recover(ampc_trainer *trainer);
/* Collective. Multiplies `lr` in the windows that close from now on. */
AMPC_API ampc_status ampc_set_lr_factor(ampc_trainer *trainer, double factor);
/* Collective. Replaces ampc_options.total_steps. */
AMPC_API ampc_status ampc_set_total_steps(ampc_trainer *trainer, int64_t total_steps);

typedef enum ampc_outcome {
    AMPC_OUTCOME_APPLIED = 0,
    AMPC_OUTCOME_OVERFLOW = 1,
    AMPC_OUTCOME_NONFINITE_LOSS = 2,
    AMPC_OUTCOME_EMPTY = 3,
    AMPC_OUTCOME_BAD_INDEX = 4
} ampc_outcome;

/* As the log spells it: "applied", "overflow" and so on. */
AMPC_API const char *ampc_outcome_name(ampc_outcome outcome);

/* One closed window. A value that is not defined is NaN. */
typedef struct ampc_report {
    size_t size;
    int64_t window; /* Counts from 1. */
    int64_t step;   /* The updates applied, with this window's. */
    ampc_outcome outcome;
    double loss;
    double grad_norm;      /* The unscaled 2-norm, before clipping. */
    double lr, loss_scale; /* As the window used them. */
    const char *culprit;   /* The parameter that overflowed or diverged, or NULL. */
    size_t metric_count;
    const double
        *metrics; /* In the order of ampc_info.metric_names; valid until the next report. */
    /* For AMPC_OUTCOME_BAD_INDEX: the micro-batch, counted from 0 over the run, and its row. Else,
     * or where it is not known, -1. */
    int64_t bad_micro_batch, bad_row;
} ampc_report;

/* clang-format off */
#define AMPC_REPORT_INIT \
    {sizeof(ampc_report), 0, 0, AMPC_OUTCOME_APPLIED, 0, 0, 0, 0, NULL, 0, NULL, -1, -1}
/* clang-format on */

/* Takes the oldest report not yet read, or returns AMPC_NO_REPORT. It never blocks.
 * The last 1024 reports are kept; a caller who reads none still gets every error. */
AMPC_API ampc_status ampc_next_report(ampc_trainer *trainer, ampc_report *report);

/* Evaluation, which disturbs nothing in an open window */

enum {
    AMPC_EVAL_LOSS = 1,    /* Adds the loss and the metrics to the evaluation's totals. */
    AMPC_EVAL_OUTPUTS = 2, /* Computes the outputs. */
    AMPC_EVAL_EMA = 4      /* Does so with the moving averages of the weights. */
};

/* Queues one micro-batch. `wanted` holds one or both of the first two bits, and may hold the third.
 * It is collective only where the model sums across ranks in evaluation; `rows` may then be 0. */
AMPC_API ampc_status ampc_eval(ampc_trainer *trainer, size_t rows, unsigned wanted);

typedef struct ampc_evaluation {
    size_t size;
    int64_t rows;
    double loss;
    size_t metric_count;
    const double *metrics; /* Valid until the next ampc_finish_eval. */
} ampc_evaluation;

/* clang-format off */
#define AMPC_EVALUATION_INIT {sizeof(ampc_evaluation), 0, 0, 0, NULL}
/* clang-format on */

/* Collective. Waits, gives the means over all ranks' micro-batches since the last such call, and
 * starts afresh. So do evaluation's random numbers, which are new for each ampc_eval. */
AMPC_API ampc_status ampc_finish_eval(ampc_trainer *trainer, ampc_evaluation *evaluation);
/* Waits, and copies the first `bytes` of an output of the last ampc_eval. */
AMPC_API ampc_status ampc_read_output(ampc_trainer *trainer, const char *name, void *data,
                                      size_t bytes);

/* Weights. These calls wait for queued work, and those that write refuse an open window.
 * All are collective, but for reading a tensor other than a sharded optimizer state. What ranks
 * write or load must be the same. */

/* A parameter, a state, an optimizer state or an average, whole and in its own type. One that is
 * kept in 16 bits may be read and written as f32 too; `bytes` tells which. One that is kept as
 * NF4 is f32 here, in host memory: writing quantizes it. */
AMPC_API ampc_status ampc_read_tensor(ampc_trainer *trainer, const char *name, void *data,
                                      size_t bytes);
AMPC_API ampc_status ampc_write_tensor(ampc_trainer *trainer, const char *name, const void *data,
                                       size_t bytes);

typedef struct ampc_weights {
    size_t size;
    /* safetensors files, or Hugging Face folders. Of two that hold a name, the later counts. */
    const char *const *paths;
    size_t path_count;
    const char *const *fresh; /* Globs of tensors that keep their initial values. */
    size_t fresh_count;
    const char *const *renames; /* "OLD=NEW" replaces a prefix of the files' names. */
    size_t rename_count;
    const char *warning; /* Set by the call: which of the files' names went unused, or NULL. */
    int64_t averages;    /* If not 0, a checkpoint's moving averages stand in for its weights. */
} ampc_weights;

/* clang-format off */
#define AMPC_WEIGHTS_INIT {sizeof(ampc_weights), NULL, 0, NULL, 0, NULL, 0, NULL, 0}
/* clang-format on */

/* Loads every parameter and state that is not fresh, or else changes nothing. LoRA tensors are
 * fresh if no file holds any. With no paths and the glob "*", it accepts all initial values. */
AMPC_API ampc_status ampc_load_weights(ampc_trainer *trainer, ampc_weights *weights);
/* Writes every parameter and state as safetensors, reals as F32. */
AMPC_API ampc_status ampc_export(ampc_trainer *trainer, const char *path);
/* The same file, with their moving averages. */
AMPC_API ampc_status ampc_export_ema(ampc_trainer *trainer, const char *path);
/* Writes the `lora` layers as a folder that peft loads, which it makes if need be. Biases
 * and whole layers that are trained too go with them. It refuses a model that trains more. */
AMPC_API ampc_status ampc_export_adapter(ampc_trainer *trainer, const char *folder);
/* Fails where ampc_export_adapter would refuse the model, so that a run need not end that way. */
AMPC_API ampc_status ampc_check_adapter(ampc_trainer *trainer);

/* Checkpoints, which may be taken inside a window too. Saving and resuming are collective. */

/* Writes all that the run needs to go on with the same bits, but only names the frozen weights that
 * are still in the files that they were loaded from. It fails with AMPC_DIVERGED only
 * if an update has spoiled the weights, and with AMPC_BAD_INDEX only if no call has since the last
 * ampc_train began; then call it again. A failure leaves an older file whole. */
AMPC_API ampc_status ampc_save(ampc_trainer *trainer, const char *path);
/* Puts the checkpoint's run in place of the trainer's, or else changes nothing. The seed, the
 * factor on lr and the notes become the checkpoint's, and so does total_steps if the trainer's is
 * 0. Unread reports are dropped. Inputs are no part of a checkpoint. */
AMPC_API ampc_status ampc_resume(ampc_trainer *trainer, const char *path);

typedef struct ampc_exports {
    size_t size;
    const char *checkpoint;
    /* The paths for ampc_export, ampc_export_ema and ampc_export_adapter. Any may be NULL. */
    const char *weights, *averages, *adapter;
    int64_t adapter_of_averages; /* If not 0, the adapter holds the moving averages. */
    /* NULL, or the model's step.bin. Only the adapter of an old checkpoint needs it. */
    const void *step;
    size_t step_bytes;
    /* NULL, or where the frozen weights are, if not where the checkpoint says. */
    const char *base;
    int64_t accept_changes; /* If not 0, they may differ from those that it was trained on. */
    /* NULL, or a folder for transformers: the base's, with the trained weights in it and the
     * adapter added to them. It takes no other path, and `checkpoint` may be an adapter's folder.
     * `adapter_of_averages` holds for it too. */
    const char *merged;
} ampc_exports;

/* clang-format off */
#define AMPC_EXPORTS_INIT {sizeof(ampc_exports), NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, 0, NULL}
/* clang-format on */

/* Writes what those calls would have written when the checkpoint was saved. It needs no trainer
 * and little memory, and never overwrites the checkpoint. */
AMPC_API ampc_status ampc_export_checkpoint(const ampc_exports *exports);

/* How far the run has come, from its very start. */
typedef struct ampc_position {
    size_t size;
    int64_t window;        /* The windows closed. */
    int64_t step;          /* The updates applied. */
    int64_t micro_batches; /* Those trained, skipped or not: the next one's number, from 0. */
    int64_t pending;       /* Those of them that are in the open window. */
    uint64_t seed;
    int64_t total_steps;
} ampc_position;

/* clang-format off */
#define AMPC_POSITION_INIT {sizeof(ampc_position), 0, 0, 0, 0, 0, 0}
/* clang-format on */

/* Waits for queued work. */
AMPC_API ampc_status ampc_get_position(ampc_trainer *trainer, ampc_position *position);
/* Keeps UTF-8 text of the caller's, such as its place in the data, for every later checkpoint.
 * A NULL `text` removes the note. One whose name begins with "export." goes into exports too, and
 * ampc_load_weights takes it from the files. */
AMPC_API ampc_status ampc_set_note(ampc_trainer *trainer, const char *name, const char *text);
/* Gives NULL where there is no such note. The text is valid until it is set or resumed over. */
AMPC_API ampc_status ampc_get_note(const ampc_trainer *trainer, const char *name,
                                   const char **text);

/* Profiling, which changes no result but makes every step slower */

typedef struct ampc_profile {
    size_t size;
    size_t launch_count;
    int64_t simulated; /* Not 0 on ampc's simulator of a GPU, where times mean nothing. */
} ampc_profile;

/* clang-format off */
#define AMPC_PROFILE_INIT {sizeof(ampc_profile), 0, 0}
/* clang-format on */

/* Times every launch from now on, starting from zero. A GPU then runs no graphs, and the host waits
 * for each micro-batch. */
AMPC_API ampc_status ampc_start_profile(ampc_trainer *trainer, ampc_profile *profile);
/* The times can still be read. */
AMPC_API ampc_status ampc_stop_profile(ampc_trainer *trainer);

/* One place in the step at which a kernel or a library's matmul runs. */
typedef struct ampc_launch {
    size_t size;
    const char *name;     /* The kernel's, as in "row_12", or "gemm" for cuBLASLt. */
    const char *location; /* "FILE:LINE" in the model, or "". */
    const char *shape;    /* "ROWS x COLUMNS", or for a matmul "M x N x K". */
    int64_t bytes;        /* That one call reads and writes, counting each element once. */
    int64_t flops;        /* Of the matmuls in one call. */
    int64_t calls;        /* While profiling. */
    double seconds;       /* Of those calls together. */
} ampc_launch;

/* clang-format off */
#define AMPC_LAUNCH_INIT {sizeof(ampc_launch), NULL, NULL, NULL, 0, 0, 0, 0}
/* clang-format on */

/* Describes launch `index` of ampc_profile.launch_count. */
AMPC_API ampc_status ampc_get_launch(const ampc_trainer *trainer, size_t index,
                                     ampc_launch *launch);

/* Teams: the ranks' own talk on the host. NULL is a team of one. */

typedef struct ampc_team ampc_team;

/* For a program that leaves MPI to ampc. Joins the processes that a launcher such as mpirun has
 * started; without one, it loads no MPI. `stall_limit` is as in ampc_options. */
AMPC_API ampc_status ampc_team_join(double stall_limit, ampc_team **team);
/* For ampc_options. NULL where the process is alone, and for a trainer's team. */
AMPC_API const void *ampc_team_communicator(const ampc_team *team);
AMPC_API int64_t ampc_team_rank(const ampc_team *team);
/* Collective, once the trainers are closed. Agrees as below, gives every rank the highest
 * `exit_status`, and frees a team that was joined. */
AMPC_API ampc_status ampc_team_leave(ampc_team *team, ampc_status own, int32_t *exit_status);
/* For a rank that cannot get that far: has the launcher, if there is one, end every process. */
AMPC_API void ampc_team_abort(int exit_status);
/* Whether a call has failed because a rank stalled. The job must then end by ampc_team_abort or
 * MPI_Abort, with no other call of MPI. Every rank that ampc_team_leave returns to should first
 * print the error: it holds back all but one. */
AMPC_API int ampc_team_has_stalled(void);
/* After a stall, for every rank that can call it. It succeeds on one, which becomes the only rank,
 * drops the open window, and may save and export. `is_exact` tells whether it surely holds the run
 * as its last window left it. That rank has the stall limit and 15 s more to end the job, or its
 * process is ended. The others wait so long, and then fail. */
AMPC_API ampc_status ampc_salvage(ampc_trainer *trainer, int *is_exact);
/* While a trainer is open, talk through its team, which cannot miss a rank that closes it. */
AMPC_API ampc_team *ampc_get_team(ampc_trainer *trainer);

/* These are collective. The first turns one rank's failure into a failure on all, with its status
 * and its ampc_last_error(). */
AMPC_API ampc_status ampc_team_agree(ampc_team *team, ampc_status own);
/* Fails unless the first 79 bytes of `value` are the same. `what` completes "the ranks differ in".
 */
AMPC_API ampc_status ampc_team_compare(ampc_team *team, const char *what, const char *value);
AMPC_API ampc_status ampc_team_highest(ampc_team *team, int32_t *value);
/* Copies one rank's `data` to that of another, or of all. */
enum {
    AMPC_ALL_RANKS = -1
};
AMPC_API ampc_status ampc_team_move(ampc_team *team, void *data, size_t bytes, int from, int to);

/* Device memory
 *
 * These do what their namesakes do, but `data` is memory on the trainer's GPU, and the host neither
 * copies nor waits. `stream` is a cudaStream_t. The copy comes after the work that is in that
 * stream and before what is put there later, which may thus use or overwrite `data`. */
AMPC_API ampc_status ampc_set_input_device(ampc_trainer *trainer, const char *name,
                                           const void *data, size_t bytes, void *stream);
AMPC_API ampc_status ampc_read_output_device(ampc_trainer *trainer, const char *name, void *data,
                                             size_t bytes, void *stream);
AMPC_API ampc_status ampc_read_tensor_device(ampc_trainer *trainer, const char *name, void *data,
                                             size_t bytes, void *stream);
AMPC_API ampc_status ampc_write_tensor_device(ampc_trainer *trainer, const char *name,
                                              const void *data, size_t bytes, void *stream);

#ifdef __cplusplus
}
#endif

#endif
