// The CPU's direct convolution, for filters that read one channel each, or all the same few.
#pragma once

#include "codegen/cpu/method.h"

extern const Method direct_method;
