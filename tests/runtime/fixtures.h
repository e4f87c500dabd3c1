// Models and files that several of the runtime's tests use.
#pragma once

#include "base/integer.h"
#include "runtime/files/safetensors.h"
#include "runtime/step_file.h"
#include "tests/support/model.h"

#define PLAIN_SGD "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\n"

// The loss is w * x, so the gradient is the mean of x. w starts at 0, and lr is 1.
extern const char sum_model[];
// Queues a micro-batch of one row for it.
ampc_status train_on(ampc_trainer *trainer, double x);

// A small f16 classifier with dropout and Adam: `x` is f32[batch,width], `label` is below 3, and
// the output is `logits`. The batch is 4, the width 8, and a window 3 micro-batches.
extern const char classifier_model[];
// Sets both inputs to values that depend on `number`, and returns the batch.
size_t feed_classifier(ampc_trainer *trainer, int number);
void train_classifier(ampc_trainer *trainer, int micro_batches);

// The result points into the step's bytes, which may be edited through it.
StepFile parse(Step step);
// Makes the checksum fit the bytes again.
void reseal(Step step);

// Makes a folder for this test the current one; `leave_folder` removes it with its files.
void enter_folder(void);
void leave_folder(void);
int count_files(void);
// Writes a safetensors file as given, valid or not. Single quotes stand for double ones.
void write_raw(const char *path, const char *header, const void *data, size_t size);
