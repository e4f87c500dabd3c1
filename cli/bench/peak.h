// The most arithmetic that the CPU does, whatever the code.
#pragma once

#include "base/arena.h"

// Of f32 in a second, in fused multiply-adds on the widest registers, with so many threads at once.
double measure_peak_flops(Arena *arena, int threads);
