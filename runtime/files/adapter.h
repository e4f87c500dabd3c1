// A program's `lora` layers as an adapter folder of peft's, in both directions.
#pragma once

#include "runtime/files/matching.h"

// Where the adapter's layers were in the files that were last loaded. Starts as {0}.
typedef struct {
    char **paths; // One for each layer; NULL where the model's own name for it stands.
    size_t count;
    char *folder; // The model folder among those files, or NULL.
} AdapterBase;

// Refuses an adapter among the files whose alphas are not the program's. Call adapter_base_destroy
// after a failure too.
bool adapter_base_create(AdapterBase *base, const Matching *matching, Failure *failure);
void adapter_base_destroy(AdapterBase *base);

// Refuses a program whose training an adapter would not hold whole.
bool adapter_check(const ampc_trainer *trainer, Failure *failure);
bool adapter_export(ampc_trainer *trainer, const char *folder, Failure *failure);
