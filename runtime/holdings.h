// Weights on their way into a file, from a trainer or from other files.
#pragma once

#include "runtime/trainer.h"

// The keys of the notes that go with the weights.
#define EXPORTED_NOTE_PREFIX NOTE_PREFIX "export."

// scale * up @ down, for a weight that is [out, in].
typedef struct {
    const StoredTensor *down, *up; // NULL where there is none.
    double scale;
    bool is_transposed; // The weight is [in, out].
} LowRank;

// A variable of the trainer, or else a stored tensor.
typedef struct {
    NamedType named;
    const StepVariable *variable;
    const StoredTensor *stored;
    DType rounding;     // A real type that the stored tensor passes through, or 0.
    bool is_transposed; // The stored matrix lies the other way round.
    LowRank addend;
} Item;

typedef struct {
    ampc_trainer *trainer;
    struct json_t *notes;
    Item *items; // Sorted by name.
    size_t count;
} Holdings;

// The stored tensor as it is; or in f32, if it is NF4. Its type is one that ampc has.
Item item_of(const char *name, const StoredTensor *stored, bool is_transposed);
int item_compare(const void *a, const void *b);
// Returns NULL where it has none of that name.
Item *holdings_find(const Holdings *holdings, const char *name);
// Reorders the items.
bool holdings_write(Holdings *holdings, const char *path, Failure *failure);

// Copies the exported notes from metadata, which may be NULL. Returns false where memory runs out.
bool export_copy_notes(struct json_t *to, struct json_t *from);
