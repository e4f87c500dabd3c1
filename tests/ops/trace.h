// One short run, which the interpreter and the devices all make: evaluate, train a full window and
// then a flushed one with a short micro-batch, and evaluate again. A trace is all that it shows.
#pragma once

#include "ir/interpret.h"
#include "runtime/ampc.h"

typedef struct {
    const char *name;
    Tensor tensor;
} Sample;

typedef ARRAY(Sample) Trace;

// Has run `init`, and holds a full micro-batch. Inputs are random, and integers below 256; but an
// input whose name begins with `special` holds the awkward values of its type.
Interpreter *start_interpreter(Arena *arena, const Program *program, bool exact);

Trace trace_interpreter(Arena *arena, const Program *program);
// The trainer must be fresh, with seed 0, and compiled from this program.
bool trace_trainer(Arena *arena, const Program *program, ampc_trainer *trainer, Trace *trace,
                   Error *error);
