// bitsandbytes saves a 4-bit weight as several tensors: its codes under the weight's own name, its
// scales, their tables, and a JSON text that has the weight's shape.
#pragma once

#include "runtime/files/stored_tensor.h"

// Replaces each such group, among tensors that are sorted by name, by one of STORED_NF4. Those
// point into `*scales`, which the caller frees, after a failure too.
bool bitsandbytes_fold(StoredTensor *tensors, size_t *count, StoredScales **scales, Error *error);
