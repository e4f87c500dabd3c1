// Defines the elementwise ops on single elements, for the interpreter and for constant folding.
#pragma once

#include "base/scalar.h"
#include "ir/op.h"

// `from` is the type of the op's last operand. The result is rounded or wrapped to `to`.
Scalar evaluate_elementwise(Op op, const Scalar *operands, DType from, DType to);
