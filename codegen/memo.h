// The emitter's memory of what it has emitted. A key is a ValueId, or the count of values plus an
// IndexId.
#pragma once

#include "codegen/emitter.h"

// NULL unless something was kept since any of the loops in `depends` last moved.
void *memo_recall(const Emitter *emitter, int32_t key, unsigned depends);
void memo_keep(Emitter *emitter, int32_t key, void *result);
