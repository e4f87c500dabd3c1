// Column reductions that several threads of a block share, and short ones that one thread keeps.
#pragma once

#include "codegen/emitter.h"
#include "codegen/gpu/deal.h"

// Emits the point at which the emitter is. The block's threads, which all come here, are
// `deal.splits` groups of `across`, and those at one place in each group have the same point.
// `is_real` is false where that only repeats another's.
void gpu_emit_columns(Emitter *emitter, Deal deal, int64_t across, LLVMValueRef is_real);
// Where a short column's reduction waits for another's, emits them all at the emitter's point, and
// reads each element once.
void gpu_keep_columns(Emitter *emitter);
