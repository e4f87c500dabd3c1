// A row kernel as the work of the threads that share a row.
#pragma once

#include "codegen/emitter.h"
#include "codegen/gpu/deal.h"

// The emitter is at the row. `thread` counts within it, and all its threads come here.
void gpu_emit_row(Emitter *emitter, Deal deal, LLVMValueRef thread);
