// Frozen weights that a checkpoint names instead of holding them. docs/reference/formats.md defines
// the record, a JSON object with an entry for each:
//
//   path    the file or folder that it was loaded from
//   name    what it is called there
//   kept    how the trainer kept it: "f16", "nf4" and so on
//   crc32   of its values in that type; for NF4, of its bytes in the file
//
// In a trainer's record an entry also has `file` and `stamp`, which tell whether it is still there.
#pragma once

#include "runtime/checkpoint.h"
#include "runtime/files/weight_source.h"

// Notes where a weight has been loaded from; or forgets it, where that cannot be read again.
bool frozen_note(struct json_t *record, const char *name, const StepVariable *variable,
                 const WeightSource *source, const StoredTensor *stored, Error *error);
// The entries that a checkpoint which is to replace `path` can rely on. NULL where memory runs out.
struct json_t *frozen_select(struct json_t *record, const char *path);

// Where else to look, before the places that a checkpoint names. Of two, the later counts.
typedef struct {
    const char *const *paths;
    size_t count;
    bool accepts_changes;
} Substitutes;

// The weights that a checkpoint names, found and checked. Starts as {0}.
typedef struct {
    StoredTensor *tensors; // Sorted, and under the checkpoint's names.
    size_t count;
    struct json_t *record; // A trainer's, of where they were found.
    struct json_t *saved;  // The checkpoint's.
    WeightSource *sources;
    size_t source_count;
} Frozen;

// Any other file names none. Call frozen_close after a failure too. Errors name no checkpoint.
bool frozen_open(Frozen *frozen, const Safetensors *checkpoint, Substitutes substitutes,
                 Error *error);
void frozen_close(Frozen *frozen);
// Returns NULL where it has no such weight.
const StoredTensor *frozen_find(const Frozen *frozen, const char *name);

// If the tensor is one of them, replaces it and its source by those that it was found as.
void frozen_trace(const Frozen *frozen, const WeightSource **source, const StoredTensor **stored);

typedef struct {
    DType dtype;
    WeightPacking packing;
} WeightForm;

// How the checkpoint's trainer kept one of them.
WeightForm frozen_form(const Frozen *frozen, const char *name);
