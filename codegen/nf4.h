// Turns NF4 codes into their levels.
#pragma once

#include "codegen/emitter.h"

// Takes a VALUE_NF4, whose operands are emitted already.
LLVMValueRef emit_nf4(Emitter *emitter, const Value *value);
