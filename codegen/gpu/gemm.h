// The kernels that compute a GEMM for which cuBLASLt has none.
#pragma once

#include "codegen/target.h"

// Gives the target the kernel for the types of this GEMM, unless it has it already.
void gpu_provide_gemm(Target *target, Unit *unit, const StepGemm *gemm);
