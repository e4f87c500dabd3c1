// Which convolutions a GPU has kernels for, and the form that they are given.
#pragma once

#include "passes/plan/target.h"

// The first takes depthwise ones, and the second all that it can from sm_80 on.
extern const Taker gpu_depthwise, gpu_convolution;
