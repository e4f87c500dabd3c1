// A scatter whose warps first find the indices that are their own.
#pragma once

#include "codegen/emitter.h"
#include "codegen/gpu/deal.h"

// The emitter is at the row. `thread` counts within it, which has whole warps.
void gpu_emit_scatter(Emitter *emitter, Deal deal, LLVMValueRef thread);
