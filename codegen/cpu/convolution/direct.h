// The CPU's direct convolution, for depthwise filters, for groups that fit in a vector, and for
// filters that all read the same few channels.
#pragma once

#include "codegen/cpu/convolution/method.h"

extern const Method direct_method;
