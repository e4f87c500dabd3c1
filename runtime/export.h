// Writes weights, their averages or an adapter, from a trainer or from a checkpoint. Both give the
// same bytes, but that a checkpoint leaves unquantized what was quantized on loading.
#pragma once

#include "runtime/checkpoint.h"
#include "runtime/holdings.h"

bool trainer_export(ampc_trainer *trainer, const char *path, bool averages, Failure *failure);
// With a NULL `folder` it only checks.
bool trainer_export_adapter(ampc_trainer *trainer, const char *folder, Failure *failure);
bool checkpoint_export(const ampc_exports *exports, Failure *failure);

// These also serve merge.c. Their errors name no file.

bool checkpoint_check_contents(const Safetensors *file, bool needs_averages, Error *error);
// Whether it holds a factor of LoRA.
bool checkpoint_has_factors(const Safetensors *file);
// As files/adapter_plan.h defines it. Returns NULL on failure.
struct json_t *checkpoint_plan(const ampc_exports *exports, const Safetensors *file,
                               Failure *failure);
// The caller frees the items, which are NULL where memory runs out.
Holdings checkpoint_holdings(const Safetensors *file, const Frozen *frozen, bool averages);

static inline Substitutes exports_substitutes(const ampc_exports *exports) {
    return (Substitutes){&exports->base, exports->base != NULL, exports->accept_changes != 0};
}
