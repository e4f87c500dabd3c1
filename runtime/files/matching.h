// Decides which tensor of which file each parameter and state is loaded from.
#pragma once

#include "runtime/files/frozen.h"
#include "runtime/layout.h"

typedef struct {
    const StoredTensor *stored; // NULL where no file holds it, or it is fresh.
    size_t file;
    const char *name_in_file; // Even where it is fresh, or its average is loaded; or NULL.
    bool is_fresh;
    const StepVariable *loaded; // Its LOADED_PREFIX control, or NULL.
} Match;

// A tensor of a file.
typedef struct {
    const StoredTensor *stored;
    size_t file;
    const char *prefix, *rest; // Its name after renaming, in two pieces.
    Match *match;              // NULL where the model has nothing of that name.
    bool is_discarded;         // By a `fresh` glob.
} Offer;

typedef struct {
    const StepFile *step;
    const Layout *layout;
    const ampc_weights *request;
    bool accepts_changes;
    WeightSource *files; // In the order of the paths. A checkpoint's has its frozen weights too.
    Frozen *frozen;      // For each of them.
    size_t file_count;
    Match *matches; // One for each of the layout's tensors.
    Offer *offers;  // In the order of the files, and of their tensors.
    size_t offer_count;
} Matching;

// The first four members are set. Call matching_destroy after a failure too.
bool matching_create(Matching *matching, Failure *failure);
// After success every weight is matched, fresh or derived, and every stored tensor that is matched
// converts without an error.
bool matching_complete(Matching *matching, Failure *failure);
void matching_destroy(Matching *matching);
// Codes are [out, in], whichever way the parameter lies.
bool has_shape_of(const StoredTensor *stored, const StepVariable *variable);
// Returns NULL for NULL.
Match *matching_of(const Matching *matching, const Tensor *tensor);

// A longer name than any model has is cut.
typedef struct {
    char text[1024];
} OfferedName;

OfferedName offer_name(const Offer *offer);
// Whether it is bookkeeping or a buffer that is computed, and so holds nothing that was learnt.
bool offer_is_ignored(const Offer *offer);
