// The format of a checkpoint, which every later release must open. docs/reference/formats.md
// defines it.
//
// Its tensors are variables, under the names of base/protocol.h. Nothing in it refers to a plan.
#pragma once

#include "runtime/files/safetensors.h"
#include "runtime/step_file.h"

enum {
    // The values of CHECKPOINT_KEY: for a file that holds all weights, and one that names some.
    WHOLE_FORMAT = 1,
    CHECKPOINT_FORMAT = 2,
    MAX_RANK_NAME = 1024, // Twice the longest name that a model may have.
};

// Keys of the metadata.
#define KEY_RELEASE "ampc.release"
#define KEY_PRECISION "ampc.precision"
#define KEY_BATCH "ampc.batch"
#define KEY_ACCUMULATE "ampc.accumulate"
#define KEY_RANKS "ampc.ranks"
#define KEY_INPUTS "ampc.inputs"
#define KEY_PENDING "ampc.pending" // The micro-batches of the open window.
#define KEY_FROZEN "ampc.frozen"   // The record of files/frozen.h.
#define NOTE_PREFIX "ampc.note."
// The check that the open window has failed, if any. Its number would belong to the plan.
#define KEY_FAULT_INPUT "ampc.fault.input"
#define KEY_FAULT_LIMIT "ampc.fault.limit"
#define KEY_FAULT_LOCATION "ampc.fault.location"

// What every checkpoint tells of its run.
typedef struct {
    int64_t format, pending;
    int64_t window, step, micro_batches, seed, total_steps;
    double loss_scale;
} Summary;

// Fails for a file that is no checkpoint, or one of a later format. Errors name no file.
bool checkpoint_summarise(const Safetensors *file, Summary *summary, Error *error);
// Returns -1 where the metadata has no count under that key.
int64_t checkpoint_count(const Safetensors *file, const char *key);

bool checkpoint_holds(const StepFile *step, const StepVariable *variable, bool window_is_open);
// Whether it holds it once for each rank, where a window is open.
bool checkpoint_holds_for_each_rank(const StepVariable *variable);

typedef struct {
    char text[MAX_RANK_NAME];
} RankName;

// The name of a rank's own tensor or key, which begins with RESERVED_PREFIX. Rank 0's is `name`.
RankName checkpoint_name_for(int rank, const char *name);

// The metadata that the step and the ranks decide, all of which an open window depends on. Returns
// NULL where memory runs out.
struct json_t *checkpoint_settings(const StepFile *step, int ranks);
// Returns false where memory runs out.
bool metadata_set_count(struct json_t *metadata, const char *key, int64_t count);
