// The trainer behind ampc.h. It knows no op, layer or optimizer: it feeds inputs, replays the
// launch lists that base/protocol.h names, and reads what they leave.
//
// api.c has checked pointers and struct sizes, and has entered the device, before it calls any of
// these on an open trainer.
#pragma once

#include "runtime/cpu/processor.h"
#include "runtime/files/adapter.h"
#include "runtime/layout.h"

enum {
    KEPT_REPORTS = 1024,
};

// Windows are numbered from 0 here, and each count tells how many have come that far.
typedef struct {
    int64_t micro_batches; // In the open window.
    int64_t closed;        // Queued on the device.
    int64_t collected;     // Their reports are in `history`.
    int64_t checked;       // Their errors were returned.
    int64_t taken;         // Their reports were read or lost.
    bool ended;            // The last report collected tells of divergence; no later one counts.
    bool was_told;         // A bad index has been returned since the last micro-batch.
    bool had_rate;         // An update has had a rate other than 0.
    bool lost_rate;        // The schedule gave the last one 0.
    double scale_before_skips; // Of the first window since the last update; until then 0.
    char *history;             // A ring of copies of the report span.
    double *metrics;
} Windows;

// A micro-batch that has trained well, by which recovery.c tells bad weights from bad data.
typedef struct {
    char *candidates; // A ring of copies of the batch span, one for each window in flight.
    bool is_found;
    int64_t window; // That it began; until it is found, the first that may give it.
} Witness;

typedef struct {
    int64_t micro_batches; // Since it started afresh.
    int64_t rows;          // Added to the totals.
    enum {
        OUTPUTS_NONE,
        OUTPUTS_QUEUED,
        OUTPUTS_GOOD,
        OUTPUTS_BAD,
    } outputs;
    bool totals_are_bad;
    Failure fault; // Why outputs or totals are bad.
    char *results; // A copy of the result span, and room for a count of rows.
    double *metrics;
} Evaluation;

// {0} until this rank has gone on alone after a stall. It then writes nothing to its device.
typedef struct {
    Ranks ranks;               // As they were.
    const StepVariable *micro; // VARIABLE_MICRO, which has counted on into the dropped window...
    int64_t micro_batches;     // ...and so reads as this.
} Salvage;

// Where the weights were loaded from. Both may be NULL.
typedef struct {
    struct json_t *frozen; // As files/frozen.h defines it.
    struct json_t *paths;  // Of the last ampc_load_weights, made absolute.
} Provenance;

struct ampc_team {
    Ranks *ranks;
    const void *communicator; // Where the team has started MPI.
};

struct ampc_trainer {
    char *bytes;
    StepFile file;
    Layout layout;
    Ranks ranks;
    Salvage salvage;
    ampc_team team;
    Device *device;
    char description[1024];
    int64_t total_steps;
    bool accepts_changes;
    int64_t *rows_set;   // For each input: its rows, 1 if it has none, or 0 while it is not set.
    bool *set_on_device; // For each input: whether its rows are in the block already.
    Windows windows;
    Witness witness;
    Evaluation evaluation;
    ListKind last_list; // That was run.
    Error warning;      // Of the last loading of weights.
    AdapterBase adapter_base;
    Provenance provenance;
    struct json_t *notes;     // By their keys in a checkpoint; or NULL.
    LaunchTime *launch_times; // For each launch; NULL before the first profile.
    FloatMode callers_mode;
    Failure fatal; // Has a status once the device or another rank has failed.
};

#define DEVICE_CALL(trainer, function, ...) \
    (trainer)->device->functions->function((trainer)->device, __VA_ARGS__)

// trainer.c

// Where the step comes from: `make`, or else `bytes`, which came from malloc and are taken over.
// Where both are NULL, the failure says why.
typedef struct {
    ampc_step_maker *make;
    void *context;
    char *bytes;
    size_t size;
    const char *name; // For messages.
} StepSupply;

ampc_trainer *trainer_open(const StepSupply *supply, const ampc_options *options, Failure *failure);
// `reason`, for the other ranks, may be NULL.
void trainer_close(ampc_trainer *trainer, const char *reason);
bool trainer_run(ampc_trainer *trainer, ListRun run, Failure *failure);
// Runs LIST_INITIALISE or LIST_DERIVE, refreshes, and waits. Fails where an index was out of range.
bool trainer_compute_first_values(ampc_trainer *trainer, ListKind list, Failure *failure);
bool trainer_set_total_steps(ampc_trainer *trainer, int64_t total_steps, Failure *failure);
bool trainer_set_lr_factor(ampc_trainer *trainer, double factor, Failure *failure);

// caller_memory.c

// Comes before either copy.
bool trainer_check_memory(ampc_trainer *trainer, const CallerMemory *memory, Failure *failure);
bool trainer_copy_in(ampc_trainer *trainer, int64_t offset, const CallerMemory *memory,
                     Failure *failure);
bool trainer_copy_out(ampc_trainer *trainer, int64_t offset, const CallerMemory *memory,
                      Failure *failure);

// shares.c

