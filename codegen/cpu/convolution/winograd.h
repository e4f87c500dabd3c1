// The CPU's convolution by Winograd's F(4 x 4, 3 x 3), which has a quarter of the multiplications.
#pragma once

#include "codegen/cpu/convolution/method.h"

extern const Method winograd_method;
