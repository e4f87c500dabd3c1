// A parameter with a `packing` is f32 to whoever reads or writes it.
#pragma once

#include "runtime/files/stored_tensor.h"
#include "runtime/trainer.h"

// Gives the decoded values, at any alignment.
bool packed_read(ampc_trainer *trainer, Elements elements, void *singles, Failure *failure);
// Encodes a tensor of the variable's shape. One that is NF4 already keeps its codes, and is
// [out, in] whichever way the variable lies.
bool packed_write(ampc_trainer *trainer, const StoredTensor *stored, const StepVariable *variable,
                  Failure *failure);
