// Decides which tensor of which file each parameter and state is loaded from.
#pragma once

#include "runtime/files/weight_source.h"
#include "runtime/layout.h"

typedef struct {
    const StoredTensor *stored; // NULL where no file holds it.
    size_t file;
    bool is_fresh;
    const StepVariable *loaded; // Its LOADED_PREFIX control, or NULL.
} Match;

typedef struct {
    const StepFile *step;
    const Layout *layout;
    const ampc_weights *request;
    WeightSource *files; // One for each path.
    Match *matches;      // One for each of the layout's tensors.
} Matching;

// The first three members are set. After success every stored tensor that is matched converts
// without an error, and `warning` lists the unused names or is empty.
// Call matching_destroy after a failure too.
bool matching_create(Matching *matching, Error *warning, Failure *failure);
void matching_destroy(Matching *matching);
// Returns NULL for NULL.
Match *matching_of(const Matching *matching, const Tensor *tensor);

// Whether the name is `end`, or ends with a dot and `end`.
bool ends_with_part(const char *name, const char *end);
