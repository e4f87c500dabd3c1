// The GPU's scatters.
#pragma once

#include "codegen/emitter.h"
#include "codegen/gpu/deal.h"

// At a point whose thread scans all indices alone.
void gpu_emit_scatter_point(Emitter *emitter);
// At a row of whole warps, which first find the indices that are their own. `thread` counts within
// the row.
void gpu_emit_scatter(Emitter *emitter, Deal deal, LLVMValueRef thread);
