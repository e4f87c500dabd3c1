// The tensors inside one allocation, which CUDA's interface does not show. They come from a text
// in which each "[FIRST..END]" is a run of bytes, as in a printed memory plan.
#pragma once

#include "tests/gpusim/core/memory.h"

// Gives the tensors that were last declared to a new allocation, if it is the first to hold them.
void tensors_adopt(Region *region);
bool tensors_are_known(void);
// The tensor that starts at an address, or NULL. Of several that do, at different times, it is the
// largest.
const Span *tensor_starting_at(uint64_t address);
// False if the span lies in an allocation with tensors, and within none of them.
bool tensors_allow(Span span);
