// A GPU after a stall. Its stream may never go on, so its memory is read through another.
#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/device.h"

// Makes `gpu->side_stream`, and tells whether all that was queued has finished.
bool stranded_open(Gpu *gpu, bool *is_idle, Failure *failure);
// Waits for the copy. It uses no ring, whose slots may belong to copies that are still queued.
bool stranded_read(const Gpu *gpu, Span span, void *data, Failure *failure);
