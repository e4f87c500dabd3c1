// Which convolutions a GPU has kernels for, and the form that they are given.
#pragma once

#include "passes/plan/target.h"

extern const Taker gpu_convolution;
