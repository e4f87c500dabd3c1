// Plans a folder of peft's that holds all that a program trains. A plan is JSON, so that a
// checkpoint can keep it:
//
//   config    what adapter_config.json is to hold
//   tensors   for each name in the adapter, the name of the weight; or null for a counter of 0
//   refusal   in place of both, in a checkpoint: why there can be no adapter
#pragma once

#include "runtime/files/adapter.h"

// In a checkpoint's metadata: the plan.
#define KEY_ADAPTER "ampc.adapter"

// Refuses a program whose training an adapter would not hold whole. Returns NULL on failure.
struct json_t *adapter_plan(const StepFile *step, const Layout *layout, const AdapterBase *base,
                            Failure *failure);
// Adds the origin to a checkpoint's metadata, and the plan where the program calls `lora`.
bool adapter_plan_record(const StepFile *step, const Layout *layout, const AdapterBase *base,
                         struct json_t *metadata, Failure *failure);
