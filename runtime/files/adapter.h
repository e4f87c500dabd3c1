// A program's `lora` layers, and the base that they adapt.
#pragma once

#include "runtime/files/matching.h"

// In a checkpoint's metadata: AdapterBase.origin.
#define KEY_ORIGIN "ampc.origin"

// A call of `lora`.
typedef struct {
    const char *scope;
    int64_t rank;
    double alpha;
    bool rslora;
    const Tensor *down, *up, *weight; // Any of these may be NULL.
} LoraLayer;

LoraLayer lora_layer_at(const StepFile *step, const Layout *layout, size_t index);
// The alpha with which plain LoRA would have the same scale.
double lora_plain_alpha(double alpha, int64_t rank, bool rslora);

// Where the weights came from. Starts as {0}.
typedef struct {
    // NULL, or a string of JSON: the model's `folder` as it was given, its absolute `path`, and in
    // `names` what its files call the weights that peft does not know by the program's names.
    struct json_t *origin;
    bool is_given; // Whether the caller has provided the frozen weights, or need not.
} AdapterBase;

// Refuses an adapter among the files whose settings are not the program's. Call
// adapter_base_destroy after a failure too.
bool adapter_base_create(AdapterBase *base, const Matching *matching, Failure *failure);
void adapter_base_resume(AdapterBase *base, const Safetensors *checkpoint);
// Refuses to adapt frozen weights that still have their first values, unasked.
bool adapter_base_demand(AdapterBase *base, const StepFile *step, const Layout *layout,
                         Failure *failure);
void adapter_base_destroy(AdapterBase *base);