// Elements of a variable, wherever they lie.
typedef struct {
    const StepVariable *variable;
    int64_t first, count;
} Elements;

enum {
    ALL_RANKS = -1
};

// Gives them to the rank `reader`, or to ALL_RANKS. Collective where the variable lies in shares.
bool trainer_read_elements(ampc_trainer *trainer, Elements elements, int reader, void *data,
                           Failure *failure);
// Writes those of them that this rank keeps. The variable has no `packing`.
bool trainer_write_elements(ampc_trainer *trainer, Elements elements, const void *data,
                            Failure *failure);

// inputs.c

bool trainer_set_input(ampc_trainer *trainer, const char *name, const CallerMemory *memory,
                       Failure *failure);
// The fewest rows that a micro-batch of training may have, other than none.
int64_t trainer_least_rows(const ampc_trainer *trainer);
// Checks the inputs that those lists read, a bit for each, and sends the micro-batch.
bool trainer_send_batch(ampc_trainer *trainer, size_t rows, uint32_t lists, Failure *failure);

// training.c

bool trainer_train(ampc_trainer *trainer, size_t rows, Failure *failure);
// Runs the micro-batch that is on the device, and the close if that fills the window.
bool trainer_queue(ampc_trainer *trainer, bool idle, Failure *failure);
bool trainer_flush(ampc_trainer *trainer, Failure *failure);
bool trainer_wait(ampc_trainer *trainer, Failure *failure);
bool trainer_next_report(ampc_trainer *trainer, ampc_report *report, bool *found, Failure *failure);
// Waits, and fails if an update has spoiled the weights. Otherwise the run is fit to be saved.
bool trainer_check_weights(ampc_trainer *trainer, Failure *failure);
// Returns a bad index among the reports at hand, unless the caller knows of a failure already.
bool trainer_tell_bad_index(ampc_trainer *trainer, Failure *failure);
// Keeps the reports that have arrived, and then neither waits for a window nor fails for one.
bool trainer_forget_queued(ampc_trainer *trainer, Failure *failure);

// recovery.c

// Takes a micro-batch that is about to train, or NULL where the host does not hold all of it.
void witness_offer(ampc_trainer *trainer, const char *staging);
// That window was applied.
void witness_confirm(Witness *witness, int64_t window);
// What has trained so far no longer counts, as when an input without rows has changed.
void witness_dismiss(ampc_trainer *trainer);
// For a run that has diverged. If its weights are sound, undoes what the skips did but for the
// latch.
bool trainer_forgive_skips(ampc_trainer *trainer, const void *last_report, Failure *failure);
bool trainer_recover(ampc_trainer *trainer, Failure *failure);

// salvage.c

// The two halves of ampc_salvage. The first comes before the device is entered.
bool trainer_go_alone(ampc_trainer *trainer, Failure *failure);
bool trainer_salvage(ampc_trainer *trainer, int *is_exact, Failure *failure);

// evaluation.c

// The list that evaluates what is wanted.
ListKind trainer_eval_list(const ampc_trainer *trainer, unsigned wanted);
bool trainer_eval(ampc_trainer *trainer, size_t rows, unsigned wanted, Failure *failure);
bool trainer_finish_eval(ampc_trainer *trainer, ampc_evaluation *means, Failure *failure);
bool trainer_read_output(ampc_trainer *trainer, const char *name, const CallerMemory *memory,
                         Failure *failure);

// tensors.c

void trainer_describe_tensor(const ampc_trainer *trainer, size_t index, ampc_tensor *tensor);
bool trainer_read_tensor(ampc_trainer *trainer, const char *name, const CallerMemory *memory,
                         Failure *failure);
bool trainer_write_tensor(ampc_trainer *trainer, const char *name, const CallerMemory *memory,
                          Failure *failure);
// Refuses where a window is open.
bool trainer_allows_writes(const ampc_trainer *trainer, Failure *failure);

// save.c and resume.c

bool trainer_set_note(ampc_trainer *trainer, const char *name, const char *text, Failure *failure);
bool trainer_get_note(const ampc_trainer *trainer, const char *name, const char **text,
                      Failure *failure);
// Waits for a variable of base/protocol.h. One that the step lacks reads as 0.
bool trainer_read_scalar(ampc_trainer *trainer, const char *name, double *value, Failure *failure);
bool trainer_get_position(ampc_trainer *trainer, ampc_position *position, Failure *failure);
bool trainer_save(ampc_trainer *trainer, const char *path, Failure *failure);
bool trainer_resume(ampc_trainer *trainer, const char *path, Failure *failure);

// profile.c

bool trainer_start_profile(ampc_trainer *trainer, ampc_profile *profile, Failure *failure);
bool trainer_stop_profile(ampc_trainer *trainer, Failure *failure);
bool trainer_describe_launch(const ampc_trainer *trainer, size_t index, ampc_launch *launch,
                             Failure *failure);

// weights.c

bool trainer_load_weights(ampc_trainer *trainer, ampc_weights *weights, Failure *failure);
void provenance_destroy(Provenance *provenance);
